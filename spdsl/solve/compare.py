"""Every relaxation on one model."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from spdsl.backends import choice, dense_backend
from spdsl.base.errors import SpdslError, WorkerLostError
from spdsl.base.parallel import spread
from spdsl.relaxations import table
from spdsl.relaxations.context import Context, Survey
from spdsl.relaxations.contract import Relaxation
from spdsl.solve import strategy
from spdsl.solve.answer import Answer
from spdsl.solve.options import Options
from spdsl.solve.problem import Problem
from spdsl.structures.contract import Decline, Memory
from spdsl.structures.table import Matches

SHORT_WAIT = 6.0  # seconds; estimates are too rough to decline anything quicker
QUICK_TO_BUILD = 2.5e6  # coefficients
TRIES = 2  # a large semidefinite program is often solved again, rescaled
LAZY_SHARE = 1 / 3  # of the whole form's time, which a working set of its cones takes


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
    names = list(dict.fromkeys(names))
    rows: dict[str, Answer | Declined] = {}

    def listed(why_missing: str) -> list[Answer | Declined]:
        return sorted((rows.get(name) or Declined(name, why_missing) for name in names), key=_looseness)

    try:
        with closing(spread(_row, (problem, options), names, jobs, scheduler)) as found:
            for name, row in found:
                rows[name] = row
                if isinstance(row, Answer) and row.interrupted:
                    break
    except KeyboardInterrupt:
        pass
    except WorkerLostError as error:
        error.finished = listed("the workers were lost before it was solved")
        raise
    return listed("interrupted before it was solved")


def _row(shared: tuple[Problem, Options], name: str) -> tuple[str, Answer | Declined]:
    problem, options = shared
    for module in ("scipy.linalg", "scipy.sparse"):  # or the first row's time would be mostly their loading
        import_module(module)
    memory: Memory = {}
    context = Context(Survey(Matches(problem.prepared("centred"), memory)))
    try:
        found = table.relax(name, context)
        if isinstance(found, Decline):
            return name, Declined(name, found.reason)
        if options.solver == "native" and not context.survey.matches.engine(name):
            return name, Declined(name, "it has no native engine for this model")
        if (seconds := _seconds(found, context, options)) > max(options.time_limit, SHORT_WAIT):
            return name, Declined(name, f"it would take about {seconds:,.0f} s, past the time limit")
        if reason := found.futile():
            return name, Declined(name, reason)
        answer = strategy.solve(problem, replace(options, relax=name), memory)
    except SpdslError as error:
        return name, Declined(name, error.message)
    answer.relaxation, answer.cone = name, answer.cone or found.cone
    return name, answer


def _seconds(found: Relaxation, context: Context, options: Options) -> float:
    """An estimate. One that would rule the recipe out is made again from the conic form, if that is quick to build."""
    rough = table.estimated_seconds(found, context, options.solver)
    if rough <= max(options.time_limit, SHORT_WAIT) or found.entries > QUICK_TO_BUILD:
        return rough
    if (program := found.program).lazy_rows[program.cones.linear :].any():
        return rough * LAZY_SHARE
    is_dense = choice.preference(program)[0][0] == "dense"
    return min(rough, TRIES * dense_backend.seconds(program)) if is_dense else rough


def _looseness(row: Answer | Declined) -> tuple[bool, float]:
    if isinstance(row, Declined):
        return True, 0.0
    if row.relaxation_bound is None:
        return False, -np.inf if row.status == "infeasible" else np.inf
    return False, row.relaxation_bound * (1 if row.sense == "maximize" else -1)
