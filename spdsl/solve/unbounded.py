"""Proof that a model is unbounded: a feasible point, and a ray from it along which the objective falls without end."""

from collections.abc import Iterator

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array, peak
from spdsl.base.clock import Deadline
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder
from spdsl.engines.covariance import null_basis
from spdsl.passes.convex import Box
from spdsl.passes.form import NormalForm
from spdsl.solve.tracker import Tracker

MOST_UNKNOWNS = 500
TOLERANCE = 1e-9


def confirm(tracker: Tracker, base: Array, direction: Array, units: Array) -> bool:
    """The original model has the last word: far along the ray it must accept the points, and find them ever better."""
    direction = _sharpened(tracker.form, direction, units)
    direction = direction * max(1.0, peak(base / units)) / (peak(direction / units) or 1.0)
    found = [tracker.judge(base + distance * direction) for distance in (0.0, 1e3, 1e6, 1e9)]
    values = [each.value for each in found if each]
    if (
        len(values) == len(found)
        and values[3] < values[2] < values[1]
        and values[2] - values[3] > 100 * (values[1] - values[2])
    ):
        tracker.unbounded = True
        limit = "a limit on the unknowns, such as ||x||_2 <= 1" if not tracker.form.objective.convex else "a constraint"
        tracker.notes.append(f"the objective improves without end; the model may lack {limit}")
    return tracker.unbounded


def _sharpened(form: NormalForm, direction: Array, units: Array) -> Array:
    """The direction with what nearly vanishes along it made to vanish to rounding; zero if that cannot be done.

    Rows that are only nearly parallel, or a square with a tiny weight, bound the model however far away.
    """
    inequalities, moving = _homogeneous(form.inequalities), direction != 0
    flat = inequalities[np.flatnonzero(inequalities.at(direction) > -1e-6 * inequalities.term_sizes(direction))]
    squares = [each.squares[0] for each in (form.objective, *(row.function for row in form.quadratics)) if each.squares]
    rows, index = Affine.stack([form.equalities, flat, *squares]).without(~moving), np.flatnonzero(moving)
    if len(rows) == 0 or len(index) > 4 * MOST_UNKNOWNS:
        return direction
    basis, sharp = null_basis((rows.dense(index) * units[index]).T), np.zeros(len(direction))
    sharp[index] = basis @ ((direction / units)[index] @ basis) * units[index]
    return sharp if peak(sharp / units) > 0.5 * peak(direction / units) else 0 * sharp


def descents(form: NormalForm, box: Box, units: Array, deadline: Deadline) -> Iterator[Array]:
    """Directions that every constraint allows for ever, and in which a non-convex objective curves down."""
    held = np.isfinite(box[0]) & np.isfinite(box[1])
    for part in (
        *(each.argument for each in (*form.epigraphs, *form.ranks)),
        *(each.entries for each in form.semidefinite),
    ):
        held[part.variables] = True
    for row in form.quadratics:
        if row.equality or not row.function.scaled(-1.0).convex:  # only a concave `<= 0` lets them grow freely
            held[row.function.index] = True
        held[row.function.linear.cols] = True
    objective = form.objective
    if held[objective.index].all() and held[objective.linear.cols].all():
        return
    for guess in _guesses(form, held, units):
        for direction in (guess, -guess):
            if not _allowed(form, box, direction) and (~held).sum() <= MOST_UNKNOWNS:
                direction = _nearest_allowed(form, box, held, direction, units, deadline)
            if direction.any() and _allowed(form, box, direction):
                yield direction


def _guesses(form: NormalForm, held: Array, units: Array) -> Iterator[Array]:
    objective, free = form.objective, np.flatnonzero(~held)
    bends = np.where(held[objective.index], 0.0, objective.curvature * units[objective.index] ** 2)
    for at in np.argsort(bends)[:5]:
        if bends[at] < 0:
            yield units * form.mask(objective.index[[at]])
    yield -form.cost * units**2 * ~(held | form.mask(objective.index))
    if len(free) <= MOST_UNKNOWNS:
        basis = null_basis((form.equalities.without(held).dense(free) * units[free]).T) * units[free, None]
        values, vectors = np.linalg.eigh(basis.T @ objective.hessian_on(free) @ basis)
        for vector in vectors[:, values < -1e-12 * peak(values)][:, :3].T:
            guess = np.zeros(form.size)
            guess[free] = basis @ vector
            yield guess


def _homogeneous(rows: Affine) -> Affine:
    return rows.with_const(np.zeros(len(rows)))


def _allowed(form: NormalForm, box: Box, direction: Array) -> bool:
    equations, inequalities = _homogeneous(form.equalities), _homogeneous(form.inequalities)
    return bool(
        not ((direction > 0) & np.isfinite(box[1]) | (direction < 0) & np.isfinite(box[0])).any()
        and (np.abs(equations.at(direction)) <= TOLERANCE * equations.term_sizes(direction)).all()
        and (inequalities.at(direction) <= TOLERANCE * inequalities.term_sizes(direction)).all()
    )


def _nearest_allowed(
    form: NormalForm, box: Box, held: Array, direction: Array, units: Array, deadline: Deadline
) -> Array:
    out = Builder()
    lower, upper = (np.where(held | np.isfinite(end), 0.0, end) for end in box)
    own, distance = Affine.of(out.variables(form.size, lower=lower, upper=upper)), Affine.of(out.variables(1))
    out.zero(_homogeneous(form.equalities), "")
    out.nonneg(-_homogeneous(form.inequalities), "")
    out.norms(distance, (own - direction) * (1 / units), np.zeros(form.size, dtype=np.intp), "")
    found = driver.solve(out.build(distance), deadline=deadline, accuracy=1e-8, persistent=False).point
    return (
        0 * direction
        if found is None
        else np.where(np.abs(found[:-1]) > 1e-6 * units * peak(direction / units), found[:-1], 0.0)
    )
