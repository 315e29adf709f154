"""Maxima and norms of vectors."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_maxima, group_sums
from spdsl.base.spectra import BLOCK, blocks
from spdsl.conic.affine import Affine
from spdsl.conic.intervals import square_interval
from spdsl.conic.program import Builder
from spdsl.model.atoms.base import Atom, ones


class Maximum(Atom):
    accepts, maths = "rising", "max({})"

    def evaluate(self, entries: Array) -> Array:
        return group_maxima(self.groups, entries, self.count)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.evaluate(lower), self.evaluate(upper)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.nonneg(value[self.groups] - argument, maths)


@dataclass(frozen=True, eq=False, kw_only=True)
class SumLargest(Atom):
    """The least `k s + sum(pos(e - s))` over s, which is then the kth largest entry. The groups are of one length."""

    largest: Array  # k for each group, under that length; a fraction takes that much of the next entry

    accepts, maths = "rising", "sum_largest({})"

    def evaluate(self, entries: Array) -> Array:
        falling = np.sort(entries.reshape(self.count, -1), axis=1)[:, ::-1]
        shares = np.clip(self.largest[:, None] - np.arange(falling.shape[1]), 0.0, 1.0)
        return (np.where(shares > 0, falling, 0.0) * shares).sum(axis=1)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.evaluate(lower), self.evaluate(upper)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        level, excess = Affine.of(out.variables(self.count)), Affine.of(out.variables(len(argument), box=(0.0, np.inf)))
        total = level * self.largest + excess.scatter(self.groups, self.count)
        out.nonneg(Affine.stack([excess, excess + level[self.groups] - argument, value - total]), maths)
        # These rows follow from the others, but a box for the level and the value follows only from these.
        length, sums = len(argument) / self.count, argument.scatter(self.groups, self.count)
        out.nonneg(
            Affine.stack([level * (length - self.largest) + value - sums, value * (length / self.largest) - sums]),
            maths,
        )


class Magnitude(Atom):
    """The largest absolute value; with one entry a group, `abs`."""

    maths = "max|{}|"

    def evaluate(self, entries: Array) -> Array:
        return group_maxima(self.groups, np.abs(entries), self.count)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.nonneg(Affine.stack([value[self.groups] - argument, value[self.groups] + argument]), maths)


def _sums_of_squares(atom: Atom, entries: Array) -> Array:
    if atom.count == 1 and len(entries) > BLOCK:
        return np.array([sum(np.sum(entries[at] ** 2) for at in blocks(len(entries)))])
    return group_sums(atom.groups, entries**2, atom.count)


class Norm2(Atom):
    maths = "||{}||_2"

    def evaluate(self, entries: Array) -> Array:
        return np.sqrt(_sums_of_squares(self, entries))

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.norms(value, argument, self.groups, maths)


class SumSquares(Atom):
    maths = "||{}||_2^2"

    def evaluate(self, entries: Array) -> Array:
        return _sums_of_squares(self, entries)

    def size(self, entries: Array, sizes: Array) -> Array:
        # An error e in a residual r moves its square by 2re + e^2: far less than the terms' own squares.
        return group_sums(self.groups, sizes * (np.minimum(np.abs(entries), sizes) + ROUNDING * sizes), self.count)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        low, high = square_interval(lower, upper)
        return group_sums(self.groups, low, self.count), group_sums(self.groups, high, self.count)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.squares(value, ones(self.count), argument, self.groups, maths)
