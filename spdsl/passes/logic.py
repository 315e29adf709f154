"""Disjunctions to indicator links and rows, with no big-M.

An alternative fails where one of its equations is not zero, or one of its inequalities needs a slack. So its failure is
a `card`, and a disjunction is a row that says that they do not all fail. Three things say the same with less:

- a comparison on one binary is that binary, or its complement;
- `w == 0 or a * w + c <= 0` is `a * w + c * u <= 0` for w's indicator u;
- an unknown that every alternative bounds has the widest of those bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_maxima
from spdsl.base.errors import ModelError
from spdsl.conic.affine import Affine
from spdsl.model.arguments import probe
from spdsl.model.constraints import Disjunction, Proposition
from spdsl.passes.form import Box
from spdsl.passes.integers import in_whole_steps, whole_within
from spdsl.passes.lower import Lowering, require_finite
from spdsl.passes.polynomial import Polynomial
from spdsl.passes.unknowns import Unknowns

Factors = tuple[Affine, Affine]  # in each row, one of the two is zero


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows that are `<= 0` or `== 0`. Each belongs to an alternative, and each of those to a clause."""

    rows: Affine
    equation: Array
    rounding: Array  # a row that misses by no more than this holds
    alternative: Array
    clause: Array

    def only(self, kept: Array) -> "Cases":
        rest = (each[kept] for each in (self.equation, self.rounding, self.alternative, self.clause))
        return Cases(self.rows[np.flatnonzero(kept)], *rest)

    @cached_property
    def unknown(self) -> Array:
        """The one unknown of each row; -1 if it has none, or several."""
        return np.where(
            self.rows.row_counts() == 1, group_maxima(self.rows.rows, self.rows.cols, len(self.rows), -1), -1
        )

    @cached_property
    def slope(self) -> Array:
        """The coefficient of that unknown."""
        return np.bincount(self.rows.rows, self.rows.vals, len(self.rows))

    @cached_property
    def is_alone(self) -> Array:
        """Whether a row is all of its alternative."""
        return np.bincount(self.alternative)[self.alternative] == 1

    @cached_property
    def alternatives_in_clause(self) -> Array:
        first = np.unique(self.alternative, return_index=True)[1]
        return np.bincount(self.clause[first])[self.clause]

    def hold(self, least: Array, most: Array) -> Array:
        """Whether each row holds at all its values between these."""
        return (most <= self.rounding) & (~self.equation | (least >= -self.rounding))


def vanishing_factors(value: Polynomial, relation: str, unknowns: Unknowns) -> Factors | None:
    """`a * b == 0` is `a == 0 or b == 0`. So is each term of a sum of nonnegative products that is at most zero."""
    if len(value.products) != 1 or value.linear.count or value.linear.const.any():
        return None
    mix, left, right = value.products[0].mix, value.products[0].left, value.products[0].right
    if right is None or not mix.count or not (mix.is_finite() and left.is_finite() and right.is_finite()):
        return None
    factors = left[mix.cols].merged(), right[mix.cols].merged()
    if relation == "==" and mix.row_counts().max() == 1:
        return factors
    box = unknowns["lower"], unknowns["upper"]
    rising = (mix.vals > 0).all() or (relation == "==" and (mix.vals < 0).all())
    return factors if rising and all((each.interval(*box)[0] >= 0).all() for each in factors) else None


def lower_logic(
    disjunctions: Sequence[Disjunction], factors: Sequence[Factors], lowering: Lowering, rows: dict[str, list[Affine]]
) -> None:
    """Add to the model's `rows`, which are `== 0` and `<= 0`. Those in one unknown decide some cases outright."""
    unknowns = lowering.unknowns
    cases, count = _cases(disjunctions, factors, lowering)
    rows["<="].append(_hull(cases))
    box = _box(unknowns, Affine.stack([*rows["<="], *rows["=="], *(-each for each in rows["=="])]))
    cases, is_open = _undecided(cases, count, box)

    forced = cases.alternatives_in_clause == 1
    rows["=="].append(cases.only(forced & cases.equation).rows)
    rows["<="].append(cases.only(forced & ~cases.equation).rows)
    is_open[cases.clause[forced]] = False
    cases = cases.only(~forced)

    two_valued = unknowns["two_valued"] | (unknowns["integer"] & (box[1] - box[0] == 1))
    on_binary = cases.is_alone & (cases.unknown >= 0) & two_valued[cases.unknown]
    never_negative = (cases.unknown >= 0) & (cases.rows.const == 0) & (cases.rows.interval(*box)[0] >= 0)
    is_zero = cases.is_alone & ~on_binary & (cases.equation | never_negative)
    holding = _on_binaries(cases.only(on_binary), box, count) + _counted(cases.only(is_zero), unknowns, box, count)
    cases = cases.only(~on_binary & ~is_zero)

    is_threshold = _are_thresholds(cases, holding := holding.merged(), unknowns)
    rows["<="].append(_thresholds(cases.only(is_threshold), holding))
    is_open[cases.clause[is_threshold]] = False
    holding += _counted(cases.only(~is_threshold), unknowns, box, count)
    failing = (1.0 - holding[np.flatnonzero(is_open)]).merged()
    rows["<="].append(failing[np.flatnonzero((failing.row_counts() > 0) | (failing.const > 0))])


