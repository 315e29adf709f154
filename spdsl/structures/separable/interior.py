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
from spdsl.structures.separable.pricing import add_multiple, dot, drop_costs, dual_bound, factorise, solve_factored
from spdsl.structures.separable.problem import OPEN, Columns, Groups, Rows

MOST_STEPS = 60
TO_BOUNDARY = 0.99
PUSH = 0.1  # how far inside its box, or its unit, a start is moved
EARLY = 0.03  # of its distance below the cutoff: a bound this accurate does for branching
ELASTIC = 1e3  # a row whose slopes span this many times the objective's scale is a constraint


class Pairs(NamedTuple):
    """Each inequality's slack and multiplier, and their steps. One that does not exist has a multiplier of 0.

    They come in six runs: the columns' lower and upper ends, the indicators' two ends, and the two ends of each row's
    slopes. For a row the "slack" is the slope's distance from that end, and the multiplier is part of the row's value.
    """

    slack: Array
    dual: Array
    slack_step: Array
    dual_step: Array
    aim: Array  # the change in the multiplier that would restore the wanted product, were the slack to stay


class Iterate(NamedTuple):
    x: Array
    u: Array
    v: Array
    ratio: Array
    values: Array  # of the rows


def solve(
    rows: Rows,
    columns: Columns,
    groups: Groups,
    x: Array,
    u: Array,
    v: Array,
    costs: Array,
    scale: float,
    start_gap: float,
    tolerance: float,
    cutoff: float,
) -> int:
    """From a parent's x and u, in place. It fills `costs` with each column's drop cost, and returns the steps taken."""
    count, height, many, folded = len(x), len(v), len(u), rows.folded
    size, total = count + height - folded, 2 * (count + many + height)
    pairs = Pairs(np.ones(total), np.zeros(total), np.zeros(total), np.zeros(total), np.zeros(total))
    at = Iterate(x, u, v, np.zeros(count), np.zeros(height))
    step = Iterate(np.zeros(count), np.zeros(many), np.zeros(height), np.zeros(count), np.zeros(height))
    gradient, gains, scratch = np.zeros(count), np.zeros(many), np.zeros(size + height)
    matrix, right, softness = np.zeros((size, size)), np.zeros(size), np.zeros(height)
    cross, pivots, rest = np.zeros(count), np.zeros(many), np.zeros(many)
    _start(rows, columns, groups, at, pairs, gradient, gains, scale, start_gap)
    active = 0
    for k in range(total):
        active += pairs.dual[k] > 0
    steps = 0
    while steps < MOST_STEPS:
        value = _evaluate(rows, columns, groups, at, softness)
        bound = dual_bound(rows, columns, groups, x, v, False, gradient, gains)[0]
        value += (dot(gradient, x, count) - _row_terms(columns, x, v)) / 2
        gap = dot(pairs.slack, pairs.dual, total)
        enough = max(tolerance, EARLY * min(cutoff - value, scale) if cutoff < np.inf else 0.0)
        if bound >= cutoff or (steps > 0 and (value - bound <= enough or 0 < gap < 1e-6 * tolerance)) or gap != gap:
            break
        steps += 1
        _assemble(rows, columns, groups, at, pairs, softness, matrix, cross, pivots, scratch)
        factorise(matrix, size, count, scratch)
        length = 1.0
        for corrected in range(2):
            centre = (_gap_after(pairs, length) / gap) ** 3 * gap / active if corrected and active else 0.0
            for k in range(total):
                second = corrected * length * pairs.slack_step[k] * pairs.dual_step[k]
                pairs.aim[k] = (centre - second) / pairs.slack[k] - pairs.dual[k] if pairs.dual[k] > 0 else 0.0
            _direction(rows, columns, groups, at, step, pairs, gradient, softness, matrix, cross, pivots, rest, right)
            length = _longest(rows, at, step, pairs)
        length = min(1.0, TO_BOUNDARY * length)
        add_multiple(x, length, step.x, count)
        add_multiple(u, length, step.u, many)
        add_multiple(v, length, step.v, height)
        add_multiple(at.ratio, length, step.ratio, count)
        add_multiple(pairs.slack, length, pairs.slack_step, total)
        add_multiple(pairs.dual, length, pairs.dual_step, total)
    if steps:
        drop_costs(matrix, size, x, costs, scratch)
    return steps


