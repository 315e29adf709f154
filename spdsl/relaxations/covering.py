"""Covering rows, which need no big-M: if some indicators cannot all be 0, then their sum is at least 1.

Each row rests on a dual ray of the model's convex part. The relaxation is a linear program in the indicators alone.
"""

from functools import cached_property
from typing import Any

import numpy as np

from spdsl.backends.highs_backend import Simplex
from spdsl.backends.session import Session
from spdsl.base.arrays import Array, group_maxima
from spdsl.conic.affine import Affine
from spdsl.conic.duality import Bound, DualPoint
from spdsl.conic.program import Builder, ConeProgram
from spdsl.passes.convex import convex_part
from spdsl.passes.form import Box, NormalForm
from spdsl.relaxations.context import Survey
from spdsl.search.contract import Checked, NodeBound, Relaxator, Request
from spdsl.search.domains import discrete_rows
from spdsl.search.node import Certificate, Change

VIOLATED = 0.9  # a row whose indicators sum to less is added; those nearer 1 would barely move the bound
TRIES = 4  # searches for rows in one call
ROOT_PATIENCE = 12  # calls with no gain, after which the root is left
GAIN = 1e-3  # of the bound


def applies(form: NormalForm) -> bool:
    """To a cost on counts alone. Equations, and entries with no sign and no box, make rows too long to be of use."""
    counts_alone = form.objective.is_linear and form.is_indicator[form.objective.linear.cols].all()
    linear = not (form.quadratics or form.semidefinite or form.epigraphs or form.ranks)
    signed = ((form.lower >= 0) | (form.upper <= 0) | np.isfinite(form.upper - form.lower))[form.links.variable].all()
    return bool(
        len(form.links) and counts_alone and linear and signed and form.inequalities.count > form.equalities.count
    )


def _switched_off(form: NormalForm, program: ConeProgram, indicators: Array) -> ConeProgram:
    zeros = np.zeros(len(indicators))
    return program.restricted(*form.with_choices(*Change(indicators, zeros, zeros).applied((form.lower, form.upper))))


def _master(form: NormalForm, covers: list[Array]) -> ConeProgram:
    out = Builder()
    out.variables(
        form.size, lower=np.where(form.discrete, form.lower, 0.0), upper=np.where(form.discrete, form.upper, 0.0)
    )
    rows = discrete_rows(form)
    out.nonneg(-rows[np.flatnonzero(rows.within(form.discrete))], "the rows on indicators")
    owners = np.repeat(np.arange(len(covers)), [len(each) for each in covers])
    columns = np.concatenate([owners[:0], *covers])
    out.nonneg(Affine(owners, columns, np.ones(len(owners)), -np.ones(len(covers))), "covering rows")
    return out.build(form.objective.linear)


def _on_choices(form: NormalForm, program: ConeProgram, box: Box) -> ConeProgram:
    return program.restricted(np.where(form.discrete, box[0], 0.0), np.where(form.discrete, box[1], 0.0))


