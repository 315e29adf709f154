"""Exact passes from one normal form to a tidier one."""

from dataclasses import replace

import numpy as np

from spdsl.base.arrays import NO_INDEX, ROUNDING, Array, group_maxima
from spdsl.conic.affine import Affine
from spdsl.model.atoms import Magnitude, Maximum
from spdsl.passes.form import NormalForm
from spdsl.passes.integers import whole_within
from spdsl.passes.quadratic import Quadratic

TIE = ROUNDING  # bounds that cross by less than this, relative to their size, are equal

OFFSET = 1e3  # times the largest coefficient: a constant this large is there to be cancelled


def noted(form: NormalForm, count: int, what: str) -> NormalForm:
    return replace(form, history=(*form.history, f"{what} ({count})")) if count else form


def round_budgets(form: NormalForm) -> NormalForm:
    """A limit on a plain count is written with coefficients of 1, and rounded down."""
    rows = form.inequalities
    counting = form.is_indicator | form.mask(np.concatenate([NO_INDEX, *(rank.output for rank in form.ranks)]))
    if not (counts := rows.within(counting)).any():
        return form
    most, least = group_maxima(rows.rows, rows.vals, len(rows)), -group_maxima(rows.rows, -rows.vals, len(rows))
    plain = counts & (most > 0) & (most <= least * (1 + TIE))
    if not plain.any():
        return form
    limit = -rows.const / np.where(plain, most, 1.0)
    rounded = np.floor(limit + TIE * np.maximum(np.abs(limit), 1.0))
    rows = Affine(
        rows.rows, rows.cols, np.where(plain[rows.rows], 1.0, rows.vals), np.where(plain, -rounded, rows.const)
    )
    return noted(
        replace(form, inequalities=rows),
        int((plain & (limit > rounded + 1e-9)).sum()),
        "fractional budgets rounded down",
    )


def solve_simple_quadratics(form: NormalForm) -> NormalForm:
    """`x^2 == 1` and its like make x two-valued, and `||x||^2 <= 0` makes it zero."""
    lower, upper, two_valued, kept = form.lower.copy(), form.upper.copy(), form.two_valued.copy(), []
    for row in form.quadratics:
        function, index = row.function, row.function.index
        if (
            function.is_diagonal
            and (function.diagonal > 0).all()
            and not function.linear.count
            and function.constant >= 0
        ):
            lower[index], upper[index] = np.maximum(lower[index], function.constant), np.minimum(upper[index], 0.0)
            continue
        # A sphere in one dimension stays a sphere, so that its recipes still apply.
        single = (
            row.equality
            and len(index) == 1
            and len(form.quadratics) > 1
            and not form.discrete[index[0]]
            and not two_valued[index[0]]
        )
        if single and np.isin(function.expanded.cols, index).all() and (leading := function.curvature[0]) != 0:
            middle, free_term = -function.expanded.vals.sum() / leading / 2, function.expanded.const[0] / leading
            if middle**2 > free_term and np.isinf([lower[index], upper[index]]).all():
                reach = np.sqrt(middle**2 - free_term)
                lower[index], upper[index], two_valued[index] = middle - reach, middle + reach, True
                continue
        kept.append(row)
    solved = len(form.quadratics) - len(kept)
    if not solved:
        return form
    return noted(
        replace(form, lower=lower, upper=upper, two_valued=two_valued, quadratics=tuple(kept)),
        solved,
        "quadratic constraints solved outright",
    )


def appearances(form: NormalForm) -> Array:
    """For each unknown, in how many places other than the inequalities it stands."""
    functions = [form.objective, *(row.function for row in form.quadratics)]
    parts = [form.equalities, *(each.linear for each in functions), *(each.entries for each in form.semidefinite)]
    parts += [each.argument for each in (*form.epigraphs, *form.ranks)]
    used = [form.links.variable, *(part.variables for part in parts), *(each.index for each in functions)]
    return np.bincount(np.concatenate(used), minlength=form.size)


