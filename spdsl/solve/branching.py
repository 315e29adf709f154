"""Branch and bound for any model. A branch holds an entry at zero or pays for it, so no big-M is needed."""

import heapq
from dataclasses import dataclass
from itertools import count

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array, peak
from spdsl.conic.affine import Affine
from spdsl.conic.duality import Bound, lagrangian
from spdsl.conic.intervals import tighten
from spdsl.conic.program import ConeProgram
from spdsl.engines.steps import Search, Step
from spdsl.passes.convex import Box
from spdsl.relaxations.contract import Relaxation, Request
from spdsl.relaxations.sphere import Sphere
from spdsl.solve.heuristics import Heuristics

OPEN, LOW, HIGH = -1, 0, 1
WHOLE = 1e-6  # how near a relaxed choice must be to one of its values to count as made
ROUND_EVERY = 25  # nodes


@dataclass(frozen=True, eq=False)
class _Node:
    state: Array  # OPEN, LOW or HIGH for each choice
    bound: Bound
    suggestion: Array | None = None  # the parent's relaxed point


class BranchAndBound:
    """The relaxation is compiled once; a node only changes the bounds on its unknowns.

    A sphere too large for any conic form bounds its nodes by the largest eigenvalue on the unknowns that are left.
    """

    def __init__(
        self, relaxation: Relaxation | Sphere, heuristics: Heuristics, solver: str | None, rounding: bool
    ) -> None:
        self.relaxation, self.heuristics, self.solver, self.rounding = relaxation, heuristics, solver, rounding
        self.refit, self.tracker, self.form = heuristics.refit, heuristics.tracker, heuristics.form
        form = self.form
        among_choices = [
            rows[np.flatnonzero(rows.within(form.two_valued))] for rows in (form.inequalities, form.equalities)
        ]
        self.rows = Affine.stack([-among_choices[0], among_choices[1], -among_choices[1]])
        self.closed = Bound(np.inf, True)  # the least bound among the parts that are done with
        self.effort, self.solves = 0.0, 0

    def search(self) -> Search:
        tickets = count()
        heap: list[tuple[float, int, _Node]] = []
        node: _Node | None = _Node(np.full(len(self.form.choices), OPEN, dtype=np.int8), self.tracker.bound)
        uncertified = False
        while node or heap:
            node = node or heapq.heappop(heap)[2]
            before = self.effort + self.refit.effort
            children = self._expand(node)
            spent = self.effort + self.refit.effort - before + 1e-4
            # Dive into the first child, since deep nodes give points; the other waits its turn by bound.
            node = children[0] if children else None
            for child in children[1:]:
                heapq.heappush(heap, (child.bound.value, -next(tickets), child))
                uncertified |= not child.bound.certified
            if self.rounding and node and node.suggestion is not None and self.solves % ROUND_EVERY == 0:
                yield from self.heuristics.round(node.suggestion)
            bound = min(
                self.closed.value,
                heap[0][0] if heap else np.inf,
                node.bound.value if node else np.inf,
                self.tracker.value,
            )
            certified = self.closed.certified and not (uncertified and heap) and (node is None or node.bound.certified)
            yield Step(1, spent, bound, certified=certified)

    def _close(self, bound: Bound) -> list[_Node]:
        self.closed = Bound(min(self.closed.value, bound.value), self.closed.certified and bound.certified)
        return []

    def _box(self, state: Array) -> Box | None:
        """The node's bounds, after making the choices that the budgets leave no room for. None if they conflict."""
        form, choices = self.form, self.form.choices
        lower, upper = form.lower.copy(), form.upper.copy()
        lower[choices[state == HIGH]], upper[choices[state == LOW]] = (
            upper[choices[state == HIGH]],
            lower[choices[state == LOW]],
        )
        if len(self.rows):
            low, high = tighten(self.rows, lower, upper)
            slack = 1e-9 * (form.upper[choices] - form.lower[choices])
            up, down = low[choices] > lower[choices] + slack, high[choices] < upper[choices] - slack
            if ((up & (down | (state == LOW))) | (down & (state == HIGH))).any():
                return None
            if (up | down).any():
                state[up], state[down] = HIGH, LOW
                return self._box(state)
        return form.with_choices(lower, upper)

    def _expand(self, node: _Node) -> list[_Node]:
        tracker, state, bound = self.tracker, node.state.copy(), node.bound
        if bound.value >= tracker.cutoff:
            return self._close(bound)
        if (box := self._box(state)) is None:
            return []
        leaf = not (state == OPEN).any()
        if leaf and (self.form.convex_apart_from_choices or (box[0] == box[1]).all()):
            return self._close(max(bound, self.refit(state == HIGH).bound, key=lambda each: each.value))
        self.solves += 1
        relaxed: Array | None
        if isinstance(self.relaxation, Sphere):
            found, relaxed = self.relaxation.spectral_bound(box)
            starts, self.effort = [relaxed], self.effort + 3e-4 + 2e-8 * np.count_nonzero(relaxed) ** 2
        else:
            found, relaxed, starts = self._solve(self.relaxation, state, box, leaf)
        if (bound := max(bound, found, key=lambda each: each.value)).value >= tracker.cutoff:
            return self._close(bound)
        if leaf:  # non-convex even now: the gap that is left is reported as it is
            for start in starts[:2]:
                self.refit(state == HIGH, start, again=True)
            self.refit(state == HIGH)
            return self._close(bound)
        if not (state == OPEN).any():
            return [_Node(state, bound)]
        return self._children(state, bound, relaxed, starts)

    def _solve(
        self, relaxation: Relaxation, state: Array, box: Box, leaf: bool
    ) -> tuple[Bound, Array | None, list[Array]]:
        """A node's bound, its relaxed point, and the points that this suggests."""
        tracker, program, deadline = self.tracker, relaxation.program.restricted(*box), self.refit.deadline
        found = driver.solve(program, self.solver, deadline, 1e-6 if leaf else 1e-5, tracker.cutoff, leaf)
        self.effort += 1e-3 + 2e-6 * program.rows.count
        if found.point is None or found.bound.value >= tracker.cutoff:
            return found.bound, None, []
        tracker.usual_size = tracker.usual_size or found.unit
        if found.certificate and found.certificate.ceiling == np.inf and found.bound.certified:
            self._fix_by_reduced_cost(state, program, found.certificate.dual, found.bound)
        starts = (
            relaxation.read(found.point, Request(deadline)).relaxed
            if relaxation.read
            else [found.point[: self.form.size]]
        )
        return found.bound, found.point, starts

    def _fix_by_reduced_cost(self, state: Array, program: ConeProgram, dual: Array, bound: Bound) -> None:
        """The dual point also bounds the part of the node in which one choice goes against its reduced cost."""
        form, choices, residual = self.form, self.form.choices, lagrangian(program, dual).residual
        width = (program.box[1] - program.box[0])[choices]
        against = bound.value + np.abs(residual[choices]) * width * (1 - 1e-9)
        settled = (state == OPEN) & (against >= self.tracker.cutoff) & (width == (form.upper - form.lower)[choices])
        if settled.any():
            state[settled] = np.where(residual[choices][settled] > 0, LOW, HIGH)
            self._close(Bound(float(against[settled].min()), True))

    def _children(self, state: Array, bound: Bound, relaxed: Array | None, starts: list[Array]) -> list[_Node]:
        form, choices, counting, is_open = self.form, self.form.choices, self.heuristics.counting, state == OPEN
        scores, share = np.zeros(len(state)), np.ones(len(state))
        if relaxed is not None:
            share = (relaxed[choices] - form.lower[choices]) / (form.upper - form.lower)[choices]
            sizes = self.heuristics.strengths(np.abs(starts[0]) / self.refit.units)
            sizes /= peak(sizes) or 1.0
            unpaid = (sizes > WHOLE) & (share < 1 - WHOLE)
            scores = np.where(counting, unpaid * (sizes + share), 2 * np.minimum(share, 1 - share)) * is_open
            pattern = np.where(is_open, np.where(counting, sizes > WHOLE, share > 0.5), state == HIGH)
            free_of_charge = scores[~counting | self.heuristics.costly].max(initial=0.0) <= 2 * WHOLE
            if free_of_charge and self.heuristics.fits(pattern):
                self.refit(pattern, starts[0])
                if bound.value >= self.tracker.cutoff:
                    return self._close(bound)
            scores += 1e-9 * sizes
        at = int(np.argmax(np.where(is_open, scores, -1.0)))
        first = HIGH if counting[at] or share[at] > 0.5 else LOW
        return [
            _Node(
                np.where(np.arange(len(state)) == at, side, state).astype(np.int8), bound, starts[0] if starts else None
            )
            for side in (first, 1 - first)
        ]
