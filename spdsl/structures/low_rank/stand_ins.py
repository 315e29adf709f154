"""Unknowns that only stand in for an expression, as t does in `minimize t` with `sum_squares(e) <= t`.

Adding the multiple of that constraint which cancels t leaves the objective no higher at any feasible point.
"""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.tidy import appearances, extract_bounds

MOST_STAND_INS = 8  # one for each term that a completion's objective can have, and some to spare


@dataclass(frozen=True, eq=False)
class StandIn:
    unknown: int
    value: Quadratic  # at which its constraint holds with equality


def without_stand_ins(form: NormalForm, in_matrix: Array) -> tuple[NormalForm, list[Quadratic], list[StandIn]]:
    """The form without them and their constraints; the quadratics to add to its objective; and what they stood for."""
    others = np.flatnonzero(~in_matrix[: form.own] & (form.cost[: form.own] != 0))
    if not 0 < len(others) <= MOST_STAND_INS:
        return form, [], []
    uses = appearances(form) + np.bincount(form.inequalities.cols, minlength=form.size)
    terms, found = [], []
    for unknown in others[(uses[others] == 2) & ~(form.two_valued | (form.integer & (form.cost < 0)))[others]]:
        rows, cost, mask = form.inequalities, form.cost[unknown], form.mask(np.array([unknown]))
        holding = np.isin(np.arange(len(rows)), rows.rows[rows.cols == unknown])
        curved = [row for row in form.quadratics if not row.equality and unknown in row.function.linear.cols]
        if not (holding.any() or curved):
            continue
        function = curved[0].function if curved else Quadratic(rows[np.flatnonzero(holding)])
        if not cost * (slope := function.linear.vals[function.linear.cols == unknown].sum()) < 0:
            continue
        rest = replace(function, linear=function.linear.without(mask))
        objective, value = replace(form.objective, linear=form.objective.linear.without(mask)), rest.scaled(-1 / slope)
        inequalities, quadratics = (
            [rows[np.flatnonzero(~holding)]],
            [row for row in form.quadratics if row not in curved],
        )
        if np.isfinite(limit := (form.upper if slope < 0 else form.lower)[unknown]):  # it limits the expression too
            limited = rest.plus(Affine.constant(slope * limit))
            quadratics += [replace(row, function=limited) for row in curved]
            inequalities += [] if curved else [limited.linear]
        form = replace(
            form,
            objective=objective if curved else objective.plus(value.linear * cost),
            inequalities=Affine.stack(inequalities),
            quadratics=tuple(quadratics),
        )
        terms += [value.scaled(cost)] if curved else []
        found.append(StandIn(int(unknown), value))
    return extract_bounds(form), terms, found
