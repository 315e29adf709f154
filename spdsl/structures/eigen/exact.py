"""Sparse eigenvalues to optimality: the pivoting test, asked for each number of variables that could still win."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spdsl.base.arrays import ROUNDING, Array
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Part, Relaxator, Request
from spdsl.search.node import Certificate
from spdsl.search.settings import EXACTING_GAP
from spdsl.structures.eigen import points, ratio_points
from spdsl.structures.eigen.eigenpairs import EVERY_SECONDS
from spdsl.structures.eigen.match import Sphere
from spdsl.structures.eigen.pivots import PivotTest
from spdsl.structures.eigen.ratio import SparseRatio
from spdsl.structures.eigen.subproblem import EigenSubproblem, subproblem

SLICE = 0.004  # effort in one call
HAND_BACK_AFTER = 0.15  # effort in one test; from then on its parts are nodes, which can be saved and shared out
CALL_EFFORT, POLISH_EFFORT = 2e-4, 1e-3  # whatever the size: of a call, and of polishing a support
SETUP_EFFORT = 2e-9  # for each entry of the matrix
SMALL_DECOMPOSITION = 1e-7  # the same, for decompositions that are too small to run at LAPACK's full speed
LOWEST_GOAL = -1e9  # far below any value of a matrix with entries of at most 1, even when equations are charged for

STEP = 0.15  # the share of the gap that one step tries to close; the tests grow dear quickly as it does
STEPS_WAIT = 0.03  # the effort that the proof has to itself
NEAR_ENOUGH = 10  # times the allowed gap: from here a step costs as much as the proof
LEAST_GAP = 1e-4  # and the steps end here in any case, or they would never do


def decomposition_effort(size: int) -> float:
    return CALL_EFFORT + SMALL_DECOMPOSITION * size**2 + 2 * EVERY_SECONDS * size**3


def _has_no_other_bound(sphere: Sphere) -> bool:
    return isinstance(sphere.problem, SparseRatio) and sphere.problem.metric is not None


class Proven(NamedTuple):
    """What one test showed of a matrix, for the next model on it."""

    variables: int
    variance: float
    least_penalty: float  # with a smaller one, the test may have left out variables that matter


@dataclass(eq=False)
class _Progress:
    """One node's search, between calls."""

    node: EigenSubproblem
    reached: float = -np.inf  # no test can prove less; the model may have refused the point that showed it
    best: Array | None = None
    tests: list[Certificate] = field(default_factory=list)
    test: PivotTest | None = None
    count: int = 0  # that test is that this many variables,
    goal: float = 0.0  # with their charge, stay below this

    @property
    def value(self) -> float:
        return self.goal + float(self.node.charges[self.count - 1])


