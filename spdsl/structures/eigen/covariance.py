"""A symmetric matrix that may be held as F' F, and the sparse eigenvalue problem on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.base.arrays import EPS, Array, is_definite, null_basis, peak
from spdsl.base.clock import NEVER, Deadline, check_time
from spdsl.base.limits import require_memory

SMALL_SIDE = 16  # NumPy's full decomposition is as quick here, and spares loading SciPy
LANCZOS_FROM = 100
SECONDS_PER_PRODUCT = 2e-11  # inside BLAS
BLOCK_ENTRIES = 4_000_000
SINGLE_PRECISION_FROM = 5000  # variables


def top_eigenpairs(matrix: Array, count: int = 1) -> tuple[Array, Array]:
    """The largest eigenvalues, falling, with their vectors as columns."""
    side = len(matrix)
    if side > max(SMALL_SIDE, 3 * count):
        from scipy.linalg.lapack import dsyevr

        values, vectors, found, _, failed = dsyevr(matrix.T, range="I", il=side - count + 1, iu=side)
        if not failed and found == count:
            return values[count - 1 :: -1], vectors[:, ::-1]
    values, vectors = every_eigenpair(matrix)
    return values[:count], vectors[:, :count]


def every_eigenpair(matrix: Array, single: bool = False) -> tuple[Array, Array]:
    """As `top_eigenpairs`. With `single`, a large matrix is decomposed in single precision."""
    if single and len(matrix) > 4 * SMALL_SIDE:
        from scipy.linalg import eigh  # NumPy's always works in double precision

        found = eigh(matrix.astype(np.float32), driver="evd", check_finite=False)
        values, vectors = (part.astype(float) for part in found)
    else:
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def _lanczos(matrix: Array) -> tuple[float, Array] | None:
    from scipy.sparse.linalg import ArpackError, eigsh

    try:
        values, vectors = eigsh(
            matrix, 1, which="LA", v0=matrix[np.argmax(np.diag(matrix))], ncv=12, maxiter=10, tol=1e-13
        )
    except ArpackError:
        return None
    return float(values[0]), vectors[:, 0]


def schur_complement(matrix: Array, theta: float, chosen: int) -> Array | None:
    """C, such that `theta I - C` is what `theta I - matrix` leaves once its first rows are eliminated.

    None if those rows alone have an eigenvalue of theta or more.
    """
    for _ in range(chosen):
        if matrix[0, 0] >= theta:
            return None
        matrix = matrix[1:, 1:] + np.outer(matrix[0, 1:], matrix[0, 1:] / (theta - matrix[0, 0]))
    return matrix


class Covariance:
    def __init__(self, matrix: Array | None = None, factor: Array | None = None) -> None:
        self.factor = factor
        if factor is not None and len(factor) >= factor.shape[1]:
            check_time(SECONDS_PER_PRODUCT * factor.size * factor.shape[1])
            matrix, self.factor = factor.T @ factor, None
        self._matrix, self._known_semidefinite = matrix, factor is not None
        self.diagonal: Array = np.einsum("ij,ij->j", factor, factor) if matrix is None else np.diag(matrix).copy()  # type: ignore[arg-type]
        self.size = len(self.diagonal)

    def equals(self, other: "Covariance") -> bool:
        """To rounding."""
        own, others = (each.matrix if each.factor is None else each.factor for each in (self, other))
        return (
            (self.factor is None) == (other.factor is None)
            and own.shape == others.shape
            and (np.array_equal(own, others) or peak(own - others) <= 8 * EPS * peak(own))
        )

    @property
    def matrix(self) -> Array:
        if self._matrix is None:
            assert self.factor is not None
            check_time(SECONDS_PER_PRODUCT * self.factor.size * self.size)
            require_memory(16.0 * self.size**2, f"a {self.size} x {self.size} covariance")
            self._matrix = self.factor.T @ self.factor
        return self._matrix

    @cached_property
    def rounding(self) -> float:
        """What rounding may do to an eigenvalue."""
        return 16 * EPS * self.size * peak(self.diagonal if self._known_semidefinite else self.matrix)

    def block(self, index: Array) -> Array:
        if self.factor is None:
            return self.matrix[index[:, None], index]
        chosen = self.factor[:, index]
        return chosen.T @ chosen

    def rows(self, index: Array) -> Array:
        return self.matrix[index] if self.factor is None else self.factor[:, index].T @ self.factor

    def times(self, rows: Array) -> Array:
        """Row vectors times the matrix."""
        used = np.flatnonzero(rows.any(axis=0))
        if 4 * len(used) > self.size:
            return rows @ self.matrix if self.factor is None else (rows @ self.factor.T) @ self.factor
        return (
            rows[:, used] @ self.matrix[used]
            if self.factor is None
            else (rows[:, used] @ self.factor[:, used].T) @ self.factor
        )

    def leading(self, index: Array | None = None, sure: bool = True) -> tuple[float, Array]:
        """The largest eigenpair of a principal submatrix, or of the whole. Unless `sure`, Lanczos may find it."""
        index = np.arange(self.size) if index is None else index
        if self.factor is None or len(index) <= len(self.factor):
            block = self.block(index)
            if not sure and len(index) > LANCZOS_FROM and (found := _lanczos(block)):
                return found
            values, vectors = top_eigenpairs(block)
            return float(values[0]), vectors[:, 0]
        chosen = self.factor[:, index]
        values, vectors = top_eigenpairs(chosen @ chosen.T)
        vector = vectors[:, 0] @ chosen
        return float(values[0]), vector / np.linalg.norm(vector) if vector.any() else np.eye(1, len(index))[0]

    @cached_property
    def largest_eigenvalue(self) -> float:
        return self.leading()[0] + self.rounding

    @cached_property
    def floor(self) -> float:
        """At most the smallest eigenvalue, and at most 0."""
        if self._known_semidefinite:
            return -self.rounding
        if is_definite(self.matrix + np.diag(np.full(self.size, self.rounding))):
            return -2 * self.rounding
        return min(0.0, float(np.linalg.eigvalsh(self.matrix)[0])) - self.rounding

    @cached_property
    def root(self) -> tuple[Array, float]:
        """`(A, shift)`: A has full row rank, and `A'A + shift I` is the matrix, or just above it."""
        if self.factor is not None:
            values, vectors = np.linalg.eigh(self.factor @ self.factor.T)
            rows, shift = vectors.T @ self.factor, 0.0
        else:
            check_time(10 * SECONDS_PER_PRODUCT * self.size**3)
            values, vectors = np.linalg.eigh(self.matrix)
            shift = float(values[0]) if values[0] < -self.rounding else 0.0
            values = values - shift
            rows = (vectors * np.sqrt(np.maximum(values, 0.0))).T
        rows = rows[values > self.rounding][::-1]
        signs = np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])
        return np.ascontiguousarray(rows * signs[:, None]), shift + 2 * self.rounding

    def neighbours_above(self, level: float, deadline: Deadline = NEVER) -> Array:
        """For each row, a limit on its entries off the diagonal: tight wherever that is above `level`."""
        limits, met, unscanned = self._row_limits
        pending = np.flatnonzero(unscanned & (limits > level))
        if self.factor is None or self.size <= SINGLE_PRECISION_FROM:
            step = max(1, BLOCK_ENTRIES // self.size)
            for index in np.split(pending, np.arange(step, len(pending), step)):
                rows = self.rows(index)
                rows[np.arange(len(index)), index] = 0.0
                limits[index], unscanned[index] = np.maximum(rows.max(axis=1), -rows.min(axis=1)), False
            return limits
        # Each pair is met once, in single precision, whose error is within a known share of the rows' lengths.
        order = np.append(pending, np.flatnonzero(unscanned & (limits <= level)))
        columns, error = self.factor.T[order].astype(np.float32), (len(self.factor) + 2) * 1.2e-7
        for start in range(0, len(pending), 256):
            if deadline.passed:
                break
            index = pending[start : start + 256]
            rows = columns[start : start + len(index)] @ columns[start:].T
            np.fill_diagonal(np.abs(rows, out=rows), 0.0)
            met[order[start:]] = np.maximum(met[order[start:]], rows.max(axis=0))
            limits[index], unscanned[index] = np.maximum(met[index], rows.max(axis=1)) + error * limits[index], False
        return limits

    @cached_property
    def _row_limits(self) -> tuple[Array, Array, Array]:
        """For each row: its limit, its largest entry among the rows scanned so far, and whether it is yet to be."""
        by_lengths = np.sqrt(self.diagonal * self.diagonal.max()) if self._known_semidefinite else np.inf
        return np.zeros(self.size) + by_lengths, np.zeros(self.size), np.ones(self.size, dtype=bool)


@dataclass(frozen=True, eq=False)
class SparseEigen:
    """Maximise `x' S x - penalty * card(x)` over unit x with `card(x) <= budget` and `orthogonal' x == 0`."""

    covariance: Covariance
    budget: int
    penalty: float = 0.0
    orthogonal: Array | None = None

    def refit(self, support: Array, sure: bool = True) -> tuple[float, Array]:
        """The best value and loadings on a support; minus infinity if it holds no feasible vector."""
        if self.orthogonal is None:
            value, loadings = self.covariance.leading(support, sure)
        else:
            basis = null_basis(self.orthogonal[support])
            if basis.shape[1] == 0:
                return -np.inf, np.zeros(len(support))
            values, vectors = top_eigenpairs(basis.T @ self.covariance.block(support) @ basis)
            value, loadings = float(values[0]), basis @ vectors[:, 0]
        return value - self.penalty * len(support), loadings

    def simple_bound(self) -> float:
        limits = self.simple_bounds()
        return float((limits - self.penalty * np.arange(1, len(limits) + 1)).max())

    def simple_bounds(self, with_eigenvalue: bool = True) -> Array:
        """For k = 1, 2, ..., budget: a limit on the variance of k variables."""
        covariance = self.covariance
        traces = np.cumsum(np.sort(covariance.diagonal - covariance.floor)[::-1][: self.budget]) + covariance.floor
        return np.minimum(traces, covariance.largest_eigenvalue) if with_eigenvalue else traces
