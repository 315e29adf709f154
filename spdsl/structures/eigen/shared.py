"""The exact search for r components on k shared variables.

Write S = A'A, after a shift, and let f be the sum of a matrix's r largest eigenvalues, which is subadditive. A node
has chosen the columns C and has room for m more. Each candidate j takes an equal share of what is chosen:

    s_j = f(A_C A_C' / m + a_j a_j'),

and no m candidates give more than the sum of their s_j. Nodes of one depth are bounded many at a time. For each depth,
the record holds every node's number of children, and the variable that each child adds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spdsl.base.arrays import TINY, Array
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Relaxator, Request
from spdsl.search.settings import EXACTING_GAP
from spdsl.structures.eigen import ratio_points
from spdsl.structures.eigen.exact import POLISH_EFFORT, SETUP_EFFORT, SLICE
from spdsl.structures.eigen.ratio_match import Ellipsoids
from spdsl.structures.eigen.shared_checker import semidefinite_form

BATCH = 20_000  # candidates that are bounded at once; more would leave the cache
BATCH_EFFORT, NODE_EFFORT, ENTRY_EFFORT = 2e-4, 1e-6, 4e-9  # the last is for a candidate, a chosen one and a component
MOST_NODES = 20_000_000  # the record of more would be too large to keep
GRID = 2.0**-40  # shares are rounded up to this, so that rounding errors break no ties
NONE = -1  # fills out a node's row of candidates


@dataclass(frozen=True, eq=False)
class _Batch:
    chosen: Array  # a row for each node
    candidates: Array


class SharedSearch(Relaxator):
    name, searches, branches = "ratio/shared", True, False

    def __init__(self, sphere: Ellipsoids) -> None:
        self.sphere, self.problem, self.exact = sphere, sphere.problem, sphere.exact
        self.setup_effort = SETUP_EFFORT * len(sphere.index) ** 2
        self._goal, self._nodes = -np.inf, 0  # the goal only rises, so what has been pruned stays so
        self._counts: list[list[Array]] = [[] for _ in range(self.problem.budget)]
        self._added: list[list[Array]] = [[] for _ in range(self.problem.budget)]

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        solved, stack = NodeBound(effort=0.0, nodes=0), warm or self._start()
        self._goal = max(self._goal, self.sphere.from_form(request.target) - self._shift)
        while stack and solved.effort < SLICE and not solved.candidates:
            if (batch := next(stack[-1], None)) is None:
                stack.pop()
                continue
            count, depth = batch.chosen.shape
            entries = batch.candidates.size * (1 + depth + self.problem.components**2)
            solved.effort += BATCH_EFFORT + NODE_EFFORT * count * depth + ENTRY_EFFORT * entries
            solved.nodes, self._nodes = solved.nodes + count, self._nodes + count
            if depth < self.problem.budget:
                stack.append(self._children(batch))
            else:
                self._try_supports(batch.chosen, solved, request)
        if stack:
            solved.unfinished, solved.warm = self._nodes < MOST_NODES, stack
            return solved
        value = self._goal + self._shift + self._noise
        counts, added = ([np.concatenate(each) for each in lists if each] for lists in (self._counts, self._added))
        solved.bound = self.sphere.to_form(value)
        solved.certificate = {"value": value, "counts": counts, "added": added}
        return solved

    def _start(self) -> list[Iterator[_Batch]]:
        self._matrix, self._shift, margin = semidefinite_form(self.sphere)
        self._noise = 2 * margin
        # Where variances tie, loosely correlated variables come first: they are soon ruled out, and so are then absent.
        closeness = np.sort(np.square(self._matrix), axis=1)[:, -self.problem.budget :].sum(axis=1)
        order = np.argsort(closeness, kind="stable")
        return [iter([_Batch(np.zeros((1, 0), dtype=np.intp), order[None])])]

    def _try_supports(self, supports: Array, solved: NodeBound, request: Request) -> None:
        blocks = self._matrix[supports[:, :, None], supports[:, None, :]]
        values = np.linalg.eigvalsh(blocks)[:, -self.problem.components :].sum(axis=1)
        if values.max() > self._goal:
            self._goal = values.max() * (1 + EXACTING_GAP / 2)
            found = ratio_points.fit(self.problem, supports[values.argmax()])
            found = ratio_points.swaps(self.problem, found, request.deadline)
            solved.candidates = self.sphere.candidates(found.vector(len(self._matrix)))
            solved.effort += POLISH_EFFORT

    def _children(self, batch: _Batch) -> Iterator[_Batch]:
        depth, room = batch.chosen.shape[1], self.problem.budget - batch.chosen.shape[1]
        shares = np.floor(self._shares(batch, room) / GRID + 1.5) * GRID
        shares[batch.candidates == NONE] = -np.inf
        alive = np.flatnonzero(np.partition(shares, -room, axis=1)[:, -room:].sum(axis=1) > self._goal)
        order = np.argsort(-shares[alive], axis=1, kind="stable")
        shares, candidates = (np.take_along_axis(each[alive], order, axis=1) for each in (shares, batch.candidates))
        candidates[shares + shares[:, : room - 1].sum(axis=1, keepdims=True) <= self._goal] = NONE
        # A child takes one candidate and may add only later ones, so the next few are the best that it has.
        counts = np.zeros(len(batch.chosen), dtype=np.int32)
        counts[alive] = (sliding_window_view(shares, room, axis=1).sum(axis=2) > self._goal).sum(axis=1)
        parents, places = np.nonzero(np.arange(shares.shape[1]) < counts[alive, None])
        self._counts[depth].append(counts)
        self._added[depth].append(candidates[parents, places].astype(np.int32))

        widths = (candidates != NONE).sum(axis=1)[parents] - places - 1
        padded, start = np.column_stack([candidates, np.full(len(alive), NONE)]), 0
        while start < len(parents):
            part = slice(start, start + 1 + BATCH // (depth + 1 + widths[start:].max()))
            later = np.minimum(places[part, None] + 1 + np.arange(max(widths[part].max(), room)), candidates.shape[1])
            chosen = np.column_stack([batch.chosen[alive[parents[part]]], candidates[parents[part], places[part]]])
            yield _Batch(chosen, padded[parents[part, None], later])
            start = part.stop

    def _shares(self, batch: _Batch, room: int) -> Array:
        """Upper bounds on the s_j, from one decomposition at each node.

        With the eigenvalues past the r-th raised to the next one, adding a_j leaves one eigenvalue out of the sum. It
        solves `t (1 + sum z_i^2 / (gap_i - t)) = rest`, where z is a_j in the r leading eigenvectors and `rest` is its
        squared length outside them. Moving every pole to the nearest gives a quadratic, whose root is no larger.
        """
        chosen, count, variances = batch.chosen, self.problem.components, np.diag(self._matrix)
        if chosen.shape[1] < count:
            return variances[chosen].sum(axis=1, keepdims=True) / room + variances[batch.candidates]
        values, vectors = np.linalg.eigh(self._matrix[chosen[:, :, None], chosen[:, None, :]])
        top = np.maximum(values[:, -count:], self._noise)
        following = np.maximum(values[:, -count - 1, None], 0.0) if chosen.shape[1] > count else 0.0
        gaps = np.maximum(values[:, -count:] - following, TINY) / room
        crossed = self._matrix[chosen[:, :, None], batch.candidates[:, None, :]]
        along = np.square((vectors[:, :, -count:] / np.sqrt(top[:, None, :])).swapaxes(1, 2) @ crossed)
        rest, nearest = np.maximum(variances[batch.candidates] - along.sum(axis=1), 0.0), gaps[:, :1]
        middle = rest + nearest + ((nearest / gaps)[:, None, :] @ along)[:, 0]
        left_out = 2 * rest * nearest / (middle + np.sqrt(np.maximum(middle**2 - 4 * rest * nearest, 0.0)))
        return top.sum(axis=1, keepdims=True) / room + variances[batch.candidates] - left_out
