"""What a node's bounds imply: the choices that the rows on choices leave no room for, and the entries held at zero."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.passes.form import Box, NormalForm

TOLERANCE = 1e-12  # of a row's terms; a checker allows less, so it reaches at least the same conclusions
FAR = 1e15  # stands for a whole number's missing bound


class Domains:
    def __init__(self, form: NormalForm) -> None:
        self.form, self.choices = form, form.choices
        is_choice = form.mask(form.choices)
        rows = discrete_rows(form)
        rows = rows.without(~is_choice).with_const(rows.at(np.where(form.lower == form.upper, form.lower, 0.0)))
        self.rows, self.has_rows = rows.merged(), len(rows) > 0
        self._places = np.searchsorted(form.choices, self.rows.cols)
        self._rising = self.rows.vals > 0
        self._strides = np.abs(self.rows.vals) * form.steps[self._places]

    def propagated(self, box: Box) -> Box | None:
        """None if the bounds conflict."""
        lower, upper = box
        if self.has_rows:
            low, high = np.maximum(lower[self.choices], -FAR), np.minimum(upper[self.choices], FAR)
            if not self._narrow(low, high):
                return None
            lower, upper = lower.copy(), upper.copy()
            lower[self.choices] = np.where(low < -FAR / 1e3, lower[self.choices], low)
            upper[self.choices] = np.where(high > FAR / 1e3, upper[self.choices], high)
        lower, upper = self.form.with_choices(lower, upper)
        return None if (lower > upper).any() else (lower, upper)

    def _narrow(self, low: Array, high: Array) -> bool:
        """In place, over the choices. Returns whether any values are left."""
        rows, places, steps = self.rows, self._places, self.form.steps
        for _ in range(len(low) + 1):
            terms = rows.vals * np.where(self._rising, low[places], high[places])
            sizes = np.bincount(rows.rows, np.abs(terms), len(rows)) + np.abs(rows.const)
            room = TOLERANCE * sizes - np.bincount(rows.rows, terms, len(rows)) - rows.const
            if room.min() < 0 or (low > high).any():
                return False
            moves = np.floor(room[rows.rows] / self._strides)  # how many steps each term has room for
            tight = np.flatnonzero(moves < ((high - low) / steps)[places] - 0.5)
            if not len(tight):
                break
            at, reach, rising = places[tight], moves[tight] * steps[places[tight]], self._rising[tight]
            ceilings, floors = low[at] + reach, high[at] - reach
            np.minimum.at(high, at[rising], ceilings[rising])
            np.maximum.at(low, at[~rising], floors[~rising])
        return True


def discrete_rows(form: NormalForm) -> Affine:
    """The rows on discrete and fixed unknowns alone, each as `row <= 0`."""
    allowed = form.discrete | (form.lower == form.upper)
    inequalities, equations = (
        rows[np.flatnonzero(rows.within(allowed))] for rows in (form.inequalities, form.equalities)
    )
    return Affine.stack([inequalities, equations, -equations])
