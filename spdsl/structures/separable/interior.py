"""The relaxation on a working set of groups, by a primal-dual interior-point method with Mehrotra's corrector.

An open group has `d x^2 / u` and `lower u <= x <= upper u`. Its ratio `r = x / u` is an unknown of its own, which
keeps Newton's steps sound as u goes to 0. Indicators and folded rows are eliminated, so a step factorises a matrix with
one row for each column and each coupling row. Constraints are elastic, so every node has a solution and a dual.
"""

from typing import NamedTuple

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper
from spdsl.structures.separable import losses
from spdsl.structures.separable.pricing import (
    MARGIN,
    add_multiple,
    dot,
    drop_costs,
    dual_bound,
    factorise,
    solve_factored,
)
from spdsl.structures.separable.problem import OPEN, Columns, Groups, Rows, Targets, enough

MOST_STEPS = 60  # a guard against a stall; the bound holds wherever it stops
TO_BOUNDARY = 0.99  # of the longest step, so that the iterate stays strictly inside
PUSH = 0.1  # how far inside its box, or its unit, a start is moved
STALLED = 1e-6  # of the tolerance: with complementarity this small, more steps gain nothing
STALE = 0.15  # the share by which the curvatures may drift before their products are formed again
ELASTIC = 1e3  # a row whose slopes span this many times the objective's scale is a constraint
INSIDE = 1e-3  # of its range: how far a start is kept from an end, where the barrier is infinite
OFF_CENTRE = 10  # a starting multiplier is at most this many times its value on the central path


class Pairs(NamedTuple):
    """Each inequality's slack and multiplier, and their steps. One that does not exist has a multiplier of 0.

    They come in six runs: the columns' lower and upper ends, the indicators' two ends, and the ends of each kinked
    row's slopes. For a row the "slack" is the slope's distance from that end, and the multiplier is part of its value.
    """

    slack: Array
    dual: Array
    slack_step: Array
    dual_step: Array
    aim: Array  # the change in the multiplier that would restore the wanted product, were the slack to stay


class InteriorPoint(NamedTuple):
    x: Array
    u: Array
    v: Array
    ratio: Array
    values: Array  # of the rows


class System(NamedTuple):
    """Newton's equations."""

    matrix: Array
    right: Array
    softness: Array  # the change in each row's value for a unit change in its multiplier
    cross: Array  # couples each column to its indicator
    pivots: Array  # the indicators' own entries
    rest: Array  # and their right sides
    scratch: Array


