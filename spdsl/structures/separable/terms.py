"""A normal form's objective and linear rows as scalar losses, with slack unknowns folded into the losses they spell."""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array
from spdsl.conic.affine import Affine
from spdsl.model import atoms
from spdsl.passes.form import Epigraph, NormalForm
from spdsl.passes.lower import against_constants
from spdsl.passes.tidy import appearances
from spdsl.structures.separable.losses import EXPONENTIAL, KINKED, LOGISTIC

MOST_AS_ROWS = 100  # values of an atom in a constraint; each is a column that never leaves the working set


@dataclass(frozen=True, eq=False)
class Terms:
    """A loss of each row. The fields mean what they do in `losses`."""

    rows: Affine
    kinds: Array
    weights: Array
    least: Array
    most: Array

    @staticmethod
    def of(rows: Affine, kind: int, weights: Array | float, least: Array | float, most: Array | float) -> "Terms":
        weights, least, most = (np.broadcast_to(each, len(rows)).astype(float) for each in (weights, least, most))
        return Terms(rows, np.full(len(rows), kind), weights, least, most)

    @staticmethod
    def stack(parts: list["Terms"]) -> "Terms":
        parts = [Terms.of(Affine.constant([]), KINKED, 0.0, 0.0, 0.0), *parts]
        arrays = (
            np.concatenate([getattr(each, name) for each in parts]) for name in ("kinds", "weights", "least", "most")
        )
        return Terms(Affine.stack([each.rows for each in parts]), *arrays)

    def __getitem__(self, index: Array) -> "Terms":
        return Terms(self.rows[index], self.kinds[index], self.weights[index], self.least[index], self.most[index])


def atom_terms(form: NormalForm) -> tuple[list[Terms], Affine, list[Epigraph]]:
    """The atoms that stand only in the objective, as losses; the objective's linear part without them; and the rest."""
    elsewhere = (appearances(form) > 1) | form.mask(form.inequalities.variables) | np.isfinite(form.upper)
    terms, linear, others = [], form.objective.linear, list[Epigraph]()
    for each in form.epigraphs:
        weights = form.cost[each.output]
        if elsewhere[each.output].any() or not weights.any():
            found = None
        elif (found := _losses(each, weights)) is None:
            for inner in others:
                if not elsewhere[inner.output].any() and (found := _squared_hinges(each, weights, inner)):
                    others.remove(inner)
                    break
        if found is None:
            others.append(each)
        else:
            terms.append(found[0] if (weights > 0).all() else found[0][np.flatnonzero(weights > 0)])
            linear = linear.without(form.mask(each.output)) + found[1]
    return terms, linear.merged(), others


def as_rows(form: NormalForm, epigraphs: list[Epigraph], rows: Affine) -> tuple[Affine, list[Epigraph]]:
    """The inequalities, with those that spell out absolute values and maxima; and the atoms that are left."""
    others, only_in_rows = [], (appearances(form) == 0) & np.isinf(form.upper)
    for each in epigraphs:
        if type(each.atom) not in (atoms.Magnitude, atoms.Maximum):
            others.append(each)
            continue
        argument, outputs, is_magnitude = (
            each.argument,
            each.output[each.atom.groups],
            type(each.atom) is atoms.Magnitude,
        )
        least, most = argument.interval(form.lower, form.upper)
        # Where the sign is known, an absolute value is linear.
        signs = np.select([least >= 0, most <= 0], [1.0, -1.0]) * (is_magnitude and len(argument) == each.atom.count)
        is_linear = (signs != 0) & only_in_rows[outputs]
        if len(np.unique(outputs[~is_linear])) > MOST_AS_ROWS:
            others.append(each)
            continue
        if is_linear.any():
            settled = (argument * signs)[np.flatnonzero(is_linear)].scatter(outputs[is_linear], form.size)
            values = Affine.of(np.arange(form.size)).without(form.mask(outputs[is_linear])) + settled
            rows = values.then(rows).merged()
        kinked, above = argument[np.flatnonzero(~is_linear)], Affine.of(outputs[~is_linear])
        rows = Affine.stack([rows, kinked - above, *[-kinked - above] * is_magnitude])
    return rows, others


def _losses(epigraph: Epigraph, weights: Array) -> tuple[Terms, Affine] | None:
    """The weighted atom, as losses plus a linear function."""
    atom, rows, nothing = epigraph.atom, epigraph.argument, Affine.constant(0.0)
    order = np.argsort(atom.groups, kind="stable")
    if type(atom) is atoms.Maximum and (np.bincount(atom.groups) == 2).all():
        first, second = rows[order[0::2]], rows[order[1::2]]
        return Terms.of(first - second, KINKED, 0.0, 0.0, weights), (second * weights).sum()
    if len(rows) != atom.count:
        return None
    if type(atom) is atoms.Magnitude:
        return Terms.of(rows[order], KINKED, 0.0, -weights, weights), nothing
    if isinstance(atom, atoms.Huber):
        steepest = 2 * weights * atom.threshold[order]
        return Terms.of(rows[order], KINKED, 1 / (2 * weights), -steepest, steepest), nothing
    if type(atom) is atoms.Logistic:
        return Terms.of(rows[order], LOGISTIC, weights, 0.0, weights), nothing
    if type(atom) is atoms.Exp:
        return Terms.of(rows[order], EXPONENTIAL, weights, 0.0, np.inf), nothing
    return None


