"""The two ways in which a normal form can hold levels that jumps separate: as differences, and as running totals."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from spdsl.base.arrays import EPS, Array, group_maxima
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm

NONE = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Paths:
    """Paths of levels, end to end. A level is the one before it, plus `gain * z[jump]`."""

    jump: Array  # NONE where a path starts
    gain: Array
    unknown: Array  # it equals the level plus `drift`; NONE if no unknown does
    drift: Array
    pin: Array  # for the start of a path, the value that it is held at; or NaN
    # Each residual is `slope * level + const`, for the level at its `place`; that is NONE for a constant, whose slope
    # is 0, and for one that has no such form.
    place: Array
    slope: Array
    const: Array
    equations: int = 0  # how many went into them
    to_rounding: bool = False  # the residuals have that form only to rounding


def differences(form: NormalForm, equations: Affine, residuals: Affine) -> Paths | None:
    """From equations `x_j - x_i = gain * jump + step`, if they join the unknowns in paths."""
    rows = equations[np.flatnonzero(equations.row_counts() == 3)].merged()
    cols, vals = rows.cols.reshape(-1, 3), rows.vals.reshape(-1, 3)
    squared, others = form.mask(residuals.variables), np.array([[1, 2], [0, 2], [0, 1]])
    can_jump = form.mask(form.links.variable)[cols] & (vals[:, others].sum(axis=2) == 0)
    if not len(used := np.flatnonzero(can_jump.any(axis=1))):
        return None
    # Where the levels are counted too, the jump is the unknown that is not squared, or else the one added last.
    which = (can_jump * (np.arange(1, 4) + 3 * ~squared[cols])).argmax(axis=1)[used]
    ends, leading = cols[used[:, None], others[which]], vals[used, others[which, 0]]
    alone = residuals.row_counts() == 1
    levels = np.union1d(ends, residuals.cols[alone[residuals.rows]])
    if not squared[ends].any() or (walked := _walk(ends, np.setdiff1d(levels, cols[used, which]), form.size)) is None:
        return None
    unknown, edge = walked
    starts = edge == NONE
    coefficient = np.where(ends[edge, 0] == unknown, leading[edge], -leading[edge])
    steps = np.where(starts, 0.0, -rows.const[used][edge] / coefficient)
    drift = np.concatenate([np.cumsum(steps[a:b]) for a, b in pairwise([*np.flatnonzero(starts), len(edge)])])
    places = np.full(form.size, NONE)
    places[unknown] = np.arange(len(unknown))
    place, slope = np.full(len(residuals), NONE), np.zeros(len(residuals))
    place[residuals.rows] = np.where(alone[residuals.rows], places[residuals.cols], NONE)
    slope[residuals.rows] = residuals.vals
    return Paths(
        jump=np.where(starts, NONE, cols[used, which][edge]),
        gain=-vals[used, which][edge] / coefficient,
        unknown=unknown,
        drift=drift,
        pin=np.where(starts & (form.lower == form.upper)[unknown], form.lower[unknown], np.nan),
        place=place,
        slope=slope,
        const=residuals.const + slope * drift[place],
        equations=len(used),
        to_rounding=bool((np.diff(drift) != steps[1:])[~starts[1:]].any()),
    )


def _walk(ends: Array, levels: Array, size: int) -> tuple[Array, Array] | None:
    """The levels, path by path, and the edge that leads to each; None if there is a fork or a cycle."""
    degrees = np.bincount(ends.ravel(), minlength=size)
    if degrees.max() > 2 or degrees[levels].sum() < ends.size:
        return None
    # With at most two edges at a level, their sum less the one that led there is the one that leads on.
    edge_sums = np.bincount(ends.ravel(), np.arange(ends.size) // 2 + 1, size).astype(np.intp).tolist()
    end_sums, finished = ends.sum(axis=1).tolist(), set()
    order, edges = [], []
    for level in levels[degrees[levels] < 2].tolist():
        edge = NONE
        while level not in finished:
            order.append(level)
            edges.append(edge)
            if (edge := edge_sums[level] - (edge + 1) - 1) == NONE:
                finished.add(level)
            else:
                level = end_sums[edge] - level
    return (np.array(order), np.array(edges)) if len(order) == len(levels) else None


def totals(form: NormalForm, residuals: Affine) -> Paths | None:
    """From residuals that are each a multiple of a running total of the same terms. Each path starts from zero."""
    rows, cols, lengths = residuals.rows, residuals.cols, residuals.row_counts()
    if lengths.max() < 2:
        return None
    # The earlier a term, the more totals hold it. An intercept goes before a counted term that is in as many.
    long_uses = np.bincount(cols[lengths[rows] > 1], minlength=form.size)
    uses, linked = np.bincount(cols, minlength=form.size), form.mask(form.links.variable)
    by_rank = np.lexsort((linked, -uses, -long_uses))
    rank = np.argsort(by_rank)
    row_head = -group_maxima(rows, -rank[cols], len(residuals), -form.size).astype(np.intp)
    head = -group_maxima(cols, -row_head[rows], form.size, -form.size).astype(np.intp)
    terms = by_rank[uses[by_rank] > 0]
    terms = terms[np.argsort(head[terms], kind="stable")]
    position = np.zeros(form.size, dtype=np.intp)
    position[terms] = np.arange(len(terms)) + np.cumsum(np.diff(head[terms], prepend=NONE) != 0)
    jump = np.full(position.max() + 1, NONE)
    jump[position[terms]] = terms
    start = np.maximum.accumulate(np.where(jump == NONE, np.arange(len(jump)), 0))

    last = group_maxima(rows, position[cols], len(residuals), 0).astype(np.intp)
    is_total = (lengths > 0) & (last - start[last] == lengths)
    is_total[rows[start[position[cols]] != start[last][rows]]] = False
    if (lengths[~is_total] > 1).any():
        return None
    inside = np.flatnonzero(is_total[rows])
    rows, places, vals = rows[inside], position[cols[inside]], residuals.vals[inside]
    slope, gain, leads = np.sign(lengths) * 1.0, np.ones(len(jump)), places == start[places] + 1
    slope[rows[leads]] = vals[leads]
    gain[places] = vals / slope[rows]
    misfit = np.abs(slope[rows] * gain[places] / vals - 1).max()
    if not misfit <= 8 * EPS:
        return None
    return Paths(
        jump=jump,
        gain=gain,
        unknown=np.full(len(jump), NONE),
        drift=np.zeros(len(jump)),
        pin=np.where(jump == NONE, 0.0, np.nan),
        place=np.where(is_total, last, NONE),
        slope=slope,
        const=residuals.const,
        to_rounding=bool(misfit > 0),
    )
