"""Powers of single entries, other than squares."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import EPS, ROUNDING, TINY, Array
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder
from spdsl.model.atoms.base import Atom, Smooth, ones


@dataclass(frozen=True, eq=False, kw_only=True)
class PowerAtom(Smooth):
    exponent: Array  # one for each entry

    def slopes(self, entries: Array) -> Array:
        return self.exponent * np.sign(entries) * np.abs(entries) ** (self.exponent - 1)


class EvenPower(PowerAtom):
    """`|e|^p`, for p > 1."""

    maths = "{}^p"

    def evaluate(self, entries: Array) -> Array:
        return np.abs(entries) ** self.exponent

    def size(self, entries: Array, sizes: Array) -> Array:
        return sizes * (np.minimum(np.abs(entries), sizes) + ROUNDING * sizes) ** (self.exponent - 1)

    def rounding_size(self, entries: Array, sizes: Array) -> Array:
        return self.exponent * self.size(entries, sizes)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        least, most = Atom.interval(self, lower, upper)
        return least, most + TINY

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.means(value, ones(self.count), argument, 1 / self.exponent, maths)


class RisingPower(EvenPower):
    """`e^p` for e >= 0 and p > 1. The cone is that of `|e|^p`; the domain is a row of the normal form."""

    accepts, domain = "nonneg", "nonneg"

    def evaluate(self, entries: Array) -> Array:
        return super().evaluate(np.maximum(entries, 0.0))

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return Smooth.interval(self, lower, upper)


class NegativeRoot(PowerAtom):
    """`-e^p`, for 0 < p < 1."""

    accepts, domain, maths = "falling", "nonneg", "-({})^p"

    def evaluate(self, entries: Array) -> Array:
        return -(np.maximum(entries, 0.0) ** self.exponent)

    def slopes(self, entries: Array) -> Array:
        return -self.exponent * np.abs(entries) ** (self.exponent - 1)

    def size(self, entries: Array, sizes: Array) -> Array:
        return np.minimum(np.abs(entries), sizes) ** self.exponent

    def rounding_size(self, entries: Array, sizes: Array) -> Array:
        """At 0 the slope is infinite, but an error d moves the value by only d^p."""
        return np.fmin(super().rounding_size(entries, sizes), (EPS * sizes) ** self.exponent / EPS)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.evaluate(upper), self.evaluate(lower)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        # The cone also holds the value under +e^p, which the atom itself never passes.
        out.means(argument, ones(self.count), value, self.exponent, maths)


class InversePower(PowerAtom):
    """`e^p`, for e > 0 and p < 0."""

    accepts, domain, maths = "falling", "positive", "{}^-p"

    def evaluate(self, entries: Array) -> Array:
        return np.where(entries <= 0, np.inf, np.abs(entries) ** self.exponent)

    def size(self, entries: Array, sizes: Array) -> Array:
        return np.minimum(self.evaluate(entries), 1.0)  # a point gains no tolerance by nearing the pole

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.means(value, argument, ones(self.count), 1 / (1 - self.exponent), maths)
