"""What a recipe is given: the normal form, the structures found in it, and bounds on its unknowns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder
from spdsl.passes import box, convex
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.sparsity import Ball, balls
from spdsl.search.node import Certificate
from spdsl.structures.table import Matches


class Survey:
    """What the recipes need to know of a normal form, each thing worked out once."""

    def __init__(self, matches: Matches) -> None:
        self.matches, self.form = matches, matches.form
        self.box_proof: Certificate | None = None  # once a relaxation has needed it

    @cached_property
    def balls(self) -> list[Ball]:
        return balls(self.form)

    @cached_property
    def linear_box(self) -> Box:
        return box.linear_box(self.form)

    @cached_property
    def entries(self) -> float:
        """Roughly how many coefficients the form's convex part has."""
        form = self.form
        rows = [
            form.equalities,
            form.inequalities,
            *(each.entries for each in form.semidefinite),
            *(each.argument for each in form.epigraphs),
        ]
        total = float(form.size + sum(part.count for part in rows))
        for function in (form.objective, *(row.function for row in form.quadratics)):
            side = len(function.index)
            total += side + side**2 / 2 * (function.matrix is not None)
            total += 0 if function.factor is None else min(function.factor.size, 1.5 * side**2)
        return total

    @cached_property
    def sides(self) -> list[int]:
        """The sides of the model's own semidefinite blocks."""
        matrices = [
            each.atom.shape[0]
            for each in self.form.epigraphs
            if each.atom.shape != (1, 1) and each.atom.accepts == "affine"
        ]
        return [each.side for each in self.form.semidefinite] + matrices


@dataclass(frozen=True, eq=False)
class Context:
    survey: Survey
    ceiling: float = np.inf  # points with a larger objective need not be covered
    proven: Box | None = None  # bounds that a solver helped to prove

    @property
    def form(self) -> NormalForm:
        return self.survey.form

    @cached_property
    def box(self) -> Box:
        return box.derived_box(self.form, self.ceiling, self.proven)

    @property
    def linear_box(self) -> Box:
        return self.survey.linear_box

    def unranked(self) -> list[str]:
        return [rank.label for rank in self.form.ranks]

    def not_convex(self) -> list[str]:
        return [row.label for row in self.form.quadratics if not row.convex]

    def bounded_start(self) -> Builder:
        """The convex constraints, with each entry under a card tied to its indicator by the derived bounds."""
        out = convex.start(self.form, self.box)
        convex.add_constraints(out, self.form)
        link_by_bounds(out, self.form, self.box)
        link_by_balls(out, self.form, self.survey.balls)
        return out


def link_by_bounds(out: Builder, form: NormalForm, bounds: Box) -> None:
    """`L u <= w <= M u`, for each finite derived bound on an entry under a card."""
    variables, indicators = form.links.variable, form.links.indicator
    for sign, end, maths in ((1.0, bounds[0], "w >= L u"), (-1.0, bounds[1], "w <= M u")):
        usable = np.flatnonzero(np.isfinite(end[variables]) & (end[variables] != 0))
        rows = Affine.of(variables[usable]) - Affine.of(indicators[usable]) * end[variables[usable]]
        out.nonneg(rows * sign, maths)


def link_by_balls(out: Builder, form: NormalForm, found: list[Ball]) -> None:
    """`||w|| <= r u`, for each ball around entries that share one indicator."""
    covers = [(ball, form.cover(ball.index)) for ball in found if len(ball.index) > 1]
    own = [(ball, cover[[0]]) for ball, cover in covers if not cover.const.any() and len(cover.variables) == 1]
    if own:
        entries = Affine.stack([Affine.of(ball.index) * ball.scale for ball, _ in own])
        groups = np.repeat(np.arange(len(own)), [len(ball.index) for ball, _ in own])
        out.norms(Affine.stack([indicator for _, indicator in own]), entries, groups, "||w|| <= r u, for a group")
