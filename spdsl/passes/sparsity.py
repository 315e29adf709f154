"""What a normal form says about how many unknowns may be nonzero, and about balls around them."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, group_maxima, group_sums, largest
from spdsl.passes.form import NormalForm, QuadraticRow

MOST_BUDGETS = 200  # rows on counts that are read; leaving out the rest only loosens the budget
IN_USE = 1e-3  # of the largest entry; a smaller one is a solver's noise
SAME_CHARGE = 1e-12  # relative: charges this close differ only by rounding
COUNT_MARGIN = 1e-9  # so that rounding never takes one off a budget


@dataclass(frozen=True, eq=False)
class Ball:
    """`||scale * z[index]|| <= 1`; for a sphere, `== 1`."""

    index: Array
    scale: Array
    row: QuadraticRow

    @property
    def sphere(self) -> bool:
        return self.row.equality


def balls(form: NormalForm) -> list[Ball]:
    return [
        Ball(function.index, np.sqrt(function.diagonal / -function.constant), row)
        for row in form.quadratics
        if (function := row.function).is_diagonal
        and (function.diagonal > 0).all()
        and not function.linear.count
        and function.constant < 0
    ]


def not_zero(form: NormalForm, index: Array) -> Array:
    """Which of these unknowns are not held at zero."""
    return (form.lower[index] != 0) | (form.upper[index] != 0)


def strongest(sizes: Array, budget: int) -> Array:
    """The support that a relaxed point suggests."""
    return largest(sizes, min(budget, int((sizes > IN_USE * sizes.max(initial=0.0)).sum())))


@dataclass(frozen=True, eq=False)
class Sparsity:
    """At most `budget` of some unknowns are nonzero, and each that is costs at least `penalty`."""

    budget: int
    penalty: float
    exact: bool  # the model's `card` terms say just this
    grouped: bool
    rows: Array  # which inequalities are about counts alone


def sparsity(form: NormalForm, index: Array) -> Sparsity:
    links, rows = form.links, form.inequalities
    inside = form.mask(index)[links.variable]
    variables, indicators = links.variable[inside], links.indicator[inside]
    sizes = np.bincount(indicators, minlength=form.size)
    charges = group_sums(variables, form.cost[indicators] / sizes[indicators], form.size)[index]
    exact = bool(len(index) == 0 or np.ptp(charges) <= SAME_CHARGE * charges.max())
    counting = rows.within(form.is_indicator) & (group_maxima(rows.rows, -rows.vals, len(rows)) < 0)
    counting &= rows.row_counts() > 0
    limits, covered, in_turn = [len(index)], np.zeros(form.size, dtype=bool), 0
    for at in np.flatnonzero(counting)[:MOST_BUDGETS]:
        row = rows[[at]]
        cols, weights = row.cols[sizes[row.cols] > 0], row.vals[sizes[row.cols] > 0]
        reached = form.mask(variables[form.mask(cols)[indicators]])
        most = _knapsack(sizes[cols], weights, -row.const[0])
        limits.append(most + len(index) - int(reached.sum()))
        if most < (reached & ~covered).sum():
            covered, in_turn = covered | reached, in_turn + most
        exact &= bool(len(cols) == 0 or (reached.sum() == len(index) and np.ptp(weights) == 0))
    grouped = bool((sizes > 1).any())
    elsewhere = not_zero(form, links.variable[~inside]).any() or counting.sum() > MOST_BUDGETS
    budget = min(*limits, in_turn + len(index) - int(covered.sum()))
    return Sparsity(
        max(0, budget),
        max(0.0, float(charges.min())) if len(index) else 0.0,
        exact and not grouped and not elsewhere and budget >= 0,
        grouped,
        counting,
    )


def _knapsack(sizes: Array, weights: Array, capacity: float) -> int:
    """A limit on the total size of items whose weights fit."""
    order = np.argsort(weights / sizes, kind="stable")
    before = np.cumsum(weights[order]) - weights[order]
    return int(np.floor(sizes[order] @ np.clip((capacity - before) / weights[order], 0.0, 1.0) + COUNT_MARGIN))


def side_constraints(form: NormalForm, counts: Sparsity, equalities: Array, ball: Ball | None = None) -> list[str]:
    """In words, the constraints that a structure leaves out, given the equations that it uses."""
    own = np.arange(form.own)
    reach = np.full(form.size, np.inf)
    if ball:
        reach[ball.index] = 1 / ball.scale
    bounded = ((form.lower[own] > -reach[own]) | (form.upper[own] < reach[own])) & not_zero(form, own)
    counted = {
        "bounds on single unknowns": bounded.sum(),
        "discrete unknowns": (form.discrete & ~form.is_indicator & (form.lower < form.upper)).sum(),
        "linear equations": (~equalities).sum(),
        "linear inequalities": (~counts.rows).sum(),
    }
    named = [row.label for row in form.quadratics if not ball or row is not ball.row]
    named += [rows.label for rows in form.semidefinite] + [each.label for each in (*form.epigraphs, *form.ranks)]
    return [f"{what} ({count})" for what, count in counted.items() if count] + list(dict.fromkeys(named))
