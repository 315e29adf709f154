"""What a recipe is given: the normal form, the structures found in it, and bounds on its unknowns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder
from spdsl.engines.covariance import Covariance
from spdsl.passes import box, convex
from spdsl.passes.convex import Box
from spdsl.passes.form import NormalForm
from spdsl.relaxations.contract import Decline
from spdsl.relaxations.definite import Definite, match_definite
from spdsl.relaxations.least_squares import LeastSquares, match_equations, match_least_squares
from spdsl.relaxations.sparsity import Ball, balls
from spdsl.relaxations.sphere import Sphere, match_sphere


class Structures:
    """Each is looked for once, when first asked for."""

    def __init__(self, form: NormalForm, earlier: Covariance | None = None) -> None:
        self.form = form
        self.covariance = earlier  # a neighbouring model's: if it is the same, all that is known of it carries over

    @cached_property
    def balls(self) -> list[Ball]:
        return balls(self.form)

    @cached_property
    def sphere(self) -> Sphere | Decline:
        found = match_sphere(self.form, self.balls)
        if isinstance(found, Sphere):
            if self.covariance and self.covariance.equals(found.problem.covariance):
                found.problem = replace(found.problem, covariance=self.covariance)
            self.covariance = found.problem.covariance
        return found

    @cached_property
    def positive_sphere(self) -> Sphere | None:
        return self.sphere.with_positive_part() if isinstance(self.sphere, Sphere) else None

    @cached_property
    def least_squares(self) -> LeastSquares | None:
        return match_least_squares(self.form)

    @cached_property
    def definite(self) -> Definite | None:
        return None if self.least_squares and self.least_squares.exact else match_definite(self.form)

    @cached_property
    def equations(self) -> LeastSquares | None:
        return match_equations(self.form)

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
    structures: Structures
    ceiling: float = np.inf  # points with a larger objective need not be covered
    proven: Box | None = None  # bounds that a solver helped to prove

    @property
    def form(self) -> NormalForm:
        return self.structures.form

    @cached_property
    def box(self) -> Box:
        return box.derived_box(self.form, self.ceiling, self.proven)

    @property
    def linear_box(self) -> Box:
        return self.structures.linear_box

    def unranked(self) -> list[str]:
        return [rank.label for rank in self.form.ranks]

    def not_convex(self) -> list[str]:
        return [row.label for row in self.form.quadratics if not row.convex]

    def bounded_start(self) -> Builder:
        """The convex constraints, with each entry under a card tied to its indicator by the derived bounds."""
        out = convex.start(self.form, self.box)
        convex.add_constraints(out, self.form)
        link_by_bounds(out, self.form, self.box)
        return out


def link_by_bounds(out: Builder, form: NormalForm, bounds: Box) -> None:
    """`L u <= w <= M u`, for each finite derived bound on an entry under a card."""
    variables, indicators = form.links.variable, form.links.indicator
    for sign, end, maths in ((1.0, bounds[0], "w >= L u"), (-1.0, bounds[1], "w <= M u")):
        usable = np.flatnonzero(np.isfinite(end[variables]) & (end[variables] != 0))
        rows = Affine.of(variables[usable]) - Affine.of(indicators[usable]) * end[variables[usable]]
        out.nonneg(rows * sign, maths)
