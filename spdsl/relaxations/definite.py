"""The structure of a portfolio: a definite quadratic with card, under bounds and a few linear rows."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, is_definite, peak
from spdsl.base.clock import Deadline
from spdsl.conic.affine import Affine
from spdsl.engines import best_first
from spdsl.engines.constrained import LEAST_EIGENVALUE, Constrained, ConstrainedBounder
from spdsl.engines.regression import Fit
from spdsl.engines.steps import Allowance, Search
from spdsl.passes.form import NormalForm
from spdsl.relaxations.sparsity import not_zero, sparsity

MOST_UNKNOWNS, MOST_ROWS = 1000, 200


@dataclass(eq=False)
class Definite:
    """With `y = scale * z[index]`, the form's objective is `constant` plus the problem's objective at y."""

    form: NormalForm
    index: Array
    scale: Array
    problem: Constrained
    constant: float
    best: Fit | None = None
    unit = 1.0

    @property
    def exact(self) -> bool:
        """With no point in hand the model may be infeasible, which only the general search can show."""
        return self.best is None or bool(np.isfinite(self.best.value))

    def to_form(self, value: float) -> float:
        return self.constant + value

    def candidates(self, y: Array) -> list[Array]:
        bounds = self.form.lower[self.index], self.form.upper[self.index]
        return [self.form.point_with(self.index, np.clip(y / self.scale, *bounds))]

    def first_vector(self, deadline: Deadline, afresh: bool = False) -> Array:
        if self.best is None or afresh:
            return self.rounded_vector(1 / self.scale, deadline)
        return self.best.vector(len(self.index))

    def rounded_vector(self, values: Array, deadline: Deadline, warm: bool = False) -> Array:
        sizes = np.abs(values * self.scale)
        found = ConstrainedBounder(self.problem, deadline).thinned(np.flatnonzero(sizes > 1e-4 * peak(sizes)))
        self.best = found if self.best is None or found.beats(self.best) else self.best
        return self.best.vector(len(self.index))

    def searches(self, allowance: Allowance, deadline: Deadline) -> tuple[list[Search], list[Search]]:
        start = self.best or Fit(np.inf, np.zeros(0, dtype=np.intp), np.zeros(0))
        return [best_first.search(ConstrainedBounder(self.problem, deadline), start, allowance)], []


def match_definite(form: NormalForm) -> Definite | None:
    function, linked = form.objective, form.mask(form.links.variable)
    index = function.index[not_zero(form, function.index)]
    if not 0 < len(index) <= MOST_UNKNOWNS or form.quadratics or form.semidefinite or form.epigraphs or form.ranks:
        return None
    lower, upper, counts = form.lower[index], form.upper[index], sparsity(form, index)
    if not (counts.exact and linked[index].all() and form.is_indicator[form.choices].all()):
        return None
    rows = Affine.stack([form.equalities, form.inequalities[np.flatnonzero(~counts.rows)]])
    zero, inside = ~not_zero(form, np.arange(form.size)), form.mask(index)
    if len(rows) > MOST_ROWS or (lower > 0).any() or (upper < 0).any() or not rows.within(inside | zero).all():
        return None
    slope, hessian = function.expanded, function.hessian_on(index)
    if not (slope.within(inside | zero | form.is_indicator).all() and (np.diag(hessian) > 0).all()):
        return None
    scale = np.sqrt(np.diag(hessian))
    hessian = (hessian + hessian.T) / np.outer(2 * scale, scale)
    matrix = rows.without(~inside).dense(index) / scale
    lengths = np.linalg.norm(matrix, axis=1)
    if not (lengths.all() and is_definite(hessian - LEAST_EIGENVALUE * np.eye(len(index)))):
        return None
    problem = Constrained(
        hessian,
        slope.without(~inside).dense(index)[0] / (-2 * scale),
        matrix / lengths[:, None],
        -rows.const / lengths,
        len(form.equalities),
        lower * scale,
        upper * scale,
        counts.penalty,
        counts.budget,
    )
    return Definite(form, index, scale, problem, float(slope.const[0]))
