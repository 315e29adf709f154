"""Constraints that cannot bind are dropped, and those that seem not to are set aside.

Leaving a constraint out only relaxes the model, so every bound stays valid. Points are always judged by the model.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array
from spdsl.passes import indicators
from spdsl.passes.box import derived_box
from spdsl.passes.form import NormalForm
from spdsl.passes.sparsity import balls
from spdsl.passes.tidy import appearances, noted
from spdsl.passes.units import typical_sizes

FAR_FROM_BINDING = 0.5  # the share of its limit that a point may use of a constraint that is set aside
FAR_AT_A_GUESS = 0.15  # the same for a point that is only of a likely size
FAR_FOR_A_SOLE_LIMIT = 0.05  # the same where it alone bounds an entry under `card`, and so gives a count its bound
MOST_LIMITS = 50  # each is tested by itself, so more would hold up the solve

Limit = tuple[str, int]  # a kind of constraint, and its number


def without_implied(form: NormalForm) -> NormalForm:
    """Drop the inequalities that the unknowns' own bounds imply, and a budget that a tighter one repeats."""
    form = _without_bounds_beyond_balls(form)
    rows = form.inequalities
    if not len(rows) or form.contradictory:
        return form
    bounded = np.flatnonzero(rows.within(np.isfinite(form.lower) | np.isfinite(form.upper)))
    implied = np.zeros(len(rows), dtype=bool)
    implied[bounded] = rows[bounded].interval(form.lower, form.upper)[1] <= 0
    budgets, seen = np.flatnonzero(rows.within(form.is_count) & ~implied), set()
    for at in budgets[np.argsort(-rows.const[budgets], kind="stable")] if 1 < len(budgets) <= MOST_LIMITS else ():
        row = rows[[at]].merged()
        implied[at] = (key := row.cols.tobytes() + row.vals.tobytes()) in seen
        seen.add(key)
    if not implied.any():
        return form
    form = replace(form, inequalities=rows[np.flatnonzero(~implied)])
    return _tidied(noted(form, int(implied.sum()), "inequalities that cannot bind were dropped"))


def _without_bounds_beyond_balls(form: NormalForm) -> NormalForm:
    reach = np.full(form.size, np.inf)
    for ball in balls(form):
        reach[ball.index] = np.minimum(reach[ball.index], 1 / ball.scale)
    reach[form.discrete] = np.inf
    low, high = (np.isfinite(end) & (FAR_FROM_BINDING * end > reach) for end in (-form.lower, form.upper))
    if not (count := int(low.sum() + high.sum())):
        return form
    form = replace(form, lower=np.where(low, -np.inf, form.lower), upper=np.where(high, np.inf, form.upper))
    return noted(form, count, "bounds that a ball implies were dropped")


def limits(form: NormalForm) -> list[Limit]:
    """The constraints that hold a convex function that is not linear below a positive constant."""
    outputs = form.mask(np.concatenate([NO_INDEX, *(each.output for each in form.epigraphs)]))
    rows = form.inequalities
    found = [("atom", at) for at, each in enumerate(form.epigraphs) if np.isfinite(form.upper[each.output]).any()]
    found += [("row", at) for at in np.flatnonzero(rows.within(outputs) & (rows.const < 0)).tolist()]
    if len(found) + len(form.quadratics) > MOST_LIMITS:
        return []
    return found + [
        ("quadratic", at) for at, row in enumerate(form.quadratics) if row.function.constant < 0 and row.convex
    ]


def usage(form: NormalForm, limit: Limit, point: Array) -> float:
    """The share of a limit that a completed point takes up; above 1 if it breaks it."""
    kind, at = limit
    if kind == "quadratic":
        function = form.quadratics[at].function
        return float(np.sqrt(max(0.0, 1 - function.at(point) / function.constant)))
    if kind == "row":
        row = form.inequalities[[at]]
        return float(1 - row.at(point)[0] / row.const[0])
    output = form.epigraphs[at].output
    return float((point[output] / form.upper[output]).max()) if (form.upper[output] > 0).all() else np.inf


def out_of_reach(form: NormalForm) -> list[Limit]:
    """The limits that are far from binding at a point of the size that the data suggest."""
    sizes = typical_sizes(form) / np.sqrt(form.own)
    return far_from_binding(form, form.completed(np.clip(sizes, form.lower, form.upper)), FAR_AT_A_GUESS)


def far_from_binding(form: NormalForm, point: Array, most: float = FAR_FROM_BINDING) -> list[Limit]:
    usages = {limit: usage(form, limit, point) for limit in limits(form)}
    for share in (most, FAR_FOR_A_SOLE_LIMIT):
        if not (far := [limit for limit, used in usages.items() if used <= share]):
            return []
        lower, upper = derived_box(without(form, far))
        endless = np.isinf(upper - lower)
        if not form.objective.convex and endless[form.objective.index].any():
            continue
        if share == FAR_FOR_A_SOLE_LIMIT or not (form.objective.is_linear and endless[form.links.variable].any()):
            return far
    return []


def without(form: NormalForm, aside: Collection[Limit]) -> NormalForm:
    """The form, with the same unknowns, but not these limits."""
    if not aside:
        return form
    upper = form.upper.copy()
    for kind, at in aside:
        if kind == "atom":
            upper[form.epigraphs[at].output] = np.inf
    rows = [at for at in range(len(form.inequalities)) if ("row", at) not in aside]
    quadratics = tuple(row for at, row in enumerate(form.quadratics) if ("quadratic", at) not in aside)
    return _tidied(replace(form, upper=upper, inequalities=form.inequalities[rows], quadratics=quadratics))


def _tidied(form: NormalForm) -> NormalForm:
    """Without the atoms and the counts that nothing uses any more."""
    used = (appearances(form) > 0) | form.mask(form.inequalities.variables) | np.isfinite(form.upper)
    idle = [each for each in form.epigraphs if not used[each.output].any()]
    if not idle:
        return indicators.settle(form)
    gone = form.mask(np.concatenate([each.output for each in idle]))
    kept = tuple(each for each in form.epigraphs if each not in idle)
    return _tidied(
        replace(form, lower=np.where(gone, 0.0, form.lower), upper=np.where(gone, 0.0, form.upper), epigraphs=kept)
    )
