"""A solve from start to end: the run, and the answer that is read off it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from time import perf_counter

import numpy as np

from spdsl.base.clock import Deadline, TimeIsUp
from spdsl.base.errors import DataError
from spdsl.base.threads import one_thread
from spdsl.model.bind import BoundModel
from spdsl.model.values import Point
from spdsl.passes.box import certified_as_given
from spdsl.passes.separation import is_never_attained
from spdsl.search.node import Certificate, records
from spdsl.search.ranking import Ranking
from spdsl.search.state import Incumbent
from spdsl.search.subtrees import packed
from spdsl.search.tree import Tree
from spdsl.solve import exact
from spdsl.solve.answer import Alternative, Answer, support_of
from spdsl.solve.conflict import conflict_note
from spdsl.solve.crew import Crew
from spdsl.solve.options import Options
from spdsl.solve.problem import Problem
from spdsl.solve.run import Run
from spdsl.structures.contract import Memory

SMALL, LARGE = 150, 2e6  # coefficients; BLAS uses no threads on the first, and gains from them on the second
CONFLICT_EFFORT = 0.3  # for each smaller model that is tried in looking for a conflict
CHECKPOINT_SECONDS = 2.0  # at least, between two
CHECKPOINT_SHARE = 0.05  # of the time, at most


def solve(problem: Problem, options: Options, memory: Memory | None = None, starts: Sequence[Point] = ()) -> Answer:
    """`memory` and `starts` come from a neighbouring model."""
    started, deadline, run, interrupted = perf_counter(), Deadline.after(options.time_limit), None, False
    if options.resume:  # nothing cuts this short, since the answer may be saved over the search that it came from
        with np.errstate(all="ignore"):
            (run := Run(problem, options, deadline, memory)).resume(options.resume)
    try:
        # Whatever overflows is refused by the checks on points and bounds.
        with np.errstate(all="ignore"), deadline.in_force(), ExitStack() as stack:
            run = run or Run(problem, options, deadline, memory)
            if options.is_parallel:
                run.watchers.append(stack.enter_context(Crew(run)).look)
            if options.checkpoint:
                run.watchers.append(_Checkpoints(run, options.checkpoint, started).look)
            with one_thread(SMALL < run.plugins.survey.entries < LARGE):
                run.start_from(starts)
                if not (exact.applies(run) and exact.solve(run)):
                    run.one_relaxation(options.relax) if options.relax else run.close_the_gap()
                if run.state.status == "infeasible" and options.effort == np.inf:
                    run.state.notes += conflict_note(problem, deadline, _is_infeasible)
    except KeyboardInterrupt:
        interrupted = True
    except TimeIsUp:
        deadline.at = 0.0
    with np.errstate(all="ignore"):
        answer = _answer(run) if run else Answer("unknown", problem.model.sense)
    answer.labels, answer.interrupted, answer.allowed_gap = problem.model.labels, interrupted, options.gap
    answer.seconds_left = 0.0 if interrupted else deadline.remaining
    if interrupted or (deadline.passed and answer.status in ("feasible", "unknown")):
        answer.notes.append(
            f"{'interrupted' if interrupted else 'the time limit was reached'}; this is the best so far"
        )
    answer.notes, answer.seconds = list(dict.fromkeys([*problem.model.notes, *answer.notes])), perf_counter() - started
    return answer


class _Checkpoints:
    def __init__(self, run: Run, save: Callable[[Answer], None], started: float) -> None:
        self.run, self.save, self.started, self.due = run, save, started, started + CHECKPOINT_SECONDS

    def look(self) -> None:
        if (now := perf_counter()) < self.due or self.run.state.stopped:
            return
        answer = _answer(self.run)
        answer.allowed_gap, answer.seconds = self.run.options.gap, now - self.started
        answer.notes.append("the search was still running; this is the best so far")
        try:
            self.save(answer)
        except DataError as error:  # a full disk must not cost the search
            self.run.state.notes.append(f"the search could not be saved as it went: {error.message}")
        self.due = now + max(CHECKPOINT_SECONDS, (perf_counter() - now) / CHECKPOINT_SHARE)


def _is_infeasible(problem: Problem, seconds: float) -> bool:
    answer = solve(problem, Options(time_limit=seconds, effort=CONFLICT_EFFORT))
    if answer.interrupted:
        raise KeyboardInterrupt
    return answer.status == "infeasible"


def _answer(run: Run) -> Answer:
    state, model, prover = run.state, run.problem.model, run.schedule.prover
    answer = Answer(state.status, model.sense, bound=state.reported_bound(), gap=state.gap(), nodes=state.nodes)
    answer.effort, answer.notes = state.effort, list(state.notes)
    answer.certificate = {"form": run.form_name, "relaxation": None, "tree": None, "ray": None, "top": run.options.top}
    if state.ray:
        answer.certificate["ray"] = {"start": state.ray.start.variables, "direction": state.ray.direction}
        limit = "a constraint" if state.form.objective.convex else "a limit on the unknowns, such as ||x||_2 <= 1"
        answer.notes.append(f"the objective improves without end; the model may lack {limit}")
    elif best := state.best:
        answer.objective, answer.max_violation = best.assessment.objective, best.assessment.violation
        first, *answer.alternatives = (as_listed(model, each) for each in state.kept)
        answer.variables, answer.support = first.variables, first.support
        if run.options.top > 1:
            _describe_list(run, answer)
        if is_never_attained(state.form, best.point):
            answer.notes.append(
                "the least loss is not attained: it falls for as long as some unknowns grow, as when classes can be "
                "separated, so their sizes mean nothing; a ridge, such as ||x||_2^2, gives it a least value"
            )
        if answer.gap == 0 and answer.bound != answer.objective:
            allowance = best.assessment.allowance
            answer.notes.append(
                f"the objective is zero to the rounding of the data, so a gap of {allowance:.1g} counts as none"
            )
    if prover and (answer.bound is not None or answer.status == "infeasible"):
        answer.certified = certified_as_given(state.form, state.trusted_bound(), state.best_value)
        answer.certificate["tree"] = _proof(run, prover, whole=prover.has_proof)
        answer.certificate["tree_left_out"] = not prover.has_proof
        if not prover.has_proof:
            answer.notes.append("the search's tree is too large to keep, so its bound cannot be rechecked")
    if run.trusted_solver:
        answer.certificate["tree_left_out"] = True
    # A subtree solver's bound stands still until it ends, so the tree with most work in it need not be the prover.
    answer.certificate["unfinished"] = [
        _proof(run, tree, whole=True)
        for tree in run.schedule.trees
        if not state.done and tree.root.children and tree.has_proof and tree.domains is run.plugins.domains
        if (tree.relaxator.searches or tree.relaxator.exact) and not (tree is prover and answer.certificate["tree"])
    ]
    _describe_relaxation(run, answer)
    answer.solver = run.trusted_solver or _credited(run) or answer.solver
    if run.options.relax is None and not run.trusted_solver:
        answer.notes += [note for structure in run.plugins.matches.found() for note in structure.notes()]
        if (
            answer.status == "feasible"
            and not state.form.convex_apart_from_choices
            and not state.deadline.passed
            and state.effort < state.effort_limit
        ):
            answer.notes.append("the model is not convex even on a fixed support, so the search leaves a gap")
    return answer


def as_listed(model: BoundModel, found: Incumbent) -> Alternative:
    variables = {name: np.asarray(found.variables[name]) for name in model.variables}
    support = {name: support_of(variables[name], model.labels[name]) for name in model.sparse_variables()}
    return Alternative(objective=found.assessment.objective, variables=variables, support=support)


def _describe_list(run: Run, answer: Answer) -> None:
    if not isinstance(state := run.state, Ranking):
        answer.notes.append("the model leaves no choice of support, so there are no runners-up")
    elif np.isfinite(state.unlisted.value) and answer.bound is not None:
        answer.unlisted_bound = state.form.report.to_model(min(state.unlisted.value, state.value))
    elif state.rival is None and answer.status == "optimal":
        answer.notes.append("every other support is infeasible, or no better than a listed one within it")


def _credited(run: Run) -> str | None:
    """A named solver, if it gave a bound; or else whatever gave the best."""
    named, prover = run.options.solver, run.schedule.prover
    if any(tree.relaxator.solver == named and tree.bound.value > -np.inf for tree in run.schedule.trees):
        return named
    return prover.relaxator.solver if prover else None


def _proof(run: Run, tree: Tree, whole: bool) -> Certificate:
    aside = next(each.aside for each in (run.plugins, *run.earlier) if each.domains is tree.domains)
    nodes = packed(tree.root) if whole else {"nodes": records(replace(tree.root, children=(), branch=None, fixed=None))}
    return {"by": tree.relaxator.name, "aside": aside, "headers": tree.headers(), **nodes}


def _describe_relaxation(run: Run, answer: Answer) -> None:
    """The one that was asked for; or else the tightest that was solved."""
    solved = [
        tree
        for tree in run.schedule.trees
        if tree.relaxator.recipe and tree.root_bound and tree.root_bound.certificate is not None
    ]
    tree = run.asked[1] if run.asked else max(solved, key=lambda each: each.root.bound.value, default=None)
    if tree is None or (root := tree.root_bound) is None or answer.certificate is None:
        return
    state, relaxator = run.state, tree.relaxator
    answer.relaxation, answer.solver = relaxator.recipe, relaxator.solver or None
    answer.cone, answer.size = relaxator.describe()
    if np.isfinite(root.bound.value) and not state.ray and tree.root.certificate is root.certificate:
        answer.relaxation_bound = state.form.report.to_model(min(root.bound.value, state.best_value))
        answer.certificate["relaxation"] = None if tree is run.schedule.prover else _proof(run, tree, whole=False)
    if not run.asked or (state.done and run.options.relax is None):
        return
    relaxation = run.asked[0]
    answer.notes += [*relaxation.notes, *root.notes]
    if root.ray is not None and not state.ray and relaxation.name != "convex":
        answer.notes.append("the relaxation is unbounded, which says nothing about the model")
    if relaxation.dropped:
        answer.notes.append(
            f"{relaxation.name} leaves out {', '.join(relaxation.dropped)}; its bound holds all the same"
        )
    if not root.converged:
        answer.solver_failed = root.bound.value == -np.inf and bool(root.failures) and not state.deadline.passed
        weaker = f"{relaxation.name} was not solved to full accuracy, so its bound may be weaker than it could be"
        answer.notes += [*root.failures, weaker]
