"""The preprocessing that a user names, and the steps of it that treat each spectrum by itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, ModelError, suggestion
from spdsl.data import preprocess
from spdsl.data.samples import Samples

DERIVATIVES = {"smooth": 0, "d1": 1, "d2": 2}
STEPS = ("snv", "msc", *DERIVATIVES, "center", "scale", "none")
SYNONYMS = {"centre": "center", "standardize": "scale", "autoscale": "scale", "savgol": "smooth"}
USUAL_WINDOW, USUAL_DEGREE = 11, 2  # a common Savitzky-Golay filter for spectra


@dataclass(frozen=True, eq=False)
class Treatment:
    name: str
    window: int = USUAL_WINDOW
    degree: int = USUAL_DEGREE
    breaks: tuple[int, ...] = ()
    reference: Array | None = None  # for msc: the training samples' mean

    def __post_init__(self) -> None:
        if self.name not in ("snv", "msc", *DERIVATIVES):
            raise ModelError(f"there is no preprocessing step {self.name}", hint=suggestion(self.name, STEPS))
        whole = isinstance(self.window, Integral) and isinstance(self.degree, Integral)
        if not (whole and self.window % 2 and DERIVATIVES.get(self.name, 0) <= self.degree < self.window):
            raise ModelError(
                f"{self.name} cannot have a window of {self.window} and a degree of {self.degree}",
                hint="the window is odd and above the degree, which is at least the derivative's order",
            )

    def __call__(self, values: Array) -> Array:
        if self.name == "snv":
            return preprocess.snv(values)
        if self.name == "msc":
            return preprocess.msc(values, np.asarray(self.reference, dtype=float))
        return preprocess.savitzky_golay(values, self.window, self.degree, DERIVATIVES[self.name], self.breaks)


@dataclass(frozen=True, slots=True)
class Steps:
    treatments: tuple[Treatment, ...] = ()  # in the order given; centring and scaling come after them all
    center: bool = True
    scale: bool = False


def steps_in(given: str | Sequence[str] | None) -> Steps:
    """From words such as `snv,d1:15,scale`. Samples are always centred, unless `none` is asked for."""
    parts = [given] if isinstance(given, str) else given or ()
    words = [word.strip().lower() for part in parts for word in part.split(",")]
    words = [SYNONYMS.get(word, word) for word in words]
    treatments = tuple(_treatment(word) for word in words if word not in ("center", "scale", "none"))
    return Steps(treatments, center="none" not in words, scale="scale" in words)


def _treatment(word: str) -> Treatment:
    name, *settings = word.split(":")
    name = SYNONYMS.get(name, name)
    if settings and (name not in DERIVATIVES or len(settings) > 2 or not all(map(str.isdecimal, settings))):
        hint = "smooth, d1 and d2 take a window and a degree, as in d1:15 or d2:21:3"
        raise ModelError(f"{word} is not a preprocessing step", hint=hint)
    window, degree = (*map(int, settings), *(USUAL_WINDOW, USUAL_DEGREE)[len(settings) :])
    return Treatment(name, window, degree)


def treated(values: Array, treatments: Sequence[Treatment]) -> Array:
    for treatment in treatments:
        values = treatment(values)
    return values


def learnt(treatments: Sequence[Treatment], samples: Samples) -> tuple[Treatment, ...]:
    """With what they take from the samples: msc its reference, in a pass of its own, and a filter the breaks."""
    ready: list[Treatment] = []
    for treatment in treatments:
        if treatment.name == "msc":
            sums = [(treated(values, ready).sum(axis=0), len(values)) for values, _ in samples.chunks()]
            total, count = sum((each for each, _ in sums), np.zeros(samples.width)), sum(each for _, each in sums)
            treatment = replace(treatment, reference=total / max(1, count))
        elif treatment.name in DERIVATIVES:
            _require_room(treatment, samples)
            treatment = replace(treatment, breaks=samples.breaks)
        ready.append(treatment)
    return tuple(ready)


def _require_room(treatment: Treatment, samples: Samples) -> None:
    starts = np.array([0, *samples.breaks, samples.width])
    shortest = int(np.argmin(lengths := np.diff(starts)))
    if lengths[shortest] < treatment.window:
        first = samples.columns[starts[shortest]] if samples.columns else starts[shortest] + 1
        raise DataError(
            f"{treatment.name} needs {treatment.window} neighbouring wavelengths, but from column {first} "
            f"{samples.name} has only {lengths[shortest]} in a row (n_features={samples.width})",
            hint=f"narrow the window, as in {treatment.name}:5, or leave those columns out",
        )
