"""The inner loops of the pivoting test, which Numba compiles for a large job. `pivots.py` has the mathematics."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper
from spdsl.structures.eigen.claim import SLACK

DEFINITE_SHARE = 1 - 1e-11  # of the diagonal is factorised, so that the checker's own factorisation succeeds too
LEAST_PIVOT = 1e-12  # of a metric with unit diagonal; below this a pivot is rounding
PREFERENCE = 1e6  # lifts the preferred group's scores above the others'


@helper
def _keep_largest(values: Array, heap: Array) -> None:
    """Fills the heap with the largest of some nonnegative values, the least of them on top."""
    count = len(heap)
    heap[:] = 0.0
    least = 0.0 if count else np.inf
    for value in values:
        if value > least:
            at = 0
            while 2 * at + 1 < count:
                child = 2 * at + 1
                if child + 1 < count and heap[child + 1] < heap[child]:
                    child += 1
                if heap[child] >= value:
                    break
                heap[at] = heap[child]
                at = child
            heap[at] = value
            least = heap[0]


def rank_candidates(matrix: Array, level: float, groups: Array, rooms: Array, room: int) -> tuple[Array, int, Array]:
    """The candidates by falling g, how many of them have `g > 1`, and each candidate's q."""
    size = len(matrix)
    starts = np.searchsorted(groups, np.arange(len(rooms) + 1))
    scale, row, sums, squares = np.empty(size), np.empty(size), np.zeros(size), np.zeros(size)
    by_group, overall = np.empty(rooms.sum()), np.empty(room - 1)
    for i in range(size):
        scale[i] = 1 / np.sqrt(level - matrix[i, i])
    for i in range(size):
        for j in range(size):
            row[j] = abs(matrix[i, j]) * scale[j]
        row[i] = 0.0
        taken = 0
        for group in range(len(rooms)):
            remaining = min(rooms[group] - (group == groups[i]), room - 1)
            _keep_largest(row[starts[group] : starts[group + 1]], by_group[taken : taken + remaining])
            taken += remaining
        strongest = by_group[:taken]
        if taken > room - 1:
            _keep_largest(strongest, overall)
            strongest = overall
        for entry in strongest:
            sums[i] += entry * scale[i]
            squares[i] += (entry * scale[i]) ** 2
    return np.argsort(-sums, kind="mergesort"), int((sums > SLACK).sum()), squares


def definite_last(matrix: Array, level: float, metric: Array, preferred: Array) -> tuple[Array, int]:
    """An order of the candidates that ends with a large definite set, and how many come before that set.

    Two Cholesky factorisations run side by side. Each step takes the variable that uses up least of what keeps the
    matrix definite, for what it adds to the metric; so those left over are the ones that raise the ratio most.
    """
    size = len(matrix)
    factor, metric_factor = np.empty((size, size)), np.empty((size, size))
    slack, length, scores = np.empty(size), np.empty(size), np.empty(size)
    order, outside = np.empty(size, np.int64), np.ones(size, np.bool_)
    for j in range(size):
        slack[j], length[j] = (level - matrix[j, j]) * DEFINITE_SHARE, metric[j, j]
    taken = 0
    while True:
        pivot, best = -1, 0.0
        for j in range(size):
            scores[j] = slack[j] / max(length[j], LEAST_PIVOT) if outside[j] else np.inf
            score = scores[j] * (PREFERENCE if preferred[j] else 1.0)
            if outside[j] and score > best:
                pivot, best = j, score
        if pivot < 0:
            break
        above = factor[:taken, pivot].copy() @ factor[:taken]
        metric_above = metric_factor[:taken, pivot].copy() @ metric_factor[:taken]
        weight = 1 / np.sqrt(slack[pivot])
        metric_weight = 1 / np.sqrt(length[pivot]) if length[pivot] > LEAST_PIVOT else 0.0
        outside[pivot] = False
        for j in range(size):
            factor[taken, j] = (-matrix[pivot, j] - above[j]) * weight * outside[j]
            metric_factor[taken, j] = (metric[pivot, j] - metric_above[j]) * metric_weight * outside[j]
            slack[j] -= factor[taken, j] ** 2
            length[j] -= metric_factor[taken, j] ** 2
        taken += 1
        order[size - taken] = pivot
    by_score = np.argsort(scores, kind="mergesort")
    for at in range(size - taken):
        order[at] = by_score[at]
    return order, size - taken


