"""Move the origin to the data, so that an offset of 1e9 costs no digits.

Unknowns that no `card` counts are replaced by `z + origin(z)`. The origin is a constant; for an intercept it also holds
multiples of the other unknowns, which centres their columns. Any origin is an exact change of variables, as long as the
new coefficients are worked out precisely.
"""

from dataclasses import replace

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, dense, group_maxima, peak, safe_norms
from spdsl.base.precise import Precise, product
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.tidy import noted

OFFSET = 1e3  # how many times smaller numbers must become to be worth moving
MOST_INTERCEPTS = 20  # with more free columns, they are unlikely to be intercepts
LONG_COLUMN = 0.5  # of the rows; a column in fewer of them, such as a row's own slack, is left as it is
LARGEST_DENSE = 2e6  # entries of a system that is solved directly
SAMPLED_ROWS = 8  # enough that no column is small in all of them by chance
STIFFNESS = 1e6  # of an equation with no constant, which should stay so
LEAST_SINGULAR = 1e-10  # of unit columns; a shift along a flatter direction would be huge
LSQR_ACCURACY, LSQR_STEPS = 1e-14, 100  # any shift is valid, so it may stop short


def centred(form: NormalForm) -> NormalForm:
    movable = (np.arange(form.size) < form.own) & ~form.mask(form.links.variable) & ~form.is_indicator
    movable &= (form.lower < form.upper) & ~form.in_low_rank
    if not movable.any() or form.outer_products:
        return form
    origin, is_moved = form.origin or Affine.constant(np.zeros(form.own)), np.zeros(form.own, dtype=bool)
    for find in (_intercepts, _shift, _shift):  # the first shift may move only the long columns
        if (move := find(form, movable)) is None and find is _shift:
            break
        if move is not None:
            form, origin = _moved(form, move), _substituted(origin, move) + move
            is_moved |= (move.row_counts() > 0) | (move.const != 0)
    if not (moved := int(is_moved.sum())):
        return form
    return noted(replace(form, origin=origin.merged()), moved, "unknowns were measured from the data's centre")


def _parts(form: NormalForm) -> list[Affine]:
    """All the rows that should be small near a solution. The equations come first."""
    functions = [form.objective, *(row.function for row in form.quadratics)]
    squares = [each.residuals for each in functions if each.factor is not None]
    residuals = [each.argument for each in form.epigraphs if each.atom.domain == "everywhere"]  # not a logarithm's
    return [form.equalities, form.inequalities, *squares, *residuals]


def _intercepts(form: NormalForm, movable: Array) -> Affine | None:
    """Take from each column what a few free columns explain, where that is nearly all of it."""
    free = movable & ~form.discrete & np.isinf(form.lower) & np.isinf(form.upper)
    for function in (form.objective, *(row.function for row in form.quadratics)):
        free[function.index[(function.diagonal != 0) | (function.matrix is not None)]] = False
    parts = [part for part in _parts(form) if len(part) > 2 and free[part.variables].any()]
    if not parts:
        return None
    rows = max(parts, key=len)
    index = rows.variables
    matrix = rows.matrix(index)
    is_long = np.asarray((matrix != 0).sum(axis=0)).ravel() >= LONG_COLUMN * len(rows)
    if not free[index[is_long]].any():
        return None
    index, matrix = index[is_long], dense(matrix if is_long.all() else matrix[:, is_long])
    # Among many free columns, only a level one is taken for an intercept.
    bases = free[index] & (np.ptp(np.abs(matrix), axis=0) == 0 if free[index].sum() > 1 else True)
    bases = bases if bases.any() or free[index].all() else free[index]
    if not 0 < bases.sum() <= min(MOST_INTERCEPTS, len(rows) / 2):
        return None
    basis, inverse = matrix[:, bases], np.linalg.pinv(matrix[:, bases], rcond=1 / OFFSET**2)
    weights, squares = inverse @ matrix, np.einsum("ij,ij->j", matrix, matrix)
    explained = np.einsum("ij,ij->j", weights, (basis.T @ basis) @ weights)
    shrinks = ~bases & (squares - explained < squares / OFFSET**2) & (index < form.own)
    # A column that merely repeats an intercept's would become noise, which hides the pattern of the rows.
    left = matrix[:, shrinks] - basis @ weights[:, shrinks]
    shrinks[shrinks] = np.einsum("ij,ij->j", left, left) > ROUNDING**2 * squares[shrinks]
    if not shrinks.any():
        return None
    return Affine.from_matrix(-weights[:, shrinks], index[shrinks]).merged().scatter(index[bases], form.own)


