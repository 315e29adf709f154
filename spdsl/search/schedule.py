"""Trees and heuristics take turns by counted effort, and effort follows whatever is closing the gap.

Nothing here depends on the time limit, so a longer run begins as a shorter one did.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from spdsl.base.clock import TimeIsUp
from spdsl.base.errors import LimitError
from spdsl.search import settings
from spdsl.search.contract import Heuristic, Relaxator, Step
from spdsl.search.state import State
from spdsl.search.tree import Tree


@dataclass(eq=False)
class _Turn:
    tree: Tree | None = None
    steps: Iterator[Step] | None = None
    share: float = 1.0
    clock: float = 0.0  # the effort that it has had over its standing at the time; the lowest goes next
    fruitless: float = 0.0  # its effort since it last held the best bound, or found the best point


class Schedule:
    def __init__(self, state: State, interrupt: Callable[[], bool] = lambda: False) -> None:
        """`interrupt` is asked after each piece of work, and ends the run by saying yes."""
        self.state, self.interrupt = state, interrupt
        self.prover: Tree | None = None  # the tree that holds the state's bound
        self.trees: list[Tree] = []  # all that have had a turn
        self.running: list[Tree] = []
        self._milestone: tuple[float, dict[Tree, float]] = 0.0, {}
        self._hopeless = False
        self._opened: list[tuple[Heuristic, Iterator[Step]]] = []

    def _must_stop(self) -> bool:
        return self.interrupt() or self.state.stopped

    def absorb(self, step: Step) -> None:
        state = self.state
        state.effort += step.effort
        state.keep(step.found)
        state.ray = state.ray or step.ray
        for point in step.points:
            state.offer(point)

    def follow(self, steps: Iterator[Step], effort: float = np.inf, until: Callable[[], bool] = lambda: False) -> None:
        """One heuristic, until it ends or has had this much effort."""
        limit = self.state.effort + effort
        while self.state.effort < limit and not until() and not self._must_stop() and (step := next(steps, None)):
            self.absorb(step)

    def credit(self, tree: Tree) -> None:
        if tree not in self.trees:
            self.trees.append(tree)
        if self.state.raise_bound(tree.bound, tree.listed):
            self.prover = tree

    def advance(self, tree: Tree, effort: float = np.inf) -> None:
        """One tree, until it ends or has had this much effort. It takes at least one step."""
        limit = tree.effort + effort
        try:
            if not tree.finished:  # as it may be, by others' work
                tree.step()
            while not tree.finished and tree.effort < limit and not self.state.deadline.passed and not self.state.ray:
                if tree.bound.value >= self.state.cutoff or (tree.nodes == 1 and effort < np.inf):
                    break
                tree.step()
        finally:
            self.credit(tree)
        if self.state.deadline.interrupted:
            raise KeyboardInterrupt

    def open(
        self, heuristics: Sequence[Heuristic], until: Callable[[], bool] = lambda: False, general: bool = True
    ) -> None:
        """First points. A general heuristic is spared when one that knows the structure has found a point."""
        started = dict(self._opened)
        self._opened = [(each, started.get(each) or each.first_points(self.state)) for each in heuristics]
        for heuristic, steps in self._opened:
            if not heuristic.general:
                if self.state.best is None and (step := next(steps, None)):  # even with no time, this one is quick
                    self.absorb(step)
                self.follow(steps, until=until)
            elif general and self.state.best is None:
                self.follow(steps, settings.OPENING_EFFORT, until)

    def leader(self) -> Relaxator | None:
        """Of the relaxators that bound nodes one by one, that with the best bound."""
        trees = [
            tree for tree in self.running if tree.nodes and tree.relaxator.branches and not tree.relaxator.searches
        ]
        return max(trees, key=lambda tree: (_is_exact(tree), tree.bound.value)).relaxator if trees else None

    def run(
        self, trees: Sequence[Tree], heuristics: Sequence[Heuristic], general: Callable[[], Sequence[Tree]]
    ) -> None:
        """`general` makes the trees that suit any model. Most small solves end before they are needed."""
        self.running = []
        beside_exact = any(tree.relaxator.exact for tree in trees)
        self.open(heuristics, general=not beside_exact)
        discount, delay = (settings.BESIDE_EXACT, settings.HEAD_START * self.state.top) if beside_exact else (1.0, 0.0)
        # A structure that covers the model has to be set up in any case, so it waits only for what is quick.
        unavoidable = min((tree.relaxator.setup_effort for tree in trees if tree.relaxator.exact), default=0.0)
        turns = [*self._turns(trees, 1.0, min(0.0, settings.LONGEST_WAIT - unavoidable)), pending := _Turn(clock=delay)]
        for heuristic, opening in self._opened:
            steps = chain(opening, heuristic.improve(self.state))
            start = delay + settings.SLICE + heuristic.setup_effort / heuristic.share
            turns.append(_Turn(steps=steps, share=heuristic.share, clock=start))
        if trees and self.state.bound.value == -np.inf and self.state.deadline.passed:
            self._take(turns[0])  # a first bound is worth the grace
        last_try = np.inf
        while turns and not self._must_stop() and self.state.effort < last_try:
            turn = min(turns, key=lambda each: each.clock)
            if turn is pending:
                turns.remove(pending)
                turns += self._turns(general(), discount, delay)
                continue
            before, cutoff = self.state.effort, self.state.cutoff
            if not self._take(turn):
                turns.remove(turn)
            spent = self.state.effort - before
            self._look_ahead()
            leads = turn.tree is self.prover if turn.tree else self.state.cutoff < cutoff
            turn.fruitless = 0.0 if leads else turn.fruitless + spent
            charged = min(spent, settings.MOST_CHARGED) if turn.tree and leads and turn.tree.nodes <= 1 else spent
            turn.clock += max(charged, settings.NODE_EFFORT) / self._standing(turn, turns)
            if not any(each.tree or each is pending for each in turns) and (
                last_try == np.inf or self.state.cutoff < cutoff
            ):
                last_try = self.state.effort + settings.LAST_TRIES

    def _look_ahead(self) -> None:
        """Each time the effort has doubled: would any tree, at its present rate, close the gap before long?"""
        state, (effort, earlier) = self.state, self._milestone
        if state.effort > max(2 * effort, settings.PATIENCE):
            bounds = {tree: tree.bound.value for tree in self.running}
            self._hopeless = effort > 0 and not any(
                state.cutoff - bound < settings.DOUBLINGS * (bound - earlier.get(tree, bound))
                for tree, bound in bounds.items()
                if earlier.get(tree) != -np.inf
            )
            self._milestone = state.effort, bounds

    def _turns(self, trees: Sequence[Tree], discount: float, delay: float) -> list[_Turn]:
        self.running += trees
        shares = [tree.relaxator.share * (1.0 if tree.relaxator.exact else discount) for tree in trees]
        return [
            _Turn(tree=tree, share=share, clock=delay + tree.relaxator.setup_effort / share)
            for tree, share in zip(trees, shares, strict=True)
        ]

    def _take(self, turn: _Turn) -> bool:
        """Returns whether it has more to do."""
        try:
            if turn.tree:
                turn.tree.leading = turn.tree is self.prover or turn.tree.relaxator.exact
                self.advance(turn.tree, min(settings.SLICE * self.state.top, settings.LONGEST_SLICE))
                return not turn.tree.finished
            assert turn.steps is not None
            if (step := next(turn.steps, None)) is not None:
                self.absorb(step)
            return step is not None
        except LimitError as error:
            self.state.notes.append(error.message)
        except TimeIsUp:  # it could not have ended in the time that is left, though others may
            pass
        return False

    def _standing(self, turn: _Turn, turns: Sequence[_Turn]) -> float:
        """Its share, cut down while it delivers nothing."""
        fading = 1 / np.sqrt(1 + turn.fruitless / settings.PATIENCE)
        if turn.tree is None:
            return turn.share * (settings.WITHOUT_HOPE if self._hopeless else max(fading, settings.LEAST_STANDING))
        relaxator = turn.tree.relaxator
        if relaxator.searches:  # its bound says nothing until it ends, so it judges its own prospects
            return relaxator.share
        rivals = [each.tree for each in turns if each.tree and each.tree.relaxator.branches]
        rivals = [each for each in rivals if _is_exact(each) or self._hopeless or not _is_exact(turn.tree)]
        if turn.tree.bound.value >= max((each.bound.value for each in rivals), default=-np.inf):
            return turn.share
        return turn.share * settings.TRAILING * fading


def _is_exact(tree: Tree) -> bool:
    """An engine that holds the whole model comes first, unless its root has left it with no bound at all."""
    return tree.relaxator.exact and (tree.nodes == 0 or tree.bound.value > -np.inf)
