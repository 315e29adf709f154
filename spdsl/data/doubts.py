"""Signs that a table is not laid out as samples in rows. Each stops the analysis, and names the way out."""

import re

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.base.errors import DataError
from spdsl.data import axis as axes
from spdsl.data.axis import LEAST_WAVELENGTH, MANY_WAVELENGTHS, Axis
from spdsl.data.roles import DATE_LABEL, ID_LABEL, TIME_LABEL, words_of
from spdsl.data.table import Table
from spdsl.data.words import MISSING, MOST, NO_READING, are_readings

CHANNEL_LABEL = re.compile(r"(channel|band|pixel)( .*)?")
SLOW_CHANGE = 0.7  # the correlation of each row with the next, above which the columns may be spectra
GAP_CODES = (-999.0, -9999.0, -99999.0)  # what loggers and older programs write for a missing value
LARGEST = 1e150  # squares of larger numbers would soon overflow
FAR_WIDER = 3  # times the range of all the samples
LAST_ROWS = 3  # that may be sums or means
FEWEST_SUMMED = 4  # rows, and as many columns; with fewer, a row may be the others' sum by chance


def refuse_damaged_labels(table: Table, left_out: list[int], axis: Axis) -> None:
    """Stop at a column that carries on the spectrum beside it, under a label that is neither wavelength nor name."""
    on_axis = set(axis.places.tolist())
    for at in left_out:
        label = table.columns[at] if table.columns else ""
        is_name = not (
            re.search(r"\d|^[-+]?inf", label.lower()) or label.lower() in MISSING or NO_READING.fullmatch(label)
        )
        beside = next((each for each in (at + 1, at - 1) if each in on_axis), None)
        if is_name or beside is None or at in on_axis:
            continue
        own, other = table.values[:, at], table.values[:, beside]
        steps = np.abs(np.diff(table.values[: axes.ROWS_SAMPLED, axis.places], axis=1)).mean(axis=0)
        with np.errstate(all="ignore"):
            carries_on = np.abs(own - other).mean() <= steps.max() and np.ptp(own - other) < np.ptp(own)
        if carries_on:
            raise DataError(
                f'column {table.place(at)} of {table.name} carries on the spectra, but "{label}" is no wavelength',
                hint="correct the label; or name the column in --except or --include",
            )


def refuse_spectra_in_columns(table: Table, places: list[int], header: Axis | None) -> None:
    """Stop where one of the first columns is the wavelengths: each row is then a variable, not a sample."""
    leading = [(table.columns[at] if table.columns else "", table.values[:, at], True) for at in places[:2]]
    if down := axes.find_axis(table.rows):
        values = np.full(len(table.values), np.nan)
        values[down.places] = down.values
        affix = re.sub(r"^[-+\d.,eE]+|[\d.,]+$", "", table.rows[down.places[0]] if table.rows else "")
        title, is_bare = down.title if axes.names_an_axis(affix) else table.row_title, not affix
        leading.insert(0, (title or "", values, is_bare))
    for label, values, is_bare in leading:
        rows = np.isfinite(values)
        if rows.sum() < max(3, MOST * len(rows)) or not axes.in_strict_order(values := values[rows]):
            continue
        if _are_wavelengths(label, values, is_bare, table.values[:, places[1:]][rows], header):
            column = f'the column "{label}"' if label else "the first column"
            raise DataError(
                f"{column} of {table.name} runs from {values[0]:g} to {values[-1]:g} like wavelengths, "
                "so the spectra seem to be in columns",
                hint="add --transpose; if each row is a sample after all, add --no-transpose",
            )


def _are_wavelengths(label: str, values: Array, is_bare: bool, beside: Array, header: Axis | None) -> bool:
    """By their name; or else by their regular steps, and the slow change of the columns beside them."""
    words, across = words_of(label), None if header is None or header.is_count else header
    if axes.names_an_axis(label):  # above sample numbers, a corner cell such as `Wavelength` names the header
        return not (across and (values.min() < LEAST_WAVELENGTH or _by_ones(values) > _by_ones(across.values)))
    if DATE_LABEL.fullmatch(words) or TIME_LABEL.fullmatch(words):
        return False
    if values.min() >= LEAST_WAVELENGTH and not _by_ones(values):  # unlike samples' numbers
        is_likely = across is None or (_by_ones(across.values) and not across.quantity)
    else:
        is_likely = across is None and is_bare and not ID_LABEL.fullmatch(words)
        is_likely &= not axes.counts_up(values) or bool(CHANNEL_LABEL.fullmatch(words))
    return is_likely and len(values) >= MANY_WAVELENGTHS and axes.is_regular(values) and _changes_slowly(beside)


