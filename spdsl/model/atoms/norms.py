"""Maxima and norms of vectors."""

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_maxima, group_sums
from spdsl.conic.affine import Affine
from spdsl.conic.intervals import square_interval
from spdsl.conic.program import Builder
from spdsl.model.atoms.base import Atom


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
