"""Passes on indicators: finding those that a model writes as binaries, and settling those that bounds decide."""

from dataclasses import replace

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.passes.form import Links, NormalForm
from spdsl.passes.tidy import appearances, noted, within


def link_binaries(form: NormalForm) -> NormalForm:
    """`-L z <= w <= M z` says that w is zero unless the binary z is 1, and so does `card(w) <= z`."""
    rows = form.inequalities
    binary = form.two_valued & (form.lower == 0) & (form.upper == 1) & ~form.is_count
    if not binary.any():
        return form
    row, entry, switch, limit, is_upper = _switched_rows(rows, binary)
    # A count that stands nowhere else is replaced by the binary above it.
    alone = (appearances(form) + np.bincount(rows.cols, minlength=form.size))[entry] == 1
    merged = form.is_count[entry] & alone & is_upper & (limit == 1) & (form.lower[entry] == 0)
    renamed = np.arange(form.size)
    renamed[entry[merged]] = switch[merged]
    # Any other unknown needs both of its sides closed: by such a row, or by its sign.
    pair = entry * form.size + switch
    from_above = np.isin(pair, pair[is_upper]) | (form.upper[entry] <= 0)
    from_below = np.isin(pair, pair[~is_upper]) | (form.lower[entry] >= 0)
    atoms = form.mask(np.concatenate([entry[:0], *(each.output for each in (*form.epigraphs, *form.ranks))]))
    linked = from_above & from_below & ~(form.two_valued | atoms)[entry] & (entry < form.own)
    if not (merged | linked).any():
        return form
    lower, upper = form.lower.copy(), form.upper.copy()
    upper[entry[merged]] = 0.0
    np.minimum.at(upper, entry[linked & is_upper], np.maximum(limit, 0.0)[linked & is_upper])
    np.maximum.at(lower, entry[linked & ~is_upper], np.minimum(limit, 0.0)[linked & ~is_upper])
    lower, upper = within(form, lower, upper)
    variables, switches = np.divmod(np.unique(pair[linked]), form.size)
    links = Links(
        np.append(form.links.variable, variables),
        np.append(renamed[form.links.indicator], switches),
        Affine.stack([form.links.entries, Affine.of(variables)]),
    )
    is_threshold = is_upper == (limit < 0)  # such a row says more than the link and the bounds
    kept = rows[np.setdiff1d(np.arange(len(rows)), row[merged | (linked & ~is_threshold)])]
    form = replace(form, lower=lower, upper=upper, links=links, inequalities=kept)
    return noted(form, int(merged.sum()) + len(variables), "binaries that switch an unknown off became its indicator")


def _switched_rows(rows: Affine, binary: Array) -> tuple[Array, Array, Array, Array, Array]:
    """The rows `w <= M z` and `w >= M z`: each one's number, w, z and M, and whether it is of the first kind."""
    rows = rows.merged()
    pairs = np.flatnonzero((rows.row_counts() == 2) & (rows.const == 0))
    both = rows[pairs]
    cols, vals = both.cols.reshape(-1, 2), both.vals.reshape(-1, 2)
    side = (binary[cols] * (1 + (vals < 0))).argmax(axis=1)
    each = np.arange(len(pairs))
    entry, switch = cols[each, 1 - side], cols[each, side]
    found, own = binary[switch], vals[each, 1 - side]
    return pairs[found], entry[found], switch[found], (-vals[each, side] / own)[found], own[found] > 0


def settle(form: NormalForm) -> NormalForm:
    """Fix the indicators that bounds decide, and drop those that nothing counts."""
    links = form.links
    if form.contradictory or not (len(links) or form.semidefinite):
        return form
    lower, upper = within(form, *form.with_choices(form.lower, form.upper))
    if (lower > upper).any() or not len(links):
        return replace(form, lower=lower, upper=upper)
    never_zero = (lower > 0) | (upper < 0) | (form.two_valued & (lower != 0) & (upper != 0))
    lower[links.indicator[never_zero[links.variable]]] = 1.0
    can_vary = form.mask(links.indicator[(lower[links.variable] != 0) | (upper[links.variable] != 0)])
    upper[form.is_count & ~can_vary] = 0.0
    idle = form.is_count & (appearances(form) == 0) & ~form.mask(form.inequalities.variables)
    lower[idle] = np.maximum(lower[idle], upper[idle])
    form = replace(form, lower=lower, upper=upper, links=links.only(~idle[links.indicator]))
    return noted(form, int(idle.sum()), "indicators that nothing counts were dropped")


def find_slacks(form: NormalForm) -> NormalForm:
    """The nonnegative entries under `card` that do nothing but loosen inequalities, with no other slack in those."""
    rows, links = form.inequalities, form.links
    found = form.mask(links.variable) & (form.lower == 0) & (form.upper > 0) & ~form.discrete
    if not (len(form.slacks) or found[rows.variables].any()):
        return form
    rows, found = rows.merged(), found & (appearances(form) == np.bincount(links.variable, minlength=form.size))
    found[rows.cols[rows.vals > 0]] = False
    with_added = ~rows.within(~found | (np.arange(form.size) < form.own))
    found[rows.cols[with_added[rows.rows] & (rows.cols < form.own)]] = (
        False  # an added slack has first claim on its row
    )
    shared = (rows.without(~found).row_counts() > 1) | ~rows.within(~form.is_count)
    found[rows.cols[shared[rows.rows]]] = False
    return replace(form, slacks=np.flatnonzero(found))
