"""Rows that a model switches with a binary and a big-M of its own become indicator links.

Each such row is `e <= M * on`, where `on` is the binary or its complement. The search then sees what the binary is for,
and a loose M costs nothing. No M is dropped: it stays as a bound.
"""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import Array, group_maxima, group_sums
from spdsl.conic.affine import Affine
from spdsl.passes import indicators
from spdsl.passes.form import Links, NormalForm
from spdsl.passes.tidy import appearances, noted

NOMINAL = 1.0  # stands for an unknown's missing bound, only in judging whether an M is meant to switch its row off


@dataclass(frozen=True, eq=False)
class Switched:
    """The inequalities `at`, each as `rows <= size * binary`, or `rows <= size * (1 - binary)` where `complement`."""

    at: Array
    rows: Affine
    size: Array
    binary: Array
    complement: Array
    closes: Array  # the row can hold, when it is on, only with all its unknowns at zero


def with_switches_linked(form: NormalForm) -> NormalForm:
    if form.contradictory or not len(_switched(form).at):
        return form
    for step in (_complemented, indicators.link_binaries, _with_counts, indicators.link_binaries, _with_links):
        form = step(form)
    return indicators.find_slacks(indicators.settle(form))


def _switched(form: NormalForm, also: Array | None = None) -> Switched:
    binary = form.two_valued & (form.lower == 0) & (form.upper == 1) & ~form.is_count
    binary = binary if also is None else binary | also
    rows = form.inequalities if binary.any() else Affine.constant([])
    has_slack = ~rows.within(~form.mask(form.slacks[form.slacks >= form.own]))
    at = np.flatnonzero((rows.without(~binary).row_counts() == 1) & (rows.row_counts() > 1) & ~has_slack)
    own, rest = rows[at].without(~binary).merged(), rows[at].without(binary).merged()
    tight, size, single = rest + np.maximum(own.vals, 0.0), np.abs(own.vals), rest.row_counts() == 1
    lower = np.where(np.isinf(form.lower), np.minimum(form.upper, 0.0) - NOMINAL, form.lower)
    upper = np.where(np.isinf(form.upper), np.maximum(form.lower, 0.0) + NOMINAL, form.upper)
    opposed = np.where(rest.vals > 0, form.lower[rest.cols] < 0, form.upper[rest.cols] > 0)
    closes = (tight.const == 0) & (group_maxima(rest.rows, opposed, len(at)) == 0)
    is_threshold = single & (tight.const == size)  # as `0.04 * z <= w`
    is_loose = (tight.interval(lower, upper)[1] <= size) & ~is_threshold
    meant = (single & (tight.const == 0)) | ((closes | is_loose) & ~rest.within(form.discrete))
    kept = np.flatnonzero(meant | ((own.cols >= form.own) & (own.vals < 0)))  # an added binary must keep none of them
    return Switched(at[kept], tight[kept], size[kept], own.cols[kept], own.vals[kept] > 0, closes[kept])


def _complemented(form: NormalForm) -> NormalForm:
    """A binary that only ever switches things off by being 1 is replaced by its complement."""
    found, linear = _switched(form), form.objective.linear
    curved = replace(
        form, equalities=Affine.constant([]), objective=replace(form.objective, linear=Affine.constant(0.0))
    )
    turned = form.mask(found.binary[found.complement]) & ~form.mask(found.binary[~found.complement])
    turned &= ~form.is_indicator & (form.cost <= 0) & (np.arange(form.size) < form.own)
    turned &= appearances(curved) == 0
    if not turned.any():
        return form

    def turn(rows: Affine) -> Affine:
        moved = np.where(turned[rows.cols], rows.vals, 0.0)
        const = rows.const + group_sums(rows.rows, moved, len(rows))
        return Affine(rows.rows, rows.cols, rows.vals - 2 * moved, const, rows.is_merged)

    form = replace(
        form,
        objective=replace(form.objective, linear=turn(linear)),
        equalities=turn(form.equalities),
        inequalities=turn(form.inequalities),
        links=replace(form.links, entries=turn(form.links.entries)),
        complemented=np.flatnonzero(turned),
    )
    return noted(form, int(turned.sum()), "binaries were replaced by their complements")


def _with_counts(form: NormalForm) -> NormalForm:
    """Where `1 - z` is still the switch, a new binary that is at most that takes its place."""
    found = _switched(form)
    chosen = np.flatnonzero(found.complement & found.rows.within(~form.is_count))
    if not len(chosen):
        return form
    binaries, which = np.unique(found.binary[chosen], return_inverse=True)
    form, new = _widened(form, np.ones(len(binaries)), two_valued=True)
    switched = found.rows[chosen] - Affine.of(new[which]) * found.size[chosen]
    return _replaced(form, found.at[chosen], [switched, Affine.of(binaries) + Affine.of(new) - 1.0])


def _with_links(form: NormalForm) -> NormalForm:
    """A row that closes its unknowns links them to its binary, and stays. Any other row gets a linked slack."""
    found = _switched(form, also=form.is_count & (form.lower < form.upper))
    usable = ~found.complement & (~found.rows.within(form.discrete) | (found.binary >= form.own))
    own = (np.arange(form.size) < form.own) & ~form.two_valued
    closing = np.flatnonzero(usable & found.closes & found.rows.within(own))
    loose = np.setdiff1d(np.flatnonzero(usable), closing)
    form, slacks = _widened(form, found.size[loose], two_valued=False)
    closed = found.rows[closing]
    pairs = np.append(closed.cols, slacks) * form.size + np.append(
        found.binary[closing][closed.rows], found.binary[loose]
    )
    variables, switches = np.divmod(
        np.setdiff1d(pairs, form.links.variable * form.size + form.links.indicator), form.size
    )
    links = Links(
        np.append(form.links.variable, variables),
        np.append(form.links.indicator, switches),
        Affine.stack([form.links.entries, Affine.of(variables)]),
    )
    form = _replaced(replace(form, links=links), found.at[loose], [found.rows[loose] - Affine.of(slacks)])
    return noted(form, len(closing) + len(loose), "rows that a binary switches off were linked to it")


def _widened(form: NormalForm, upper: Array, two_valued: bool) -> tuple[NormalForm, Array]:
    """With new unknowns from 0 to `upper`."""
    added = len(upper)
    wider = replace(
        form,
        lower=np.pad(form.lower, (0, added)),
        upper=np.append(form.upper, upper),
        two_valued=np.append(form.two_valued, np.full(added, two_valued)),
        integer=np.pad(form.integer, (0, added)),
    )
    return wider, np.arange(form.size, wider.size)


def _replaced(form: NormalForm, at: Array, new: list[Affine]) -> NormalForm:
    kept = form.inequalities[np.setdiff1d(np.arange(len(form.inequalities)), at)]
    return replace(form, inequalities=Affine.stack([kept, *new]).merged())
