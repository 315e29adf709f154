"""A typical size for each unknown, from one pass over the coefficients."""

import numpy as np

from spdsl.base.arrays import Array, group_maxima, group_sums
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm


def typical_sizes(form: NormalForm) -> Array:
    """The least size at which each would fill its box, or matter to the objective or to the rows."""
    function, guesses = form.objective, [form.upper - form.lower]
    curvature = np.zeros(form.size)
    curvature[function.index] = np.abs(function.curvature)
    constraints = Affine.stack([form.equalities, form.inequalities]).merged()
    constraints = constraints[np.flatnonzero(~constraints.within(form.discrete))]
    peaks = group_maxima(constraints.rows, np.abs(constraints.vals), len(constraints), 0.0)
    with np.errstate(all="ignore"):
        guesses.append(np.sqrt((abs(function.constant) + np.abs(function.weights) @ function.offset**2) / curvature))
        guesses.append(_beside_constants(constraints * (1 / peaks), form.size, 0.0))
        guesses += [_beside_constants(each.argument, form.size, 1.0) for each in form.epigraphs]
    sizes = np.min([np.where(each > 0, each, np.inf) for each in guesses], axis=0)
    if (unknown := np.isinf(sizes)).any():  # such an unknown is as large as the other terms of its rows
        terms = constraints.term_sizes(np.where(unknown, 0.0, sizes))[constraints.rows]
        beside = group_maxima(constraints.cols, terms / np.abs(constraints.vals), form.size, 0.0)
        sizes[unknown] = np.where(beside > 0, beside, 1.0)[unknown]
    for each in form.epigraphs:
        terms = each.argument.term_sizes(sizes / np.sqrt(max(1, len(each.argument.variables))))
        sizes[each.output] = np.where((found := each.atom.size(terms, terms)) > 0, found, 1.0)
    return sizes


def _beside_constants(rows: Affine, size: int, default: float) -> Array:
    """Each unknown's size when its column is as long as the constants; `default` stands for those if all are zero."""
    length = np.linalg.norm(rows.const) or default * np.sqrt(len(rows))
    return length / np.sqrt(group_sums(rows.cols, rows.vals**2, size))
