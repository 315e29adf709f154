"""Points of low rank: descents from a truncated SVD, from other starts, and at neighbouring ranks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from spdsl.base.arrays import peak
from spdsl.base.clock import NEVER, Deadline
from spdsl.search.contract import Heuristic, Step
from spdsl.search.state import State
from spdsl.structures.low_rank.factors import FactorDescent, FactorIterate, Meter, Pair, before_a_drop
from spdsl.structures.low_rank.local import FINE, ROUGH, Local, LocalSolver
from spdsl.structures.low_rank.match import MatchedCompletion

# A start is led through these: a ridge, as a share of a typical entry's weight, and a power for the weights.
STAGES = ((1e-1, 0.0), (1e-2, 0.3), (1e-3, 0.7))
OPENING_EFFORT = 0.5  # after which the bounds have their turn, if there is a point
TIME_SHARE = 0.9  # of the time or effort allowed; the rest is for the bounds, even if there is no point by then
NEAR_MISS = 1e-4  # of the data's scale
FEW_STEPS = 4  # of Gauss-Newton: a large problem that needs no more is pinned down by its data, and has no other minima
MOST_RESTARTS = 12  # in a row that gain nothing
STRIDE_EVERY = 5  # ranks, after which the climb takes one more column at a time
AMPLE = 3  # known entries for each parameter; such an exact fit is no accident, and no other start finds a lower rank
LARGE = 20_000  # listed entries
LOOK_AHEAD = 16  # columns
GAIN = 1e-9  # relative: a smaller one is not worth judging
JUDGED_FREELY = 4e6  # entries of a matrix whose rank may be high
JUDGING_EFFORT = 2e-8  # for each entry


class FactorHeuristic(Heuristic):
    share = 0.5

    def __init__(self, matched: MatchedCompletion, seed: int, opens: bool) -> None:
        """Unless it `opens`, it leaves the first points to others."""
        self.matched, self.problem, self.opens = matched, matched.problem, opens
        self.random, self.meter = np.random.default_rng(seed), Meter(NEVER)
        self.solver = LocalSolver(self.problem, self.meter)
        self.best: Local | None = None
        self._descents = self._first_descents()
        self._offered, self._judging = np.inf, JUDGING_EFFORT * self.problem.size

    def first_points(self, state: State) -> Iterator[Step]:
        return self._opening(state) if self.opens else iter(())

    def _opening(self, state: State) -> Iterator[Step]:
        self.meter.deadline, near = Deadline(state.deadline.share(TIME_SHARE).at - self._judging), None
        for found in self._descents:
            if not (self.best or near) and 0 < peak(found.at.excess) <= NEAR_MISS * self.problem.scale:
                near = found.at
            if self.meter.effort > (OPENING_EFFORT if self.best else TIME_SHARE * state.effort_limit):
                break
        if near and not (self.best and self.best.at.rank <= near.rank + 1):
            state.notes.append(
                f"a matrix of rank {near.rank} misses the limits on its entries by only {peak(near.excess):.1g}; "
                "if the data are rounded, allow for that, as in abs(known(X - K)) <= e"
            )
        if self.best is None and self.problem.size <= JUDGED_FREELY:  # zeros in the gaps, whatever rank that gives
            entries = np.clip(self.solver.guide.targets, self.problem.lower, self.problem.upper)
            yield Step(self.meter.taken(), [self.matched.point(*self.solver.descent().empty().factors, entries)])
        yield self._step()

    def improve(self, state: State) -> Iterator[Step]:
        if not self.opens:
            yield from self._opening(state)
        for _ in self._descents:
            yield self._step()
        failures, starts = 0, [self._from_svd, self._shrunk, self._grown, self._at_random]
        if self._is_large and (self.meter.steps <= FEW_STEPS or self._fits_amply):
            return
        while failures < MOST_RESTARTS and not self.meter.deadline.passed:
            before = self._value
            for rank, start in product(self._ranks(), starts):
                if not self.meter.deadline.passed and not self._is_beaten(rank):
                    self._descend(start(rank), patient=start == self._from_svd)
            failures, starts = 0 if self._value < before else failures + 1, [self._at_random]
            yield self._step()

    @property
    def _value(self) -> float:
        return self.best.value if self.best else np.inf

    @property
    def _is_large(self) -> bool:
        return len(self.problem.places) > LARGE

    @property
    def _fits_amply(self) -> bool:
        """Whether the least rank is sought, and a fit meets far more entries than it has parameters."""
        if not (self.best and self.solver.seeks_feasibility):
            return False
        known = (self.problem.lower == self.problem.upper).sum()
        return bool(known > AMPLE * self.best.at.rank * sum(self.problem.shape))

    def _ranks(self) -> list[int]:
        """Those that are worth another start."""
        if not self.problem.objective.price or self.best is None:
            return [self.problem.budget]
        near = self.best.at.rank + np.array([-1, 0, 1])
        return [int(rank) for rank in near if 0 < rank <= self.problem.budget]

    def _is_beaten(self, rank: int) -> bool:
        """Whether the price of this rank alone is too much."""
        cost = self.problem.objective.completed()
        return not cost.slopes.any() and cost.constant + cost.price * rank >= self._value

    def _descend(self, factors: Pair, tolerance: float = FINE, patient: bool = False) -> Local:
        found = self.solver.solve(factors, ROUGH if self.solver.seeks_feasibility else tolerance, patient)
        if found.value < self._value - GAIN * abs(found.value):
            self.best = found
        return found

    def _step(self) -> Step:
        best, effort = self.best, self.meter.taken()
        if best is None or best.value >= self._offered:
            return Step(effort)
        self._offered = best.value
        return Step(effort + self._judging, [self.matched.point(*best.factors, best.entries)])

    def _first_descents(self) -> Iterator[Local]:
        """At the budget; or where rank has a price, from 0 upward, and then rank by rank from the best of those."""
        problem, descent = self.problem, self.solver.descent()
        if not problem.objective.price:
            yield self._descend(self._from_svd(problem.budget))
            return
        yield (found := self._descend(descent.empty().factors))
        rank = failures = 0
        while rank < problem.budget and failures < 2 and not (self._is_beaten(rank + 1) or self.meter.deadline.passed):
            at = descent.at(*found.factors)
            left, right = self._next_columns(descent, at)
            yield (found := self._descend(descent.joined(at, left, right).factors, ROUGH))
            rank += max(1, left.shape[1])
            if self.best is None and not self._is_large:  # singular vectors miss the parts that few entries tie in
                yield (other := self._descend(self._at_random(rank), ROUGH))
                found = min(found, other, key=lambda each: (each.value, each.at.value))
            failures = 0 if self.best in (found, None) else failures + 1
        for change in (0, -1, 1):
            while (best := self.best) and 0 < (rank := best.at.rank + change) <= problem.budget:
                if self._is_beaten(rank) or self.meter.deadline.passed:
                    break
                yield self._descend(descent.widened(descent.narrowed(descent.at(*best.factors), rank), change).factors)
                if self.best is best or not change:
                    break

    def _next_columns(self, descent: FactorDescent, at: FactorIterate) -> Pair:
        """One, or more at a high rank. Where a rank is dear to try, all before a clear drop in their gains."""
        stride = 1 + at.rank // STRIDE_EVERY
        count = min(max(stride, LOOK_AHEAD * self._is_large), self.problem.budget - at.rank)
        left, right, gains = descent.directions(at, count)
        paying = gains > self.problem.objective.price * (not self.solver.seeks_feasibility)
        stride = max(stride, min(before_a_drop(gains), int(paying.sum())))
        return left[:, :stride], right[:, :stride]

    def _from_svd(self, rank: int) -> Pair:
        """Of the targets, whatever their weights."""
        problem, aim = self.problem, self.solver.guide
        even = self._flattened(0.0)
        factors = even.widened(even.empty(), rank).factors
        if not problem.bounded or (problem.lower == problem.upper).any() or not aim.weights.any():
            return factors
        free = FactorDescent(
            problem, aim, self.meter
        )  # bounds that fix no entry seldom bind at many, and this is quicker
        return free.minimised(free.at(*factors), FINE).factors

    def _flattened(self, power: float) -> FactorDescent:
        """With the weights raised to this power, about their median."""
        weights = self.solver.guide.weights
        middle = np.median(weights[weights > 0]) if weights.any() else 1.0
        return self.solver.descent(
            replace(self.solver.guide, weights=(weights > 0) * middle * (weights / middle) ** power)
        )

    def _shrunk(self, rank: int) -> Pair:
        """With a ridge that fades, and weights that start even, no row runs off to fit a few of its entries."""
        factors = self._from_svd(rank)
        for share, power in STAGES:
            even = self._flattened(power)
            descent = self.solver.descent(
                replace(even.cost, ridge=even.cost.ridge + share * self._flattened(0.0).typical / 2)
            )
            factors = descent.minimised(descent.at(*factors), ROUGH).factors
        return factors

    def _grown(self, rank: int) -> Pair:
        """Column by column, which suits singular values that differ widely."""
        at = (descent := self.solver.descent()).empty()
        for wanted in np.unique(np.linspace(1, rank, min(rank, 8)).round()).astype(int):
            at = descent.minimised(descent.widened(at, wanted - at.rank), ROUGH)
        return at.factors

    def _at_random(self, rank: int) -> Pair:
        problem = self.problem
        left, right = (self.random.normal(0, np.sqrt(problem.scale / rank) / 2, (side, rank)) for side in problem.shape)
        if problem.symmetric:
            right = left if problem.semidefinite else left * self.random.choice([-1, 1], rank)
        return left, right
