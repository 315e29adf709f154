"""A definite quadratic with card, under bounds and a few linear rows: a portfolio, or sign-limited best subset.

Split H into G + diag(d), with G semidefinite. For any z and any multipliers y, `x'Gx >= 2 z'Gx - z'Gz` leaves one
function of each x_i, so with `t = pull - G z - rows' y` the problem is bounded by

    -z'Gz - 2 y'limits - the sum of the `budget` largest positive values of max(2 t_i x - d_i x^2) - penalty.

z and y come from the perspective relaxation, solved by active-set Newton steps with the rows as stiff penalties.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spdsl.base.arrays import Array, largest
from spdsl.base.clock import Deadline
from spdsl.engines.best_first import Node, Relaxed, taken
from spdsl.engines.diagonal import largest_weights
from spdsl.engines.regression import Fit

LEAST_EIGENVALUE = 1e-7  # of H
STIFFNESS = 1e6  # of the rows, beside H's unit diagonal
EXTRACTED = 0.99  # of the largest diagonal, so that G stays definite whatever the rounding
STEP_SECONDS = 8e-5
SWAPS_TRIED = 3


@dataclass(frozen=True, eq=False)
class Constrained:
    """Minimise `x'Hx - 2 pull'x + penalty * card(x)` with `card(x) <= budget`, `rows @ x <= limits` and bounds.

    The first `equations` rows hold with equality. H has a unit diagonal, rows have unit length, and bounds allow 0.
    """

    hessian: Array
    pull: Array
    rows: Array
    limits: Array
    equations: int
    lower: Array
    upper: Array
    penalty: float
    budget: int

    @property
    def size(self) -> int:
        return len(self.pull)

    def on(self, index: Array) -> "Constrained":
        block, rows = self.hessian[index[:, None], index], self.rows[:, index]
        return replace(
            self, hessian=block, pull=self.pull[index], rows=rows, lower=self.lower[index], upper=self.upper[index]
        )


class _Newton:
    """The relaxation for one diagonal d. A slack follows x for each inequality."""

    def __init__(self, problem: Constrained, diagonal: Array, deadline: Deadline) -> None:
        self.problem, self.diagonal, self.deadline = problem, diagonal, deadline
        size, spare = problem.size, np.zeros(len(problem.limits) - problem.equations)
        self.rows = np.hstack([problem.rows, np.eye(len(problem.limits))[:, problem.equations :]])
        self.rest = problem.hessian - np.diag(diagonal)
        self.stiff = STIFFNESS * (self.rows.T @ self.rows)
        self.stiff[:size, :size] += self.rest
        self.pull, self.roots = np.append(problem.pull, spare), np.sqrt(np.append(diagonal, spare))
        self.lower, self.upper = np.append(problem.lower, spare), np.append(problem.upper, spare + np.inf)
        self.steps = 0

    def solve(
        self, start: Array, multipliers: Array, names: Array, chosen: Array, rounds: int = 1
    ) -> tuple[Array, Array, Array]:
        """With only `names` nonzero: the solution, the rows' multipliers and the indicators."""
        problem, size = self.problem, self.problem.size
        allowed, optional = np.arange(len(self.pull)) >= size, np.zeros(len(self.pull), dtype=bool)
        allowed[names] = optional[names] = True
        optional[chosen] = False
        box = np.where(allowed, self.lower, 0.0), np.where(allowed, self.upper, 0.0)
        slacks = (problem.limits - problem.rows @ start) * (multipliers <= 0)
        x = np.minimum(np.maximum(np.concatenate([start, slacks[problem.equations :]]), box[0]), box[1])
        for _ in range(rounds):
            pull = self.pull + (STIFFNESS * problem.limits - multipliers) @ self.rows
            x, knee = self._descend(x, pull, box, optional, problem.budget - len(chosen))
            multipliers = multipliers + STIFFNESS * (self.rows @ x - problem.limits)
            np.maximum(multipliers[problem.equations :], 0.0, out=multipliers[problem.equations :])
        indicators = np.minimum(self.roots * np.abs(x) / knee, 1.0) if knee else 1.0 * (x != 0)
        indicators[chosen] = 1.0
        return x[:size], multipliers, indicators[:size]

    def _state(self, x: Array, pull: Array, optional: Array, places: int) -> tuple[float, Array, float, Array]:
        """The value, half its gradient, the size `sqrt(d) |x|` from which an indicator is 1, and who is below it."""
        sizes, knee = self.roots * np.abs(x), self.problem.penalty**0.5
        own = np.sort(sizes[optional])
        if 0 < places <= len(own):
            knee = max(knee, float((own.cumsum()[-places:] / np.arange(1, places + 1)).min()))
        short = np.maximum(knee - sizes, 0.0) * optional
        smooth = self.stiff @ x - pull
        value = x @ (smooth - pull) + sizes @ sizes - short @ short + (len(own) - places) * knee**2
        straight = optional & (sizes < knee * (1 + 1e-10))
        return value, smooth + np.sign(x) * self.roots * (sizes + short), knee, straight

    def _descend(
        self, x: Array, pull: Array, box: tuple[Array, Array], optional: Array, places: int
    ) -> tuple[Array, float]:
        value, slope, knee, straight = self._state(x, pull, optional, places)
        noise, signs, settled = 1e-15 * np.abs(pull).max(initial=0.0), np.sign(x), False
        free = (x > box[0]) & (x < box[1]) & (x != 0)
        for _ in range(30 + 4 * len(x)):
            self.steps += 1
            if settled:  # optimal on this face, so let go of those that push hardest against their limits
                heading = -np.sign(slope)
                push = np.abs(slope) - (x == 0) * optional * self.roots * knee
                push[free | (x == np.where(slope < 0, box[1], box[0]))] = 0.0
                if (hardest := push.max(initial=0.0)) <= 10 * noise:
                    break
                entering = largest(push, min(int((push > 0.5 * hardest).sum()), 1 + int(free.sum()) // 4))
                fresh = entering[x[entering] == 0]
                free[entering], signs[fresh] = True, heading[fresh]
                slope[fresh] += heading[fresh] * self.roots[fresh] * knee * optional[fresh]
            index = free.nonzero()[0]
            while len(index):
                direction = self._direction(index, slope, signs, straight, optional, knee, places)
                ends = np.where(direction > 0, box[1][index], box[0][index])
                ends[optional[index] & (signs[index] * direction < 0)] = 0.0
                reach = np.abs(ends - x[index]) / (np.abs(direction) + 1e-300)
                if reach.all():
                    break
                free[index[reach == 0]], index = False, index[reach > 0]
            if len(index) == 0:
                if settled:
                    break
                settled = True
                continue
            share, before = min(1.0, float(reach.min())), straight[index]
            for _ in range(30):
                moved = x.copy()
                moved[index] = np.where(reach <= share, ends, x[index] + share * direction)
                found = self._state(moved, pull, optional, places)
                if found[0] <= value + noise * np.abs(x).sum():
                    break
                share /= 3
            x, (value, slope, knee, straight) = moved, found
            free[index[reach <= share]], signs = False, np.sign(x)
            settled = share == 1 and (before == straight[index]).all()
            if share < 1e-12 < reach.min() or self.deadline.passed:
                break
        return x, knee

    def _direction(
        self, index: Array, slope: Array, signs: Array, straight: Array, optional: Array, knee: float, places: int
    ) -> Array:
        """Newton's. Where the budget binds, those below the knee share the places that the others leave."""
        roots, flat = self.roots[index], straight[index]
        hessian = self.stiff[index[:, None], index]
        hessian.flat[:: len(index) + 1] += roots * roots * ~flat + 1e-9
        if knee > self.problem.penalty**0.5:
            along = roots * signs[index] * flat
            hessian += along[:, None] * (along / max(1, places - np.count_nonzero(optional & ~straight)))
        return np.linalg.solve(hessian, -slope[index])

    def bound(self, x: Array, multipliers: Array, names: Array, chosen: Array) -> tuple[float, Array]:
        """The dual bound with only `names` nonzero, and the worth of each of them."""
        problem, image, diagonal = self.problem, self.rest @ x, self.diagonal
        pull = problem.pull - image - multipliers @ problem.rows
        best = np.minimum(np.maximum(pull / diagonal, problem.lower), problem.upper)
        worth = (best * (2 * pull - diagonal * best))[names] - problem.penalty
        most, total = taken(worth, np.searchsorted(names, chosen), problem.budget), np.abs(x).sum()
        steepest = total + np.abs(multipliers).sum() + np.abs(problem.pull).max(initial=0.0)
        terms = steepest * (total + np.abs(best[names]).sum())
        terms += abs(most) + np.abs(multipliers) @ np.abs(problem.limits)
        return float(-x @ image - 2 * multipliers @ problem.limits - most - 1e-14 * terms), worth


@dataclass(frozen=True, eq=False)
class _Trial:
    fit: Fit  # its value is infinite unless it is feasible
    bound: float
    multipliers: Array


class ConstrainedBounder:
    """Points, and the relaxation at the nodes of a search."""

    def __init__(self, problem: Constrained, deadline: Deadline) -> None:
        self.problem, self.deadline = problem, deadline
        self.size, self.budget, self.penalty, self.noise = problem.size, problem.budget, problem.penalty, 0.0
        self.pool_names, self.unpriced = np.arange(problem.size), np.zeros(len(problem.limits))

    @cached_property
    def pool(self) -> _Newton:
        part = self.problem.on(self.pool_names)
        diagonal = largest_weights(np.linalg.inv(np.linalg.cholesky(part.hessian)).T)
        return _Newton(part, EXTRACTED * diagonal, self.deadline)

    def narrow(self, names: Array) -> None:
        if 0 < len(names) < 0.8 * len(self.pool_names):  # fewer columns allow a larger diagonal
            self.pool_names = names
            del self.pool

    def relax(self, node: Node, accuracy: float, enough: float) -> Relaxed:
        pool, start = self.pool, np.zeros(self.size)
        start[node.support], before = node.coefficients, pool.steps
        names, chosen = (np.searchsorted(self.pool_names, each) for each in (node.names, node.chosen))
        multipliers, rounds = (node.multipliers, 1) if len(node.multipliers) else (self.unpriced, 2)
        x, multipliers, indicators = pool.solve(start[self.pool_names], multipliers, names, chosen, rounds)
        bound, worth = pool.bound(x, multipliers, names, chosen)
        effort = (3 + pool.steps - before) * (STEP_SECONDS + 5e-10 * pool.stiff.size)
        return Relaxed(bound, x[names], indicators[names], worth, multipliers, effort)

    def _on(self, support: Array, start: Array | None = None) -> "_Trial":
        """The best point on a support, with no limit on the count."""
        part, every = replace(self.problem.on(support), budget=len(support)), np.arange(len(support))
        newton = _Newton(part, np.full(len(support), LEAST_EIGENVALUE / 2), self.deadline)
        x, multipliers = np.zeros(len(support)) if start is None else start, self.unpriced
        for _ in range(4):
            x, multipliers, _ = newton.solve(x, multipliers, every, every)
            excess = part.rows @ x - part.limits
            excess[: part.equations] = np.abs(excess[: part.equations])
            if holds := bool((excess <= 1e-11 * (np.abs(part.rows) @ np.abs(x) + np.abs(part.limits))).all()):
                break
        value = float(x @ (part.hessian @ x - 2 * part.pull)) + self.penalty * np.count_nonzero(x)
        found = Fit(value if holds else np.inf, support[x != 0], x[x != 0])
        return _Trial(found, newton.bound(x, multipliers, every, every)[0], multipliers)

    def fit(self, support: Array) -> tuple[Fit, float]:
        trial = self._on(support)
        return trial.fit, trial.bound

    def thinned(self, support: Array) -> Fit:
        """Solve on a support, and drop its smallest entries a share at a time. The value may stay infinite."""
        found = self.fit(support)[0]
        while (count := len(found.support)) and (count > self.budget or self.penalty):
            smaller = self._largest(found, count - max(1, (count - self.budget) // 3, count // 10))
            if count <= self.budget and not smaller.beats(found):
                break
            found = smaller
        return self.improve(found)

    def _largest(self, found: Fit, count: int, new: int = -1) -> Fit:
        kept = largest(np.where(found.support == new, np.inf, np.abs(found.coefficients)), count)
        return self._on(found.support[kept], found.coefficients[kept]).fit

    def improve(self, found: Fit) -> Fit:
        """Add a column that pulls hard, and if need be drop the smallest, while that gains."""
        problem = self.problem
        while not self.deadline.passed:
            support, x = found.support, found.coefficients
            pull = problem.pull - x @ problem.hessian[support] - self._on(support, x).multipliers @ problem.rows
            pull = np.maximum(pull * (problem.upper > 0), -pull * (problem.lower < 0))
            pull[support] = 0.0
            for new in np.argsort(-pull, kind="stable")[: min(SWAPS_TRIED, int((pull > 0).sum()))]:
                tried = self._on(np.append(support, new), np.append(x, 0.0)).fit
                if len(tried.support) > self.budget or not tried.beats(found):
                    tried = self._largest(tried, min(self.budget, len(support)), new)
                if tried.beats(found):
                    found = tried
                    break
            else:
                break
        return found
