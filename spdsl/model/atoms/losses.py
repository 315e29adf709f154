"""Losses of single entries."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import ROUNDING, Array
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder
from spdsl.model.atoms.base import Atom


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
