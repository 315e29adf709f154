"""Change points, as the search and the checker see them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from spdsl.passes.form import Box, NormalForm
from spdsl.search.contract import Checker, Heuristic, NodeBound, Relaxator, Request, Step
from spdsl.search.node import Certificate
from spdsl.search.state import State
from spdsl.structures.chain.checker import TableChecker
from spdsl.structures.chain.match import match
from spdsl.structures.chain.recursion import Recursion
from spdsl.structures.chain.series import Series
from spdsl.structures.contract import Decline, Memory, Structure

STEP_EFFORT = 0.05  # after which a step returns, so that the clock is looked at
POINT_EFFORT = 2e-4, 2e-7  # to make a point and judge it: at least, and for each unknown
OPENING_EFFORT, OPENING_SHARE = 0.5, 1000.0  # the root nearly always settles the model, so at first it goes alone
GRID = 64  # times, evenly spread, at which a heuristic round may put changes; it also tries near the last round's


@dataclass(frozen=True, eq=False)
class ChangePoints(Structure):
    name = "change_points"
    keeps_runners_up = True
    series: Series

    @classmethod
    def match(cls, form: NormalForm, memory: Memory) -> Self | Decline:
        return found if isinstance(found := match(form), Decline) else cls(found)

    def relaxators(self) -> list[Relaxator]:
        return [TableRelaxator(self.series)]

    def heuristics(self, seed: int) -> list[Heuristic]:
        return [CoarseChanges(self.series, seed)]

    def checker(self, method: str, header: Certificate) -> Checker:
        return TableChecker(self.series)


def _point_effort(series: Series) -> float:
    return POINT_EFFORT[0] + POINT_EFFORT[1] * series.form.size


class TableRelaxator(Relaxator):
    name = "change_points/table"
    searches = refits = True

    def __init__(self, series: Series) -> None:
        self.series, self.recursion, self.share = series, Recursion(series), OPENING_SHARE
        self._effort = 0.0

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        series, breaks = self.series, self.series.breaks(box)
        steps, starts = warm or (self.recursion.solve(breaks), np.flatnonzero(breaks.forced))
        solved, earlier = NodeBound(effort=_point_effort(series)), starts
        for step in steps:
            solved.effort, starts = solved.effort + step.effort, starts if step.starts is None else step.starts
            if step.proof and step.proof[0].value >= solved.bound.value:
                solved.bound, solved.certificate = step.proof
            if step.effort and (solved.effort > STEP_EFFORT or request.deadline.passed):
                solved.unfinished, solved.warm, solved.nodes = True, (steps, starts), 0
                break
        self._effort += solved.effort
        if not solved.unfinished or self._effort > OPENING_EFFORT:
            self.share = Relaxator.share
        if starts is not earlier and solved.bound.value < request.cutoff:
            solved.candidates = [point := series.point(starts)]
            # If the model turns the point down, its changes are what to branch on, so they are shown as half made.
            solved.point = point.copy()
            solved.point[series.indicator[starts[~breaks.forced[starts]]]] = 0.5
        return solved


class CoarseChanges(Heuristic):
    """The recursion over a few times only. It gives good points where pruning fails, as it does on a smooth trend."""

    def __init__(self, series: Series, seed: int) -> None:
        self.series, self.seed = series, seed
        self.breaks = series.breaks((series.form.lower, series.form.upper))

    def first_points(self, state: State) -> Iterator[Step]:
        yield Step(_point_effort(self.series), [self.series.point(np.flatnonzero(self.breaks.forced))])

    def improve(self, state: State) -> Iterator[Step]:
        random, recursion, breaks = np.random.default_rng(self.seed), Recursion(self.series), self.breaks
        length, starts = len(breaks.price), np.flatnonzero(breaks.forced)
        while spacing := length // GRID:
            shifts = np.append(0, random.choice([-1, 1], 8) * spacing ** random.random(8)).astype(np.intp)
            allowed = np.arange(length) % spacing == random.integers(spacing)
            allowed[np.clip(starts[:, None] + shifts, 0, length - 1)] = True
            price, earlier = np.where(allowed, breaks.price, np.inf), starts
            budget = min(breaks.budget, int(np.isfinite(price).sum()))
            for step in recursion.solve(replace(breaks, price=price, budget=budget)):
                starts = starts if step.starts is None else step.starts
                yield Step(step.effort)
            yield Step(
                _point_effort(self.series), [] if np.array_equal(starts, earlier) else [self.series.point(starts)]
            )
