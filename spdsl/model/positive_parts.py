"""Seeing through `pos` and `neg` under `card`: such an entry counts where what stands inside it is positive."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.model import algebra, atoms
from spdsl.model.nodes import Apply, Gather, Node, Transposed
from spdsl.model.values import value_of

DEEPEST = 8  # levels of indexing and stacking that are looked through; a `let` could double them again and again


def without_pos(node: Node, depth: int = 0) -> tuple[Node, Array]:
    """A node with the same count, and which of its entries count only where they are positive."""
    scale, core, offset = algebra.peel(node.original)
    inner, one_sided = node, np.zeros(node.size, dtype=bool)
    if core.constant or offset.any() or not np.isfinite(scale).all() or depth > DEEPEST:
        return inner, one_sided
    if isinstance(core, Transposed):
        core = algebra.gather(core.operands, core.operands[0].places().swapaxes(1, 2), core.span)
    if isinstance(core, Gather):
        operands, masks = zip(*(without_pos(each, depth + 1) for each in core.operands), strict=True)
        inner, one_sided = algebra.gather(operands, core.index, node.span), np.concatenate(masks)[core.index]
    elif isinstance(core, Apply) and (argument := _beside_zero(core)):
        inner, one_sided = argument, np.ones(core.shape, dtype=bool)
    if not one_sided.any():
        return node, np.zeros(node.size, dtype=bool)
    inner = algebra.scaled(algebra.broadcast(inner, node.shape), 1.0 * (scale != 0), 0.0, node.span)
    return inner, np.broadcast_to(one_sided, node.shape).ravel()


def _beside_zero(node: Apply) -> Node | None:
    """The e of an entrywise `max(e, 0)`."""
    joined = node.operands[0]
    if type(node.atom) is not atoms.Maximum or not isinstance(joined, Gather) or len(joined.operands) != 2:
        return None
    zero, argument = sorted(joined.operands, key=lambda each: not each.constant)
    if not zero.constant or value_of(zero).any() or joined.size != 2 * node.size:
        return None
    # A stack such as `max([x; 0])` has the same operands, so the grouping must be that of `max(e, 0)` too.
    places = [np.broadcast_to(each, node.shape) for each in algebra.laid_out(joined.operands) if each.size <= node.size]
    same = len(places) == 2 and np.array_equal(joined.index.ravel(), np.concatenate(places).ravel())
    entrywise = same and np.array_equal(node.atom.groups, np.arange(joined.size) % node.size)
    return algebra.broadcast(argument, node.shape) if entrywise else None