class PivotRelaxator(Relaxator):
    searches, decomposes = True, False

    def __init__(
        self, sphere: Sphere, name: str, known: Sequence[Proven] = (), learnt: list[Proven] | None = None
    ) -> None:
        """`known` is what a neighbouring model's search proved of the same matrix; `learnt` is for the next one."""
        self.sphere, self.name, self.exact, self.learnt = sphere, name, sphere.exact, learnt
        self.known = [each for each in known if sphere.problem.penalty >= each.least_penalty]
        self.setup_effort = SETUP_EFFORT * len(sphere.index) ** 2
        self._effort, self._rounded = 0.0, False

    def _start(self, box: Box, is_leaf: bool) -> _Progress:
        decomposed = self.decomposes or is_leaf
        node = subproblem(self.sphere, box, self._rounded, decomposed)
        if not self.searches and node.bound == np.inf:  # a singular W may give a good bound, though only to rounding
            node = min(node, subproblem(self.sphere, box, True, decomposed), key=lambda each: each.bound)
        for each in self.known:
            node.tighten(each.variables, each.variance)
        return _Progress(node)

    def _goal(self, progress: _Progress, request: Request) -> float:
        """The value to prove that the problem stays below."""
        sphere, node = self.sphere, progress.node
        reached = max(progress.reached, node.floor - sphere.problem.penalty, LOWEST_GOAL)
        wanted = sphere.from_form(request.target)
        wanted -= ROUNDING * (abs(wanted) + abs(sphere.from_form(0.0)) + node.charges.max(initial=0.0))  # to get past
        return max(wanted, reached + max(EXACTING_GAP * abs(reached) / 2, node.noise))

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        sphere, solved = self.sphere, NodeBound(effort=CALL_EFFORT, nodes=0)
        if sphere.infeasible:
            zero = sphere.candidates(np.zeros(len(sphere.index)))
            return NodeBound(effort=CALL_EFFORT, bound=sphere.to_form(-np.inf), certificate={}, candidates=zero)
        is_leaf = not (box[0] < box[1])[sphere.form.choices].any()
        progress = warm or self._start(box, is_leaf)
        node = progress.node
        solved.effort += decomposition_effort(len(node.allowed)) * (node.decomposed and not warm)
        if warm is None and (is_leaf or len(node.variables) == node.chosen) and node.leading is not None:
            progress.best, solved.candidates = node.leading, sphere.candidates(node.leading)
            solved.slopes = sphere.form.objective.gradient(solved.candidates[0])
        while not (solved.candidates or solved.unfinished or solved.parts):
            goal = self._goal(progress, request)
            if node.to_form(node.bound).value >= request.target or not len(node.undecided(goal)):
                break
            self._advance(progress, goal, solved, request)

        self._effort += solved.effort
        solved.nodes += warm is None and not solved.nodes
        solved.bound = node.to_form(node.bound)
        solved.certificate = {"tests": list(progress.tests), "rounded": node.rounded, "decomposed": node.decomposed}
        if progress.reached == np.inf and self.searches and not self._rounded:
            self._rounded = solved.unfinished = True  # W is singular on some support, so start again
        elif solved.unfinished:
            solved.warm = progress
        elif solved.bound.value < request.cutoff and not solved.parts:
            solved.point = self._relaxed_point(node.leading if progress.best is None else progress.best, box)
        return solved

    def _relaxed_point(self, vector: Array | None, box: Box) -> Array | None:
        """For the tree to branch on."""
        return None if vector is None else np.where(self.sphere.form.is_count, box[0], self.sphere.point(vector))

    def _next_count(self, node: EigenSubproblem, goal: float, request: Request) -> int:
        """With a penalty, the count nearest the best point's, since a better point most likely has that."""
        undecided = node.undecided(goal)
        if not self.sphere.problem.penalty:
            return int(undecided[-1])
        likely = np.count_nonzero(request.best.point[self.sphere.index]) if request.best else 1
        return int(undecided[np.argmin(np.abs(undecided - likely))])

    def _advance(self, progress: _Progress, goal: float, solved: NodeBound, request: Request) -> None:
        """For one count of variables: prove that the value stays below the goal, find a better value, or pause."""
        node = progress.node
        if (test := progress.test) is None or goal > progress.goal + node.noise:
            progress.count, progress.goal = self._next_count(node, goal, request), goal
            if (claim := node.claim(progress.count, progress.value)) is None:
                return self._violated(progress, np.arange(max(1, node.chosen)), solved, request)
            progress.test = test = PivotTest(claim, self._effort + solved.effort)
        else:
            solved.effort, solved.nodes = solved.effort - test.effort, solved.nodes - test.nodes
        test.advance(SLICE)
        solved.effort, solved.nodes = solved.effort + test.effort, solved.nodes + test.nodes
        if test.violator is not None:
            places = np.append(np.arange(node.chosen), node.chosen + test.violator)
            return self._violated(progress, places, solved, request)
        closes = node.to_form(progress.goal - node.noise).value >= request.cutoff
        if test.running and not (self.branches and node.can_split and closes and test.effort > HAND_BACK_AFTER):
            solved.unfinished = True
            return None
        return self._conclude(progress, test, solved)

    def _conclude(self, progress: _Progress, test: PivotTest, solved: NodeBound) -> None:
        node, count, value = progress.node, progress.count, progress.value
        # The widest part goes first: it is the one that splits again, which keeps workers supplied.
        solved.parts = [Part(node.change_for(held, rest), -len(rest)) for held, rest in test.hand_back()[::-1]]
        progress.tests.append({"count": count, "value": value, "record": np.array(test.record, np.int32)})
        progress.test = None
        if solved.parts:
            solved.rest = node.to_form(value)
            return
        node.tighten(count, value)
        if self.learnt is not None and node.is_root and self.sphere.problem.equations is None:
            some_left_out = len(node.variables) < len(node.allowed)
            self.learnt.append(Proven(count, value, self.sphere.problem.penalty * some_left_out))
        solved.unfinished = solved.effort > SLICE

    def _violated(self, progress: _Progress, places: Array, solved: NodeBound, request: Request) -> None:
        node, problem = progress.node, self.sphere.problem
        heuristics: Any = ratio_points if isinstance(problem, SparseRatio) else points
        component = heuristics.fit(problem, node.variables[places])
        if node.is_root:
            component = heuristics.swaps(problem, component, request.deadline)
            progress.reached = max(progress.reached, component.value)
        provable = node.provable(places, progress.goal + node.charges[len(places) - 1])
        progress.reached = max(progress.reached, progress.goal, provable - node.charges[len(places) - 1])
        progress.test, progress.best = None, component.vector(problem.covariance.size)
        solved.candidates, solved.unfinished = self.sphere.candidates(progress.best), True
        solved.effort += POLISH_EFFORT


