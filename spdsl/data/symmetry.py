"""Checks that a matrix is symmetric or semidefinite, allowing for the digits it was saved with."""

import numpy as np

from spdsl.base.arrays import EPS, Array, is_definite, peak
from spdsl.base.errors import DataError

COARSEST_ROUNDING = 0.005  # of the largest entry: a correlation to two decimals
MOST_ASYMMETRY = 1e-6  # of the largest entry: a little more than single precision leaves
ARITHMETIC_NOISE = 100  # times the textbook error of an eigenvalue, for whatever sums made the matrix
SINGLE_ROUNDING = 6e-8  # half a unit in the last place of single precision
SINGLE_LEAST, SINGLE_MOST = 1e-30, 1e30  # entries between these can be cast to it safely
MOST_DIGITS, WHOLE = 11, 1e-4  # with more digits, an entry's own rounding would pass this share of the last


def symmetrised(matrix: Array, name: str) -> Array:
    """The matrix made exactly symmetric; a missing entry takes its mirror image's value."""
    if np.array_equal(matrix, matrix.T):
        return matrix
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    difference = np.nan_to_num(np.abs(matrix - matrix.T))
    if difference.max() > MOST_ASYMMETRY * peak(np.nan_to_num(matrix)):
        i, j = np.unravel_index(difference.argmax(), matrix.shape)
        entries = f"entry ({i + 1}, {j + 1}) is {matrix[i, j]:.8g} and ({j + 1}, {i + 1}) is {matrix[j, i]:.8g}"
        raise DataError(f"{name} is not symmetric: {entries}")
    return (matrix + matrix.T) / 2


def require_semidefinite(matrix: Array, name: str) -> None:
    size, top = len(matrix), peak(matrix)
    noise = ARITHMETIC_NOISE * size * EPS * top
    if not is_definite(matrix + np.diag(np.full(size, noise or 1.0))):
        least = np.linalg.eigvalsh(matrix)[0]
        # Independent errors of up to h an entry move an eigenvalue by about 1.15 h sqrt(n).
        if least < -noise - 2 * np.sqrt(size) * min(_rounding(matrix), COARSEST_ROUNDING * top):
            raise DataError(
                f"{name} is not positive semidefinite: its smallest eigenvalue is {least:.6g}",
                hint="if it need not be, declare it `symmetric`",
            )


def _rounding(matrix: Array) -> float:
    """Half a unit in the last place, for entries saved with fixed decimals or fixed significant digits."""
    entries = np.abs(matrix[np.abs(matrix) > EPS * peak(matrix)])
    own_unit = 10.0 ** np.floor(np.log10(entries))
    single = (
        np.array_equal(entries, entries.astype(np.float32)) if SINGLE_LEAST < entries.max() < SINGLE_MOST else False
    )
    errors = [SINGLE_ROUNDING * float(entries.max()) * single]
    for unit in (own_unit, own_unit.max()):
        for digits in range(MOST_DIGITS):
            steps = entries / unit * 10.0**digits
            if np.abs(steps - steps.round()).max() < WHOLE:
                errors.append(0.5 * float(np.sqrt(np.mean(np.square(unit)))) / 10.0**digits)
                break
    return max(errors)
