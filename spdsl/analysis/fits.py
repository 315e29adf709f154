"""fit.json: a fit as plain numbers, and its use on new data."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spdsl.analysis.classifier import Classifier, Features, Surface
from spdsl.analysis.preparation import Preparation
from spdsl.base.arrays import Array, Labels
from spdsl.base.errors import DataError
from spdsl.base.files import read_json
from spdsl.data.samples import Samples
from spdsl.data.table import Table, label_key
from spdsl.solve.answer import plain

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Fit:
    """Components, as features; or a classifier on its own features."""

    columns: Labels
    features: Features
    classifier: Classifier | None = None
    left_out: tuple[int, ...] = ()  # positions in the training file of the columns that were not used

    @property
    def outputs(self) -> list[str]:
        return (
            ["class"]
            if self.classifier or self.features.loadings is None
            else [f"PC{at + 1}" for at in range(len(self.features.loadings))]
        )

    def to_json(self, summary: dict[str, Any]) -> str:
        saved: dict[str, Any] = {
            "format": FORMAT,
            "kind": "classifier" if self.classifier else "pca",
            "columns": self.columns,
            "left_out": self.left_out,
        }
        saved |= {
            "preprocess": asdict(self.features.preparation),
            "loadings": self.features.loadings,
            "summary": summary,
        }
        if fitted := self.classifier:
            saved |= {
                "classes": fitted.classes,
                "gamma": fitted.gamma,
                "surfaces": [asdict(each) for each in fitted.surfaces],
            }
        return json.dumps(plain(saved), allow_nan=False) + "\n"

    def matched(self, data: Table | Samples) -> Samples:
        """The data's columns in the fit's order: by label where both have labels, else by position."""
        width, labels = len(self.features.preparation.mean), data.columns
        have = data.values.shape[1] if isinstance(data, Table) else data.width
        if self.columns and labels:
            order = self._by_label(labels, data.name)
        elif have in (width, width + len(self.left_out)):
            order = [at for at in range(have) if have == width or at not in self.left_out]
        else:
            raise DataError(
                f"{data.name} has {have} columns, but the fit has {width}",
                hint="with a header, columns are matched by label",
            )
        return Samples.of_table(data.pick(order)) if isinstance(data, Table) else data.pick(order)

    def _by_label(self, labels: tuple[str, ...], name: str) -> list[int]:
        wanted = self.columns or ()
        key = str if set(wanted) <= set(labels) else label_key
        places: dict[str, list[int]] = {}
        for at, label in enumerate(labels):
            places.setdefault(key(label), []).append(at)
        if missing := [label for label in wanted if key(label) not in places]:
            raise DataError(
                f"{name} lacks {len(missing)} of the fit's columns: "
                f"{', '.join(missing[:8])}{', ...' * (len(missing) > 8)}"
            )
        keys = [key(label) for label in wanted]
        if all(len(places[each]) == 1 for each in keys):
            return [places[each][0] for each in keys]
        order = sorted({at for each in keys for at in places[each]})
        if [key(labels[at]) for at in order] != keys:
            raise DataError(f"{name} repeats a column's label, and its columns are not in the fit's order")
        return order

    def applied(self, samples: Samples) -> Iterator[tuple[Array, Array]]:
        """Chunks of scores or classes, each with its rows' positions."""
        for values, at in samples.chunks():
            yield self.classifier.predict(values)[:, None] if self.classifier else self.features(values), at


def load_fit(path: Path) -> Fit:
    saved = read_json(path / "fit.json" if path.is_dir() else path)
    if (
        not isinstance(saved, dict)
        or saved.get("kind") not in ("pca", "classifier")
        or not isinstance(saved.get("format"), int)
    ):
        raise DataError(f"{path} is not a saved fit", hint="`spdsl pca` and `spdsl classify` write one with --output")
    if saved["format"] > FORMAT:
        raise DataError(
            f"{path} is in format {saved['format']}, from a newer spdsl; this one reads up to format {FORMAT}"
        )
    try:
        steps = saved["preprocess"]
        preparation = Preparation(bool(steps["snv"]), np.array(steps["mean"], float), np.array(steps["scale"], float))
        features = Features(preparation, None if saved["loadings"] is None else np.array(saved["loadings"], float))
        classifier = None
        if saved["kind"] == "classifier":
            surfaces = [
                Surface(
                    int(each["inside"]),
                    np.array(each["P"], float),
                    np.array(each["q"], float),
                    float(each["r"]),
                    each["objective"],
                )
                for each in saved["surfaces"]
            ]
            classifier = Classifier(np.array(saved["classes"]), features, surfaces, saved["gamma"])
        fit = Fit(
            saved["columns"] and tuple(map(str, saved["columns"])), features, classifier, tuple(saved["left_out"])
        )
        with np.errstate(all="ignore"):
            trial = features(np.ones((1, len(fit.columns or preparation.mean))))
            outcome = classifier.decide(trial).reshape(len(classifier.classes)) if classifier else trial
            if not np.isfinite(outcome).all():
                raise ValueError("a number is missing")
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise DataError(f"{path} is damaged: {error}") from None
    return fit
