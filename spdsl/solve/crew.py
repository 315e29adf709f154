"""One search over several processes, or a Dask cluster.

This process searches as it would alone, and lends open nodes to workers, which return what they made of them. A lent
node stays in the tree, and is taken back when no other is left. So a worker that is lost or slow costs only its time.
"""

import pickle
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline, TimeIsUp
from spdsl.base.errors import LimitError
from spdsl.base.parallel import LOOK_SECONDS, Workers, open_workers, process_count
from spdsl.base.threads import one_thread
from spdsl.conic.duality import Bound
from spdsl.passes.slack import Limit
from spdsl.search import settings, subtrees
from spdsl.search.node import Certificate, Change, SearchNode
from spdsl.search.ranking import new_state
from spdsl.search.state import Ray
from spdsl.search.tree import Tree
from spdsl.solve.plugins import Plugins
from spdsl.solve.run import Run

HIRING_EFFORT = 0.3  # a shorter search would end before a worker had started
TASK_EFFORT = 0.25  # long beside the cost of sending a task, and short enough for a better point to spread soon
EFFORT_PER_BYTE = 5e-8  # is added for the model's data, which goes with each task to a process
LONGEST_TASK = 20  # times its effort may be spent to finish a node that is begun, since that work cannot be sent back
QUEUED = 3  # tasks for each worker, which must not run dry during one of this process's longer steps
MOST_LENT = 32  # nodes in a task; many end at once
MOST_HIRINGS = 3  # workers that are lost so often would be lost again


@dataclass(frozen=True, eq=False, kw_only=True)
class _Task:
    search: str  # tasks that share this share a worker's relaxators
    aside: list[Limit]
    relaxator: str
    nodes: list[tuple[Bound, Change]]
    points: list[Array]
    effort: float
    seconds: float


@dataclass(frozen=True, eq=False, kw_only=True)
class _Report:
    subtrees: list[Certificate | None]  # None for a node that was not reached
    headers: dict[str, Certificate]
    tag: str
    points: list[Array]  # with those that the model refused, which may show that a limit was wrongly set aside
    suggestions: list[Array]
    ray: tuple[Array, Array] | None
    effort: float
    nodes: int


