"""Directions in which a model may be unbounded. `passes/recession.py` is the judge of them."""

from collections.abc import Iterator

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array, null_basis, peak
from spdsl.base.clock import Deadline, check_time
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder
from spdsl.model.assess import is_plainly_feasible
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.recession import is_ray
from spdsl.search.state import Ray, State

MOST_UNKNOWNS = 500  # for the guesses that need a dense decomposition or a solve
TOLERANCE = 1e-9  # of a row's terms; it only screens guesses for the judge
NOISE = 1e-7  # of a direction's largest entry
DISTANCES = (0.0, 1.0, 1e3)  # at which a ray may start, since a concave constraint may hold only further out
FAR_OUT = 1e9  # along a false ray, where the constraint that stops it is plainly broken
DIGITS = 5  # of a direction that a solver is trusted with
NEARLY_ZERO = 1e-6  # relative: a solver's error in a row's slope or in an entry
AXES_TRIED, EIGENVECTORS_TRIED = 5, 3  # those that curve down most; each may cost a solve
CURVED = 1e-12  # of the largest eigenvalue; a smaller one is rounding
ACCURACY = 1e-8  # finer than what is then taken as zero


def ray_from(state: State, form: NormalForm, base: Array, direction: Array, units: Array) -> Ray | None:
    """The proof of unboundedness that a point and a rough direction give, if any."""
    lengths = np.abs(direction / units)
    rough = np.where(lengths > NOISE * peak(lengths), direction, 0.0)
    for tried in (rough, _sharpened(form, rough, units), _rounded(rough)):
        tried = tried * max(1.0, peak(base / units)) / (peak(tried / units) or 1.0)
        for distance in DISTANCES:
            if is_ray(form, point := base + distance * tried, tried):
                if not is_ray(state.form, point := state.form.completed(point), tried):
                    state.rejected.append(base + FAR_OUT * tried)
                elif (start := state.accepted(point)) and is_plainly_feasible(state.judge.model, start.assessment):
                    return Ray(start, tried)
    return None


def _rounded(direction: Array) -> Array:
    """A curved cone's rays are often in whole ratios, which a solver only comes near."""
    return np.round(direction / (peak(direction) or 1.0), DIGITS)


def _sharpened(form: NormalForm, direction: Array, units: Array) -> Array:
    """The direction with what nearly vanishes along it made to vanish to rounding; zero if that cannot be done.

    Rows that are only nearly parallel, or a square with a tiny weight, bound the model however far away.
    """
    inequalities, moving = form.inequalities.homogeneous(), direction != 0
    flat = inequalities[np.flatnonzero(inequalities.at(direction) > -NEARLY_ZERO * inequalities.term_sizes(direction))]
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
        check_time()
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
    for at in np.argsort(bends)[:AXES_TRIED]:
        if bends[at] < 0:
            yield units * form.mask(objective.index[[at]])
    yield -form.cost * units**2 * ~(held | form.mask(objective.index))
    if len(free) <= MOST_UNKNOWNS:
        basis = null_basis((form.equalities.without(held).dense(free) * units[free]).T) * units[free, None]
        values, vectors = np.linalg.eigh(basis.T @ objective.hessian_on(free) @ basis)
        for vector in vectors[:, values < -CURVED * peak(values)][:, :EIGENVECTORS_TRIED].T:
            guess = np.zeros(form.size)
            guess[free] = basis @ vector
            yield guess


def _allowed(form: NormalForm, box: Box, direction: Array) -> bool:
    equations, inequalities = form.equalities.homogeneous(), form.inequalities.homogeneous()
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
    out.zero(form.equalities.homogeneous(), "")
    out.nonneg(-form.inequalities.homogeneous(), "")
    out.norms(distance, (own - direction) * (1 / units), np.zeros(form.size, dtype=np.intp), "")
    found = driver.solve(out.build(distance), deadline=deadline, accuracy=ACCURACY, persistent=False).point
    return (
        0 * direction
        if found is None
        else np.where(np.abs(found[:-1]) > NEARLY_ZERO * units * peak(direction / units), found[:-1], 0.0)
    )