class SteppedBound(PivotRelaxator):
    """Proves ever lower bounds at the root, for when the search will not end in time."""

    branches, searches, share = False, False, 0.3

    def __init__(self, sphere: Sphere, name: str) -> None:
        super().__init__(sphere, name)
        self.exact, self.decomposes = False, _has_no_other_bound(sphere)
        self.setup_effort += STEPS_WAIT + self.share * decomposition_effort(len(sphere.index)) * self.decomposes

    def _goal(self, progress: _Progress, request: Request) -> float:
        if progress.test:
            return progress.goal
        lowest, bound = super()._goal(progress, request), progress.node.bound
        if bound == np.inf:
            return lowest + abs(lowest)
        allowed = lowest - self.sphere.from_form(request.best.value) if request.best else 0.0
        if bound - lowest <= max(NEAR_ENOUGH * allowed, LEAST_GAP * abs(bound)):
            return bound
        return bound - STEP * (bound - lowest)


class EigenvalueBound(PivotRelaxator):
    """Only the bounds that a node starts with, for where no test fits: several components, or `card` over groups."""

    searches, refits = False, True

    def __init__(self, sphere: Sphere, name: str) -> None:
        super().__init__(sphere, name)
        self.decomposes = sphere.counts.grouped or _has_no_other_bound(sphere)
        self.setup_effort += decomposition_effort(len(sphere.index)) * self.decomposes

    def _goal(self, progress: _Progress, request: Request) -> float:
        return np.inf


def searches(
    sphere: Sphere,
    positive: Sphere | None,
    source: str,
    known: Sequence[Proven] = (),
    learnt: list[Proven] | None = None,
) -> list[Relaxator]:
    """The search and its stepped bound; and the same on the `positive` part, if the unknowns are all of one sign."""
    found: list[Relaxator] = [
        PivotRelaxator(sphere, f"{source}/pivots", known, learnt),
        SteppedBound(sphere, f"{source}/steps"),
    ]
    found[0].refits = True
    if positive:
        found += [
            PivotRelaxator(positive, f"{source}/positive_pivots"),
            SteppedBound(positive, f"{source}/positive_steps"),
        ]
    return found
