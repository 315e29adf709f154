"""Functions of a matrix's eigenvalues or singular values."""

import numpy as np

from spdsl.base.arrays import EPS, TINY, Array, group_maxima, group_sums
from spdsl.base.spectra import singular_values
from spdsl.conic.affine import Affine
from spdsl.conic.cones import packed_positions
from spdsl.conic.program import Builder
from spdsl.model.atoms.base import Atom, ones


class MatrixAtom(Atom):
    accepts = "affine"

    def evaluate(self, entries: Array) -> Array:
        matrices = entries.reshape(-1, *self.shape)
        known = np.asarray(np.isfinite(matrices).all(axis=(1, 2)))
        values = self.of_matrices(matrices if known.all() else np.where(known[:, None, None], matrices, 0.0))
        return np.where(known, values, np.nan)

    def of_matrices(self, matrices: Array) -> Array:
        raise NotImplementedError

    def size(self, entries: Array, sizes: Array) -> Array:
        units = group_maxima(self.groups, sizes, self.count, 0.0)
        units[~((units > 0) & (units < np.inf))] = 1.0  # or a square could overflow, and forgive everything
        return units * np.sqrt(group_sums(self.groups, (sizes / units[self.groups]) ** 2, self.count))

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return np.zeros(self.count), self.size(lower, np.maximum(-lower, upper))


class LambdaMax(MatrixAtom):
    maths = "lambda_max({})"

    def of_matrices(self, matrices: Array) -> Array:
        return np.linalg.eigvalsh(matrices)[:, -1]

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return lower.reshape(-1, *self.shape).diagonal(0, 1, 2).max(axis=1), super().interval(lower, upper)[1]

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        identity = np.tile(np.eye(self.shape[0]).ravel(), self.count)
        out.semidefinite(value[self.groups] * identity - argument, self.shape[0], maths)


class Spectral(MatrixAtom):
    maths = "||{}||_2"

    def of_matrices(self, matrices: Array) -> Array:
        return singular_values(matrices)[:, 0]

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        first, second = (_diagonal(value[np.repeat(np.arange(self.count), side)], side) for side in self.shape)
        semidefinite_blocks(out, first, argument, second, self.shape, maths)


class Nuclear(MatrixAtom):
    """The sum of the singular values: the least `(trace(U) + trace(V)) / 2` with `[U, E; E', V] >> 0`."""

    maths = "||{}||_*"

    def of_matrices(self, matrices: Array) -> Array:
        return singular_values(matrices).sum(axis=1)

    def size(self, entries: Array, sizes: Array) -> Array:
        return np.sqrt(min(self.shape)) * super().size(entries, sizes)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        first, second = (_symmetric(out, self.count, side) for side in self.shape)
        semidefinite_blocks(out, Affine.of(first), argument, Affine.of(second), self.shape, maths)
        out.nonneg(value - (_traces(first) + _traces(second)) * 0.5, maths)


