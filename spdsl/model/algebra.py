"""Building bound expressions, with their shapes checked."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, Labels, Matrix
from spdsl.base.errors import ModelError, Span
from spdsl.base.limits import require_memory
from spdsl.base.spectra import BLOCK
from spdsl.model.atoms import Atom, Norm2, SumSquares
from spdsl.model.nodes import (
    Apply,
    Chain,
    Constant,
    Gather,
    Node,
    Shape,
    Sum,
    Times,
    Total,
    Transposed,
    Variable,
    describe,
    walk,
)
from spdsl.model.values import value_of

LONGEST_CHAIN = 12  # longer products are nested, so that reusing a `let` cannot double one again and again
DEEPEST_ENTRYWISE = 5  # operations; each level may double the work where a `let` is reused


def constant(value: Matrix | float, span: Span, labels: tuple[Labels, Labels] = (None, None)) -> Constant:
    """A number, a matrix, or a batch of matrices."""
    data: Matrix = value if hasattr(value, "tocsr") else np.array(value, dtype=float, ndmin=3, copy=None)
    shape = (len(data) if data.ndim == 3 else 1, data.shape[-2], data.shape[-1])
    return Constant(span=span, shape=shape, data=data, labels=labels)


def common_shape(nodes: Sequence[Node], span: Span) -> Shape:
    """The shape of an entrywise operation, in which only scalars broadcast."""
    shaped = [node for node in nodes if not node.is_scalar] or nodes[:1]
    for node in shaped:
        if node.shape[1:] != shaped[0].shape[1:]:
            first = shaped[0]
            message = f"{first.span.text} is {describe(first.shape)} but {node.span.text} is {describe(node.shape)}"
            turned = node.shape[1:] == first.shape[:0:-1]
            raise ModelError(message, span, "transpose one of them with '" if turned else None)
    return (max(node.shape[0] for node in nodes), *shaped[0].shape[1:])


def _shared_labels(nodes: Sequence[Node]) -> tuple[Labels, Labels]:
    rows, columns = (
        next(filter(None, (node.labels[axis] for node in nodes if not node.is_scalar)), None) for axis in (0, 1)
    )
    return rows, columns


def add(terms: Sequence[Node], signs: Sequence[float], span: Span) -> Node:
    shape = common_shape(terms, span)
    return Sum(span=span, shape=shape, operands=tuple(terms), signs=tuple(signs), labels=_shared_labels(terms))


def negate(node: Node, span: Span) -> Node:
    return times(constant(-1.0, span), node, span)


def times(left: Node, right: Node, span: Span) -> Node:
    pair = (right, left) if right.is_scalar and right.constant else (left, right)
    return Times(span=span, shape=common_shape(pair, span), operands=pair, labels=_shared_labels(pair))


def split_scale(node: Node) -> tuple[list[Node], Node]:
    """The scalars that scale a matrix, and the matrix."""
    scales: list[Node] = []
    while not node.is_scalar and len(scales) < LONGEST_CHAIN:
        if isinstance(node, Times) and any(part.is_scalar for part in node.operands):
            scale, node = sorted(node.operands, key=lambda part: not part.is_scalar)
        elif isinstance(node, Sum) and len(node.operands) == 1:
            scale, node = constant(node.signs[0], node.span), node.operands[0]
        else:
            break
        scales.append(scale)
    return scales, node


def rescale(scales: Sequence[Node], node: Node, span: Span) -> Node:
    for scale in scales:
        node = times(scale, node, span)
    return node


def factors_of(node: Node) -> tuple[Node, ...]:
    return node.operands if isinstance(node, Chain) and len(node.operands) <= LONGEST_CHAIN // 2 else (node,)


def chain(factors: Sequence[Node], span: Span) -> Node:
    if len(factors) == 1:
        return factors[0]
    shape = (max(factor.shape[0] for factor in factors), factors[0].shape[1], factors[-1].shape[2])
    return Chain(span=span, shape=shape, operands=tuple(factors), labels=(factors[0].labels[0], factors[-1].labels[1]))


def product(left: Node, right: Node, span: Span) -> Node:
    """`left * right`. Scalars move to the outside, and nothing is multiplied yet."""
    if left.is_scalar or right.is_scalar:
        return times(left, right, span)
    if left.shape[2] != right.shape[1]:
        hint = None
        if left.shape[1:] == right.shape[1:]:
            hint = "write .* for the entrywise product" + ", or a' * b for the inner product" * (left.shape[2] == 1)
        elif left.shape[1] == right.shape[1]:
            hint = f"did you mean {left.span.text}' * {right.span.text}?"
        columns, rows = left.shape[2], "entries" if right.shape[2] == 1 else "rows"
        message = (
            f"{left.span.text} has {columns} column{'s' * (columns > 1)} but {right.span.text} has "
            f"{right.shape[1]} {rows}"
        )
        raise ModelError(message, span, hint)
    (left_scales, left), (right_scales, right) = split_scale(left), split_scale(right)
    return rescale(left_scales + right_scales, chain(factors_of(left) + factors_of(right), span), span)


def transpose(node: Node, span: Span) -> Node:
    scales, core = split_scale(node)
    if core.is_scalar:
        return node
    return rescale(scales, chain([_turned(factor, span) for factor in reversed(factors_of(core))], span), span)


def _turned(node: Node, span: Span) -> Node:
    if isinstance(node, Transposed):
        return node.operands[0]
    labels = node.labels[1], node.labels[0]
    if isinstance(node, Constant) and node.data.ndim == 2:
        return constant(node.data.T, span, labels)
    return Transposed(span=span, shape=(node.shape[0], node.shape[2], node.shape[1]), operands=(node,), labels=labels)


def gather(operands: Sequence[Node], index: Array, span: Span, labels: tuple[Labels, Labels] = (None, None)) -> Node:
    return Gather(span=span, shape=index.shape, operands=tuple(operands), index=index, labels=labels)


def is_entrywise(node: Node, depth: int = DEEPEST_ENTRYWISE) -> bool:
    """Whether the node is only a few sums and entrywise products of data and variables, in no loop."""
    if node.constant or isinstance(node, Variable):
        return node.shape[0] == 1
    return depth > 0 and isinstance(node, Sum | Times) and all(is_entrywise(part, depth - 1) for part in node.operands)


def entries_of(node: Node, places: Array, span: Span) -> Node:
    """Some entries of an entrywise expression, as a vector. They are picked first, so the rest are never worked out."""
    if node.is_scalar:
        return node
    if node.constant or isinstance(node, Variable):
        return gather([node], places.reshape(1, -1, 1), span)
    parts = tuple(entries_of(part, places, part.span) for part in node.operands)
    return replace(node, span=span, shape=(1, len(places), 1), operands=parts, labels=(None, None), matrix=False)


def without_zeros(node: Node) -> Node:
    """For a norm of the entries: a large expression such as `W .* (X - K)`, without those that its data makes zero."""
    if node.size <= BLOCK or node.constant or not is_entrywise(node):
        return node
    vanishes: dict[Node, Array] = {}
    for part in walk([node]):
        if part.constant and not np.isfinite(value_of(part)).all():  # which is an error, wherever it stands
            return node
        if part.constant or isinstance(part, Variable):
            vanishes[part] = value_of(part) == 0 if part.constant else np.array(False)
        else:
            join = np.logical_or if isinstance(part, Times) else np.logical_and
            vanishes[part] = functools.reduce(join, [vanishes[each] for each in part.operands])
    if not (zero := vanishes[node.original]).any() or zero.all():
        return node
    return entries_of(node, np.flatnonzero(~zero), node.span)


def broadcast(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    require_memory(32.0 * np.prod(shape, dtype=float), node.span.text, node.span)
    return gather(
        [node], np.broadcast_to(node.places(), shape), node.span, (None, None) if node.is_scalar else node.labels
    )


def laid_out(nodes: Sequence[Node]) -> list[Array]:
    """Each node's places, when the nodes are flattened and laid end to end."""
    starts = np.cumsum([0] + [node.size for node in nodes])
    return [node.places() + start for node, start in zip(nodes, starts, strict=False)]


