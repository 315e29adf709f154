"""Unknowns that one equation defines, such as the `r` of `r == A * x - y`, and the model with them written out."""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.tidy import noted

MOST_USES = 2  # of a defined unknown in other rows, each of which gets a copy of its definition

DEEPEST = 3  # further levels; each is a pass over the equations, and a recurrence would take one for each step


@dataclass(frozen=True, eq=False)
class Definitions:
    defined: Array
    other_equations: Affine  # in the model's unknowns, as they were
    values: Affine  # every unknown, in terms of those that are not defined


def definitions(form: NormalForm, eligible: Array) -> Definitions:
    """From the equations that hold exactly one eligible unknown; of several for the same one, the first."""
    rows = form.equalities.merged()
    leads = np.flatnonzero(eligible[rows.cols] & (rows.without(~eligible).row_counts() == 1)[rows.rows])
    leads = leads[np.unique(rows.cols[leads], return_index=True)[1]]
    equations, defined = rows.rows[leads], rows.cols[leads]
    expressions = rows[equations].without(eligible) * (-1 / rows.vals[leads])
    others = Affine.of(np.arange(form.size)).without(form.mask(defined))
    values = (others + expressions.scatter(defined, form.size)).merged()
    return Definitions(defined, rows[np.setdiff1d(np.arange(len(rows)), equations)], values)


def nested_definitions(form: NormalForm, eligible: Array) -> Definitions:
    """Also those that are defined in terms of defined ones."""
    found = definitions(form, eligible)
    for _ in range(DEEPEST):
        more = definitions(replace(form, equalities=found.other_equations), eligible & ~form.mask(found.defined))
        if not len(more.defined):
            break
        values = found.values.then(more.values).merged()
        found = Definitions(np.append(found.defined, more.defined), more.other_equations, values)
    return found


def written_out(form: NormalForm) -> NormalForm:
    """Put its definition for each free unknown that has one. It is then worked out, and cannot gain by a tolerance."""
    if not len(form.equalities) or form.outer_products or form.origin is not None:
        return form
    named = definitions(form, _eligible(form))
    if not len(named.defined):
        return form
    is_defined = form.mask(named.defined)

    def rows(old: Affine) -> Affine:
        return named.values.then(old).merged() if is_defined[old.variables].any() else old

    def function(old: Quadratic) -> Quadratic:
        inside = is_defined[old.index]
        if not inside.any():
            return replace(old, linear=rows(old.linear))
        old = old.with_residuals(inside & (old.diagonal != 0))
        residuals = rows(old.residuals)
        index = np.union1d(old.index[~inside], residuals.variables)
        diagonal = np.zeros(len(index))
        diagonal[np.searchsorted(index, old.index[~inside])] = old.diagonal[~inside]
        return Quadratic(rows(old.linear), index, diagonal, residuals.matrix(index), residuals.const, old.weights)

    rewritten = replace(
        form,
        lower=np.where(is_defined, 0.0, form.lower),
        upper=np.where(is_defined, 0.0, form.upper),
        objective=function(form.objective),
        equalities=named.other_equations,
        inequalities=rows(form.inequalities),
        quadratics=tuple(replace(row, function=function(row.function)) for row in form.quadratics),
        epigraphs=tuple(replace(each, argument=rows(each.argument)) for each in form.epigraphs),
        origin=named.values[named.defined].scatter(named.defined, form.own),
        defined=named.defined,
    )
    return noted(rewritten, len(named.defined), "unknowns were replaced by their definitions")


def _eligible(form: NormalForm) -> Array:
    """The model's free unknowns that stand in one equation, and can be taken out of it with no rounding."""
    equations = form.equalities.merged()
    eligible = np.isinf(form.lower) & np.isinf(form.upper) & ~form.discrete & (np.arange(form.size) < form.own)
    eligible &= np.bincount(equations.cols, minlength=form.size) == 1
    eligible[equations.cols[np.abs(np.frexp(equations.vals)[0]) != 0.5]] = False
    eligible[equations.cols[~equations.within(np.arange(form.size) < form.own)[equations.rows]]] = False
    eligible[form.links.variable] = False
    if not eligible.any():
        return eligible
    eligible &= ~form.in_low_rank
    for each in form.semidefinite:
        eligible[each.entries.variables] = False
    users = [form.inequalities, *(each.argument for each in form.epigraphs)]
    for function in (form.objective, *(row.function for row in form.quadratics)):
        if function.matrix is not None or not function.plainly_convex:
            eligible[function.index] = False
        users += [function.linear, function.residuals]
    eligible &= sum(np.bincount(each.cols, minlength=form.size) for each in users) <= MOST_USES
    for index in form.layout.values():  # the two ends of a series stand in one equation too, but nothing defines them
        eligible[index] &= (eligible | ~form.mask(equations.cols))[index].all()
    return eligible
