"""Sparse PCA to optimality: the pivoting test, asked for each number of variables that could still win."""

from collections.abc import Generator

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.base.clock import Deadline
from spdsl.engines.covariance import SparseEigen
from spdsl.engines.pca_points import Component, fit, swaps
from spdsl.engines.pca_search import violator
from spdsl.engines.steps import EXACTING_EFFORT, Allowance, Search, Step, margin

LARGEST = 6000  # variables; the search holds dense matrices of this side
STIFFNESS = 1e6  # how hard orthogonality is charged for; any value gives a valid bound
RUNG = 0.15  # the share of the gap that one step of the ladder tries to close


def candidates(problem: SparseEigen) -> Array:
    """El Ghaoui's elimination: a variable whose variance is at most the penalty never earns its place."""
    covariance = problem.covariance
    if problem.orthogonal is not None or problem.penalty == 0:
        return np.arange(covariance.size)
    useful = covariance.diagonal - covariance.floor > problem.penalty
    useful[np.argmax(covariance.diagonal)] = True
    return np.flatnonzero(useful)


class ExactSearch:
    """`limits[k - 1]` is a proven limit on the variance of k variables. Both searches lower it."""

    def __init__(self, problem: SparseEigen, best: Component, allowance: Allowance, deadline: Deadline) -> None:
        self.problem, self.best, self.allowance, self.deadline = problem, best, allowance, deadline
        covariance, self.names = problem.covariance, candidates(problem)
        self.matrix = covariance.matrix if len(self.names) == covariance.size else covariance.block(self.names)
        self.floor, self.noise = covariance.floor, 1e-12 * len(self.names) * peak(self.matrix) + 1e-300
        if problem.orthogonal is not None:
            charge = STIFFNESS * peak(self.matrix) * (problem.orthogonal @ problem.orthogonal.T)
            self.matrix, self.floor, self.noise = self.matrix - charge, -np.inf, 1e3 * self.noise
        worth_eigenvalue = problem.penalty > 0 or 2 * problem.budget > covariance.size or covariance.size <= 30
        self.limits = problem.simple_bounds(worth_eigenvalue)[: len(self.names)]
        self.counts = np.arange(1, len(self.limits) + 1)
        known = np.array([fact for fact in covariance.proven if problem.penalty >= fact[2]]).reshape(-1, 3)
        self._lower_limits(known[:, :1], known[:, 1:2])
        self.effort = 0.0
        self.reached = best.value  # the best value met, which with orthogonality may be of a nearly feasible vector

    @property
    def bound(self) -> float:
        return float((self.limits - self.problem.penalty * self.counts).max())

    def prove(self) -> Search:
        """Ends when the bound is within the allowance of the best value."""
        while True:
            exacting = self.effort < EXACTING_EFFORT
            reached = max(self.reached, self.floor - self.problem.penalty, -1e3 * STIFFNESS)
            target = reached + max(margin(self.allowance, reached, self.effort), self.noise)
            if self.bound <= target + self.noise / 2:
                yield Step(bound=self.bound)
                return
            for step in self._test(target):
                yield step
                if exacting and self.effort >= 2 * EXACTING_EFFORT:
                    break

    def descend(self) -> Search:
        """Prove ever lower bounds, for when `prove` will not end in time."""
        while np.isfinite(self.reached):
            if self.bound - self.reached <= 10 * max(self.allowance(self.reached), self.noise):
                return
            target = self.bound - RUNG * (self.bound - self.reached)
            while self.bound > target + self.noise / 2 and self.reached < target:
                yield from self._test(target)

    def _test(self, target: float) -> Search:
        """For one count of variables: prove that the value stays below the target, or find a better value."""
        penalty = self.problem.penalty
        undecided = self.counts[self.limits - penalty * self.counts > target + self.noise / 2]
        count = int(undecided[np.argmin(np.abs(undecided - len(self.best.support)))] if penalty else undecided[-1])
        theta = target + penalty * count
        found = yield from self._counted(violator(self.matrix, self.floor, theta, count, self.effort))
        if found is None:
            self._lower_limits(count, theta)
            if self.problem.orthogonal is None:
                covariance = self.problem.covariance
                covariance.proven.append((count, theta, penalty * (len(self.names) < covariance.size)))
            yield Step(bound=self.bound)
            return
        variance = np.linalg.eigvalsh(self.matrix[np.ix_(found, found)])[-1]
        better = swaps(self.problem, fit(self.problem, self.names[found]), self.deadline)
        self.reached = max(self.reached, target, variance - penalty * len(found), better.value)
        if better.beats(self.best):
            self.best = better
            yield Step(point=better.vector(self.problem.covariance.size))

    def _lower_limits(self, count: Array | int, theta: Array | float) -> None:
        """Fewer variables have no more variance; more have at most proportionally more, above the floor."""
        more = self.floor + (theta - self.floor) * self.counts / count if np.isfinite(self.floor) else np.inf
        self.limits = np.vstack([self.limits, np.where(self.counts > count, more, theta)]).min(axis=0)

    def _counted(self, search: Generator[Step, None, Array | None]) -> Generator[Step, None, Array | None]:
        while True:
            try:
                step = next(search)
            except StopIteration as end:
                return end.value
            self.effort += step.effort
            yield step
