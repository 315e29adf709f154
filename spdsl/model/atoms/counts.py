"""`card` and `rank`."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_maxima
from spdsl.base.spectra import singular_values
from spdsl.model.atoms.base import Atom
from spdsl.model.atoms.matrices import MatrixAtom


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
        return self.beyond(entries, self.size(entries, tolerances))

    def beyond(self, entries: Array, levels: Array) -> Array:
        """How many of each matrix's singular values are above its level."""
        if not np.isfinite(entries).all():
            return np.full(self.count, np.nan)
        values = singular_values(entries.reshape(-1, *self.shape), negligible=levels[0] / 2)
        return (values > levels[:, None]).sum(axis=1).astype(float)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return np.zeros(self.count), np.full(self.count, float(min(self.shape)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Nonzero(Count):
    """1 for each group that holds a nonzero; `card` is their sum."""

    one_sided: Array | bool = False  # the entries that count only where they are positive, as under `pos`

    accepts, maths = "affine", "card({})"

    def above(self, entries: Array, tolerances: Array) -> Array:
        flags = np.where(np.isnan(entries), np.nan, np.where(self.one_sided, entries, np.abs(entries)) > tolerances)
        return group_maxima(self.groups, flags, self.count)
