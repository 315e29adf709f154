"""The dspca relaxation: maximise `tr(S X) - penalty ||X||_1` with `tr X = 1`, `||X||_1 <= budget` and X semidefinite.

Any symmetric U with entries of at most `level >= penalty` bounds it by

    lambda_max(S - U) + budget * (level - penalty).

U is found by ADMM on a working set of variables, and filled in elsewhere by a fixed rule.
"""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, is_definite, largest, peak
from spdsl.base.clock import NEVER, Deadline
from spdsl.base.threads import one_thread
from spdsl.engines.covariance import Covariance, null_basis, top_eigenpairs

MOST_COUPLED = 4000  # rows of S - U that are decomposed together
MOST_WORKING = 1500
MOST_STEPS = 20_000
UNIT_SECONDS = 8e-8  # of effort, which counts the working set's entries at each step
CHECK_EVERY = 10
MEMORY = 10  # of Anderson acceleration


@dataclass(frozen=True, eq=False)
class Problem:
    covariance: Covariance
    budget: float
    penalty: float
    orthogonal: Array | None = None  # orthonormal columns V, with V' X V = 0


@dataclass(frozen=True, eq=False)
class Certificate:
    """U on the working set, its level, and the vector that the rows outside the set are made to annihilate."""

    working: Array
    block: Array
    level: float
    vector: Array

    def top_level(self, problem: Problem) -> float:
        return max(self.level, problem.penalty, peak(self.block))

    def bound(self, problem: Problem) -> float:
        return _spectrum(problem, self, 1)[0]


@dataclass(frozen=True, eq=False)
class Outcome:
    bound: float
    certificate: Certificate
    working: Array
    lifted: Array  # X on the working set
    error: float  # how far the bound may be above the relaxation's optimum, relatively


def leading_vector(lifted: Array) -> Array:
    """Of a semidefinite X of trace 1, which more often than not has rank one."""
    if np.vdot(lifted, lifted) < 1 - 1e-12:
        return top_eigenpairs(lifted)[1][:, 0]
    row = lifted[np.argmax(np.diag(lifted))]
    return row / np.linalg.norm(row)


def _spectrum(
    problem: Problem, certificate: Certificate, count: int, deadline: Deadline = NEVER, hoped: float | None = None
) -> tuple[float, Array, Array, Array]:
    """The certificate's bound; and the rows of S - U that are coupled, with their top eigenvalues and vectors.

    If all the eigenvalues are below `hoped`, which one Cholesky factorisation shows, that stands in for them.
    """
    covariance, working = problem.covariance, certificate.working
    level = certificate.top_level(problem)
    if len(working) == 0 or (
        level == 0 and problem.orthogonal is None
    ):  # U is the penalty on the diagonal, 0 elsewhere
        return covariance.largest_eigenvalue - problem.penalty, working, np.zeros(0), np.zeros((0, 0))
    neighbours = covariance.neighbours_above(level, deadline)
    if (neighbours > level).sum() > MOST_COUPLED:
        level = float(np.sort(neighbours)[-MOST_COUPLED])
    coupled = neighbours > level
    if problem.orthogonal is not None:
        coupled |= problem.orthogonal.any(axis=1)
    coupled[working] = False
    index, inside = np.concatenate([working, np.flatnonzero(coupled)]), len(working)
    coupled[working] = True
    entries = covariance.block(index)
    remainder = entries - _filled(entries, certificate, level)
    if problem.orthogonal is not None:
        remainder = _projected(remainder, problem.orthogonal[index])
    if hoped is not None and is_definite(hoped * np.eye(len(index)) - remainder):
        values, vectors = np.array([hoped]), np.zeros((len(index), 1))
    else:
        values, vectors = top_eigenpairs(remainder, min(count, len(index)))
    top = max(float(values[0]), covariance.diagonal[~coupled].max(initial=-np.inf) - level)
    slack = covariance.rounding * (1 + inside * level / (peak(entries) or 1.0) / covariance.size)
    return top + slack + problem.budget * (level - problem.penalty), index, values, vectors


