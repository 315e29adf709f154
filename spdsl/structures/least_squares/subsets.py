"""The subset search: depth first on a Gram matrix, pivoting on each chosen column.

A node orders its candidates from least to most useful, so one Cholesky factorisation gives each prefix's residual,
which bounds all its subsets. It branches on the last columns until a prefix has room for only two more, and tries all
of those. What it cannot close it hands back: a support that may lie below the level, a column that rounding leaves no
length, and whatever is left when its effort runs out.

The record lists the nodes in preorder: each one's number of pivots and then the pivots; or one of the two marks below.
"""

from typing import NamedTuple

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper

STOPPED, HANDED_BACK = -1, -2  # in place of a node: it and its later siblings were handed back; it alone was
OUT, IN, OPEN = 0, 1, 2  # a column's part in what is handed back
NODE_ENTRIES = 300  # a node's own work, counted as matrix entries
SUSPECT_ENTRIES = 500  # and that of asking the side rows about one support; they may refuse nearly all


class Question(NamedTuple):
    """Is every support of up to `budget` columns, with its penalties, at or above `level`?

    Supports that break a side row, `rows[j]` summed over their columns being above `room`, do not count.
    """

    gram: Array
    level: float
    penalty: float
    budget: int
    rows: Array
    room: Array


class Stack(NamedTuple):
    """For each depth: the Gram matrix; its diagonal, the correlations and the prefixes' residuals; and the columns."""

    grams: Array
    vectors: Array
    columns: Array
    residuals: Array
    path: Array  # the columns that are chosen


def explore(
    question: Question, stack: Stack, spare: Array, record: Array, parts: Array, values: Array, most_work: float
) -> tuple[int, int, int, float, float]:
    """Returns how much of `record` and of `parts` it filled, the nodes, the work, and a bound on the whole.

    The record is empty if the first node alone has more supports below the level than `parts` has room for.
    """
    grams, vectors, columns, residuals, path = stack
    size, full = len(question.gram) - 1, len(parts) - len(path) - 3
    lasts, firsts = np.zeros(len(path), np.int64), np.zeros(len(path), np.int64)  # each depth's pivots yet to be taken
    depth, least, whole, nodes, work, written, handed, stopping = 0, 0.0, 0.0, 0, 0.0, 0, 0, False
    while True:
        nodes, work, rest = nodes + 1, work + NODE_ENTRIES + 2 * size * size, size
        if size > 2 and _remaining_budget(question, least) - depth > 2:
            work += _order(grams[depth], vectors[depth], columns[depth], size, residuals[depth], least, spare)
            while rest > 2 and _remaining_budget(question, vectors[depth, 2, rest - 1]) - depth > 2:
                rest -= 1
            whole = vectors[0, 2, size - 1] if depth == 0 else whole
            least = vectors[depth, 2, rest - 1]
        before = handed
        handed, suspects = _try_few(question, stack, depth, rest, least, parts, values, handed, full)
        work += suspects * (SUSPECT_ENTRIES + 2 * len(question.room) * depth)
        if handed > full:
            if depth == 0:
                return 0, full, nodes, work, 0.0
            handed, stopping = _hand_back(stack, depth, size, columns[depth], parts, values, before, least), True
            record[written], written, rest = HANDED_BACK, written + 1, size
        else:
            record[written] = size - rest
            for at in range(size - rest):
                record[written + 1 + at] = columns[depth, size - 1 - at]
            written += 1 + size - rest
        lasts[depth], firsts[depth] = size - 1, rest
        while True:  # to the next child: it holds the last column of a prefix, and may add earlier ones
            if lasts[depth] < firsts[depth]:
                if (depth := depth - 1) < 0:
                    return written, handed, nodes, work, whole
                continue
            size, lasts[depth] = lasts[depth], lasts[depth] - 1
            path[depth], least = columns[depth, size], vectors[depth, 2, size]
            spent = work > most_work or handed >= full or written + len(question.gram) + len(path) + 2 > len(record)
            if stopping or (spent and nodes > 1):
                handed, stopping = (
                    _hand_back(stack, depth, size + 1, columns[depth], parts, values, handed, least),
                    True,
                )
                record[written], written, lasts[depth] = STOPPED, written + 1, -1
            elif vectors[depth, 0, size] <= 0:
                handed = _hand_back(stack, depth + 1, size, columns[depth], parts, values, handed, least)
                record[written], written, nodes = HANDED_BACK, written + 1, nodes + 1
            else:
                break
        _pivot(stack, depth, size)
        depth += 1


@helper
def _remaining_budget(question: Question, least: float) -> int:
    """The most columns that a support below the level can have, if its residual is at least this."""
    room = question.level - least
    if room <= 0:
        return -1
    return question.budget if room > question.penalty * question.budget else int(room / question.penalty)


@helper
def _pivot(stack: Stack, depth: int, last: int) -> None:
    grams, vectors, columns, residuals, _ = stack
    gram, child, row = grams[depth], grams[depth + 1], grams[depth, last]
    weight, correlation = 1 / vectors[depth, 0, last], vectors[depth, 1, last]
    for i in range(last):
        share, source, target = weight * row[i], gram[i], child[i]
        for j in range(i):
            target[j] = source[j] - share * row[j]
        vectors[depth + 1, 0, i] = vectors[depth, 0, i] - share * row[i]
        vectors[depth + 1, 1, i] = vectors[depth, 1, i] - share * correlation
        columns[depth + 1, i] = columns[depth, i]
    residuals[depth + 1] = residuals[depth] - weight * correlation * correlation


