"""Losses that fall for ever toward a value that they never reach, as the logistic does on separable classes."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.model.atoms import Exp, Logistic
from spdsl.passes.form import NormalForm

SATURATED = -12.0  # a solver that follows such a loss down takes some argument far below this
VANISHED = 750.0  # the exponential of minus this is 0 in floating point


def _arguments(form: NormalForm) -> Affine:
    """Of the objective's losses that fall toward zero."""
    fading = [each for each in form.epigraphs if type(each.atom) in (Logistic, Exp)]
    return Affine.stack([each.argument[np.flatnonzero(form.cost[each.output] > 0)] for each in fading])


def scaled_to_no_loss(form: NormalForm, point: Array) -> Array | None:
    """If a point separates all the samples, and nothing charges for its size: a multiple whose loss rounds to zero."""
    if not (form.epigraphs and form.objective.is_linear and len(margins := -_arguments(form).at(point))):
        return None
    return np.where(form.discrete, point, point * VANISHED / margins.min()) if margins.min() > 0 else None


def is_never_attained(form: NormalForm, point: Array) -> bool:
    """Whether, on the point's support, some direction lowers one such loss and raises nothing."""
    if not form.epigraphs or not ((arguments := _arguments(form)).at(point) < SATURATED).any():
        return False
    from scipy.optimize import linprog

    held = form.discrete | form.mask(form.links.variable[point[form.links.variable] == 0])
    others = [each.argument for each in form.epigraphs if type(each.atom) not in (Logistic, Exp)]
    for function in (form.objective, *(row.function for row in form.quadratics)):
        held[function.index] = True
    for rows in (*others, *(row.function.linear for row in form.quadratics), *(e.entries for e in form.semidefinite)):
        held[rows.variables] = True
    for each in form.epigraphs:
        held[each.output] = True
    free = np.flatnonzero(~held)
    if not len(free):
        return False
    rising = Affine.stack([arguments, form.inequalities, form.objective.linear, form.equalities, -form.equalities])
    total = arguments.without(held).sum().dense(free)[0]
    matrix = Affine.stack([rising.without(held), Affine.from_matrix(-total[None], free)]).sparse(free)
    ends = np.where(np.isfinite([form.lower[free], form.upper[free]]), 0.0, [[-np.inf], [np.inf]])
    found = linprog(total, A_ub=matrix, b_ub=np.append(np.zeros(len(rising)), 1.0), bounds=ends.T)
    return bool(found.success and found.fun < -0.5)
