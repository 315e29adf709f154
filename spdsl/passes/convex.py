"""The convex part of a normal form, as cones. Every recipe starts from here."""

import numpy as np

from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder, ConeProgram
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.quadratic import Quadratic


def start(form: NormalForm, box: Box | None = None) -> Builder:
    """A builder whose first unknowns are the form's, with all the constraints that are linear or conic."""
    out = Builder()
    # An atom's sign follows from its cones; as a constraint too it would only make the optimum degenerate.
    lower = form.lower.copy()
    for each in form.epigraphs:
        lower[each.output[lower[each.output] == 0]] = -np.inf
    out.variables(form.size, lower=lower, upper=form.upper, box=box or (form.lower, form.upper))
    out.names.update(form.layout)
    if len(form.links):
        out.name("u", np.flatnonzero(form.is_indicator))
    out.zero(form.equalities, "the model's linear equations")
    out.nonneg(-form.inequalities, "the model's linear inequalities")
    for rows in form.semidefinite:
        out.semidefinite(rows.entries, rows.side, rows.label)
    for each in form.epigraphs:
        each.atom.lower(out, Affine.of(each.output), each.argument, f"t >= {each.label}")
    return out


def at_most_zero(out: Builder, function: Quadratic, maths: str, slack: Affine | None = None) -> None:
    """Add `function <= slack`, for a convex function."""
    assert function.squares is not None
    residuals, rest = function.squares
    limit_squares(out, residuals, -rest if slack is None else slack - rest, maths)


def limit_squares(out: Builder, residuals: Affine, limit: Affine, maths: str) -> None:
    """Add `||residuals||^2 <= limit`."""
    together = np.zeros(len(residuals), dtype=np.intp)
    if len(residuals) == 0 or (limit.count == 0 and limit.const[0] < 0):
        out.nonneg(limit, maths)
    elif limit.count:
        out.squares(limit, Affine.constant(1.0), residuals, together, maths)
    elif limit.const[0] == 0:
        out.zero(residuals, maths)
    else:
        out.norms(Affine.constant(np.sqrt(limit.const)), residuals, together, maths)


def above_squares(out: Builder, residuals: Affine, maths: str) -> Affine:
    """A new unknown that is at least `||residuals||^2`."""
    if len(residuals) == 0:
        return Affine.constant(0.0)
    above = Affine.of(out.variables(1, box=(0.0, np.inf)))
    limit_squares(out, residuals, above, maths)
    return above


def add_constraints(out: Builder, form: NormalForm) -> None:
    """Add the convex side of each quadratic constraint."""
    for row in form.quadratics:
        if row.function.convex:
            at_most_zero(out, row.function, row.label)


def add_objective(out: Builder, function: Quadratic) -> Affine:
    """An affine function that can come down to a convex one."""
    assert function.squares is not None
    residuals, rest = function.squares
    return rest + above_squares(out, residuals, "t >= the objective's squares")


def convex_part(form: NormalForm, box: Box | None = None, objective: bool = True) -> ConeProgram:
    """The form without its links and whatever is not convex; a non-convex objective becomes zero."""
    out = start(form, box)
    add_constraints(out, form)
    return out.build(
        add_objective(out, form.objective) if objective and form.objective.convex else Affine.constant(0.0)
    )