@helper
def solve(
    rows: Rows, columns: Columns, groups: Groups, x: Array, u: Array, v: Array, costs: Array, targets: Targets
) -> tuple[float, float]:
    """From a parent's x, u and v, in place. It fills `costs` with each column's drop cost.

    Returns the sum of the smooth losses' conjugates, and the effort.
    """
    count, height, many, folded = len(x), len(v), len(u), rows.folded
    size, total = count + height - folded, 2 * (count + many + height - rows.smooth)
    pairs = Pairs(np.ones(total), np.zeros(total), np.zeros(total), np.zeros(total), np.zeros(total))
    at = InteriorPoint(x, u, v, np.zeros(count), np.zeros(height))
    step = InteriorPoint(np.zeros(count), np.zeros(many), np.zeros(height), np.zeros(count), np.zeros(height))
    gradient, gains, curvatures = np.zeros(count), np.zeros(many), np.zeros(height)
    system = System(
        np.empty((size, size)),
        np.zeros(size),
        np.zeros(height),
        np.zeros(count),
        np.zeros(many),
        np.zeros(many),
        np.zeros(size + height),
    )
    products = np.zeros((0, 0))
    _start(rows, columns, groups, at, pairs, gradient, gains, curvatures, targets)
    active, steps, formed = 0, 0, 0
    for k in range(total):
        active += pairs.dual[k] > 0
    while True:
        value, conjugates = evaluate(rows, columns, groups, at, curvatures)
        bound = dual_bound(rows, columns, groups, x, v, conjugates, False, gradient, gains).bound
        value += (dot(gradient, x, count) - _row_terms(rows, columns, groups, at)) / 2
        gap = dot(pairs.slack, pairs.dual, total)
        converged = steps > 0 and (value - bound <= enough(targets, value) or 0 < gap < STALLED * targets.tolerance)
        if bound >= targets.cutoff or converged or steps == MOST_STEPS or gap != gap:
            break
        steps += 1
        if _soften(rows, pairs, curvatures, system.softness, 2 * (count + many)):
            products, formed = row_products(columns, system.softness, system.scratch, folded), formed + 1
        _assemble(rows, columns, groups, at, pairs, system, products)
        factorise(system.matrix, size, count, system.scratch)
        length = 1.0
        for corrected in range(0 if active else 1, 2):
            centre = (_gap_after(pairs, length) / gap) ** 3 * gap / active if corrected and active else 0.0
            for k in range(total):
                second = corrected * length * pairs.slack_step[k] * pairs.dual_step[k]
                pairs.aim[k] = (centre - second) / pairs.slack[k] - pairs.dual[k] if pairs.dual[k] > 0 else 0.0
            _direction(rows, columns, groups, at, step, pairs, gradient, system, 0 if corrected else rows.smooth)
            length = _longest(pairs)
        length = min(1.0, TO_BOUNDARY * length)
        for i in range(rows.smooth):
            length = min(length, losses.safe_step(rows.kinds[i], at.values[i], step.values[i]))
        add_multiple(x, length, step.x, count)
        add_multiple(u, length, step.u, many)
        add_multiple(v, length, step.v, height)
        add_multiple(at.ratio, length, step.ratio, count)
        add_multiple(pairs.slack, length, pairs.slack_step, total)
        add_multiple(pairs.dual, length, pairs.dual_step, total)
    if steps:
        drop_costs(system.matrix, size, x, costs, system.scratch)
    # Effort: a step's passes over the vectors and the data, and its factorisation; then the Gram matrices formed.
    each_step = 2e-6 + 6e-8 * total + 2e-8 * height + 8e-10 * count * height + size**2 * (6e-9 + 1.5e-11 * size)
    return conjugates, (steps + 1) * each_step + formed * count * folded * (6e-10 + 4e-11 * count)


@helper
def _row_terms(rows: Rows, columns: Columns, groups: Groups, at: InteriorPoint) -> float:
    """What the gradient holds of `x'(A'v - c)`, which is no part of `x'Hx + c'x`."""
    height = len(at.v)
    total = dot(at.values, at.v, height) - dot(rows.offsets, at.v, height) - dot(at.x, columns.cost, len(at.x))
    for g in range(len(at.u)):
        total -= at.u[g] * dot(groups.switching[g], at.v[rows.folded :], height - rows.folded)
    return total


@helper
def evaluate(rows: Rows, columns: Columns, groups: Groups, at: InteriorPoint, curvatures: Array) -> tuple[float, float]:
    """The rows' values, and the smooth ones' slopes and curvatures.

    Returns the objective, but for its gram matrix and its cost; and the sum of the smooth losses' conjugates.
    """
    height, value, conjugates = len(at.v), 0.0, 0.0
    for i in range(height):
        at.values[i] = rows.offsets[i]
    for g in range(len(at.u)):
        add_multiple(at.values[rows.folded :], at.u[g], groups.switching[g], height - rows.folded)
        value += groups.prices[g] * at.u[g]
        for j in range(groups.starts[g], groups.starts[g + 1]):
            add_multiple(at.values, at.x[j], columns.entries[j], height)
            value += columns.diagonal[j] * at.x[j] ** 2 / at.u[g]
    for i in range(height):
        t = at.values[i]
        loss, slope, curvatures[i] = losses.evaluate(rows.kinds[i], rows.weights[i], rows.least[i], rows.most[i], t)
        value += loss
        if i < rows.smooth:
            at.v[i], conjugates = slope, conjugates + t * slope - loss + MARGIN * (abs(t * slope) + loss)
        else:
            at.v[i] = min(max(at.v[i], rows.least[i]), rows.most[i])
    return value, conjugates


