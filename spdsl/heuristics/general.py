"""The heuristics that suit any model, taking turns by their effort. One that finds a better point goes again sooner."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from spdsl.base.arrays import Array, largest
from spdsl.conic.duality import NO_BOUND
from spdsl.heuristics.choices import Choices
from spdsl.heuristics.pursuit import Pursuit
from spdsl.heuristics.refit import Refits
from spdsl.heuristics.stages import rounded_by_stages
from spdsl.search.contract import Heuristic, Relaxator, Request, Step
from spdsl.search.domains import Domains
from spdsl.search.node import Change, SearchNode
from spdsl.search.state import State
from spdsl.search.tree import Tree

PROMISING = 0.03  # above the best value: a rounded point this good is worth a local search
MOST_KICKED, FRESH_STARTS = 0.4, 0.15  # the share of a point that a kick moves; and of the kicks that may move it all
MEMORY = 0.9  # of each choice's favour is kept when a new relaxed point comes
UNFAVOURED = 0.03  # the favour of a choice that no relaxation has used
NEIGHBOURHOOD_NODES = 150  # a neighbourhood is widened if its search ends within these, and else narrowed
WIDER, NARROWER = 1.25, 0.8  # each undoes the other
FIRST_WIDTH = 6  # choices that are set free beside those in use
SETUP = 2e-8  # effort for each coefficient, before its first step
IDLE = 1e-4  # effort, for a turn with nothing to do
WEIGHT_SPREAD = 0.7  # of the log of a random weight: about a factor of two
KEPT, KEPT_WEIGHT = 0.8, 0.1  # this share of the best point's support is made cheap, so that a restart stays near it


class GeneralHeuristic(Heuristic):
    share, general = 0.35, True

    def __init__(self, refits: Refits, domains: Domains, leader: Callable[[], Relaxator | None]) -> None:
        """`leader` gives the relaxator that does best at nodes, once there is one."""
        self.refits, self.domains, self.form, self.leader = refits, domains, refits.form, leader
        self.setup_effort = SETUP * refits.survey.entries
        self._favoured = np.zeros(len(self.form.choices))  # how much the relaxations have used each choice lately
        self._staged: set[bytes] = set()  # the failed roundings that were done again by stages

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.refits, self.domains)

    @cached_property
    def pursuit(self) -> Pursuit:
        return Pursuit(self.form)

    def first_points(self, state: State) -> Iterator[Step]:
        for point in list(state.suggestions):
            yield from self.choices.rounded(point)
        if state.best is None and len(self.form.links) and not self.refits.has_engine:
            yield from self._pursued(state, None)
        elif state.best is None and (len(self.form.choices) or not self.form.convex_apart_from_choices):
            yield from self.choices.rounded(np.zeros(self.form.size))
            if state.best is None and len(self.form.links):
                yield from self._pursued(state, None)

    def after_relaxation(self, state: State) -> Iterator[Step]:
        """What follows one relaxation: its points are rounded, and the best is improved."""
        while state.suggestions:
            yield from self.choices.rounded(state.suggestions.popleft())
        if len(self.form.choices):
            yield from self._from_best(state)
        if len(self.form.links) and self.form.convex_apart_from_choices:
            empty = yield from self.choices.tried(
                np.where(
                    self.choices.switches,
                    0.0,
                    self.choices.values_at(state.best.point if state.best else self.form.lower),
                )
            )
            yield from self.choices.descended((yield from self.choices.grown(empty)))

    def dive(self, state: State) -> Iterator[Step]:
        """Branch until there is a point. Nothing else that the branching learns is used."""
        if relaxator := self.refits.relaxator_for_nodes():
            tree = Tree(relaxator, self.domains, state, self.refits, Request(deadline=state.deadline), helping=True)
            while state.best is None and not tree.finished:
                tree.step()
                yield Step(0.0)

    def improve(self, state: State) -> Iterator[Step]:
        if not len(self.form.choices) and self.form.convex_apart_from_choices:
            return
        methods = [self._roundings(state), self._restarts(state)]
        if len(self.form.choices):
            methods += [self._polishing(state), self._neighbourhoods(state)]
        if self.choices.only_counts and len(self.form.links) and self.form.convex_apart_from_choices:
            methods.append(self._pursuits(state))
        spent = np.zeros(len(methods))
        while True:
            at, effort = int(np.argmin(spent)), state.effort
            step = next(methods[at])  # a neighbourhood's tree counts its effort in the state
            spent[at] += max(step.effort + state.effort - effort, IDLE)
            if step.found and step.found.value < state.cutoff:
                spent[at] = spent.min()
            yield step

    def _pursued(self, state: State, weights: Array | None) -> Iterator[Step]:
        for point, effort in self.pursuit.points(state.deadline, weights):
            yield Step(effort)
            if point is not None:
                yield from self._round_and_descend(point, state, descend=weights is not None)
            if state.best and not self.choices.only_counts:  # then reweighting barely changes the solution
                return

    def _round_and_descend(self, point: Array, state: State, descend: bool = True) -> Iterator[Step]:
        sizes = np.where(self.choices.switches, self.choices.sizes(point), np.abs(point[self.form.choices]))
        self._favoured = MEMORY * self._favoured + np.sqrt(sizes / (sizes.max(initial=0.0) or 1.0))
        found = yield from self.choices.rounded(point)
        if found.refit.value == np.inf and not state.best and (key := found.values.tobytes()) not in self._staged:
            self._staged.add(key)
            if relaxator := self.refits.relaxator_for_nodes():
                found = (yield from rounded_by_stages(self.choices, point, relaxator)) or found
        if descend and found.refit.value <= state.value + PROMISING * abs(state.value):
            yield from self.choices.descended(found)

    def _from_best(self, state: State) -> Iterator[Step]:
        if state.best:
            values = self.choices.followed(self.choices.values_at(state.best.point))
            found = yield from self.choices.tried(values, state.best.point)
            yield from self.choices.descended((yield from self.choices.grown(found)))

    def _roundings(self, state: State) -> Iterator[Step]:
        while True:
            yield Step(IDLE)
            if state.suggestions:
                yield from self._round_and_descend(state.suggestions.pop(), state)

    def _polishing(self, state: State) -> Iterator[Step]:
        """Each new best point, whoever found it."""
        best = None
        while True:
            yield Step(IDLE)
            if state.best is not best:
                best = state.best
                yield from self._from_best(state)

    def _pursuits(self, state: State) -> Iterator[Step]:
        """From random weights, which favour the best point's entries half the time."""
        random, entries = self.refits.random, self.pursuit.entries
        while True:
            weights = random.lognormal(0.0, WEIGHT_SPREAD, len(entries))
            if state.best and random.random() < 0.5:
                kept = (state.best.point[entries] != 0) & (random.random(len(entries)) < KEPT)
                weights *= np.where(kept, KEPT_WEIGHT, 1.0)
            yield from self._pursued(state, weights)

    def _restarts(self, state: State) -> Iterator[Step]:
        """Kick the best point, or the last that was nearly as good; grow it back, and descend."""
        choices, random, current = self.choices, self.refits.random, None
        while True:
            yield Step(IDLE)
            if not len(self.form.choices):
                yield from choices.tried(choices.lower, self.refits.units * random.standard_normal(self.form.size))
            elif state.best:
                values = self._kicked(current.values if current else choices.values_at(state.best.point))
                found = yield from choices.tried(
                    choices.filled(values, random.permutation(len(values))), state.best.point
                )
                found = yield from choices.grown(found, random)
                found = yield from choices.descended(found)
                current = found if found.refit.value <= state.value + PROMISING * abs(state.value) else None

    def _kicked(self, values: Array) -> Array:
        """Some of the choices in use step down, and a favoured one comes in."""
        choices, random = self.choices, self.refits.random
        used = np.flatnonzero((values > choices.lower) & (choices.switches | ~choices.switches.any()))
        share = 1.0 if random.random() < FRESH_STARTS else MOST_KICKED
        leaving = random.permutation(used)[: random.integers(1, 2 + int(share * len(used)))]
        unused = np.flatnonzero((values < choices.upper) & (choices.switches | ~choices.switches.any()))
        weights, count = self._favoured[unused] + UNFAVOURED, 1 if choices.switches.any() else len(leaving)
        joining = random.choice(unused, count, p=weights / weights.sum()) if len(unused) else unused
        return choices.moved(values, list(joining), list(leaving))

    def _neighbourhoods(self, state: State) -> Iterator[Step]:
        """Search exactly among the choices in use and a few that the relaxations favour; the rest stay as they are."""
        choices, random, width = self.choices, self.refits.random, float(FIRST_WIDTH)
        while True:
            yield Step(IDLE)
            if (relaxator := self.leader()) is None or not (state.best or self._favoured.any()):
                continue
            values = choices.values_at(state.best.point) if state.best else choices.lower
            scores = (self._favoured + UNFAVOURED) * random.random(len(values))
            if state.best and random.random() < 0.5:
                found = yield from choices.tried(values, state.best.point)
                attractive = (yield from choices.ranked(found))[1][: 2 * int(width)]
                scores[attractive] += scores.max() * random.random(len(attractive))
            is_used = choices.switches & (values > 0)
            free = largest(np.where(is_used | (~choices.switches & choices.switches.any()), -1.0, scores), int(width))
            released = random.permutation(np.flatnonzero(is_used))[: max(2, int(1.5 * width))]
            held = choices.switches.copy() if choices.switches.any() else np.ones(len(values), dtype=bool)
            held[free] = held[released] = False
            root = SearchNode(NO_BOUND, change=Change(self.form.choices[held], values[held], values[held]))
            tree = Tree(
                relaxator, self.domains, state, self.refits, Request(deadline=state.deadline), root, helping=True
            )
            while not tree.finished and tree.nodes < NEIGHBOURHOOD_NODES:
                tree.step()
                yield Step(0.0)
            width = float(np.clip(width * (WIDER if tree.finished or not state.best else NARROWER), 2, len(values)))
