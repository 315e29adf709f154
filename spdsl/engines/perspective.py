"""The perspective relaxation of sparse ridge regression.

With `ridge x^2 / u + penalty u` for each column, eliminating u in [0, 1] leaves a reverse Huber penalty. Any
residual r bounds the problem by

    2 b'r - r'r - the sum of the `budget` largest positive values of (a_i'r)^2 / ridge_i - penalty.
"""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, largest
from spdsl.base.clock import NEVER, Deadline
from spdsl.engines.best_first import Node, Relaxed, taken
from spdsl.engines.jit import kernel
from spdsl.engines.regression import Fit, Regression, stepwise

INTERPRETED_ENTRIES = 3000
SWEEPS = 30


@dataclass(frozen=True, eq=False)
class Outcome(Relaxed):
    """Its one multiplier is the level: the penalty, plus the budget's own multiplier."""

    residual: Array
    error: float


def dual_bound(problem: Regression, residual: Array, chosen: Array = NO_INDEX) -> tuple[float, Array]:
    """The bound from a residual, with the `chosen` columns paid for; and each column's worth."""
    worth = np.square(residual @ problem.matrix) / problem.ridge - problem.penalty
    most = taken(worth, chosen, problem.budget)
    return float(residual @ (2 * problem.target - residual) - most - 100 * problem.noise - 1e-13 * abs(most)), worth


def _sweeps(gram: Array, pull: Array, x: Array, ridge: Array, slopes: Array, sweeps: int, tolerance: float) -> None:
    """Coordinate descent in place; `pull` is A'r. The penalty is `2 slope |x|` until its ridge takes over."""
    for _ in range(sweeps):
        progress = 0.0
        for i in range(len(x)):
            length = gram[i, i]
            alone = pull[i] + length * x[i]
            size = max(abs(alone) - slopes[i], 0.0)
            new = alone / (length + ridge[i])
            if size * ridge[i] <= slopes[i] * length:
                new = np.sign(alone) * size / length if size > 0 else 0.0
            change = new - x[i]
            if change != 0:
                x[i] = new
                progress = max(progress, length * change * change)
                for j in range(len(x)):
                    pull[j] -= change * gram[i, j]
        if progress < tolerance:
            return


class _Working:
    """The relaxation on some of the columns, through their Gram matrix."""

    def __init__(self, problem: Regression, index: Array, x: Array, chosen: Array) -> None:
        self.problem, self.x, self.columns = problem, x, problem.matrix[:, index]
        self.gram, self.ridge = self.columns.T @ self.columns, problem.ridge[index]
        self.correlations, self.optional = problem.target @ self.columns, ~np.isin(index, chosen)
        self.places = problem.budget - len(chosen)
        self.effort = 1e-4 + 1e-10 * self.columns.size * (len(index) + 30)

    def indicators(self, level: float) -> Array:
        return np.minimum(np.abs(self.x) * np.sqrt(self.ridge / level), 1.0) if level else 1.0 * (self.x != 0)

    def solve(self, level: float, tolerance: float) -> float:
        """Minimise, at the level that meets the budget; returns that level."""
        least, low, high = self.problem.penalty, None, None
        for _ in range(40):
            self._descend(level, tolerance)
            excess = self.indicators(level)[self.optional].sum() - self.places
            if (excess <= 0 and level <= least) or abs(excess) < min(1e-2, 1e-9 + tolerance / max(level, 1e-300)):
                break
            low, high = (level, high) if excess > 0 else (low, level)
            proposal = self._level_for_budget(level, excess)
            if low is not None and high is not None and not low < proposal < high:
                proposal = (low + high) / 2
            level = max(least, proposal if self.optional.sum() > self.places else 0.0)
        return level

    def _pattern(self, level: float) -> tuple[Array, Array, Array]:
        """The columns in use, which of them are on the penalty's straight part, and the Hessian there."""
        used = np.flatnonzero(self.x)
        straight = self.optional[used] & (self.indicators(level)[used] < 1)
        return (
            used,
            straight,
            self.gram[used[:, None], used]
            + np.diag(np.where(straight, 1e-11 * np.diag(self.gram)[used], self.ridge[used])),
        )

    def _level_for_budget(self, level: float, excess: float) -> float:
        """While the pattern holds, the indicators' sum is affine in 1 / sqrt(level)."""
        used, straight, hessian = self._pattern(level)
        if level == 0:
            return float(np.sort(self.ridge * self.x**2 * self.optional)[::-1][max(self.places - 1, 0)]) or 1e-12
        signs = straight * np.sign(self.x[used]) * np.sqrt(self.ridge[used])
        total = signs @ self.x[used] / np.sqrt(level) + signs @ np.linalg.solve(hessian, signs)
        ratio = total / max(total - excess, total / 4) if total > 0 else 2.0 if excess > 0 else 0.5
        return level * max(ratio, 0.25) ** 2

    def _descend(self, level: float, tolerance: float) -> None:
        slopes = self.optional * np.sqrt(level * self.ridge)
        sweep = kernel(_sweeps, self.problem.matrix.size > INTERPRETED_ENTRIES)
        value = np.inf
        for _ in range(60):
            sweep(
                self.gram, self.correlations - self.gram @ self.x, self.x, self.ridge, slopes, SWEEPS, 1e-2 * tolerance
            )
            previous, value, stay = value, self._value(self.x, slopes), self.x
            if previous - value < 1e-2 * tolerance:
                return
            # Correlated columns stall coordinate descent; Newton's step on the pattern finishes the job.
            used, straight, hessian = self._pattern(level)
            self.effort += 1e-4 + 1e-8 * self.gram.size + 1e-10 * len(used) ** 3
            goal = np.linalg.solve(hessian, self.correlations[used] - straight * np.sign(self.x[used]) * slopes[used])
            crossing = self.optional[used] & (goal * self.x[used] < 0) & (level > 0)
            reach = self.x[used][crossing] / (self.x[used] - goal)[crossing]
            for share in (1.0, *([reach.min()] if len(reach) else []), 0.1):
                moved = stay.copy()
                moved[used] += share * (goal - stay[used])
                moved[used[crossing][reach <= share]] = 0.0
                if (found := self._value(moved, slopes)) < value:
                    self.x, value = moved, found
                    break

    def _value(self, x: Array, slopes: Array) -> float:
        straight = np.abs(x) * self.ridge < slopes
        penalties = np.where(straight, 2 * slopes * np.abs(x), self.ridge * x**2 + slopes**2 / self.ridge)
        return float(x @ (self.gram @ x - 2 * self.correlations) + penalties.sum())


