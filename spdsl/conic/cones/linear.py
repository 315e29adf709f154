"""Equations, whose multipliers are free, and then inequalities."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, Matrix, peak
from spdsl.conic.affine import Affine
from spdsl.conic.cones.base import Cone, Freedoms


@dataclass(frozen=True, eq=False)
class Linear(Cone):
    zero: int
    nonneg: int

    name, kind = "linear", "lp"

    @property
    def rows(self) -> int:
        return self.zero + self.nonneg

    def outside(self, vector: Array) -> float:
        return max(peak(vector[: self.zero]), -float(vector[self.zero :].min(initial=0.0)))

    def into_dual(self, vector: Array) -> Array:
        return np.append(vector[: self.zero], np.maximum(vector[self.zero :], 0.0))

    def entry_sizes(self, dual: Array) -> Array:
        return np.abs(dual)

    def metric(self, dual: Array) -> Matrix:
        """The equations' part is left to `Cones`, which knows how large the other multipliers are."""
        from scipy.sparse import diags_array

        return diags_array(np.append(np.zeros(self.zero), dual[self.zero :]))

    def complementarity(self, vector: Array, dual: Array) -> tuple[Array, Matrix, Matrix]:
        from scipy.sparse import diags_array

        factors = np.append(np.ones(self.zero), dual[self.zero :])
        return factors * vector, diags_array(factors), self.metric(vector)

    def freedoms(self) -> Freedoms:
        return Freedoms(np.arange(self.rows), np.arange(self.rows), np.full(self.rows, 0.5), self.rows)

    def implied(self, rows: Affine) -> Affine:
        return Affine.stack([rows, -rows[np.arange(self.zero)]])
