"""What `--relax` does: a first point, one relaxation, and the points that it suggests."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from spdsl.backends import choice
from spdsl.conic.cones import CONE_ORDER
from spdsl.conic.duality import Bound
from spdsl.engines.steps import Search, Step
from spdsl.passes.box import least_objective
from spdsl.relaxations import table
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Decline, Relaxation
from spdsl.solve import structured
from spdsl.solve.branching import BranchAndBound
from spdsl.solve.run import Run

RECOVERY_EFFORT = 0.25  # for each heuristic
LARGE = 2e4  # coefficients; from here the general heuristics cost many times an engine


def _first_points(run: Run) -> Search:
    if run.options.heuristics:
        yield from structured.first_points(run)
        yield from general_points(run)


def general_points(run: Run) -> Search:
    form = run.form
    served = run.tracker.best and (not form.objective.convex or run.structures.entries > LARGE)
    if not run.options.heuristics or structured.is_exact(run) or served:
        return
    yield from run.heuristics.pursue() if len(form.links) else run.heuristics.round(np.zeros(form.size))


def more_points(run: Run) -> Iterator[Search]:
    if run.options.heuristics and not structured.is_exact(run):
        yield run.heuristics.improve()
        if len(run.form.links) and run.form.convex_apart_from_choices:
            yield chain(run.heuristics.greedy(), run.heuristics.improve())


def prepare(run: Run, name: str, only_lower: bool = False) -> tuple[Relaxation, Context, str]:
    """What `--relax name` solves, with the bounds that a first point gives; and the cone that it is held to."""
    options, context, within = run.options, Context(run.structures), name if name in CONE_ORDER else "sdp"
    relaxation = table.choose(name, context, options.solver, options.time_limit / 2)
    if not only_lower:
        run.refuse_if_hopeless(relaxation)
    if relaxation.name != "convex" and (not only_lower or relaxation.needs_bounds):
        run.drain(_first_points(run), RECOVERY_EFFORT)
        if not relaxation.engine:
            context = run.context()
            relaxation = rebuilt(relaxation, context, within)
    return relaxation, context, within


def one_relaxation(run: Run, name: str) -> None:
    form = run.form
    relaxation, context, within = prepare(run, name)
    if run.tracker.unbounded or form.contradictory:
        return
    outcome = run.solve_relaxation(relaxation, context, run.deadline.share(0.9), within)
    if outcome.bound.value == -np.inf or form.objective.convex:
        run.tracker.raise_bound(Bound(least_objective(form, (form.lower, form.upper)), True))
    served = outcome.solver == choice.NATIVE and run.tracker.best
    if served and run.structures.entries > LARGE and form.objective.convex:
        return  # at this size the general heuristics would cost many times the engine, which has found a point
    if not (structured.is_exact(run) and outcome.hints.candidates):
        for relaxed in outcome.hints.relaxed:
            run.drain(
                structured.round(run, relaxed) if structured.is_exact(run) else run.heuristics.round(relaxed),
                RECOVERY_EFFORT,
            )
    if relaxation.name == "convex" and run.tracker.best is None and not run.stopped and not outcome.failures:
        run.refitter(np.zeros(0, dtype=bool))
    if run.tracker.best is None and len(form.choices):
        run.drain(_dive(run), 4 * RECOVERY_EFFORT)
    for search in more_points(run) if relaxation.name != "convex" else ():
        run.drain(search, RECOVERY_EFFORT)


def _dive(run: Run) -> Search:
    """Branch until there is a point. Nothing else that the branching learns is used."""
    plain = Relaxation([], lambda: run.refitter.program, 0.0)
    for step in BranchAndBound(plain, run.heuristics, None, rounding=False).search():
        yield Step(effort=step.effort)
        if run.tracker.best:
            return


def rebuilt(relaxation: Relaxation, context: Context, within: str) -> Relaxation:
    found = table.relax(relaxation.name, context, within)
    return relaxation if isinstance(found, Decline) else found
