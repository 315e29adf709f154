"""The exact mixed-integer model: for a file, or for a solver that the user names."""

from dataclasses import replace

import numpy as np

from spdsl.backends import mixed_integer
from spdsl.base.arrays import Array
from spdsl.base.errors import ModelError
from spdsl.conic.duality import Bound
from spdsl.conic.mixed import MixedProgram
from spdsl.heuristics.polish import settle
from spdsl.passes.form import Box, NormalForm
from spdsl.relaxations import tightening
from spdsl.relaxations.context import Context
from spdsl.solve import mixed_form
from spdsl.solve.run import DIVE_EFFORT, Run

IMPROVING_EFFORT = 0.15  # for each heuristic: little beside the start of the solver's own process
GAP_SHARE = 0.5  # of the gap, for the solver; the rest allows for its point being made exact
TOLERANCE = 1e-6  # of a solver's bound: it must not be rounded up to the next possible value for less than this


def applies(run: Run) -> bool:
    """A model with no choice to make goes to such a solver as a conic form, if it gives a dual point."""
    solver = run.options.solver
    return (
        solver in mixed_integer.SOLVERS
        and run.options.can_hand_over
        and (solver == "scip" or len(run.state.form.choices) > 0)
    )


def exact_model(run: Run, quadratic: bool, refusal: str) -> MixedProgram:
    """It keeps every point that is as good as the run's best. A point is looked for if the bounds need one."""
    form = run.state.form
    if reason := mixed_form.obstacle(form, quadratic):
        hint = None if form.ranks else "an .mps file can hold any quadratic, and SCIP can solve it"
        raise ModelError(f"{refusal}: {reason}", hint=hint)
    box = _box(run)
    if len(mixed_form.unbounded_entries(form, box)) and run.state.best is None:
        find_point(run)
        box = _box(run)
    if len(lacking := mixed_form.unbounded_entries(form, box)):
        raise ModelError(
            f"{refusal}: it needs a bound on {_source(form, int(lacking[0]))}, and none can be derived",
            hint="spdsl invents no big-M; state limits that you know to hold, as in -10 <= x <= 10",
        )
    return mixed_form.exact_program(form, box, quadratic)


def find_point(run: Run) -> None:
    run.first_points()
    if run.state.best is None and len(run.state.form.choices):
        run.schedule.follow(run.plugins.general_heuristic.dive(run.state), DIVE_EFFORT)


def _box(run: Run) -> Box:
    form, state = run.state.form, run.state
    context = Context(run.plugins.survey, replace(run.plugins.request, best=state.best, cutoff=state.cutoff).ceiling)
    if not len(mixed_form.unbounded_entries(form, context.box)):
        return context.box
    return replace(context, proven=tightening.proven_box(form, tightening.find_proof(context, state.deadline)[0])).box


def _source(form: NormalForm, unknown: int) -> str:
    """The model's variables that a linked unknown is made of."""
    slacks, floors = form.slack_floors
    rows = floors[np.flatnonzero(slacks == unknown)] if unknown >= form.own and unknown in slacks else None
    used = (rows or form.links.entries[np.flatnonzero(form.links.variable == unknown)]).variables
    names = ", ".join(name for name, index in form.layout.items() if np.isin(index, used).any())
    return names if unknown < form.own else f"an expression in {names}" if names else "an expression under card"


def solve(run: Run) -> bool:
    """Returns whether the solver took the model. One that comes through PICOS may serve in the search instead."""
    state, name = run.state, str(run.options.solver)
    solver, form, refusal = mixed_integer.SOLVERS[name], state.form, f"{name} cannot take this model"
    run.signs()
    if state.done:
        return True
    try:
        if not mixed_form.obstacle(form, solver.quadratic):
            find_point(run)
            is_quick = solver.punctual and run.plugins.survey.entries < mixed_integer.SMALL
            for heuristic in () if is_quick else run.plugins.heuristics:
                run.schedule.follow(heuristic.improve(state), IMPROVING_EFFORT)
        if state.ray:
            return True
        program = exact_model(run, solver.quadratic, refusal)
        if reason := solver.refusal(program):
            raise ModelError(f"{refusal}: {reason}", hint="leave out --solver, or try another")
    except ModelError as error:
        if name not in mixed_integer.THROUGH_PICOS:
            raise
        state.notes.append(f"{error.message}; so spdsl searched, and gave it only relaxations")
        return False
    start = mixed_form.start_for(form, program, state.best.point) if state.best else None
    unit, deadline = form.report.unit, state.deadline
    raw = mixed_integer.solve(solver, program, start, state.value * unit, GAP_SHARE * state.allowed_gap, deadline)
    state.nodes += raw.nodes
    if raw.point is not None:
        _check(run, raw.point[: form.size])
    bound = np.inf if raw.claim == "infeasible" else raw.bound / unit
    if state.lattice and np.isfinite(bound):
        bound -= TOLERANCE * max(abs(bound), state.lattice.step)
    if bound > -np.inf and state.raise_bound(Bound(bound, certified=False)):
        run.schedule.prover, run.trusted_solver = None, name
    elif raw.claim == "failed":
        state.notes.append(f"{name} ended with: {raw.message}")
    if raw.claim in ("solved", "infeasible") and not state.done:
        state.notes.append(f"{name} finished, but its answer holds only to its own tolerances, which leaves this gap")
    if raw.claim == "stopped":
        deadline.at = 0.0  # it was asked to stop a little early
    return True


def _check(run: Run, point: Array) -> None:
    """A solver's whole numbers and zeros are only nearly so. They are made exact, and the rest is solved for again."""
    state, form, refits = run.state, run.state.form, run.plugins.refits
    nearest = np.where(point - form.lower < form.upper - point, form.lower, form.upper)
    point = np.where(form.two_valued, nearest, np.where(form.integer, point.round(), point))
    box = form.with_choices(np.where(form.discrete, point, form.lower), np.where(form.discrete, point, form.upper))
    if (box[0] <= box[1]).all():
        state.keep(settle(state, form, point, box, refits.units))
        run.schedule.absorb(refits.solve(box, np.clip(point, *box)).step)
