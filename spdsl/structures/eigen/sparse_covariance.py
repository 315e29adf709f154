"""The covariance of a sparse matrix of samples, which is never made dense and never centred."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.base.arrays import EPS, Array, Matrix, peak
from spdsl.base.limits import require_memory
from spdsl.structures.eigen.covariance import SPARSE_SHARE, Covariance
from spdsl.structures.eigen.eigenpairs import ENTRY_SECONDS, begin

LARGEST_DECOMPOSED = 1500  # variables; past this a full reduction takes longer than all the rest
MOST_REMEMBERED = 60_000_000  # entries: half a gigabyte
LANCZOS_TOLERANCE = 1e-3  # of the residual; an eigenvalue's error is about its square


class SparseCovariance(Covariance):
    """`samples' samples - left' right`, which must be semidefinite. Centring and each deflation add a row or two."""

    def __init__(self, samples: Matrix, mean_row: Array) -> None:
        self.samples, self.columns = samples.tocsr(), samples.T.tocsr()
        self.left = self.right = mean_row[None]
        squares = self.columns.power(2).sum(axis=1)
        self.size, self.diagonal = len(squares), np.maximum(squares - mean_row**2, 0.0)
        self.factor, self._known_semidefinite, self.rounding = None, True, 16 * EPS * self.size * peak(squares)
        self._products: dict[int, Array] | None = None  # rows of `samples' samples`

    def remembering(self) -> "SparseCovariance":
        """A copy that keeps the rows it works out, for itself and its deflations."""
        found = copy(self)
        found._products = {}
        return found

    def less(self, one: Array, other: Array) -> "SparseCovariance":
        """Less `one other' + other one'`."""
        found = copy(self)
        for name in ("matrix", "largest_eigenvalue", "root", "_row_limits"):  # what is cached, and changes
            vars(found).pop(name, None)
        found.left, found.right = np.vstack([self.left, one, other]), np.vstack([self.right, other, one])
        found.diagonal = np.maximum(self.diagonal - 2 * one * other, 0.0)
        return found

    def equals(self, other: Covariance) -> bool:
        if not isinstance(other, SparseCovariance) or self.samples.shape != other.samples.shape:
            return False
        same_rows = np.array_equal(self.left, other.left) and np.array_equal(self.right, other.right)
        return same_rows and not (self.samples != other.samples).nnz

    @cached_property
    def matrix(self) -> Array:
        return self.block(np.arange(self.size))

    def block(self, index: Array) -> Array:
        require_memory(32.0 * len(index) ** 2, f"a {len(index)} x {len(index)} covariance")
        begin(4 * ENTRY_SECONDS * len(index) ** 2)
        if self._products and all(at in self._products for at in index.tolist()):
            block = np.array([self._products[at][index] for at in index.tolist()])
        else:
            block = ((chosen := self.columns[index]) @ chosen.T).toarray()
        block -= self.left[:, index].T @ self.right[:, index]
        return (block + block.T) / 2

    def rows(self, index: Array) -> Array:
        known = self._products or {}
        missing = [at for at in index.tolist() if at not in known]
        fresh = dict(zip(missing, (self.columns[missing] @ self.samples).toarray(), strict=True))
        if self._products is not None and len(known) * self.size < MOST_REMEMBERED:
            self._products |= fresh
        products = np.array([fresh[at] if at in fresh else known[at] for at in index.tolist()])
        return products.reshape(len(index), self.size) - self.left[:, index].T @ self.right

    def times(self, rows: Array) -> Array:
        from scipy.sparse import csr_array

        used = np.flatnonzero(rows.any(axis=0))
        if len(used) <= SPARSE_SHARE * self.size:
            scores = csr_array(rows[:, used]) @ self.columns[used]
            if scores.nnz <= SPARSE_SHARE * len(rows) * self.samples.shape[0]:
                return (scores @ self.samples).toarray() - rows @ self.left.T @ self.right
            scores = scores.T.toarray()
        else:
            scores = self.samples @ rows.T
        return (self.samples.T @ scores).T - rows @ self.left.T @ self.right

    def lanczos(self, index: Array, count: int, orthogonal: Array | None = None) -> tuple[Array, Array]:
        """Near the largest eigenvalues of a principal block, falling, with their vectors. No bound rests on them."""
        from scipy.sparse.linalg import LinearOperator, eigsh

        chosen = self.samples if len(index) == self.size else self.columns[index].T
        left, right = self.left[:, index], self.right[:, index]
        normals = np.zeros((len(index), 0)) if orthogonal is None else orthogonal

        def image(x: Any) -> Array:
            begin(ENTRY_SECONDS * chosen.nnz)
            x = x - normals @ (x @ normals)
            found = chosen.T @ (chosen @ x) - left @ x @ right
            return found - normals @ (found @ normals)

        start = np.random.default_rng(0).normal(size=len(index))
        if not image(start).any():
            return np.zeros(count), np.eye(len(index), count)
        operator = LinearOperator((len(index),) * 2, image, dtype=float)
        values, vectors = eigsh(operator, count, which="LA", v0=start, tol=LANCZOS_TOLERANCE)
        return values[::-1], vectors[:, ::-1]

    def leading(
        self, index: Array | None = None, sure: bool = True, orthogonal: Array | None = None
    ) -> tuple[float, Array]:
        if sure or index is None or len(index) <= LARGEST_DECOMPOSED:
            return super().leading(index, sure, orthogonal)
        values, vectors = self.lanczos(index, 1, orthogonal)
        return float(values[0]), vectors[:, 0]

    @cached_property
    def largest_eigenvalue(self) -> float:
        """A bound on it: with many variables, only the trace."""
        return (self.leading()[0] if self.size <= LARGEST_DECOMPOSED else float(self.diagonal.sum())) + self.rounding