def _filled(entries: Array, certificate: Certificate, level: float) -> Array:
    """U where the working set comes first: S clipped, with the cross block moved to cancel `(S - U) x`."""
    inside, x = len(certificate.working), certificate.vector
    dual = np.clip(entries, -level, level)
    np.fill_diagonal(dual, level)
    cross, target = dual[inside:, :inside], entries[inside:, :inside] @ x
    for _ in range(6):
        excess = target - cross @ x
        free = np.sign(excess)[:, None] * np.sign(x) * cross < level
        cross += (excess / np.maximum(free @ x**2, 1e-9))[:, None] * x
        np.clip(cross, -level, level, out=cross)
    dual[:inside, inside:] = cross.T
    dual[:inside, :inside] = (certificate.block + certificate.block.T) / 2
    return dual


def _projected(matrix: Array, columns: Array) -> Array:
    """The matrix on the complement of orthonormal columns, with their own eigenvalues put out of the way."""
    image = matrix @ columns
    half = image - columns @ (columns.T @ image - np.abs(matrix).sum(axis=1).max() * np.eye(columns.shape[1])) / 2
    return matrix - half @ columns.T - columns @ half.T


def solve(
    problem: Problem,
    start: Array,
    accuracy: float,
    deadline: Deadline = NEVER,
    settle: tuple[float, float] | None = None,
) -> Outcome:
    """From a good sparse vector. `settle` is a looser accuracy, and the effort after which that will do."""
    looser, effort = settle or (accuracy, np.inf)
    covariance = problem.covariance
    vector, level = _rank_one(problem, start, max(accuracy / 10, 1e-7))
    working = np.flatnonzero(vector)
    if covariance.size <= 30:
        working = np.arange(covariance.size)
    elif problem.orthogonal is not None:
        working = np.union1d(
            working, largest(np.abs(problem.orthogonal).max(axis=1), 2 * problem.orthogonal.shape[1] + 10)
        )
    working = working[largest(np.abs(vector[working]), MOST_WORKING)]
    x = vector[working]
    lifted, dual = np.outer(x, x), np.clip(covariance.block(working), -level, level)
    dual = np.where(lifted != 0, level * np.sign(lifted), dual)
    admm = _Admm(problem, working, lifted, dual, step=max(level, 1e-3) * max(1.0, np.abs(x).sum() ** 2))
    best, bound, tolerance = Certificate(working[:0], np.zeros((0, 0)), 0.0, np.zeros(0)), np.inf, max(accuracy, 3e-3)
    while True:
        with one_thread(len(admm.working) > 30), deadline.absorbing_interrupt():
            effort -= admm.run(tolerance, deadline, effort)
        certificate = admm.certificate()
        hoped = admm.upper - problem.budget * (certificate.level - problem.penalty) + min(0.1 * accuracy, 1e-8)
        found, index, values, vectors = _spectrum(problem, certificate, 4, deadline, hoped)
        if found < bound:
            best, bound = certificate, found
        scale = max(abs(admm.lower), 1e-2)
        if effort <= 0:
            accuracy, tolerance, effort = looser, max(tolerance, 0.7 * looser), np.inf
        if bound - admm.lower <= accuracy * scale or deadline.passed:
            break
        inside = len(admm.working)
        excess = found - admm.upper
        if excess > max(0.3 * accuracy * scale, 0.5 * (admm.upper - admm.lower)):
            if (
                inside >= MOST_WORKING
                or len(values) == 0
                or not (grown := _grown(problem, admm, certificate, index, values, vectors))
            ):
                break
            effort -= len(index) ** 2
            admm, tolerance = grown, max(0.7 * accuracy, min(tolerance, 0.1 * excess / scale))
        elif tolerance <= 0.2 * accuracy or admm.steps > MOST_STEPS:
            break
        else:
            tolerance = max(min(0.7 * accuracy, 0.5 * tolerance), 0.03 * tolerance)
    if bound - admm.lower > accuracy * scale and (plain := covariance.largest_eigenvalue - problem.penalty) < bound:
        best, bound = Certificate(working[:0], np.zeros((0, 0)), 0.0, np.zeros(0)), plain
    return Outcome(bound, best, admm.working, admm.lifted, (bound - admm.lower) / scale)


