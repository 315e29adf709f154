"""From a solver's nearly feasible point to one with exact zeros and active constraints that hold to rounding."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, peak
from spdsl.base.clock import check_time
from spdsl.conic.affine import Affine
from spdsl.model.atoms import EvenPower
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.separation import scaled_to_no_loss
from spdsl.search.state import Incumbent, State

MOST_DENSE = 4e6  # entries of a Jacobian that is solved directly
MOST_NEWTON = 400  # unknowns for which the objective is minimised too
ACTIVE = 1e-6  # of its terms; a row with less room than a solver's tolerance is taken to bind
NEARLY_EXACT = 0.1  # of its terms; the eighth power of a residual this large is under a solver's tolerance
CLEAN = 1e-9  # a violation that is not worth more work
AS_GOOD = 1e-7  # of the objective: what cleaning may lose, which is about a solver's own error
LEAST_SCALE = 1e-3  # of its usual size; a value nearer zero is measured against this
UNCLEAN_CHARGE = 100  # times that loss: what a point must gain to be kept in spite of a violation
FAR, FAR_VIOLATION = 30, 1e-4  # beyond this many units, a quadratic must also hold on the scale of one unit
SNAPS = (1e-6, 1e-9, 1e-4)  # how near a bound or zero an entry is moved onto it: the usual, a careful and a bold try
USUAL_STEPS = 6  # Newton's method needs no more from a solver's point
VANISHING = 1e-13  # relative: a step, an entry or an eigenvalue this small is rounding
LEAST_SINGULAR, LEAST_CURVATURE = 1e-11, 1e-12  # relative; the rows and the Hessian count as singular below these
LSQR_ACCURACY, LSQR_STEPS = 1e-14, 500  # the rows must hold to rounding, and the next step mends what is left


def settle(state: State, form: NormalForm, point: Array, box: Box, units: Array) -> Incumbent | None:
    """The cleanest version of a point that is as good as the point itself, if the model accepts any."""
    point, found = np.clip(point, *box), []
    expected = form.objective.at(point)
    slack = AS_GOOD * max(
        abs(expected), LEAST_SCALE * form.objective.term_size(np.minimum(units, np.abs(point) + LEAST_SCALE * units))
    )
    for version in _versions(form, point, box, units):
        if not _has_run_off(form, version, units) and (judged := state.accepted(version)):
            if judged.value <= expected + slack and judged.assessment.violation <= CLEAN:
                return judged
            found.append(judged)
        if state.deadline.passed and found:
            break
    return min(found, key=lambda each: _merit(each, slack), default=None)


def _has_run_off(form: NormalForm, point: Array, units: Array) -> bool:
    """Whether a quadratic constraint seems to hold only because the point is huge, and its terms with it."""
    for row in form.quadratics if peak(point / units) > FAR else ():
        value, usual = row.function.at(point), np.abs(row.function.curvature) @ units[row.function.index] ** 2
        if not row.convex and (abs(value) if row.equality else value) > FAR_VIOLATION * (
            usual + abs(row.function.constant)
        ):
            return True
    return False


def _merit(found: Incumbent, slack: float) -> float:
    return found.value + UNCLEAN_CHARGE * slack * (found.assessment.violation > CLEAN)


def _versions(form: NormalForm, point: Array, box: Box, units: Array) -> Iterator[Array]:
    sizes = np.minimum(units, np.maximum(peak(point / units), LEAST_SCALE) * units)
    small = form.size <= MOST_NEWTON or (box[0] < box[1]).sum() <= MOST_NEWTON
    for special in (_exact_fit(form, point, box, units), scaled_to_no_loss(form, point)):
        if special is not None:
            yield special
    for tolerance in SNAPS:
        lower, upper = box[0].copy(), box[1].copy()
        snapped = point.copy()
        for target in (np.clip(0.0, *box), *box):
            near = np.abs(point - target) <= tolerance * sizes
            snapped[near] = lower[near] = upper[near] = target[near]
        if small and not form.objective.is_linear and not form.epigraphs and not form.semidefinite:
            yield project(form, snapped, (lower, upper), units, minimise=True)
        if not small:
            yield _semidefinite(form, snapped, box)
        yield _semidefinite(form, project(form, snapped, (lower, upper), units), box)
    yield project(form, point, box, units)
    yield point


def _exact_fit(form: NormalForm, point: Array, box: Box, units: Array) -> Array | None:
    """The point with no residual under the objective's powers, if any: a solver stops short of so flat a minimum."""
    powers = [each for each in form.epigraphs if isinstance(each.atom, EvenPower) and form.cost[each.output].any()]
    residuals = Affine.stack([each.argument for each in powers])
    if not powers or (np.abs(residuals.at(point)) > NEARLY_EXACT * peak(residuals.term_sizes(point))).any():
        return None
    fitted = project(replace(form, equalities=Affine.stack([form.equalities, residuals])), point, box, units)
    return fitted if peak(residuals.at(fitted)) <= ROUNDING * peak(residuals.term_sizes(fitted)) else None


