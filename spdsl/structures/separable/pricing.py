"""The dual bound of `problem`, compiled, with the dense loops that the solvers share."""

from typing import NamedTuple

import numpy as np

from spdsl.base.arrays import EPS, Array
from spdsl.base.jit import helper, summing_helper
from spdsl.structures.separable.problem import OFF, ON, Columns, Groups, Rows

MARGIN = 64 * EPS  # of the terms' size; the checker takes off half as much
LAPACK_FROM = 130  # columns; with fewer, copying costs more than it saves
CANCELLED = 2e-14  # of its terms: with no box and no diagonal, a gradient this small is zero for data within rounding


@summing_helper
def dot(first: Array, second: Array, count: int) -> float:
    total = 0.0
    for at in range(count):
        total += first[at] * second[at]
    return total


@summing_helper
def add_multiple(target: Array, share: float, source: Array, count: int) -> None:
    for at in range(count):
        target[at] += share * source[at]


@helper
def factorise(matrix: Array, size: int, positive: int, scratch: Array) -> None:
    """L D L' in place, in the lower triangle, for a matrix whose first pivots are positive and the rest negative."""
    done = positive if positive > LAPACK_FROM and _by_lapack(matrix, positive) else 0
    for i in range(done, size):
        row = matrix[i]
        for j in range(i):
            scratch[j] = row[j] - dot(scratch, matrix[j], j)
        for j in range(i):
            row[j] = scratch[j] / matrix[j, j]
        pivot, least = row[i] - dot(scratch, row, i), 1e-14 * abs(row[i]) + 1e-290
        row[i] = max(pivot, least) if i < positive else min(pivot, -least)


@helper
def _by_lapack(matrix: Array, size: int) -> bool:
    whole = np.empty((size, size))
    for i in range(size):
        for j in range(i + 1):
            whole[i, j] = whole[j, i] = matrix[i, j]
    try:
        root = np.linalg.cholesky(whole)
    except Exception:  # Numba can catch nothing narrower
        return False
    for i in range(size):
        for j in range(i):
            matrix[i, j] = root[i, j] / root[j, j]
        matrix[i, i] = root[i, i] ** 2
    return True


@helper
def solve_factored(matrix: Array, size: int, right: Array) -> None:
    for i in range(size):
        right[i] -= dot(matrix[i], right, i)
    for i in range(size):
        right[i] /= matrix[i, i]
    for i in range(size - 1, 0, -1):
        add_multiple(right, -right[i], matrix[i], i)


@helper
def drop_costs(matrix: Array, size: int, x: Array, costs: Array, scratch: Array) -> None:
    """`x_j^2 / (2 inverse_jj)`: what holding each column at zero adds to a quadratic with this factored Hessian."""
    for j in range(len(x)):
        scratch[j], inverse = 1.0, 1 / matrix[j, j]
        for i in range(j + 1, size):
            scratch[i] = -dot(matrix[i, j:], scratch[j:], i - j)
            inverse += scratch[i] ** 2 / matrix[i, i]
        costs[j] = x[j] ** 2 / (2 * inverse) if inverse > 0 else 0.0


class Priced(NamedTuple):
    bound: float
    certified: bool
    last: float  # the least gain that the budget takes
    following: float  # the largest that it leaves


@helper
def dual_bound(
    rows: Rows,
    columns: Columns,
    groups: Groups,
    x: Array,
    v: Array,
    conjugates: float,
    every: bool,
    gradient: Array,
    gains: Array,
) -> Priced:
    """The bound from x and v. `conjugates` is at least the sum of the smooth losses' conjugates at v.

    It fills `gains`, and `gradient` with that of the smooth part. Unless `every`, groups that are off are passed over.
    """
    count, height, has_gram = len(x), len(v), len(columns.gram) > 0
    reach, level = 0.0, 0.0
    if rows.budget_row >= 0:  # the best multiplier for the budget is found below
        level, v[rows.budget_row] = v[rows.budget_row], 0.0
    for j in range(count):
        gradient[j] = 0.0
    for j in range(count if has_gram else 0):
        if x[j] != 0:
            add_multiple(gradient, 2 * x[j], columns.gram[columns.slots[j]], count)
            gradient[j] -= 2 * x[j] * columns.extracted[j]
            reach += abs(x[j]) * columns.roots[j]
    bound, size = -dot(gradient, x, count) / 2 - conjugates, reach * reach
    for i in range(height):
        conjugate = rows.weights[i] * v[i] ** 2 / 2 if i >= rows.smooth else 0.0
        bound, size = bound + v[i] * rows.offsets[i] - conjugate, size + abs(v[i] * rows.offsets[i]) + conjugate
    length, certified = np.sqrt(dot(v, v, height)), True
    room = int(-rows.offsets[rows.budget_row]) if rows.budget_row >= 0 else 0
    top, taken = np.zeros(max(room, 0) + 1), 0.0  # the largest open gains, falling
    for g in range(len(gains)):
        state = groups.states[g]
        if state == OFF and not every:
            continue
        switched = dot(groups.switching[g], v[rows.folded :], height - rows.folded)
        gain, terms = -groups.prices[g] - switched, abs(groups.prices[g]) + abs(switched)
        for j in range(groups.starts[g], groups.starts[g + 1]):
            gradient[j] += dot(columns.entries[j], v, height) + columns.cost[j]
            slope_size = columns.lengths[j] * length + abs(columns.cost[j]) + 2 * reach * columns.roots[j]
            d, lower, upper, doubt = columns.diagonal[j], columns.lower[j], columns.upper[j], MARGIN * slope_size
            best = max(_gain(-gradient[j] - doubt, d, lower, upper), _gain(-gradient[j] + doubt, d, lower, upper))
            if best == np.inf and abs(gradient[j]) <= CANCELLED * _own_terms(columns, j, x, v):
                best, certified = 0.0, certified and state == OFF
            gain, terms = gain + best, terms + abs(best)
        gains[g] = gain = gain + MARGIN * terms
        if state == ON:
            taken, room = taken + gain, room - groups.counted[g]
        elif state != OFF and gain > 0 and not groups.counted[g]:
            taken += gain
        elif state != OFF and gain > top[-1]:
            at = len(top) - 1
            while at > 0 and top[at - 1] < gain:
                top[at], at = top[at - 1], at - 1
            top[at] = gain
    for at in range(room):
        taken += top[at]
    if rows.budget_row >= 0:
        v[rows.budget_row] = level
    last, following = top[room - 1] if room > 0 else np.inf, top[max(room, 0)]
    return Priced(bound - taken - MARGIN * (size + abs(taken)), certified, last, following)


@helper
def _gain(slope: float, curvature: float, lower: float, upper: float) -> float:
    """The largest `slope x - curvature x^2` in a box."""
    if curvature > 0:
        best = min(max(slope / (2 * curvature), lower), upper)
        return best * (slope - curvature * best)
    return slope * upper if slope > 0 else slope * lower if slope < 0 else 0.0


@helper
def _own_terms(columns: Columns, j: int, x: Array, v: Array) -> float:
    terms = abs(columns.cost[j])
    for i in range(len(v)):
        terms += abs(columns.entries[j, i] * v[i])
    for i in range(len(x) if len(columns.gram) else 0):
        terms += 2 * abs(columns.gram[columns.slots[i], j] * x[i]) if x[i] else 0.0
    return terms
