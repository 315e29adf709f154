"""The perspective relaxation of the separable problem at a node, on a working set of groups from its parent."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import kernel
from spdsl.conic.duality import Bound
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Relaxator, Request
from spdsl.search.node import Certificate
from spdsl.structures.separable import extraction, working_set
from spdsl.structures.separable.losses import KINKED
from spdsl.structures.separable.match import Matched
from spdsl.structures.separable.pricing import Priced
from spdsl.structures.separable.problem import ON, OPEN, Columns, Groups, Rows, Targets
from spdsl.structures.separable.splits import Split, Splits
from spdsl.structures.separable.working_set import NodeSolution, Scores

MOST_ROUNDS = 40  # a guard against a stall; the bound holds wherever it stops
PENALTY = 1e5  # times the objective's scale: what breaking a constraint by its own scale costs
STRAINED = 0.5  # of that slope: a constraint whose multiplier has come this far cannot be met
RESCALING = 10  # the change in the objective's scale after which the penalty follows it
NODE_ACCURACY, FINAL_ACCURACY = 1e-6, 1e-10  # a node need only be compared with the cutoff; a final bound is reported
WITHIN_GAP = 0.1  # of the allowed gap may be lost to a node's accuracy
LEAST_START_GAP = 1e-3  # of the scale; a start nearer the boundary would crawl along it
CALL_EFFORT = 6e-5  # of a node, whatever its size
INTERPRETED_EFFORT = 5e-4  # the compiled loops' effort that plain Python does in the time it takes to load Numba


@dataclass(frozen=True, eq=False)
class Warm:
    """A node's solution, without its zeros."""

    split: Split
    working: Array  # groups
    u: Array
    index: Array  # columns
    x: Array
    v: Array
    bound: float