class Crew:
    """Used as a context, so that no worker outlives the solve."""

    def __init__(self, run: Run) -> None:
        self.run, self._stack, self._hirings = run, ExitStack(), 0
        self._workers: Workers | None = None
        self._loans: dict[Any, tuple[Tree, list[SearchNode]]] = {}  # by their futures
        self._searches: dict[Plugins, str] = {}
        self._effort, self._slots, self._counted = TASK_EFFORT, 0, -np.inf

    def __enter__(self) -> "Crew":
        if self.run.options.scheduler:  # a wrong address is reported at once
            self._hire()
        return self

    def __exit__(self, *error: object) -> None:
        self._dismiss()

    def _hire(self) -> Workers:
        run, options = self.run, self.run.options
        plain = replace(options, progress=None, checkpoint=None, start=None, resume=None)
        shared, self._hirings = pickle.dumps((run.problem.template, plain, run.form_name)), self._hirings + 1
        self._effort = TASK_EFFORT + EFFORT_PER_BYTE * len(shared) * (not options.scheduler)
        others = process_count(options.jobs) - 1
        self._workers = self._stack.enter_context(open_workers(_work, shared, others, options.scheduler))
        return self._workers

    def _dismiss(self) -> None:
        for tree, nodes in self._loans.values():
            for node in nodes:
                tree.take_back(node)
        self._workers, self._loans = None, {}
        self._stack.__exit__(GeneratorExit, GeneratorExit(), None)  # which stops them, as closing `spread` does

    def look(self) -> None:
        """Take in what the workers have done, and give them more."""
        state, options = self.run.state, self.run.options
        if self._workers is None and self._hirings >= (1 if options.scheduler else MOST_HIRINGS):
            return
        try:
            reports = self._reports()
        except Exception as error:  # whatever went wrong there, the search can go on here
            return self._lose(error)
        for future, report in reports:
            self._take_in(report, *self._loans.pop(future))
        if state.effort > HIRING_EFFORT and not state.stopped:
            try:
                self._lend()
            except Exception as error:
                self._lose(error)
        return None

    def _lose(self, error: Exception) -> None:
        self._dismiss()
        self.run.state.notes.append(f"workers were lost ({type(error).__name__}), and their nodes were searched again")

    def _reports(self) -> list[tuple[Any, _Report]]:
        found = []
        for future in [each for each in self._loans if each.done()]:
            with suppress(TimeoutError):  # a cluster lost the result, and is working it out again
                found.append((future, future.result(LOOK_SECONDS)))
        return found

    def _take_in(self, report: _Report, tree: Tree, nodes: Sequence[SearchNode]) -> None:
        state = self.run.state
        state.effort, state.nodes = state.effort + report.effort, state.nodes + report.nodes
        for point in report.points:
            state.offer(point)
        state.suggestions.extend(report.suggestions)
        if report.ray and (start := state.accepted(report.ray[0])):
            state.ray = Ray(start, report.ray[1])
        for node, subtree in zip(nodes, report.subtrees, strict=True):
            tree.take_back(node, subtree and {**subtree, "headers": report.headers}, report.tag)
        self.run.schedule.credit(tree)

    def _lend(self) -> None:
        """From the tree to which the schedule has given the most."""
        run, state = self.run, self.run.state
        trees = [tree for tree in run.schedule.running if tree.relaxator.branches and not tree.finished]
        if (tree := max(trees, key=lambda each: each.effort, default=None)) is None or not tree.spare:
            return
        workers = self._workers or self._hire()
        if perf_counter() - self._counted > LOOK_SECONDS:
            self._slots, self._counted = QUEUED * workers.count(), perf_counter()
        whole = tree.form.lower, tree.form.upper
        while len(self._loans) < self._slots and (
            nodes := tree.lend(min(MOST_LENT, 1 + tree.spare // self._slots // 2))
        ):
            task = _Task(
                search=self._searches.setdefault(run.plugins, subtrees.new_tag()),
                aside=run.plugins.aside,
                relaxator=tree.relaxator.name,
                nodes=[(node.bound, Change.between(whole, node.box(whole))) for node in nodes],
                points=[each.point for each in state.kept],
                effort=self._effort,
                seconds=state.deadline.remaining,
            )
            self._loans[workers.submit(task)] = tree, nodes


class _Worker:
    """What a worker keeps from one task to the next."""

    def __init__(self, shared: bytes, task: _Task) -> None:
        template, options, form_name = pickle.loads(shared)
        self.search, self.tag = task.search, subtrees.new_tag()
        self.state = new_state(template.compile().judge(form_name), options.gap, options.top, Deadline())
        self.state.effort = settings.EXACTING_EFFORT
        self.plugins = Plugins(self.state, options, lambda: None, aside=task.aside)
        self._trees: dict[str, Tree] = {}

    def _tree(self, name: str) -> Tree:
        for make in (self.plugins.trees, self.plugins.recipe_trees):
            if name not in self._trees:
                self._trees = {tree.relaxator.name: tree for tree in make()} | self._trees
        return self._trees[name]

    def do(self, task: _Task) -> _Report:
        state, tree = self.state, self._tree(task.relaxator)
        state.deadline.at, effort, count = perf_counter() + task.seconds, state.effort, state.nodes
        for point in task.points:
            state.offer(point)
        tree.replant(nodes := [SearchNode(bound, change=change) for bound, change in task.nodes])
        with suppress(TimeIsUp, LimitError), state.deadline.in_force():
            while not (tree.finished or state.deadline.passed or state.ray):
                tree.step()
                if state.effort - effort > task.effort * (LONGEST_TASK if tree.within_a_node else 1):
                    break
        sent = {point.tobytes() for point in task.points}
        points = [each.point for each in state.kept if each.point.tobytes() not in sent] + state.rejected[-1:]
        suggestions, state.rejected = list(state.suggestions)[-1:], []
        state.suggestions.clear()
        return _Report(
            subtrees=[
                subtrees.packed(node) if node.closed or node.children or node.certificate is not None else None
                for node in nodes
            ],
            headers=tree.headers(),
            tag=self.tag,
            points=points,
            suggestions=suggestions,
            ray=(state.ray.start.point, state.ray.direction) if state.ray else None,
            effort=state.effort - effort,
            nodes=state.nodes - count,
        )


_kept = threading.local()  # a Dask worker may run tasks in several threads


def _work(shared: bytes, task: _Task) -> _Report:
    with np.errstate(all="ignore"), one_thread(True):
        if (worker := getattr(_kept, "worker", None)) is None or worker.search != task.search:
            _kept.worker = worker = _Worker(shared, task)
        return worker.do(task)
