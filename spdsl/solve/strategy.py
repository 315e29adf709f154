"""What `solve` does. Searches and relaxations take turns by counted effort, so whichever is quickest ends the run."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from spdsl.backends import choice
from spdsl.base.errors import LimitError, ModelError
from spdsl.base.threads import one_thread
from spdsl.conic.cones import CONE_ORDER
from spdsl.conic.duality import Bound
from spdsl.engines.steps import Search, Step
from spdsl.model.bind import BoundModel
from spdsl.passes.box import least_objective
from spdsl.passes.form import NormalForm
from spdsl.relaxations import table
from spdsl.relaxations.context import Context, Structures
from spdsl.relaxations.contract import Decline, Relaxation
from spdsl.relaxations.lifting import lifted_unknowns
from spdsl.relaxations.sphere import Sphere
from spdsl.solve import structured
from spdsl.solve.answer import Answer
from spdsl.solve.branching import BranchAndBound
from spdsl.solve.conflict import conflict_note
from spdsl.solve.options import Options
from spdsl.solve.run import Run

RECOVERY_EFFORT = 0.25  # for each heuristic that `--relax` runs
TINY, LARGE = 150, 2e6  # coefficients; BLAS uses no threads on the first, and gains from them on the second
STRONG_NODES = 25  # the most unknowns at which nodes can afford `strong`
SHOR_NODES = 120


def solve(
    model: BoundModel,
    form: NormalForm,
    options: Options,
    structures: Structures | None = None,
    hints: tuple[np.ndarray, ...] = (),
) -> Answer:
    """`hints` are points of a neighbouring model, tried before anything else."""
    run = Run(model, form, options, structures)
    try:
        # Whatever overflows is refused by the checks on points and bounds.
        with np.errstate(all="ignore"), one_thread(TINY < run.structures.entries < LARGE):
            run.tracker.raise_bound(Bound(np.inf if form.contradictory else -np.inf))
            if options.relax or not (len(form.choices) or form.ranks or not form.convex_apart_from_choices):
                _one_relaxation(run, options.relax or "convex")
            else:
                _close_the_gap(run, hints)
            if run.tracker.status == "infeasible" and options.effort == np.inf:
                run.tracker.notes += conflict_note(model, run.deadline, _is_infeasible)
    except KeyboardInterrupt:
        run.interrupted = True
    return run.answer()


def _is_infeasible(model: BoundModel, form: NormalForm, seconds: float) -> bool:
    answer = solve(model, form, Options(time_limit=seconds, effort=0.3))
    if answer.interrupted:
        raise KeyboardInterrupt
    return answer.status == "infeasible"


def _first_points(run: Run) -> Search:
    if run.options.heuristics:
        yield from structured.first_points(run)
        yield from _general_points(run)


def _general_points(run: Run) -> Search:
    form = run.form
    served = run.tracker.best and (not form.objective.convex or run.structures.entries > LARGE / 100)
    if not run.options.heuristics or structured.is_exact(run) or served:
        return
    yield from run.heuristics.pursue() if len(form.links) else run.heuristics.round(np.zeros(form.size))


def _more_points(run: Run) -> Iterator[Search]:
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
            relaxation = _rebuilt(relaxation, context, within)
    return relaxation, context, within


def _one_relaxation(run: Run, name: str) -> None:
    form = run.form
    relaxation, context, within = prepare(run, name)
    if run.tracker.unbounded or form.contradictory:
        return
    outcome = run.solve_relaxation(relaxation, context, run.deadline.share(0.9), within)
    if outcome.bound.value == -np.inf or form.objective.convex:
        run.tracker.raise_bound(Bound(least_objective(form, (form.lower, form.upper))))
    if (
        outcome.solver == choice.NATIVE
        and run.tracker.best
        and run.structures.entries > LARGE / 100
        and form.objective.convex
    ):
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
    for search in _more_points(run) if relaxation.name != "convex" else ():
        run.drain(search, RECOVERY_EFFORT)


def _dive(run: Run) -> Search:
    """Branch until there is a point. Nothing else that the branching learns is used."""
    plain = Relaxation([], lambda: run.refitter.program, 0.0)
    for step in BranchAndBound(plain, run.heuristics, None, rounding=False).search():
        yield Step(effort=step.effort)
        if run.tracker.best:
            return


def _rebuilt(relaxation: Relaxation, context: Context, within: str) -> Relaxation:
    found = table.relax(relaxation.name, context, within)
    return relaxation if isinstance(found, Decline) else found


@dataclass(eq=False)
class _Turn:
    search: Search
    share: float = 1.0  # of the effort, relative to the others
    spent: float = 0.0


def _close_the_gap(run: Run, hints: tuple[np.ndarray, ...]) -> None:
    form, options, tracker = run.form, run.options, run.tracker
    if options.solver == choice.NATIVE and not structured.applies(run):
        raise ModelError("no native engine applies to this model", hint="leave out --solver, and spdsl will choose")
    warm = bool(hints) and options.heuristics and structured.is_exact(run)
    for hint in hints if options.heuristics else ():
        run.drain(structured.round(run, hint, warm) if warm else run.heuristics.round(hint), RECOVERY_EFFORT)
    if structured.applies(run):
        run.solver = choice.NATIVE if options.conic_solver is None else None
    if form.objective.is_linear or form.objective.matrix is None:
        tracker.raise_bound(Bound(least_objective(form, (form.lower, form.upper))))
    run.drain(structured.first_points(run) if options.heuristics and not (warm and tracker.best) else iter(()))
    if options.conic_solver:  # a solver that was asked for by name has its say first
        with suppress(ModelError):
            run.drain(
                _relaxed(
                    run,
                    table.choose("auto", Context(run.structures), options.solver, options.time_limit / 10).name,
                    wait=False,
                )
            )
    main, spare = structured.searches(run)
    proofs = [_Turn(search, spent=1e-6) for search in main]
    turns = [_Turn(search, 0.3, spent=0.1) for search in spare] + proofs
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
    found = _rebuilt(found, context, "sdp")
    outcome = run.solve_relaxation(found, context, run.deadline.share(0.5 if len(run.form.choices) else 0.9))
    yield Step(effort=seconds)
    for relaxed in (
        outcome.hints.relaxed if run.options.heuristics and not (structured.is_exact(run) and found.engine) else ()
    ):
        yield from run.heuristics.round(relaxed)


def _general(run: Run) -> list[_Turn]:
    """The turns that suit any model."""
    form, side = run.form, len(lifted_unknowns(run.form))
    if form.ranks and form.objective.convex:
        nodes, others = ["nuclear"], ["strong"]
    elif form.convex_apart_from_choices:
        nodes, others = ["perspective", "l1"], ["shor"]
    else:
        nodes, others = (
            (["strong"], [])
            if side <= STRONG_NODES
            else (["shor"], ["strong"])
            if side <= SHOR_NODES
            else (["l1", "dd"], ["shor"])
        )

    def tree() -> Search:
        yield from _limited(_general_points(run), 0.02)
        if isinstance(sphere := run.structures.sphere, Sphere) and side > STRONG_NODES and len(form.choices):
            yield from BranchAndBound(sphere, run.heuristics, None, run.options.heuristics).search()
            return
        for name in nodes:
            found = table.relax(name, Context(run.structures))
            if not isinstance(found, Decline) and found.conic_seconds <= max(
                min(run.deadline.remaining, run.options.effort), 1.0
            ):
                run.solver = run.options.conic_solver or (run.solver if structured.is_exact(run) else None)
                yield from _relaxed(run, name, wait=False)
                if len(form.choices):
                    found = _rebuilt(found, run.context(), "sdp")
                    yield from BranchAndBound(
                        found, run.heuristics, run.options.conic_solver, run.options.heuristics
                    ).search()
                    if not run.tracker.done and not form.convex_apart_from_choices:
                        run.tracker.notes.append(
                            "the model is not convex even on a fixed support, so the search leaves a gap"
                        )
                return

    turns = [_Turn(tree()), _Turn(chain.from_iterable(_more_points(run)), 0.3, spent=0.01)]
    return turns + [_Turn(_relaxed(run, name), 0.2, spent=0.005) for name in others]


def _limited(search: Search, effort: float) -> Search:
    for step in search:
        yield step
        if (effort := effort - step.effort) < 0:
            return
