"""The perspective relaxation of the separable problem at a node, on a working set of groups from its parent."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, largest
from spdsl.base.jit import compiled
from spdsl.conic.duality import Bound
from spdsl.passes.box import derived_box
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Relaxator, Request
from spdsl.search.node import Certificate
from spdsl.structures.separable import extraction, interior, pricing
from spdsl.structures.separable.losses import KINKED
from spdsl.structures.separable.match import Matched
from spdsl.structures.separable.problem import OFF, ON, OPEN, Columns, Rows, restricted

WHOLE_SET = 32  # open groups; so few all join the working set
SPARE = 6  # groups that join it beside those in use, since a child seldom needs more
MOST_ROUNDS = 40
IN_USE = 0.02  # an indicator below this, whose gain would not be taken, is zero but for the barrier
PENALTY = 1e5  # times the objective's scale: what breaking a constraint by its own scale costs
THINNEST = 1e-9  # of its unit: a box is widened to this, to have an inside
NODE_ACCURACY, FINAL_ACCURACY = 1e-6, 1e-10
NARROWED = 0.7  # of its columns: with fewer left, a larger diagonal can be extracted
EXTRACTING = 0.25  # of the effort may go to that
CALL_EFFORT = 1.5e-4


@dataclass(frozen=True, eq=False)
class Split:
    """A diagonal that was taken out of the Gram matrix; it holds wherever only the allowed columns are nonzero."""

    number: int
    allowed: Array
    columns: Columns


@dataclass(frozen=True, eq=False)
class Warm:
    split: Split
    working: Array  # groups
    u: Array
    index: Array  # their columns
    x: Array
    v: Array
    bound: float


def with_ceiling(matched: Matched, columns: Columns, ceiling: float) -> Columns:
    """A column with no diagonal needs a box, which the points below a ceiling have."""
    lower, upper = (end[matched.index] for end in derived_box(matched.form, ceiling))
    flat = (columns.diagonal == 0) & (lower <= upper)
    lower = np.where(flat, np.maximum(columns.lower, lower), columns.lower)
    return columns._replace(
        lower=lower, upper=np.where(flat, np.maximum(lower, np.minimum(columns.upper, upper)), columns.upper)
    )


def with_extracted(columns: Columns, taken: Array) -> Columns:
    return columns._replace(diagonal=columns.diagonal - columns.extracted + taken, extracted=taken)


class SeparableRelaxator(Relaxator):
    name = "separable/perspective"
    refits = True

    def __init__(self, matched: Matched, plain: bool = False) -> None:
        """If `plain`, it takes the diagonal that the model states, and no box but the model's."""
        self.matched, self.plain, self.exact = matched, plain, matched.exact
        self.setup_effort = matched.setup_effort + extraction.effort(len(matched.index)) * matched.in_gram
        self.ceiling = np.inf
        self.splits: list[Split] = []
        self._effort = self._extracting = 0.0
        self._elastic: tuple[float, Rows] | None = None

    def header(self) -> Certificate:
        splits = [{"allowed": np.flatnonzero(each.allowed), "taken": each.columns.extracted} for each in self.splits]
        return {"ceiling": self.ceiling, "splits": splits}

    def describe(self) -> tuple[str, str]:
        return "socp", f"{len(self.matched.index):,} columns and {self.matched.height:,} rows, never formed as cones"

    @cached_property
    def _kinked(self) -> Array:
        return np.flatnonzero(self.matched.arrays[0].kinds == KINKED)

    def _first_split(self, request: Request) -> Split:
        if not self.splits:
            columns = self.matched.arrays[1]
            if self.matched.in_gram and not self.plain:
                columns = with_extracted(columns, extraction.extract(columns.gram))
            unbounded = (columns.diagonal == 0) & np.isinf(columns.upper - columns.lower)
            if unbounded.any() and not self.plain:
                self.ceiling = request.ceiling
                columns = with_ceiling(self.matched, columns, self.ceiling)
            self.splits.append(Split(0, np.ones(len(columns.cost), dtype=bool), columns))
        return self.splits[0]

    def _narrowed(self, split: Split, states: Array) -> tuple[Split, float]:
        """A split on the columns that a node has left, if that is worth its effort."""
        if not split.columns.extracted.any():
            return split, 0.0
        allowed = states[self.matched.group_of] != OFF
        count, effort = int(allowed.sum()), extraction.effort(int(allowed.sum()))
        affordable = self._extracting + effort < EXTRACTING * (self._effort + self.setup_effort * 2)
        if not (affordable and 2 * (states == ON).sum() < count < NARROWED * split.allowed.sum()):
            return split, 0.0
        self._extracting, taken = self._extracting + effort, np.zeros(len(allowed))
        taken[allowed] = extraction.extract(split.columns.gram[np.ix_(allowed, allowed)])
        self.splits.append(Split(len(self.splits), allowed, with_extracted(split.columns, taken)))
        return self.splits[-1], effort

    def _rows(self, scale: float) -> Rows:
        """The rows with each constraint made a steep loss. That only relaxes it, so the bound stays valid."""
        if self._elastic is None or not 0.1 < self._elastic[0] / scale < 10:
            rows = self.matched.arrays[0]
            steepest = np.where(rows.kinds == KINKED, PENALTY * scale / rows.scales, np.inf)
            least, most = (np.where(np.isinf(end), np.sign(end) * steepest, end) for end in (rows.least, rows.most))
            self._elastic = scale, rows._replace(least=least, most=most)
        return self._elastic[1]

    def _scale(self, warm: Warm, request: Request) -> float:
        """The size of the objective, in which tolerances and starts are measured."""
        for value in (request.best.value if request.best else 0.0, warm.bound):
            if 0 < abs(value) < np.inf:
                return abs(value)
        form, (_, columns, groups, _) = self.matched.form, self.matched.arrays
        typical = np.zeros(form.size)
        typical[self.matched.index] = columns.units / np.sqrt(len(columns.units))
        return form.objective.term_size(typical) + float(np.abs(groups.prices).max()) or 1.0

    def _cold(self, split: Split, request: Request) -> Warm:
        matched = self.matched
        x = request.best.point[matched.index] if request.best else np.zeros(len(matched.index))
        working = np.unique(matched.group_of[x != 0])
        return Warm(
            split, working, np.ones(len(working)), np.flatnonzero(x), x[x != 0], np.zeros(matched.height), -np.inf
        )

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        matched, effort = self.matched, CALL_EFFORT + self.setup_effort * (not self.splits)
        _, _, groups, constant = matched.arrays
        warm = warm or self._cold(self._first_split(request), request)
        columns, groups = matched.at_node(box, warm.split.columns, groups)
        is_open = groups.states == OPEN
        split, spent = self._narrowed(warm.split, groups.states) if is_open.any() else (warm.split, 0.0)
        columns = columns._replace(diagonal=split.columns.diagonal, extracted=split.columns.extracted)
        final = request.final or not (box[0][matched.form.choices] < box[1][matched.form.choices]).any()
        scale = self._scale(warm, request)
        rows, cutoff = self._rows(scale), np.inf if request.final else request.cutoff - constant
        tolerance = (request.accuracy or (FINAL_ACCURACY if final else NODE_ACCURACY)) * scale
        if not final and np.isfinite(request.cutoff) and request.best:
            tolerance = min(tolerance, max(0.1 * (request.best.value - request.cutoff), FINAL_ACCURACY * scale))
        gap = float(np.clip(request.cutoff - warm.bound, 1e-3 * scale, scale)) if np.isfinite(warm.bound) else scale

        x, u, v = np.zeros(len(columns.cost)), np.zeros(len(is_open)), warm.v.copy()
        x[warm.index], u[warm.working] = warm.x, warm.u
        gradient, gains, costs = np.empty(len(x)), np.zeros(len(u)), np.zeros(len(x))
        inside = (groups.states == ON) | (is_open & (is_open.sum() <= WHOLE_SET))
        inside[warm.working] |= is_open[warm.working]
        for round_number in range(MOST_ROUNDS):
            working = np.flatnonzero(inside)
            part, part_groups, index = restricted(columns, groups, working)
            np.maximum(
                part.upper,
                part.lower + THINNEST * np.maximum(part.units, np.abs(np.nan_to_num(part.lower, neginf=0.0))),
                out=part.upper,
            )
            own_x, own_u, own_costs = x[index], u[working], np.zeros(len(index))
            steps = compiled(interior.solve)(
                rows, part, part_groups, own_x, own_u, v, own_costs, scale, gap, tolerance, cutoff
            )
            x[:], u[:] = 0.0, 0.0
            x[index], u[working], costs[index] = own_x, own_u, own_costs
            value, certified, last_taken, next_gain = compiled(pricing.price)(
                rows, columns, groups, x, v, final, gradient, gains
            )
            effort += _effort(rows, len(index), len(x), steps)
            level = np.where(groups.counted, max(v[rows.budget_row], 0.0), 0.0) if rows.budget_row >= 0 else 0.0
            excess = np.where(is_open & ~inside, gains - level, -np.inf)
            enough = max(tolerance, interior.EARLY * min(cutoff - value, scale) if np.isfinite(cutoff - value) else 0.0)
            if value >= cutoff or np.maximum(excess, 0.0).sum() <= enough or request.deadline.passed:
                break
            order = np.where(
                np.isinf(gains) & is_open & ~inside,
                1e100 * np.add.reduceat(np.append(np.abs(gradient) * columns.units, 0.0), groups.starts[:-1]),
                excess,
            )
            joining = largest(order, min(int((excess > 0).sum()) + SPARE, max(2 * SPARE, len(working) // 2)))
            if round_number < MOST_ROUNDS // 4:
                inside &= ~is_open | (u > IN_USE) | (gains - level > -np.abs(excess[joining]).min())
            inside[joining] |= is_open[joining]
        self._effort += effort + spent
        if np.isnan(value):
            return NodeBound(effort=effort + spent, warm=replace(warm, split=split))

        last, following = np.where(groups.counted, last_taken, 0.0), np.where(groups.counted, next_gain, 0.0)
        value += constant
        solved = NodeBound(
            effort=effort + spent,
            bound=Bound(min(value, self.ceiling), certified),
            certificate={"split": split.number, "index": index, "x": own_x, "v": v[self._kinked]},
        )
        if value >= request.cutoff and not final:
            return solved
        idle = is_open & (u < IN_USE) & (gains < last)
        u[idle], u[is_open & (u > 1 - IN_USE) & (gains > following)] = 0.0, 1.0
        x[idle[matched.group_of]] = 0.0
        nearest = np.where(is_open & (u == 0), gains - level, -np.inf)
        inside = (u > 0) & (groups.states != OFF)
        inside[largest(nearest, SPARE) if is_open.any() else NO_INDEX] = True
        working = np.flatnonzero(inside)
        solved.warm = Warm(split, working, u[working], np.flatnonzero(x), x[x != 0], v, value)
        solved.point = self._point(box, x, u, columns, final)
        if np.isfinite(value):
            solved.if_raised = matched.for_choices(
                np.minimum(value + np.maximum(last - gains, 0.0), self.ceiling), -np.inf
            )
            solved.if_lowered = matched.for_choices(
                np.minimum(value + np.maximum(gains - following, 0.0), self.ceiling), -np.inf
            )
        solved.priorities = matched.for_choices(np.bincount(matched.group_of, costs, len(u)) / scale, np.nan)
        if final:
            solved.slopes = np.zeros(matched.form.size)
            solved.slopes[matched.index] = gradient
        return solved

    def _point(self, box: Box, x: Array, u: Array, columns: Columns, final: bool) -> Array:
        matched = self.matched
        point, linked = np.clip(0.0, *box), matched.indicators >= 0
        point[matched.index] = x
        if final:
            point = np.clip(point, *box)
            if matched.slacks:
                matched.slacks.fill(point)
            point = matched.form.completed(point)
        point[matched.indicators[linked]] = u[linked]
        return point


def _effort(rows: Rows, working: int, columns: int, steps: int) -> float:
    height = len(rows.offsets)
    side = working + height - rows.folded
    step = (
        2e-6
        + 1.5e-7 * (working + height / 2)
        + 6e-11 * side**3
        + 8e-9 * side**2
        + working * height * (1.5e-9 + 3e-11 * working)
    )
    return 1e-4 + (steps + 1) * step + columns * (3e-8 + 2e-10 * (height + working))
