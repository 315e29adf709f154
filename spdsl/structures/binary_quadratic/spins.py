"""The normal form in spins: a sign for each two-valued unknown, and before them a spin that is always 1.

The objective is then `s' C s` plus a constant, and each linear row is `a' s >= 0`, or `a' s == 0`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_maxima
from spdsl.base.limits import require_memory
from spdsl.conic.affine import Affine
from spdsl.passes.definitions import nested_definitions
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.quadratic import Quadratic
from spdsl.search.node import Change
from spdsl.structures.contract import Decline

MOST_SPINS = 4000  # the matrix is dense
MOST_ROWS = 40  # that bounds use; each costs an iteration about as much as the objective's matrix does


@dataclass(frozen=True, eq=False, kw_only=True)
class Subproblem:
    """A node, with its fixed spins merged into the first. Spin i is `sign[i]` times the one at `place[i]`."""

    kept: Array
    place: Array
    sign: Array
    matrix: Array
    constant: float  # less a margin for rounding
    rows: Array
    slack: Array  # by which rounding lets a point miss each row
    is_equation: Array


@dataclass(frozen=True, eq=False)
class Level:
    """An unknown that stands for the objective, the quadratic row that holds it, and its coefficient there."""

    unknown: int
    row: Quadratic
    slope: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Spins:
    form: NormalForm
    function: Quadratic  # the objective
    level: Level | None
    unknowns: Array  # for all but the first spin
    in_spins: Affine  # each of the form's unknowns; 0 for one that spins do not decide
    values: Affine  # the same, from the two-valued unknowns themselves
    rows: Affine  # the equations come first; the largest coefficient of a two-valued unknown is 1
    slack: Array
    equations: int
    whole: bool  # no constraint is left out

    @property
    def count(self) -> int:
        return len(self.unknowns) + 1

    @cached_property
    def _objective(self) -> tuple[Array, float]:
        require_memory(48.0 * self.count**2, f"a quadratic in {self.count - 1} two-valued unknowns")
        function, first = self.function, np.eye(1, self.count)[0]
        centre, moves = self.in_spins.at(first), self.in_spins.without(first > 0)
        inner = moves[function.index].matrix(np.arange(self.count))
        matrix = inner.T @ (inner.T @ function.hessian).T
        matrix[0] = matrix[:, 0] = moves.transposed_times(function.gradient(centre), self.count) / 2
        margin = ROUNDING * _magnitudes(function).at(self.in_spins.term_sizes(np.ones(self.count)))
        if 2 * np.abs(matrix[0]).sum() <= margin:  # as when a cut is written with 0 and 1
            matrix[0] = matrix[:, 0] = 0.0
        constant = function.at(centre) + np.trace(matrix) - 2 * margin
        np.fill_diagonal(matrix, 0.0)
        return np.ascontiguousarray((matrix + matrix.T) / 2), float(constant)

    @property
    def matrix(self) -> Array:
        return self._objective[0]

    @cached_property
    def unit(self) -> float:
        """The usual norm of a spin's couplings."""
        norms = np.linalg.norm(self.matrix[1:, 1:], axis=1)
        usual = np.median(norms[norms > 0]) if norms.any() else 1.0
        return float(max(usual, 1e-6 * np.abs(self.matrix).max()))  # single precision spans no more

    def mirror(self, box: Box, spin: int) -> Change | None:
        """If turning all the spins over changes nothing, a half of the root that holds its least value."""
        form, unknown = self.form, self.unknowns[spin - 1]
        is_root = ((box[0] == form.lower) & (box[1] == form.upper))[form.choices].all()
        if form.ranked or not (self.whole and is_root and self.equations == len(self.rows)):
            return None
        is_even = not self.matrix[0].any() and self.rows.cols.all()
        return Change.of(unknown, lower=form.upper[unknown]) if is_even else None

    def within(self, box: Box) -> Subproblem:
        lower, upper = box[0][self.unknowns], box[1][self.unknowns]
        is_free = np.append(False, lower < upper)
        sign = np.append(1.0, np.where(upper < self.form.upper[self.unknowns], -1.0, 1.0))
        kept, fixed = np.append(0, np.flatnonzero(is_free)), sign * ~is_free
        matrix, field = self.matrix[np.ix_(kept, kept)], self.matrix @ fixed
        matrix[0, 1:] = matrix[1:, 0] = field[kept[1:]]
        rows = self.dense_rows[:, kept]
        rows[:, 0] = self.dense_rows @ fixed
        return Subproblem(
            kept=kept,
            place=np.cumsum(is_free) * is_free,
            sign=sign,
            matrix=matrix,
            constant=self._objective[1] + float(field @ fixed),
            rows=rows,
            slack=self.slack[: len(rows)],
            is_equation=np.arange(len(rows)) < self.equations,
        )

    @cached_property
    def dense_rows(self) -> Array:
        return self.rows[np.arange(min(len(self.rows), MOST_ROWS))].dense(np.arange(self.count))

    def allows(self, spins: Array) -> bool:
        values = self.rows.at(spins)
        return bool((values >= -self.slack).all() and (values <= self.slack)[: self.equations].all())

    def point(self, spins: Array) -> Array:
        """They may lie anywhere from -1 to 1."""
        form = self.form
        point, lower, upper = np.clip(0.0, form.lower, form.upper), form.lower[self.unknowns], form.upper[self.unknowns]
        point[self.unknowns] = (lower * (1 - spins[1:]) + upper * (1 + spins[1:])) / 2
        point = form.completed(self.values.at(point))
        if level := self.level:
            point[level.unknown] -= level.row.at(point) / level.slope
        return point

    def of(self, point: Array) -> Array:
        middle = (self.form.lower[self.unknowns] + self.form.upper[self.unknowns]) / 2
        return np.append(1.0, np.where(point[self.unknowns] > middle, 1.0, -1.0))