def expand_maxima(form: NormalForm) -> NormalForm:
    """A maximum or an absolute value that is only held below a constant, or below one unknown, becomes plain rows."""
    linear = [each for each in form.epigraphs if type(each.atom) in (Maximum, Magnitude)]
    if not linear or not len(rows := form.inequalities):
        return form
    outputs = form.mask(np.concatenate([each.output for each in form.epigraphs]))
    simple = (rows.row_counts() <= 2) & (rows.without(~outputs).row_counts() == 1)
    entries = np.flatnonzero(simple[rows.rows] & outputs[rows.cols])
    entry = np.full(form.size, -1)
    entry[rows.cols[entries]] = entries
    entry[appearances(form) + np.bincount(rows.cols, minlength=form.size) != 1] = -1
    expanded = [each for each in linear if (entry[each.output] >= 0).all()]
    if not expanded:
        return form
    gone, added = form.mask(np.concatenate([each.output for each in expanded])), []
    for each in expanded:
        own = entry[each.output][each.atom.groups]
        limits = rows.without(gone)[rows.rows[own]] * (1 / rows.vals[own])
        added += [limits + each.argument] + [limits - each.argument] * isinstance(each.atom, Magnitude)
    kept = rows[np.flatnonzero(rows.within(~gone))]
    joined = Affine.stack([kept, *added]).merged()
    form = replace(
        form,
        lower=np.where(gone, 0.0, form.lower),
        upper=np.where(gone, 0.0, form.upper),
        inequalities=joined[np.flatnonzero((joined.row_counts() > 0) | (joined.const > 0))],
        epigraphs=tuple(each for each in form.epigraphs if each not in expanded),
    )
    return expand_maxima(noted(form, len(expanded), "limits on a maximum or an absolute value became rows"))


def extract_bounds(form: NormalForm) -> NormalForm:
    """A row in one unknown is a bound, and a budget of zero turns its indicators off."""
    lower, upper, kept, moved = np.full(form.size, -np.inf), np.full(form.size, np.inf), [], 0
    for rows, equality in ((form.equalities, True), (form.inequalities, False)):
        single = rows.row_counts() == 1
        if not equality and len(form.links):
            spent = rows.within(form.is_indicator) & (rows.const == 0) & (rows.row_counts() > 0)
            single |= spent & (group_maxima(rows.rows, -rows.vals, len(rows)) < 0)
        if single.any():
            ones = rows[np.flatnonzero(single)]
            ends = -ones.const[ones.rows] / ones.vals + 0.0
            np.minimum.at(upper, ones.cols[equality | (ones.vals > 0)], ends[equality | (ones.vals > 0)])
            np.maximum.at(lower, ones.cols[equality | (ones.vals < 0)], ends[equality | (ones.vals < 0)])
        kept.append(rows[np.flatnonzero(~single)])
        moved += int(single.sum())
    lower, upper = within(form, lower, upper)
    if (kept[1].const > 0)[kept[1].row_counts() == 0].any() or kept[0].const[kept[0].row_counts() == 0].any():
        lower[0], upper[0] = 1.0, 0.0  # a row with no unknown fails
    return noted(
        replace(form, lower=lower, upper=upper, equalities=kept[0], inequalities=kept[1]),
        moved,
        "rows in one unknown became bounds",
    )


def within(form: NormalForm, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The form's bounds cut down to these; a two-valued unknown keeps only its values that lie within."""
    low, high = np.maximum(form.lower, lower), np.minimum(form.upper, upper)
    if len(whole := np.flatnonzero(form.integer)):
        low[whole], high[whole] = whole_within(low[whole], high[whole])
    if len(two := np.flatnonzero(form.two_valued)):
        first, second = form.lower[two], form.upper[two]
        slack = TIE * (np.abs(first) + np.abs(second))
        has_first, has_second = ((end >= lower[two] - slack) & (end <= upper[two] + slack) for end in (first, second))
        low[two], high[two] = np.where(has_first, first, second), np.where(has_second, second, first)
        neither = two[~has_first & ~has_second]
        low[neither], high[neither] = 1.0, 0.0
    tied = (low > high) & (low - high <= TIE * np.abs(low)) & ~form.integer
    return np.where(tied, high, low), high


def _divisor(function: Quadratic) -> float:
    """A power of two, which rounds nothing, where terms may cancel, as in a square that was multiplied out."""
    size, linear = function.magnitude or 1.0, function.linear
    may_cancel = np.isin(linear.cols, function.index).any() or (linear.count and abs(linear.const[0]) > OFFSET * size)
    return float(2.0 ** np.round(np.log2(size))) if may_cancel else size


def scale(form: NormalForm) -> NormalForm:
    """The objective and each quadratic constraint get a largest coefficient of 1, and equations a fixed sign."""
    quadratics = []
    for row in form.quadratics:
        sign = -1.0 if row.equality and row.function.curvature.sum() < 0 else 1.0
        quadratics.append(replace(row, function=row.function.scaled(sign / _divisor(row.function))))
    size, report = _divisor(form.objective), form.report
    report = replace(report, scale=report.scale * (np.sqrt(size) if report.root else size))
    history = form.history if size == 1 else (*form.history, f"the objective was divided by {size:.6g}")
    return replace(
        form, objective=form.objective.scaled(1 / size), report=report, quadratics=tuple(quadratics), history=history
    )
