"""Bound expressions.

Every value has the shape (batch, rows, columns). Under a `for`, the batch runs over the loop's values, so a loop
is one node and not one node for each pass; anything that does not vary with the loop has a batch of 1.
"""

from collections.abc import Container, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field

import numpy as np

from spdsl.base.arrays import Array, Labels, Matrix
from spdsl.base.errors import Span
from spdsl.base.limits import require_memory
from spdsl.model.atoms import Atom

Shape = tuple[int, int, int]


@dataclass(eq=False, repr=False, kw_only=True)
class Node:
    span: Span
    shape: Shape
    operands: tuple["Node", ...] = ()
    labels: tuple[Labels, Labels] = (None, None)
    matrix: bool = False  # declared with two dimensions, so that one index picks a row even if there is only one
    constant: bool = field(init=False)
    stands_for: "Node | None" = field(default=None, init=False)
    known_value: Array | None = field(default=None, init=False)  # a constant's value, once worked out

    def __post_init__(self) -> None:
        self.operands = tuple(operand.original for operand in self.operands)
        self.constant = all(operand.constant for operand in self.operands)

    @property
    def original(self) -> "Node":
        return self.stands_for or self

    def mentioned(self, span: Span) -> "Node":
        """A stand-in for one use of a name. It locates errors, and whatever is built on it shares the original."""
        mention = copy(self)
        mention.span, mention.stands_for = span, self.original
        return mention

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    @property
    def is_scalar(self) -> bool:
        return self.shape[1:] == (1, 1)

    @property
    def is_vector(self) -> bool:
        return 1 in self.shape[1:]

    @property
    def own_shape(self) -> tuple[int, ...]:
        """As a user's array has it: a scalar has no axis, and a vector one."""
        _, rows, columns = self.shape
        return (rows, columns) if self.matrix or columns > 1 else (rows,) * (rows > 1)

    def places(self) -> Array:
        """Each entry's position in the flattened value."""
        require_memory(32.0 * self.size, self.span.text, self.span)
        return np.arange(self.size).reshape(self.shape)


@dataclass(eq=False, repr=False, kw_only=True)
class Constant(Node):
    data: Matrix = field(repr=False)  # an array of the node's shape, or a sparse matrix


@dataclass(eq=False, repr=False, kw_only=True)
class Variable(Node):
    name: str
    axes: int  # how many dimensions were declared
    attributes: frozenset[str]

    def __post_init__(self) -> None:
        self.constant = False

    @property
    def symmetric(self) -> bool:
        return bool(self.attributes & {"symmetric", "psd"})


@dataclass(eq=False, repr=False, kw_only=True)
class Sum(Node):
    signs: tuple[float, ...]


@dataclass(eq=False, repr=False, kw_only=True)
class Times(Node):
    """The entrywise product of two operands; with a scalar, scaling."""


@dataclass(eq=False, repr=False, kw_only=True)
class Chain(Node):
    """A matrix product, whose order is chosen only when it is needed."""


@dataclass(eq=False, repr=False, kw_only=True)
class Transposed(Node):
    pass


@dataclass(eq=False, repr=False, kw_only=True)
class Gather(Node):
    """Entries picked from the operands, flattened and laid end to end."""

    index: Array = field(repr=False)


@dataclass(eq=False, repr=False, kw_only=True)
class Total(Node):
    """Entry i of the flattened operand is added into entry `target[i]`."""

    target: Array = field(repr=False)


@dataclass(eq=False, repr=False, kw_only=True)
class Apply(Node):
    atom: Atom


def walk(roots: Iterable[Node], skip: Container[Node] = ()) -> Iterator[Node]:
    """Each node once, operands first, with no recursion. Constants count as leaves, and `skip` is not entered."""
    seen: set[Node] = set()
    stack = [(root.original, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen and node not in skip:
            seen.add(node)
            stack.append((node, True))
            if not node.constant:
                stack += [(operand, False) for operand in reversed(node.operands)]


def describe(shape: Shape) -> str:
    _, rows, columns = shape
    if columns == 1:
        return "a scalar" if rows == 1 else f"a vector of {rows}"
    return f"a row of {columns}" if rows == 1 else f"{_article(rows)} {rows} x {columns} matrix"


def _article(number: int) -> str:
    digits = str(number)
    return "an" if digits[0] == "8" or (digits[:2] in ("11", "18") and len(digits) % 3 == 2) else "a"
