"""What follows from unknowns being whole numbers."""

from dataclasses import replace

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_maxima
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm

LARGEST_ROUNDING = 0.01  # of a step: however large a number is, this much of it is meant
DECIMALS = 10.0 ** np.arange(5)  # prices and weights are whole in some such unit


def whole_within(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The first and the last whole number between bounds that rounding may have moved."""
    below, above = (np.minimum(ROUNDING * np.abs(end), LARGEST_ROUNDING) for end in (lower, upper))
    return np.ceil(lower - below) + 0.0, np.floor(upper + above)


def in_whole_steps(rows: Affine, whole: Array, rounding: Array) -> tuple[Affine, Array]:
    """Merged rows, each in the unit by which it moves; and which have one. The others are left as they are.

    A constant within its `rounding` of a whole number of units becomes that.
    """
    sizes, unit = np.abs(rows.vals), np.zeros(len(rows))
    for tried in (*(np.full(len(rows), 1 / each) for each in DECIMALS), -group_maxima(rows.rows, -sizes, len(rows))):
        multiples = sizes / tried[rows.rows]
        misfit = (np.abs(multiples - multiples.round()) > ROUNDING * multiples) | ~whole[rows.cols]
        misfit |= multiples > LARGEST_ROUNDING / ROUNDING
        unit = np.where((unit == 0) & (np.bincount(rows.rows, misfit, len(rows)) == 0), tried, unit)
    found, common = unit > 0, np.zeros(len(rows), dtype=np.int64)
    used = found[rows.rows]
    np.gcd.at(common, rows.rows[used], (sizes[used] / unit[rows.rows[used]]).round().astype(np.int64))
    unit = np.where(found, unit * np.maximum(common, 1), 1.0)
    vals, const = rows.vals / unit[rows.rows], rows.const / unit
    is_near = found & (np.abs(const - const.round()) <= np.minimum(rounding / unit, LARGEST_ROUNDING))
    const = np.where(is_near, const.round(), const)
    return Affine(rows.rows, rows.cols, np.where(used, vals.round(), vals), const, is_merged=True), found


def round_rows(form: NormalForm) -> NormalForm:
    """`2 q + 4 r <= 7` is `q + 2 r <= 3`, and `2 q + 4 r == 7` cannot hold. With no bounds, no search could tell."""
    if not form.integer.any():
        return form
    whole = form.integer | (form.two_valued & (form.lower % 1 == 0) & (form.upper % 1 == 0))

    def rounded(rows: Affine, equality: bool) -> Affine:
        at = np.flatnonzero(rows.within(whole) & (rows.row_counts() > 1) & ~rows.within(~form.integer))
        if not len(at):
            return rows
        own = rows[at].merged()
        sizes = own.term_sizes(np.nan_to_num(np.abs([form.lower, form.upper]), posinf=1.0).max(axis=0))
        own, found = in_whole_steps(own, whole, ROUNDING * sizes)
        fractional = found & (own.const % 1 != 0) & (ROUNDING * np.abs(own.const) < LARGEST_ROUNDING)
        if equality:
            own = (own * (1.0 - fractional)).merged() + 1.0 * fractional
        else:
            own = own.with_const(np.where(fractional, np.ceil(own.const), own.const))
        return Affine.stack([rows[np.setdiff1d(np.arange(len(rows)), at)], own])

    return replace(form, equalities=rounded(form.equalities, True), inequalities=rounded(form.inequalities, False))


def as_binaries(form: NormalForm) -> NormalForm:
    """`z in 0..1` has two values."""
    pairs = form.integer & (form.upper - form.lower == 1)
    return replace(form, integer=form.integer & ~pairs, two_valued=form.two_valued | pairs) if pairs.any() else form
