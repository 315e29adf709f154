"""Local descent on X = U V', at a cost that follows the listed entries times the rank.

Alternating least squares is quickest while it gains fast. Where it crawls, damped Gauss-Newton steps take over, with
the longer factor solved for exactly after each (variable projection), which finds good minima from far more starts.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from spdsl.base.arrays import EPS, TINY, Array, Matrix, dense, peak
from spdsl.base.clock import Deadline
from spdsl.structures.low_rank.problem import Completion, Cost

FLOOR = 1e-10  # of a typical row's curvature; it keeps a row with too few entries solvable
# Levenberg and Marquardt: damping falls after a good step, and rises faster after a bad one.
FIRST_DAMPING, MOST_DAMPING, LESS, MORE = 1e-2, 1e6, 5.0, 8.0
SLIGHT_DAMPING = 1e-4  # above this, a step may promise little only because it is held back
CRAWLING = 0.6  # a sweep that gains this share of what the last one did is too slow to go on with
MOST_SWEEPS, PATIENT_SWEEPS, MOST_STEPS, MOST_INNER_STEPS = 40, 300, 150, 60  # guards against a stall
INNER_TOLERANCE = 0.05  # of the gradient, for conjugate gradients
MOST_IN_BLOCKS, WIDEST_BLOCK = 2e7, 40  # numbers in the rows' Gram matrices, and their side; then diagonals serve
MOST_DECOMPOSED = 5e7  # entries times the shorter side; a larger matrix's leading vectors come from Lanczos
LANCZOS_TOLERANCE, POWER_STEPS = 1e-3, 5  # both give only a start, so they may be rough
WORTH_A_COLUMN = 1e-7  # relative: how far a singular value of the slopes must pass the nuclear norm's weight
CLEAR_DROP = 2.0  # the ratio of two columns' gains that tells a signal from the sampling's noise
EIGEN_EFFORT = 3e-10  # for each cube of the side
NOISE = 4 * EPS  # of an entry, from rebalancing the factors
VANISHED = 1e-9  # of the largest singular value
CALL_EFFORT, SPARSE_EFFORT, DENSE_EFFORT = 7e-6, 6e-10, 5e-11  # for a product; for each entry and column in one

Pair = tuple[Array, Array]


def balanced(left: Array, right: Array, symmetric: bool = False) -> Pair:
    """The same product as `P sqrt(s)` and `Q sqrt(s)`, for its singular values s and vectors P and Q."""
    basis, triangle = np.linalg.qr(left)
    if symmetric:
        values, vectors = np.linalg.eigh(triangle @ (right.T @ basis))
        order = np.argsort(-np.abs(values))
        left = basis @ (vectors[:, order] * np.sqrt(np.abs(values[order])))
        return left, left * np.sign(values[order])
    other_basis, other_triangle = np.linalg.qr(right)
    first, values, second = np.linalg.svd(triangle @ other_triangle.T)
    return basis @ (first * np.sqrt(values)), other_basis @ (second.T * np.sqrt(values))


def before_a_drop(gains: Array) -> int:
    """How many of these falling gains come before a clear drop; 0 if there is none."""
    drops = gains[:-1] / gains[1:]
    return int(np.argmax(drops)) + 1 if peak(drops) > CLEAR_DROP else 0


@cache
def _pairs(rank: int) -> tuple[Array, Array, Array]:
    """The pairs of columns, each once; and where each entry of a Gram matrix is among them."""
    first, second = np.triu_indices(rank)
    packed = np.empty((rank, rank), np.intp)
    packed[first, second] = packed[second, first] = np.arange(len(first))
    return first, second, packed


@dataclass(frozen=True, eq=False)
class FactorIterate:
    """Balanced factors, and the loss there."""

    factors: Pair
    entries: Array
    value: float
    slopes: Array  # of the loss, in each listed entry
    excess: Array  # beyond the bounds

    @cached_property
    def spectrum(self) -> Array:
        return np.einsum("ij,ij->j", self.factors[0], self.factors[0])

    @property
    def rank(self) -> int:
        return self.factors[0].shape[1]


@dataclass(eq=False)
class Meter:
    deadline: Deadline
    effort: float = 0.0
    steps: int = 0  # of Gauss-Newton, in the longest descent

    def taken(self) -> float:
        """The effort since this was last asked."""
        effort, self.effort = self.effort, 0.0
        return effort


class FactorDescent:
    """On a cost, plus `stiffness` times the squared distance of the entries, moved by `shifts`, from their bounds."""

    def __init__(
        self, problem: Completion, cost: Cost, meter: Meter, stiffness: float = 0.0, shifts: Array | float = 0.0
    ) -> None:
        self.problem, self.cost, self.meter, self.stiffness, self.shifts = problem, cost, meter, stiffness, shifts
        self.long = int(problem.shape[0] < problem.shape[1])  # the side that is solved for exactly
        self._held = (problem.lower == problem.upper) & (stiffness > 0)
        is_limited = np.isfinite(problem.lower) | np.isfinite(problem.upper)
        self._switches = stiffness > 0 and bool((is_limited & ~self._held).any())  # the penalty is on at only some
        self._steady = 2 * cost.weights + 2 * stiffness * self._held
        self.typical = float(self._steady.sum() / problem.size + 2 * cost.ridge) or stiffness or 1.0

    def spend(self, columns: float, products: int = 1) -> None:
        if self.problem.is_dense:
            each = DENSE_EFFORT * self.problem.size * (columns + 15)
        else:
            each = SPARSE_EFFORT * len(self.problem.places) * (columns + 2)
        self.meter.effort += products * (CALL_EFFORT + each)

    def at(self, left: Array, right: Array) -> FactorIterate:
        return self.at_balanced(*balanced(left, right, self.problem.symmetric))

    def at_balanced(self, left: Array, right: Array) -> FactorIterate:
        problem, cost = self.problem, self.cost
        right = left if problem.semidefinite else right
        self.spend(left.shape[1], 4)
        self.meter.effort += 10 * CALL_EFFORT
        entries = problem.sampled(left, right)
        value = cost.of_entries(entries) - cost.constant + cost.of_spectrum(np.einsum("ij,ij->j", left, left))
        slopes, excess = 2 * cost.weights * (entries - cost.targets) + cost.slopes, entries[:0]
        if self.stiffness:
            excess = (moved := entries + self.shifts) - np.clip(moved, problem.lower, problem.upper)
            value, slopes = value + self.stiffness * float(excess @ excess), slopes + 2 * self.stiffness * excess
        return FactorIterate((left, right), entries, value, slopes, excess)

    def empty(self) -> FactorIterate:
        return self.at(*(np.zeros((side, 0)) for side in self.problem.shape))

    def _curvatures(self, at: FactorIterate) -> Array:
        return self._steady + 2 * self.stiffness * ((at.excess != 0) & ~self._held) if self._switches else self._steady

    @cached_property
    def _steady_matrix(self) -> Matrix:
        return self.problem.matrix(self._steady)

    def _gradient(self, at: FactorIterate, side: int, slopes: Matrix) -> Array:
        self.spend(at.rank)
        shrinking = 2 * self.cost.ridge * at.spectrum + self.cost.nuclear
        return (slopes.T if side else slopes) @ at.factors[1 - side] + at.factors[side] * shrinking

    def _metric(self, at: FactorIterate) -> Array:
        """About the curvature in each column of a factor, for a typical row."""
        return self.typical * (at.spectrum + FLOOR * at.spectrum.max() + TINY**0.25)

    def _row_solver(
        self, at: FactorIterate, side: int, added: Array, repeated: bool = False
    ) -> Callable[[Array], Array]:
        """For each row of one factor, with its own curvature matrix plus this diagonal."""
        other, rank = at.factors[1 - side], at.rank
        weights = self.problem.matrix(self._curvatures(at)) if self._switches else self._steady_matrix
        weights, added = weights.T if side else weights, added + 2 * self.cost.ridge * at.spectrum + self.cost.nuclear
        if not self._has_blocks(at):
            self.spend(rank)
            diagonal = weights @ other**2 + added
            return lambda rows: rows / diagonal
        first, second, packed = _pairs(rank)
        grams = (weights @ (other[:, first] * other[:, second]))[:, packed]
        grams[:, np.arange(rank), np.arange(rank)] = grams.diagonal(0, 1, 2) * (1 + 64 * EPS) + added
        self.spend(len(first))
        # Effort: a small factorisation for each row.
        self.meter.effort += 4 * CALL_EFFORT + len(grams) * (2e-7 + 1.5e-8 * rank**2) * (1 + 2 * repeated)
        if not repeated:
            return lambda rows: np.linalg.solve(grams, rows[:, :, None])[:, :, 0]
        inverses = np.linalg.inv(grams)
        return lambda rows: np.einsum("ijk,ik->ij", inverses, rows)

    def _has_blocks(self, at: FactorIterate) -> bool:
        return at.rank <= WIDEST_BLOCK and sum(self.problem.shape) * at.rank**2 <= MOST_IN_BLOCKS

    def refitted(self, at: FactorIterate, side: int, shortest: bool = False) -> FactorIterate:
        """With the best rows for one factor. Where the entries leave one open, it moves least, or is `shortest`."""
        floor, factors = FLOOR * self._metric(at), list(at.factors)
        gradient = self._gradient(at, side, self.problem.matrix(at.slopes)) + shortest * floor * factors[side]
        factors[side] = factors[side] - self._row_solver(at, side, floor)(gradient)
        return self.at(*factors) if np.isfinite(factors[side]).all() else at

    def _least_gain(self, at: FactorIterate, tolerance: float) -> float:
        """A share of the value, or what rounding leaves of an exact fit."""
        squares = at.entries**2
        return tolerance * abs(at.value) + NOISE**2 * float(self._curvatures(at) @ (squares + squares.mean()))

    def minimised(self, at: FactorIterate, tolerance: float, patient: bool = False) -> FactorIterate:
        """Until a step gains less than this share of the value. If `patient`, it alternates long after that crawls."""
        gain, alternates = (
            np.inf,
            at.rank > 0 and self._has_blocks(at) and not (self.problem.symmetric or self._switches),
        )
        for _ in range((PATIENT_SWEEPS if patient else MOST_SWEEPS) * alternates):
            if self.meter.deadline.passed:
                break
            before, at = at, self.refitted(self.refitted(at, 0, shortest=True), 1, shortest=True)
            earlier, gain = gain, before.value - at.value
            if gain <= self._least_gain(at, tolerance) or (gain > CRAWLING * earlier and not patient):
                at = at if gain >= 0 else before
                break
        return self.stepped(at, tolerance)

    def stepped(self, at: FactorIterate, tolerance: float) -> FactorIterate:
        damping = FIRST_DAMPING
        for step in range(MOST_STEPS):
            self.meter.steps = max(self.meter.steps, step)
            if self.meter.deadline.passed or damping > MOST_DAMPING or at.rank == 0:
                break
            moves, expected = self._step(at, damping)
            if not self._least_gain(at, tolerance * min(1.0, SLIGHT_DAMPING / damping)) < expected < np.inf:
                break
            trial = self.at(at.factors[0] + moves[0], at.factors[1] + moves[1])
            if self._has_blocks(at) and not self.problem.symmetric and np.isfinite(trial.value):
                trial = min(trial, self.refitted(trial, self.long), key=lambda each: each.value)
            if not trial.value < at.value:
                damping *= MORE
                continue
            at, damping = trial, max(damping / LESS, FLOOR)
        return at

    def _step(self, at: FactorIterate, damping: float) -> tuple[Pair, float]:
        """By conjugate gradients, with each row's own curvature as the preconditioner; and its promised gain."""
        problem, cost, (left, right) = self.problem, self.cost, at.factors
        slopes, curvatures, metric = problem.matrix(at.slopes), self._curvatures(at), self._metric(at)
        sides, signs = ((0,), np.sign(np.einsum("ij,ij->j", left, right))) if problem.symmetric else ((0, 1), 1.0)
        is_solved_for = [
            side == self.long and self._has_blocks(at) and not problem.symmetric and not self._switches
            for side in sides
        ]
        added = [metric * (FLOOR if is_solved_for[side] else damping) for side in sides]
        solvers = [self._row_solver(at, side, added[side], repeated=True) for side in sides]
        # Gauss-Newton leaves out the residuals' own curvature, but a penalty on the size is balanced by just that.
        is_newton = bool(cost.on_size or cost.slopes.any() or (self.stiffness and cost.on_entries))

        def split(stacked: Array) -> Pair:
            return (stacked, stacked * signs) if problem.symmetric else (stacked[: len(left)], stacked[len(left) :])

        def times(stacked: Array) -> Array:
            moves = split(stacked)
            self.spend(at.rank, 4 + 2 * is_newton)
            slope_changes = problem.matrix(
                curvatures * problem.sampled(np.hstack([moves[0], left]), np.hstack([right, moves[1]]))
            )
            images = []
            for side in sides:
                own, other, across = at.factors[side], at.factors[1 - side], moves[1 - side]
                image = (slope_changes.T if side else slope_changes) @ other
                image += moves[side] * (added[side] + 2 * cost.ridge * at.spectrum + cost.nuclear)
                turn = across.T @ other
                if is_newton:
                    image, turn = image + (slopes.T if side else slopes) @ across, turn + turn.T
                images.append(image + 2 * cost.ridge * own @ turn)
            return np.vstack(images)

        gradient = np.vstack([self._gradient(at, side, slopes) for side in sides])
        step = _conjugate_gradients(
            times, lambda rows: np.vstack([solvers[side](split(rows)[side]) for side in sides]), -gradient, self.meter
        )
        return split(step), -float(np.vdot(gradient, step)) / 2

    def directions(self, at: FactorIterate, count: int) -> tuple[Array, Array, Array]:
        """Up to `count` columns for each factor, along which the loss falls fastest; and what each would gain."""
        problem, cost, count = self.problem, self.cost, min(count, min(self.problem.shape) - at.rank)
        if count <= 0 or not at.slopes.any() or not np.isfinite(at.value):
            return at.factors[0][:, :0], at.factors[1][:, :0], np.zeros(0)
        unit, used = peak(at.slopes), np.linalg.qr(at.factors[0])[0]
        least = cost.nuclear / unit * (1 + WORTH_A_COLUMN)
        left, values, right = _leading(problem, problem.matrix(at.slopes / -unit), used, count, least, self.meter)
        kept = values > least + VANISHED * peak(values)
        left, rates, right = left[:, kept], values[kept] * unit - cost.nuclear, right[:, kept]
        bends = np.einsum("ij,ij->j", problem.matrix(self._curvatures(at)) @ right**2, left**2) + 2 * cost.ridge
        sizes = rates / np.maximum(bends, self.typical / 100)
        return left * np.sqrt(sizes), right * np.sqrt(sizes), sizes * rates / 2

    def joined(self, at: FactorIterate, left: Array, right: Array) -> FactorIterate:
        return self.at(np.hstack([at.factors[0], left]), np.hstack([at.factors[1], right])) if left.size else at

    def widened(self, at: FactorIterate, count: int) -> FactorIterate:
        return self.joined(at, *self.directions(at, count)[:2])

    def narrowed(self, at: FactorIterate, rank: int | None = None) -> FactorIterate:
        """With only its leading columns; by default, those that have not vanished."""
        rank = int((at.spectrum > VANISHED * at.spectrum.max(initial=0.0)).sum()) if rank is None else rank
        return at if rank >= at.rank else self.at(at.factors[0][:, :rank], at.factors[1][:, :rank])