def stack(rows: Sequence[Sequence[Node]], span: Span) -> Node:
    nodes = [node for row in rows for node in row]
    batch, places = max(node.shape[0] for node in nodes), iter(laid_out(nodes))
    bands: list[Array] = []
    for row in rows:
        if any(node.shape[1] != row[0].shape[1] for node in row):
            raise ModelError(
                "blocks side by side must have equally many rows", row[0].span.to(row[-1].span), "; stacks vectors"
            )
        bands.append(np.concatenate([np.broadcast_to(next(places), (batch, *node.shape[1:])) for node in row], axis=2))
        if bands[-1].shape[2] != bands[0].shape[2]:
            raise ragged_row(bands[-1].shape[2], bands[0].shape[2], row[0].span.to(row[-1].span))
    return gather(nodes, np.concatenate(bands, axis=1), span)


def ragged_row(width: int, first_width: int, span: Span) -> ModelError:
    return ModelError(f"this row has {width} columns but the first has {first_width}", span)


def by_batch(node: Node) -> Array:
    """For each entry, its place in the batch."""
    if node.shape[0] == 1 and node.size > BLOCK:  # this takes no memory
        return np.broadcast_to(np.intp(0), node.size)
    return node.places().ravel() // (node.shape[1] * node.shape[2])


