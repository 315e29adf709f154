"""How the objective is split between its Gram matrix and the diagonal that the perspective works on."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array
from spdsl.passes.box import derived_box
from spdsl.search.node import Certificate
from spdsl.structures.separable import extraction
from spdsl.structures.separable.match import Matched
from spdsl.structures.separable.problem import Columns

NARROWED = 0.7  # of its columns: with fewer left, a larger diagonal can be extracted
EXTRACTING = 0.25  # of the search's effort may go to that
LOWERED = 0.02  # the share by which the best point must improve before the boxes are derived again
RECENT = 4  # splits are looked through for one that a node can share
FREE_EFFORT = 0.01  # beside that share, since the first diagonals shape the whole tree


@dataclass(frozen=True, eq=False)
class Split:
    number: int
    allowed: Array  # it holds wherever only these columns are nonzero
    columns: Columns
    ceiling: float  # its boxes hold the points up to this objective
    tuned: bool  # its diagonal was chosen for the columns that matter, not spread evenly


def needs_box(columns: Columns) -> Array:
    return (columns.diagonal == 0) & np.isinf(columns.upper - columns.lower)


def with_ceiling(matched: Matched, ceiling: float) -> Columns:
    """A column with no diagonal needs a box, which the points below a ceiling have."""
    columns = matched.arrays[1]
    lower, upper = (end[matched.index] for end in derived_box(matched.form, ceiling))
    flat = needs_box(columns) & (lower <= upper)
    lower = np.where(flat, np.maximum(columns.lower, lower), columns.lower)
    upper = np.where(flat, np.maximum(lower, np.minimum(columns.upper, upper)), columns.upper)
    return columns._replace(lower=lower, upper=upper)


def with_extracted(columns: Columns, taken: Array) -> Columns:
    return columns._replace(diagonal=columns.diagonal - columns.extracted + taken, extracted=taken)


class Splits:
    def __init__(self, matched: Matched, plain: bool) -> None:
        """If `plain`, there is just the diagonal that the model states, and no box but the model's."""
        self.matched, self.plain = matched, plain
        self.all: list[Split] = []
        self.effort, self._wants_boxes = 0.0, False
        self._wanted = np.zeros(len(matched.index), dtype=bool)  # the columns of the nodes with no tuned split
        self._root: Split | None = None

    def header(self) -> Certificate:
        saved = [
            {"allowed": np.flatnonzero(each.allowed), "taken": each.columns.extracted, "ceiling": each.ceiling}
            for each in self.all
        ]
        return {"splits": saved}

    def _new(self, allowed: Array, columns: Columns, ceiling: float, tuned: bool) -> Split:
        self.all.append(Split(len(self.all), allowed, columns, ceiling, tuned))
        return self.all[-1]

    def root(self, ceiling: float) -> Split:
        """The latest that holds everywhere."""
        if self._root is None:
            columns = self.matched.arrays[1]
            if self.matched.is_tall and not self.plain:
                columns = with_extracted(columns, extraction.even(columns.gram))
            self._root = self._new(np.ones(len(columns.cost), dtype=bool), columns, np.inf, tuned=False)
            self._wants_boxes = bool(needs_box(columns).any())
        root = self._root = self.all[-1] if self.all[-1].allowed.all() else self._root
        if not self.plain and ceiling + LOWERED * abs(ceiling) < root.ceiling and self._wants_boxes:
            columns = with_extracted(with_ceiling(self.matched, ceiling), root.columns.extracted)
            self._root = self._new(root.allowed, columns, ceiling, root.tuned)
        return self._root

    def better(self, split: Split, allowed: Array, importance: Array, spent: float) -> Split:
        """For the columns that a node has left: one that exists, or a new one if the search has `spent` enough."""
        count = int(allowed.sum())
        if split.tuned and not 2 < count < NARROWED * split.allowed.sum():
            return split
        for other in self.all[: -RECENT - 1 if split.tuned else None : -1]:
            narrow = NARROWED * other.allowed.sum() <= count or not split.tuned
            fits = other.tuned and other.ceiling <= split.ceiling and narrow
            if fits and other.allowed[allowed].all():
                return other
        if not split.tuned:  # one should serve the whole tree
            self._wanted |= allowed
            allowed = self._wanted.copy() if self._wanted.sum() < NARROWED * len(allowed) else split.allowed
        effort = extraction.effort(int(allowed.sum()))
        if self.effort + effort > FREE_EFFORT + (EXTRACTING if split.tuned else 1.0) * spent:
            return split
        self.effort, taken = self.effort + effort, np.zeros(len(allowed))
        taken[allowed] = extraction.tuned(split.columns.gram[np.ix_(allowed, allowed)], importance[allowed])
        return self._new(allowed, with_extracted(split.columns, taken), split.ceiling, tuned=True)
