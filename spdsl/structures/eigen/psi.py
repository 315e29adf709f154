"""El Ghaoui's relaxation psi, for S = A'A with columns a_i and `B_i = a_i a_i' - level I`.

psi is the maximum, over semidefinite X of trace 1, of the sum of the positive eigenvalues alpha_i of
`X^(1/2) B_i X^(1/2)`. Any such X also gives matrices `Y_i = y_i y_i'` above both `B_i` and 0, and so the bound

    lambda_max(sum Y_i) + budget * (level - penalty).

`sum Y_i` is the gradient too, so L-BFGS on a factor of X yields a bound at every step.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import EPS, LEAST_DIVISOR, Array
from spdsl.base.clock import NEVER, Deadline, TimeIsUp
from spdsl.structures.eigen.eigenpairs import ENTRY_SECONDS, EVERY_SECONDS, PRODUCT_SECONDS, begin
from spdsl.structures.eigen.quasi_newton import ascend

FIRST_MIX = 0.03  # the share of I / m in X, which keeps the objective smooth
LEAST_LEVEL = 1e-9  # of the largest variance; it keeps the poles of the alphas' equation off zero
NEWTON_PASSES, GRADIENT_PASSES = 3, 5  # over a matrix of the size of A
LEAST_EIGENVALUE = 1e-14  # of X, so that no pole of the alphas' equation lies at zero
LEAST_ENERGY = 1e-7  # of its first term: a smaller difference has lost too many digits to divide by
MOST_ALPHA_STEPS, ALPHA_ACCURACY = 50, 1e-7  # the bound holds for any alphas, so they need not be exact
MOST_LEVEL_STEPS, BUDGET_ACCURACY, LEVEL_ACCURACY = 60, 1e-6, 1e-9  # likewise for the level
NEAR_LEAST, DEEPEST_CUT = 1e3, 1e-2  # bisection is geometric, and tries the least level itself once within this ratio
STEP_OVERHEAD = 2000  # entries that a step's Python calls count as
LEAST_SCALE = 1e-3  # the gap is relative down to this value, and absolute below
FIRST_SPREAD = 0.01  # of the identity, added to the first factor: a singular one could never gain rank
LAST_MIX = 1e-3  # of the accuracy; a smaller share of the identity no longer shows in the gap
STEPS_PER_MIX = 400  # so that a stalled ascent gives way to the next mix
MIXING_DOMINATES = 1.5  # the gap over what mixing costs, at which more steps can gain little
MIX_FALL, IDLE_MIX_FALL = 10, 50  # the mix falls faster after a round that needed no step


@dataclass(frozen=True, eq=False)
class PsiProblem:
    root: Array  # A
    penalty: float
    budget: float | None  # None if only the penalty limits the count


@dataclass(frozen=True, eq=False)
class PsiDual:
    lifted: Array  # X
    level: float

    def bound(self, problem: PsiProblem) -> float:
        level = problem.penalty if problem.budget is None else max(self.level, problem.penalty)
        return _State(problem, self.lifted, level, search=False).bound()


@dataclass(frozen=True, eq=False)
class PsiSolution:
    bound: float
    certificate: PsiDual
    error: float


class _State:
    """Everything that one X gives, in its eigenbasis."""

    def __init__(self, problem: PsiProblem, lifted: Array, level: float, search: bool) -> None:
        self.problem, self.lifted = problem, lifted
        begin(
            2 * EVERY_SECONDS * len(lifted) ** 3 + (PRODUCT_SECONDS * len(lifted) + ENTRY_SECONDS) * problem.root.size
        )
        spectrum, self.basis = np.linalg.eigh(lifted)
        self.spectrum = np.maximum(spectrum, LEAST_EIGENVALUE)
        self.columns = self.basis.T @ problem.root
        self.lengths = np.einsum("ij,ij->j", problem.root, problem.root)
        self.weights = self.spectrum[:, None] * self.columns**2
        self.level = max(level, LEAST_LEVEL * self.lengths.max())
        self._solve_alphas(None)
        if search and problem.budget is not None:
            self._meet_budget(problem.budget)
        self.extra = (self.level - problem.penalty) * (
            problem.root.shape[1] if problem.budget is None else problem.budget
        )
        self.value = float(self.alphas.sum()) + self.extra

        begin((PRODUCT_SECONDS * len(lifted) + GRADIENT_PASSES * ENTRY_SECONDS) * problem.root.size)
        direction = self.spectrum[:, None] * self.columns * self.inverse
        along = np.einsum("ij,ij->j", direction, self.columns)
        energy = along**2 - self.level * np.einsum("ij,ij->j", direction, direction)
        sound = self.active & (energy > LEAST_ENERGY * along**2)
        root_energy = np.sqrt(np.where(sound, energy, 1.0))
        # Where that is unsafe, the positive part of B_i serves.
        plain = np.sqrt(np.maximum(1 - self.level / np.maximum(self.lengths, LEAST_DIVISOR), 0.0))
        own_share, common_share = np.where(sound, along / root_energy, plain), sound * self.level / root_energy
        self.factors = self.columns * own_share - direction * common_share
        self.gram = self.factors @ self.factors.T
        self.top = float(np.linalg.eigvalsh(self.gram)[-1])
        self.conditioning = np.where(sound, along**2 / root_energy**2, 1.0)

    def _solve_alphas(self, guess: Array | None) -> None:
        """Newton's method on the reciprocal of `sum_j weights_ij / (alpha_i + level d_j) = 1`, which is concave."""
        self.active = self.lengths > self.level
        poles = (self.level * self.spectrum)[:, None]
        least = np.maximum((np.cumsum(self.weights, axis=0) - poles).max(axis=0), 0.0)
        alphas = least if guess is None else np.maximum(guess, least)
        for _ in range(MOST_ALPHA_STEPS):
            begin(NEWTON_PASSES * ENTRY_SECONDS * self.weights.size)
            self.inverse = 1 / (alphas + poles)
            self.terms = self.weights * self.inverse
            total = self.terms.sum(axis=0)
            self.slope = np.einsum("ij,ij->j", self.terms, self.inverse) + LEAST_DIVISOR
            step = np.maximum(self.active * (total - 1) * total / self.slope, least - alphas)
            alphas = alphas + step
            if (np.abs(step) <= ALPHA_ACCURACY * (alphas + poles[0])).all():
                break
        self.alphas = alphas * self.active

    def _meet_budget(self, budget: float) -> None:
        """Find the level at which the traces `-d alpha_i / d level` add up to the budget."""
        low = least = max(self.problem.penalty, LEAST_LEVEL * self.lengths.max())
        high = max(low, float(self.lengths.max()))
        for _ in range(MOST_LEVEL_STEPS):
            second = self.terms * self.inverse
            traces = self.active * (self.spectrum @ second) / self.slope
            excess = traces.sum() - budget
            if (
                abs(excess) < BUDGET_ACCURACY
                or (excess < 0 and self.level <= least)
                or high - low < LEVEL_ACCURACY * high
            ):
                return
            low, high = (self.level, high) if excess > 0 else (low, self.level)
            bend = (
                2
                * (self.active / self.slope)
                @ np.einsum("ij,ij->j", second * self.inverse, (self.spectrum[:, None] - traces) ** 2)
            )
            level = self.level + excess / max(bend, LEAST_DIVISOR)
            if not low < level < high:
                level = (
                    least
                    if low == least and level <= low and high < NEAR_LEAST * least
                    else np.sqrt(max(low, DEEPEST_CUT * high) * high)
                )
            guess, self.level = self.alphas - traces * (level - self.level), float(level)
            self._solve_alphas(guess)

    def gradient(self) -> Array:
        return self.basis @ self.gram @ self.basis.T

    def bound(self) -> float:
        rounding = (
            16 * EPS * (self.conditioning @ np.einsum("ij,ij->j", self.factors, self.factors) + self.lengths.sum())
        )
        return float(self.top + rounding + self.extra)