@helper
def _start(
    rows: Rows,
    columns: Columns,
    groups: Groups,
    at: InteriorPoint,
    pairs: Pairs,
    gradient: Array,
    gains: Array,
    curvatures: Array,
    targets: Targets,
) -> None:
    """Strictly inside, with multipliers that leave the parent's dual residual small."""
    count, many, height, slack, dual = len(at.x), len(at.u), len(at.v), pairs.slack, pairs.dual
    kinked, scale = height - rows.smooth, targets.scale
    centre = targets.start_gap / (count + many + kinked / 4 + 1)
    for g in range(many):
        before = max(at.u[g], INSIDE)
        at.u[g] = min(max(at.u[g], PUSH / 2), 1 - PUSH) if groups.states[g] == OPEN else 1.0
        for j in range(groups.starts[g], groups.starts[g + 1]):
            lower, upper = columns.lower[j], columns.upper[j]
            push = PUSH * min(upper - lower, columns.units[j])
            ratio = at.x[j] / before if groups.states[g] == OPEN else at.x[j]
            at.ratio[j] = min(max(ratio, lower + push), upper - push)
            at.x[j] = at.ratio[j] * at.u[g]
    evaluate(rows, columns, groups, at, curvatures)
    for i in range(rows.smooth, height):
        least, most, t, k = rows.least[i], rows.most[i], at.values[i], 2 * (count + many) + i - rows.smooth
        if (most - least) * rows.scales[i] < ELASTIC * scale:
            inside = (most - least) / (2 + abs(t) * (most - least) / centre)
            at.v[i] = most - inside if t > 0 else least + inside
        elif least > -most / 2:
            at.v[i] = max(at.v[i], least + centre / max(-t, PUSH * rows.scales[i]))
        at.v[i] = min(max(at.v[i], least + 1e-12 * (most - least)), most - INSIDE * (most - least))
        slack[k], slack[k + kinked] = at.v[i] - least, most - at.v[i]
        dual[k], dual[k + kinked] = centre / slack[k], centre / slack[k + kinked]
    dual_bound(rows, columns, groups, at.x, at.v, 0.0, False, gradient, gains)
    for g in range(many):
        wanting = groups.prices[g] + dot(groups.switching[g], at.v[rows.folded :], height - rows.folded)
        for j in range(groups.starts[g], groups.starts[g + 1]):
            lower, upper, slope = (
                columns.lower[j],
                columns.upper[j],
                gradient[j] + 2 * columns.diagonal[j] * at.ratio[j],
            )
            wanting -= columns.diagonal[j] * at.ratio[j] ** 2
            if lower > -np.inf:
                slack[j] = (at.ratio[j] - lower) * at.u[g]
                dual[j] = max(centre / slack[j], min(slope, OFF_CENTRE * centre / slack[j]))
                wanting += lower * dual[j]
            if upper < np.inf:
                slack[count + j] = (upper - at.ratio[j]) * at.u[g]
                dual[count + j] = max(centre / slack[count + j], min(-slope, OFF_CENTRE * centre / slack[count + j]))
                wanting -= upper * dual[count + j]
        if groups.states[g] == OPEN:
            k = 2 * count + g
            slack[k], slack[k + many] = at.u[g], 1 - at.u[g]
            dual[k] = max(centre / slack[k], min(wanting, OFF_CENTRE * centre / slack[k]))
            dual[k + many] = max(centre / slack[k + many], min(-wanting, OFF_CENTRE * centre / slack[k + many]))


@helper
def _soften(rows: Rows, pairs: Pairs, curvatures: Array, softness: Array, first: int) -> bool:
    """Bring the rows' softness up to date; but not the folded ones', if it has barely changed. Says if it had."""
    kinked, slack, dual = len(softness) - rows.smooth, pairs.slack, pairs.dual
    changed = refreshed(curvatures, softness, rows.smooth, rows.folded > rows.smooth)
    for i in range(rows.smooth, len(softness)):
        k = first + i - rows.smooth
        softness[i] = rows.weights[i] + dual[k] / slack[k] + dual[k + kinked] / slack[k + kinked]
    return changed


