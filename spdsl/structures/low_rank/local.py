"""A local minimum within the constraints: bounds by an augmented Lagrangian, and a limit by its multiplier."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.structures.low_rank.factors import FactorDescent, FactorIterate, Meter, Pair, before_a_drop
from spdsl.structures.low_rank.problem import Completion, Cost
from spdsl.structures.low_rank.proximal import proximal_descent

T = TypeVar("T")

FINEST, FINE, ROUGH = 1e-14, 1e-10, 1e-3  # shares of the value: a step that gains less ends a descent
FIRST_STIFFNESS, STIFFER, ENOUGH_PROGRESS = 10.0, 4.0, 0.4  # the penalty rises unless violations fall to this share
SETTLED = 1e-12  # the same for proximal steps; the dual's error is about its root
MOST_ROUNDS = 30  # a guard against a stall
NEARLY_WITHIN, WITHIN = 1e-7, 1e-10  # of the data's scale: before and after the last steps onto the bounds
INSIDE = 1e-7  # of a limit's constant: how far inside it a point is aimed, so that a near miss still meets it
STRIDE = 1.5  # in a multiplier's logarithm, until its value is bracketed
CRUSHED = 1e-6  # of the largest: a column that a multiplier has made this small would not grow back from there
RESIDUAL_SHARE = 4e-3  # a guess at the residuals' gradient, as a share of the data's
FIRST_COLUMNS, FEW_COLUMNS = 8, 12  # a start with more than a few goes straight to proximal steps
CLEAR_GAIN = 0.1  # of the value: columns that gain less are taken to fit noise


class TooWide(Exception):
    """A convex problem's solution has so high a rank, or takes so long, that factors save nothing."""


@dataclass(frozen=True, eq=False)
class Local:
    at: FactorIterate  # its slopes are minus the dual matrix
    factors: Pair
    entries: Array  # within their bounds
    value: float  # of the objective; infinite if the constraints are not met
    multipliers: tuple[float, float] = (0.0, 0.0)  # of the limits