def solve(
    problem: Regression,
    start: Array,
    accuracy: float,
    deadline: Deadline = NEVER,
    chosen: Array = NO_INDEX,
    level: float = 0.0,
    enough: float = np.inf,
) -> Outcome:
    """From the coefficients `start`. It stops early once the bound reaches `enough`."""
    x, level, effort = start.copy(), max(level, problem.penalty), 0.0
    index, value = np.union1d(np.flatnonzero(x), chosen), float(problem.target @ problem.target)
    tolerance = accuracy * value * 1e-2
    for _ in range(100):
        working = _Working(problem, index, x[index], chosen)
        if len(index):
            level = working.solve(level, tolerance)
        x[index], indicators = working.x, np.zeros(problem.size)
        indicators[index] = np.where(working.optional, working.indicators(level), 1.0)
        residual = problem.target - working.columns @ working.x
        bound, worth = dual_bound(problem, residual, chosen)
        effort += working.effort + 5e-10 * problem.matrix.size + 1e-4
        # Within the budget, the indicators give the relaxation's own value.
        share = np.where(
            working.optional, min(1.0, working.places / max(indicators[index][working.optional].sum(), 1e-300)), 1.0
        )
        scaled = indicators[index] * share
        value = (
            residual @ residual
            + problem.penalty * scaled.sum()
            + working.ridge @ (working.x**2 / np.maximum(scaled, 1e-300))
        )
        error = (value - bound) / max(value, 1e6 * problem.noise, 1e-300)
        if error <= accuracy or bound >= enough or deadline.passed:
            break
        wanting = worth + problem.penalty - level
        wanting[index] = 0.0
        joining = largest(wanting, min(int((wanting > 0).sum()), max(20, len(index))))
        if len(joining) == 0:
            if tolerance < 1e-6 * accuracy * value:
                break
            tolerance = min(tolerance / 30, accuracy * value * 1e-2)
        index = np.union1d(np.union1d(np.flatnonzero(x), chosen), joining)
    return Outcome(bound, x, indicators, worth, np.array([level]), effort, residual, float(error))


class RidgeBounder:
    """The relaxation at the nodes of a search."""

    def __init__(self, problem: Regression, deadline: Deadline) -> None:
        self.problem, self.deadline = problem, deadline
        self.size, self.budget, self.penalty, self.noise = problem.size, problem.budget, problem.penalty, problem.noise
        self.pool, self.pool_names = problem, np.arange(problem.size)

    def relax(self, node: Node, accuracy: float, enough: float) -> Relaxed:
        start, chosen = np.zeros(self.size), np.searchsorted(node.names, node.chosen)
        start[node.support] = node.coefficients
        part = self.pool if len(node.names) == len(self.pool_names) else self._on_columns(node.names)
        return solve(part, start[node.names], accuracy, self.deadline, chosen, node.multipliers.sum(), enough)

    def fit(self, support: Array) -> tuple[Fit, float]:
        found = self.pool.fit(np.searchsorted(self.pool_names, support))
        return replace(found, support=self.pool_names[found.support]), found.value

    def improve(self, found: Fit) -> Fit:
        return stepwise(self.problem, found.support, self.deadline)

    def narrow(self, names: Array) -> None:
        self.pool, self.pool_names = self._on_columns(names), names

    def _on_columns(self, names: Array) -> Regression:
        pool, index = self.pool, np.searchsorted(self.pool_names, names)
        matrix = pool.matrix.T[index].T  # columns stay contiguous, for the nodes that pick from them
        return Regression(matrix, pool.target, pool.ridge[index], pool.penalty, pool.budget, pool.lengths[index])
