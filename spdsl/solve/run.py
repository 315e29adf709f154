"""One solve: its clock, its tracker, the relaxations that it solves, and the answer that it ends with."""

from dataclasses import asdict
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from spdsl.backends import choice, driver, working_set
from spdsl.base.clock import Deadline
from spdsl.base.errors import LimitError
from spdsl.conic.duality import Bound
from spdsl.engines.steps import Search, Step
from spdsl.model.bind import BoundModel
from spdsl.passes.form import NormalForm
from spdsl.relaxations.context import Context, Structures
from spdsl.relaxations.contract import Hints, Outcome, Relaxation, Request
from spdsl.solve import tightening
from spdsl.solve.answer import Answer, support_of
from spdsl.solve.heuristics import Heuristics
from spdsl.solve.options import Options, Progress
from spdsl.solve.refit import Refitter
from spdsl.solve.tracker import Tracker

PROGRESS_SECONDS = 0.1


class Run:
    def __init__(
        self, model: BoundModel, form: NormalForm, options: Options, structures: Structures | None = None
    ) -> None:
        self.started, self.deadline = perf_counter(), Deadline.after(options.time_limit)
        self.model, self.form, self.options = model, form, options
        self.tracker = Tracker(model, form, options.gap)
        self.structures = structures or Structures(form)
        self.refitter = Refitter(self.tracker, self.structures, self.deadline, options.seed)
        self.solved: tuple[Relaxation, Outcome, dict[str, Any]] | None = None  # the tightest, and how to rebuild it
        self.solver: str | None = None
        self.effort = 0.0
        self.interrupted = False
        self._proof: dict[str, Any] | None = None
        self._shown = self.started

    @cached_property
    def heuristics(self) -> Heuristics:
        return Heuristics(self.refitter)

    @property
    def stopped(self) -> bool:
        return self.tracker.done or self.deadline.passed or self.effort >= self.options.effort

    def absorb(self, step: Step) -> None:
        tracker = self.tracker
        tracker.nodes, self.effort = tracker.nodes + step.nodes, self.effort + step.effort
        if step.bound is not None:
            tracker.raise_bound(Bound(step.bound, step.certified))
        if self.options.progress and perf_counter() - self._shown > PROGRESS_SECONDS:
            self._shown = perf_counter()
            objective = tracker.best.assessment.objective if tracker.best else None
            self.options.progress(Progress(objective, tracker.reported_bound(), tracker.gap(), tracker.nodes))

    def drain(self, search: Search, effort: float = np.inf) -> None:
        """Follow one search until it ends, or has had this much effort."""
        limit = self.effort + effort
        for step in () if self.stopped else search:
            self.absorb(step)
            if self.stopped or self.effort > limit:
                break

    def context(self) -> Context:
        """What recipes are given, with the bounds that the best point so far allows."""
        best, form = self.tracker.best, self.form
        if best is None or not (len(form.links) or form.ranks):
            return Context(self.structures)
        ceiling = best.value + 1e-5 * abs(best.value) + 1e-12 * self.tracker.usual_size
        context = Context(
            self.structures,
            np.inf if form.objective.is_linear and form.two_valued[form.objective.linear.cols].all() else ceiling,
        )
        if self.structures.balls or not form.convex_apart_from_choices or self.structures.least_squares:
            return context
        if self._proof is None and any(np.isinf(end[form.links.variable]).any() for end in context.box):
            self._proof = tightening.find_proof(form, best.point, self.deadline.share(0.2)) or {}
        return Context(self.structures, context.ceiling, tightening.proven_box(form, self._proof or None, best.point))

    def solve_relaxation(
        self, relaxation: Relaxation, context: Context, deadline: Deadline, within: str = "sdp", effort: float = np.inf
    ) -> Outcome:
        """Solve it, take its bound, and offer its candidates. Its other hints are left for the caller to round."""
        options, tracker = self.options, self.tracker
        # When the relaxation is only a means, an engine need be no more accurate than the gap.
        enough = max(1e-8, options.gap / 2) if options.relax is None and relaxation.engine else None
        request = Request(
            deadline, options.accuracy or (enough and min(enough, 1e-3)), options.seed, min(effort, options.effort)
        )
        outcome = (
            relaxation.engine.solve(request) if relaxation.engine and options.solver in (None, choice.NATIVE) else None
        )
        if outcome is None or (
            not outcome.converged
            and options.solver is None
            and relaxation.conic_seconds < min(5.0, deadline.remaining, request.effort)
        ):
            conic = self._through_cones(relaxation, request)
            outcome = conic if outcome is None or conic.bound.value > outcome.bound.value else outcome
        outcome.bound = Bound(min(outcome.bound.value, context.ceiling), outcome.bound.certified)
        for candidate in outcome.hints.candidates:
            tracker.offer(candidate)
        tracker.raise_bound(outcome.bound)
        if outcome.solver == options.conic_solver and outcome.bound.value > -np.inf:
            self.solver = outcome.solver
        if self.solved is None or outcome.bound.value > self.solved[1].bound.value:
            self.solved = (
                relaxation,
                outcome,
                {"within": within, "ceiling": context.ceiling, "box": self._proof if context.proven else None},
            )
        if deadline.interrupted:
            raise KeyboardInterrupt
        return outcome

    def _through_cones(self, relaxation: Relaxation, request: Request) -> Outcome:
        program, form = relaxation.program, self.form
        found = working_set.solve(
            program,
            self.options.conic_solver,
            request.deadline,
            request.accuracy or min(driver.ACCURACY, max(1e-9, self.options.gap)),
        )
        hints = Hints()
        if relaxation.name == "convex":
            self.refitter.from_solution(program, found, (form.lower, form.upper))
        elif found.point is not None and found.bound.value < np.inf:
            hints = relaxation.read(found.point, request) if relaxation.read else Hints([found.point[: form.size]])
            self.tracker.usual_size = self.tracker.usual_size or found.unit
        if found.ray is not None and not self.tracker.unbounded:
            hints.notes.append("the relaxation is unbounded, which says nothing about the model")
        converged = found.settled(100 * (request.accuracy or driver.ACCURACY))
        return Outcome(
            found.solver,
            found.bound,
            asdict(found.certificate) if found.certificate else None,
            hints,
            converged,
            found.failures,
        )

    def refuse_if_hopeless(self, relaxation: Relaxation) -> None:
        """A conic form that could not even be set up within the time limit is not started."""
        if relaxation.engine and self.options.solver in (None, choice.NATIVE):
            return
        relaxation.require_memory()
        if (seconds := relaxation.conic_seconds) > 20 * max(self.options.time_limit, 2.0):
            hint = "use --solver native" if relaxation.engine else "try a cheaper relaxation, or a longer --time-limit"
            raise LimitError(
                f"the {relaxation.name} relaxation would take about {seconds:,.0f} s, far past the time limit",
                hint=hint,
            )

    def answer(self) -> Answer:
        tracker, model = self.tracker, self.model
        answer = Answer(
            tracker.status,
            model.sense,
            bound=tracker.reported_bound(),
            gap=tracker.gap(),
            solver=self.solver,
            nodes=tracker.nodes,
        )
        answer.certified = tracker.trusted_bound().certified and (
            answer.bound is not None or answer.status == "infeasible"
        )
        answer.searched = self.options.relax is None and (
            len(self.form.choices) > 0 or not self.form.convex_apart_from_choices
        )
        answer.labels, answer.interrupted, notes = model.labels, self.interrupted, [*model.notes, *tracker.notes]
        if tracker.best and not tracker.unbounded:
            answer.objective, answer.max_violation = (
                tracker.best.assessment.objective,
                tracker.best.assessment.violation,
            )
            answer.variables = {name: np.asarray(tracker.best.variables[name]) for name in model.variables}
            answer.support = {
                name: support_of(answer.variables[name], model.labels[name]) for name in model.sparse_variables()
            }
        if self.solved:
            notes += self._describe_relaxation(answer, *self.solved)
        if self.interrupted or (self.deadline.passed and not tracker.done):
            notes.append(
                f"{'interrupted' if self.interrupted else 'the time limit was reached'}; this is the best so far"
            )
        answer.notes, answer.seconds = list(dict.fromkeys(notes)), perf_counter() - self.started
        return answer

    def _describe_relaxation(
        self, answer: Answer, relaxation: Relaxation, outcome: Outcome, recipe: dict[str, Any]
    ) -> list[str]:
        native, tracker = outcome.solver == choice.NATIVE, self.tracker
        answer.relaxation, answer.solver = relaxation.name, self.solver or outcome.solver
        answer.cone = relaxation.cone if native or relaxation.cone == "sdp" else relaxation.program.cones.kind
        answer.size = (
            f"about {relaxation.entries:,.0f} coefficients, never formed"
            if native
            else relaxation.program.describe_size()
        )
        if np.isfinite(outcome.bound.value) and not tracker.unbounded:
            answer.relaxation_bound = self.form.report.to_model(min(outcome.bound.value, tracker.value))
        if outcome.certificate is not None:
            answer.certificate = {
                "relaxation": relaxation.name,
                **recipe,
                "kind": "native" if native else "conic",
                "data": outcome.certificate,
            }
        if self.options.relax is None and tracker.done:
            return []
        notes = [*relaxation.notes, *outcome.hints.notes]
        if relaxation.dropped:
            notes.append(f"{relaxation.name} leaves out {', '.join(relaxation.dropped)}; its bound holds all the same")
        if not outcome.converged:
            answer.solver_failed = (
                outcome.bound.value == -np.inf
                and bool(outcome.failures)
                and not self.deadline.passed
                and not answer.searched
            )
            notes += [
                *outcome.failures,
                f"{relaxation.name} was not solved to full accuracy, so its bound may be weaker than it could be",
            ]
        return notes
