"""The structure of the sparsest solution in a ball, and its engine, which perspective and boolean share."""

from typing import Any

import numpy as np

from spdsl.base.arrays import largest
from spdsl.conic.duality import Bound
from spdsl.engines import min_card
from spdsl.engines.regression import stepwise
from spdsl.relaxations.context import Structures
from spdsl.relaxations.contract import Engine, Hints, Outcome, Request
from spdsl.relaxations.least_squares import MOST_DENSIFIED, is_count_under_equations
from spdsl.relaxations.sparsity import not_zero, side_constraints, sparsity


def ball_engine(found: Structures) -> Engine | None:
    """For `minimize card(x)` with `A x == b` in a ball, and nothing else."""
    form = found.form
    if not is_count_under_equations(form) or len(found.balls) != 1 or (ball := found.balls[0]).sphere:
        return None
    index, inside = ball.index, form.equalities.within(form.mask(ball.index))
    counts = sparsity(form, index)
    if (
        not counts.exact
        or counts.budget < len(index)
        or side_constraints(form, counts, inside, ball)
        or not not_zero(form, index).all()
    ):
        return None
    if counts.penalty == 0 or len(form.equalities) * len(index) > MOST_DENSIFIED:
        return None
    target = -form.equalities.const

    def to_form(count: float) -> Bound:
        return Bound(form.objective.constant + counts.penalty * count, True)

    def solve(request: Request) -> Outcome:
        system, matrix = found.equations, form.equalities.dense(index) / ball.scale
        if system is None:
            return Outcome("native", failures=["the equations are too badly scaled for the engine"])
        guess = system.point(system.fit(request.deadline).vector(len(system.index)))
        solved = min_card.solve(matrix, target, guess[index] * ball.scale, request.accuracy or 1e-7, request.deadline)
        if solved is None:
            return Outcome("native", failures=["the engine needs equations that are independent"])
        relaxed = np.zeros(form.size)
        relaxed[index] = solved.solution / ball.scale
        sizes = np.abs(relaxed[system.index]) * np.sqrt(system.problem.lengths)
        support = largest(sizes, min(len(target), int((sizes > 0.05 * sizes.max()).sum())))
        rounded = (
            []
            if np.isin(support, np.flatnonzero(guess[system.index])).all()
            else [stepwise(system.problem, support, request.deadline)]
        )
        hints = Hints([relaxed], [system.point(fit.vector(len(system.index))) for fit in rounded])
        converged = solved.error <= max(request.accuracy or 0.0, 1e-6)
        return Outcome("native", to_form(solved.bound), {"multipliers": solved.multipliers}, hints, converged)

    def recheck(certificate: dict[str, Any]) -> Bound:
        matrix = form.equalities.dense(index) / ball.scale
        return to_form(min_card.dual_bound(matrix, target, np.array(certificate["multipliers"], float)))

    return Engine(solve, recheck, 0.01 + 3e-7 * len(target) * len(index))