def _shift(form: NormalForm, movable: Array) -> Affine | None:
    """The least-squares centre of all the rows, if their constants are far larger than what it leaves of them."""
    parts = [*_parts(form), *_stationary_rows(form)]
    narrow = movable & (OFFSET * (form.upper - form.lower) < np.maximum(form.lower, -form.upper))
    if not narrow.any() and not any(_has_offset(part, movable) for part in parts):
        return None
    parts.append(Affine.of(np.flatnonzero(narrow)) - form.lower[narrow])
    rows, roaming = Affine.stack(parts).merged(), narrow | (movable & np.isinf(form.lower) & np.isinf(form.upper))
    roaming &= narrow | (np.bincount(rows.cols, minlength=form.size) >= LONG_COLUMN * max(map(len, parts)))
    # An intercept alone is tried first: a slack that shared its offset would be moved far from where it lies.
    first = _centre(form, rows, roaming) if roaming.any() and (roaming != movable).any() else None
    return first or _centre(form, rows, movable)


def _centre(form: NormalForm, rows: Affine, movable: Array) -> Affine | None:
    index, own = np.flatnonzero(movable), rows.without(~movable)
    lengths = group_maxima(own.rows, np.abs(own.vals), len(rows), 0.0)
    weights = np.divide(1.0, lengths, out=np.zeros(len(rows)), where=lengths > 0)
    weights[: len(form.equalities)] *= np.where(form.equalities.const == 0, STIFFNESS, 1.0)
    # A distant limit is no sign of where the solution is.
    limits = slice(len(form.equalities), len(form.equalities) + len(form.inequalities))
    weights[limits] *= np.where(form.inequalities.const < 0, 1 / STIFFNESS, 1.0) if len(rows) > limits.stop else 1.0
    own, shift = own * weights, np.zeros(form.size)
    for _ in range(2):  # the second round sharpens the first
        shift[index] -= _least_squares(own, index, own.at(shift))
    used = (lengths > 0) & (weights * lengths <= 1)
    before, after = (peak((weights * each)[used]) for each in (rows.const, rows.at(shift)))
    if not np.isfinite(shift).all() or not OFFSET * after < before:
        return None
    # Few digits keep equal shifts equal, and whole numbers whole.
    grid = 2.0 ** np.floor(np.log2(max(after, 1e-12 * peak(shift))))
    shift = np.round(shift / grid) * grid
    return Affine.constant(
        np.where(form.integer, shift.round(), np.where(form.two_valued, form.lower, shift) * movable)[: form.own]
    )


def _stationary_rows(form: NormalForm) -> list[Affine]:
    """For a square that was written out, the rows that vanish at its centre."""
    found = []
    for function in (form.objective, *(row.function for row in form.quadratics)):
        slope = function.linear.without(~form.mask(function.index))
        if slope.count and function.constant and len(function.index) ** 2 < LARGEST_DENSE:
            found.append(Affine.from_matrix(2 * function.hessian, function.index, slope.dense(function.index)[0]))
    return found


def _has_offset(rows: Affine, movable: Array) -> bool:
    sizes = np.abs(rows.const[rows.const != 0])
    if not len(sizes) or not movable[rows.variables].any():
        return False
    if 0 < OFFSET * np.ptp(sizes) < sizes.max():
        return True
    # In a long row some coefficient is small by chance, but not in each of the rows with the largest constants.
    leading = np.argsort(-np.abs(rows.const), kind="stable")[:SAMPLED_ROWS]
    sample = rows[leading[2 * np.abs(rows.const[leading]) >= sizes.max()]].without(~movable).merged()
    peaks = group_maxima(sample.cols, np.abs(sample.vals), len(movable), 0.0)[sample.cols[sample.rows == 0]]
    return bool(len(peaks) and sizes.max() > OFFSET * peaks.min())


def _least_squares(rows: Affine, index: Array, target: Array) -> Array:
    if len(rows) * len(index) <= LARGEST_DENSE:
        matrix = rows.dense(index)
        unit = safe_norms(matrix, axis=0)
        return np.linalg.lstsq(matrix / unit, target, rcond=LEAST_SINGULAR)[0] / unit
    from scipy.sparse.linalg import lsqr

    return lsqr(rows.sparse(index), target, atol=LSQR_ACCURACY, btol=LSQR_ACCURACY, iter_lim=LSQR_STEPS)[0]