class LocalSolver:
    def __init__(
        self, problem: Completion, meter: Meter, widest: int | None = None, most_effort: float = np.inf
    ) -> None:
        """With `widest`, columns are added for as long as they gain, up to that many. Otherwise the rank stays."""
        self.problem, self.meter, self.widest, self.most_effort = problem, meter, widest, most_effort
        objective, self.zero = problem.objective, Cost.zero(len(problem.places))
        # With nothing but the rank to minimise, the aim is to get as far within a limit as may be.
        self.seeks_feasibility = not (objective.on_entries or objective.on_size)
        self.aim = (problem.fit_limit or problem.size_limit or self.zero) if self.seeks_feasibility else objective
        self.guide = self.aim if self.aim.on_entries else problem.fit_limit or self.aim  # what starts are fitted to
        self._shifts, self._stiffness = np.zeros(len(problem.places)), 0.0

    def descent(self, cost: Cost | None = None) -> FactorDescent:
        """On the guide, or this cost, with the penalty for the bounds at its first strength."""
        problem, cost = self.problem, cost or self.guide
        gradient_size = (cost.nuclear / np.sqrt(max(problem.shape)) + peak(cost.slopes)) / problem.scale
        stiffness = FIRST_STIFFNESS * max(peak(cost.weights), cost.ridge, gradient_size) or 1.0
        return FactorDescent(problem, cost, self.meter, stiffness * problem.bounded)

    def solve(self, factors: Pair, tolerance: float = FINE, patient: bool = False) -> Local:
        problem, limits = self.problem, self.problem.limits
        side = next((at for at, limit in enumerate(limits) if limit and limit is not self.aim), None)
        self._shifts, self._stiffness = np.zeros(len(problem.places)), 0.0
        if side is None:
            return self._judged(self._within_bounds(self.aim, factors, tolerance, patient))
        limit, latest = limits[side], factors
        assert limit is not None
        room = abs(limit.completed().constant) or problem.scale
        if limit is problem.fit_limit and self.widest is None:  # can this rank meet it at all?
            closest = self._judged(self._within_bounds(limit, factors, ROUGH, patient))
            if limit.of_entries(closest.entries) > 0:
                return closest
            latest, self._shifts, self._stiffness = closest.factors, 0 * self._shifts, 0.0

        def attempt(multiplier: float) -> tuple[float, FactorIterate]:
            nonlocal latest
            at = self._within_bounds(self.aim.plus(limit, multiplier), latest, min(tolerance, FINE))
            if self.widest or (at.rank and at.spectrum[-1] > CRUSHED * max(at.spectrum[0], problem.scale)):
                latest = at.factors
            return (limit.of_entries(at.entries) + limit.of_spectrum(at.spectrum)) / room, at

        multiplier, at = least_multiplier(attempt, self._first_multiplier(limit), lambda: self.meter.deadline.passed)
        return replace(self._judged(at), multipliers=(multiplier * (side == 0), multiplier * (side == 1)))

    def _first_multiplier(self, limit: Cost) -> float:
        """One at which both costs have about equal gradients at a matrix of the data's size."""
        problem, size = self.problem, self.problem.scale * np.sqrt(len(self.problem.places))

        def gradient_size(cost: Cost) -> float:
            fit = np.linalg.norm(2 * cost.weights * problem.scale + np.abs(cost.slopes)) * RESIDUAL_SHARE
            return float(fit + 2 * cost.ridge * size + cost.nuclear)

        return (gradient_size(self.aim) or 1.0) / (gradient_size(limit) or 1.0)

    def _minimised(
        self, descent: FactorDescent, factors: Pair, tolerance: float, patient: bool = False
    ) -> FactorIterate:
        at = descent.at(*factors)
        if self.widest is None:
            return descent.minimised(at, tolerance, patient)
        if not descent.stiffness:
            is_whole = False
            if at.rank <= FEW_COLUMNS:
                at, is_whole = self._widened(descent, at, ROUGH, CLEAR_GAIN)
            if is_whole:
                return self._widened(descent, at, tolerance, tolerance)[0]
            at, settled = proximal_descent(descent, at, SETTLED, min(self.problem.shape))
            if settled:
                return at
        for accuracy in (ROUGH, tolerance):
            at = self._widened(descent, at, accuracy, accuracy)[0]
        return at

    def _widened(
        self, descent: FactorDescent, at: FactorIterate, accuracy: float, least_gain: float
    ) -> tuple[FactorIterate, bool]:
        """With more columns, until they gain less than this share of the value; and whether none would gain at all."""
        before = None
        while not self.meter.deadline.passed:
            if self.meter.effort > self.most_effort or (before or at).rank > (self.widest or 0):
                raise TooWide
            at = descent.narrowed(descent.minimised(at, accuracy))
            left, right, gains = descent.directions(at, max(FIRST_COLUMNS, at.rank // 2))
            if not len(gains) or (before and before.value - at.value <= least_gain * abs(at.value)):
                return at, not len(gains)
            count = (at.rank == 0 and before_a_drop(gains)) or len(gains)  # columns that do not belong fade slowly
            before, at = at, descent.joined(at, left[:, :count], right[:, :count])
        return at, False

    def _within_bounds(self, cost: Cost, factors: Pair, tolerance: float, patient: bool = False) -> FactorIterate:
        problem, descent = self.problem, self.descent(cost)
        if not problem.bounded or cost is self.zero:
            return self._minimised(descent, factors, tolerance, patient)
        self._stiffness, violation = self._stiffness or descent.stiffness, np.inf
        for _ in range(MOST_ROUNDS):
            descent = FactorDescent(problem, cost, self.meter, self._stiffness, self._shifts)
            at = self._minimised(descent, factors, max(tolerance, min(ROUGH, violation / problem.scale) ** 2))
            earlier, violation, factors = violation, peak(at.excess - self._shifts), at.factors
            rise = STIFFER if violation > ENOUGH_PROGRESS * earlier else 1.0
            self._shifts, self._stiffness = at.excess / rise, self._stiffness * rise
            if not violation > max(NEARLY_WITHIN, tolerance) * problem.scale or self.meter.deadline.passed:
                break
        return at

    def _judged(self, at: FactorIterate) -> Local:
        problem, final = self.problem, at
        if problem.bounded and self.aim is not self.zero:
            onto = self.descent(self.zero)
            final = onto.stepped(onto.at(*at.factors), ROUGH)
        if peak(final.spectrum) > problem.largest:
            final = proximal_descent((descent := self.descent()), descent.at(*final.factors), FINE, final.rank)[0]
        entries = np.clip(final.entries, problem.lower, problem.upper)
        met = problem.convex or peak(entries - final.entries) <= WITHIN * problem.scale
        for limit in filter(None, problem.limits):
            met &= limit.of_entries(entries) + limit.of_spectrum(final.spectrum) <= 0
        cost = problem.objective
        value = cost.of_entries(entries) + cost.of_spectrum(final.spectrum) + cost.price * final.rank
        return Local(at, final.factors, entries, value if met and np.isfinite(value) else np.inf)


def least_multiplier(
    attempt: Callable[[float], tuple[float, T]], first: float, stop: Callable[[], bool]
) -> tuple[float, T]:
    """About the least multiplier at which a limit holds. `attempt` gives the share by which it is passed.

    False position on the logarithm, by the Illinois rule. It ends on the side that meets the limit, if it found one.
    """
    ends: dict[bool, tuple[float, float]] = {}
    logarithm, stride, last, best = float(np.log(first)), STRIDE, None, None
    for _ in range(MOST_ROUNDS):
        excess, found = attempt(float(np.exp(logarithm)))
        if excess <= 0 or best is None or True not in ends:
            best = float(np.exp(logarithm)), found
        if -2 * INSIDE <= excess <= 0 or not np.isfinite(excess) or stop():
            break
        miss = float(np.log(max(excess + 1 + INSIDE, ROUGH)))
        if (met := excess <= 0) == last and (not met) in ends:
            ends[not met] = ends[not met][0], ends[not met][1] / 2
        ends[met], last = (logarithm, miss), met
        if len(ends) == 2:
            (low, above), (high, below) = ends[False], ends[True]
            if abs(high - low) < INSIDE:  # what is left is the attempts' own error
                break
            logarithm = low + (high - low) * above / (above - below)
        elif abs(logarithm - np.log(first)) > -np.log(FINE):
            break
        else:
            logarithm, stride = logarithm + (-stride if met else stride), stride * STRIDE
    assert best is not None
    return best