def _cases(disjunctions: Sequence[Disjunction], factors: Sequence[Factors], lowering: Lowering) -> tuple[Cases, int]:
    """With a clause for each entry of each disjunction; and how many those are."""
    parts, alternatives, clauses = [], 0, 0
    for disjunction in disjunctions:
        entries = np.arange(disjunction.propositions[0].value.size)
        for alternative in disjunction.alternatives:
            for each in alternative:
                rows = _linear(each, lowering)
                sizes = np.abs(rows.const)
                if (constant := rows.row_counts() == 0).any():
                    sizes = np.where(constant, probe(each.value).size(each.value).ravel(), sizes)
                if each.relation == "<":
                    rows = _closed(rows, ROUNDING * sizes, each, lowering.unknowns["whole"])
                equation = np.full(len(rows), each.relation == "==")
                parts.append((rows, equation, ROUNDING * sizes, alternatives + entries, clauses + entries))
            alternatives += len(entries)
        clauses += len(entries)
    for pair in factors:
        entries = np.arange(len(pair[0]))
        for rows in pair:
            equation = np.ones(len(rows), dtype=bool)
            parts.append((rows, equation, ROUNDING * np.abs(rows.const), alternatives + entries, clauses + entries))
            alternatives += len(entries)
        clauses += len(entries)
    stacked, *rest = zip(*parts, strict=True)
    return Cases(Affine.stack(stacked), *map(np.concatenate, rest)), clauses


def _linear(proposition: Proposition, lowering: Lowering) -> Affine:
    value, span = lowering(proposition.value).merged(), proposition.value.span
    if not lowering.is_affine(value):
        if proposition.relation == "<" and not proposition.negated:
            raise _not_closed(proposition)
        hint = "write abs(e) <= c as -c <= e <= c, and abs(e) >= c as e <= -c or e >= c; "
        hint += "or give the expression an unknown of its own, and tie the two by a constraint"
        raise ModelError("the parts of `=>` and `or` must be linear", span, hint)
    require_finite(value.linear.is_finite(), span)
    return value.linear.merged()


def _closed(rows: Affine, rounding: Array, proposition: Proposition, whole: Array) -> Affine:
    """`rows < 0` as rows that are `<= 0`. It takes rows that move in whole steps."""
    stepped, is_whole = in_whole_steps(rows, whole, rounding)
    if not is_whole.all():
        raise _not_closed(proposition)
    return stepped.with_const(np.floor(stepped.const) + 1)


def _not_closed(proposition: Proposition) -> ModelError:
    written, place = proposition.written.name, proposition.written.span
    if proposition.negated:
        way = "use a binary, as in z == 0 => x == 0" if written == "==" else f"write {written[0]}"
        message = f"a condition with {written} needs whole numbers: otherwise a tiny change escapes it at no cost"
        return ModelError(message, place, f"{way}; any linear condition may use !=, < and >")
    if written == "!=":
        hint = "give the least size, as in x <= -0.1 or x >= 0.1; to limit the nonzero entries write card(x) <= k; "
        hint += "if one term needs another, use binaries: z == 0 => x == 0, with z[1] <= z[2]"
        return ModelError("!= can be required only of whole numbers: a tiny value meets it at no cost", place, hint)
    return ModelError("a strict inequality has no optimum on its boundary", place, f"write {written}=")


def _hull(cases: Cases) -> Affine:
    """A bound on each unknown that every alternative of a clause bounds on the same side."""
    bounds = []
    for side in (1.0, -1.0):
        used = (cases.unknown >= 0) & (cases.equation | (side * cases.slope > 0))
        own, needed = cases.only(used), cases.alternatives_in_clause[used]
        ends, width = -side * own.rows.const / own.slope, own.unknown.max(initial=0) + 1
        order = np.argsort(ends)  # so that each alternative's first bound on an unknown is its tightest
        tightest = order[np.unique((own.alternative * width + own.unknown)[order], return_index=True)[1]]
        keys = (own.clause * width + own.unknown)[tightest]
        _, first, group, found = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        widest = Affine.of(own.unknown[tightest[first]]) * side - group_maxima(group, ends[tightest], len(first))
        bounds.append(widest[np.flatnonzero(found == needed[tightest[first]])])
    return Affine.stack(bounds)


