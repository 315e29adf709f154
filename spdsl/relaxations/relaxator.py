"""A recipe on a backend, as a relaxator; and the checker of its certificates."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.backends import driver, working_set
from spdsl.backends.session import Session
from spdsl.base.arrays import NO_INDEX, Array, largest
from spdsl.base.clock import NEVER, Deadline, check_time
from spdsl.conic.duality import NO_BOUND, Bound, DualPoint
from spdsl.conic.intervals import implied_box
from spdsl.conic.program import ConeProgram
from spdsl.passes.form import Box, NormalForm
from spdsl.relaxations import table, tightening
from spdsl.relaxations.context import Context, Survey
from spdsl.relaxations.contract import Relaxation
from spdsl.search.contract import Checked, NodeBound, Relaxator, Request
from spdsl.search.node import Certificate
from spdsl.structures.contract import Decline

SOURCE = "recipe"
NODE_ACCURACIES = 1e-5, 1e-3  # near the cutoff, and far below it
ROUGH = 0.03  # of its distance below the cutoff: a bound this accurate does for branching
WIDER = 4  # than the best point's support: enough to hold that of a relaxation
BUILDING = 3e-7  # seconds for each coefficient, during which nothing looks at the clock


class ConicRelaxator(Relaxator):
    """The conic form is built at its first node, with the bounds that the best point then allows."""

    def __init__(self, draft: Relaxation, survey: Survey, solver: str | None = None, within: str = "sdp") -> None:
        self.name, self.recipe = f"{SOURCE}/{draft.name}", draft.name
        self.draft, self.survey, self.within, self.named_solver = draft, survey, within, solver
        self.solver, self.setup_effort = "", draft.conic_seconds
        self.branches = draft.has_form and len(survey.form.choices) > 0
        self.context = Context(survey)
        self._preparing = 0.0  # effort
        self._box_proof: Certificate | None = None
        self._prepared: Relaxation | Decline | None = None

    def prepare(self, request: Request) -> Relaxation | Decline:
        if self._prepared is None:
            survey, form = self.survey, self.survey.form
            ceiling, self._box_proof = np.inf, survey.box_proof if self.recipe == table.SUPPORT else None
            if (len(form.links) or form.ranks) and self.recipe != table.SUPPORT:
                counts_alone = form.objective.is_linear and form.discrete[form.objective.linear.cols].all()
                ceiling = np.inf if counts_alone else request.ceiling
                if self.draft.needs_bounds:
                    self._box_proof, self._preparing = tightening.find_proof(Context(survey, ceiling), request.deadline)
                    survey.box_proof = self._box_proof
            self.context = Context(survey, ceiling, tightening.proven_box(form, self._box_proof))
            self._prepared = table.relax(self.draft.name, self.context, self.within)
        return self._prepared

    @property
    def relaxation(self) -> Relaxation:
        return self._prepared if isinstance(self._prepared, Relaxation) else self.draft

    @cached_property
    def _session(self) -> Session:
        return Session(_boxed(self.relaxation.program, self.context.ceiling), self.named_solver)

    def header(self) -> Certificate:
        return {
            "within": self.within,
            "ceiling": self.context.ceiling,
            "box": self._box_proof,
            "boxed": self.branches,
            "blocks": self.relaxation.program.block_names,
            "unit": abs(self.survey.form.report.scale),
        }

    def describe(self) -> tuple[str, str]:
        program = self.relaxation.program
        return "sdp" if self.relaxation.cone == "sdp" else program.cones.kind, program.describe_size()

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        first, form = self._prepared is None, self.survey.form
        check_time(BUILDING * self.draft.entries * first)
        if isinstance(relaxation := self.prepare(request), Decline):
            self.branches = False
            return NodeBound(effort=self.setup_effort / 10)
        made = not (box[0][form.choices] < box[1][form.choices]).any()
        accuracy = request.accuracy or (driver.ACCURACY if made or not self.branches else _node_accuracy(request))
        if self.branches and request.point_only:
            program = self._session.program.restricted(*box)
            found = self._session.roughly(program, request.deadline, accuracy)
        elif self.branches:
            program, enough = self._session.program.restricted(*box), np.inf if request.final else request.cutoff
            found = self._session.solve(program, request.deadline, accuracy, enough, warm, persistent=made or first)
        else:
            program = relaxation.program
            found = working_set.solve(program, self.named_solver, request.deadline, accuracy, _likely(form, request))
        solved, found.bound = NodeBound(effort=0.0), _trusted(found.bound, relaxation, form)
        if found.point is not None and found.bound.value < (np.inf if request.final else request.cutoff):
            solved = relaxation.read(found.point, request) if relaxation.read and found.ray is None else solved
            solved.point = found.point[: form.size] if relaxation.has_form else None
        solved.effort, solved.warm = found.effort + (2e-3 + self._preparing) * first, found.warm
        solved.bound = replace(found.bound, value=min(found.bound.value, self.context.ceiling))
        solved.ray = found.ray[: form.size] if found.ray is not None and relaxation.has_form else None
        solved.converged = found.settled(driver.NEARLY * accuracy) or (
            request.point_only and found.violation <= accuracy
        )
        solved.failures = found.failures
        if found.certificate:
            self.solver, solved.certificate = found.solver, _saved(found.certificate)
            if self.branches and (made or solved.bound.value < request.cutoff):
                solved.slopes = found.certificate.function(program).residual[: form.size]
                solved.if_raised, solved.if_lowered = _by_reduced_costs(
                    form, program, box, found.certificate, solved.bound, solved.slopes, self.context.ceiling
                )
        return solved


def _trusted(bound: Bound, relaxation: Relaxation, form: NormalForm) -> Bound:
    """A bound that is not certified forgives rounding, and with it all that nearly dependent columns could gain."""
    functions = [form.objective, *(row.function for row in form.quadratics)]
    return bound if bound.certified or all(each.separation > relaxation.resolution for each in functions) else NO_BOUND


def _likely(form: NormalForm, request: Request) -> Array:
    """The unknowns that a relaxation in a ball will use: those with the largest gradient at the best point."""
    if request.best is None or form.objective.convex:
        return NO_INDEX
    index, point = form.objective.index, request.best.point
    count = WIDER * int(np.count_nonzero(point[index]))
    return index[largest(np.abs(form.objective.gradient(point)[index]), count)]


def _node_accuracy(request: Request) -> float:
    distance = (request.cutoff - request.floor) / abs(request.cutoff) if request.cutoff else 0.0
    return float(np.clip(ROUGH * distance, *NODE_ACCURACIES)) if np.isfinite(distance) else NODE_ACCURACIES[0]


def _boxed(program: ConeProgram, ceiling: float) -> ConeProgram:
    """With the box that its rows imply, worked out once for all nodes."""
    lower, upper = implied_box(program, ceiling)
    return program if (lower > upper).any() else replace(program, box=(lower, upper))


def _saved(point: DualPoint) -> Certificate:
    used = np.flatnonzero(point.dual).astype(np.int32)
    rows = {"rows": used, "dual": point.dual[used]} if 2 * len(used) < len(point.dual) else {"dual": point.dual}
    return {**rows, "ceiling": point.ceiling, "infeasible": point.infeasible}


def _by_reduced_costs(
    form: NormalForm, program: ConeProgram, box: Box, point: DualPoint, bound: Bound, residual: Array, ceiling: float
) -> tuple[Array | None, Array | None]:
    """The same dual point, on the part of the node in which one choice moves against its reduced cost."""
    if point.ceiling < np.inf or point.infeasible or not np.isfinite(bound.value):
        return None, None
    at, slopes = form.choices, residual[form.choices] * (1 - 1e-9)
    up, down = box[0][at] + form.steps - program.box[0][at], program.box[1][at] - box[1][at] + form.steps
    raised, lowered = np.fmax(np.maximum(slopes, 0.0) * up, 0.0), np.fmax(np.maximum(-slopes, 0.0) * down, 0.0)
    return np.minimum(bound.value + raised, ceiling), np.minimum(bound.value + lowered, ceiling)


class ConicChecker:
    """A multiplier is found by its block's name, and a missing one counts as zero. Any dual point gives a valid bound,
    so a change to a recipe can weaken an old certificate, but never make it lie.
    """

    def __init__(self, recipe: str, survey: Survey, header: Certificate) -> None:
        self.form, self.ceiling, self.branches = survey.form, float(header["ceiling"]), bool(header["boxed"])
        context = Context(survey, self.ceiling, tightening.proven_box(survey.form, header["box"]))
        if isinstance(relaxation := table.relax(recipe, context, header["within"]), Decline):
            raise ValueError(relaxation.reason)
        self.relaxation, self.branches = relaxation, self.branches and relaxation.has_form
        self.program = _boxed(relaxation.program, self.ceiling) if self.branches else relaxation.program
        self.unit = float(header["unit"]) / abs(self.form.report.scale)
        now, start = {}, 0
        for name, rows in self.program.block_names:
            now[name, rows], start = np.arange(start, start + rows), start + rows
        blocks = header["blocks"] or self.program.block_names
        self._places = np.concatenate(
            [np.zeros(0, np.intp), *(now.get((name, rows), np.full(min(rows, 10**8), -1)) for name, rows in blocks)]
        )

    def _at(self, box: Box) -> ConeProgram:
        return self.program.restricted(*box) if self.branches else self.program

    def __call__(self, box: Box, saved: Certificate) -> Checked:
        program, dual = self._at(box), np.zeros(len(self.program.rows) + 1)
        places = self._places[saved["rows"]] if "rows" in saved else self._places
        if len(places) != len(saved["dual"]):
            return Checked(NO_BOUND)
        dual[places] = np.asarray(saved["dual"], float) * self.unit
        return self._checked(program, box, DualPoint(dual[:-1], float(saved["ceiling"]), bool(saved["infeasible"])))

    def solved_again(self, box: Box, deadline: Deadline = NEVER) -> Checked:
        """For a certificate that no longer gives its bound."""
        found = driver.solve(program := self._at(box), deadline=deadline, accuracy=driver.ACCURACY / 100)
        return self._checked(program, box, found.certificate) if found.certificate else Checked(NO_BOUND)

    def _checked(self, program: ConeProgram, box: Box, point: DualPoint) -> Checked:
        bound = _trusted(point.bound(program), self.relaxation, self.form)
        bound = replace(bound, value=min(bound.value, self.ceiling))
        if not self.branches:
            return Checked(bound)
        residual = point.function(program).residual
        return Checked(bound, *_by_reduced_costs(self.form, program, box, point, bound, residual, self.ceiling))
