"""Exponentials, logarithms and entropy."""

import numpy as np

from spdsl.base.arrays import TINY, Array, group_maxima, group_sums
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder
from spdsl.model.atoms.base import Atom, Smooth, ones


class Exp(Smooth):
    accepts, maths = "rising", "exp({})"

    def evaluate(self, entries: Array) -> Array:
        return np.exp(entries)

    def slopes(self, entries: Array) -> Array:
        return np.exp(entries)

    def size(self, entries: Array, sizes: Array) -> Array:
        return np.exp(np.minimum(entries, sizes))

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.exponentials(argument, ones(self.count), value, maths)


class NegativeLog(Smooth):
    accepts, domain, maths = "falling", "positive", "-log({})"

    def evaluate(self, entries: Array) -> Array:
        return -np.log(np.maximum(entries, 0.0))

    def slopes(self, entries: Array) -> Array:
        return -1 / entries

    def size(self, entries: Array, sizes: Array) -> Array:
        return 1 + np.abs(self.evaluate(entries))

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.exponentials(-value, ones(self.count), argument, maths)


class NegativeEntropy(Smooth):
    """`e log(e)`, and 0 at 0."""

    accepts, domain, maths = "affine", "nonneg", "-entropy({})"

    def evaluate(self, entries: Array) -> Array:
        return np.maximum(entries, 0.0) * np.log(np.maximum(entries, TINY))

    def slopes(self, entries: Array) -> Array:
        return 1 + np.log(np.maximum(entries, TINY))

    def size(self, entries: Array, sizes: Array) -> Array:
        return sizes + np.abs(self.evaluate(np.clip(entries, 0.0, sizes)))

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        lower = np.maximum(lower, 0.0)
        return self.evaluate(np.clip(np.exp(-1.0), lower, upper)), super().interval(lower, upper)[1]

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        out.exponentials(-value, argument, ones(self.count), maths)


class LogSumExp(Atom):
    """It is at most t just when the `exp(e - t)` add up to at most 1."""

    accepts, maths = "rising", "log_sum_exp({})"

    def evaluate(self, entries: Array) -> Array:
        top = group_maxima(self.groups, entries, self.count)
        on_top = entries == top[self.groups]
        others = np.where(on_top, 0.0, np.exp(entries - top[self.groups]))
        ties = np.maximum(group_sums(self.groups, on_top, self.count) - 1, 0.0)
        return top + np.log1p(ties + group_sums(self.groups, others, self.count))

    def size(self, entries: Array, sizes: Array) -> Array:
        shares = np.exp(entries - self.evaluate(entries)[self.groups])
        return 1 + group_sums(self.groups, shares * sizes, self.count)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            return self.evaluate(lower), self.evaluate(upper)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        shares = Affine.of(out.variables(len(argument), box=(0.0, 1.0)))
        out.exponentials(argument - value[self.groups], ones(len(argument)), shares, maths)
        out.nonneg(1.0 - shares.scatter(self.groups, self.count), maths)
