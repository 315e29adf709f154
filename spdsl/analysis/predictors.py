"""From a table's columns to the predictors of a subset problem, and from a subset back to those columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spdsl.analysis.fits import Fit
from spdsl.analysis.preparation import Features, Preparation
from spdsl.analysis.response import Response, levels_of
from spdsl.analysis.steps import Steps, Treatment, learnt, treated
from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, suggestion
from spdsl.base.limits import require_memory
from spdsl.data.marks import column_marks
from spdsl.data.samples import Samples
from spdsl.data.source import SampleSource
from spdsl.data.table import find_label
from spdsl.structures.separable.subset_problem import Subset

# Text with more levels, or fewer samples for each, is taken for names or remarks.
MOST_LEVELS, SAMPLES_PER_LEVEL = 50, 3
COPIES_HELD = 10  # of the predictors, at the peak of a fit


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictors:
    """The numeric columns, and then for each category a column of 0 and 1 for each level but the first."""

    values: Array
    rows: Array  # their positions in the source
    samples: Samples
    places: list[int]  # of the numeric columns in the source
    treatments: tuple[Treatment, ...]
    categories: dict[str, list[str]]  # each one's levels, the commonest first

    @cached_property
    def names(self) -> list[str]:
        """Of the terms. A label that is empty or repeated is told apart by its column's place."""
        labels = self.samples.columns or ("",) * len(self.places)
        uses = Counter(labels)
        numeric = (
            str(place + 1) if not label else label if uses[label] == 1 else f"{label} ({place + 1})"
            for label, place in zip(labels, self.places, strict=True)
        )
        return [*numeric, *self.categories]

    @cached_property
    def term_of(self) -> Array:
        sizes = [1] * len(self.places) + [len(levels) - 1 for levels in self.categories.values()]
        return np.repeat(np.arange(len(sizes)), sizes)

    def terms_named(self, names: Sequence[str]) -> Array:
        for name in (name for name in names if not find_label(self.names, name)):
            raise DataError(f'"{name}" is not among the predictors', hint=suggestion(name, self.names))
        return np.unique(np.array([find_label(self.names, name)[0] for name in names], dtype=int))

    def effects(self, subset: Subset) -> dict[str, dict[str, float]]:
        return {
            name: dict(zip(levels, [0.0, *subset.coefficients[self.term_of == term].tolist()], strict=True))
            for term, (name, levels) in enumerate(self.categories.items(), len(self.places))
            if term in subset.terms
        }

    def coefficients(self, subset: Subset) -> dict[str, float]:
        """By name; for a category, each level's difference from the commonest, as `region=north`."""
        numeric = {self.names[at]: float(subset.coefficients[at]) for at in subset.terms if at < len(self.places)}
        effects = self.effects(subset).items()
        return numeric | {f"{name}={level}": each[level] for name, each in effects for level in list(each)[1:]}

    def fit(self, subset: Subset, source: SampleSource, target: str, classes: Array | None) -> Fit:
        width = len(self.places)
        features = Features(
            Preparation(self.treatments, np.zeros(width), np.ones(width)), subset.coefficients[None, :width]
        )
        response = Response(intercept=subset.intercept, effects=self.effects(subset), classes=classes)
        label = None if self.samples.image else target
        return replace(Fit.of(source, self.places, features, label=label), response=response)


def predictors_in(
    source: SampleSource, wanted: Array, categorical: Sequence[str], kept: Sequence[str], steps: Steps
) -> Predictors:
    """`categorical` names columns to take as categories. Text is one too; but beside spectra, only if it is `kept`."""
    levels = {name: levels_of(source.marks(name)) for name in categorical}
    for name in source.text_columns():
        count = len(np.unique(levels_of(column_marks(name, source.cells(name)))[wanted]))
        looks_so = source.axis is None and 1 < count <= min(MOST_LEVELS, wanted.sum() / SAMPLES_PER_LEVEL)
        if looks_so or find_label(kept, name):
            levels[name] = levels_of(source.marks(name))
            source.notes.append(f'"{name}": taken for a category with {count} levels (--except leaves it out)')
    places = source.variables([name for name in kept if not find_label(list(levels), name)], required=not levels)
    width = len(places) + sum(len(np.unique(each[wanted])) for each in levels.values())
    require_memory(8.0 * COPIES_HELD * wanted.sum() * width, "selecting", hint="use fewer samples or columns")
    samples = source.samples(places, wanted)
    if steps.treatments and (not places or (source.axis and not samples.axis)):
        raise DataError(f"{steps.treatments[0].name} is for spectra, and would mix the other columns into them")
    values, rows = samples.gathered()
    source.say_pixels_left_out(len(rows), wanted)
    if len(rows) < 2:
        raise DataError(f"{source.name} has {len(rows)} usable sample{'s' * (len(rows) != 1)}; at least two are needed")
    source.say_constant(samples, np.ptp(values, axis=0) == 0)
    treatments = learnt(steps.treatments, samples)
    columns, categories = [treated(values, treatments)], {}
    for name, each in levels.items():
        found, counts = np.unique(each[rows], return_counts=True)
        if len(found) < 2:
            raise DataError(f'"{name}" has only one level, so it can predict nothing')
        found = found[np.argsort(-counts, kind="stable")]
        categories[name] = found.tolist()
        columns.append(each[rows, None] == found[1:])
    return Predictors(
        values=np.hstack(columns),
        rows=rows,
        samples=samples,
        places=places,
        treatments=treatments,
        categories=categories,
    )