def _squared_hinges(squares: Epigraph, weights: Array, inner: Epigraph) -> tuple[Terms, Affine] | None:
    """If the one atom sums the squares of the other, and that is `pos(e)`."""
    if type(squares.atom) is not atoms.SumSquares or type(inner.atom) is not atoms.Maximum or not (weights > 0).all():
        return None
    hinges = squares.argument
    if (hinges.row_counts() != 1).any() or hinges.const.any() or not np.array_equal(hinges.cols, inner.output):
        return None
    if (pairs := against_constants(inner.atom, inner.argument)) is None or pairs[1].any():
        return None
    curvatures = weights[squares.atom.groups[hinges.rows]] * hinges.vals**2
    return Terms.of(pairs[0], KINKED, 1 / (2 * curvatures), 0.0, np.inf), Affine.constant(0.0)


@dataclass(frozen=True, eq=False)
class Slacks:
    """Unknowns that each stood in one row, with a cost of their own. Taking the best value of one adds its cost's
    conjugate to that of the row's loss: so a slack under an inequality is a hinge, and one under a square is Huber's.
    """

    unknowns: Array
    coefficients: Array
    rows: Terms  # as they were, but without the slacks
    combined: Terms

    def fill(self, point: Array) -> None:
        t, before, after = self.rows.rows.at(point), self.rows, self.combined
        slope = np.clip(np.where(t == 0, 0.0, t / after.weights), after.least, after.most)
        kept = np.where(
            (slope > before.least) & (slope < before.most),
            before.weights * slope,
            t - (after.weights - before.weights) * slope,
        )
        point[self.unknowns] = (kept - t) / self.coefficients + 0.0


def without_slacks(form: NormalForm, terms: Terms, cost: Array, diagonal: Array, free: Array) -> tuple[Terms, Slacks]:
    """`free` marks the unknowns that stand nowhere but in these kinked terms, the cost and the diagonal."""
    rows = terms.rows.merged()
    counts = rows.row_counts()
    own = (counts == 1)[rows.rows] & (rows.const == 0)[rows.rows] & (terms.weights == 0)[rows.rows]
    signed = [(form.lower == 0) | np.isinf(form.lower), (form.upper == 0) | np.isinf(form.upper)]
    free = free & signed[0] & signed[1] & (np.bincount(rows.cols[~own], minlength=form.size) == 1)
    entries = np.flatnonzero(free[rows.cols] & ~own & (counts > 1)[rows.rows])
    entries = entries[np.unique(rows.rows[entries], return_index=True)[1]]
    at, slack, coefficient = rows.rows[entries], rows.cols[entries], rows.vals[entries]
    # The slopes of each slack's own cost, on either side of zero.
    ends = [rows.vals[own] * each[rows.rows[own]] for each in (terms.least, terms.most)]
    left, right = (cost + np.bincount(rows.cols[own], pick(*ends), form.size) for pick in (np.minimum, np.maximum))
    left, right = np.where(form.lower == 0, -np.inf, left)[slack], np.where(form.upper == 0, np.inf, right)[slack]
    least, most = np.sort([left / -coefficient, right / -coefficient], axis=0)
    row_least, row_most, curved = terms.least[at], terms.most[at], diagonal[slack] > 0
    # A square of the slack softens the row, if nothing else charges for the slack on the side where it helps.
    softens = curved & ((most == 0) | (row_most <= 0)) & ((least == 0) | (row_least >= 0))
    least, most = np.maximum(least, row_least), np.minimum(most, row_most)
    kept = np.flatnonzero(softens | (~curved & (least < most) & (least <= 0) & (most >= 0)))
    softness = np.where(softens, coefficient**2 / (2 * np.where(curved, diagonal[slack], 1.0)), 0.0)
    gone = form.mask(slack[kept])
    before = replace(terms, rows=rows.without(gone))
    weights, new_least, new_most = terms.weights.copy(), terms.least.copy(), terms.most.copy()
    weights[at[kept]] += softness[kept]
    new_least[at[kept]], new_most[at[kept]] = (
        np.where(softens, row_least, least)[kept],
        np.where(softens, row_most, most)[kept],
    )
    after = replace(before, weights=weights, least=new_least, most=new_most)
    left_over = np.setdiff1d(np.arange(len(rows)), rows.rows[own & gone[rows.cols]] if len(kept) else NO_INDEX)
    return after[left_over], Slacks(slack[kept], coefficient[kept], before[at[kept]], after[at[kept]])
