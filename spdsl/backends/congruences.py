"""A semidefinite block's part of the normal equations: `<A_k, M A_l M>`, for the matrices A of any two unknowns.

Where A has few entries, that is read off the Kronecker product of M, formed only on the entries that are used. For any
other, `M A M` is worked out.
"""

import numpy as np

from spdsl.base.arrays import Array, Matrix
from spdsl.conic.cones import pack, triangle, unpack

FEW = 10  # entries; in a small block, one product for each unknown would be mostly overhead


class Congruences:
    def __init__(self, coefficients: Matrix, side: int) -> None:
        """They have a row for each unknown, which holds its packed matrix."""
        counts = np.diff(coefficients.indptr)
        self.side, self.coefficients = side, coefficients
        is_long = counts > max(side / 4, FEW)  # such as a whole row; a few of those would use every entry
        self.long, self.short = np.flatnonzero(is_long), np.flatnonzero(~is_long & (counts > 0))
        self.used = np.unique(coefficients[self.short].indices)
        self._sparse = coefficients[self.short][:, self.used]

    def add_to(self, normal: Array, matrix: Array) -> None:
        among_short = self._sparse @ (self._sparse @ _symmetric_kronecker(matrix, self.used)).T
        if len(self.short) == len(normal):
            normal += among_short
            return
        normal[np.ix_(self.short, self.short)] += among_short
        if len(self.long):
            images = [
                pack(matrix @ unpack(each, self.side) @ matrix) for each in self.coefficients[self.long].toarray()
            ]
            mixed = self.coefficients @ np.transpose(images)
            normal[:, self.long] += mixed
            normal[np.ix_(self.long, self.short)] += mixed[self.short].T

    @property
    def seconds(self) -> float:
        """Roughly, for one step of an interior-point method, with the block's own factorisations."""
        entries = len(self.used) ** 2 + 2 * len(self.short) ** 2 + len(self.long) * _congruence_work(self.side)
        products = self._sparse.nnz * len(self.used) + self.coefficients.nnz * len(self.long)
        return 5e-4 + 6e-9 * entries + 4e-10 * products + 3e-9 * self.side**3

    @property
    def memory(self) -> float:
        return 32.0 * (len(self.used) + len(self.short)) * len(self.used) + 16.0 * len(self.long) * self.side**2


def _congruence_work(side: int) -> float:
    """As many entries of a Kronecker product as take the time of one `M A M`."""
    return 3000 + side**2 + side**3 / 50


def _symmetric_kronecker(matrix: Array, used: Array) -> Array:
    """`X -> M X M`, on some entries of packed matrices."""
    i, j, weights = (part[used] for part in triangle(len(matrix)))
    at_i, at_j = matrix[:, i] * weights, matrix[:, j]
    result = at_i[i] * at_j[j]
    result += at_j[i] * at_i[j]
    result *= (weights / 2)[:, None]
    return result