def total(node: Node, span: Span) -> Node:
    if node.is_scalar:
        return node
    return Total(span=span, shape=(node.shape[0], 1, 1), operands=(node,), target=by_batch(node))


def reduce(atom: type[Atom], node: Node, span: Span, **fields: Any) -> Node:
    """An atom of all the entries together."""
    bound = atom(by_batch(node), node.shape[0], node.shape[1:], **fields)
    return Apply(span=span, shape=(node.shape[0], 1, 1), operands=(node,), atom=bound)


def entrywise(atom: type[Atom], nodes: Sequence[Node], span: Span, **fields: Any) -> Node:
    """An atom of each entry; of several nodes, of their entries in the same place."""
    shape = common_shape(nodes, span)
    joined = nodes[0]
    if len(nodes) > 1:
        joined = gather(nodes, np.concatenate([np.broadcast_to(places, shape) for places in laid_out(nodes)]), span)
    count = joined.size // len(nodes)
    bound = atom(joined.places().ravel() % count, count, **fields)
    return Apply(span=span, shape=shape, operands=(joined,), atom=bound, labels=_shared_labels(nodes))


def square(base: Node, span: Span) -> Node:
    """Of each entry."""
    if isinstance(base, Apply) and isinstance(base.atom, Norm2):
        squares = SumSquares(base.atom.groups, base.atom.count, base.atom.shape)
        return Apply(span=span, shape=base.shape, operands=base.operands, atom=squares, labels=base.labels)
    return entrywise(SumSquares, [base], span)


def applies(node: Node, atom: type[Atom]) -> bool:
    return isinstance(node, Apply) and isinstance(node.atom, atom)


def scaled(node: Node, scale: Array | float, offset: Array | float, span: Span) -> Node:
    """`scale * node + offset`, with no operation that changes nothing."""
    if np.any(scale != 1):
        node = times(constant(scale, span), node, span)
    return add([node, constant(offset, span)], (1.0, 1.0), span) if np.any(offset) else node


def diagonal_of(node: Node, span: Span) -> Node:
    scales, core = split_scale(node)
    factors = factors_of(core)
    if len(factors) == 1:
        return gather([node], node.places().diagonal(0, 1, 2)[:, :, None], span, (node.labels[0], None))
    # Entry i of diag(P * Q) is row i of P times column i of Q, so the product is never formed.
    cut = min(range(1, len(factors)), key=lambda at: (factors[at].shape[1], abs(2 * at - len(factors))))
    terms = times(chain(factors[:cut], span), transpose(chain(factors[cut:], span), span), span)
    target, shape = terms.places().ravel() // terms.shape[2], (terms.shape[0], terms.shape[1], 1)
    return rescale(
        scales, Total(span=span, shape=shape, operands=(terms,), target=target, labels=(core.labels[0], None)), span
    )


def trace(node: Node, span: Span) -> Node:
    """A product is first turned to start at its narrowest place: trace(S * x * x') is x' * S * x."""
    scales, core = split_scale(node)
    factors = factors_of(core)
    start = min(range(len(factors)), key=lambda at: (factors[at].shape[1], factors[at].constant))
    turned = chain(factors[start:] + factors[:start], span)
    return rescale(scales, turned if turned.is_scalar else total(diagonal_of(turned, span), span), span)


def peel(node: Node) -> tuple[Array, Node, Array]:
    """`(a, core, b)` with `node == a * core + b`, for constant a and b."""
    scale, offset = np.ones((1, 1, 1)), np.zeros((1, 1, 1))
    while isinstance(node, Sum | Times) and len(varying := [part for part in node.operands if not part.constant]) == 1:
        for at, part in enumerate(node.operands):
            if isinstance(node, Sum) and part.constant:
                offset = offset + scale * node.signs[at] * value_of(part)
        if isinstance(node, Sum):
            scale = scale * node.signs[node.operands.index(varying[0])]
        else:
            scale = scale * value_of(next(part for part in node.operands if part.constant))
        node = varying[0]
    return scale, node, offset
