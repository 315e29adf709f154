"""Whether a normal form is unbounded along a ray. Each constraint is followed to infinity, not tried at a far point."""

import numpy as np

from spdsl.base.arrays import EPS, ROUNDING, Array, group_maxima
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import Quadratic

FLAT = 8 * EPS  # of its terms: a rate this small is zero for coefficients that differ by rounding
FALLING = 1e3 * FLAT  # and the objective's must be this large, so that no such rounding could stop it
DISTANT = 2.0**200  # so far along a ray that a convex function has reached its last slope


def is_ray(form: NormalForm, start: Array, direction: Array) -> bool:
    """Whether the objective falls without end, through points that are feasible if `start` is."""
    point, direction = form.completed(start), np.where(form.discrete & ~form.integer, 0.0, direction)
    direction = np.where(form.is_indicator, 0.0, direction)
    direction[form.links.variable] = _rates(form.links.entries, direction)
    for each in form.epigraphs:
        direction[each.output] = (
            each.atom.evaluate(each.argument.at(point) + DISTANT * _rates(each.argument, direction)) / DISTANT
        )
        direction[each.output] *= np.abs(direction[each.output]) > DISTANT**-0.5
    if len(form.slacks):
        slacks, floors = form.slack_floors
        direction[form.slacks] = group_maxima(slacks, _rates(floors, direction), form.size, 0.0)[form.slacks]
    if not np.isfinite(direction).all() or not _keeps_choices(form, point, direction):
        return False
    if ((direction > 0) & np.isfinite(form.upper) | (direction < 0) & np.isfinite(form.lower)).any():
        return False
    if _rates(form.equalities, direction).any() or (_rates(form.inequalities, direction) > 0).any():
        return False
    for rows in form.semidefinite:
        matrices = _rates(rows.entries, direction).reshape(-1, rows.side, rows.side)
        roots = np.sqrt(np.abs(matrices.diagonal(0, 1, 2)))
        balanced = np.where(matrices == 0, 0.0, matrices / np.maximum(roots[:, :, None] * roots[:, None, :], 1e-150))
        if np.linalg.eigvalsh(balanced).min() < -FLAT * rows.side:
            return False
    for row in form.quadratics:
        bend, slope = _along(row.function, point, direction, FLAT)
        if (bend or slope) if row.equality else (bend > 0 or slope > 0):
            return False
    bend, slope = _along(form.objective, point, direction, FLAT)
    sure_bend, sure_slope = _along(form.objective, point, direction, FALLING)
    return sure_bend < 0 or (bend <= 0 and sure_slope < 0)


def _keeps_choices(form: NormalForm, point: Array, direction: Array) -> bool:
    """Entries move only where they are paid for, and no rank rises.

    Whole numbers may move at any rates: those are rational, so they come back to whole values again and again.
    """
    links = form.links
    if ((direction[links.variable] != 0) & (point[links.indicator] < 1)).any():
        return False
    counting = form.inequalities[np.flatnonzero(~form.inequalities.within(~form.is_count))]
    if (counting.at(point) > ROUNDING * counting.term_sizes(point)).any():
        return False  # an entry that the model takes for zero is being paid for
    for each in form.ranks:
        there, rate = (
            part.reshape(-1, *each.atom.shape) for part in (each.argument.at(point), _rates(each.argument, direction))
        )
        joined = [np.linalg.matrix_rank(np.concatenate([there, rate], axis)) for axis in (1, 2)]
        if (np.minimum(*joined) > np.linalg.matrix_rank(there)).any():
            return False
    return True


def _rates(rows: Affine, direction: Array, flat: float = FLAT) -> Array:
    rows = rows.homogeneous()
    rates = rows.at(direction)
    return np.where(np.abs(rates) <= flat * rows.term_sizes(direction), 0.0, rates)


def _along(function: Quadratic, point: Array, direction: Array, flat: float) -> tuple[float, float]:
    """The coefficients of t^2 and of t; each is 0 if it is lost in the rounding of its terms."""
    at, step, linear = point[function.index], direction[function.index], function.linear
    bends, slopes = (
        [function.diagonal * step**2],
        [2 * function.diagonal * step * at, linear.vals * direction[linear.cols]],
    )
    if function.factor is not None:
        rates = _rates(Affine.from_matrix(function.factor, function.index), direction)
        bends.append(function.weights * rates**2)
        slopes.append(2 * function.weights * rates * (function.factor @ at + function.offset))
    if function.matrix is not None:
        image = _rates(Affine.from_matrix(function.matrix, function.index), direction)
        bends.append(image * step)
        slopes.append(2 * image * at)
    bend, slope = (
        float(terms.sum()) * (abs(terms.sum()) > flat * np.abs(terms).sum())
        for terms in map(np.concatenate, (bends, slopes))
    )
    return bend, slope
