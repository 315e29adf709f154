"""Eigenvalues of dense symmetric matrices. A decomposition cannot be stopped, so none is begun without time for it."""

import numpy as np

from spdsl.base.arrays import Array, is_definite
from spdsl.base.clock import check_time

# Seconds on one core, for each multiplication of a matrix product, and over the cube of the side for the rest.
PRODUCT_SECONDS = 4e-11
CHOLESKY_SECONDS = 1.5e-11  # a test of definiteness
TOP_SECONDS = 6e-11  # the top few eigenpairs
EVERY_SECONDS = 1.6e-10  # all eigenpairs
ENTRY_SECONDS = 5e-9  # for each entry of a pass that makes a new matrix
BRIEF = 0.01  # seconds; such a step is taken even past the time limit, so that there is a first point

SMALL_SIDE = 16  # NumPy's full decomposition is as quick here, and spares loading SciPy
SINGLE_PRECISION_FROM = 64  # rows; below this it saves less than the conversions cost
LANCZOS_VECTORS, LANCZOS_RESTARTS = 12, 10  # enough for a clear top eigenvalue; otherwise a full reduction is quicker


def begin(seconds: float) -> None:
    """Before a step that takes about this long."""
    if seconds > BRIEF:
        check_time(seconds)


def top_eigenpairs(matrix: Array, count: int = 1) -> tuple[Array, Array]:
    """The largest eigenvalues, falling, with their vectors as columns."""
    side = len(matrix)
    if side > max(SMALL_SIDE, 3 * count):
        from scipy.linalg.lapack import dsyevr

        begin(TOP_SECONDS * side**3)
        values, vectors, found, _, failed = dsyevr(matrix.T, range="I", il=side - count + 1, iu=side)
        if not failed and found == count:
            return values[count - 1 :: -1], vectors[:, ::-1]
    values, vectors = every_eigenpair(matrix)
    return values[:count], vectors[:, :count]


def every_eigenpair(matrix: Array, single: bool = False) -> tuple[Array, Array]:
    """As `top_eigenpairs`. With `single`, a large matrix is decomposed in single precision."""
    begin(EVERY_SECONDS * len(matrix) ** 3)
    if single and len(matrix) > SINGLE_PRECISION_FROM:
        from scipy.linalg import eigh  # NumPy's always works in double precision

        found = eigh(matrix.astype(np.float32), driver="evd", check_finite=False)
        values, vectors = (part.astype(float) for part in found)
    else:
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def top_by_lanczos(matrix: Array) -> tuple[Array, Array]:
    """As `top_eigenpairs`, but it may miss the largest, so no bound can rest on it."""
    from scipy.sparse.linalg import ArpackError, eigsh

    start = matrix[np.argmax(np.diag(matrix))]
    try:
        values, vectors = eigsh(
            matrix, 1, which="LA", v0=start, ncv=LANCZOS_VECTORS, maxiter=LANCZOS_RESTARTS, tol=1e-13
        )
    except ArpackError:
        return top_eigenpairs(matrix)
    return values, vectors


def is_below(matrix: Array, level: float) -> bool:
    """Whether every eigenvalue is below the level, which one Cholesky factorisation shows."""
    begin(CHOLESKY_SECONDS * len(matrix) ** 3)
    difference = -matrix
    difference.flat[:: len(matrix) + 1] += level
    return is_definite(difference)


def projected(matrix: Array, columns: Array) -> Array:
    """The matrix on the complement of orthonormal columns, with their own eigenvalues put below all the others."""
    image, below = matrix @ columns, 2 * np.abs(matrix).sum(axis=1).max() or 1.0
    half = image - columns @ (columns.T @ image - below * np.eye(columns.shape[1])) / 2
    return matrix - half @ columns.T - columns @ half.T


def schur_complement(matrix: Array, level: float, chosen: int) -> Array | None:
    """C, such that `level I - C` is what `level I - matrix` leaves once its first rows are eliminated.

    None if those rows alone have an eigenvalue at the level or above.
    """
    if not chosen:
        return matrix
    begin(ENTRY_SECONDS * matrix.size + PRODUCT_SECONDS * chosen * matrix.size)
    try:
        triangle = np.linalg.cholesky(level * np.eye(chosen) - matrix[:chosen, :chosen])
    except np.linalg.LinAlgError:
        return None
    rows = matrix[:chosen, chosen:].copy()
    for at in range(chosen):  # by substitution, which is as accurate as the factorisation
        rows[at] = (rows[at] - triangle[at, :at] @ rows[:at]) / triangle[at, at]
    return matrix[chosen:, chosen:] + rows.T @ rows