@helper
def refreshed(curvatures: Array, softness: Array, smooth: int, always: bool) -> bool:
    change, total = 0.0, 0.0
    for i in range(smooth):
        change, total = change + abs(curvatures[i] - 1 / softness[i]), total + curvatures[i]
    changed = always or not change <= STALE * total
    for i in range(smooth if changed else 0):
        softness[i] = 1 / max(curvatures[i], 1e-200)
    return changed


@helper
def row_products(columns: Columns, softness: Array, roots: Array, folded: int) -> Array:
    scaled = np.empty((len(columns.cost), folded))
    for i in range(folded):
        roots[i] = 1 / np.sqrt(softness[i])
    for j in range(len(scaled)):
        source, target = columns.entries[j], scaled[j]
        for i in range(folded):
            target[i] = source[i] * roots[i]
    return np.dot(scaled, scaled.T)


@helper
def _assemble(
    rows: Rows, columns: Columns, groups: Groups, at: InteriorPoint, pairs: Pairs, system: System, products: Array
) -> None:
    count, many, height, folded = len(at.x), len(at.u), len(at.v), rows.folded
    slack, dual, matrix, softness, cross = pairs.slack, pairs.dual, system.matrix, system.softness, system.cross
    for j in range(count):
        for k in range(j + 1):
            matrix[j, k] = products[j, k] if folded else 0.0
        if len(columns.gram):
            add_multiple(matrix[j], 2.0, columns.gram[j], j + 1)
            matrix[j, j] -= 2 * columns.extracted[j]
    for i in range(height - folded):
        for j in range(count + i):
            matrix[count + i, j] = columns.entries[j, folded + i] if j < count else 0.0
        matrix[count + i, count + i] = -softness[folded + i]
    for g in range(many):
        first, end, k = groups.starts[g], groups.starts[g + 1], 2 * count + g
        pivot = dual[k] / slack[k] + dual[k + many] / slack[k + many]
        others = pivot
        for again in range(2):
            for j in range(first, end):
                bend, low, high = (
                    2 * columns.diagonal[j] / at.u[g],
                    dual[j] / slack[j],
                    dual[count + j] / slack[count + j],
                )
                r, lower, upper = at.ratio[j], columns.lower[j] if low else 0.0, columns.upper[j] if high else 0.0
                own = bend * r * r + low * lower * lower + high * upper * upper
                if not again:
                    cross[j], pivot = -(bend * r + low * lower + high * upper), pivot + own
                elif groups.states[g] != OPEN:
                    matrix[j, j] += bend + low + high
                else:  # the Schur complement, in a form in which nothing cancels
                    spread = (
                        bend * (low * (r - lower) ** 2 + high * (r - upper) ** 2) + low * high * (upper - lower) ** 2
                    )
                    matrix[j, j] += (spread + (bend + low + high) * max(pivot - own, others)) / pivot
                    add_multiple(matrix[j, first:], -cross[j] / pivot, cross[first:], j - first)
        system.pivots[g] = pivot
        for i in range(height - folded if groups.states[g] == OPEN else 0):
            if groups.switching[g, i] != 0:
                share = -groups.switching[g, i] / pivot
                add_multiple(matrix[count + i, first:], share, cross[first:], end - first)
                add_multiple(matrix[count + i, count:], share, groups.switching[g], i + 1)