class SeparableRelaxator(Relaxator):
    name = "separable/perspective"
    refits = True

    def __init__(self, matched: Matched, plain: bool = False) -> None:
        self.matched, self.exact, self.splits = matched, matched.exact, Splits(matched, plain)
        self.setup_effort = matched.setup_effort + extraction.even_effort(len(matched.index)) * matched.is_tall
        self._effort = self._kernel_effort = 0.0
        self._importance = np.zeros(len(matched.index))  # each column's gain at the root
        # At a sharp kink, the curvature says nothing of what dropping a column would cost.
        self._is_curved = bool(matched.terms.weights[np.isfinite(matched.terms.most)].all())
        self._elastic: tuple[float, Rows, Array] | None = None

    def header(self) -> Certificate:
        return self.splits.header()

    def describe(self) -> tuple[str, str]:
        matched = self.matched
        return "socp", f"{len(matched.index):,} columns and {len(matched.terms.rows):,} rows, never formed as cones"

    def _rows(self, scale: float) -> Rows:
        """The rows with each constraint made a steep loss. That only relaxes it, so the bound stays valid."""
        if self._elastic is None or not 1 / RESCALING < self._elastic[0] / scale < RESCALING:
            rows = self.matched.arrays[0]
            steepest = np.where(rows.kinds == KINKED, PENALTY * scale / rows.scales, np.inf)
            least, most = (np.where(np.isinf(end), np.sign(end) * steepest, end) for end in (rows.least, rows.most))
            hard = np.isinf(rows.most) & (rows.weights == 0)
            self._elastic = scale, rows._replace(least=least, most=most), np.where(hard, STRAINED * steepest, np.inf)
        return self._elastic[1]

    def _scale(self, warm: Warm, request: Request) -> float:
        if request.best and request.best.value:
            return abs(request.best.value)
        if 0 < abs(warm.bound) < np.inf:
            return abs(warm.bound)
        form, (_, columns, groups, _) = self.matched.form, self.matched.arrays
        typical = np.zeros(form.size)
        typical[self.matched.index] = columns.units / len(columns.units)
        return form.objective.term_size(form.completed(typical)) + float(np.abs(groups.prices).max()) or 1.0

    def _targets(self, warm: Warm, request: Request, final: bool) -> Targets:
        scale = self._scale(warm, request)
        tolerance = (request.accuracy or (FINAL_ACCURACY if final else NODE_ACCURACY)) * scale
        if request.best and request.cutoff < np.inf:
            tolerance = min(tolerance, max(WITHIN_GAP * (request.best.value - request.cutoff), FINAL_ACCURACY * scale))
        gap = min(max(request.cutoff - warm.bound, LEAST_START_GAP * scale), scale)
        cutoff = np.inf if request.final else request.cutoff - self.matched.arrays[3]
        return Targets(float(scale), float(gap), float(tolerance), float(cutoff), final)

    def _cold(self, split: Split, request: Request) -> Warm:
        matched = self.matched
        x = request.best.point[matched.index] if request.best else np.zeros(len(matched.index))
        working, v = np.unique(matched.group_of[x != 0]), np.zeros(len(matched.terms.rows))
        return Warm(split, working, np.ones(len(working)), np.flatnonzero(x), x[x != 0], v, -np.inf)

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        matched, before = self.matched, self._effort
        self._effort += CALL_EFFORT + 1e-8 * matched.form.size + self.setup_effort * (not self.splits.all)
        root = self.splits.root(request.ceiling)
        warm = warm or self._cold(root, request)
        final = request.final or not (box[0][matched.form.choices] < box[1][matched.form.choices]).any()
        split = root if final else self._split_for(warm, root, box)
        columns, groups = matched.at_node(box, split.columns, matched.arrays[2])
        targets = self._targets(warm, request, final)
        size, many = len(columns.cost), len(groups.prices)
        at = NodeSolution(np.zeros(size), np.zeros(many), warm.v.copy(), np.zeros(many, dtype=bool))
        at.x[warm.index], at.u[warm.working], at.inside[warm.working] = warm.x, warm.u, True
        scores = Scores(np.empty(size), np.zeros(many), np.zeros(many))
        priced = self._solve(columns, groups, at, scores, targets, request)
        if not (final or self._importance.any()):
            self._importance = scores.gains[matched.group_of]
        solved = NodeBound(effort=self._effort - before)
        if np.isnan(priced.bound):
            solved.warm = replace(warm, split=split)
            return solved
        if not (priced.certified or matched.trusts(columns, groups)):
            priced = priced._replace(bound=-np.inf)
        value, used = priced.bound + matched.arrays[3], np.flatnonzero(at.x)
        solved.bound = Bound(min(value, split.ceiling), priced.certified)
        smooth = matched.arrays[0].smooth
        solved.certificate = {"split": split.number, "index": used, "x": at.x[used], "v": at.v[smooth:]}
        if final:
            solved.slopes = np.zeros(matched.form.size)
            solved.slopes[matched.index] = scores.gradient
        if value >= request.cutoff and not request.final:
            return solved
        rises = np.zeros((2, many))
        self._kernel(working_set.tidy)(groups, at, scores.gains, priced, rises[0], rises[1])
        working, used = np.flatnonzero(at.inside), np.flatnonzero(at.x)
        solved.warm = Warm(split, working, at.u[working], used, at.x[used], at.v, value)
        if not self._is_strained(at.v):
            solved.point = self._point(box, at, final)
        if not final and value > -np.inf:
            solved.if_raised, solved.if_lowered = (
                matched.for_choices(each, -np.inf) for each in np.minimum(value + rises, split.ceiling)
            )
        if self._is_curved:
            solved.priorities = matched.for_choices(scores.drop_costs, np.nan)
        return solved

    def _kernel(self, function: Any) -> Any:
        entries = len(self.matched.index) * (len(self.matched.index) + len(self.matched.terms.rows))
        return kernel(function, self._kernel_effort + 1e-7 * entries > INTERPRETED_EFFORT)

    def _solve(
        self, columns: Columns, groups: Groups, at: NodeSolution, scores: Scores, targets: Targets, request: Request
    ) -> Priced:
        matched, rows = self.matched, self._rows(targets.scale)
        for number in range(MOST_ROUNDS):
            if matched.gram and not matched.gram.whole:
                wanted = (groups.states == ON) | (at.inside & (groups.states == OPEN))
                likelihoods = scores.gains[matched.group_of] if number else self._importance
                self._effort += matched.gram.require(np.flatnonzero(wanted[matched.group_of]), likelihoods)
            done, priced, effort = self._kernel(working_set.solve_round)(
                rows, columns, groups, at, scores, targets, number
            )
            self._effort, self._kernel_effort = self._effort + effort + 1e-5, self._kernel_effort + effort
            if done or request.deadline.passed:
                break
        return priced

    def _split_for(self, warm: Warm, root: Split, box: Box) -> Split:
        """The parent's, unless there is a better one to be had."""
        split, matched = warm.split, self.matched
        split = root if split.ceiling > root.ceiling or root.tuned > split.tuned else split
        if warm.bound == -np.inf or not root.columns.extracted.any():
            return split
        allowed, before = (
            ((matched.indicators < 0) | (box[1][matched.indicators] > 0))[matched.group_of],
            self.splits.effort,
        )
        split = self.splits.better(split, allowed, self._importance, self._effort - before)
        self._effort += self.splits.effort - before
        return split

    def _is_strained(self, v: Array) -> bool:
        assert self._elastic is not None
        return bool((np.abs(v) > self._elastic[2]).any())

    def _point(self, box: Box, at: NodeSolution, final: bool) -> Array:
        matched = self.matched
        point, linked = np.minimum(np.maximum(box[0], 0.0), box[1]), matched.indicators >= 0
        point[matched.index] = at.x
        if final:
            point = np.clip(point, *box)
            if matched.slacks:
                matched.slacks.fill(point)
            point = matched.form.completed(point)
        point[matched.indicators[linked]] = at.u[linked]
        return point
