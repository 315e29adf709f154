"""Losses of single entries."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import ROUNDING, Array
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder
from spdsl.model.atoms.base import Atom, Smooth, ones


@dataclass(frozen=True, eq=False, kw_only=True)
class Huber(Atom):
    """`e^2` up to the threshold M, and `2M|e| - M^2` beyond: the least `(e - r)^2 + 2M|r|` over r."""

    threshold: Array  # positive, one for each entry

    maths = "huber({})"

    def evaluate(self, entries: Array) -> Array:
        inner = np.minimum(np.abs(entries), self.threshold)
        return inner * (2 * np.abs(entries) - inner)

    def size(self, entries: Array, sizes: Array) -> Array:
        return sizes * np.minimum(np.minimum(np.abs(entries), sizes) + ROUNDING * sizes, 2 * self.threshold)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        above, below = (Affine.of(out.variables(self.count, box=(0.0, np.inf))) for _ in range(2))
        out.nonneg(Affine.stack([above, below]), maths)
        # With M as the second factor, the cone's linear consequence is `value >= 2M|e| - M^2`.
        room = value * (1 / self.threshold) - (above + below) * 2.0
        out.squares(room, Affine.constant(self.threshold), argument - above + below, self.groups, maths)


class Logistic(Smooth):
    """`log(1 + exp(e))`, which is at most t just when `exp(e - t) + exp(-t) <= 1`."""

    accepts, maths = "rising", "logistic({})"

    def evaluate(self, entries: Array) -> Array:
        return np.logaddexp(0.0, entries)

    def slopes(self, entries: Array) -> Array:
        return np.exp(-np.logaddexp(0.0, -entries))

    def size(self, entries: Array, sizes: Array) -> Array:
        return self.slopes(entries) * (1 + sizes)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        share = Affine.of(out.variables(self.count, box=(0.0, 1.0)))
        exponents, limits = Affine.stack([argument - value, -value]), Affine.stack([share, 1.0 - share])
        out.exponentials(exponents, ones(2 * self.count), limits, maths)