@helper
def _try_few(
    question: Question,
    stack: Stack,
    depth: int,
    size: int,
    least: float,
    parts: Array,
    values: Array,
    handed: int,
    full: int,
) -> tuple[int, int]:
    """Hand back each support that adds up to two of the first columns, and may lie below the level.

    It also returns how many pairs came that low.
    """
    gram, lengths, correlations, columns = (
        stack.grams[depth],
        stack.vectors[depth, 0],
        stack.vectors[depth, 1],
        stack.columns[depth],
    )
    remaining, penalty, suspects = _remaining_budget(question, least) - depth, question.penalty, 0
    room = stack.residuals[depth] + penalty * depth - question.level  # what a support must take off to get below
    if room < 0 and remaining >= 0:
        handed = _suspect(question, stack, depth, -1, -1, room, parts, values, handed)
    for i in range(size if remaining > 0 else 0):
        length, row, count = lengths[i], gram[i], 0
        weight = 1 / length if length > 0 else 0.0
        along = weight * correlations[i]
        left = room + penalty - along * correlations[i] if length > 0 else -np.inf
        if left < 0 and handed <= full:
            handed = _suspect(question, stack, depth, columns[i], -1, left, parts, values, handed)
        left += penalty
        for j in range(i if remaining > 1 else 0):  # with no early exit, this loop is vectorised
            apart = lengths[j] - weight * row[j] ** 2
            count += ((correlations[j] - along * row[j]) ** 2 >= left * apart) | (apart <= 0)
        for j in range(i if count else 0):
            apart = lengths[j] - weight * row[j] ** 2
            excess = left - (correlations[j] - along * row[j]) ** 2 / apart if apart > 0 else -np.inf
            if excess <= 0 and handed <= full:
                handed = _suspect(question, stack, depth, columns[i], columns[j], excess, parts, values, handed)
        suspects += count
        if handed > full:
            break
    return handed, suspects


@helper
def _suspect(
    question: Question,
    stack: Stack,
    depth: int,
    first: int,
    second: int,
    excess: float,
    parts: Array,
    values: Array,
    handed: int,
) -> int:
    rows = question.rows
    for i in range(len(question.room)):
        total = (rows[first, i] if first >= 0 else 0.0) + (rows[second, i] if second >= 0 else 0.0)
        for at in range(depth):
            total += rows[stack.path[at], i]
        if total > question.room[i]:
            return handed
    _hand_back(stack, depth, 0, stack.path, parts, values, handed, question.level + excess)
    for column in (first, second):
        if column >= 0:
            parts[handed, column] = IN
    return handed + 1


@helper
def _hand_back(
    stack: Stack, depth: int, size: int, columns: Array, parts: Array, values: Array, handed: int, value: float
) -> int:
    for j in range(parts.shape[1]):
        parts[handed, j] = OUT
    for at in range(depth):
        parts[handed, stack.path[at]] = IN
    for at in range(size):
        parts[handed, columns[at]] = OPEN
    values[handed] = value
    return handed + 1


@helper
def _order(
    gram: Array, vectors: Array, columns: Array, size: int, residual: float, least: float, spare: Array
) -> float:
    """Put the least useful columns first, by a pivoted Cholesky factorisation. Returns the work."""
    lengths, correlations, gains, order, step = spare[-1], spare[-2], spare[-3], np.arange(size), 0
    for i in range(size):
        lengths[i], correlations[i], vectors[2, i] = vectors[0, i], vectors[1, i], least
        for j in range(i):
            gram[j, i] = gram[i, j]
    while step < size and residual > least:
        for j in range(size):
            gains[j] = correlations[j] ** 2 / lengths[j] if lengths[j] > 0 else np.inf
        pick, gain = -1, np.inf
        for at in range(step, size):
            if gains[order[at]] < gain:
                pick, gain = at, gains[order[at]]
        if pick < 0:
            break
        order[step], order[pick], residual = order[pick], order[step], residual - gain
        pivot, row = order[step], spare[step]
        vectors[2, step], scale = max(residual, least), 1 / np.sqrt(lengths[pivot])
        for j in range(size):
            row[j] = gram[pivot, j]
        _subtract_earlier(spare, step, pivot, size)
        correlation = correlations[pivot] * scale
        for j in range(size):
            row[j] *= scale
            lengths[j] -= row[j] * row[j]
            correlations[j] -= row[j] * correlation
        step += 1
    for i in range(size):
        spare[-1, i], spare[-2, i], spare[-3, i] = vectors[0, order[i]], vectors[1, order[i]], columns[order[i]]
        for j in range(i):
            spare[i, j] = gram[order[i], order[j]]
    for i in range(size):
        vectors[0, i], vectors[1, i], columns[i] = spare[-1, i], spare[-2, i], int(spare[-3, i])
        for j in range(i):
            gram[i, j] = spare[i, j]
    return size * (step * step / 2 + 6 * step + 3 * size)


@helper
def _subtract_earlier(factor: Array, step: int, pivot: int, size: int) -> None:
    """`factor[step] -= factor[:step, pivot] @ factor[:step]`. The rows are short, so four share a pass."""
    row, rest = factor[step], step % 4
    for at in range(rest):
        share = factor[at, pivot]
        for j in range(size):
            row[j] -= share * factor[at, j]
    for at in range(rest, step, 4):
        a, b, c, d = factor[at, pivot], factor[at + 1, pivot], factor[at + 2, pivot], factor[at + 3, pivot]
        for j in range(size):
            row[j] -= a * factor[at, j] + b * factor[at + 1, j] + c * factor[at + 2, j] + d * factor[at + 3, j]
