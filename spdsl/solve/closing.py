"""Plain `solve`. Searches and relaxations take turns by counted effort, so whichever is quickest ends the run."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from spdsl.backends import choice
from spdsl.base.errors import LimitError, ModelError
from spdsl.conic.duality import Bound
from spdsl.engines.steps import Search, Step
from spdsl.passes.box import least_objective
from spdsl.relaxations import table
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Decline
from spdsl.relaxations.lifting import lifted_unknowns
from spdsl.relaxations.sphere import Sphere
from spdsl.solve import structured
from spdsl.solve.branching import BranchAndBound
from spdsl.solve.relaxed import RECOVERY_EFFORT, general_points, more_points, rebuilt
from spdsl.solve.run import Run

STRONG_NODES = 25  # the most unknowns at which nodes can afford `strong`
SHOR_NODES = 120
FIRST_LOOK = 0.3  # the effort that an engine has before the searches go on


@dataclass(eq=False)
class _Turn:
    search: Search
    share: float = 1.0  # of the effort, relative to the others
    spent: float = 0.0


def close_the_gap(run: Run, hints: tuple[np.ndarray, ...]) -> None:
    form, options, tracker = run.form, run.options, run.tracker
    if options.solver == choice.NATIVE and not structured.applies(run):
        raise ModelError("no native engine applies to this model", hint="leave out --solver, and spdsl will choose")
    warm = bool(hints) and options.heuristics and structured.is_exact(run)
    for hint in hints if options.heuristics else ():
        run.drain(structured.round(run, hint, warm) if warm else run.heuristics.round(hint), RECOVERY_EFFORT)
    if structured.applies(run):
        run.solver = choice.NATIVE  # until a solver that was named gives a bound
    if form.objective.is_linear or form.objective.matrix is None:
        tracker.raise_bound(Bound(least_objective(form, (form.lower, form.upper)), True))
    run.drain(structured.first_points(run) if options.heuristics and not (warm and tracker.best) else iter(()))
    if options.conic_solver:  # a solver that was asked for by name has its say first
        with suppress(ModelError):
            first = table.choose("auto", Context(run.structures), options.solver, options.time_limit / 10)
            run.drain(_relaxed(run, first.name, wait=False))
    main, looser, spare = structured.searches(run)
    proofs = [_Turn(search, spent=1e-6) for search in main]
    turns = [_Turn(search, 0.3, spent=0.1) for search in spare] + proofs
    turns += [_Turn(search, spent=1e-6) for search in looser]
    turns += [_Turn(structured.first_points(run, afresh=True), spent=0.05)] * warm
    turns += [
        _Turn(_relaxed(run, name, wait=delay > 0, native_only=True), spent=delay)
        for name, delay in structured.recipes(run)
    ]
    general = _general(run) if options.solver != choice.NATIVE else []
    if structured.is_exact(run) and main:
        _take_turns(run, turns, until=proofs)
        turns = []
    _take_turns(run, turns + [replace(turn, spent=turn.spent + 0.01 * bool(main)) for turn in general])
    if not tracker.done:
        structured.last_bound(run)


def _take_turns(run: Run, turns: list[_Turn], until: list[_Turn] | None = None) -> None:
    """Step whichever search has had the least of its share. With `until`, stop when one of those has ended."""
    turns = list(turns)
    while turns and not run.stopped:
        turn = min(turns, key=lambda each: each.spent / each.share)
        try:
            step = next(turn.search, None)
        except LimitError as error:
            run.tracker.notes.append(error.message)
            step = None
        if step is not None:
            turn.spent += step.effort + step.wait
            run.absorb(step)
        elif until and turn in until:
            return
        else:
            turns.remove(turn)


def _relaxed(run: Run, name: str, wait: bool = True, native_only: bool = False) -> Search:
    """One relaxation, solved once the other searches have had as much effort as it is likely to take."""
    found = table.relax(name, Context(run.structures))
    if isinstance(found, Decline) or (native_only and not (found.engine and run.options.conic_solver is None)):
        return
    seconds = table.estimated_seconds(found, run.options.solver)
    yield Step(wait=seconds * wait)
    if seconds > max(2 * run.deadline.remaining, 0.05) or seconds > run.options.effort - run.effort:
        return
    context = Context(run.structures) if found.engine else run.context()
    found = rebuilt(found, context, "sdp")
    for effort in (FIRST_LOOK, np.inf) if native_only else (np.inf,):
        share = 0.5 if len(run.form.choices) else 0.9
        outcome = run.solve_relaxation(found, context, run.deadline.share(share), effort=effort)
        yield Step(effort=seconds, wait=0.0 if outcome.converged else 10 * FIRST_LOOK * (effort < np.inf))
        if outcome.converged:
            break
    if run.options.heuristics and not (structured.is_exact(run) and found.engine):
        for relaxed in outcome.hints.relaxed:
            yield from run.heuristics.round(relaxed)


def _general(run: Run) -> list[_Turn]:
    """The turns that suit any model."""
    form, side = run.form, len(lifted_unknowns(run.form))
    if form.ranks and form.objective.convex:
        nodes, others = ["nuclear"], ["strong"]
    elif form.convex_apart_from_choices:
        nodes, others = ["perspective", "l1"], ["shor"]
    elif side <= STRONG_NODES:
        nodes, others = ["strong"], []
    elif side <= SHOR_NODES:
        nodes, others = ["shor"], ["strong"]
    else:
        nodes, others = ["l1", "dd"], ["shor"]
    turns = [_Turn(_tree(run, nodes, side)), _Turn(chain.from_iterable(more_points(run)), 0.3, spent=0.01)]
    return turns + [_Turn(_relaxed(run, name), 0.2, spent=0.005) for name in others]


def _tree(run: Run, recipes: list[str], side: int) -> Search:
    """Branch and bound, on the first of the recipes that applies and is affordable."""
    form, options = run.form, run.options
    yield from _limited(general_points(run), 0.02)
    if isinstance(sphere := run.structures.sphere, Sphere) and side > STRONG_NODES and len(form.choices):
        yield from BranchAndBound(sphere, run.heuristics, None, options.heuristics).search()
        return
    for name in recipes:
        found = table.relax(name, Context(run.structures))
        if isinstance(found, Decline) or found.conic_seconds > max(min(run.deadline.remaining, options.effort), 1.0):
            continue
        if options.conic_solver and choice.named(options.conic_solver).refusal(found.program) and name != recipes[-1]:
            continue
        run.solver = run.solver if structured.is_exact(run) else None
        yield from _relaxed(run, name, wait=False)
        if len(form.choices):
            found = rebuilt(found, run.context(), "sdp")
            yield from BranchAndBound(found, run.heuristics, options.conic_solver, options.heuristics).search()
            if not run.tracker.done and not form.convex_apart_from_choices:
                run.tracker.notes.append("the model is not convex even on a fixed support, so the search leaves a gap")
        return


def _limited(search: Search, effort: float) -> Search:
    for step in search:
        yield step
        if (effort := effort - step.effort) < 0:
            return
