"""The subset search as a subtree solver."""

from math import comb
from typing import Any

import numpy as np

from spdsl.base.arrays import LEAST_DIVISOR, Array, safe_norms
from spdsl.base.clock import check_time
from spdsl.base.jit import kernel
from spdsl.base.precise import product
from spdsl.conic.duality import Bound
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Part, Relaxator, Request
from spdsl.search.node import Change
from spdsl.structures.least_squares import subsets
from spdsl.structures.least_squares.match import Goal, Squares
from spdsl.structures.least_squares.projection import Projector, Remainder
from spdsl.structures.least_squares.regression import stepwise

SECONDS_PER_ENTRY = 2e-10  # of a Gram matrix that the search updates
SLICE = 0.05  # effort, after which what is left is handed back; so the clock is looked at, and work can be shared
CALL_EFFORT, PART_EFFORT = 2.5e-4, 3e-5  # of a call, and of each part that it hands back
POINT_EFFORT = 4e-4  # to fit a support and judge it
INTERPRETED_SUPPORTS = 1500  # a search of fewer is not worth loading Numba for
MOST_STACKED = 6e7  # entries in the stack of Gram matrices
MOST_SUSPECTS = 40, 1000  # supports handed back at once: for a model that it covers, and for one that may refuse them
RECORD_LENGTH = 400_000  # entries of the proof that one call may write
LONGEST_ENUMERATION = 1e11  # supports; with more columns than rows, little but enumeration is left
MULTIPLIER_ROUNDS = 2  # each takes five digits off what a heavy row misses its equation by
SIDE_ROW_TOLERANCE = 1e-9  # of a row's terms, so that rounding rules out no support
SHARES = 1.0, 0.05  # while it is closing nodes, and when it is hopeless or its supports are being refused
RESOLUTION = 1e-15  # relative: a singular value or a coefficient below this is rounding
NEAR_FIT = 1e-6  # of the fit's terms; a smaller residual is refined in extra precision
EXACT_FIT_EFFORT, STEPWISE_EFFORT = 1e-3, 1e-3  # of a fit in rational arithmetic, and of swaps from a support
LEAST_PRIORITY, MOST_GAIN = 1e-9, 1e100  # keep each column's priority positive and finite


def question(squares: Squares, box: Box, remainder: Remainder, goal: Goal) -> subsets.Question:
    indicators, side = squares.indicators[remainder.columns], squares.side_rows
    rows, room = np.zeros((len(indicators), 0)), np.zeros(0)
    if len(side):
        rows = (
            side.without(~squares.form.mask(indicators))
            .dense(np.sort(indicators))
            .T[np.argsort(np.argsort(indicators))]
        )
        # An indicator whose column is held at zero may still be switched on, to make room for others.
        others = side.without(squares.form.mask(indicators)).interval(*box)[0]
        room = SIDE_ROW_TOLERANCE * side.term_sizes(box[1]) - others
    return subsets.Question(remainder.gram, goal.level, goal.penalty, goal.remaining, np.ascontiguousarray(rows), room)


def change_for(squares: Squares, remainder: Remainder, part: Array) -> Change:
    indicators = squares.indicators[remainder.columns]
    out = np.append(indicators[part == subsets.OUT], squares.indicators[remainder.dominated])
    return Change.fixing(indicators[part == subsets.IN], out)


def fitted(squares: Squares, chosen: Array) -> Array:
    """The least-squares point on these columns. A near fit is refined, since rounding would be much of its residual."""
    own = squares.weighted(chosen)
    unit = safe_norms(own[:, :-1], axis=0)
    columns, values = own[:, :-1] / unit, np.append(np.zeros(len(chosen)), -1.0)
    values[:-1] = np.linalg.lstsq(columns, own[:, -1], rcond=RESOLUTION)[0] / unit
    equations = slice(len(squares.target) - squares.equations, len(squares.target))
    wanted = own[equations, -1].copy()
    for _ in range(MULTIPLIER_ROUNDS if 0 < squares.equations < len(own) else 0):
        own[equations, -1] += wanted - own[equations, :-1] @ values[:-1]
        values[:-1] = np.linalg.lstsq(columns, own[:, -1], rcond=RESOLUTION)[0] / unit
    if np.linalg.norm(own @ values) < NEAR_FIT * np.abs(values[:-1] * unit).sum():
        values[:-1] -= np.linalg.lstsq(columns, product(own, values[:, None]).high[:, 0], rcond=RESOLUTION)[0] / unit
        values[:-1][np.abs(values[:-1]) * unit < RESOLUTION * np.linalg.norm(own[:, -1])] = 0.0
    return squares.point(chosen, values[:-1])