def _grown(
    problem: Problem, admm: "_Admm", certificate: Certificate, index: Array, values: Array, vectors: Array
) -> "_Admm | None":
    """ADMM on a larger set, joined by the variables that carry the eigenvalues of S - U that are too large."""
    inside, covariance, level = len(admm.working), problem.covariance, certificate.level
    own = admm.upper - problem.budget * (level - problem.penalty)
    blame = np.square(vectors[inside:]) @ np.maximum(values - own, 0.0)
    count = min(max(12, inside // 2), int((blame > 1e-3 * blame.max(initial=0.0)).sum()))
    joining = index[inside + largest(blame, count)]
    loners = np.setdiff1d(np.flatnonzero(covariance.diagonal - level > own), index)
    working = np.concatenate([admm.working, joining, loners[largest(covariance.diagonal[loners], 12)]])
    if len(working) == inside:
        return None
    lifted = np.zeros((len(working), len(working)))
    lifted[:inside, :inside] = admm.lifted
    return _Admm(
        problem, working, lifted, _filled(covariance.block(working), certificate, level), admm.step, admm.lower
    )


def _rank_one(problem: Problem, start: Array, accuracy: float) -> tuple[Array, float]:
    """A stationary X = x x', by soft-thresholded power steps; and its level. Often it is the optimum."""
    x, level = start, problem.penalty
    if problem.orthogonal is not None:
        return x, max(level, 0.1 * peak(problem.covariance.diagonal))
    for _ in range(40):
        image = problem.covariance.times(x[None])[0]
        sizes, weight = np.abs(image), np.abs(x).sum()
        cut = max(problem.penalty * weight, _ratio_threshold(sizes, problem.budget))
        shrunk = np.sign(image) * np.maximum(sizes - cut, 0.0)
        if not shrunk.any():
            return x, max(level, peak(image) / weight)
        previous, x, level = x, shrunk / np.linalg.norm(shrunk), cut / weight
        if peak(x - previous) < accuracy:
            break
    return x, level


def _ratio_threshold(sizes: Array, budget: float) -> float:
    """The least soft threshold that leaves `||.||_1^2 <= budget ||.||_2^2`."""
    falling = np.append(np.sort(sizes)[::-1], 0.0)
    counts, sums, squares = np.arange(1, len(falling)), np.cumsum(falling[:-1]), np.cumsum(falling[:-1] ** 2)
    cuts = falling[1:]
    over = (sums - counts * cuts) ** 2 > budget * (squares - 2 * cuts * sums + counts * cuts**2)
    over &= counts > budget
    if not over.any():
        return 0.0
    at = int(over.argmax())
    mean, count = sums[at] / counts[at], counts[at]
    return float(mean - np.sqrt(budget * max(squares[at] / count - mean**2, 0.0) / (count - budget)))


class _Admm:
    """Douglas-Rachford steps on `state = Z + U / step`, with Anderson acceleration."""

    def __init__(
        self, problem: Problem, working: Array, lifted: Array, dual: Array, step: float, lower: float = -np.inf
    ) -> None:
        self.problem, self.working, self.step = problem, working, step
        self.entries = problem.covariance.block(working)
        self.basis = None if problem.orthogonal is None else null_basis(problem.orthogonal[working])
        self.state, self.lifted, self.sparse = lifted + dual / step, lifted, lifted
        self.dual, self.lower, self.upper = dual, lower, np.inf
        self.rank, self.cut, self.steps = 1, 0.0, 0
        self._measure(dual)

    def certificate(self) -> Certificate:
        return Certificate(
            self.working, self.dual, max(peak(self.dual), self.problem.penalty), leading_vector(self.lifted)
        )

    def run(self, tolerance: float, deadline: Deadline, effort: float) -> float:
        """Step until the bounds on the working set meet. Returns the effort spent."""
        size, steps = self.state.size, 0
        moves, changes, gram = np.zeros((MEMORY, size)), np.zeros((MEMORY, size)), np.zeros((MEMORY, MEMORY))
        stored, last = 0, None
        while (
            self.upper - self.lower > tolerance * max(abs(self.lower), 1e-2)
            and steps * (size + 1000) < effort
            and self.steps <= MOST_STEPS
            and not deadline.passed
        ):
            steps, self.steps = steps + 1, self.steps + 1
            scaled = self._clipped(self.state)
            self.sparse = self.state - scaled
            self.lifted = self._on_spectraplex(self.sparse - scaled + self.entries / self.step)
            residual, image = (self.lifted - self.sparse).ravel(), (self.lifted + scaled).ravel()
            length = residual @ residual
            if steps % CHECK_EVERY == 0:
                self._measure(self.step * scaled)
                if steps % (3 * CHECK_EVERY) == 0 and self._rebalance(scaled):
                    stored, last = 0, None
                    continue
            if last is not None and stored and length > 4 * last[2]:  # the extrapolation went astray
                self.state, stored, last = last[1].reshape(self.state.shape), 0, None
                continue
            state = image
            if last is not None:
                slot, stored = stored % MEMORY, stored + 1
                changes[slot], moves[slot] = residual - last[0], image - last[1]
                used = min(stored, MEMORY)
                gram[slot, :used] = gram[:used, slot] = changes[:used] @ changes[slot]
                damped = gram[:used, :used] + (1e-8 * gram[:used, :used].trace() + 1e-4 * length + 1e-300) * np.eye(
                    used
                )
                state = image - np.linalg.solve(damped, changes[:used] @ residual) @ moves[:used]
            self.state, last = state.reshape(self.state.shape), (residual, image, length)
        return steps * (size + 1000.0)

    def _rebalance(self, scaled: Array) -> bool:
        """Keep X and U / step about equally large. Returns whether the step changed."""
        change = float(np.clip(1.5 * np.linalg.norm(scaled) / np.linalg.norm(self.lifted), 0.25, 4.0))
        if 0.5 < change < 2 or not scaled.any():
            return False
        self.state, self.cut, self.step = self.sparse + scaled / change, self.cut / change, self.step * change
        return True

    def _clipped(self, state: Array) -> Array:
        """U / step: what soft thresholding takes off, at the penalty or as much more as the budget demands."""
        sizes, least = np.abs(state).ravel(), self.problem.penalty / self.step
        cut = max(self.cut, least)
        # Newton's method on a convex piecewise linear function: after the first step it only rises.
        for step in range(100):
            above = sizes[sizes > cut]
            previous, cut = cut, max(least, (above.sum() - self.problem.budget) / len(above)) if len(above) else least
            if cut == previous or (step and cut < previous):
                break
        self.cut = cut
        return np.clip(state, -cut, cut)

    def _on_spectraplex(self, matrix: Array) -> Array:
        inner = matrix if self.basis is None else self.basis.T @ matrix @ self.basis
        count = self.rank + 1
        while True:
            values, vectors = top_eigenpairs(inner, min(count, len(inner)))
            shift = ((np.cumsum(values) - 1) / np.arange(1, len(values) + 1)).max()
            if values[-1] <= shift or len(values) == len(inner):
                break
            count *= 3
        self.rank = int((values > shift).sum())
        factor = vectors[:, : self.rank] * np.sqrt(values[: self.rank] - shift)
        factor = factor if self.basis is None else self.basis @ factor
        return factor @ factor.T

    def _measure(self, dual: Array) -> None:
        problem, remainder = self.problem, self.entries - dual
        inner = remainder if self.basis is None else self.basis.T @ remainder @ self.basis
        upper = top_eigenpairs(inner)[0][0] + problem.budget * max(0.0, peak(dual) - problem.penalty)
        if upper < self.upper:
            self.dual, self.upper = dual, float(upper)
        # Shrinking what is off the diagonal brings X within the budget.
        total, on_diagonal = np.abs(self.lifted).sum(), np.diag(self.entries) @ np.diag(self.lifted)
        share = (problem.budget - 1) / (total - 1) if total > max(problem.budget, 1 + 1e-12) else 1.0
        value = on_diagonal + share * (np.vdot(self.entries, self.lifted) - on_diagonal)
        if self.lifted.trace() > 0.5:
            self.lower = max(self.lower, float(value - problem.penalty * min(total, problem.budget)))
