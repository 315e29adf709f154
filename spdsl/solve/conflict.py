"""For an infeasible model, a small set of constraints that cannot hold together."""

from collections.abc import Callable
from dataclasses import replace

from spdsl.base.clock import Deadline
from spdsl.base.errors import SpdslError
from spdsl.solve.problem import Problem

MOST_CONSTRAINTS = 40  # each costs a solve
SECONDS = 2.0  # it is only a hint, so it must not hold up the answer


def conflict_note(problem: Problem, deadline: Deadline, infeasible: Callable[[Problem, float], bool]) -> list[str]:
    """Leave out each constraint in turn, and keep it out if the rest are still proven infeasible."""
    model, deadline = problem.model, Deadline.after(min(SECONDS, deadline.remaining / 2))
    labels = [each.label for each in model.constraints] + [each.label for each in model.disjunctions]
    needed = list(dict.fromkeys(labels))
    if len(needed) > MOST_CONSTRAINTS:
        return []
    objective = model.objective if model.objective_constrains else None
    for label in [label for label in reversed(needed) if not label.endswith(" nonneg")] + [
        label for label in needed if label.endswith(" nonneg")
    ]:
        if deadline.passed:
            break
        rest = set(needed) - {label}
        constraints = [each for each in model.constraints if each.label in rest]
        disjunctions = [each for each in model.disjunctions if each.label in rest]
        smaller = replace(model, objective=objective, constraints=constraints, disjunctions=disjunctions)
        try:
            if infeasible(Problem(problem.template, smaller), deadline.remaining + 1e-3):
                needed.remove(label)
        except SpdslError:
            continue
    needed += ["the objective's domain"] if objective else []
    return (
        [f"these cannot hold together: {'; '.join(needed)}" if len(needed) > 1 else f"this cannot hold: {needed[0]}"]
        if needed
        else []
    )