@helper
def _direction(
    rows: Rows,
    columns: Columns,
    groups: Groups,
    at: InteriorPoint,
    step: InteriorPoint,
    pairs: Pairs,
    gradient: Array,
    system: System,
    first_row: int,
) -> None:
    """The steps in the rows' values are worked out from `first_row` on."""
    count, many, height, folded, smooth = len(at.x), len(at.u), len(at.v), rows.folded, rows.smooth
    dual, aim, coupled, kinked = pairs.dual, pairs.aim, height - folded, height - smooth
    matrix, right, softness, cross, pivots, rest, _ = system
    for i in range(smooth, height):  # the step in each multiplier, were its row's value to stay
        k = 2 * (count + many) + i - smooth
        excess = at.values[i] - rows.weights[i] * at.v[i] + dual[k] + aim[k] - dual[k + kinked] - aim[k + kinked]
        step.v[i] = excess / softness[i]
        if i >= folded:
            right[count + i - folded] = -excess
    for g in range(many):
        k = 2 * count + g
        rest[g] = dual[k] + aim[k] - dual[k + many] - aim[k + many] - groups.prices[g]
        rest[g] -= dot(groups.switching[g], at.v[folded:], coupled)
        for j in range(groups.starts[g], groups.starts[g + 1]):
            low, high, d, r = dual[j] + aim[j], dual[count + j] + aim[count + j], columns.diagonal[j], at.ratio[j]
            right[j] = low - high - gradient[j] - 2 * d * at.x[j] / at.u[g]
            right[j] -= dot(columns.entries[j, smooth:], step.v[smooth:], folded - smooth)
            rest[g] += d * r * (2 * at.x[j] / at.u[g] - r)
            rest[g] += (columns.upper[j] * high if dual[count + j] else 0.0) - (
                columns.lower[j] * low if dual[j] else 0.0
            )
        if groups.states[g] == OPEN:
            first, share = groups.starts[g], -rest[g] / pivots[g]
            add_multiple(right[first:], share, cross[first:], groups.starts[g + 1] - first)
            add_multiple(right[count:], share, groups.switching[g], coupled)
    solve_factored(matrix, count + coupled, right)
    for i in range(height):
        step.values[i] = 0.0
    for g in range(many):
        first, end, k = groups.starts[g], groups.starts[g + 1], 2 * count + g
        moved = dot(cross[first:], right[first:], end - first) + dot(groups.switching[g], right[count:], coupled)
        step.u[g] = change = (rest[g] - moved) / pivots[g] if groups.states[g] == OPEN else 0.0
        pairs.slack_step[k], pairs.slack_step[k + many] = change, -change
        for j in range(first, end):
            step.x[j], step.ratio[j] = right[j], (at.x[j] + right[j] - at.ratio[j] * (at.u[g] + change)) / at.u[g]
            add_multiple(step.values[first_row:], right[j], columns.entries[j, first_row:], folded - first_row)
            pairs.slack_step[j] = right[j] - columns.lower[j] * change if dual[j] else 0.0
            pairs.slack_step[count + j] = columns.upper[j] * change - right[j] if dual[count + j] else 0.0
    for i in range(smooth, height):
        k = 2 * (count + many) + i - smooth
        step.v[i] = step.v[i] + step.values[i] / softness[i] if i < folded else right[count + i - folded]
        pairs.slack_step[k], pairs.slack_step[k + kinked] = step.v[i], -step.v[i]
    for k in range(len(dual)):
        pairs.dual_step[k] = aim[k] - dual[k] / pairs.slack[k] * pairs.slack_step[k]


@helper
def _longest(pairs: Pairs) -> float:
    length = 1 / TO_BOUNDARY
    for k in range(len(pairs.dual)):
        if pairs.slack[k] + length * pairs.slack_step[k] < 0:
            length = -pairs.slack[k] / pairs.slack_step[k]
        if pairs.dual[k] + length * pairs.dual_step[k] < 0:
            length = -pairs.dual[k] / pairs.dual_step[k]
    return length


@helper
def _gap_after(pairs: Pairs, length: float) -> float:
    total, length = 0.0, min(length, 1.0)
    for k in range(len(pairs.dual)):
        total += (pairs.slack[k] + length * pairs.slack_step[k]) * (pairs.dual[k] + length * pairs.dual_step[k])
    return max(total, 0.0)