@helper
def _row_terms(columns: Columns, x: Array, v: Array) -> float:
    """What the gradient holds of `x'(A'v - c)`, which is no part of `x'Hx + c'x`."""
    total = 0.0
    for j in range(len(x)):
        total += x[j] * (dot(columns.entries[j], v, len(v)) - columns.cost[j])
    return total


@helper
def _evaluate(rows: Rows, columns: Columns, groups: Groups, at: Iterate, softness: Array) -> float:
    """The rows' values, and the smooth ones' slopes. Returns the objective, but for its gram matrix and its cost."""
    height, value = len(at.v), 0.0
    for i in range(height):
        at.values[i] = rows.offsets[i]
    for g in range(len(at.u)):
        add_multiple(at.values[rows.folded :], at.u[g], groups.switching[g], height - rows.folded)
        value += groups.prices[g] * at.u[g]
        for j in range(groups.starts[g], groups.starts[g + 1]):
            add_multiple(at.values, at.x[j], columns.entries[j], height)
            value += columns.diagonal[j] * at.x[j] ** 2 / at.u[g]
    for i in range(height):
        loss, slope, bend = losses.evaluate(rows.kinds[i], rows.weights[i], rows.least[i], rows.most[i], at.values[i])
        value += loss
        if rows.kinds[i] != losses.KINKED:
            at.v[i], softness[i] = slope, 1 / max(bend, 1e-200)
        else:
            at.v[i] = min(max(at.v[i], rows.least[i]), rows.most[i])
    return value


@helper
def _start(
    rows: Rows,
    columns: Columns,
    groups: Groups,
    at: Iterate,
    pairs: Pairs,
    gradient: Array,
    gains: Array,
    scale: float,
    start_gap: float,
) -> None:
    """Strictly inside, with multipliers that leave the parent's dual residual small."""
    count, many, height, slack, dual = len(at.x), len(at.u), len(at.v), pairs.slack, pairs.dual
    centre = start_gap / (count + many + rows.folded / 4 + 1)
    for g in range(many):
        before = max(at.u[g], 1e-3)
        at.u[g] = min(max(at.u[g], PUSH / 2), 1 - PUSH) if groups.states[g] == OPEN else 1.0
        for j in range(groups.starts[g], groups.starts[g + 1]):
            lower, upper = columns.lower[j], columns.upper[j]
            push = PUSH * min(upper - lower, columns.units[j])
            ratio = at.x[j] / before if groups.states[g] == OPEN else at.x[j]
            at.ratio[j] = min(max(ratio, lower + push), upper - push)
            at.x[j] = at.ratio[j] * at.u[g]
    _evaluate(rows, columns, groups, at, np.zeros(height))
    for i in range(height):
        least, most, t, k = rows.least[i], rows.most[i], at.values[i], 2 * (count + many) + i
        if rows.kinds[i] != losses.KINKED:
            continue
        if (most - least) * rows.scales[i] < ELASTIC * scale:
            inside = (most - least) / (2 + abs(t) * (most - least) / centre)
            at.v[i] = most - inside if t > 0 else least + inside
        elif least > -most / 2:
            at.v[i] = max(at.v[i], least + centre / max(-t, PUSH * rows.scales[i]))
        at.v[i] = min(max(at.v[i], least + 1e-12 * (most - least)), most - 1e-3 * (most - least))
        slack[k], slack[k + height] = at.v[i] - least, most - at.v[i]
        dual[k], dual[k + height] = centre / slack[k], centre / slack[k + height]
    dual_bound(rows, columns, groups, at.x, at.v, False, gradient, gains)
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
                dual[j] = max(centre / slack[j], min(slope, 10 * centre / slack[j]))
                wanting += lower * dual[j]
            if upper < np.inf:
                slack[count + j] = (upper - at.ratio[j]) * at.u[g]
                dual[count + j] = max(centre / slack[count + j], min(-slope, 10 * centre / slack[count + j]))
                wanting -= upper * dual[count + j]
        if groups.states[g] == OPEN:
            k = 2 * count + g
            slack[k], slack[k + many] = at.u[g], 1 - at.u[g]
            dual[k] = max(centre / slack[k], min(wanting, 10 * centre / slack[k]))
            dual[k + many] = max(centre / slack[k + many], min(-wanting, 10 * centre / slack[k + many]))


