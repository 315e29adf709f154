"""Seeing through a spelling: whether an expression is a weighted sum of one kind of atom, or the same as another."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import Span
from spdsl.base.limits import require_memory
from spdsl.conic.affine import BYTES_PER_ENTRY, Affine
from spdsl.model import algebra
from spdsl.model.atoms import Atom
from spdsl.model.nodes import Apply, Chain, Gather, Node, Shape, Sum, Times, Total, Transposed, Variable
from spdsl.model.values import factor_of, value_of

DEEPEST = 12  # operations between an expression and the atoms in it; no formula in a paper has more


@dataclass(frozen=True, eq=False)
class WeightedTerms:
    """Entry i of an expression is row i of `weights`, taken of f of each entry of the `arguments`, laid end to end."""

    arguments: list[Node]
    weights: Affine

    def entries(self, shape: Shape, span: Span) -> Node:
        """For each weight, the entry that it goes with."""
        first, index = self.arguments[0], self.weights.cols
        if len(self.arguments) == 1 and np.array_equal(index, np.arange(first.size)) and first.shape == shape:
            return first
        return algebra.gather(self.arguments, index.reshape(shape), span)


def positive_terms(node: Node, atom: type[Atom]) -> WeightedTerms | None:
    """For an atom that adds up some f of its entries: the node as a sum of those with data that is not negative."""
    search = _PatternSearch(atom, in_data=node.constant)
    if not search.holds_atom(node.original, DEEPEST):
        return None
    try:
        weights = search.weights(node.original, DEEPEST).merged()
    except _NoSum:
        return None
    usable = weights.count and weights.is_finite() and (weights.vals > 0).all() and (weights.const >= 0).all()
    return WeightedTerms(search.arguments, weights) if usable else None


class _NoSum(Exception):
    pass


class _PatternSearch:
    def __init__(self, atom: type[Atom], in_data: bool) -> None:
        self.atom, self.in_data = atom, in_data
        self.arguments: list[Node] = []
        self._entries = 0
        self._holds: dict[Node, bool] = {}
        self._weights: dict[Node, Affine] = {}

    def holds_atom(self, node: Node, depth: int) -> bool:
        """Beside unknowns, an atom of data is just data."""
        if depth == 0 or (node.constant and not self.in_data):
            return False
        if isinstance(node, Apply):
            return type(node.atom) is self.atom
        if node not in self._holds:
            self._holds[node] = any(self.holds_atom(part, depth - 1) for part in node.operands)
        return self._holds[node]

    def weights(self, node: Node, depth: int) -> Affine:
        if node not in self._weights:
            require_memory(BYTES_PER_ENTRY * float(node.size), node.span.text, node.span)
            if self.holds_atom(node, depth):
                self._weights[node] = self._through(node, depth - 1)
            elif node.constant:
                self._weights[node] = Affine.constant(value_of(node))
            else:
                raise _NoSum
        return self._weights[node]

    def _through(self, node: Node, depth: int) -> Affine:
        parts = node.operands

        def spread(part: Node) -> Affine:
            return self.weights(part, depth)[np.broadcast_to(part.places(), node.shape)]

        match node:
            case Sum(signs=signs):
                return Affine.total([spread(part) * sign for part, sign in zip(parts, signs, strict=True)])
            case Times():
                data, other = sorted(parts, key=lambda part: self.holds_atom(part, depth))
                return spread(other) * np.broadcast_to(_data(data), node.shape).ravel()
            case Chain():
                return self._product(node, depth)
            case Transposed():
                return self.weights(parts[0], depth)[parts[0].places().swapaxes(1, 2)]
            case Gather(index=index):
                return Affine.stack([self.weights(part, depth) for part in parts])[index]
            case Total(target=target):
                return self.weights(parts[0], depth).scatter(target, node.size)
        assert isinstance(node, Apply)
        self.arguments.append(parts[0])
        self._entries += parts[0].size
        return Affine.of(np.arange(self._entries - parts[0].size, self._entries)).scatter(node.atom.groups, node.size)

    def _product(self, node: Chain, depth: int) -> Affine:
        if len(node.operands) != 2:
            raise _NoSum
        left, right = node.operands
        shape = (*node.shape, left.shape[2])
        require_memory(BYTES_PER_ENTRY * np.prod(shape, dtype=float), node.span.text, node.span)
        in_left = np.broadcast_to(left.places()[:, :, None, :], shape).ravel()
        in_right = np.broadcast_to(right.places().swapaxes(1, 2)[:, None], shape).ravel()
        if self.holds_atom(right, depth):
            terms = self.weights(right, depth)[in_right] * _data(left).ravel()[in_left]
        else:
            terms = self.weights(left, depth)[in_left] * _data(right).ravel()[in_right]
        return terms.scatter(np.arange(len(terms)) // shape[3], node.size)


def _data(node: Node) -> Array:
    if not node.constant:
        raise _NoSum
    return value_of(node)


def same(first: Node, second: Node) -> bool:
    """Whether two expressions are built alike from the same unknowns and equal data."""
    waiting, seen = [(first.original, second.original)], set()
    while waiting:
        pair = one, other = waiting.pop()
        if one is other or pair in seen:
            continue
        seen.add(pair)
        if one.shape != other.shape or one.constant != other.constant:
            return False
        if not (_equal_data(one, other) if one.constant else _alike(one, other)):
            return False
        waiting += () if one.constant else zip(one.operands, other.operands, strict=True)
    return True


def _equal_data(one: Node, other: Node) -> bool:
    first, second = factor_of(one), factor_of(other)
    if first.ndim == second.ndim == 2:
        return bool((first != second).nnz == 0)
    return np.array_equal(value_of(one), value_of(other))


def _alike(one: Node, other: Node) -> bool:
    if type(one) is not type(other) or len(one.operands) != len(other.operands) or isinstance(one, Variable):
        return False
    if isinstance(one, Apply) and isinstance(other, Apply):
        return one.atom.is_like(other.atom)
    return all(np.array_equal(getattr(one, name, 0), getattr(other, name, 0)) for name in ("signs", "index", "target"))


def wraps(node: Node, atom: type[Atom]) -> bool:
    """Whether the node is data times such an atom of unknowns, plus data."""
    for _ in range(DEEPEST):
        varying = [part for part in node.operands if not part.constant]
        if len(varying) != 1 or not isinstance(node, Sum | Times):
            break
        node = varying[0]
    return algebra.applies(node, atom) and not node.constant
