"""A fit as it is used on new data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from spdsl.analysis.classifier import Classifier
from spdsl.analysis.preparation import Features, Preparation
from spdsl.analysis.response import Response
from spdsl.base.arrays import Array, Labels
from spdsl.base.errors import DataError, first_few
from spdsl.data.samples import Samples
from spdsl.data.source import SampleSource
from spdsl.data.table import label_key


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """Components, as features; a classifier on its own features; or a response to one feature and some categories."""

    columns: Labels
    features: Features
    classifier: Classifier | None = None
    response: Response | None = None
    left_out: tuple[int, ...] = ()  # positions in the training file of the columns that were not used
    label: str | None = None  # the column that held the classes, or the target
    on_request: tuple[int, ...] = ()  # its columns that were asked for, though their file marked them bad
    calibrated: bool = True  # it was learnt on values with a cube's gains and scale factor applied

    @staticmethod
    def of(
        source: SampleSource,
        places: list[int],
        features: Features,
        classifier: Classifier | None = None,
        label: str | None = None,
    ) -> "Fit":
        """Learnt on these columns of the source."""
        return Fit(
            columns=source.columns and tuple(source.columns[at] for at in places),
            features=features,
            classifier=classifier,
            left_out=tuple(sorted(set(range(source.width)) - set(places))),
            label=label,
            on_request=tuple(at for at, place in enumerate(places) if place in source.data.disowned),
        )

    @property
    def classes(self) -> Array | None:
        return self.classifier.classes if self.classifier else self.response.classes if self.response else None

    def for_columns_of(self, source: SampleSource) -> "Fit":
        """A subset needs only its own columns, if they can be found by label and no step draws on the others."""
        weights, preparation = self.features.weights, self.features.preparation
        if not (self.response and self.columns and source.columns) or preparation.treatments or weights is None:
            return self
        if len(set(map(label_key, self.columns))) < len(self.columns):
            return self
        used = np.flatnonzero(weights[0])
        return replace(
            self,
            columns=tuple(self.columns[at] for at in used),
            features=Features(Preparation((), preparation.mean[used], preparation.scale[used]), weights[:, used]),
            on_request=tuple(new for new, old in enumerate(used) if old in self.on_request),
        )

    @property
    def outputs(self) -> list[str]:
        if self.response:
            return ["prediction"] if self.response.classes is None else ["class", "probability"]
        if self.classifier or self.features.weights is None:
            return ["class"]
        return [f"PC{at + 1}" for at in range(len(self.features.weights))]

    def places_in(self, source: SampleSource) -> list[int]:
        """The source's columns in the fit's order: by label where both have labels, else by position."""
        width, offered = len(self.features.preparation.mean), source.in_range(list(range(source.width)))
        if self.columns is not None and source.columns:
            places = [offered[at] for at in self._by_label([source.columns[at] for at in offered], source)]
        elif len(offered) in (width, width + len(self.left_out)):
            places = [place for at, place in enumerate(offered) if len(offered) == width or at not in self.left_out]
            source.notes.append("columns are matched with the fit's by position, for want of labels")
        else:
            raise DataError(
                f"{source.name} has {len(offered)} columns, but the fit has {width}",
                hint="with a header, columns are matched by label; spectra in columns need --transpose",
            )
        if bad := [
            place for at, place in enumerate(places) if place in source.data.disowned and at not in self.on_request
        ]:
            name = source.columns[bad[0]] if source.columns else bad[0] + 1
            raise DataError(
                f"the fit uses column {name} of {source.name}: {source.data.disowned[bad[0]]}",
                hint="fit again without it, with --except",
            )
        return places

    def _by_label(self, labels: list[str], source: SampleSource) -> list[int]:
        wanted = self.columns or ()
        key = str if set(wanted) <= set(labels) else label_key
        places: dict[str, list[int]] = {}
        for at, label in enumerate(labels):
            places.setdefault(key(label), []).append(at)
        if missing := [label for label in wanted if key(label) not in places]:
            raise DataError(
                f"{source.name} lacks {len(missing)} of the fit's columns: {first_few(missing, 8)}",
                hint="if its samples are in columns, add --transpose" if len(missing) == len(wanted) else None,
            )
        keys = [key(label) for label in wanted]
        if all(len(places[each]) == 1 for each in keys):
            return [places[each][0] for each in keys]
        order = sorted({at for each in keys for at in places[each]})
        if [key(labels[at]) for at in order] != keys:
            raise DataError(f"{source.name} repeats a column's label, and its columns are not in the fit's order")
        return order

    def applied(self, samples: Samples, source: SampleSource) -> Iterator[tuple[Array, Array]]:
        """Chunks of the outputs, with a code for a class, each with its rows' positions."""
        offsets = self.response.offsets(source) if self.response else np.zeros(0)
        for values, at in samples.chunks() if self.classifier else samples.chunks_as_held():
            if self.response:
                yield self.response.outputs(self.features(values)[:, 0] + offsets[at]), at
            else:
                yield self.classifier.codes(values)[:, None] if self.classifier else self.features(values), at