class CoveringRelaxator(Relaxator):
    """Its rows hold everywhere, so all nodes share them."""

    name, solver, share = "covering/rows", "highs", 0.5

    def __init__(self, survey: Survey) -> None:
        self.form, self.setup_effort = survey.form, 3e-3 + 1e-6 * survey.entries
        self._covers: list[Array] = []
        self._rays: list[Array] = []
        self._certified, self._best, self._idle = True, 0.0, 0
        self._program = _master(self.form, [])
        self._simplex, self._first_cover = Simplex(self._program), len(self._program.rows)

    @cached_property
    def _session(self) -> Session:
        return Session(convex_part(self.form, objective=False))

    def header(self) -> Certificate:
        return {"covers": self._covers, "rays": self._rays}

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        form, solved = self.form, NodeBound(effort=0.0)
        shares, random = warm or (np.zeros(form.size), np.random.default_rng(request.seed))
        for tries in (TRIES, 0) if self._idle < ROOT_PATIENCE else (0, 1, 0):
            if not tries:
                self._solve_master(box, request, solved)
                if solved.point is None or solved.bound.value >= request.cutoff:
                    return solved
                shares = solved.point
            for _ in range(tries):
                solved.effort += self._separate(box, shares, random, request)
        solved.warm = shares, random
        if self._idle < ROOT_PATIENCE:
            gained = solved.bound.value > self._best + GAIN * abs(self._best)
            self._best, self._idle = (solved.bound.value, 0) if gained else (self._best, self._idle + 1)
            solved.unfinished = True
        return solved

    def _solve_master(self, box: Box, request: Request, solved: NodeBound) -> None:
        form, known = self.form, len(self._program.rows)
        if known < self._first_cover + len(self._covers):
            self._program = _master(form, self._covers)
            self._simplex.add_rows(self._program.rows[np.arange(known, len(self._program.rows))])
        master = _on_choices(form, self._program, box)
        raw = self._simplex.solve(master.lower, master.upper, request.deadline.remaining)
        solved.effort += 5e-4 + 3e-8 * master.rows.count + self._simplex.pivots * (6e-6 + 3e-9 * master.rows.count)
        if raw.dual is not None:
            point, used = DualPoint(raw.dual, infeasible=raw.claim == "infeasible"), np.flatnonzero(raw.dual)
            solved.bound, solved.point = Bound(point.bound(master).value, self._certified), raw.point
            solved.certificate = {"rows": used, "dual": raw.dual[used], "infeasible": point.infeasible}
            if raw.point is not None:
                raw.point[form.links.variable] = raw.point[form.links.indicator]  # branching goes by the entries

    def _separate(self, box: Box, shares: Array, random: "np.random.Generator", request: Request) -> float:
        """Switch off the indicators below a random level. While that is infeasible, let one of its causes back in."""
        form, session, effort = self.form, self._session, 0.0
        open_ones = form.choices[form.is_indicator[form.choices] & (box[0][form.choices] == 0)]
        off = open_ones[shares[open_ones] <= random.uniform(0, VIOLATED / 2) * random.uniform(0, 1, len(open_ones))]
        while not request.deadline.passed:
            program = _switched_off(form, session.program, off)
            found = session.solve(program, request.deadline, 1e-6)
            effort += found.effort
            if found.certificate is None or found.bound.value < np.inf:
                break
            cover = np.intersect1d(off, self._causes(found.certificate, program))
            bound = found.certificate.bound(_switched_off(form, session.program, cover))
            if bound.value < np.inf or not len(cover):
                break
            if shares[cover].sum() < VIOLATED:
                self._covers.append(cover)
                self._rays.append(found.certificate.dual)
                self._certified &= bound.certified
            off = off[off != cover[np.argmax(shares[cover] + random.random(len(cover)) / 10)]]
        return effort

    def _causes(self, ray: DualPoint, program: ConeProgram) -> Array:
        """The indicators of the entries that could undo the ray, were they let move."""
        form, links = self.form, self.form.links
        function = ray.function(program)
        residual = np.where(function.cancelled, 0.0, function.residual)[: form.size]
        helps = np.maximum(residual * (form.lower < 0), -residual * (form.upper > 0))
        return np.flatnonzero(group_maxima(links.indicator, helps[links.variable], form.size, 0.0) > 0)


class CoveringChecker:
    def __init__(self, form: NormalForm, header: Certificate) -> None:
        if not applies(form):
            raise ValueError("the objective is not a count")
        self.form, covers = form, [np.asarray(each, np.intp) for each in header["covers"]]
        program, self.certified = convex_part(form, objective=False), True
        for cover, ray in zip(covers, header["rays"], strict=True):
            bound = DualPoint(np.asarray(ray, float), infeasible=True).bound(_switched_off(form, program, cover))
            if bound.value < np.inf or not form.is_indicator[cover].all():
                raise ValueError("a covering row does not follow from its ray")
            self.certified &= bound.certified
        self.master = _master(form, covers)

    def __call__(self, box: Box, saved: Certificate) -> Checked:
        dual = np.zeros(len(self.master.rows))
        dual[saved["rows"]] = saved["dual"]
        bound = DualPoint(dual, infeasible=bool(saved["infeasible"])).bound(_on_choices(self.form, self.master, box))
        return Checked(Bound(bound.value, self.certified))
