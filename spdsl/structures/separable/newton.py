"""Proximal Newton steps, for smooth losses on many more rows than the working set has columns.

The interior-point method is given the losses' quadratic model, so the rows are passed over two or three times at a
node, and not at each of its steps.
"""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper
from spdsl.structures.separable import interior, losses
from spdsl.structures.separable.pricing import add_multiple, dot, dual_bound
from spdsl.structures.separable.problem import OPEN, Columns, Groups, Rows, Targets, enough

TALL = 4  # rows for each column; with fewer, a step on the rows costs little more than one on the model
MOST_MODELS = 12  # from a distant start it can crawl, and the interior-point method takes over
INNER_SHARE = 0.3  # of the error that is allowed goes to solving the model
LEAST_INDICATOR = 1e-9  # since the perspective divides by it


@helper
def applies(rows: Rows, columns: Columns) -> bool:
    return len(columns.gram) == 0 and rows.smooth == rows.folded and rows.smooth >= TALL * len(columns.cost) > 0


@helper
def solve(
    rows: Rows, columns: Columns, groups: Groups, x: Array, u: Array, v: Array, costs: Array, targets: Targets
) -> tuple[bool, float, float]:
    """In place. Returns whether it has converged, the sum of the smooth losses' conjugates, and the effort."""
    count, many, height, smooth = len(x), len(u), len(v), rows.smooth
    for g in range(many):
        u[g] = max(u[g], LEAST_INDICATOR) if groups.states[g] == OPEN else 1.0
    at = interior.InteriorPoint(x, u, v, np.zeros(count), np.zeros(height))
    gradient, gains, curvatures, softness = np.zeros(count), np.zeros(many), np.zeros(height), np.zeros(height)
    others, model = _without_losses(rows, columns)
    effort, length, conjugates = 0.0, 0.0, 0.0
    for _ in range(MOST_MODELS):
        value, conjugates = interior.evaluate(rows, columns, groups, at, curvatures)
        bound = dual_bound(rows, columns, groups, x, v, conjugates, False, gradient, gains).bound
        value += dot(columns.cost, x, count)
        effort += height * (2e-8 + 6e-10 * count)
        if bound >= targets.cutoff or (length == 1 and value - bound <= enough(targets, value)):
            return True, conjugates, effort
        if interior.refreshed(curvatures, softness, smooth, False):
            products = interior.row_products(columns, softness, np.empty(smooth), smooth)
            effort += count * smooth * (6e-10 + 4e-11 * count)
            for j in range(count):
                for k in range(count):
                    model.gram[j, k] = products[j, k] / 2
                model.roots[j] = np.sqrt(model.gram[j, j])
        for j in range(count):
            slope = gradient[j] - dot(model.entries[j], v[smooth:], height - smooth)
            model.cost[j] = slope - 2 * dot(model.gram[j], x, count)
        step, moved, changes = x.copy(), u.copy(), np.zeros(smooth)
        tolerance = INNER_SHARE * enough(targets, max(bound, value - targets.start_gap))
        inner = Targets(targets.scale, min(targets.start_gap, max(value - bound, tolerance)), tolerance, np.inf, True)
        effort += interior.solve(others, model, groups, step, moved, v[smooth:], costs, inner)[1]
        add_multiple(step, -1.0, x, count)
        add_multiple(moved, -1.0, u, many)
        for j in range(count):
            add_multiple(changes, step[j], columns.entries[j], smooth)
        length = 1.0
        for i in range(smooth):
            length = min(length, losses.safe_step(rows.kinds[i], at.values[i], changes[i]))
        add_multiple(x, length, step, count)
        add_multiple(u, length, moved, many)
    return False, conjugates, effort


@helper
def _without_losses(rows: Rows, columns: Columns) -> tuple[Rows, Columns]:
    """The other rows, and columns with room for a quadratic model."""
    count, first = len(columns.cost), rows.smooth
    entries, lengths = np.empty((count, len(rows.offsets) - first)), np.empty(count)
    for j in range(count):
        for i in range(entries.shape[1]):
            entries[j, i] = columns.entries[j, first + i]
        lengths[j] = np.sqrt(dot(entries[j], entries[j], entries.shape[1]))
    others = Rows(
        rows.offsets[first:],
        rows.kinds[first:],
        rows.weights[first:],
        rows.least[first:],
        rows.most[first:],
        rows.scales[first:],
        rows.folded - first,
        rows.folded - first,
        max(rows.budget_row - first, -1),
    )
    model = Columns(
        np.zeros((count, count)),
        columns.slots,
        np.zeros(count),
        entries,
        columns.diagonal,
        columns.extracted,
        np.zeros(count),
        columns.lower,
        columns.upper,
        lengths,
        columns.units,
    )
    return others, model
