"""The dual bound: from a point's residuals where they are enough, and else from solving the relaxation."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.base.clock import check_time
from spdsl.base.limits import fits
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Relaxator, Request
from spdsl.structures.low_rank import interior, splitting
from spdsl.structures.low_rank.checker import dual_bound
from spdsl.structures.low_rank.factors import Meter, Pair
from spdsl.structures.low_rank.local import FINEST, LocalSolver, TooWide
from spdsl.structures.low_rank.match import MatchedCompletion

RECIPE = "matrix_perspective"
ACCURACY = 1e-7  # of the splitting's residual; points are then well within the judge's tolerance
NEARLY_EXACT = 1e-4  # of the data's scale
FIRST_REPORT, LATER = 40, 1.5  # steps before a first bound, and how many times as many before each next
# Of the splitting: what other methods are weighed against, and a guard against a stall.
USUAL_STEPS, MOST_STEPS = 100, 5000
UNHURRIED = 1.0  # effort; until then a convex problem is solved on to more digits than the gap asks for
FACTORS_SHARE = 0.8  # of the time that is left; the rest is for their bound and for judging them
STALLED = 1e-4  # of a gap that no relaxation can close: a rise this small between reports ends the work
SLOWEST_STEP = 2.0  # effort; with slower steps, the splitting would get nowhere in any usual time
BYTES_PER_ENTRY = 8 * (2 * splitting.MEMORY + 12)  # Anderson's two histories, and the working matrices
WIDEST_SHARE, NEVER_TOO_WIDE = 0.15, 8  # of the shorter side, and columns: wider factors are slower than the splitting


class DualRelaxator(Relaxator):
    name = "low_rank/dual"
    branches = False

    def __init__(self, matched: MatchedCompletion, recipe: str | None) -> None:
        self.matched, self.problem, self.recipe = matched, matched.problem, recipe
        self.exact = matched.exact and not self.problem.convex
        self._step_effort = splitting.step_effort(self.problem)

    def describe(self) -> tuple[str, str]:
        return "sdp", f"a semidefinite block of side {sum(self.problem.shape):,}, never formed"

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        self.request, work = request, warm or self._work()
        found: NodeBound = next(work)
        found.warm = work
        return found

    def _certified(self, dual: Array, multipliers: Any, effort: float, infeasible: bool = False) -> NodeBound:
        certificate = {"dual": dual, "multipliers": np.array(multipliers, float), "infeasible": infeasible}
        if not np.isfinite(dual).all():
            return NodeBound(effort=effort, unfinished=True, converged=False)
        side = min(self.problem.shape)
        return NodeBound(
            effort=effort + 2e-4 + min(self._step_effort / 2, 2e-11 * side**3 + 1e-6 * len(dual)),
            bound=self.matched.to_form(dual_bound(self.problem, certificate)),
            certificate=certificate,
            unfinished=True,
            converged=False,
        )

    def _work(self) -> Iterator[NodeBound]:
        problem, request = self.problem, self.request
        can_split = self._step_effort <= SLOWEST_STEP and fits(BYTES_PER_ENTRY * problem.size)
        suits_factors = problem.convex and bool(problem.objective.nuclear or problem.size_limit)
        found = NodeBound(effort=0.0, converged=False)
        if interior.suits(problem):
            found = yield from self._by_interior_steps()
        elif suits_factors:
            found = self._by_factors(may_give_up=can_split)
        elif request.best and not (problem.convex or any(problem.limits)):
            cost, entries = problem.objective, self.matched.entries(request.best.point)
            found = self._certified(2 * cost.weights * (cost.targets - entries) - cost.slopes, (0, 0), 0.0)
            found.converged = request.best.value - found.bound.value <= 10 * ACCURACY * abs(request.best.value)
        found.unfinished = can_split and not found.converged
        yield found
        for found in self._by_splitting():
            if suits_factors and not (found.unfinished or found.converged):  # as with weights that differ widely
                yield replace(found, unfinished=True)
                yield replace(self._by_factors(may_give_up=False), unfinished=False)
            yield found

    def _or_infeasible(self, found: NodeBound, direction: Array, multipliers: Any = (0, 0)) -> NodeBound:
        """Where there is no point to settle on, the dual runs off in a direction that proves it."""
        if self.request.best:
            return found
        proof = self._certified(direction, multipliers, found.effort, infeasible=True)
        return proof if proof.bound.value == np.inf else found

    def _by_interior_steps(self) -> Generator[NodeBound, None, NodeBound]:
        problem, effort, matrix = self.problem, interior.step_effort(self.problem), None
        check_time(effort)
        for matrix, slack in interior.iterates(problem):  # noqa: B007
            if self.request.deadline.remaining < 2 * effort:
                break
            yield self._or_infeasible(NodeBound(effort=effort, unfinished=True), -slack.take(problem.places))
        if matrix is None:
            return NodeBound(effort=effort, converged=False)
        found = self._certified(-slack.take(problem.places), (0, 0), effort)
        entries = np.clip(matrix.take(problem.places), problem.lower, problem.upper)
        found.candidates = [self.matched.point(matrix, np.eye(len(matrix)), entries)]
        return found

    def _by_factors(self, may_give_up: bool) -> NodeBound:
        side, meter = min(self.problem.shape), Meter(self.request.deadline.share(FACTORS_SHARE))
        solver = LocalSolver(self.problem, meter, side)
        if may_give_up:
            widest = max(NEVER_TOO_WIDE, int(WIDEST_SHARE * side))
            solver = LocalSolver(self.problem, meter, widest, most_effort=USUAL_STEPS * self._step_effort)
        try:
            local = solver.solve(solver.descent().empty().factors, FINEST)
        except TooWide:
            return NodeBound(effort=meter.effort, converged=False)
        found = self._certified(-local.at.slopes, local.multipliers, solver.meter.effort)
        found.candidates = [self.matched.point(*local.factors, local.entries)]
        return found

    def _by_splitting(self) -> Iterator[NodeBound]:
        solver, report, last = splitting.Splitting(self.problem), float(FIRST_REPORT), -np.inf
        problem, (rows, columns), anchor = self.problem, self.problem.coordinates, None
        if problem.convex:
            report = max(report, min(3 * USUAL_STEPS, UNHURRIED / self._step_effort))
            is_limited = np.isfinite(problem.lower) | np.isfinite(problem.upper)
            if problem.semidefinite and is_limited[rows != columns].any():
                for anchor in splitting.interior_point(problem):  # noqa: B007
                    yield NodeBound(effort=self._step_effort, unfinished=True)
        while True:
            request = self.request
            check_time(self._step_effort)
            solver.advance()
            converged = solver.error <= (request.accuracy or ACCURACY)
            ended = converged or solver.steps >= MOST_STEPS or not np.isfinite(solver.state).all()
            if not (ended or solver.steps >= report or request.deadline.remaining < 3 * self._step_effort):
                yield NodeBound(effort=self._step_effort, unfinished=True)
                continue
            report, found = LATER * solver.steps, self._certified(solver.dual, solver.multipliers, self._step_effort)
            if self.problem.convex:
                found.candidates = self._repaired(solver.factors, solver.entries, anchor)
            elif not request.final and request.best:
                ended |= abs(found.bound.value - last) < STALLED * (request.best.value - found.bound.value)
            if not converged:
                found = self._or_infeasible(found, solver.dual, solver.multipliers)
                found = self._or_infeasible(found, solver.drift.take(problem.places))
            found.converged, found.unfinished, last = converged, not ended, found.bound.value
            yield found

    def _repaired(self, factors: Pair, entries: Array, anchor: tuple[Array, float] | None) -> list[Array]:
        """The spectral step's matrix, with its entries moved to where they are allowed."""
        problem, (left, right) = self.problem, factors
        if anchor:  # known entries spoil the cone a little, and that much of an interior point mends it
            (matrix := left @ right.T).ravel()[problem.places] = entries
            short = max(0.0, -float(np.linalg.eigvalsh(matrix)[0]))
            mixed = matrix + short / (short + anchor[1]) * (anchor[0] - matrix)
            return [self.matched.point(mixed, np.eye(len(mixed)), mixed.take(problem.places))]
        if problem.semidefinite:  # scaling keeps it so
            on_diagonal, variances = np.equal(*problem.coordinates), np.einsum("ij,ij->i", left, left)
            allowed = np.clip(variances, problem.lower[on_diagonal], problem.upper[on_diagonal])
            left = right = left * np.sqrt(np.where(variances > 0, allowed / variances, 1.0))[:, None]
        if not problem.fit_limit:
            entries = np.clip(problem.sampled(left, right), problem.lower, problem.upper)
        # Where the targets can all be met, only meeting them exactly gives an objective that counts as zero.
        cost = problem.objective
        exact = np.clip(np.where(cost.weights > 0, cost.targets, entries), problem.lower, problem.upper)
        is_near = 0 < peak(exact - entries) <= NEARLY_EXACT * problem.scale
        return [self.matched.point(left, right, each) for each in [entries, *[exact] * is_near]]