def _semidefinite(form: NormalForm, point: Array, box: Box) -> Array:
    """The point with the negative eigenvalues taken out of each `psd` variable whose entries are all free."""
    for rows in form.semidefinite if np.isfinite(point).all() else ():
        index = rows.entries.as_variables()
        if index is not None and len(index) == rows.side**2 and (box[0][index] < box[1][index]).all():
            values, vectors = np.linalg.eigh(point[index].reshape(rows.side, rows.side))
            if values[0] < -VANISHING * values[-1]:
                point = point.copy()
                point[index] = ((vectors * np.maximum(values, 0.0)) @ vectors.T).ravel()
    return point


def project(
    form: NormalForm,
    point: Array,
    box: Box,
    units: Array,
    ranks: Sequence[tuple[Affine, tuple[int, int], int]] = (),
    minimise: bool = False,
    steps: int = USUAL_STEPS,
) -> Array:
    """Newton steps of least length onto the equations and the active inequalities, and onto matrices of given ranks."""
    point, movable = point.copy(), box[0] < box[1]
    active, tight = np.zeros(len(form.inequalities), dtype=bool), [row.equality for row in form.quadratics]
    for _ in range(steps):
        free = np.flatnonzero(movable)
        active |= form.inequalities.at(point) > -ACTIVE * form.inequalities.term_sizes(point)
        parts = [form.equalities, form.inequalities[np.flatnonzero(active)]]
        for at, row in enumerate(form.quadratics):
            check_time()
            value = row.function.at(point)
            tight[at] |= value > -ACTIVE * abs(row.function.constant)
            if tight[at]:
                slope = row.function.gradient(point)
                used = np.flatnonzero(slope)
                parts.append(Affine(0 * used, used, slope[used], np.array([value - slope @ point])))
        parts += [_tangent(entries, shape, rank, point) for entries, shape, rank in ranks]
        rows = Affine.stack(parts)
        if len(free) == 0 or (len(rows) == 0 and not minimise):
            break
        step = _step(form, rows, point, free, movable, units[free], minimise)
        moved = point[free] + step
        point[free] = np.clip(moved, box[0][free], box[1][free])
        movable[free] = point[free] == moved
        crossed = (form.inequalities.at(point) > 0)[~active].any() or not movable[free].all()
        if not np.isfinite(point).all() or (
            not crossed and (peak(step / units[free]) <= VANISHING * peak(point / units) or not (any(tight) or ranks))
        ):
            break
    point[movable & (np.abs(point) < VANISHING * peak(point / units) * units)] = 0.0
    return point


def _step(
    form: NormalForm, rows: Affine, point: Array, free: Array, movable: Array, units: Array, minimise: bool
) -> Array:
    jacobian = rows.without(~movable)
    jacobian = Affine(
        jacobian.rows, jacobian.cols, jacobian.vals * units[np.searchsorted(free, jacobian.cols)], jacobian.const
    )
    lengths = np.sqrt(np.bincount(jacobian.rows, jacobian.vals**2, len(rows)))
    weights = np.divide(1.0, lengths, out=np.zeros(len(rows)), where=lengths > 0)
    jacobian, residual = jacobian * weights, rows.at(point) * weights
    if len(rows) * len(free) > MOST_DENSE:
        from scipy.sparse.linalg import lsqr

        return (
            -lsqr(jacobian.sparse(free), residual, atol=LSQR_ACCURACY, btol=LSQR_ACCURACY, iter_lim=LSQR_STEPS)[0]
            * units
        )
    matrix = jacobian.dense(free)
    if not np.isfinite(matrix).all() or not np.isfinite(residual).all():
        return np.zeros(len(free))
    if not minimise:
        return -np.linalg.lstsq(matrix, residual, rcond=LEAST_SINGULAR)[0] * units
    left, values, right = np.linalg.svd(matrix)
    rank = int((values > LEAST_SINGULAR).sum())
    step, tangent = -right[:rank].T @ (residual @ left[:, :rank] / values[:rank]), right[rank:]
    hessian = 2 * form.objective.hessian_on(free) * np.outer(units, units)
    slope = form.objective.gradient(point)[free] * units + hessian @ step
    if len(tangent):
        step -= np.linalg.lstsq(tangent @ hessian @ tangent.T, tangent @ slope, rcond=LEAST_CURVATURE)[0] @ tangent
    return step * units


def _tangent(entries: Affine, shape: tuple[int, int], rank: int, point: Array) -> Affine:
    """Rows that vanish on the tangent space of the matrices of this rank, at the nearest of them."""
    check_time()
    left, _, right = np.linalg.svd(entries.at(point).reshape(shape))
    return entries.then(Affine.from_matrix(np.kron(left[:, rank:].T, right[rank:]), np.arange(len(entries))))
