"""Branch and bound on one relaxator. A branch holds an entry at zero or pays for it, so no big-M is needed."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array
from spdsl.conic.duality import INFEASIBLE, NO_BOUND, Bound
from spdsl.passes.form import Box
from spdsl.search import branching, settings, subtrees
from spdsl.search.contract import NodeBound, Refit, Refitter, Relaxator, Request
from spdsl.search.domains import Domains
from spdsl.search.node import Certificate, Change, SearchNode, size_in_bytes
from spdsl.search.state import State


@dataclass(slots=True, eq=False)
class _Waiting:
    """An open node, with what saves work on it."""

    node: SearchNode
    warm: Any = None
    box: Box | None = None
    solved: NodeBound | None = None  # by strong branching
    begun: bool = False  # `warm` holds its unfinished search, which cannot be sent anywhere
    promising: bool = True  # not so where the relaxation found no point
    lesson: tuple[int, int, float] | None = None  # for the pseudo-costs: the choice, the side and the distance


class Tree:
    def __init__(
        self,
        relaxator: Relaxator,
        domains: Domains,
        state: State,
        refitter: Refitter | None,
        request: Request,
        root: SearchNode | None = None,
        helping: bool = False,
    ) -> None:
        """`request` holds what is the same at every node. A `root` with a change confines the search to it.

        A tree that is only `helping` looks for points: it dives, and its nodes are not reported.
        """
        self.helping = helping
        self.relaxator, self.domains, self.state, self.refitter = relaxator, domains, state, refitter
        self.form, self.request = domains.form, request
        self.root = root or SearchNode(NO_BOUND)
        self.root_bound: NodeBound | None = None
        self.used: dict[str, Relaxator] = {}  # those whose certificates the nodes hold
        self._headers: dict[str, Certificate] = {}  # for the certificates that came from elsewhere
        self.effort, self.nodes, self.proof_bytes = 0.0, 0, 0
        self._closed = INFEASIBLE  # the least bound among the parts that are done with
        self.listed = INFEASIBLE  # and among those that a listed point stands for, which `bound` leaves out
        self._heap: list[tuple[float, float, int, _Waiting]] = []
        self._next: _Waiting | None = None
        self._lent: dict[SearchNode, _Waiting] = {}
        self.within_a_node = False  # the last step left its node's search unfinished
        self._tickets, self._uncertified = count(), 0
        self._pseudo_costs = branching.PseudoCosts(len(self.form.choices))
        self._strong_effort = 0.0
        self.leading = True  # strong branching is dear, so a tree that trails others does none
        self._push(_Waiting(self.root))

    @property
    def finished(self) -> bool:
        return not (self._heap or self._next or self._lent)

    @property
    def bound(self) -> Bound:
        least = min(self._heap[0][0] if self._heap else np.inf, self._next.node.bound.value if self._next else np.inf)
        if self._lent:
            least = min(least, *(node.bound.value for node in self._lent))
        return self._closed | Bound(least, certified=not self._uncertified)

    @property
    def has_proof(self) -> bool:
        return self.proof_bytes <= settings.MOST_PROOF_BYTES

    def step(self) -> None:
        """Work on one node. It stays open until that is done, so that an interrupt loses no part of the tree."""
        self._next = waiting = self._next or (heapq.heappop(self._heap) if self._heap else self._lent.popitem())[-1]
        was_certified = waiting.node.bound.certified
        children = self._work_on(waiting)
        self._next, self._uncertified = None, self._uncertified - (not was_certified)
        self.within_a_node = bool(children) and children[0][1].begun
        lowest = self._heap[0][0] if self._heap else np.inf
        for estimate, child in children[::-1]:
            self._push(child, estimate, plunge=child is children[0][1] and self._is_near(child, lowest))

    def headers(self) -> dict[str, Certificate]:
        return self._headers | {name: each.header() for name, each in self.used.items()}

    @property
    def spare(self) -> int:
        """How many nodes it could lend."""
        return max(0, len(self._heap) - (self._next is None)) if self._heap and not self._heap[0][-1].begun else 0

    def lend(self, most: int) -> list[SearchNode]:
        """Open nodes, for another process to work on. They stay open here."""
        nodes: list[SearchNode] = []
        while self.spare and len(nodes) < most:
            nodes.append((waiting := self._heap[0][-1]).node)
            self._lent[waiting.node] = waiting
            heapq.heappop(self._heap)
        return nodes

    def take_back(self, node: SearchNode, subtree: Certificate | None = None, tag: str = "") -> None:
        """A lent node, with what was made of it. That is of no use if this tree has turned to the node itself."""
        if (waiting := self._lent.get(node)) is None:
            return
        was_certified = node.bound.certified
        if subtree:
            self._grow(top := node.child(node.bound, None), subtree, tag, enough=-np.inf)
            self._adopt(node, top)
        else:
            self._push(waiting, node.estimate)
        del self._lent[node]
        self._uncertified -= not was_certified

    def replant(self, nodes: Sequence[SearchNode]) -> None:
        """Turn to these nodes alone, with all that has been learnt of branching."""
        self._heap, self._next, self._uncertified, self.proof_bytes = [], None, 0, 0
        for node in nodes[::-1]:
            self._push(_Waiting(node))

    def restore(self, saved: Certificate) -> None:
        """Go on from a saved tree. What it closed within a wider gap than is now allowed is opened again."""
        state = self.state
        self.replant([])
        enough = state.below(state.rival, state.allowed_gap) if state.rival else np.inf
        self._grow(self.root, saved, subtrees.new_tag(), enough if self.relaxator.branches else -np.inf)

    def _grow(self, root: SearchNode, saved: Certificate, tag: str, enough: float) -> None:
        names, whole = subtrees.tagged(saved["headers"], tag), (self.form.lower, self.form.upper)
        self._headers |= {names[name]: header for name, header in saved["headers"].items()}
        for node in subtrees.unpacked(self.form, saved, root, names, enough):
            self.proof_bytes += size_in_bytes(node.certificate)
            if node.children:
                self._closed |= node.rest
            elif node.closed:
                is_low = node.bound.value < self.state.cutoff
                self._close(node, self.domains.propagated(node.box(whole)) if is_low else None)
            else:
                self._push(_Waiting(node), node.estimate)

    def _is_near(self, waiting: _Waiting, lowest: float) -> bool:
        if not waiting.promising:
            return False
        cutoff, bound = self.state.cutoff, waiting.node.bound.value
        return self.helping or cutoff == np.inf or not bound - lowest > settings.PLUNGE * (cutoff - lowest)

    def _push(self, waiting: _Waiting, estimate: float = -np.inf, plunge: bool = False) -> None:
        self._uncertified += not waiting.node.bound.certified
        waiting.node.estimate = estimate
        if plunge:
            self._next = waiting
        else:
            waiting.box = None
            heapq.heappush(self._heap, (waiting.node.bound.value, estimate, -next(self._tickets), waiting))

    def _spend(self, effort: float, nodes: int = 0) -> None:
        self.effort, self.state.effort = self.effort + effort, self.state.effort + effort
        if self.relaxator.branches and len(self.form.choices):
            self.nodes, self.state.nodes = self.nodes + nodes, self.state.nodes + nodes * (not self.helping)

    def _close(self, node: SearchNode, box: Box | None = None) -> list[tuple[float, _Waiting]]:
        node.closed = True
        if box and self.state.lists(box, node.bound.value):
            self.listed |= node.bound
        else:
            self._closed |= node.bound
        return []

    def _work_on(self, waiting: _Waiting) -> list[tuple[float, _Waiting]]:
        """The node's children, each with an estimate of its bound; the one to take first comes first."""
        node, state, form = waiting.node, self.state, self.form
        if node.bound.value >= state.cutoff and not self.request.final:
            return self._close(node)
        self._spend(settings.NODE_EFFORT)
        box: Box | None = waiting.box or node.box((form.lower, form.upper))
        if box is None or (box := self.domains.propagated(box)) is None:
            node.bound = INFEASIBLE
            return self._close(node)
        earlier, solved = state.cutoff, waiting.solved or self._solve(box, waiting.warm, node)
        if waiting.lesson and not waiting.solved:
            self._pseudo_costs.learn(*waiting.lesson, min(solved.bound.value, state.cutoff) - node.bound.value)
        # Parts that were handed back against a poorer point are cheaper to search again than to take one by one.
        again = solved.unfinished or (len(solved.parts) > 0 and state.cutoff < earlier)
        self._record(node, self.relaxator, solved, always=not again)
        if node is self.root and (self.root_bound is None or solved.bound.value >= self.root_bound.bound.value):
            self.root_bound = solved
        if node.bound.value >= state.cutoff and not self.request.final:
            return self._close(node)
        if again:
            return [(-np.inf, _Waiting(node, solved.warm, begun=solved.unfinished))]
        if solved.parts:
            return self._take_parts(node, solved)
        if node is not self.root or not waiting.solved:
            self._suggest(solved, always=node is self.root)
        if not (box[0][form.choices] < box[1][form.choices]).any():
            if solved.point is None and self._heap and not waiting.solved:  # a point found meanwhile may close it
                return [(-np.inf, _Waiting(node, solved.warm, box, solved, promising=False))]
            return self._finish(node, box, solved)
        if not self.relaxator.branches or state.lists(box, node.bound.value):
            return self._close(node, box)
        if node is self.root and not waiting.solved:  # the other roots, and the heuristics, come before any branching
            return [(-np.inf, _Waiting(node, solved.warm, box, solved))]
        return self._split(node, box, solved)

    def _solve(self, box: Box, warm: Any, node: SearchNode) -> NodeBound:
        state, floor = self.state, node.bound.value
        request = replace(self.request, cutoff=state.cutoff, target=state.target, best=state.rival, floor=floor)
        if state.lists(box, np.inf):
            request = replace(request, accuracy=max(settings.LISTING_ACCURACY * state.allowed_gap, settings.SAME_FIT))
        solved = self.relaxator.bound(box, warm, request)
        self._spend(solved.effort, solved.nodes)
        for candidate in solved.candidates:
            state.offer(candidate)
        return solved

    def _record(self, node: SearchNode, relaxator: Relaxator, solved: NodeBound, always: bool = False) -> None:
        """`always` keeps a certificate that does not raise the bound, since fixings or parts may rest on it."""
        better = node.bound & solved.bound
        needed = always and (node.certificate is None or len(solved.parts) > 0)
        if solved.certificate is None or not (better is solved.bound or needed):
            return
        node.bound, self.used[relaxator.name] = better, relaxator
        self.proof_bytes += size_in_bytes(solved.certificate)
        if self.has_proof or node is self.root:
            node.relaxator, node.certificate, node.own_bound = relaxator.name, solved.certificate, solved.bound.value

    def _adopt(self, node: SearchNode, *children: SearchNode) -> None:
        if self.has_proof:  # or else closed nodes are let go
            node.children = children

    def _take_parts(self, node: SearchNode, solved: NodeBound) -> list[tuple[float, _Waiting]]:
        node.rest = solved.rest & node.bound
        self._closed |= node.rest
        children = [
            (part.estimate, _Waiting(node.child(node.bound, part.change), solved.warm)) for part in solved.parts
        ]
        self._adopt(node, *(child.node for _, child in children))
        return children

    def _suggest(self, solved: NodeBound, always: bool) -> None:
        if not self.helping and (always or self.nodes % settings.SUGGEST_EVERY == 0):
            points = solved.suggestions or ([] if solved.point is None else [solved.point])
            self.state.suggestions.extend(points if always else points[:1])

    def _absorb(self, refit: Refit) -> None:
        self._spend(refit.effort)
        self.state.keep(refit.found)
        self.state.ray = self.state.ray or refit.ray

    def _finish(self, node: SearchNode, box: Box, solved: NodeBound) -> list[tuple[float, _Waiting]]:
        """Every choice is made, so what is left is the model on one support."""
        if self.refitter is None or (solved.candidates and self.state.lists(box, node.bound.value)):
            return self._close(node, box)
        if self.form.convex_apart_from_choices:
            self._absorb(self.refitter.polish(box, solved))
        settled = node.bound.value >= self.state.cutoff or self.state.lists(box, node.bound.value)
        if not settled and len(self.form.choices) and not self.state.ray:
            starts: Sequence[Array | None] = solved.suggestions[:2]
            for start in starts or [solved.point]:
                self._absorb(refit := self.refitter.solve(box, start, prove=True))
                if refit.proof:
                    self._record(node, *refit.proof)
        return self._close(node, box)

    def _split(self, node: SearchNode, box: Box, solved: NodeBound) -> list[tuple[float, _Waiting]]:
        form, state = self.form, self.state
        if node.certificate is solved.certificate or not self.has_proof:
            box = self._fix_by_reduced_costs(node, box, solved)
        open_choices = branching.candidates(form, box, solved)
        if not len(open_choices.places):
            self._adopt(node, rest := node.child(node.bound, None))
            return [(-np.inf, _Waiting(rest, solved.warm))]
        if solved.ray is not None and self.refitter and form.integer.any():  # no leaf would let those move
            self._absorb(self.refitter.follow(solved.ray))
        if not open_choices.undecided.any():
            rounded = Change(form.choices[open_choices.places], open_choices.nearest, open_choices.nearest)
            if self.refitter and (made := self.domains.propagated(rounded.applied(box))) is not None:
                self._absorb(self.refitter.solve(made, solved.point))
            if node.bound.value >= state.cutoff:
                node.fixed = None
                return self._close(node)
        at, tried = self._choose(node, box, solved, open_choices)
        place = int(open_choices.places[at])
        node.branch = int(form.choices[place]), float(open_choices.floors[at])
        children = [
            _Waiting(
                node=node.child(node.bound, change),
                warm=solved.warm,
                box=change.applied(box),
                solved=tried[side],
                promising=solved.point is not None or node.bound.value == -np.inf or self.relaxator.searches,
                lesson=(place, side, open_choices.distances[side, at]),
            )
            for side, change in enumerate(branching.sides(form, *node.branch))
        ]
        self._adopt(node, *(child.node for child in children))
        for child in children:
            if child.solved:
                self._record(child.node, self.relaxator, child.solved)
        up_first = form.is_count[node.branch[0]] or open_choices.nearest[at] > open_choices.floors[at]
        return [(-np.inf, child) for child in (children[::-1] if up_first else children)]

    def _fix_by_reduced_costs(self, node: SearchNode, box: Box, solved: NodeBound) -> Box:
        """The node's certificate also bounds the parts of it in which one choice leaves an end."""
        if solved.if_raised is None or solved.if_lowered is None:
            return box
        choices, cutoff = self.form.choices, self.state.cutoff
        lower, upper = box[0][choices], box[1][choices]
        low = (lower < upper) & (solved.if_raised >= cutoff)
        high = (lower < upper) & (solved.if_lowered >= cutoff) & ~low
        if not (fixed := low | high).any():
            return box
        values = np.where(low, lower, upper)[fixed]
        node.fixed = Change(choices[fixed], values, values)
        node.rest = Bound(np.where(low, solved.if_raised, solved.if_lowered)[fixed].min(), solved.bound.certified)
        self._closed |= node.rest
        self.proof_bytes += node.fixed.index.nbytes + values.nbytes
        return node.fixed.applied(box)

    def _choose(
        self, node: SearchNode, box: Box, solved: NodeBound, open_choices: branching.Candidates
    ) -> tuple[int, list[NodeBound | None]]:
        """Which of the candidates; and its children's bounds, if they were tried."""
        gains = self._pseudo_costs.gains(open_choices)
        eligible = open_choices.undecided if open_choices.undecided.any() else np.ones(gains.shape[1], dtype=bool)
        if (isolating := self.state.to_isolate(box)) is not None and len(isolating):
            eligible = np.isin(self.form.choices[open_choices.places], isolating)
        if (eligible & open_choices.switches).any():  # whether an entry is used comes before its value
            eligible = eligible & open_choices.switches
        gains[:, ~eligible] = 0.0
        tried: dict[int, list[NodeBound | None]] = {}
        untried = eligible & open_choices.undecided & ~open_choices.estimated & self._may_try(node, solved)
        order = np.argsort(-branching.scores(gains, open_choices), kind="stable") if untried.any() else NO_INDEX
        for at in order[: settings.STRONG_CANDIDATES].tolist():
            place = open_choices.places[at]
            if not untried[at] or self._pseudo_costs.trials[branching.DOWN, place] >= settings.RELIABLE:
                continue
            if not self._may_try(node, solved) or self.state.deadline.passed:
                break
            changes, tried[at] = (
                branching.sides(self.form, self.form.choices[place], open_choices.floors[at]),
                [None, None],
            )
            for side in (branching.DOWN,) if open_choices.switches[at] else (branching.DOWN, branching.UP):
                tried[at][side] = found = self._try(changes[side].applied(box), solved.warm, node)
                rise = min(found.bound.value if found else np.inf, self.state.cutoff) - node.bound.value
                gains[side, at] = np.clip(rise, 0.0, 1e100)
                self._pseudo_costs.learn(place, side, open_choices.distances[side, at], rise)
                if found is None or found.bound.value >= self.state.cutoff:
                    return at, tried[at]
        at = int(np.argmax(np.where(eligible, branching.scores(gains, open_choices), -1.0)))
        return at, tried.get(at, [None, None])

    def _may_try(self, node: SearchNode, solved: NodeBound) -> bool:
        informative = solved.point is not None and np.isfinite(node.bound.value) and not self.relaxator.searches
        allowed = settings.STRONG_START + settings.STRONG_SHARE * self.effort
        wanted = self.leading and not self.helping and self.state.best is not None
        return informative and wanted and self._strong_effort + 2 * solved.effort < allowed

    def _try(self, box: Box, warm: Any, node: SearchNode) -> NodeBound | None:
        """None if the bounds conflict."""
        if (narrowed := self.domains.propagated(box)) is None:
            return None
        solved = self._solve(narrowed, warm, node)
        self._strong_effort += solved.effort
        return solved