def _moved(form: NormalForm, move: Affine) -> NormalForm:
    shift = np.pad(move.const, (0, form.size - form.own))
    return replace(
        form,
        lower=form.lower - shift,
        upper=form.upper - shift,
        objective=_moved_quadratic(form.objective, move),
        equalities=_substituted(form.equalities, move),
        inequalities=_substituted(form.inequalities, move),
        quadratics=tuple(replace(row, function=_moved_quadratic(row.function, move)) for row in form.quadratics),
        semidefinite=tuple(replace(each, entries=_substituted(each.entries, move)) for each in form.semidefinite),
        epigraphs=tuple(replace(each, argument=_substituted(each.argument, move)) for each in form.epigraphs),
        links=replace(form.links, entries=_substituted(form.links.entries, move)),
    )


def _substituted(rows: Affine, move: Affine) -> Affine:
    """The rows with `z + move(z)` for z, each new coefficient rounded once."""
    rows = rows.merged()
    own = rows.cols < len(move)
    at, cols, vals = rows.rows[own], rows.cols[own], rows.vals[own]
    const = (Precise.of(vals) * Precise.of(move.const[cols])).group_sums(at, len(rows)) + Precise.of(rows.const)
    touched = np.unique(at[move.row_counts()[cols] > 0])
    if not len(touched):
        return rows.with_const(const.high)
    size = max(len(move), int(rows.cols.max()) + 1)
    is_source, is_target = np.zeros((2, size), dtype=bool)
    is_source[move.rows], is_target[move.cols] = True, True
    sources, targets, part = np.flatnonzero(is_source), np.flatnonzero(is_target), rows[touched]
    block = product(part.without(~is_source).dense(sources), move[sources].dense(targets))
    block += Precise.of(part.without(~is_target).dense(targets))
    stays = ~(np.isin(rows.rows, touched) & is_target[rows.cols])
    rest = Affine(rows.rows[stays], rows.cols[stays], rows.vals[stays], const.high)
    return (rest + Affine.from_matrix(block.high, targets).scatter(touched, len(rows))).merged()


def _moved_quadratic(function: Quadratic, move: Affine) -> Quadratic:
    index, linear = function.index, function.linear
    shift = np.pad(move.const, (0, max(0, index.max(initial=0) + 1 - len(move))))[index]
    if function.matrix is None and (plain := (function.diagonal * shift != 0) & ~np.isin(index, linear.cols)).any():
        function = function.with_residuals(plain)  # moved and multiplied out, they would have terms that cancel
    moved = replace(function, linear=_substituted(linear, move))
    if (function.diagonal.any() or function.matrix is not None) and shift.any():
        # The slope and the constant both cancel, so they are summed in one go.
        image = Precise.of(function.diagonal) * Precise.of(shift)
        if function.matrix is not None:
            image += _flat(product(function.matrix, shift[:, None]))
        inside = np.isin(linear.cols, index)
        slope = Precise.of(np.bincount(np.searchsorted(index, linear.cols[inside]), linear.vals[inside], len(index)))
        change = ((slope + image) * Precise.of(shift)).group_sums(np.zeros(len(index), dtype=np.intp), 1)
        rest = Affine(linear.rows[~inside], linear.cols[~inside], linear.vals[~inside], np.zeros(1))
        rest = _substituted(rest, move) + (change + Precise.of(linear.const)).high
        moved = replace(moved, linear=(rest + Affine.from_matrix((slope + image + image).high[None], index)).merged())
    if function.factor is None:
        return moved
    rows = _substituted(function.residuals, move)
    wider = np.union1d(index, rows.variables)
    places, diagonal, matrix = np.searchsorted(wider, index), np.zeros(len(wider)), function.matrix
    diagonal[places] = function.diagonal
    if matrix is not None and len(wider) > len(index):
        matrix = np.zeros((len(wider), len(wider)))
        matrix[np.ix_(places, places)] = dense(function.matrix)
    return replace(moved, index=wider, diagonal=diagonal, matrix=matrix, factor=rows.matrix(wider), offset=rows.const)


def _flat(column: Precise) -> Precise:
    return Precise(column.high[:, 0], column.low[:, 0])