def solve(
    problem: PsiProblem,
    start: Array,
    accuracy: float,
    deadline: Deadline = NEVER,
    settle: tuple[float, float] | None = None,
) -> PsiSolution:
    """From `start = A x` for a good x. `settle` is a looser accuracy, and the effort after which that will do."""
    looser, effort = settle or (accuracy, np.inf)
    side = len(problem.root)
    unit = start / (np.linalg.norm(start) or 1.0)
    scores = np.sort(np.square(unit @ problem.root))[::-1]
    level = problem.penalty
    if problem.budget is not None and problem.budget < len(scores):
        level = max(level, float(scores[max(0, int(problem.budget) - 1) : int(problem.budget) + 1].mean()))
    bound, lower, best = np.inf, -np.inf, PsiDual(np.eye(side) / side, level)
    with deadline.absorbing_interrupt(), suppress(TimeIsUp):
        for state in _states(problem, unit, level, accuracy):
            lower = max(lower, state.value)
            if (found := state.bound()) < bound:
                bound, best = found, PsiDual(state.lifted, state.level)
            effort -= problem.root.size + side**2 + STEP_OVERHEAD
            if bound - lower <= (accuracy if effort > 0 else looser) * max(lower, LEAST_SCALE) or deadline.passed:
                break
    if bound == np.inf and not deadline.interrupted:
        raise TimeIsUp
    return PsiSolution(bound, best, (bound - lower) / max(lower, LEAST_SCALE))


def _states(problem: PsiProblem, unit: Array, level: float, accuracy: float) -> Iterator[_State]:
    """The iterates, as the share of the identity in X falls."""
    side, mix, projector = len(unit), FIRST_MIX, np.outer(unit, unit)
    identity = np.eye(side) / side
    # The start itself is often optimal, and then one evaluation proves it.
    yield _State(problem, (1 - accuracy / 10) * projector + accuracy / 10 * identity, level, search=True)

    def evaluate(flat: Array) -> tuple[float, Array, _State]:
        nonlocal level
        square = flat.reshape(side, side)
        trace = flat @ flat
        state = _State(problem, (1 - mix) / trace * (square @ square.T) + mix * identity, level, search=True)
        level, image = state.level, (state.gradient() @ square).ravel()
        return state.value, 2 * (1 - mix) / trace * (image - flat * (flat @ image) / trace), state

    flat = (projector + FIRST_SPREAD * np.sqrt(identity)).ravel()
    while mix > LAST_MIX * accuracy:
        steps = 0
        for reached, state in ascend(evaluate, flat / np.linalg.norm(flat), steps=STEPS_PER_MIX):
            flat, steps = reached, steps + 1
            yield state
            # What mixing costs is known, so move on once it is most of the gap.
            gap, cost = state.top - state.alphas.sum(), mix * (state.top - state.gram.trace() / side)
            if gap < MIXING_DOMINATES * cost:
                break
        mix /= MIX_FALL if steps > 1 else IDLE_MIX_FALL
