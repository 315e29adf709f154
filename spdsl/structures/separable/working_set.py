"""One node, compiled: solve on a working set of groups, price the rest, and let the most useful of them join."""

from typing import NamedTuple

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper
from spdsl.structures.separable import coordinate, interior, newton
from spdsl.structures.separable.pricing import Priced, dual_bound
from spdsl.structures.separable.problem import OFF, ON, OPEN, Columns, Groups, Rows, Targets, enough

WHOLE_SET = 32  # open groups; so few all join the working set
SPARE = 6  # groups that join it beside those in use, since a child seldom needs more
DROPPING_ROUNDS = 10  # after these no group leaves it, so that the rounds must end
IN_USE = 0.02  # an indicator this far from an end is not there for the barrier alone
THINNEST = 1e-9  # of its unit: a box is widened to this, to have an inside
ENDLESS = 1e100  # ranks a column with no box and no diagonal, whose gain is infinite, by its gradient


class NodeSolution(NamedTuple):
    """It comes from the parent, and is changed in place."""

    x: Array
    u: Array
    v: Array
    inside: Array  # the groups in the working set


class Scores(NamedTuple):
    gradient: Array  # of the smooth part, for each column
    gains: Array
    drop_costs: Array  # for each group


def solve_round(
    rows: Rows, columns: Columns, groups: Groups, at: NodeSolution, scores: Scores, targets: Targets, number: int
) -> tuple[bool, Priced, float]:
    """Returns whether the working set was enough, the bound, and the effort. If not, the set has changed."""
    working = _working(groups, at.inside, number == 0 and len(columns.gram) in (0, len(at.x)))
    part, part_groups, index = _restricted(columns, groups, working)
    x, u, costs = np.empty(len(index)), np.empty(len(working)), np.zeros(len(index))
    for j in range(len(index)):
        x[j] = at.x[index[j]]
    for g in range(len(working)):
        u[g] = at.u[working[g]]
    converged, conjugates, effort = False, 0.0, 0.0
    if coordinate.applies(rows, part, part_groups):
        converged, effort = coordinate.solve(rows, part, part_groups, x, u, at.v, costs, targets)
    elif newton.applies(rows, part):
        converged, conjugates, effort = newton.solve(rows, part, part_groups, x, u, at.v, costs, targets)
    if not converged:
        conjugates, spent = interior.solve(rows, part, part_groups, x, u, at.v, costs, targets)
        effort += spent
    at.x.fill(0.0)
    at.u.fill(0.0)
    scores.drop_costs.fill(0.0)
    for g in range(len(working)):
        at.u[working[g]] = u[g]
        for j in range(part_groups.starts[g], part_groups.starts[g + 1]):
            at.x[index[j]] = x[j]
            scores.drop_costs[working[g]] += costs[j] / targets.scale
    priced = dual_bound(rows, columns, groups, at.x, at.v, conjugates, targets.final, scores.gradient, scores.gains)
    effort += 1e-9 * part.gram.size + len(at.x) * (2.5e-8 + 2e-10 * (len(at.v) + len(index) * (len(columns.gram) > 0)))
    if priced.bound >= targets.cutoff:
        return True, priced, effort
    excesses, total = np.full(len(at.u), -np.inf), 0.0
    level = max(at.v[rows.budget_row], 0.0) if rows.budget_row >= 0 else 0.0
    for g in range(len(at.u)):
        if groups.states[g] == OPEN and not at.inside[g]:
            excesses[g] = scores.gains[g] - level * groups.counted[g]
            total += max(excesses[g], 0.0)
            if excesses[g] == np.inf:
                excesses[g] = ENDLESS * abs(scores.gradient[groups.starts[g]]) * columns.units[groups.starts[g]]
    if total <= enough(targets, priced.bound):
        return True, priced, effort
    wanting = 0
    for g in range(len(at.u)):
        wanting += excesses[g] > 0
    weakest = _join(excesses, min(wanting + SPARE, max(2 * SPARE, len(working) // 2)), at.inside)
    for g in working:
        threshold = level * groups.counted[g]
        lags = _is_idle(at.u[g], scores.gains[g], threshold - abs(weakest), groups.prices[g])
        if number < DROPPING_ROUNDS and groups.states[g] == OPEN and lags and scores.gains[g] < threshold:
            at.inside[g] = False
    return False, priced, effort


def tidy(groups: Groups, at: NodeSolution, gains: Array, priced: Priced, raised: Array, lowered: Array) -> None:
    """Take the barrier's traces out of a solution, and choose the children's working set.

    It fills in what the bound rises by if each open group is switched on, and if it is switched off.
    """
    nearness = np.full(len(gains), -np.inf)
    for g in range(len(gains)):
        last, following = (priced.last, priced.following) if groups.counted[g] else (0.0, 0.0)
        if groups.states[g] == OPEN:
            raised[g], lowered[g] = max(last - gains[g], 0.0), max(gains[g] - following, 0.0)
            if _is_idle(at.u[g], gains[g], min(last, ENDLESS), groups.prices[g]):
                at.u[g], nearness[g] = 0.0, gains[g] - min(last, ENDLESS)
                for j in range(groups.starts[g], groups.starts[g + 1]):
                    at.x[j] = 0.0
            elif at.u[g] > 1 - IN_USE and gains[g] > following:
                at.u[g] = 1.0
        at.inside[g] = at.u[g] > 0
    _join(nearness, SPARE, at.inside)


@helper
def _is_idle(u: float, gain: float, threshold: float, price: float) -> bool:
    """Whether an indicator is zero but for the barrier: it is smaller than the share by which its gain falls short."""
    return u == 0 or (u < IN_USE and threshold - gain >= u * (price + threshold))


@helper
def _working(groups: Groups, inside: Array, may_take_all: bool) -> Array:
    open_count, count = 0, 0
    for state in groups.states:
        open_count += state == OPEN
    working = np.empty(len(inside), np.intp)
    for g in range(len(inside)):
        state = groups.states[g]
        inside[g] = state == ON or (state != OFF and (inside[g] or (may_take_all and open_count <= WHOLE_SET)))
        working[count] = g
        count += inside[g]
    return working[:count]


@helper
def _join(scores: Array, count: int, inside: Array) -> float:
    """Those with the highest scores join. Returns the lowest score among them."""
    best, found = np.empty(count + 1, np.intp), 0
    for g in range(len(scores)):
        if scores[g] > (scores[best[count - 1]] if found == count else -np.inf):
            at, found = found, min(found + 1, count)
            while at > 0 and scores[best[at - 1]] < scores[g]:
                best[at], at = best[at - 1], at - 1
            best[at] = g
    for at in range(found):
        inside[best[at]] = True
    return scores[best[found - 1]] if found else 0.0


@helper
def _restricted(columns: Columns, groups: Groups, chosen: Array) -> tuple[Columns, Groups, Array]:
    """The problem with only some groups; and their columns."""
    starts = np.zeros(len(chosen) + 1, np.intp)
    for g in range(len(chosen)):
        starts[g + 1] = starts[g] + groups.starts[chosen[g] + 1] - groups.starts[chosen[g]]
    count, side = starts[-1], starts[-1] if len(columns.gram) else 0
    index, slots, gram = np.empty(count, np.intp), np.empty(count, np.intp), np.empty((side, side))
    for g in range(len(chosen)):
        for j in range(starts[g], starts[g + 1]):
            index[j], slots[j] = groups.starts[chosen[g]] + j - starts[g], j
    for j in range(side):
        row = columns.gram[columns.slots[index[j]]]
        for k in range(side):
            gram[j, k] = row[index[k]]
    part = Columns(
        gram,
        slots,
        _taken(columns.roots, index),
        _taken_rows(columns.entries, index),
        _taken(columns.diagonal, index),
        _taken(columns.extracted, index),
        _taken(columns.cost, index),
        _taken(columns.lower, index),
        _taken(columns.upper, index),
        _taken(columns.lengths, index),
        _taken(columns.units, index),
    )
    for j in range(count):
        if part.lower[j] > -np.inf:
            part.upper[j] = max(part.upper[j], part.lower[j] + THINNEST * max(part.units[j], abs(part.lower[j])))
    prices, switching = _taken(groups.prices, chosen), _taken_rows(groups.switching, chosen)
    return part, Groups(starts, prices, switching, _taken(groups.counted, chosen), _taken(groups.states, chosen)), index


@helper
def _taken(values: Array, index: Array) -> Array:
    """`values[index]`, which takes Numba far longer to compile."""
    found = np.empty(len(index), values.dtype)
    for at in range(len(index)):
        found[at] = values[index[at]]
    return found


@helper
def _taken_rows(matrix: Array, index: Array) -> Array:
    found = np.empty((len(index), matrix.shape[1]))
    for at in range(len(index)):
        source, target = matrix[index[at]], found[at]
        for i in range(len(source)):
            target[i] = source[i]
    return found