class SubsetRelaxator(Relaxator):
    name = "least_squares/subsets"
    searches = True

    def __init__(self, squares: Squares) -> None:
        self.squares, self.projector = squares, Projector(squares)
        self.exact = self.refits = squares.exact
        height, width = squares.matrix.shape
        height += int(np.count_nonzero(squares.ridge))
        # Effort: one QR factorisation.
        self.setup_effort = 1e-10 * height * width * min(height, width)
        self._most_share = SHARES[0]
        self._started = False

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        squares, effort = self.squares, CALL_EFFORT + self.setup_effort * (not self._started)
        check_time(effort)
        self._started = True
        chosen, candidates, offset = squares.at_node(box)
        goal, height = squares.goal(box, candidates, offset, request.target), self.projector.height
        # Effort: projecting the chosen columns out of each other, and out of the candidates.
        effort += height * (len(chosen) + 5) * (3e-10 * len(chosen) + 2e-10 * len(candidates))
        if (remaining := goal.remaining) == 0:
            certificate = {"enough": request.cutoff - offset if squares.limit is None else goal.level}
            least, values = self.projector.support_bound(chosen, certificate["enough"])
            bound, certificate["target"] = goal.bound(least.value, least.certified), request.target
            solved = NodeBound(
                effort=effort + EXACT_FIT_EFFORT * (values is not None), bound=bound, certificate=certificate
            )
            if bound.value < request.cutoff or request.final or not squares.exact:
                solved.point = fitted(squares, chosen)
                solved.candidates = [solved.point] + ([] if values is None else [squares.point(chosen, values)])
                solved.candidates = solved.candidates if bound.value < request.target else []
            return solved
        remainder = self.projector.remainder(chosen, candidates, remaining)
        size = len(remainder.columns)
        # Effort: the candidates' Gram matrix.
        effort += 6e-11 * size**2 * (height + 100)
        solved = NodeBound(effort=effort, bound=Bound(offset, certified=True), certificate={})
        solved.priorities = self._priorities(remainder)
        if np.isfinite(goal.level) and size**2 * max(1, remaining - 1) <= MOST_STACKED:
            self._search(solved, question(squares, box, remainder, goal), chosen, remainder, goal, request)
        else:
            self.share = SHARES[1]
        return solved

    def _priorities(self, remainder: Remainder) -> Array:
        gains = np.zeros(self.squares.form.size)
        lengths = np.maximum(np.diag(remainder.gram)[:-1], LEAST_DIVISOR)
        gains[self.squares.indicators[remainder.columns]] = np.minimum(
            remainder.gram[-1, :-1] ** 2 / lengths, MOST_GAIN
        )
        return gains[self.squares.form.choices] / (gains.max() or 1.0) + LEAST_PRIORITY

    def _search(
        self,
        solved: NodeBound,
        asked: subsets.Question,
        chosen: Array,
        remainder: Remainder,
        goal: Goal,
        request: Request,
    ) -> None:
        squares, gram, size, depth = self.squares, asked.gram, len(remainder.columns), max(1, asked.budget - 1)
        stack = subsets.Stack(
            np.empty((depth, size, size)),
            np.empty((depth, 3, size)),
            np.empty((depth, size), np.int64),
            np.empty(depth),
            np.empty(depth + 1, np.int64),
        )
        stack.grams[0], stack.columns[0], stack.residuals[0] = gram[:-1, :-1], np.arange(size), gram[-1, -1]
        stack.vectors[0, 0], stack.vectors[0, 1] = np.diag(gram)[:-1], gram[-1, :-1]
        most = MOST_SUSPECTS[not squares.exact] + depth + 4
        record, parts, values = np.empty(RECORD_LENGTH, np.int32), np.empty((most, size), np.int8), np.empty(most)
        supports = comb(size, min(asked.budget, size // 2))
        written, handed, solved.nodes, work, whole = kernel(subsets.explore, supports > INTERPRETED_SUPPORTS)(
            asked, stack, np.empty((size + 4, size)), record, parts, values, SLICE / SECONDS_PER_ENTRY
        )
        solved.effort += work * SECONDS_PER_ENTRY + handed * PART_EFFORT
        is_support = np.flatnonzero((parts[:handed] != subsets.OPEN).all(axis=1))
        if request.top > 1 and squares.exact:
            for at in is_support[np.argsort(values[is_support])[: request.top]]:
                support = np.append(chosen[squares.indicators[chosen] >= 0], remainder.columns[parts[at] == subsets.IN])
                solved.candidates = [*solved.candidates, fitted(squares, np.append(squares.free, np.sort(support)))]
                solved.effort += POINT_EFFORT
        elif len(is_support) and squares.exact:
            best = is_support[np.argmin(np.where(np.isfinite(values[is_support]), values[is_support], np.inf))]
            support = np.append(chosen[squares.indicators[chosen] >= 0], remainder.columns[parts[best] == subsets.IN])
            improved = stepwise(squares.regression, np.searchsorted(squares.counted, support), request.deadline)
            solved.candidates = [fitted(squares, np.append(squares.free, squares.counted[improved.support]))]
            solved.effort += STEPWISE_EFFORT
        if len(chosen) == len(squares.free) and size == len(squares.counted) > len(squares.target):
            self._most_share = SHARES[comb(size, min(asked.budget, size // 2)) > LONGEST_ENUMERATION]
        swamped = not squares.exact and len(is_support) >= MOST_SUSPECTS[1] / 2
        self.share = SHARES[1] if swamped else min(self._most_share, 2 * self.share)
        if written:
            solved.certificate = {"target": request.target, "record": record[:written].copy()}
            solved.rest = goal.bound(goal.level, remainder.certified)
            solved.bound = goal.bound(whole, remainder.certified) if handed else solved.rest
            solved.parts = [
                Part(change_for(squares, remainder, part), goal.bound(value, remainder.certified).value)
                for part, value in zip(parts[:handed], values[:handed], strict=True)
            ]
