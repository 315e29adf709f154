"""One solve: close the gap by the quickest means, or solve the one relaxation that is asked for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter

import numpy as np

from spdsl.backends import choice
from spdsl.base.clock import Deadline
from spdsl.base.errors import LimitError, ModelError
from spdsl.conic.cones import CONE_ORDER
from spdsl.model.values import Point
from spdsl.passes import slack
from spdsl.relaxations import table
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.relaxations.intervals import IntervalRelaxator
from spdsl.relaxations.relaxator import ConicRelaxator
from spdsl.search.contract import Relaxator
from spdsl.search.ranking import new_state
from spdsl.search.schedule import Schedule
from spdsl.search.state import Incumbent
from spdsl.search.tree import Tree
from spdsl.solve.options import Options, Paused, Progress
from spdsl.solve.plugins import Plugins
from spdsl.solve.problem import Problem
from spdsl.structures.contract import Memory

PROGRESS_SECONDS = 0.1  # between reports; often enough to look live
RECOVERY_EFFORT = 0.25  # for the heuristics before one relaxation, and twice that after it
DIVE_EFFORT = 1.0  # for branching until there is a point
LARGE = 2e4  # coefficients; from here the general heuristics cost many times an engine
QUICK_CONES = 5.0  # seconds: the conic form stands in for an engine that did not converge, if it is this quick
NAMED_SOLVER_SHARE = 0.1  # of the time limit, for its first relaxation; the search needs the rest
HOPELESS = 20  # times the time limit
BROKEN = 1 + 1e-7  # of a limit


class Run:
    def __init__(
        self, problem: Problem, options: Options, deadline: Deadline, memory: Memory | None = None, form_name: str = ""
    ) -> None:
        self.problem, self.options, self._shown = problem, options, perf_counter()
        searched = "presolved" if options.conic_solver else problem.searched
        if options.top > 1 and searched != "partial" and len(problem.form.choices):
            searched = "ranked"
        self.form_name = form_name or ("centred" if options.relax else searched)
        self.state = new_state(problem.judge(self.form_name), options.gap, options.top, deadline, options.effort)
        self.schedule = Schedule(self.state, self._look_around)
        self.plugins = Plugins(self.state, options, self.schedule.leader, memory)
        self.earlier: list[Plugins] = []
        self.asked: tuple[Relaxation, Tree] | None = None  # the relaxation that was asked for, or is the whole model
        self.trusted_solver: str | None = None  # a mixed-integer solver whose word the bound rests on
        self.watchers: list[Callable[[], None]] = []  # each is called between pieces of work
        self._broken: set[slack.Limit] = set()
        self._resumed: tuple[list[Tree], Callable[[], list[Tree]]] | None = None  # the first trees, and the general

    def start_from(self, points: Sequence[Point]) -> None:
        self.state.suggestions.extend(self.state.form.point_of(each) for each in points if self.options.heuristics)
        if self.options.start is not None:
            self._take_start(self.options.start)

    def resume(self, paused: Paused) -> None:
        state = self.state
        for point in paused.points:
            self._take_start(point)
        saved = {each["by"]: each for each in paused.trees if paused.form == self.form_name}
        aside = [(kind, at) for kind, at in next(iter(saved.values()))["aside"]] if saved else []
        plugins = Plugins(state, self.options, self.schedule.leader, aside=aside) if aside else self.plugins
        trees = plugins.trees()
        is_general = saved.keys() - {IntervalRelaxator.name, *(tree.relaxator.name for tree in trees)}
        general = plugins.recipe_trees() if is_general else []
        known = {name: each for name, each in saved.items() if list(map(tuple, each["aside"])) == aside}
        for tree in (*trees, *general):
            if tree.relaxator.name in known:
                tree.restore(known[tree.relaxator.name])
                self.schedule.credit(tree)
        if self.schedule.trees:
            self.plugins, self._resumed = plugins, (trees, general.copy if general else plugins.recipe_trees)
        elif saved.keys() != {IntervalRelaxator.name}:
            state.notes.append("the saved result has no search that this one can go on with, so it began again")
        state.overpruned = False

    def _take_start(self, variables: Point) -> None:
        state = self.state
        found, point = state.judge.assess(dict(variables)), state.form.point_of(variables)
        if found.feasible:
            state.keep(Incumbent(state.form.report.from_model(found.objective), point, dict(variables), found))
        else:
            if not self.plugins.suffices:
                self.schedule.follow(self.plugins.general_heuristic.choices.rounded(point), RECOVERY_EFFORT)
            fault = f"breaks the constraint {found.worst}" if found.worst else "has no finite objective"
            state.notes.append(f"the start {fault}, so it was {'repaired' if state.best else 'set aside'}")
        state.suggestions.extend(each.point for each in state.kept)

    def _look_around(self) -> bool:
        """Report progress; and say whether to begin again, as when a limit that was set aside is found to matter."""
        state, report = self.state, self.options.progress
        if report and perf_counter() - self._shown > PROGRESS_SECONDS:
            self._shown, objective = perf_counter(), state.best.assessment.objective if state.best else None
            report(Progress(objective, state.reported_bound(), state.gap(), state.nodes))
        for watcher in self.watchers:
            watcher()
        while state.rejected:
            point = state.form.completed(state.rejected.pop())
            self._broken |= {each for each in self.plugins.aside if not slack.usage(state.form, each, point) <= BROKEN}
        return bool(self._broken) or state.overpruned

    def signs(self) -> None:
        self.schedule.advance(
            Tree(IntervalRelaxator(self.plugins.form), self.plugins.domains, self.state, None, self.plugins.request)
        )

    def close_the_gap(self) -> None:
        state, options, form = self.state, self.options, self.state.form
        convex = not len(form.choices) and form.convex_apart_from_choices
        if options.solver == choice.NATIVE and not self.plugins.relaxators:
            raise ModelError("no native engine applies to this model", hint="leave out --solver, and spdsl will choose")
        in_one_go = convex and (options.conic_solver or not self.plugins.relaxators)
        if not in_one_go:
            self.signs()
        aside = self.plugins.aside
        if not (self._resumed or state.stopped or self.plugins.suffices):
            aside = self._slack_limits(try_a_point=not convex)
        while in_one_go or not state.done:
            if not self._resumed:
                self._set_aside(aside)
            if in_one_go:
                self.one_relaxation("convex")
            else:
                if options.conic_solver:
                    self._with_named_solver()
                trees, general = self._resumed or (self.plugins.trees(), self.plugins.recipe_trees)
                self.schedule.run(trees, self.plugins.heuristics, general)
            self._resumed = None
            if not (aside or state.overpruned) or state.stopped:
                break
            aside = [each for each in aside if (self._broken or state.overpruned) and each not in self._broken]

    def _slack_limits(self, try_a_point: bool) -> list[slack.Limit]:
        """Those that seem not to bind: by the sizes that the data suggest, and then at a first point."""
        state, form = self.state, self.state.form
        if not (limits := slack.limits(form)):
            return []
        aside = slack.out_of_reach(form)
        if not try_a_point or aside == limits:
            return aside
        for trial in [aside, []] if aside else [[]]:
            self._set_aside(trial)
            self.schedule.open(self.plugins.heuristics, until=lambda: state.best is not None)
            if state.best:
                return slack.far_from_binding(form, form.completed(state.best.point))
        return []

    def _set_aside(self, limits: list[slack.Limit]) -> None:
        if limits != self.plugins.aside or self.state.overpruned:
            self.earlier.append(self.plugins)
            self.state.overpruned = False
            self.plugins, self._broken = Plugins(self.state, self.options, self.schedule.leader, aside=limits), set()

    def _with_named_solver(self) -> None:
        """A solver that was asked for by name has its say first, on the tightest relaxation that it takes."""
        self.schedule.open(self.plugins.heuristics)
        for cone in reversed(CONE_ORDER):
            with suppress(ModelError):
                draft = self.chosen(cone, NAMED_SOLVER_SHARE * self.options.time_limit)
                return self.schedule.advance(self.plugins.tree(self.conic(draft, cone)))
        return None

    def chosen(self, name: str, seconds: float) -> Relaxation:
        return table.choose(name, Context(self.plugins.survey), self.options.solver, seconds)

    def conic(self, draft: Relaxation, within: str) -> ConicRelaxator:
        relaxator = ConicRelaxator(draft, self.plugins.survey, self.options.conic_solver, within)
        relaxator.branches = False
        return relaxator

    def _engine(self, draft: Relaxation, within: str) -> Relaxator | None:
        usable = self.options.conic_solver is None and CONE_ORDER.index(draft.cone) <= CONE_ORDER.index(within)
        return self.plugins.matches.engine(draft.name) if usable else None

    def first_points(self) -> None:
        for heuristic in self.plugins.heuristics:
            served = self.state.best and (
                self._is_covered or not self.state.form.objective.convex or self.plugins.survey.entries > LARGE
            )
            if not (heuristic.general and served):
                self.schedule.follow(heuristic.first_points(self.state), RECOVERY_EFFORT)

    @property
    def _is_covered(self) -> bool:
        return any(each.exact and each.searches for each in self.plugins.relaxators)

    def one_relaxation(self, name: str) -> None:
        state, plugins, options, within = self.state, self.plugins, self.options, name if name in CONE_ORDER else "sdp"
        draft, is_whole = (
            self.chosen(name, options.time_limit / 2),
            not len(state.form.choices) and state.form.convex_apart_from_choices,
        )
        if (engine := self._engine(draft, within)) is None:
            self._refuse_if_hopeless(draft)
        if state.form.contradictory:
            return self.signs()
        if not is_whole:
            self.first_points()
        if state.ray:
            return None
        request = replace(plugins.request, final=True)
        for relaxator in filter(None, [engine, self.conic(draft, within)]):
            finer = min(1e-6, max(1e-9, options.gap))
            tree = plugins.tree(
                relaxator, request if relaxator is engine else replace(request, accuracy=options.accuracy or finer)
            )
            self.schedule.advance(tree)
            if self.asked is None or tree.bound.value > self.asked[1].bound.value:
                self.asked = relaxator.relaxation if isinstance(relaxator, ConicRelaxator) else draft, tree
            converged = tree.root_bound is None or tree.root_bound.converged
            if (
                converged
                or options.solver
                or draft.conic_seconds > min(QUICK_CONES, state.deadline.remaining, options.effort)
            ):
                break
        if state.bound.value == -np.inf or state.form.objective.convex:
            self.signs()
        if not is_whole:
            self._recover(
                served=bool(engine and state.best and plugins.survey.entries > LARGE and state.form.objective.convex)
            )
        elif state.best is None and not state.stopped and not (tree.root_bound and tree.root_bound.failures):
            self.schedule.absorb(plugins.refits.solve((state.form.lower, state.form.upper)).step)
        return None

    def _recover(self, served: bool) -> None:
        """Points from the relaxation's solution. An engine on a large model has `served` already."""
        state, plugins = self.state, self.plugins
        for heuristic in plugins.heuristics if state.suggestions else ():
            if not heuristic.general:
                self.schedule.follow(heuristic.first_points(state), RECOVERY_EFFORT)
        if plugins.heuristics and not served and not (self._is_covered and state.best):
            self.schedule.follow(plugins.general_heuristic.after_relaxation(state), 2 * RECOVERY_EFFORT)
        if state.best is None and len(state.form.choices):
            self.schedule.follow(plugins.general_heuristic.dive(state), DIVE_EFFORT)
            self.schedule.follow(plugins.general_heuristic.after_relaxation(state), RECOVERY_EFFORT)

    def _refuse_if_hopeless(self, relaxation: Relaxation) -> None:
        """A conic form that could not even be set up within the time limit is not started."""
        relaxation.require_memory()
        if (seconds := relaxation.conic_seconds) > HOPELESS * max(self.options.time_limit, 2.0):
            has_engine = self.plugins.matches.engine(relaxation.name)
            hint = "use --solver native" if has_engine else "try a cheaper relaxation, or a longer --time-limit"
            message = f"the {relaxation.name} relaxation would take about {seconds:,.0f} s, far past the time limit"
            raise LimitError(message, hint=hint)


def lowered(problem: Problem, name: str, with_point: bool = False) -> ConicRelaxator:
    """What `--relax name` gives a conic solver, in the model's own unknowns, within what a first point allows."""
    run = Run(problem, Options(relax=name, time_limit=np.inf), Deadline(), form_name="plain")
    relaxator = run.conic(run.chosen(name, np.inf), name if name in CONE_ORDER else "sdp")
    if with_point or relaxator.draft.needs_bounds:
        run.first_points()
    relaxator.prepare(replace(run.plugins.request, best=run.state.best, cutoff=run.state.cutoff))
    return relaxator