@helper
def _assemble(
    rows: Rows,
    columns: Columns,
    groups: Groups,
    at: Iterate,
    pairs: Pairs,
    softness: Array,
    matrix: Array,
    cross: Array,
    pivots: Array,
    scratch: Array,
) -> None:
    """Newton's matrix. `cross` couples each column to its indicator, and `pivots` are the indicators' own entries."""
    count, many, height, folded = len(at.x), len(at.u), len(at.v), rows.folded
    slack, dual = pairs.slack, pairs.dual
    for i in range(height):
        if rows.kinds[i] == losses.KINKED:
            k = 2 * (count + many) + i
            softness[i] = rows.weights[i] + dual[k] / slack[k] + dual[k + height] / slack[k + height]
    if folded:
        scaled = np.empty((count, folded))
        for i in range(folded):
            scratch[i] = 1 / np.sqrt(softness[i])
        for j in range(count):
            for i in range(folded):
                scaled[j, i] = columns.entries[j, i] * scratch[i]
        products = np.dot(scaled, scaled.T)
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
        pivots[g] = pivot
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
    at: Iterate,
    step: Iterate,
    pairs: Pairs,
    gradient: Array,
    softness: Array,
    matrix: Array,
    cross: Array,
    pivots: Array,
    rest: Array,
    right: Array,
) -> None:
    count, many, height, folded = len(at.x), len(at.u), len(at.v), rows.folded
    dual, aim, coupled = pairs.dual, pairs.aim, height - folded
    for i in range(height):  # the step in each multiplier, were its row's value to stay
        k, excess = 2 * (count + many) + i, 0.0
        if rows.kinds[i] == losses.KINKED:
            excess = at.values[i] - rows.weights[i] * at.v[i] + dual[k] + aim[k] - dual[k + height] - aim[k + height]
        step.v[i] = excess / softness[i]
        if i >= folded:
            right[count + i - folded] = -excess
    for g in range(many):
        k = 2 * count + g
        rest[g] = dual[k] + aim[k] - dual[k + many] - aim[k + many] - groups.prices[g]
        rest[g] -= dot(groups.switching[g], at.v[folded:], coupled)
        for j in range(groups.starts[g], groups.starts[g + 1]):
            low, high, d, r = dual[j] + aim[j], dual[count + j] + aim[count + j], columns.diagonal[j], at.ratio[j]
            right[j] = low - high - gradient[j] - 2 * d * at.x[j] / at.u[g] - dot(columns.entries[j], step.v, folded)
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
            add_multiple(step.values, right[j], columns.entries[j], folded)
            pairs.slack_step[j] = right[j] - columns.lower[j] * change if dual[j] else 0.0
            pairs.slack_step[count + j] = columns.upper[j] * change - right[j] if dual[count + j] else 0.0
    for i in range(height):
        k = 2 * (count + many) + i
        step.v[i] = step.v[i] + step.values[i] / softness[i] if i < folded else right[count + i - folded]
        pairs.slack_step[k], pairs.slack_step[k + height] = (step.v[i], -step.v[i]) if dual[k] else (0.0, 0.0)
    for k in range(len(dual)):
        pairs.dual_step[k] = aim[k] - dual[k] / pairs.slack[k] * pairs.slack_step[k]


@helper
def _longest(rows: Rows, at: Iterate, step: Iterate, pairs: Pairs) -> float:
    length = 1 / TO_BOUNDARY
    for k in range(len(pairs.dual)):
        if pairs.slack[k] + length * pairs.slack_step[k] < 0:
            length = -pairs.slack[k] / pairs.slack_step[k]
        if pairs.dual[k] + length * pairs.dual_step[k] < 0:
            length = -pairs.dual[k] / pairs.dual_step[k]
    for i in range(rows.folded):
        if rows.kinds[i] > losses.SQUARE:
            length = min(length, losses.safe_step(rows.kinds[i], at.values[i], step.values[i]) / TO_BOUNDARY)
    return length


@helper
def _gap_after(pairs: Pairs, length: float) -> float:
    total, length = 0.0, min(length, 1.0)
    for k in range(len(pairs.dual)):
        total += (pairs.slack[k] + length * pairs.slack_step[k]) * (pairs.dual[k] + length * pairs.dual_step[k])
    return max(total, 0.0)
