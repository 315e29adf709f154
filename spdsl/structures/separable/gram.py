"""The objective's squares as a Gram matrix. A wide one is never formed: its rows are worked out as they are needed."""

from dataclasses import replace

import numpy as np

from spdsl.base.arrays import Array, dense, largest
from spdsl.base.errors import LimitError
from spdsl.conic.affine import Affine
from spdsl.passes.quadratic import Quadratic

MOST_KEPT = 4e7  # entries of a wide one
BATCH = 16  # rows take little longer than a few, since the time goes on reading the factor; more would go unused
LEAST_EIGENVALUE = 1e-12  # the square of a forgiven gradient, over this, is within the margin for rounding
SECONDS_PER_PRODUCT = 3e-11  # a multiplication inside BLAS
SECONDS_PER_READ = 6e-10  # of an entry that is not in the cache


class Gram:
    """`rows[slots[j]]` is column j's row, unless that slot is -1."""

    def __init__(self, function: Quadratic, index: Array, whole: bool) -> None:
        """Over the form's unknowns `index`, and without the function's diagonal."""
        self.function, self.whole, size = function, whole, len(index)
        self._places = np.minimum(np.searchsorted(function.index, index), len(function.index) - 1)
        self._inside = function.index[self._places] == index
        self._in_order = np.array_equal(function.index, index)
        self.roots = np.sqrt(np.maximum(function.curvature - function.diagonal, 0.0))[self._places] * self._inside
        self.slots, self._used = np.full(size, -1), 0
        if not whole:
            self.rows = np.empty((min(size, int(MOST_KEPT / size)), size))
            return
        own = replace(function, diagonal=np.zeros(len(function.index)), linear=Affine.constant(0.0)).hessian
        self.rows = np.ascontiguousarray(self._arranged(own if self._in_order else own[self._places], self._inside))
        self.slots, self.roots = np.arange(size), np.sqrt(np.maximum(np.diag(self.rows), 0.0))

    def _arranged(self, rows: Array, inside: Array) -> Array:
        return rows if self._in_order else rows[:, self._places] * self._inside * inside[:, None]

    def tells_apart(self, columns: Array) -> bool:
        """Whether the columns are far enough from dependence that a gradient lost in rounding hides no gain."""
        columns = columns[self.roots[columns] > 0]
        if len(columns) < 2:
            return True
        self.require(columns)
        cosines = self.rows[np.ix_(self.slots[columns], columns)] / np.outer(self.roots[columns], self.roots[columns])
        return bool(np.linalg.eigvalsh(cosines)[0] > LEAST_EIGENVALUE)

    def require(self, columns: Array, likelihoods: Array | None = None) -> float:
        """Make sure of these columns' rows, and return the effort. Likely ones come too; others may be forgotten."""
        fresh, factor = columns[self.slots[columns] < 0], self.function.factor
        if factor is None or not len(fresh):
            return 0.0
        if likelihoods is not None and likelihoods.any():
            fresh = np.union1d(fresh, largest(np.where(self.slots < 0, likelihoods, -np.inf), BATCH - len(fresh)))
            fresh = fresh[self.slots[fresh] < 0]
        if self._used + len(fresh) > len(self.rows):
            if len(columns) > len(self.rows):
                raise LimitError("the perspective relaxation uses too many columns to keep their products")
            self.slots[:], self._used, fresh = -1, 0, columns
        self.slots[fresh] = self._used + np.arange(len(fresh))
        self._used += len(fresh)
        own = dense(factor[:, self._places[fresh]]).T * self.function.weights
        self.rows[self.slots[fresh]] = self._arranged(own @ factor, self._inside[fresh])
        return factor.size * (SECONDS_PER_READ + SECONDS_PER_PRODUCT * len(fresh))