def _conjugate_gradients(
    times: Callable[[Array], Array], solve: Callable[[Array], Array], wanted: Array, meter: Meter
) -> Array:
    """Steihaug's: it stops at a direction that does not curve upward, which SciPy's cannot."""
    step, residual, direction = np.zeros(wanted.shape), wanted, solve(wanted)
    first = size = float(np.vdot(residual, direction))
    for count in range(MOST_INNER_STEPS):
        if not size > INNER_TOLERANCE**2 * first or meter.deadline.passed:
            break
        image = times(direction)
        if not (bend := float(np.vdot(direction, image))) > 0:
            return step if count else direction
        step, residual = step + size / bend * direction, residual - size / bend * image
        earlier, size = size, float(np.vdot(residual, smoothed := solve(residual)))
        direction = smoothed + size / earlier * direction
    return step


def _leading(
    problem: Completion, matrix: Matrix, used: Array, count: int, least: float, meter: Meter
) -> tuple[Array, Array, Array]:
    """The leading singular triplets outside the span of the `used` columns. It may leave out those below `least`."""

    def outside(columns: Array) -> Array:
        return columns - used @ (used.T @ columns)

    side = min(problem.shape)
    if problem.symmetric:
        meter.effort += EIGEN_EFFORT * side**3
        values, vectors = np.linalg.eigh(outside(outside(dense(matrix)).T))
        sizes = values if problem.semidefinite else np.abs(values)
        best = np.argsort(-sizes)[:count]
        return vectors[:, best], sizes[best], vectors[:, best] * np.sign(values[best])
    if problem.size * side <= MOST_DECOMPOSED or 4 * count > side:
        rest = outside(dense(matrix))
        squares = rest.T @ rest if side == rest.shape[1] else rest @ rest.T
        with suppress(np.linalg.LinAlgError):  # this shows that all are below, in a tenth of the time
            np.linalg.cholesky(least * least * np.eye(side) - squares)
            return used[:, :0], np.zeros(0), rest[:0].T
        right = _by_power_steps(squares, count, least * least) if least and not used.size else None
        if right is None:
            meter.effort += EIGEN_EFFORT * problem.size * side
            right = np.linalg.eigh(squares)[1]
        right = right if side == rest.shape[1] else rest.T @ right[:, -count:]
    else:
        from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

        width = problem.shape[1]
        gram = LinearOperator((width, width), lambda vector: matrix.T @ outside(matrix @ vector), dtype=float)
        try:
            right = eigsh(gram, count, tol=LANCZOS_TOLERANCE, v0=np.cos(np.arange(width)))[1]
        except ArpackError:  # as when nothing is left outside; a rough guess then does no harm
            right = gram @ np.random.default_rng(0).standard_normal((width, count))
        # Effort: Lanczos's usual number of products.
        meter.effort += (60 + 6 * count) * (4 * CALL_EFFORT + 3 * SPARSE_EFFORT * len(problem.places))
    right = np.linalg.qr(right[:, : -count - 1 : -1])[0]
    left, values, turn = np.linalg.svd(outside(matrix @ right), full_matrices=False)
    return left, values, right @ turn.T


def _by_power_steps(squares: Array, count: int, level: float) -> Array | None:
    """A rough basis of the leading eigenvectors, by power steps; None unless it shows a value above the level."""
    basis = np.random.default_rng(0).standard_normal((len(squares), count))
    for _ in range(POWER_STEPS):
        basis = np.linalg.qr(squares @ basis)[0]
    return basis if basis[:, 0] @ squares @ basis[:, 0] > level else None
