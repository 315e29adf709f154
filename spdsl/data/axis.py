"""The spectral axis: which labels are wavelengths, and what their quantity and unit are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from spdsl.base.arrays import Array
from spdsl.data import cells

UNITS = {
    r"nm|nanomet(?:er|re)s?": ("Wavelength", "nm"),
    r"[µμu]m|microns?|micromet(?:er|re)s?": ("Wavelength", "µm"),
    r"cm\^?\(?[-\u2212_.]?1\)?|cm⁻¹|1/cm": ("Wavenumber", "cm⁻¹"),
    r"ppm": ("Chemical shift", "ppm"),
    r"m/?z": ("m/z", ""),
    r"kev": ("Energy", "keV"),
    r"ev": ("Energy", "eV"),
    r"ghz": ("Frequency", "GHz"),
    r"thz": ("Frequency", "THz"),
}
QUANTITIES = {
    r"raman[ _.]?shifts?": ("Raman shift", "cm⁻¹"),
    r"wave[ _.]?numbers?|wellenzahl|wn": ("Wavenumber", "cm⁻¹"),
    r"wave[ _.]?lengths?|wellenl(?:ä|ae)nge|lambda|λ|wl|wvl": ("Wavelength", ""),
    r"chemical[ _.]?shifts?": ("Chemical shift", "ppm"),
}
_TITLE_WORD = "|".join([*QUANTITIES, *UNITS, "x", "in", "units?"])
AXIS_TITLE = re.compile(rf"[\W_]*+(?:(?:{_TITLE_WORD})(?![^\W\d_])[\W_]*+){{1,4}}", re.IGNORECASE)
NUMBERED = re.compile(
    r"(?P<before>\D*?)(?P<number>(?:^-|^\.)?\d+(?:[.,' \u00a0\u202f]\d{3}(?!\d))*(?:[.,]\d+)?(?:[eE][-+]\d+)?)"
    r"(?P<after>(?:[^\d.,].*)?)"
)
MANY_WAVELENGTHS = 10  # fewer numeric labels could be anything
LEAST_WAVELENGTH = 100  # numbers that start lower may only count the columns
MOST_PROPERTIES = 50  # named columns beside plain wavelengths; beside others, the spectrum must be most of the table
LONGEST_AFFIX = 3  # letters, as in X900 and Abs900, but not sales2020
SMOOTH = 0.9  # the usual correlation of neighbouring variables, above which they are a spectrum
ROWS_SAMPLED = 200  # enough to tell whether neighbouring columns agree
MOSTLY_ONE_WAY = 0.8  # the mean sign of the steps: nine in ten go the same way
EVEN_STEPS = 0.1  # the usual relative change from one step to the next, below which they are an instrument's


@dataclass(frozen=True, eq=False)
class Axis:
    """`places` are the columns that lie on it, and `values` their wavelengths."""

    places: Array
    values: Array
    quantity: str = ""
    unit: str = ""

    @property
    def title(self) -> str:
        return f"{self.quantity} ({self.unit})" if self.unit else self.quantity

    @property
    def is_count(self) -> bool:
        return not self.quantity and self.values.min() < LEAST_WAVELENGTH and (self.values % 1 == 0).all()

    def __str__(self) -> str:
        return f"{self.values[0]:g} to {self.values[-1]:g} {self.unit}".rstrip()


def named_in(text: str) -> tuple[str, str]:
    """The quantity and the unit that a label names, as `Wavelength (nm)` does; empty where it names none."""

    def first(table: dict[str, tuple[str, str]]) -> tuple[str, str]:
        found = (names for word, names in table.items() if re.search(rf"(?<![^\W\d_])({word})(?![^\W\d_])", text, re.I))
        return next(found, ("", ""))

    (quantity, usual_unit), (usual_quantity, unit) = first(QUANTITIES), first(UNITS)
    return quantity or usual_quantity, unit or usual_unit


def names_an_axis(label: str) -> bool:
    """True of `Wavelength (nm)` and of `nm`, but not of `Particle size (nm)`."""
    return bool(AXIS_TITLE.fullmatch(label) and named_in(label)[0])


def find_axis(labels: Sequence[str] | None, values: Array | None = None, titles: Iterable[str] = ()) -> Axis | None:
    """The columns that are a spectrum, if any are.

    Their labels differ in a number alone: `900`, `900 nm`, `X900`. Where the numbers could be mere counts or years, as
    in `ch1`, the values must vary as smoothly as a spectrum's do. `titles` may name the quantity and the unit.
    """
    families: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for at, label in enumerate(labels or ()):
        if match := NUMBERED.fullmatch(label):
            families[match["before"], match["after"]][at] = match["number"]
    numbered = {affixes: _numbers(written) for affixes, written in families.items() if len(written) >= 3}
    spectra = {
        affixes: numbers for affixes, numbers in numbered.items() if _is_spectrum(" ".join(affixes), numbers, values)
    }
    merged = dict(sorted(item for numbers in spectra.values() for item in numbers.items()))
    is_plain = len(merged) >= MANY_WAVELENGTHS and all(
        each == ("", "") or names_an_axis(" ".join(each)) for each in spectra
    )
    if not merged or len(labels or ()) - len(merged) > max(len(merged), MOST_PROPERTIES * is_plain):
        return None
    others = (label for at, label in enumerate(labels or ()) if at not in merged)
    titles = [*map(" ".join, spectra), *titles, *filter(names_an_axis, islice(others, MANY_WAVELENGTHS))]
    named = [named_in(title) for title in titles] if len({named_in(" ".join(each)) for each in spectra}) == 1 else []
    quantity, unit = (next((pair[part] for pair in named if pair[part]), "") for part in (0, 1))
    return Axis(np.array(list(merged)), np.array(list(merged.values())), quantity, unit)


def _numbers(written: dict[int, str]) -> dict[int, float]:
    """A mark in a label is a decimal one, unless only as a mark of thousands it leaves the labels in order."""
    texts = list(written.values())
    readings = [cells.numbers(texts, mark) for mark in ((",", ".") if "," in "".join(texts) else (".", ","))]
    usable = [each for each in readings if np.isfinite(each).all()] or [np.nan_to_num(readings[0])]
    return dict(zip(written, next(filter(in_strict_order, usable), usable[0]).tolist(), strict=True))


def _is_spectrum(affix: str, numbers: dict[int, float], values: Array | None) -> bool:
    if names_an_axis(affix):
        return True
    along, letters = np.array(list(numbers.values())), affix.strip("_.- ")
    if along.min() >= LEAST_WAVELENGTH or (not letters and (along % 1).any()):
        # Bare wavelengths may be a few filters', or two detectors'. Genes, such as ZNF101, are numbered irregularly.
        is_ordered = abs(np.sign(np.diff(along)).mean()) > MOSTLY_ONE_WAY
        if (is_ordered and not letters) or (len(letters) <= LONGEST_AFFIX and is_regular(along)):
            return True
    return len(along) >= MANY_WAVELENGTHS and (values is None or neighbours_agree(values[:, list(numbers)]))


def neighbours_agree(values: Array) -> bool:
    """Whether each column says nearly what the next one does."""
    rows = values[:: max(1, len(values) // ROWS_SAMPLED)]
    rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
    with np.errstate(all="ignore"):
        rows = rows - rows.mean(axis=0)
        rows = rows / np.linalg.norm(rows, axis=0)
        return bool(np.mean((rows[:, 1:] * rows[:, :-1]).sum(axis=0) > SMOOTH) > 0.5)


def in_strict_order(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def is_regular(values: Array) -> bool:
    """In strict order, by steps that hardly change from one to the next. Sorted measurements do not pass."""
    if len(values) < 3 or not in_strict_order(values):
        return False
    steps = np.abs(np.diff(values))
    return bool(np.median(np.abs(np.diff(steps)) / steps[1:]) < EVEN_STEPS)


def counts_up(values: Array) -> bool:
    """0, 1, 2, ... or 1, 2, 3, ..."""
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
