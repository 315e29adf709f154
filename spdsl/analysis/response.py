"""What a saved subset adds to its numeric columns' sum: an intercept, its categories' effects, and any two classes."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, suggestion
from spdsl.data.marks import Marks
from spdsl.data.source import SampleSource
from spdsl.data.table import find_label
from spdsl.structures.separable.stepper import probability

NO_LEVEL = "(missing)"


def levels_of(category: Marks) -> Array:
    """As text. A gap is a level like any other."""
    return np.where(category.known, category.values.astype(str), NO_LEVEL)


@dataclass(frozen=True, eq=False, kw_only=True)
class Response:
    intercept: float
    effects: dict[str, dict[str, float]]  # for each category in the subset, of each level
    classes: Array | None  # the sum is the log odds of the second

    def offsets(self, source: SampleSource) -> Array:
        """The intercept and the effects, for each of the source's samples."""
        total = np.broadcast_to(self.intercept, source.size)
        for name, effects in self.effects.items():
            if not source.has(name):
                raise DataError(f'{source.name} lacks the fit\'s column "{name}"')
            levels, codes = np.unique(levels_of(source.marks(name)), return_inverse=True)
            places = [find_label(list(effects), level) for level in levels.tolist()]
            if [] in places:
                unseen = str(levels[places.index([])])
                message = f'column "{name}" of {source.name} has the level "{unseen}", which the fit never saw'
                raise DataError(message, hint=suggestion(unseen, effects))
            total = total + np.array(list(effects.values()))[[place[0] for place in places]][codes]
        return total

    def outputs(self, sums: Array) -> Array:
        """A column of predictions; or one of class codes, and the second class's probability."""
        return sums[:, None] if self.classes is None else np.column_stack([sums > 0, probability(sums)])