def _symmetric(out: Builder, count: int, side: int) -> Array:
    """New unknowns for `count` symmetric matrices."""
    return out.variables(count * side * (side + 1) // 2).reshape(count, -1)[:, packed_positions(side)]


def _traces(index: Array) -> Affine:
    count, side, _ = index.shape
    return Affine.of(index.diagonal(0, 1, 2)).scatter(np.repeat(np.arange(count), side), count)


def _diagonal(entries: Affine, side: int) -> Affine:
    """Diagonal matrices, from their diagonals laid end to end."""
    places = np.arange(len(entries) * side).reshape(-1, side, side)
    return entries.scatter(places.diagonal(0, 1, 2).ravel(), places.size)


def semidefinite_blocks(
    out: Builder, first: Affine, corner: Affine, second: Affine, shape: tuple[int, int], maths: str
) -> None:
    """`[first, corner; corner', second] >> 0`, for each of several corners of this shape."""
    rows, side = shape[0], sum(shape)
    places = np.arange(len(corner) // (shape[0] * shape[1]) * side * side).reshape(-1, side, side)
    blocks = places[:, :rows, :rows], places[:, :rows, rows:], places[:, rows:, rows:]
    # The builder takes the symmetric part, so twice the corner on one side is enough.
    entries = Affine.stack([first, 2.0 * corner, second])
    out.semidefinite(entries.scatter(np.concatenate([block.ravel() for block in blocks]), places.size), side, maths)


class DefiniteAtom(MatrixAtom):
    """A function of a positive definite matrix. One that is singular to rounding is outside the domain."""

    domain = "definite"

    def of_matrices(self, matrices: Array) -> Array:
        positive = self._diagonals(matrices) > 0
        diagonals = np.where(positive, self._diagonals(matrices), 1.0)
        balanced = matrices / np.sqrt(diagonals)[:, :, None] / np.sqrt(diagonals)[:, None, :]
        values, vectors = np.linalg.eigh(balanced.clip(-2.0, 2.0))  # past 1 it is not definite, and might overflow
        definite = positive.all(axis=1) & (values[:, 0] > 4 * self.shape[0] * EPS)
        return np.where(definite, self.of_spectra(diagonals, np.where(definite[:, None], values, 1.0), vectors), np.inf)

    def of_spectra(self, diagonals: Array, values: Array, vectors: Array) -> Array:
        """From each matrix's diagonal, and the eigenvalues and vectors of its correlation matrix."""
        raise NotImplementedError

    def _diagonals(self, entries: Array) -> Array:
        return entries.reshape(-1, *self.shape).diagonal(0, 1, 2)


class NegativeLogDet(DefiniteAtom):
    """The least `-sum(log(diag(Z)))` over triangular Z with `[E, Z; Z', diag(Z)] >> 0`."""

    maths = "-log_det({})"

    def of_spectra(self, diagonals: Array, values: Array, vectors: Array) -> Array:
        return -(np.log(diagonals) + np.log(values)).sum(axis=1)

    def size(self, entries: Array, sizes: Array) -> Array:
        return self.shape[0] + np.abs(self.evaluate(entries))

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """A determinant is at most the product of the diagonal."""
        with np.errstate(all="ignore"):
            return -np.log(np.maximum(self._diagonals(upper), TINY)).sum(axis=1), np.full(self.count, np.inf)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        side, places = self.shape[0], np.arange(len(argument)).reshape(-1, *self.shape)
        below = places[:, *np.tril_indices(side)].ravel()
        triangles = Affine.of(out.variables(len(below))).scatter(below, places.size)
        pivots, logs = triangles[self._diagonals(places)], Affine.of(out.variables(self.count * side))
        semidefinite_blocks(out, argument, triangles, _diagonal(pivots, side), self.shape, maths)
        out.exponentials(logs, ones(len(logs)), pivots, maths)
        out.nonneg(value + logs.scatter(np.repeat(np.arange(self.count), side), self.count), maths)


class InverseTrace(DefiniteAtom):
    """The least `trace(W)` with `[E, I; I, W] >> 0`."""

    maths = "trace(inv({}))"

    def of_spectra(self, diagonals: Array, values: Array, vectors: Array) -> Array:
        return (vectors**2 / values[:, None, :] / diagonals[:, :, None]).sum(axis=(1, 2))

    def size(self, entries: Array, sizes: Array) -> Array:
        return np.minimum(self.evaluate(entries), 1.0)  # a point gains no tolerance by nearing the pole

    def rounding_size(self, entries: Array, sizes: Array) -> Array:
        return self.evaluate(entries)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return np.zeros(self.count), np.full(self.count, np.inf)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        side = self.shape[0]
        above = _symmetric(out, self.count, side)
        semidefinite_blocks(
            out, argument, _diagonal(ones(self.count * side), side), Affine.of(above), self.shape, maths
        )
        out.nonneg(value - _traces(above), maths)
