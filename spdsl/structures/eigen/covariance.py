"""A symmetric matrix that may be held as F' F, and the sparse eigenvalue problem on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.base.arrays import EPS, Array, peak, range_basis
from spdsl.base.clock import NEVER, Deadline, check_time
from spdsl.base.limits import require_memory
from spdsl.structures.eigen.eigenpairs import (
    PRODUCT_SECONDS,
    begin,
    every_eigenpair,
    is_below,
    projected,
    top_by_lanczos,
    top_eigenpairs,
)

LANCZOS_FROM = 100  # variables; from here it beats a full reduction
SPARSE_SHARE = 0.25  # of the variables; vectors with fewer nonzeros are multiplied by those rows alone
SCANNED_ENTRIES = 2_000_000  # of the matrix are formed at a time
SINGLE_PRECISION_FROM = 5000  # variables; from here the scan is most of dspca's time
SINGLE_EPS = float(np.finfo(np.float32).eps)
NEARLY_DEPENDENT = 1e-8  # what such an equation adds to the others is too blurred to project on


def gram(columns: Array) -> Array:
    begin(PRODUCT_SECONDS * columns.size * columns.shape[1] / 2)
    return columns.T @ columns


class Covariance:
    def __init__(self, matrix: Array | None = None, factor: Array | None = None) -> None:
        self.factor, self._known_semidefinite = factor, factor is not None
        if factor is not None and len(factor) >= factor.shape[1]:
            matrix, self.factor = gram(factor), None
        if matrix is not None:
            self.matrix, self.diagonal = matrix, np.diag(matrix).copy()
        elif factor is not None:
            self.diagonal = np.einsum("ij,ij->j", factor, factor)
        self.size = len(self.diagonal)

    def equals(self, other: "Covariance") -> bool:
        """To rounding."""
        if type(other) is not Covariance:
            return False
        own, others = (each.matrix if each.factor is None else each.factor for each in (self, other))
        if (self.factor is None) != (other.factor is None) or own.shape != others.shape:
            return False
        return np.array_equal(own, others) or peak(own - others) <= 8 * EPS * peak(own)

    @cached_property
    def matrix(self) -> Array:
        assert self.factor is not None
        require_memory(16.0 * self.size**2, f"a {self.size} x {self.size} covariance")
        return gram(self.factor)

    @cached_property
    def rounding(self) -> float:
        """What rounding may do to an eigenvalue."""
        return 16 * EPS * self.size * peak(self.diagonal if self._known_semidefinite else self.matrix)

    def block(self, index: Array) -> Array:
        return self.matrix[index[:, None], index] if self.factor is None else gram(self.factor[:, index])

    def rows(self, index: Array) -> Array:
        return self.matrix[index] if self.factor is None else self.factor[:, index].T @ self.factor

    def times(self, rows: Array) -> Array:
        """Row vectors times the matrix."""
        nonzero = np.flatnonzero(rows.any(axis=0))
        used = nonzero if len(nonzero) <= SPARSE_SHARE * self.size else slice(None)
        if self.factor is None:
            return rows[:, used] @ self.matrix[used]
        return (rows[:, used] @ self.factor[:, used].T) @ self.factor

    def leading(
        self, index: Array | None = None, sure: bool = True, orthogonal: Array | None = None
    ) -> tuple[float, Array]:
        """The largest eigenpair of a principal submatrix, or of the whole, among vectors that are `orthogonal` to some
        orthonormal columns. Unless `sure`, Lanczos may find it.
        """
        index = np.arange(self.size) if index is None else index
        top = top_eigenpairs if sure or len(index) <= LANCZOS_FROM else top_by_lanczos
        if self.factor is None or len(index) <= len(self.factor):
            block = self.block(index)
            values, vectors = top(block if orthogonal is None else projected(block, orthogonal))
            return float(values[0]), vectors[:, 0]
        chosen = self.factor[:, index]
        if orthogonal is not None:
            chosen = chosen - (chosen @ orthogonal) @ orthogonal.T
        values, vectors = (top if len(chosen) > LANCZOS_FROM else top_eigenpairs)(gram(chosen.T))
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
        if is_below(negated := -self.matrix, self.rounding):
            return -2 * self.rounding
        return min(0.0, -float(top_eigenpairs(negated)[0][0])) - self.rounding

    @cached_property
    def root(self) -> tuple[Array, float]:
        """`(A, shift)`: A has full row rank, and `A'A + shift I` is the matrix, or just above it."""
        if self.factor is not None:
            values, vectors = every_eigenpair(gram(self.factor.T))
            begin(PRODUCT_SECONDS * self.factor.size * len(self.factor))
            rows, shift = vectors.T @ self.factor, 0.0
        else:
            values, vectors = every_eigenpair(self.matrix)
            shift = float(values[-1]) if values[-1] < -self.rounding else 0.0
            values = values - shift
            rows = (vectors * np.sqrt(np.maximum(values, 0.0))).T
        rows = rows[values > self.rounding]
        signs = np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])
        return np.ascontiguousarray(rows * signs[:, None]), shift + 2 * self.rounding

    def neighbours_above(self, level: float, deadline: Deadline = NEVER) -> Array:
        """For each row, a limit on its entries off the diagonal: tight, given the time, where that is above `level`."""
        limits, met, unscanned = self._row_limits
        pending, step = np.flatnonzero(unscanned & (limits > level)), max(1, SCANNED_ENTRIES // self.size)
        if self.factor is None or self.size <= SINGLE_PRECISION_FROM:
            for start in range(0, len(pending), step):
                check_time()
                rows = self.rows(index := pending[start : start + step])
                rows[np.arange(len(index)), index] = 0.0
                limits[index], unscanned[index] = np.maximum(rows.max(axis=1), -rows.min(axis=1)), False
            return limits
        # Each pair is met once, in single precision, whose error is within a known share of the rows' lengths.
        order = np.append(pending, np.flatnonzero(unscanned & (limits <= level)))
        columns, error = self.factor.T[order].astype(np.float32), (len(self.factor) + 2) * SINGLE_EPS
        for start in range(0, len(pending), 2 * step):
            if deadline.passed:
                break
            index = pending[start : start + 2 * step]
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
    """Maximise `x' S x - penalty * card(x)` over unit x with `card(x) <= budget` and `equations' x == 0`."""

    covariance: Covariance
    budget: int
    penalty: float = 0.0
    equations: Array | None = None

    @cached_property
    def orthogonal(self) -> Array | None:
        """Orthonormal columns that x is orthogonal to. Their zeros are blurred, so a support uses the equations."""
        if self.equations is None:
            return None
        return range_basis(self.equations, NEARLY_DEPENDENT) * np.reshape(self.equations.any(axis=1), (-1, 1))

    def refit(self, support: Array, sure: bool = True) -> tuple[float, Array]:
        """The best value and loadings on a support; minus infinity if it holds no feasible vector."""
        orthogonal = None if self.equations is None else range_basis(self.equations[support])
        if orthogonal is not None and orthogonal.shape[1] == len(support):
            return -np.inf, np.zeros(len(support))
        value, loadings = self.covariance.leading(support, sure, orthogonal)
        return value - self.penalty * len(support), loadings

    def simple_bounds(self, with_eigenvalue: bool = True) -> Array:
        """For k = 1, 2, ..., budget: a limit on the variance of k variables."""
        covariance = self.covariance
        traces = np.cumsum(np.sort(covariance.diagonal - covariance.floor)[::-1][: self.budget]) + covariance.floor
        return np.minimum(traces, covariance.largest_eigenvalue) if with_eigenvalue else traces
