"""Sparse PCA to optimality: the pivoting test, asked for each number of variables that could still win."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Part, Relaxator, Request
from spdsl.search.node import Certificate
from spdsl.search.settings import EXACTING_GAP
from spdsl.structures.eigen import points
from spdsl.structures.eigen.limits import STIFFNESS, Limits
from spdsl.structures.eigen.match import Sphere
from spdsl.structures.eigen.pivots import PivotTest

SLICE = 0.004  # effort in one call
HAND_BACK_AFTER = 0.15  # effort in one test; from then on its parts are nodes, which can be saved and shared out
CALL_EFFORT = 2e-4
RUNG = 0.15  # the share of the gap that one step of the ladder tries to close
LADDER_START = 0.03  # the effort that the proof has to itself

Fact = tuple[int, float, float]  # a count, a limit on its variance, and the least penalty at which that holds


@dataclass(eq=False)
class _Progress:
    """One node's search, between calls."""

    limits: Limits
    reached: float = -np.inf  # the best value met, which the model may have refused
    best: Array | None = None
    proven: list[Certificate] = field(default_factory=list)
    test: PivotTest | None = None
    goal: float = 0.0  # of that test


class PivotRelaxator(Relaxator):
    searches = True

    def __init__(
        self, sphere: Sphere, method: str, known: Sequence[Fact] = (), learnt: list[Fact] | None = None
    ) -> None:
        """`known` is what a neighbouring model's search proved of the same matrix; `learnt` is for the next one."""
        self.sphere, self.name, self.exact, self.refits = sphere, f"eigen/{method}", sphere.exact, method == "pivots"
        self.known, self.learnt = [fact for fact in known if sphere.problem.penalty >= fact[2]], learnt
        self.setup_effort = 2e-9 * len(sphere.index) ** 2
        self._effort = 0.0

    def _goal(self, progress: _Progress, request: Request) -> float:
        """The value to prove that the problem stays below."""
        floor = max(progress.limits.floor - self.sphere.problem.penalty, -1e3 * STIFFNESS)
        reached = max(progress.reached, floor)
        return max(
            self.sphere.from_form(request.target), reached + max(EXACTING_GAP * abs(reached) / 2, progress.limits.noise)
        )

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        sphere, solved = self.sphere, NodeBound(effort=CALL_EFFORT, nodes=0)
        if sphere.infeasible:
            zero = sphere.candidates(np.zeros(len(sphere.index)))
            return NodeBound(
                effort=CALL_EFFORT, bound=sphere.to_form(-np.inf), certificate={"tests": []}, candidates=zero
            )
        progress = warm or _Progress(Limits(sphere, box))
        limits, left = progress.limits, len(progress.limits.variables) - progress.limits.chosen
        for count, theta, _ in self.known if warm is None else ():
            limits.lower(count, theta)
        made = not (box[0] < box[1])[sphere.form.choices].any()
        if (made or not left) and limits.leading is not None:
            progress.best, solved.candidates = limits.leading, sphere.candidates(limits.leading)
            solved.slopes = sphere.form.objective.gradient(solved.candidates[0])
        while (
            not (solved.candidates or solved.unfinished or solved.parts)
            and sphere.to_form(limits.bound).value < request.target
        ):
            goal = self._goal(progress, request)
            if limits.bound <= goal + limits.noise / 2:
                break
            self._advance(progress, goal, solved, request)
        self._effort += solved.effort
        solved.nodes += warm is None and not solved.nodes
        solved.bound, solved.certificate = sphere.to_form(limits.bound), {"tests": list(progress.proven)}
        solved.warm = progress if solved.unfinished else None
        if not solved.unfinished and (vector := limits.leading if progress.best is None else progress.best) is not None:
            solved.point = sphere.point(vector)
            solved.point[sphere.form.is_count] = box[0][sphere.form.is_count]
        return solved

    def _advance(self, progress: _Progress, goal: float, solved: NodeBound, request: Request) -> None:
        """For one count of variables: prove that the value stays below the goal, find a better value, or pause."""
        limits, problem = progress.limits, self.sphere.problem
        if progress.test is None or goal > progress.goal + limits.noise:
            undecided = limits.counts[limits.values - problem.penalty * limits.counts > goal + limits.noise / 2]
            likely = np.count_nonzero(request.best.point[self.sphere.index]) if request.best else 1
            count = int(undecided[np.argmin(np.abs(undecided - likely))] if problem.penalty else undecided[-1])
            theta, progress.goal = goal + problem.penalty * count, goal
            if (matrix := limits.beyond_chosen(theta)) is None:
                return self._violated(progress, np.arange(limits.chosen), solved, request)
            progress.test, before = (
                PivotTest(matrix, limits.floor, theta, count - limits.chosen, self._effort + solved.effort),
                (0.0, 0),
            )
        else:
            before = progress.test.effort, progress.test.nodes
        test = progress.test
        test.advance(SLICE)
        solved.effort, solved.nodes = solved.effort + test.effort - before[0], solved.nodes + test.nodes - before[1]
        if test.violator is not None:
            return self._violated(
                progress, np.append(np.arange(limits.chosen), limits.chosen + test.violator), solved, request
            )
        closing = self.sphere.to_form(progress.goal).value >= request.cutoff - limits.noise * self.sphere.unit
        splits = self.branches and limits.one_to_one and not problem.penalty and closing
        if test.running and not (splits and test.effort > HAND_BACK_AFTER):
            solved.unfinished = True
            return None
        solved.parts = [Part(limits.change_for(*part)) for part in test.hand_back()]
        count, progress.test = test.room + limits.chosen, None
        progress.proven.append({"count": count, "theta": test.theta, "record": np.array(test.record, np.int32)})
        if solved.parts:
            solved.rest = self.sphere.to_form(test.theta)
            return None
        limits.lower(count, test.theta)
        if self.learnt is not None and limits.whole and problem.orthogonal is None:
            self.learnt.append((count, test.theta, problem.penalty * (len(limits.variables) < len(limits.indicators))))
        solved.unfinished = solved.effort > SLICE
        return None

    def _violated(self, progress: _Progress, found: Array, solved: NodeBound, request: Request) -> None:
        limits, problem = progress.limits, self.sphere.problem
        variance = np.linalg.eigvalsh(limits.matrix[np.ix_(found, found)])[-1]
        component = points.fit(problem, limits.variables[found])
        if limits.whole:
            component = points.swaps(problem, component, request.deadline)
        charge = problem.penalty * max(len(found), limits.chosen)
        progress.reached = max(
            progress.reached, progress.goal, variance - charge, component.value if limits.whole else -np.inf
        )
        progress.test, progress.best = None, component.vector(problem.covariance.size)
        solved.candidates, solved.unfinished = self.sphere.candidates(progress.best), True
        solved.effort += 1e-3


class Ladder(PivotRelaxator):
    """Proves ever lower bounds at the root, for when the search will not end in time."""

    branches, searches, share = False, False, 0.3

    def __init__(self, sphere: Sphere, method: str) -> None:
        super().__init__(sphere, method)
        self.setup_effort, self.exact, self.refits = self.setup_effort + LADDER_START, False, False

    def _goal(self, progress: _Progress, request: Request) -> float:
        if progress.test:
            return progress.goal
        lowest, bound = super()._goal(progress, request), progress.limits.bound
        near = bound - lowest <= 10 * (lowest - self.sphere.from_form(request.best.value) if request.best else 0.0)
        return bound if near or bound - lowest < 1e-4 * abs(bound) else bound - RUNG * (bound - lowest)
