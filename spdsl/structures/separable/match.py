"""From a normal form to the separable problem. What does not fit is left out, which only relaxes it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_maxima
from spdsl.base.clock import check_time
from spdsl.conic.affine import Affine
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.units import typical_sizes
from spdsl.structures.contract import Decline
from spdsl.structures.separable.gram import SECONDS_PER_PRODUCT, Gram
from spdsl.structures.separable.losses import KINKED, SQUARE
from spdsl.structures.separable.problem import OFF, ON, OPEN, Columns, Groups, Rows
from spdsl.structures.separable.terms import Slacks, Terms, as_rows, atom_terms, without_slacks

MOST_ENTRIES = 1e8  # of the rows, which are held dense
LARGEST_GRAM = 6000  # unknowns; their dense Gram matrix takes 288 MB
MOST_COUPLING = 600  # equations and rows on indicators; each is a row of the matrix that every step factorises
MOST_UNCOUNTED = 800  # columns under no indicator, which never leave the working set
MOST_FACTORS = 40  # squares; so few are cheaper as rows than as a Gram matrix
ROW_SCALE = 0.1  # of its largest term: the usual size of a row whose terms cancel


@dataclass(frozen=True, eq=False, kw_only=True)
class Matched:
    """The form's objective is at least `constant` plus the problem's, at `x = z[index]` and `u = z[indicators]`."""

    form: NormalForm
    index: Array
    starts: Array
    indicators: Array  # each group's; -1 for a column under none
    terms: Terms  # smooth ones first, and then the other folded ones
    folded: int
    in_gram: bool  # the objective's squares are held as a Gram matrix, not as terms
    cost: Array  # of each of the form's unknowns
    diagonal: Array
    constant: float
    box: Box  # of the form's unknowns, where their indicators are 1
    slacks: Slacks | None
    exact: bool

    @property
    def is_tall(self) -> bool:
        """Whether its Gram matrix is formed whole. Only then can it have a diagonal to extract."""
        function = self.form.objective
        wide = function.matrix is None and function.factor is not None and len(function.weights) < len(function.index)
        return self.in_gram and not wide and len(self.index) <= LARGEST_GRAM

    @property
    def setup_effort(self) -> float:
        size, height = len(self.index), len(self.form.objective.weights)
        return SECONDS_PER_PRODUCT * size**2 * height / 2 * self.is_tall + 1e-8 * self.terms.rows.count

    @cached_property
    def gram(self) -> Gram | None:
        check_time(self.setup_effort)
        return Gram(self.form.objective, self.index, self.is_tall) if self.in_gram else None

    @cached_property
    def arrays(self) -> tuple[Rows, Columns, Groups, float]:
        """The problem with no diagonal extracted, and its constant."""
        terms, index, gram, function = self.terms, self.index, self.gram, self.form.objective
        order, slope = np.argsort(index), Affine.constant(0.0)
        entries = np.empty((len(index), len(terms.rows)))
        entries[order] = terms.rows.without(~self.form.mask(index)).dense(index[order]).T
        if gram:
            slope = replace(function, linear=slope).expanded
        units, switching = typical_sizes(self.form)[index], self._switching()
        scales = np.maximum(np.abs(terms.rows.const), ROW_SCALE * (np.abs(entries).T * units).max(axis=1, initial=0.0))
        scales[self.folded :] = np.maximum(scales[self.folded :], np.abs(switching).max(axis=0))
        budget, counted = self._budget(switching)
        rows = Rows(
            offsets=terms.rows.const.copy(),
            kinds=terms.kinds,
            weights=terms.weights,
            least=terms.least,
            most=terms.most,
            scales=np.where(scales > 0, scales, 1.0),
            smooth=int((terms.kinds != KINKED).sum()),
            folded=self.folded,
            budget_row=budget,
        )
        columns = Columns(
            gram=gram.rows if gram else np.zeros((0, 0)),
            slots=gram.slots if gram else np.zeros(len(index), dtype=np.intp),
            roots=gram.roots if gram else np.zeros(len(index)),
            entries=entries,
            diagonal=self.diagonal[index],
            extracted=np.zeros(len(index)),
            cost=(self.cost + slope.dense(np.arange(self.form.size))[0])[index],
            lower=self.box[0][index],
            upper=self.box[1][index],
            lengths=np.linalg.norm(entries, axis=1),
            units=units,
        )
        prices = np.where(self.indicators >= 0, self.cost[self.indicators], 0.0)
        groups = Groups(self.starts, prices, switching, counted, np.full(len(prices), ON))
        constant = float(slope.const[0])
        return rows, columns, groups, self.constant + constant - ROUNDING * constant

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

    def trusts(self, columns: Columns, groups: Groups) -> bool:
        """Whether a bound that is not certified may be given. A Gram matrix has half the digits of its data."""
        endless = (columns.diagonal == 0) & np.isinf(columns.upper - columns.lower)
        live = groups.states[self.group_of] != OFF
        return self.gram is None or self.gram.tells_apart(np.flatnonzero(endless & live))

    @cached_property
    def _choice_groups(self) -> Array:
        """For each choice, the group whose indicator it is; -1 if none."""
        groups = np.full(self.form.size + 1, -1)
        groups[self.indicators] = np.arange(len(self.indicators))
        return groups[self.form.choices]

    def for_choices(self, by_group: Array, default: float) -> Array:
        return np.append(by_group, default)[self._choice_groups]


def match(form: NormalForm) -> Matched | Decline:
    function = form.objective
    if not len(form.choices) or not function.convex or (len(function.weights) and not len(function.index)):
        return Decline("needs choices, and a convex objective")
    fixed = form.lower == form.upper
    indicator = _first_indicators(form)
    is_switch = form.mask(indicator[indicator >= 0]) & ~fixed
    losses, linear, other_atoms = atom_terms(form)
    if is_switch[function.index].any() or any(is_switch[each.rows.variables].any() for each in losses):
        return Decline("an indicator stands inside a loss")
    if (function.diagonal < 0).any():  # it is convex only as a whole
        joined = Quadratic(function.expanded, function.index, 0 * function.diagonal, matrix=function.hessian)
        return match(replace(form, objective=joined))
    if form.lower[function.index][fixed[function.index]].any():
        return Decline("an unknown in the objective's squares is fixed")
    box, inequalities = _with_thresholds(form, indicator)
    inequalities, other_atoms = as_rows(form, other_atoms, inequalities)
    hard = [Terms.of(inequalities, KINKED, 0.0, 0.0, np.inf), Terms.of(form.equalities, KINKED, 0.0, -np.inf, np.inf)]
    cost, diagonal = linear.dense(np.arange(form.size))[0].copy(), np.zeros(form.size)
    diagonal[function.index] = function.diagonal
    terms, slacks, in_gram = _with_squares(form, Terms.stack(losses + hard), cost, diagonal)
    at_fixed = np.where(fixed, form.lower, 0.0)
    terms = replace(terms, rows=terms.rows.without(fixed).with_const(terms.rows.at(at_fixed)))
    coupling = ~terms.rows.within(~is_switch) | (np.isinf(terms.least) & (terms.weights == 0))
    terms = terms[np.lexsort((terms.kinds == KINKED, coupling))]

    used = form.mask(np.concatenate([function.index, terms.rows.variables, linear.variables, form.links.variable]))
    used[slacks.unknowns if slacks else []] = False
    index = np.flatnonzero(used & ~fixed & ~is_switch)
    owners = np.where(is_switch[indicator[index]] & (indicator[index] >= 0), indicator[index], form.size + index)
    index, owners = index[np.argsort(owners, kind="stable")], np.sort(owners)
    group_ids = np.union1d(owners, np.flatnonzero(is_switch))
    too_large = len(index) * len(terms.rows) > MOST_ENTRIES or coupling.sum() > MOST_COUPLING
    too_large |= function.matrix is not None and len(index) > LARGEST_GRAM
    if too_large or not len(index) or (group_ids >= form.size).sum() > MOST_UNCOUNTED:
        return Decline("too large for dense steps")
    is_linear_program = function.is_linear and (terms.kinds == KINKED).all() and not terms.weights.any()
    if is_linear_program and np.isfinite(terms.most).sum() < len(index):
        return Decline("a linear program with few losses, which the simplex method suits")
    whole = not (other_atoms or form.quadratics or form.semidefinite or form.ranks)
    return Matched(
        form=form,
        index=index,
        starts=np.append(np.searchsorted(owners, group_ids), len(index)),
        indicators=np.where(group_ids < form.size, group_ids, -1),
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


def _with_squares(form: NormalForm, terms: Terms, cost: Array, diagonal: Array) -> tuple[Terms, Slacks | None, bool]:
    """The terms without their slacks; and whether the objective's squares stay apart from them, as a Gram matrix."""
    function = form.objective
    free = ~form.discrete & ~form.mask(form.links.variable) & (form.lower < form.upper)
    free[terms.rows[np.flatnonzero(terms.kinds != KINKED)].variables] = False
    in_gram = not function.is_diagonal
    if function.plainly_convex and function.factor is not None:
        counts = _column_counts(function.factor) if free[function.index].any() else np.zeros(len(function.index))
        free[function.index[counts > 1]] = False
        has_slacks = (free[function.index] & (counts == 1)).any()
        if has_slacks or len(function.weights) < min(MOST_FACTORS, len(function.index)):
            used = np.flatnonzero(function.weights > 0)  # a square is a kinked loss with no kink
            rows = Affine.from_matrix(function.factor, function.index, function.offset)[used]
            squares = Terms.of(rows, KINKED, 1 / (2 * function.weights[used]), -np.inf, np.inf)
            terms, in_gram = Terms.stack([squares, terms]), False
    elif in_gram:
        free[function.index] = False
    terms, slacks = without_slacks(form, terms, cost, diagonal, free) if free.any() else (terms, None)
    plain = (terms.kinds == KINKED) & np.isinf(terms.least) & np.isinf(terms.most) & (terms.weights > 0)
    weights = np.where(plain, 1 / (2 * np.where(plain, terms.weights, 1.0)), terms.weights)
    return replace(terms, kinds=np.where(plain, SQUARE, terms.kinds), weights=weights), slacks, in_gram