def _by_ones(values: Array) -> bool:
    return bool(np.median(np.diff(values)) == 1)


def refuse_long_form(table: Table, places: list[int]) -> None:
    """A row for each wavelength of each sample."""
    for at in places if table.columns else ():
        if axes.names_an_axis(label := table.columns[at] if table.columns else ""):
            repeats = np.unique(table.values[:, at], return_counts=True)[1]
            if len(repeats) >= MANY_WAVELENGTHS and repeats.min() > 1:
                raise DataError(
                    f'the column "{label}" of {table.name} lists the same wavelengths again for each sample',
                    hint="pivot it to one row for each sample; if it is a variable, give it to --include",
                )


def _changes_slowly(values: Array) -> bool:
    with np.errstate(all="ignore"):
        centred = values - values.mean(axis=0)
        correlations = 1 - np.square(np.diff(centred, axis=0)).sum(axis=0) / (2 * np.square(centred).sum(axis=0))
        return values.shape[1] > 0 and bool(np.mean(correlations > SLOW_CHANGE) > 0.5)


def refuse_huge_values(table: Table) -> None:
    if not peak(table.values) <= LARGEST and (huge := np.abs(table.values) > LARGEST).any():
        row, at = np.unravel_index(huge.argmax(), huge.shape)
        raise DataError(f"{table.cell_name(int(row), int(at))} is {table.values[row, at]:g}, too large to square")


def refuse_gap_codes(table: Table) -> None:
    """A -999 far below the rest of its column stands for a missing value."""
    values = table.values
    if values.min() > max(GAP_CODES):
        return
    coded = np.isin(values, GAP_CODES)
    for at in np.flatnonzero(coded.any(axis=0) & ~coded.all(axis=0)):
        row, rest = int(np.argmax(coded[:, at])), values[~coded[:, at], at]
        if np.fmin.reduce(rest) > max(GAP_CODES) / 10:
            raise DataError(
                f"{table.cell_name(row, int(at))} is {values[row, at]:g}, which looks like a code for a missing value",
                hint="fill it in, delete the sample, or leave the column out with --except",
            )


def refuse_readings_as_names(table: Table) -> None:
    """A first column such as `5.2 mg` would pass for the samples' names."""
    title = table.row_title
    if title and table.rows and not ID_LABEL.fullmatch(words_of(title)) and are_readings(table.rows):
        raise DataError(
            f'column "{title}" of {table.name} holds readings such as "{table.rows[0][:40]}", not plain numbers',
            hint="take the units out of the cells; if it only names the samples, give it to --except",
        )


def refuse_axis_among_samples(table: Table) -> None:
    """A row that runs evenly, where the samples do not, is wavelengths: a second header, or one out of place."""
    values = table.values
    if values.shape[1] < MANY_WAVELENGTHS:
        return
    head = np.sign(np.diff(values[:, :MANY_WAVELENGTHS], axis=1))
    ordered = np.flatnonzero(np.abs(head.sum(axis=1)) == head.shape[1]).tolist()
    regular = [row for row in ordered if axes.is_regular(values[row])]
    if not regular or len(values) - len(regular) < max(2, len(regular)):
        return
    own = values[regular[0]]
    # A smooth spectrum may rise all the way too, but neither by equal steps nor so much further than the others.
    if np.ptp(np.diff(own)) == 0 or np.ptp(own) > FAR_WIDER * np.ptp(np.delete(values, regular, axis=0)):
        raise DataError(
            f"{table.row_name(regular[0])} runs from {own[0]:g} to {own[-1]:g} like wavelengths, among the samples",
            hint="keep the wavelengths once, as the header; if it is a sample, say --header or --no-header",
        )


def refuse_summary_rows(table: Table) -> None:
    """One of the last rows is, to its last digit, the sum or the mean of those above, whatever it is called."""
    values = table.values
    if values.shape[1] < FEWEST_SUMMED:
        return
    for row in range(max(FEWEST_SUMMED, len(values) - LAST_ROWS), len(values)):
        own, total = values[row], values[:row].sum(axis=0)
        last_digit = np.zeros(len(own))
        for decimals in range(9, -1, -1):
            last_digit[own == own.round(decimals)] = 10.0**-decimals
        spread = np.ptp(values[: min(row, axes.ROWS_SAMPLED)], axis=0)
        allowed = np.minimum(last_digit / 2, spread / 100) + 1e-9 * np.abs(own)
        for what, summary in (("sum", total), ("mean", total / row)):
            if (np.abs(own - summary) <= allowed).all() and (np.abs(own) > allowed).all() and spread.any():
                raise DataError(
                    f"{table.row_name(row)} is the {what} of the samples before it",
                    hint="delete it; if it is a sample, move it away from the end",
                )
