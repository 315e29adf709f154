"""Functions of a matrix's eigenvalues or singular values."""

import numpy as np

from spdsl.base.arrays import Array, group_sums
from spdsl.conic.affine import Affine
from spdsl.conic.cones import packed_positions
from spdsl.conic.program import Builder
from spdsl.model.atoms.base import Atom


class MatrixAtom(Atom):
    accepts = "affine"

    def evaluate(self, entries: Array) -> Array:
        matrices = entries.reshape(-1, *self.shape)
        known = np.asarray(np.isfinite(matrices).all(axis=(1, 2)))
        values = self.of_matrices(np.where(known[:, None, None], matrices, 0.0))
        return np.where(known, values, np.nan)

    def of_matrices(self, matrices: Array) -> Array:
        raise NotImplementedError

    def size(self, entries: Array, sizes: Array) -> Array:
        return np.sqrt(group_sums(self.groups, sizes**2, self.count))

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
        return np.linalg.svd(matrices, compute_uv=False)[:, 0]

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        first, second = (_diagonal(value[np.repeat(np.arange(self.count), side)], side) for side in self.shape)
        _two_by_two(out, first, argument, second, self.shape, maths)


class Nuclear(MatrixAtom):
    """The sum of the singular values: the least `(trace(U) + trace(V)) / 2` with `[U, E; E', V] >> 0`."""

    maths = "||{}||_*"

    def of_matrices(self, matrices: Array) -> Array:
        return np.linalg.svd(matrices, compute_uv=False).sum(axis=1)

    def size(self, entries: Array, sizes: Array) -> Array:
        return np.sqrt(min(self.shape)) * super().size(entries, sizes)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        first, second = (_symmetric(out, self.count, side) for side in self.shape)
        _two_by_two(out, Affine.of(first), argument, Affine.of(second), self.shape, maths)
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


def _two_by_two(
    out: Builder, first: Affine, corner: Affine, second: Affine, shape: tuple[int, int], maths: str
) -> None:
    """`[first, corner; corner', second] >> 0`, for each of several corners of this shape."""
    rows, side = shape[0], sum(shape)
    places = np.arange(len(corner) // (shape[0] * shape[1]) * side * side).reshape(-1, side, side)
    blocks = places[:, :rows, :rows], places[:, :rows, rows:], places[:, rows:, rows:]
    # The builder takes the symmetric part, so twice the corner on one side is enough.
    entries = Affine.stack([first, 2.0 * corner, second])
    out.semidefinite(entries.scatter(np.concatenate([block.ravel() for block in blocks]), places.size), side, maths)
