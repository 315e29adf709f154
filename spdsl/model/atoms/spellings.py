"""Functions that have a value but no cones, because what they come to depends on where they stand."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.model.atoms.base import Atom
from spdsl.model.atoms.matrices import MatrixAtom
from spdsl.model.atoms.powers import NegativeRoot


class SquareRoot(Atom):
    """Lowering finds out whether it is a norm, as of a sum of squares, or a concave root."""

    domain, maths = "nonneg", "sqrt({})"

    @property
    def _negated(self) -> NegativeRoot:
        return NegativeRoot(self.groups, self.count, exponent=np.full(self.count, 0.5))

    def evaluate(self, entries: Array) -> Array:
        return np.sqrt(np.maximum(entries, 0.0))

    def size(self, entries: Array, sizes: Array) -> Array:
        return self._negated.size(entries, sizes)

    def rounding_size(self, entries: Array, sizes: Array) -> Array:
        return self._negated.rounding_size(entries, sizes)


class Determinant(MatrixAtom):
    maths = "det({})"

    def of_matrices(self, matrices: Array) -> Array:
        return np.linalg.det(matrices)


class Inverse(Atom):
    """Of an unknown matrix; it gives a whole matrix for each group."""

    maths = "inv({})"

    def evaluate(self, entries: Array) -> Array:
        matrices = entries.reshape(-1, *self.shape)
        return np.linalg.pinv(matrices).ravel() if np.isfinite(entries).all() else np.full(len(entries), np.nan)
