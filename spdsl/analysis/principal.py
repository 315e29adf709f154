"""Ordinary, dense principal components. No bound rests on these, so a large matrix's are found by Lanczos."""

from contextlib import suppress

import numpy as np

from spdsl.base.arrays import Array, safe_norms
from spdsl.structures.eigen.covariance import Covariance
from spdsl.structures.eigen.eigenpairs import top_eigenpairs
from spdsl.structures.eigen.sparse_covariance import SparseCovariance

LANCZOS_FROM = 1000  # rows; from here a full reduction takes over 0.1 s, and cannot be stopped
SIDE_PER_COMPONENT = 20  # with more components than this allows, a full reduction is quicker than Lanczos
LANCZOS_RESTARTS, LANCZOS_TOLERANCE = 100, 1e-10  # far more digits than are shown


def top_pairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues, falling, with their vectors as columns."""
    if len(matrix) >= max(LANCZOS_FROM, SIDE_PER_COMPONENT * count):
        from scipy.sparse.linalg import ArpackError, eigsh

        with suppress(ArpackError):
            start = np.random.default_rng(0).normal(size=len(matrix))
            values, vectors = eigsh(
                matrix, count, which="LA", v0=start, maxiter=LANCZOS_RESTARTS, tol=LANCZOS_TOLERANCE
            )
            return values[::-1], vectors[:, ::-1]
    return top_eigenpairs(matrix, count)


def principal(covariance: Covariance, count: int) -> tuple[Array, Array]:
    """The variances, and the loadings in rows; zeros beyond the number of samples."""
    if isinstance(covariance, SparseCovariance) and covariance.size >= max(LANCZOS_FROM, 2 * count):
        values, vectors = covariance.lanczos(np.arange(covariance.size), count)
        return values, vectors.T.copy()
    if covariance.factor is None:
        values, vectors = top_pairs(covariance.matrix, count)
        return values, vectors.T.copy()
    values, vectors = top_pairs(covariance.factor @ covariance.factor.T, min(count, len(covariance.factor)))
    rows = vectors.T @ covariance.factor
    rows /= safe_norms(rows, axis=1)[:, None]
    return np.pad(values, (0, count - len(values))), np.pad(rows, ((0, count - len(values)), (0, 0)))
