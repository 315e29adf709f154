"""From a normal form to the separable problem. What does not fit is left out, which only relaxes it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, dense, group_maxima
from spdsl.base.clock import check_time
from spdsl.conic.affine import Affine
from spdsl.passes.form import Box, NormalForm
from spdsl.structures.contract import Decline
from spdsl.structures.separable.losses import KINKED, SQUARE
from spdsl.structures.separable.problem import OFF, ON, OPEN, Columns, Groups, Rows
from spdsl.structures.separable.terms import Slacks, Terms, atom_terms, without_slacks

MOST_ENTRIES = 1e8  # of the rows, which are held dense
LARGEST_GRAM = 6000
MOST_COUPLING = 600  # equations and rows on indicators; each is a row of the matrix that every step factorises
MOST_UNCOUNTED = 800  # columns under no indicator, which never leave the working set
SECONDS_PER_PRODUCT = 3e-11  # a multiplication inside BLAS


@dataclass(frozen=True, eq=False, kw_only=True)
class Matched:
    """The form's objective is at least `constant` plus the problem's, at `x = z[index]` and `u = z[indicators]`."""

    form: NormalForm
    index: Array
    starts: Array
    indicators: Array  # each group's; -1 for a column under none
    squares: Terms | None  # dense rows, kept apart so that they are copied once
    terms: Terms  # the other rows, folded ones first
    folded: int
    in_gram: bool  # the objective's squares are held as a Gram matrix
    cost: Array  # of each of the form's unknowns
    diagonal: Array
    constant: float
    box: Box  # of the form's unknowns, where their indicators are 1
    slacks: Slacks | None
    exact: bool

    @property
    def height(self) -> int:
        return len(self.terms.rows) + (len(self.squares.rows) if self.squares else 0)

    @property
    def setup_effort(self) -> float:
        factor, size = self.form.objective.factor, len(self.index)
        height = 0 if factor is None else factor.shape[0]
        return SECONDS_PER_PRODUCT * size**2 * (height / 2 + size) * self.in_gram + 2e-9 * size * self.height

    @cached_property
    def arrays(self) -> tuple[Rows, Columns, Groups, float]:
        """The problem with no diagonal extracted, and its constant."""
        check_time(self.setup_effort)
        terms, index = self.terms, self.index
        entries = np.zeros((len(index), self.height))
        above, places = self.height - len(terms.rows), np.full(self.form.size, -1)
        places[index] = np.arange(len(index))
        for part, rows in ((self.squares, slice(0, above)), (terms, slice(above, None))):
            if part and len(part.rows):
                used = part.rows.variables
                entries[places[used][places[used] >= 0], rows] = dense(part.rows.matrix(used)).T[places[used] >= 0]
        gram, slope, constant = self._gram()
        both = [each for each in (self.squares, terms) if each]
        offsets = np.concatenate([each.rows.const for each in both])
        kinds, weights, least, most = (
            np.concatenate([getattr(each, name) for each in both]) for name in ("kinds", "weights", "least", "most")
        )
        lower, upper, lengths = self.box[0][index], self.box[1][index], np.sqrt(np.einsum("ij,ij->i", entries, entries))
        units = _units(
            entries[:, above:], terms, upper - lower, self.form.objective.term_size(np.zeros(self.form.size)), self
        )
        scales = np.maximum(
            np.abs(offsets),
            np.append(np.ones(above), 0.1 * (np.abs(entries[:, above:]).T * units).max(axis=1, initial=0.0)),
        )
        switching = self._switching()
        scales[above + self.folded :] = np.maximum(scales[above + self.folded :], np.abs(switching).max(axis=0))
        budget, counted = self._budget(switching)
        rows_of = Rows(
            offsets,
            kinds,
            weights,
            least,
            most,
            np.where(scales > 0, scales, 1.0),
            above + self.folded,
            budget + above * (budget >= 0),
        )
        columns = Columns(
            gram,
            entries,
            self.diagonal[index],
            np.zeros(len(index)),
            self.cost[index] + slope,
            lower,
            upper,
            lengths,
            units,
        )
        prices = np.where(self.indicators >= 0, self.cost[self.indicators], 0.0)
        groups = Groups(self.starts, prices, switching, counted, np.full(len(prices), ON))
        return rows_of, columns, groups, self.constant + constant

    def _gram(self) -> tuple[Array, Array, float]:
        function, size = self.form.objective, len(self.index)
        if not self.in_gram:
            return np.zeros((0, 0)), np.zeros(size), 0.0
        own = replace(function, diagonal=np.zeros(len(function.index)), linear=Affine.constant(0.0))
        order = np.argsort(self.index)
        gram, slope, back = own.hessian_on(self.index[order]), own.expanded, np.argsort(order)
        gram = gram if (order == np.arange(size)).all() else gram[back[:, None], back]
        return np.ascontiguousarray(gram), slope.dense(np.arange(self.form.size))[0][self.index], float(slope.const[0])

    def _switching(self) -> Array:
        rows, linked = self.terms.rows[np.arange(self.folded, len(self.terms.rows))], self.indicators >= 0
        sorted_indicators, switching = np.sort(self.indicators[linked]), np.zeros((len(self.indicators), len(rows)))
        coefficients = rows.without(~self.form.mask(sorted_indicators)).dense(sorted_indicators)
        switching[linked] = coefficients.T[np.searchsorted(sorted_indicators, self.indicators[linked])]
        return switching

    def _budget(self, switching: Array) -> tuple[int, Array]:
        """The plain limit on a count that covers the most groups."""
        coupling = self.terms[np.arange(self.folded, len(self.terms.rows))]
        const = coupling.rows.const
        plain = (coupling.rows.row_counts() == (switching == 1).sum(axis=0)) & (coupling.least == 0)
        plain &= np.isinf(coupling.most) & (coupling.weights == 0) & (const == const.round()) & (const < 0)
        sizes = np.where(plain & (-const <= len(switching)), switching.sum(axis=0), 0)
        if not sizes.any():
            return -1, np.zeros(len(switching), dtype=np.intp)
        return self.folded + int(sizes.argmax()), switching[:, sizes.argmax()].astype(np.intp)

    @cached_property
    def group_of(self) -> Array:
        return np.repeat(np.arange(len(self.indicators)), np.diff(self.starts))

    @cached_property
    def _discrete(self) -> Array:
        return np.flatnonzero(self.form.discrete[self.index])

    def at_node(self, box: Box, columns: Columns, groups: Groups) -> tuple[Columns, Groups]:
        lower, upper = box[0][self.indicators], box[1][self.indicators]
        states = np.where((self.indicators < 0) | (lower > 0), ON, np.where(upper > 0, OPEN, OFF))
        if len(whole := self._discrete[states[self.group_of[self._discrete]] != OFF]):
            low, high = columns.lower.copy(), columns.upper.copy()
            low[whole] = np.maximum(low[whole], box[0][self.index[whole]])
            high[whole] = np.maximum(np.minimum(high[whole], box[1][self.index[whole]]), low[whole])
            states[self.group_of[whole[(box[0][self.index[whole]] > 0) | (box[1][self.index[whole]] < 0)]]] = ON
            columns = columns._replace(lower=low, upper=high)
        return columns, groups._replace(states=states)

    def for_choices(self, by_group: Array, default: float) -> Array:
        values = np.full(self.form.size + 1, default)
        values[self.indicators] = by_group
        return values[self.form.choices]


def _units(entries: Array, terms: Terms, widths: Array, at_zero: float, matched: Matched) -> Array:
    """For each column, the least size at which it would matter to some row, or fill its box."""
    function, curvature = matched.form.objective, np.zeros(matched.form.size)
    curvature[function.index] = function.curvature
    hard, const = np.isinf(terms.most), np.abs(terms.rows.const)
    with np.errstate(all="ignore"):
        guesses = [
            widths,
            np.sqrt(at_zero / curvature[matched.index]),
            np.linalg.norm(np.maximum(const[~hard], 1.0 * (not const[~hard].any())))
            / np.linalg.norm(entries[:, ~hard], axis=1),
            np.linalg.norm(const[hard]) / np.linalg.norm(entries[:, hard], axis=1),
        ]
    units = np.min([np.where(each > 0, each, np.inf) for each in guesses], axis=0)
    return np.where(np.isfinite(units), units, 1.0)


def match(form: NormalForm) -> Matched | Decline:
    function = form.objective
    if not len(form.choices) or not function.convex:
        return Decline("needs choices, and a convex objective")
    fixed = form.lower == form.upper
    indicator = _first_indicators(form)
    is_switch = form.mask(indicator[indicator >= 0]) & ~fixed
    losses, linear, other_atoms = atom_terms(form)
    if is_switch[function.index].any() or any(is_switch[each.rows.variables].any() for each in losses):
        return Decline("an indicator stands inside a loss")
    height = 0 if function.factor is None else function.factor.shape[0]
    in_gram = not replace(function, diagonal=np.maximum(function.diagonal, 0.0)).plainly_convex or bool(
        (function.diagonal < 0).any()
    )
    if in_gram and (function.diagonal < 0).any():
        function = replace(
            function,
            matrix=function.hessian,
            factor=None,
            diagonal=0 * function.diagonal,
            linear=function.expanded,
            weights=np.zeros(0),
            offset=np.zeros(0),
        )
        return match(replace(form, objective=function))
    in_gram |= height >= len(function.index) > 0 and len(function.index) <= LARGEST_GRAM
    if form.lower[function.index][fixed[function.index]].any():
        return Decline("an unknown in the objective's squares is fixed")
    box, inequalities = _with_thresholds(form, indicator)
    hard = [Terms.of(inequalities, KINKED, 0.0, 0.0, np.inf), Terms.of(form.equalities, KINKED, 0.0, -np.inf, np.inf)]
    cost, diagonal = linear.dense(np.arange(form.size))[0].copy(), np.zeros(form.size)
    diagonal[function.index] = function.diagonal
    squares = None
    if height and not in_gram:
        rows = Affine.from_matrix(function.factor, function.index, function.offset)
        squares = Terms.of(rows, SQUARE, function.weights, -np.inf, np.inf)[np.flatnonzero(function.weights > 0)]
    terms, squares, slacks = _folded_slacks(form, Terms.stack(losses + hard), squares, cost, diagonal, in_gram)
    at_fixed = np.where(fixed, form.lower, 0.0)
    terms = replace(terms, rows=terms.rows.without(fixed).with_const(terms.rows.at(at_fixed)))
    coupling = ~terms.rows.within(~is_switch) | (np.isinf(terms.least) & (terms.weights == 0))
    terms = terms[np.argsort(coupling, kind="stable")]

    used = form.mask(np.concatenate([function.index, terms.rows.variables, linear.variables, form.links.variable]))
    used[slacks.unknowns if slacks else []] = False
    index = np.flatnonzero(used & ~fixed & ~is_switch)
    owners = np.where(is_switch[indicator[index]] & (indicator[index] >= 0), indicator[index], form.size + index)
    index, owners = index[np.argsort(owners, kind="stable")], np.sort(owners)
    names = np.union1d(owners, np.flatnonzero(is_switch))
    entries = len(index) * (len(terms.rows) + (height if squares else 0))
    too_large = entries > MOST_ENTRIES or (in_gram and len(index) > LARGEST_GRAM) or coupling.sum() > MOST_COUPLING
    if too_large or not len(index) or (names >= form.size).sum() > MOST_UNCOUNTED:
        return Decline("too large for dense steps")
    if function.is_linear and (np.isfinite(terms.most).sum() < len(index)):
        return Decline("a linear program with few losses, which the simplex method suits")
    whole = not (other_atoms or form.quadratics or form.semidefinite or form.ranks)
    return Matched(
        form=form,
        index=index,
        starts=np.append(np.searchsorted(owners, names), len(index)),
        indicators=np.where(names < form.size, names, -1),
        squares=squares,
        terms=terms,
        folded=int((~coupling).sum()),
        in_gram=in_gram,
        cost=cost,
        diagonal=diagonal,
        constant=float(linear.at(at_fixed)[0]),
        box=box,
        slacks=slacks,
        exact=whole and bool((indicator[form.links.variable] == form.links.indicator).all()),
    )


def _first_indicators(form: NormalForm) -> Array:
    """For each unknown, one indicator that switches it off: an open one that a cost or a budget tells on, or -1."""
    links, found = form.links, np.full(form.size, -1)
    order = np.lexsort((form.cost[links.indicator], (form.lower < form.upper)[links.indicator]))
    found[links.variable[order]] = links.indicator[order]
    return np.where(form.is_indicator, -1, found)


def _with_thresholds(form: NormalForm, indicator: Array) -> tuple[Box, Affine]:
    """A row in an entry and its own indicator, such as `0.04 z <= w`, is a bound on the entry where that is 1."""
    rows = form.inequalities.merged()
    pairs = np.flatnonzero((rows.row_counts() == 2) & (rows.const == 0))
    both = rows[pairs]
    cols, vals = both.cols.reshape(-1, 2), both.vals.reshape(-1, 2)
    turned = (indicator[cols[:, 1]] == cols[:, 0])[:, None]
    cols, vals = np.where(turned, cols[:, ::-1], cols), np.where(turned, vals[:, ::-1], vals)
    own = indicator[cols[:, 0]] == cols[:, 1]
    limits, from_above = -vals[:, 1] / vals[:, 0], vals[:, 0] > 0
    lower = np.maximum(form.lower, group_maxima(cols[own & ~from_above, 0], limits[own & ~from_above], form.size))
    upper = np.minimum(form.upper, -group_maxima(cols[own & from_above, 0], -limits[own & from_above], form.size))
    return (lower, np.maximum(lower, upper)), rows[np.setdiff1d(np.arange(len(rows)), pairs[own])]


def _column_counts(matrix: Any) -> Array:
    return np.asarray((matrix != 0).sum(axis=0)).ravel()


def _folded_slacks(
    form: NormalForm, terms: Terms, squares: Terms | None, cost: Array, diagonal: Array, in_gram: bool
) -> tuple[Terms, Terms | None, Slacks | None]:
    free = ~form.discrete & ~form.mask(form.links.variable) & (form.lower < form.upper)
    free[terms.rows[np.flatnonzero(terms.kinds != KINKED)].variables] = False
    function = form.objective
    if function.factor is not None or function.matrix is not None:
        in_one_row = np.zeros(len(function.index), dtype=bool)
        if not in_gram and free[function.index].any():
            in_one_row = _column_counts(function.factor) <= 1
        elif function.matrix is None and free[function.index].any():
            in_one_row = _column_counts(function.factor) == 0
        free[function.index[~in_one_row]] = False
    if not free.any():
        return terms, squares, None
    if squares and free[squares.rows.variables].any():  # a square is a kinked loss with no kink
        terms = Terms.stack([Terms.of(squares.rows, KINKED, 1 / (2 * squares.weights), -np.inf, np.inf), terms])
        squares = None
    terms, slacks = without_slacks(form, terms, cost, diagonal, free)
    plain = (terms.kinds == KINKED) & np.isinf(terms.least) & np.isinf(terms.most) & (terms.weights > 0)
    weights = np.where(plain, 1 / (2 * np.where(plain, terms.weights, 1.0)), terms.weights)
    return replace(terms, kinds=np.where(plain, SQUARE, terms.kinds), weights=weights), squares, slacks
