"""The dspca relaxation on a working set of variables, by ADMM."""

import numpy as np

from spdsl.base.anderson import Anderson
from spdsl.base.arrays import Array, null_basis, peak
from spdsl.base.clock import Deadline
from spdsl.structures.eigen.dspca_dual import DspcaDual, DspcaProblem, top_or_hoped
from spdsl.structures.eigen.eigenpairs import every_eigenpair, top_eigenpairs

MOST_STEPS = 20_000  # a guard against a stall; the bound holds wherever it stops
CHECK_EVERY = 10  # steps; measuring the gap costs a decomposition of its own
ROUGH = 1e-5  # the finest tolerance that single precision serves
MEMORY = 10  # of Anderson acceleration
LEAST_SCALE = 1e-2  # the gap is relative down to this value, and absolute below
STEP_OVERHEAD = 1000  # entries that a step's Python calls count as
BALANCE = 1.5  # the size of X over that of U / step, at which the step is left as it is
MOST_CUT_STEPS = 100  # a guard against rounding: Newton's method on a piecewise linear function ends by itself
FEW_EIGENPAIRS = 5  # the side over the number wanted, above which a partial decomposition is quicker
TRACE_ROUNDING = 1e-12  # a norm of X that is this near its trace is taken to equal it


def leading_vector(lifted: Array) -> Array:
    """Of a semidefinite X of trace 1, which more often than not has rank one."""
    if np.vdot(lifted, lifted) < 1 - TRACE_ROUNDING:
        return top_eigenpairs(lifted)[1][:, 0]
    row = lifted[np.argmax(np.diag(lifted))]
    return row / np.linalg.norm(row)


class Admm:
    """Douglas-Rachford steps on `state = Z + U / step`, with Anderson acceleration."""

    def __init__(
        self,
        problem: DspcaProblem,
        working: Array,
        lifted: Array,
        dual: Array,
        step: float,
        lower: float = -np.inf,
        slack: float = 0.0,
    ) -> None:
        """With `slack`, the start is first tested for being that close to the optimum."""
        self.problem, self.working, self.step = problem, working, step
        self.entries = problem.covariance.block(working)
        self.basis = None if problem.orthogonal is None else null_basis(problem.orthogonal[working])
        self.state, self.lifted, self.sparse = lifted + dual / step, lifted, lifted
        self.dual, self.lower, self.upper = dual, lower, np.inf
        self.rank, self.cut, self.steps = 1, 0.0, 0
        self._measure(dual, hoped=np.vdot(self.entries - dual, lifted) + slack if slack else None)

    def certificate(self) -> DspcaDual:
        return DspcaDual(
            self.working, self.dual, max(peak(self.dual), self.problem.penalty), leading_vector(self.lifted)
        )

    def run(self, tolerance: float, deadline: Deadline, effort: float) -> float:
        """Step until the bounds on the working set meet. Returns the effort spent."""
        size, steps = self.state.size, 0
        anderson = Anderson(size, MEMORY)
        while (
            self.upper - self.lower > tolerance * max(abs(self.lower), LEAST_SCALE)
            and steps * (size + STEP_OVERHEAD) < effort
            and self.steps <= MOST_STEPS
            and not deadline.passed
        ):
            steps, self.steps = steps + 1, self.steps + 1
            scaled = self._clipped(self.state)
            self.sparse = self.state - scaled
            self.lifted = self._on_spectraplex(self.sparse - scaled + self.entries / self.step, tolerance > ROUGH)
            if steps % CHECK_EVERY == 0:
                self._measure(self.step * scaled)
                if steps % (3 * CHECK_EVERY) == 0 and self._rebalance(scaled):
                    anderson.forget()
                    continue
            self.state = anderson.next(self.lifted - self.sparse, self.lifted + scaled)
        return float(steps * (size + STEP_OVERHEAD))

    def _rebalance(self, scaled: Array) -> bool:
        """Keep X and U / step about equally large. Returns whether the step changed."""
        change = float(np.clip(BALANCE * np.linalg.norm(scaled) / np.linalg.norm(self.lifted), 0.25, 4.0))
        if 0.5 < change < 2 or not scaled.any():
            return False
        self.state, self.cut, self.step = self.sparse + scaled / change, self.cut / change, self.step * change
        return True

    def _clipped(self, state: Array) -> Array:
        """U / step: what soft thresholding takes off, at the penalty or as much more as the budget demands."""
        sizes, least = np.abs(state).ravel(), self.problem.penalty / self.step
        cut = max(self.cut, least)
        # Newton's method on a convex piecewise linear function: after the first step it only rises.
        for step in range(MOST_CUT_STEPS):
            above = sizes > cut
            count, previous = np.count_nonzero(above), cut
            cut = max(least, (sizes @ above - self.problem.budget) / count) if count else least
            if cut == previous or (step and cut < previous):
                break
        self.cut = cut
        return np.clip(state, -cut, cut)

    def _on_spectraplex(self, matrix: Array, rough: bool) -> Array:
        inner = matrix if self.basis is None else self.basis.T @ matrix @ self.basis
        count = self.rank + 1
        while True:
            if FEW_EIGENPAIRS * count >= len(
                inner
            ):  # all of them come as cheaply, and a rough step can spare the digits
                values, vectors = every_eigenpair(inner, single=rough)
            else:
                values, vectors = top_eigenpairs(inner, count)
            shift = ((np.cumsum(values) - 1) / np.arange(1, len(values) + 1)).max()
            if values[-1] <= shift or len(values) == len(inner):
                break
            count *= 3
        self.rank = int((values > shift).sum())
        factor = vectors[:, : self.rank] * np.sqrt(values[: self.rank] - shift)
        factor = factor if self.basis is None else self.basis @ factor
        return factor @ factor.T

    def _measure(self, dual: Array, hoped: float | None = None) -> None:
        problem, remainder = self.problem, self.entries - dual
        inner = remainder if self.basis is None else self.basis.T @ remainder @ self.basis
        upper = top_or_hoped(inner, 1, hoped)[0][0] + problem.budget * max(0.0, peak(dual) - problem.penalty)
        if upper < self.upper:
            self.dual, self.upper = dual, float(upper)
        # Shrinking what is off the diagonal brings X within the budget.
        total, on_diagonal = np.abs(self.lifted).sum(), np.diag(self.entries) @ np.diag(self.lifted)
        share = (problem.budget - 1) / (total - 1) if total > max(problem.budget, 1 + TRACE_ROUNDING) else 1.0
        value = on_diagonal + share * (np.vdot(self.entries, self.lifted) - on_diagonal)
        if self.lifted.trace() > 0.5:
            self.lower = max(self.lower, float(value - problem.penalty * min(total, problem.budget)))
