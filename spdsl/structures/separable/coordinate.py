"""Coordinate descent, for a large working set with a Gram matrix and no rows but a budget.

With its indicator eliminated, a column's cost is linear in |x| up to a knee, and its own square beyond. The budget's
multiplier is added to each price, and is moved until the indicators just fill the budget.
"""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper
from spdsl.structures.separable.pricing import add_multiple, dot, dual_bound
from spdsl.structures.separable.problem import OPEN, Columns, Groups, Rows, Targets, enough

FEWEST_COLUMNS = 50  # with fewer, the interior-point method is as quick, and surer
SWEEPS = 4  # between two looks at the bound
MOST_LOOKS = 60  # correlated columns stall it, and by then the interior-point method would have ended
SETTLED = 0.3  # of the error that the multiplier causes: the sweeps are accurate enough for it to move
FIRST_MOVE = 1.5  # the factor by which it moves until it is bracketed; each further move is this much longer


@helper
def applies(rows: Rows, columns: Columns, groups: Groups) -> bool:
    count = len(columns.cost)
    if count < FEWEST_COLUMNS or len(columns.gram) == 0 or len(rows.offsets) > (rows.budget_row >= 0):
        return False
    for g in range(len(groups.prices)):
        single = groups.starts[g] == g and groups.starts[g + 1] == g + 1
        if not (single and groups.prices[g] >= 0 and columns.lower[g] <= 0 <= columns.upper[g]):
            return False
        if columns.diagonal[g] <= 0:
            return False
    return True


@helper
def solve(
    rows: Rows, columns: Columns, groups: Groups, x: Array, u: Array, v: Array, costs: Array, targets: Targets
) -> tuple[bool, float]:
    """In place. Returns whether it has converged, and the effort."""
    count, has_budget = len(x), rows.budget_row >= 0
    gradient, gains = np.zeros(count), np.zeros(count)
    priced = dual_bound(rows, columns, groups, x, v, 0.0, False, gradient, gains)
    level = (v[0] if v[0] > 0 else min(priced.last, targets.scale)) if has_budget else 0.0
    low, high, move, changes = 0.0, np.inf, FIRST_MOVE, 0
    for _ in range(MOST_LOOKS):
        for _ in range(SWEEPS):
            changes += _sweep(columns, groups, x, u, gradient, level)
        bound = dual_bound(rows, columns, groups, x, v, 0.0, False, gradient, gains).bound
        value, excess = (dot(gradient, x, count) + dot(columns.cost, x, count)) / 2, 0.0
        for j in range(count):
            value += groups.prices[j] * u[j] + (columns.diagonal[j] * x[j] ** 2 / u[j] if x[j] else 0.0)
            excess += u[j] * groups.counted[j]
            costs[j] = x[j] ** 2 * (columns.gram[j, j] + columns.diagonal[j] - columns.extracted[j])
        if has_budget:
            excess, v[0] = excess + rows.offsets[0], level
        error = level * excess**2 / max(abs(excess), -rows.offsets[0]) if has_budget else 0.0
        gap, wanted = value + level * excess - bound, enough(targets, value)
        if bound >= targets.cutoff or (abs(gap) <= wanted and error <= wanted):
            return True, _effort(count, changes)
        if abs(gap) < SETTLED * level * abs(excess) + error:
            low, high = (level, high) if excess > 0 else (low, level)
            level = level * move if high == np.inf else level / move if low == 0 else np.sqrt(low * high)
            move *= FIRST_MOVE
    return False, _effort(count, changes)


@helper
def _effort(count: int, changes: int) -> float:
    return 1e-5 + changes * (4e-8 + 3e-10 * count)


@helper
def _sweep(columns: Columns, groups: Groups, x: Array, u: Array, gradient: Array, level: float) -> int:
    """Returns how many columns have moved."""
    changes = 0
    for j in range(len(x)):
        d, curvature = columns.diagonal[j], 2 * (columns.gram[j, j] - columns.extracted[j])
        descent = curvature * x[j] - gradient[j]
        end = columns.upper[j] if descent > 0 else -columns.lower[j]
        price = groups.prices[j] + level * groups.counted[j] if groups.states[j] == OPEN else 0.0
        knee = min(np.sqrt(price / d), end)
        excess = abs(descent) - (d * knee + price / knee if knee > 0 else 0.0)
        if excess <= 0:
            size = 0.0
        elif excess < curvature * knee:
            size = excess / curvature
        else:
            size = min(max(abs(descent) / (curvature + 2 * d), knee), end)
        u[j] = 1.0 if groups.states[j] != OPEN or size > knee else size / knee if size > 0 else 0.0
        change = (size if descent > 0 else -size) - x[j]
        if change != 0:
            add_multiple(gradient, 2 * change, columns.gram[j], len(x))
            gradient[j] -= 2 * change * columns.extracted[j]
            x[j], changes = size if descent > 0 else -size, changes + 1
    return changes
