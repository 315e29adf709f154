"""Replays the record of a subset search. It chooses nothing: it takes the pivots, and tests what they leave."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper, kernel
from spdsl.conic.duality import Bound
from spdsl.passes.form import Box
from spdsl.search.contract import Checked
from spdsl.search.node import Certificate
from spdsl.structures.least_squares.match import Squares
from spdsl.structures.least_squares.projection import Projector
from spdsl.structures.least_squares.relaxator import MOST_STACKED, MOST_SUSPECTS, change_for, question
from spdsl.structures.least_squares.subsets import HANDED_BACK, IN, OPEN, OUT, STOPPED, Question

INTERPRETED_ENTRIES = 20_000  # a replay that updates fewer is not worth loading Numba for
MARGIN = 1e-13  # of its terms, taken off a bound for rounding


class SubsetChecker:
    def __init__(self, squares: Squares) -> None:
        self.squares, self.projector = squares, Projector(squares)

    def __call__(self, box: Box, certificate: Certificate) -> Checked:
        squares = self.squares
        chosen, candidates, offset = squares.at_node(box)
        goal = squares.goal(box, candidates, offset, float(certificate.get("target", np.inf)))
        if goal.remaining == 0:
            least = self.projector.support_bound(chosen, float(certificate.get("enough", np.inf)))[0]
            return Checked(goal.bound(least.value, least.certified))
        if "record" not in certificate:
            return Checked(Bound(offset, certified=True))
        remainder, record = (
            self.projector.remainder(chosen, candidates, goal.remaining, caution=0.5),
            np.asarray(certificate["record"], np.int64),
        )
        asked, size = question(squares, box, remainder, goal), len(remainder.columns)
        if not np.isfinite(goal.level) or size**2 * max(1, asked.budget - 1) > MOST_STACKED:
            raise ValueError("a subset search is larger than any that is run")
        grams = np.empty((max(1, asked.budget - 1), size + 1, size + 1))
        parts = np.empty((MOST_SUSPECTS[1] + 2 * asked.budget + 10, size), np.int8)
        handed, whole = kernel(replay, len(record) * size**2 > INTERPRETED_ENTRIES)(asked, record, grams, parts)
        if handed < 0:
            raise ValueError("a subset search leaves supports that may be better")
        rest = goal.bound(goal.level, remainder.certified)
        changes = [change_for(squares, remainder, part) for part in parts[:handed]]
        return Checked(goal.bound(whole, remainder.certified) if handed else rest, parts=changes, rest=rest)


def check_residual(squares: Squares, box: Box, certificate: Certificate) -> Checked:
    """Saved results of format 1 hold a residual of ridge regression, which bounds its perspective relaxation."""
    problem, residual = squares.regression, np.asarray(certificate["residual"], float)
    if not (squares.exact and squares.limit is None and (problem.ridge > 0).all()):
        raise ValueError("the model is no ridge regression")
    gains = np.sort(np.maximum(np.square(residual @ problem.matrix) / problem.ridge - problem.penalty, 0.0))[::-1]
    taken = gains[: problem.budget].sum()
    value = residual @ (2 * problem.target - residual) - taken - MARGIN * (problem.target @ problem.target + taken)
    return Checked(Bound(squares.rest.const[0] + squares.unit * value, certified=not len(squares.free)))


def replay(asked: Question, record: Array, grams: Array, parts: Array) -> tuple[int, float]:
    """How many parts are not covered, or -1 if the record proves nothing; and a bound on the whole.

    At each depth the target is the Gram matrix's first row, and the pivots are its last.
    """
    width, depths = len(asked.gram) - 1, len(grams)
    columns, floors = np.zeros((depths, width + 1), np.int64), np.zeros((depths, width + 1))
    lasts, firsts, path = np.zeros(depths, np.int64), np.zeros(depths, np.int64), np.zeros(depths + 2, np.int64)
    source, order, wanted = np.empty((width + 1, width + 1)), np.zeros(width + 1, np.int64), np.zeros(width, np.int64)
    for i in range(width + 1):
        order[i] = i - 1
        for j in range(i + 1):
            source[i, j] = asked.gram[i - 1, j - 1]
    depth, size, least, whole, read, handed = 0, width, 0.0, 0.0, 0, 0
    while True:
        if read >= len(record) or not 0 <= record[read] <= min(size, len(record) - read - 1) or depth >= depths:
            return -1, 0.0
        pivots, read = record[read + 1 : read + 1 + record[read]], read + 1 + record[read]
        gram, rest = grams[depth], size - len(pivots)
        if not _arrange(source, order, size, pivots, wanted, gram, columns[depth]):
            return -1, 0.0
        if len(pivots) or (rest > 2 and _may_add(asked, least, depth, 3)):
            _prefix_residuals(gram, size, least, source, floors[depth])
            whole, least = floors[0, size] if depth == 0 else whole, floors[depth, rest]
        if rest > 2 and _may_add(asked, least, depth, 3):
            return -1, 0.0
        for i in range(rest + 1):  # with i == 0 or j == 0, a support that adds fewer than two
            weight = 1 / gram[i, i] if i and gram[i, i] > 0 else 0.0
            after = gram[0, 0] - weight * gram[i, 0] ** 2 if weight or not i else -np.inf
            for j in range(i if i > 1 and _may_add(asked, least, depth, 2) else 1):
                length, count = gram[j, j] - weight * gram[i, j] ** 2, (i > 0) + (j > 0)
                gain = (gram[j, 0] - weight * gram[i, j] * gram[i, 0]) ** 2 if j else 0.0
                room = after + asked.penalty * (depth + count) - asked.level
                if (room < 0 or (j > 0 and (length <= 0 or gain > room * length))) and _may_add(
                    asked, least, depth, count
                ):
                    path[depth], path[depth + 1] = columns[depth, i], columns[depth, j]
                    if _obeys_rows(asked, path, depth + count):
                        handed = _uncovered(parts, handed, path, depth + count, columns[depth], 0)
        lasts[depth], firsts[depth] = size, rest + 1
        while handed >= 0:
            if lasts[depth] < firsts[depth]:
                if (depth := depth - 1) < 0:
                    return handed, whole
                continue
            last, lasts[depth] = lasts[depth], lasts[depth] - 1
            path[depth], mark = columns[depth, last], record[min(read, len(record) - 1)]
            if mark == STOPPED:
                handed, lasts[depth] = _uncovered(parts, handed, path, depth, columns[depth], last), -1
            elif mark == HANDED_BACK:
                handed = _uncovered(parts, handed, path, depth + 1, columns[depth], last - 1)
            else:
                break
            read += 1
        gram = grams[depth]
        if handed < 0 or gram[last, last] <= 0:
            return -1, 0.0
        for i in range(last):
            order[i], share = columns[depth, i], gram[last, i] / gram[last, last]
            for j in range(i + 1):
                source[i, j] = gram[i, j] - share * gram[last, j]
        depth, size, least = depth + 1, last - 1, floors[depth, last]


@helper
def _may_add(asked: Question, least: float, depth: int, count: int) -> bool:
    return depth + count <= asked.budget and least + asked.penalty * (depth + count) < asked.level


@helper
def _arrange(source: Array, order: Array, size: int, pivots: Array, wanted: Array, gram: Array, columns: Array) -> bool:
    """Copy a lower triangle with the pivots last, the first of them at the very end. False if one is no candidate."""
    places, free = np.zeros(size + 1, np.int64), 1
    for at in range(1, size + 1):
        wanted[order[at]] = 0
    for at in range(len(pivots)):
        if not 0 <= pivots[at] < len(wanted):
            return False
        wanted[pivots[at]] = size - at
    for at in range(1, size + 1):
        place = wanted[order[at]]
        places[place if place else min(free, size)], free = at, free + (place == 0)
    if free != size - len(pivots) + 1:
        return False
    for i in range(size + 1):
        columns[i] = order[places[i]]
        for j in range(i + 1):
            gram[i, j] = source[max(places[i], places[j]), min(places[i], places[j])]
    return True


@helper
def _prefix_residuals(gram: Array, size: int, least: float, work: Array, floors: Array) -> None:
    """`floors[k]` bounds every support within the first k columns, for as long as they are definite."""
    residual, floors[0] = gram[0, 0], max(least, gram[0, 0])
    for k in range(1, size + 1):
        floors[k] = least
        for j in range(k, size + 1):
            work[k, j] = gram[j, k]
        work[k, 0] = gram[k, 0]
    for k in range(1, size + 1):
        if work[k, k] <= 0 or (residual := residual - work[k, 0] ** 2 / work[k, k]) <= least:
            return
        floors[k] = residual
        for i in range(k + 1, size + 1):
            share, target, row = work[k, i] / work[k, k], work[i, i:], work[k, i:]
            work[i, 0] -= share * work[k, 0]
            for j in range(size + 1 - i):
                target[j] -= share * row[j]


@helper
def _obeys_rows(asked: Question, path: Array, count: int) -> bool:
    for i in range(len(asked.room)):
        total = 0.0
        for at in range(count):
            total += asked.rows[path[at], i]
        if total > asked.room[i]:
            return False
    return True


@helper
def _uncovered(parts: Array, handed: int, path: Array, count: int, columns: Array, size: int) -> int:
    if not 0 <= handed < len(parts):
        return -1
    for j in range(parts.shape[1]):
        parts[handed, j] = OUT
    for at in range(count):
        parts[handed, path[at]] = IN
    for at in range(1, size + 1):
        parts[handed, columns[at]] = OPEN
    return handed + 1
