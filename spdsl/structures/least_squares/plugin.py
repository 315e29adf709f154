"""Best subset, as the search and the checker see it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array
from spdsl.passes.form import NormalForm
from spdsl.passes.sparsity import strongest
from spdsl.search.contract import Checker, Heuristic, Relaxator, Step
from spdsl.search.node import Certificate
from spdsl.search.state import State
from spdsl.structures.contract import Decline, Memory, Structure
from spdsl.structures.least_squares.checker import SubsetChecker, check_residual
from spdsl.structures.least_squares.match import Squares, match
from spdsl.structures.least_squares.regression import Regression, SupportFit, neighbours, stepwise
from spdsl.structures.least_squares.relaxator import POINT_EFFORT, SubsetRelaxator, fitted

LARGEST = 4000  # columns; the search holds Gram matrices of this side
LARGEST_WITH_RIDGE = 500  # beyond this a ridge makes the perspective bound the better one
MOST_KICKED = 0.5  # of a support's columns are exchanged at random, to leave a local optimum
FRESH_STARTS = 0.2  # of the kicks may replace the whole support, or the walk would never leave its valley
ACCEPTED_RISE = 0.02  # a start that ends this much worse is still walked on from
EXACT_SHARE, INEXACT_SHARE = 0.15, 0.05  # of the effort; less where the model may refuse its points
STAYS = 0.9  # of the time after a poor kick, the walk stays where it was; otherwise it returns to the best


@dataclass(frozen=True, eq=False)
class LeastSquares(Structure):
    name = "least_squares"
    keeps_runners_up = True
    squares: Squares

    @classmethod
    def match(cls, form: NormalForm, memory: Memory) -> Self | Decline:
        if isinstance(found := match(form), Decline):
            return found
        limited = found.budget < len(found.counted) or form.cost[found.indicators[found.counted]].any()
        if not (found.exact or (limited and len(found.free) < len(found.target))):
            return Decline("without the other constraints, nothing keeps the fit from being exact")
        return cls(found)

    def relaxators(self) -> list[Relaxator]:
        squares, counted = self.squares, self.squares.counted
        largest = LARGEST_WITH_RIDGE if (squares.ridge[counted] > 0).all() else LARGEST
        return [SubsetRelaxator(squares)] if len(counted) <= largest else []

    def heuristics(self, seed: int) -> list[Heuristic]:
        return [Stepwise(self.squares, seed)]

    def checker(self, method: str, header: Certificate) -> Checker:
        return partial(check_residual, self.squares) if method == "residual" else SubsetChecker(self.squares)


class Stepwise(Heuristic):
    """Forward selection with swaps: from nothing, from the relaxations' points, and then from random kicks."""

    def __init__(self, squares: Squares, seed: int) -> None:
        self.squares, self.seed = squares, seed
        self.share = EXACT_SHARE if squares.exact else INEXACT_SHARE
        self._best: SupportFit | None = None

    @property
    def _problem(self) -> Regression:
        return self.squares.regression

    def _from(self, support: Array, state: State) -> tuple[SupportFit, Step]:
        problem, squares = self._problem, self.squares
        found = stepwise(problem, support, state.deadline)
        effort = (2 + len(np.setxor1d(found.support, support))) * (
            1.5e-4 + 3e-10 * problem.matrix.size + 3e-8 * problem.size * len(found.support)
        )
        if self._best and not found.beats(self._best):
            return found, Step(effort)
        self._best = found
        return found, Step(effort, [fitted(squares, np.append(squares.free, squares.counted[found.support]))])

    def _rounded(self, point: Array, state: State) -> Step:
        sizes = np.abs(point[self.squares.index[self.squares.counted]]) * np.sqrt(self._problem.lengths)
        most = 2 * len(self._best.support) + 2 if self._best else len(self._problem.target)
        return self._from(strongest(sizes, min(self._problem.budget, most)), state)[1]

    def first_points(self, state: State) -> Iterator[Step]:
        for point in list(state.suggestions):
            yield self._rounded(point, state)
        if self._best is None:
            yield self._from(NO_INDEX, state)[1]
        if state.top > 1 and self._best:  # the search can prune nothing until the list is full
            squares = self.squares
            for support in neighbours(self._problem, self._best, state.top - 1):
                yield Step(POINT_EFFORT, [fitted(squares, np.append(squares.free, squares.counted[support]))])

    def improve(self, state: State) -> Iterator[Step]:
        random, problem, seen = np.random.default_rng(self.seed), self._problem, None
        current, step = self._from(NO_INDEX, state) if self._best is None else (self._best, Step(0.0))
        while True:
            yield step
            if state.suggestions and state.suggestions[-1] is not seen:
                yield self._rounded(seen := state.suggestions[-1], state)
            count = len(current.support)
            most = count if random.random() < FRESH_STARTS else int(count * MOST_KICKED)
            kicked = int(random.integers(1, max(2, most) + 1))
            kept = random.permutation(current.support)[kicked:]
            joining = random.permutation(np.setdiff1d(np.arange(problem.size), current.support))[
                : min(kicked, problem.budget - len(kept))
            ]
            found, step = self._from(np.append(kept, joining), state)
            assert self._best is not None
            current = (
                found
                if found.value <= self._best.value * (1 + ACCEPTED_RISE)
                else current
                if random.random() < STAYS
                else self._best
            )