def _box(unknowns: Unknowns, rows: Affine) -> Box:
    """What the rows in one unknown give. A two-valued unknown keeps both its values."""
    lower, upper = unknowns["lower"].copy(), unknowns["upper"].copy()
    rows = rows[np.flatnonzero(rows.row_counts() == 1)].merged().without(unknowns["two_valued"])
    ends = -rows.const[rows.rows] / rows.vals
    np.minimum.at(upper, rows.cols[rows.vals > 0], ends[rows.vals > 0])
    np.maximum.at(lower, rows.cols[rows.vals < 0], ends[rows.vals < 0])
    integer = unknowns["integer"]
    lower[integer], upper[integer] = whole_within(lower[integer], upper[integer])
    return lower, upper


def _undecided(cases: Cases, count: int, box: Box) -> tuple[Cases, Array]:
    """Without the rows and clauses that always hold, or the alternatives that never do; and which clauses are left."""
    least, most = cases.rows.interval(*box)
    always = cases.hold(least, most)
    # A longer row's terms may cancel, and then rounding could make it seem impossible.
    never = ((least > cases.rounding) | (cases.equation & (most < -cases.rounding))) & (cases.rows.row_counts() <= 1)
    possible, unsure = (np.bincount(cases.alternative, each)[cases.alternative] for each in (never, ~always))
    is_open = np.bincount(cases.clause, unsure == 0, count) == 0
    return cases.only(~always & (possible == 0) & is_open[cases.clause]), is_open


def _on_binaries(cases: Cases, box: Box, count: int) -> Affine:
    """For each clause, how many of these rows in one two-valued unknown hold."""
    low, high = box[0][cases.unknown], box[1][cases.unknown]
    at_low, at_high = (cases.hold(*[cases.slope * end + cases.rows.const] * 2) * 1.0 for end in (low, high))
    return ((Affine.of(cases.unknown) - low) * ((at_high - at_low) / (high - low)) + at_low).scatter(
        cases.clause, count
    )


def _counted(cases: Cases, unknowns: Unknowns, box: Box, count: int) -> Affine:
    """For each clause, how many of these alternatives are made to hold."""
    names, first, groups = np.unique(cases.alternative, return_index=True, return_inverse=True)
    failing = unknowns.indicators(cases.rows, groups, len(names), ~cases.equation, box)
    return (1.0 - failing).scatter(cases.clause[first], count)


def _are_thresholds(cases: Cases, holding: Affine, unknowns: Unknowns) -> Array:
    """The rows in one unknown that are their clause's last resort, where its only other way makes the unknown zero."""
    links, size = unknowns.links(), unknowns.size

    def ways(rows: Affine) -> Array:
        """A number for each row that is a binary or its complement, and else -1."""
        rows = rows.merged()
        code = group_maxima(rows.rows, 2 * rows.cols + (rows.vals > 0), len(rows), -1)
        least, most = rows.interval(unknowns["lower"], unknowns["upper"])
        return np.where((rows.row_counts() == 1) & (least == 0) & (most == 1), code, -1)

    # An entry is zero if its indicator is; and so it is if the only other way of a clause with that indicator fails.
    zeroing = [links.variable * 2 * size + 2 * links.indicator]
    counted = np.full(size, -1)
    counted[links.indicator] = links.variable
    pairs = holding[np.flatnonzero((holding.row_counts() == 2) & ~np.isin(np.arange(len(holding)), cases.clause))]
    is_count = (counted[pairs.cols] >= 0) & (pairs.vals == -1)
    other = ways(pairs[pairs.rows[is_count]] + Affine.of(pairs.cols[is_count]) - 1.0)
    zeroing.append((counted[pairs.cols[is_count]] * 2 * size + (other ^ 1))[other >= 0])
    way = ways(holding[cases.clause])
    last = np.bincount(cases.clause)[cases.clause] == 1
    return last & (cases.unknown >= 0) & (way >= 0) & np.isin(cases.unknown * 2 * size + way, np.concatenate(zeroing))


def _thresholds(cases: Cases, holding: Affine) -> Affine:
    """The constant of such a row counts only where its unknown may be nonzero."""
    const, terms = cases.rows.const, cases.rows.homogeneous()
    switched = terms + (1.0 - holding[cases.clause]) * const
    return Affine.stack([terms + np.minimum(const, 0.0), switched[np.flatnonzero(const > 0)]]).merged()
