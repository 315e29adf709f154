"""What a node's bounds imply: the choices that the rows on choices leave no room for, and the entries held at zero."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.passes.form import Box, NormalForm

TOLERANCE = 1e-12  # of a row's terms; a checker allows less, so it reaches at least the same conclusions


class Domains:
    def __init__(self, form: NormalForm) -> None:
        self.form, self.choices = form, form.choices
        is_choice = form.mask(form.choices)
        rows = discrete_rows(form)
        held = np.where(form.lower == form.upper, form.lower, 0.0)
        self._held_sizes = rows.term_sizes(held)  # their sum may cancel, and leave only its rounding
        rows = rows.without(~is_choice).with_const(rows.at(held))
        self.rows, self.has_rows = rows.merged(), len(rows) > 0
        self._places = np.searchsorted(form.choices, self.rows.cols)
        self._rising = self.rows.vals > 0
        self._steps = form.steps[self._places] * np.sign(self.rows.vals)  # the moves that raise each term
        self._links_choices = bool(is_choice[form.links.variable].any())  # then the links and the rows take turns
        self._lacks_bounds = bool(np.isinf((form.upper - form.lower)[self.rows.cols]).any())

    def propagated(self, box: Box) -> Box | None:
        """None if the bounds conflict."""
        while True:
            lower, upper = box
            if self.has_rows:
                low, high = lower[self.choices], upper[self.choices]
                if not self._narrow(low, high):
                    return None
                lower, upper = lower.copy(), upper.copy()
                lower[self.choices], upper[self.choices] = low, high
            box = self.form.with_choices(lower, upper)
            if (box[0] > box[1]).any():
                return None
            if not (self._links_choices and self.has_rows) or np.array_equal(box, (lower, upper)):
                return box

    def _narrow(self, low: Array, high: Array) -> bool:
        """In place, over the choices. Returns whether any values are left."""
        rows, places, steps, rising = self.rows, self._places, self._steps, self._rising
        for _ in range(len(low) + 1):
            near, far = np.where(rising, low[places], high[places]), np.where(rising, high[places], low[places])
            if self._lacks_bounds:  # a term with no least value is counted from zero
                near[endless := np.isinf(near)] = 0.0
            terms = rows.vals * near
            sizes = np.bincount(rows.rows, np.abs(terms), len(rows)) + self._held_sizes
            room = TOLERANCE * sizes - np.bincount(rows.rows, terms, len(rows)) - rows.const
            moves = np.floor(room[rows.rows] / (rows.vals * steps))  # how many steps each term has room for
            if self._lacks_bounds:  # and it leaves the others all the room they want
                in_row = np.bincount(rows.rows, endless, len(rows))
                moves[in_row[rows.rows] > endless], room[in_row > 0] = np.inf, np.inf
            if room.min() < 0 or (low > high).any():
                return False
            tight = np.flatnonzero(moves < (far - near) / steps - 0.5)
            if not len(tight):
                break
            at, limits, up = places[tight], near[tight] + moves[tight] * steps[tight], rising[tight]
            np.minimum.at(high, at[up], limits[up])
            np.maximum.at(low, at[~up], limits[~up])
        return True


def discrete_rows(form: NormalForm) -> Affine:
    """The rows on discrete and fixed unknowns alone, each as `row <= 0`."""
    allowed = form.discrete | (form.lower == form.upper)
    inequalities, equations = (
        rows[np.flatnonzero(rows.within(allowed))] for rows in (form.inequalities, form.equalities)
    )
    return Affine.stack([inequalities, equations, -equations])
