"""The atoms: each one's value, its range, and its cones, in one place.

Every atom here is convex or is a count; `min` and `lambda_min` are negated maxima. An atom takes its argument's
entries as one flat vector, in `count` groups, and gives one value for each group.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_maxima, group_sums
from spdsl.conic.affine import Affine
from spdsl.conic.intervals import square_interval
from spdsl.conic.program import Builder


@dataclass(frozen=True, eq=False)
class Atom:
    groups: Array  # each entry's group
    count: int
    shape: tuple[int, int] = (1, 1)  # of each group, for an atom of a matrix

    # What an argument that is not affine may be: "rising" takes any convex one, "by sign" one that is convex and
    # nonnegative or concave and nonpositive, and "affine" none.
    accepts: ClassVar[str] = "by sign"
    maths: ClassVar[str]

    def is_like(self, other: "Atom") -> bool:
        return type(self) is type(other) and self.shape == other.shape and np.array_equal(self.groups, other.groups)

    def evaluate(self, entries: Array) -> Array:
        raise NotImplementedError

    def size(self, entries: Array, sizes: Array) -> Array:
        """The size of the terms that the value came from."""
        return self.evaluate(sizes)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        nearest, farthest = np.maximum(np.maximum(lower, -upper), 0.0), np.maximum(-lower, upper)
        return self.evaluate(nearest), self.evaluate(farthest)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        """Constrain `value` to be at least the atom."""
        raise NotImplementedError


class Maximum(Atom):
    accepts, maths = "rising", "max({})"

    def evaluate(self, entries: Array) -> Array:
        return group_maxima(self.groups, entries, self.count)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.evaluate(lower), self.evaluate(upper)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.nonneg(value[self.groups] - argument, maths)


class Magnitude(Atom):
    """The largest absolute value; with one entry a group, `abs`."""

    maths = "max|{}|"

    def evaluate(self, entries: Array) -> Array:
        return group_maxima(self.groups, np.abs(entries), self.count)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.nonneg(Affine.stack([value[self.groups] - argument, value[self.groups] + argument]), maths)


class Norm2(Atom):
    maths = "||{}||_2"

    def evaluate(self, entries: Array) -> Array:
        return np.sqrt(group_sums(self.groups, entries**2, self.count))

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.norms(value, argument, self.groups, maths)


class SumSquares(Atom):
    maths = "||{}||_2^2"

    def evaluate(self, entries: Array) -> Array:
        return group_sums(self.groups, entries**2, self.count)

    def size(self, entries: Array, sizes: Array) -> Array:
        # An error e in a residual r moves its square by 2re + e^2: far less than the terms' own squares.
        return group_sums(self.groups, sizes * (np.minimum(np.abs(entries), sizes) + ROUNDING * sizes), self.count)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        low, high = square_interval(lower, upper)
        return group_sums(self.groups, low, self.count), group_sums(self.groups, high, self.count)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.squares(value, Affine.constant(np.ones(self.count)), argument, self.groups, maths)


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
        # [t I, E; E', t I] >> 0. The builder takes the symmetric part, so 2E in one corner is enough.
        side = sum(self.shape)
        places = np.arange(self.count * side * side).reshape(-1, side, side)
        corner = (2.0 * argument).scatter(places[:, : self.shape[0], self.shape[0] :].ravel(), places.size)
        diagonal = value[np.repeat(np.arange(self.count), side)].scatter(places.diagonal(0, 1, 2).ravel(), places.size)
        out.semidefinite(corner + diagonal, side, maths)


class Count(Atom):
    """An atom that counts what is not zero. Recipes own its relaxation."""

    def evaluate(self, entries: Array) -> Array:
        return self.above(entries, ROUNDING * np.abs(entries))

    def above(self, entries: Array, tolerances: Array) -> Array:
        """The count, with an error of up to its tolerance forgiven in each entry."""
        raise NotImplementedError


class Rank(Count, MatrixAtom):
    maths = "rank({})"

    def above(self, entries: Array, tolerances: Array) -> Array:
        if not np.isfinite(entries).all():
            return np.full(self.count, np.nan)
        values = np.linalg.svd(entries.reshape(-1, *self.shape), compute_uv=False)
        return (values > self.size(entries, tolerances)[:, None]).sum(axis=1).astype(float)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return np.zeros(self.count), np.full(self.count, float(min(self.shape)))


class Nonzero(Count):
    """1 for each group that holds a nonzero; `card` is their sum."""

    accepts, maths = "affine", "card({})"

    def above(self, entries: Array, tolerances: Array) -> Array:
        flags = np.where(np.isnan(entries), np.nan, np.abs(entries) > tolerances)
        return group_maxima(self.groups, flags, self.count)
