"""Which columns of a table of samples are plainly not variables."""

import re

import numpy as np

from spdsl.base.arrays import Array
from spdsl.data import axis as axes
from spdsl.data.axis import MANY_WAVELENGTHS, Axis
from spdsl.data.table import Table
from spdsl.data.words import are_dates

TEXT, DATES, RUNNING = "text", "dates", "a running number"
_THING = "sample|specimen|run|row|case|obs|observation|subject|patient|record|scan|serial|lab|item|entry|probe|name"
_NUMBER = "no|nr|num|number|index|idx|code|#"
# Labels are matched in lower case, as words. `Acid number` and `refractive index` are measurements.
ID_LABEL = re.compile(rf"(.* )?id|id .*|({_THING}) ?({_NUMBER}|id)?|{_NUMBER}|unnamed \d+")
DATE_LABEL = re.compile(r"(.* )?(date|datum|fecha|datetime|timestamp)( (of|time) ?.*)?")
TIME_LABEL = re.compile(r"(.* )?(time|t|year|month|week|day|hour|depth)s?( .*)?")
CODE_LABEL = re.compile(r"(class|label|group|category|batch|replicate|fold)( (no|nr|number|code))?")
LONG_RUN = 8  # rows; fewer numbers may run evenly by chance or by design
MOST_CODES_BESIDE = 4  # columns at either end of a spectrum with no header


def words_of(label: str) -> str:
    """`SampleID`, `sample_id` and `Sample-ID` are all `sample id`. NO stays nitric oxide."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label)
    return label if label == "NO" else " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def not_variables(table: Table, places: list[int], axis: Axis | None) -> dict[int, str]:
    """Those of these columns that are left out unless they are asked for, each with the reason."""
    on_axis = set() if axis is None else set(axis.places.tolist())
    found = {at: table.disowned[at] for at in places if at in table.disowned}
    others = [at for at in places if at not in on_axis and at not in found]
    found |= {at: role for at in others if (role := _role(table, at))}
    if axis is not None and table.columns:
        if 0 in others and axes.names_an_axis(table.columns[0]):  # the corner cell, above the samples' numbers
            found[0] = RUNNING
        return dict.fromkeys(others, "not part of the spectra") | found
    others = [at for at in others if at not in found]
    running = _running(table.values, others)
    if 2 * len(running) <= len(others):  # else evenly rising values are just what was measured
        found |= dict.fromkeys(running, RUNNING)
    if table.columns is None:
        codes = _codes_beside_spectra(table.values, [at for at in others if at not in found])
        found |= dict.fromkeys(codes, "a code or a coordinate beside the spectra")
    return found


def wordy_columns(table: Table, places: list[int]) -> dict[int, str]:
    return {at: DATES if are_dates(table.words[at]) else TEXT for at in places if table.holds_words(at)}


def _role(table: Table, at: int) -> str | None:
    if wordy := wordy_columns(table, [at]):
        return wordy[at]
    label, values = words_of(table.columns[at]) if table.columns else "", table.values[:, at]
    values = values[np.isfinite(values)]
    if not len(values) and at not in table.words:
        return "empty"
    is_whole = bool((values % 1 == 0).all())
    if DATE_LABEL.fullmatch(label) or (is_whole and _are_compact_dates(values)):
        return DATES
    if TIME_LABEL.fullmatch(label) and len(values) and values.min() > 1e9:  # seconds since 1970
        return DATES
    if is_whole and ID_LABEL.fullmatch(label):
        return RUNNING
    return "a code" if is_whole and CODE_LABEL.fullmatch(label) else None


def _are_compact_dates(values: Array) -> bool:
    """As 20240113."""
    if not len(values) or not 1900e4 < values[0] < 2100e4:
        return False
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    return bool(((year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())


def _running(values: Array, places: list[int]) -> list[int]:
    """Columns that only number the rows: in even steps, in any order, once for each replicate, or with rows deleted."""
    if len(values) < LONG_RUN:
        return []

    def runs(at: int) -> bool:
        column = values[:, at]
        distinct, repeats = np.unique(column, return_counts=True)
        if len(distinct) < LONG_RUN or not np.isfinite(distinct).all():
            return False
        steps, is_whole = np.diff(distinct), (distinct % 1 == 0).all()
        if repeats.max() == 1 and axes.in_strict_order(column):
            return bool(np.ptp(steps) <= 1e-6 * steps[0] or (is_whole and (at == places[0] or np.median(steps) == 1)))
        if not is_whole or np.ptp(repeats) > 0:
            return False
        if repeats[0] == 1:  # ranks look the same, but do not come first
            return at == places[0] and bool(np.median(steps) == 1)
        return bool((steps == 1).all() and (np.diff(column) >= 0).all())

    # Most columns of a wide table are ruled out at once.
    steps = np.diff(values[:LONG_RUN, places], axis=0)
    possible = np.array((steps >= 0).all(axis=0) | (steps < 0).all(axis=0))
    possible[:1] = True
    return [at for at in np.array(places, dtype=int)[possible].tolist() if runs(at)]


def _codes_beside_spectra(values: Array, places: list[int]) -> list[int]:
    """With no header to tell: columns of a few round values, at the ends of spectra that have none."""

    def is_code(at: int) -> bool:
        distinct = np.unique(values[:, at])
        on_a_grid = 1 < len(distinct) <= len(values) // 2 and np.allclose(np.diff(distinct, 2), 0)
        return bool(len(distinct) > 1 and (on_a_grid or (distinct % 1 == 0).all()))

    ends, middle = (
        places[:MOST_CODES_BESIDE] + places[-MOST_CODES_BESIDE:],
        places[MOST_CODES_BESIDE:-MOST_CODES_BESIDE],
    )
    if len(places) < MANY_WAVELENGTHS or any(map(is_code, middle[:: 1 + len(middle) // 10])):
        return []
    codes = [at for at in ends if is_code(at)]
    return codes if codes and axes.neighbours_agree(values[:, [at for at in places if at not in codes]]) else []
