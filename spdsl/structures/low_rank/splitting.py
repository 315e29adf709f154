"""The convex relaxation by ADMM on the whole matrix: one step for the entries, and one for the singular values.

Each singular value s has a share h of 0 to 1 that counts towards the rank, with `ridge * s^2 / h` for its ridge and
`s <= largest * h`. That is the matrix perspective relaxation; a convex problem is its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from spdsl.base.anderson import Anderson
from spdsl.base.arrays import TINY, Array, peak
from spdsl.structures.low_rank.factors import Pair
from spdsl.structures.low_rank.problem import Completion, Cost

MEMORY = 8  # of Anderson acceleration
REBALANCE_EVERY = 25  # steps
MOST_DOUBLINGS = 60  # to bracket a root; they span eighteen digits
ROOMS, INTERIOR_STEPS = (2e-2, 4e-3, 5e-4), 30  # least eigenvalues that are tried, as shares of the data's scale
FAINT = 1e-5  # of X: a dual this small is zero
# For each multiplication in either decomposition, and for a step of any size.
SVD_EFFORT, EIGEN_EFFORT, STEP_EFFORT = 3e-10, 1.6e-10, 2e-4
MOST_CHANGE, LEAST_CHANGE = 10.0, 0.1  # of the step at one rebalancing
BALANCED_FROM, BALANCED_TO = 0.4, 2.5  # within these it stays, since a change loses Anderson's history


def step_effort(problem: Completion) -> float:
    each = (EIGEN_EFFORT if problem.symmetric else SVD_EFFORT) * min(problem.shape) + 6e-8
    return STEP_EFFORT + each * problem.size


class Splitting:
    """Douglas-Rachford steps on `state = X + Y / step`, with Anderson acceleration."""

    def __init__(self, problem: Completion) -> None:
        self.problem, cost = problem, problem.objective
        guess = (problem.fit_limit or cost).completed().targets
        self.state = problem.dense(np.clip(guess, problem.lower, problem.upper))
        gradient_size = cost.nuclear + np.linalg.norm(cost.slopes) + (cost.price / problem.largest)
        typical = 2 * float(cost.weights.sum()) / problem.size
        self.step = (
            float(
                max(
                    np.sqrt(2 * cost.ridge * typical),
                    typical / 3,
                    gradient_size / (np.linalg.norm(self.state) or problem.scale),
                )
            )
            or 1.0
        )
        self.anderson, self.steps, self.error = Anderson(problem.size, MEMORY), 0, np.inf
        self.multipliers, self._price = [0.0, 0.0], 0.0

    def advance(self) -> None:
        problem, self.steps = self.problem, self.steps + 1
        self.factors = self._on_spectrum(self.state)
        spectral = self.factors[0] @ self.factors[1].T
        scaled = self.state - spectral
        entrywise = spectral - scaled
        listed = entrywise.ravel()[problem.places]
        entrywise.ravel()[problem.places] = self.entries = self._on_entries(listed)
        self.dual, self.drift = self.step * (self.entries - listed), entrywise - spectral
        sizes = float(np.linalg.norm(spectral)), float(np.linalg.norm(scaled))
        self.error = float(np.linalg.norm(self.drift)) / (max(min(sizes), FAINT * max(sizes)) or 1.0)
        self.state = self.anderson.next(self.drift, entrywise + scaled)
        if self.steps % REBALANCE_EVERY == 0 and min(sizes) > FAINT * max(sizes):
            self._rebalance(spectral, scaled, sizes)
        self._last = spectral

    def _rebalance(self, spectral: Array, scaled: Array, sizes: tuple[float, float]) -> None:
        """Keep X and Y / step about equally far from settled."""
        moved = float(np.linalg.norm(spectral - self._last)) / sizes[1]
        apart = float(np.linalg.norm(self.drift)) / sizes[0]
        if self.problem.semidefinite:  # its violations are measured against one diagonal entry, not against all
            apart *= np.sqrt(len(spectral))
        change = float(np.clip(np.sqrt(apart / (moved + TINY)), LEAST_CHANGE, MOST_CHANGE))
        if not BALANCED_FROM < change < BALANCED_TO:
            self.state, self.step = spectral + scaled / change, self.step * change
            self.anderson.forget()

    def _on_entries(self, aims: Array) -> Array:
        problem, limit = self.problem, self.problem.fit_limit

        def nearest(multiplier: float) -> Array:
            cost = problem.objective.plus(limit, multiplier)
            moves = (2 * cost.weights * (aims - cost.targets) + cost.slopes) / (2 * cost.weights + self.step)
            return np.clip(aims - moves, problem.lower, problem.upper)

        if limit:
            first = self.multipliers[0] or self.step / (peak(limit.weights) or 1.0)
            self.multipliers[0] = _root(lambda each: limit.of_entries(nearest(each)), first)
        return nearest(self.multipliers[0])

    def _on_spectrum(self, matrix: Array) -> Pair:
        problem, limit = self.problem, self.problem.size_limit
        if problem.symmetric:
            values, left = np.linalg.eigh(matrix)
            right, values = (
                left if problem.semidefinite else left * np.sign(values),
                values.clip(min=0.0) if problem.semidefinite else np.abs(values),
            )
        else:
            left, values, right = np.linalg.svd(matrix, full_matrices=False)
            right = right.T

        def shrunk(multiplier: float) -> tuple[Array, Array]:
            cost = problem.objective.plus(limit, multiplier)
            if problem.budget < len(values) and (cost.ridge or problem.largest < np.inf):
                first = self._price or self.step * peak(values) ** 2
                self._price = _root(lambda more: self._shrunk(values, cost, more)[1].sum() - problem.budget, first)
            return self._shrunk(values, cost, self._price)

        def excess(multiplier: float) -> float:
            assert limit is not None
            sizes, shares = shrunk(multiplier)
            squares = np.divide(sizes**2, shares, out=sizes**2, where=shares > 0)
            return float(limit.ridge * squares.sum() + limit.nuclear * sizes.sum() + limit.constant)

        if limit:
            self.multipliers[1] = _root(excess, self.multipliers[1] or self.step)
        sizes = shrunk(self.multipliers[1])[0]
        roots = np.sqrt(sizes[kept := sizes > 0])
        return left[:, kept] * roots, right[:, kept] * roots

    def _shrunk(self, values: Array, cost: Cost, surcharge: float) -> tuple[Array, Array]:
        """The singular values, and their shares. Up to a knee the cost is linear, and the share below 1."""
        price, largest, step = cost.price + surcharge, self.problem.largest, self.step
        knee = min(np.sqrt(price / cost.ridge) if cost.ridge else np.inf, largest)
        slope = cost.nuclear + (cost.ridge * knee + price / knee if 0 < knee < np.inf else 0.0)
        below = np.maximum(values - slope / step, 0.0)
        above = np.clip((step * values - cost.nuclear) / (step + 2 * cost.ridge), knee, largest)
        sizes = np.where(below <= knee, below, above)
        return sizes, np.minimum(sizes / max(knee, TINY), 1.0)


def _root(excess: Callable[[float], float], first: float) -> float:
    """The least multiplier at which a falling function is not positive."""
    from scipy.optimize import brentq

    if not excess(0.0) > 0:
        return 0.0
    for _ in range(MOST_DOUBLINGS):
        if excess(first := 2 * first) <= 0:
            return float(brentq(excess, 0.0, first, xtol=TINY, rtol=1e-13, disp=False))
    return 0.0


def interior_point(problem: Completion) -> Iterator[tuple[Array, float] | None]:
    """Steps toward a matrix in the bounds and well inside the cone. The last gives it, with its least eigenvalue."""
    on_diagonal = np.equal(*problem.coordinates)
    for room in ROOMS:
        shift = room * problem.scale * on_diagonal
        zero = Cost.zero(len(shift))
        solver = Splitting(replace(problem, objective=zero, lower=problem.lower - shift, upper=problem.upper - shift))
        for _ in range(INTERIOR_STEPS):
            solver.advance()
            yield None
        matrix = solver.factors[0] @ solver.factors[1].T + room * problem.scale * np.eye(problem.shape[0])
        matrix.ravel()[problem.places] = np.clip(solver.entries + shift, problem.lower, problem.upper)
        if (least := float(np.linalg.eigvalsh(matrix)[0])) > 0:
            yield matrix, least
            return
