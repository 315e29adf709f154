"""Every relaxation on one model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from spdsl.base.errors import SpdslError
from spdsl.base.parallel import spread
from spdsl.relaxations import table
from spdsl.relaxations.context import Context, Structures
from spdsl.relaxations.contract import Decline
from spdsl.solve import strategy
from spdsl.solve.answer import Answer
from spdsl.solve.options import Options
from spdsl.solve.problem import Problem


@dataclass(frozen=True, slots=True)
class Declined:
    relaxation: str
    declined: str

    def to_dict(self) -> dict[str, str]:
        return {"relaxation": self.relaxation, "declined": self.declined}


def compare(
    problem: Problem, names: Sequence[str], options: Options, jobs: int, scheduler: str | None
) -> list[Answer | Declined]:
    """Tightest first, and declined recipes last. Each has the whole time limit."""
    for name in names:
        table.check_name(name, also=())
    rows: dict[str, Answer | Declined] = {name: Declined(name, "interrupted before it was solved") for name in names}
    try:
        for name, row in spread(_row, (problem, options), list(rows), jobs, scheduler):
            rows[name] = row
            if isinstance(row, Answer) and row.interrupted:
                break
    except KeyboardInterrupt:
        pass
    return sorted(rows.values(), key=_looseness)


def _row(shared: tuple[Problem, Options], name: str) -> tuple[str, Answer | Declined]:
    problem, options = shared
    for module in ("scipy.linalg", "scipy.sparse"):  # or the first row's time would be mostly their loading
        import_module(module)
    structures = Structures(problem.form)
    try:
        found = table.relax(name, Context(structures))
        if isinstance(found, Decline):
            return name, Declined(name, found.reason)
        if options.solver == "native" and not found.engine:
            return name, Declined(name, "it has no native engine for this model")
        if (seconds := table.estimated_seconds(found, options.solver)) > 3 * max(options.time_limit, 2.0):
            return name, Declined(name, f"it would take about {seconds:,.0f} s, past the time limit")
        answer = strategy.solve(problem.model, problem.form, replace(options, relax=name), structures)
    except SpdslError as error:
        return name, Declined(name, error.message)
    answer.relaxation, answer.cone = name, answer.cone or found.cone
    return name, answer


def _looseness(row: Answer | Declined) -> tuple[bool, float]:
    if isinstance(row, Declined):
        return True, 0.0
    if row.relaxation_bound is None:
        return False, -np.inf if row.status == "infeasible" else np.inf
    return False, row.relaxation_bound * (1 if row.sense == "maximize" else -1)