@helper
def _violating_pair(
    matrix: Array, column: Array, slack: Array, kept: Array, groups: Array, rooms: Array
) -> tuple[int, int]:
    """Of the child `matrix + column column'`. Whole rows are scanned, since that is vectorised."""
    size = len(matrix)
    ends = np.searchsorted(groups, np.arange(1, len(rooms) + 1))
    for i in kept:
        first = i + 1 if rooms[groups[i]] > 1 else ends[groups[i]]
        row, others, slacks, own, own_slack = matrix[i, first:], column[first:], slack[first:], column[i], slack[i]
        violators = 0
        for j in range(size - first):
            entry = row[j] + own * others[j]
            violators += entry * entry >= own_slack * slacks[j]
        for j in range(size - first if violators else 0):
            entry = row[j] + own * others[j]
            if entry * entry >= own_slack * slacks[j]:
                return i, first + j
    return -1, -1


def next_child(
    matrix: Array,
    level: float,
    floor: float,
    groups: Array,
    rooms: Array,
    room: int,
    later: Array,
    squares: Array,
    pivots: int,
) -> tuple[int, bool, Array, Array, int]:
    """Goes through the first `pivots` of the `later` candidates, until one has a child or shows a violating set.

    Returns its place; whether the claim is violated; the rest of that set, or else the child's candidates; the child's
    matrix; and the number of pairs that were tried.
    """
    size, pairs, no_child = len(matrix), 0, np.empty((0, 0))
    column, slack, heap = np.empty(size), np.empty(size), np.empty(room - 2)
    traces, spreads, kept = np.empty(size), np.empty(size), np.empty(size, np.int64)
    for at in range(pivots):
        pivot, count = later[at], 0
        weight, rooms_left = 1 / np.sqrt(level - matrix[pivot, pivot]), rooms.copy()
        rooms_left[groups[pivot]] -= 1
        for j in range(size):
            column[j], slack[j] = matrix[pivot, j] * weight, np.inf
        for j in later[at + 1 :]:
            if rooms_left[groups[j]] > 0:
                diagonal = matrix[j, j] + column[j] * column[j]
                if diagonal >= level:
                    kept[0] = j
                    return at, True, kept[:1], no_child, pairs
                traces[count] = diagonal - floor if floor > -np.inf else 0.0
                spreads[count], kept[count] = squares[j], j
                count += 1
        if room == 2:
            continue

        _keep_largest(traces[:count], heap)
        trace_needed = SLACK * (level - floor) - heap.sum() if floor > -np.inf else -np.inf
        least_trace = heap[0]
        _keep_largest(spreads[:count], heap)
        spread_needed = SLACK * room / (room - 1) - squares[pivot] - heap.sum()
        joining = 0
        for j in range(count):
            if min(traces[j], least_trace) >= trace_needed and min(spreads[j], heap[0]) >= spread_needed:
                kept[joining] = kept[j]
                joining += 1
        if joining < 2:
            continue

        inside = kept[:joining]
        if room == 3:
            for j in inside:
                slack[j] = level - (matrix[j, j] + column[j] * column[j])
            pairs += joining * size // 2
            kept[0], kept[1] = _violating_pair(matrix, column, slack, inside, groups, rooms_left)
            if kept[0] >= 0:
                return at, True, kept[:2], no_child, pairs
            continue
        if len(rooms) > 1:
            inside = inside[np.argsort(groups[inside], kind="mergesort")]
        child, moved = np.empty((joining, joining)), column[inside]
        for i in range(joining):
            row = matrix[inside[i]]
            for j in range(joining):
                child[i, j] = row[inside[j]] + moved[i] * moved[j]
        return at, False, inside, child, pairs
    return pivots, False, kept[:0], no_child, pairs
