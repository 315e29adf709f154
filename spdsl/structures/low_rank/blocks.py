"""A greedy search for large submatrices with no gaps, and the relaxator that offers them as a bound."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Relaxator, Request
from spdsl.search.node import Certificate
from spdsl.structures.low_rank.checker import Block, block_bounds, least_rank
from spdsl.structures.low_rank.match import MatchedCompletion
from spdsl.structures.low_rank.problem import Completion, Cost

MOST_FAILURES = 12  # first rows that lead to no block, after which the rest are unlikely to
MOST_EFFORT = 0.4  # for the blocks of one cost; the first are the largest, so later ones add little
MOST_MINORS = 40  # that are tried for one that is nonsingular
NARROW = 0.3  # of the data's scale: an entry whose bounds are this close counts as known
SLIGHT = 1e-2  # of the median: an entry with less weight than this would take its whole row's weight down with it
STEP_EFFORT, ENTRY_EFFORT = 2.5e-5, 1e-9  # of a step of any size, and for each entry that it reads


class SubmatrixRelaxator(Relaxator):
    """Blocks suit one rank, so it goes on to whichever rank its bound leaves lowest."""

    name = "low_rank/blocks"
    branches = False

    def __init__(self, matched: MatchedCompletion) -> None:
        self.matched, self.problem, self.effort = matched, matched.problem, 0.0

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        problem, deadline, tried = self.problem, request.deadline, set()
        minor: list[Block] = []
        rank, best = 0 if problem.objective.price else problem.budget, NodeBound(effort=0.0)
        while rank not in tried and best.bound.value < request.cutoff:
            tried.add(rank)
            certificate: Certificate = {
                "objective": self._disjoint(problem.objective, rank, deadline),
                "limit": self._disjoint(problem.fit_limit, rank, deadline),
                "bounds": (minor := self._minor(rank, deadline) or minor),
            }
            bounds = block_bounds(problem, certificate)
            rank, self.effort = len(bounds) - 1 - int(np.argmin(bounds[::-1])), self.effort + 2e-8 * len(problem.places)
            if (bound := self.matched.to_form(bounds[rank])).value > best.bound.value:
                best.bound, best.certificate = bound, certificate
        best.effort = self.effort
        return best

    def _disjoint(self, cost: Cost | None, rank: int, deadline: Deadline) -> list[Block]:
        if cost is None or not (weights := cost.weights + cost.ridge).any():
            return []
        return list(self._blocks(weights > SLIGHT * np.median(weights[weights > 0]), rank, deadline))

    def _minor(self, rank: int, deadline: Deadline) -> list[Block]:
        """One block whose bounds force a higher rank than this."""
        problem = self.problem
        for rows, columns in islice(self._blocks(_is_pinned(problem), rank, deadline), MOST_MINORS):
            at = np.searchsorted(problem.places, rows[:, None] * problem.shape[1] + columns)
            if least_rank(problem.lower[at], problem.upper[at]) > rank:
                return [(rows, columns)]
        return []

    def _blocks(self, usable: Array, rank: int, deadline: Deadline) -> Iterator[Block]:
        """Blocks that share no entry, each with more than `rank` rows and columns."""
        if not usable.any() or rank >= min(self.problem.shape):
            return
        known, failures, limit = self.problem.dense(usable), 0, self.effort + MOST_EFFORT
        tables = known, np.ascontiguousarray(known.T)
        promise = [table.sum(axis=1) for table in tables]
        while failures < MOST_FAILURES and self.effort < limit and not deadline.passed:
            firsts = [int(np.argmax(each)) for each in promise]
            tall, wide = (self._grown(tables[side], tables[1 - side], firsts[side], rank) for side in (0, 1))
            score, rows, columns = tall if tall[0] >= wide[0] else (wide[0], wide[2], wide[1])
            if score == 0:
                promise[0][firsts[0]], promise[1][firsts[1]], failures = -1, -1, failures + 1
                continue
            yield rows, columns
            tables[0][np.ix_(rows, columns)] = tables[1][np.ix_(columns, rows)] = False
            promise[0][rows] -= len(columns)
            promise[1][columns] -= len(rows)

    def _grown(self, known: Array, turned: Array, first: int, rank: int) -> tuple[int, Array, Array]:
        """Keep adding the row that shares the most columns. A block scores what the rank leaves unexplained."""
        columns = np.flatnonzero(known[first])
        shared, best = turned[columns].sum(axis=0), (0, columns[:0], columns)
        self.effort += STEP_EFFORT + 2 * ENTRY_EFFORT * len(columns) * len(known)
        while len(columns) > rank and (len(known) - rank) * (len(columns) - rank) > best[0]:
            self.effort += STEP_EFFORT + 4 * ENTRY_EFFORT * len(known)
            whole = shared == len(columns)
            if (score := (int(whole.sum()) - rank) * (len(columns) - rank)) > best[0]:
                best = score, np.flatnonzero(whole), columns
            if whole.all():
                break
            kept = known[np.argmax(np.where(whole, -1, shared)), columns]
            shared, columns = shared - turned[columns[~kept]].sum(axis=0), columns[kept]
        return best


def _is_pinned(problem: Completion) -> Array:
    return problem.upper - problem.lower <= NARROW * problem.scale
