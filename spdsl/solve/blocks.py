"""A relaxator that gives each independent block a search of its own, and adds up their bounds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import Any, Protocol

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import check_time
from spdsl.conic.duality import total
from spdsl.passes.blocks import IndependentBlock
from spdsl.passes.form import Box
from spdsl.search.contract import Heuristic, NodeBound, Relaxator, Request
from spdsl.search.node import Certificate, records
from spdsl.search.schedule import Schedule
from spdsl.search.state import Incumbent, Judge, State
from spdsl.search.tree import Tree

FIRST_SLICE = 0.02  # effort for each block
GROWTH = 0.5  # of the effort so far goes into the next round, so that copying the proofs stays cheap
GAP_SHARE = 0.25  # of the allowed gap is shared among the blocks; the objective may yet halve
WAITING = 2e-3  # effort, for a turn without a point to start from; zero often is one


class Searchers(Protocol):
    @property
    def heuristics(self) -> Sequence[Heuristic]: ...
    def trees(self) -> list[Tree]: ...
    def recipe_trees(self) -> list[Tree]: ...


MakeSearchers = Callable[[State, Callable[[], Relaxator | None]], Searchers]


class _BlockJudge(Judge):
    """The model judges a block's point together with a feasible point of the other blocks."""

    def __init__(self, whole: Judge, block: IndependentBlock, base: Incumbent) -> None:
        self.whole, self.members, self.base, self.model = whole, block.members, base.point, whole.model
        own = block.form.objective.at(whole.form.point_of(base.variables))
        report = whole.form.report
        self.form = replace(block.form, report=replace(report, shift=report.to_model(base.value - own)))

    def measure(self, point: Array) -> Incumbent | None:
        found = self.whole.measure(np.where(self.members, point, self.base))
        return found and replace(found, point=point, value=self.form.report.from_model(found.assessment.objective))


class _BlockSearch:
    def __init__(self, block: IndependentBlock, whole: State, base: Incumbent, gap: float, make: MakeSearchers) -> None:
        check_time()
        self.members = block.members
        self.state = State(_BlockJudge(whole.judge, block, base), gap, whole.deadline)
        self.schedule = Schedule(self.state)
        self._searchers = make(self.state, self.schedule.leader)
        self._trees, self._general = self._searchers.trees(), cache(self._searchers.recipe_trees)
        self.state.offer(np.where(self.members, base.point, np.clip(0.0, block.form.lower, block.form.upper)))
        self.ended = False

    def advance(self, effort: float) -> None:
        def unfinished(trees: list[Tree]) -> list[Tree]:
            return [tree for tree in trees if not tree.finished]

        self.state.effort_limit = self.state.effort + effort
        self.schedule.run(unfinished(self._trees), self._searchers.heuristics, lambda: unfinished(self._general()))
        self.ended = self.state.done or not self.state.stopped


class BlockRelaxator(Relaxator):
    name = "blocks/sum"
    share = 5.0  # the search of the whole is kept only for its points
    exact = searches = True
    branches = False

    def __init__(self, blocks: Sequence[IndependentBlock], state: State, make: MakeSearchers) -> None:
        self.blocks, self.state, self.make = blocks, state, make
        self._searches: list[_BlockSearch] = []
        self._base: Incumbent | None = None

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        if (best := request.best) is None:
            return NodeBound(effort=WAITING, unfinished=True, candidates=[np.clip(0.0, *box)])
        if self._base is None or abs(best.assessment.objective) < abs(self._base.assessment.objective) / 2:
            gap, self._base = GAP_SHARE * self.state.allowed_gap / len(self.blocks), best
            self._searches = [_BlockSearch(block, self.state, best, gap, self.make) for block in self.blocks]
        searches, point = self._searches, best.point
        before = sum(each.state.effort for each in searches), sum(each.state.nodes for each in searches)
        going = [each for each in searches if not each.ended]
        for search in takewhile(lambda _: not request.deadline.passed, going):
            search.advance(max(FIRST_SLICE, GROWTH * before[0] / len(going)))
        for search in searches:
            point = np.where(search.members, search.state.best.point, point) if search.state.best else point
        solved = NodeBound(
            effort=sum(each.state.effort for each in searches) - before[0] + WAITING,
            candidates=[point],
            unfinished=not all(each.ended for each in searches),
        )
        self.state.nodes += sum(each.state.nodes for each in searches) - before[1]
        provers = [each.schedule.prover for each in searches]
        if all(prover and prover.has_proof for prover in provers):
            solved.bound = total([each.state.bound for each in searches])
            solved.certificate = {"blocks": [_proof(prover) for prover in provers if prover]}
        return solved


def _proof(tree: Tree) -> Certificate:
    return {"aside": [], "headers": tree.headers(), "nodes": records(tree.root)}
