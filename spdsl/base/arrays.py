"""Array types and the few index helpers that several stages need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Matrix = Any  # a NumPy array or a SciPy sparse array
Labels = tuple[str, ...] | None

EPS = float(np.finfo(float).eps)
TINY = float(np.finfo(float).tiny)
LEAST_DIVISOR = 1e-300  # stands in for zero, and leaves room for a quotient before it overflows
ROUNDING = 64 * EPS  # of its terms' size: the most that rounding is taken to do to a sum
FEW_COLUMNS = 0.05  # of a matrix: copying so few is quicker than reading them all
DEPENDENT = 1e-12  # a singular value of unit columns that rounding explains
NO_INDEX: Array = np.zeros(0, dtype=np.intp)


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def safe_norms(matrix: Array, axis: int) -> Array:
    """The lengths of its columns or rows, which can be divided by even where they are zero."""
    return np.maximum(np.linalg.norm(matrix, axis=axis), LEAST_DIVISOR)


def times(matrix: Matrix, vector: Array, absolute: bool = False) -> Array:
    """`matrix @ vector`, reading only the columns that a sparse vector needs."""
    used = np.flatnonzero(vector)
    if isinstance(matrix, np.ndarray) and len(used) < FEW_COLUMNS * len(vector):
        matrix, vector = matrix[:, used], vector[used]
    return np.asarray((abs(matrix) if absolute else matrix) @ vector)


def triangular_factor(matrix: Array) -> Array:
    """R, of a QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def is_definite(matrix: Array) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def range_basis(columns: Array, dependent: float = DEPENDENT) -> Array:
    """An orthonormal basis of the columns' span."""
    left, values, _ = np.linalg.svd(_unit_columns(columns), full_matrices=False)
    return left[:, values > dependent]


def null_basis(columns: Array) -> Array:
    """An orthonormal basis of the vectors orthogonal to the columns. It is nearly square, so mind the side."""
    left, values, _ = np.linalg.svd(_unit_columns(columns))
    return left[:, int((values > DEPENDENT).sum()) :]


def _unit_columns(columns: Array) -> Array:
    lengths = np.linalg.norm(columns, axis=0)
    return columns[:, lengths > 0] / lengths[lengths > 0]


def runs(starts: Array, counts: Array) -> Array:
    """The ranges `start .. start + count - 1`, end to end."""
    ends = np.cumsum(counts)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + counts, counts)


def group_sums(groups: Array, values: Array, count: int) -> Array:
    return np.bincount(groups, values, count).astype(float, copy=False)


def group_maxima(groups: Array, values: Array, count: int, empty: float = -np.inf) -> Array:
    maxima = np.full(count, empty)
    np.maximum.at(maxima, groups, values)
    return maxima


def largest(values: Array, count: int) -> Array:
    """Positions of the `count` largest values, in rising order of position."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(-values, count - 1)[:count]) if count > 0 else NO_INDEX


def peak(values: Array) -> float:
    """The largest magnitude; 0 for an empty array."""
    return float(np.maximum(values.max(initial=0.0), -values.min(initial=0.0)))


def with_fixed_sign(vector: Array) -> Array:
    """The vector or its negation, whichever has its first largest entry positive."""
    leading = np.argmax(np.abs(vector) >= (1 - 1e-9) * peak(vector))
    return -vector + 0.0 if vector[leading] < 0 else vector