def _magnitudes(function: Quadratic) -> Quadratic:
    """With no coefficient negative, so that nothing cancels."""
    linear = function.linear
    return replace(
        function,
        linear=Affine(linear.rows, linear.cols, np.abs(linear.vals), np.abs(linear.const)),
        **{
            name: abs(part)
            for name in ("diagonal", "factor", "offset", "weights", "matrix")
            if (part := getattr(function, name)) is not None
        },
    )


def match(form: NormalForm) -> Spins | Decline:
    fixed, declined = form.lower == form.upper, Decline("needs a quadratic in two-valued unknowns alone")
    is_spin = (form.two_valued | (form.integer & (form.upper - form.lower == 1))) & ~form.is_count & ~fixed
    if is_spin.sum() < 2 or form.contradictory:
        return declined
    function, level = _without_level(form)
    if function.is_diagonal and is_spin[function.index].all():  # then it is linear
        return declined
    is_twin = _twins(form, is_spin)
    if len(unknowns := np.flatnonzero(is_spin & ~is_twin)) > MOST_SPINS:
        return declined
    lower, upper = form.lower[unknowns], form.upper[unknowns]
    spins, held = Affine.of(np.arange(1, len(unknowns) + 1)), np.flatnonzero(fixed)
    plain = Affine.total(
        [
            (spins * ((upper - lower) / 2) + (upper + lower) / 2).scatter(unknowns, form.size),
            Affine.constant(form.lower[held]).scatter(held, form.size),
        ]
    )
    decided = form.mask(unknowns) | fixed
    named = nested_definitions(form, ~decided & ~form.is_count)
    decided[named.defined] = True
    in_spins = plain.then(named.values)
    counts, least_counts = _counts(form, in_spins)
    decided[counts] = True
    if not (decided[function.index].all() and decided[function.linear.cols].all()):
        return declined

    in_spins = _homogeneous(in_spins + least_counts.scatter(counts, form.size))
    equations, inequalities = (
        rows[np.flatnonzero(rows.within(decided))] for rows in (named.other_equations, -form.inequalities)
    )
    given = Affine.stack([equations, inequalities])
    rows = _homogeneous(in_spins.then(given))
    sizes = group_maxima(rows.rows, np.abs(rows.vals) * (rows.cols > 0), len(rows), 0.0)
    scales = 1 / np.where(sizes > 0, sizes, 1.0)
    absorbed = level is not None and not decided[level.unknown]
    others = len(form.quadratics) > absorbed or form.semidefinite or form.epigraphs or form.ranks
    loose = ~form.discrete & np.isinf(form.lower) & np.isinf(form.upper)
    complete = len(given) == len(named.other_equations) + len(form.inequalities)
    return Spins(
        form=form,
        function=function,
        level=level,
        unknowns=unknowns,
        in_spins=in_spins,
        values=named.values,
        rows=rows * scales,
        slack=4 * ROUNDING * given.term_sizes(in_spins.term_sizes(np.ones(len(unknowns) + 1))) * scales,
        equations=len(equations),
        whole=complete and not (others or len(form.links)) and bool((loose | is_twin)[named.defined].all()),
    )


def _homogeneous(functions: Affine) -> Affine:
    """With each constant as a multiple of the first spin."""
    zeros = np.zeros(len(functions))
    return (functions.with_const(zeros) + Affine.of(zeros) * functions.const).merged()


def _without_level(form: NormalForm) -> tuple[Quadratic, Level | None]:
    """The objective, with the quadratic in place of t if it minimises a free t that has to stay above one."""
    objective, free = form.objective, np.isinf(form.lower) & np.isinf(form.upper) & ~form.discrete
    levels = np.flatnonzero(free & (form.cost != 0))
    for row in form.quadratics if objective.is_linear and len(levels) == 1 else ():
        slope = row.function.linear.without(~form.mask(levels)).vals.sum()
        if slope and levels[0] not in row.function.index and (row.equality or slope * form.cost[levels[0]] < 0):
            total = row.function.scaled(-form.cost[levels[0]] / slope).plus(objective.linear)
            level = Level(int(levels[0]), row.function, slope)
            return replace(total, linear=total.linear.without(form.mask(levels))), level
    return objective, None


def _twins(form: NormalForm, is_spin: Array) -> Array:
    """The spins that an equation makes equal or opposite to an earlier one, which is itself no twin."""
    rows = form.equalities.merged()
    rows = rows[np.flatnonzero(rows.within(is_spin) & (rows.row_counts() == 2))].merged()
    lower, upper = (np.where(is_spin, end, 0.0) for end in (form.lower, form.upper))
    swings, pairs = np.abs(rows.vals * (upper - lower)[rows.cols]).reshape(-1, 2), np.sort(rows.cols.reshape(-1, 2))
    tied = (swings[:, 0] == swings[:, 1]) & (rows.at((lower + upper) / 2) == 0)
    return form.mask(pairs[tied & ~form.mask(pairs[:, 1])[pairs[:, 0]], 1])


def _counts(form: NormalForm, in_spins: Affine) -> tuple[Array, Affine]:
    """The counts of entries that follow one spin. Each is only ever pushed down, so it may be taken to be 1 where its
    entry is farther from zero, and 0 otherwise.
    """
    own, entries = form.own_indicator, in_spins.merged()
    is_open = form.is_count & (form.lower < form.upper)
    counted = np.flatnonzero((own >= 0) & is_open[own] & (entries.row_counts() == 1))
    entries = entries[counted].merged()
    sides = Affine.of(entries.cols) * np.where(entries.vals * entries.const < 0, -1.0, 1.0)
    return own[counted], (sides + 1.0) * 0.5
