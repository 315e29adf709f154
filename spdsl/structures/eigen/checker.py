"""Replays the pivoting tests. It takes the pivots as given, and makes sure that they leave no violating set."""

from collections.abc import Iterator

import numpy as np

from spdsl.base.arrays import Array
from spdsl.passes.form import Box
from spdsl.search.contract import Checked
from spdsl.search.node import Certificate
from spdsl.structures.eigen.limits import Limits
from spdsl.structures.eigen.match import Sphere
from spdsl.structures.eigen.pivots import END, SLACK, STOPPED

Uncovered = list[tuple[list[int], Array]]  # for each part: the variables that it holds, and those that it may add


def check_pivots(sphere: Sphere, box: Box, certificate: Certificate) -> Checked:
    if sphere.infeasible:
        return Checked(sphere.to_form(-np.inf))
    limits = Limits(sphere, box)
    for test in certificate["tests"]:
        count, theta = int(test["count"]), float(test["theta"])
        if not np.isfinite(theta) or count < max(1, limits.chosen) or (matrix := limits.beyond_chosen(theta)) is None:
            raise ValueError("the chosen variables alone have more variance than a test allows")
        replay = _Replay(iter(np.asarray(test["record"]).tolist()), theta, limits.floor)
        replay.node(matrix, np.arange(len(matrix)), [], count - limits.chosen)
        if not replay.uncovered:
            limits.lower(count, theta)
        elif limits.one_to_one and not sphere.problem.penalty and count == len(limits.values):
            parts = [limits.change_for(np.array(held, dtype=np.intp), addable) for held, addable in replay.uncovered]
            return Checked(sphere.to_form(limits.bound), parts=parts, rest=sphere.to_form(theta))
    return Checked(sphere.to_form(limits.bound))


class _Replay:
    def __init__(self, record: Iterator[int], theta: float, floor: float) -> None:
        self.record, self.theta, self.floor = record, theta, floor
        self.uncovered: Uncovered = []

    def _read(self) -> int:
        if (number := next(self.record, None)) is None:
            raise ValueError("a test's record ends early")
        return number

    def node(self, matrix: Array, variables: Array, held: list[int], room: int) -> None:
        """`variables` are in rising order."""
        slack = self.theta - np.diag(matrix)
        if room > 0 and not (slack > 0).all():
            raise ValueError("a set of variables has more variance than a test allows")
        if room < 2 or len(variables) < 2:
            return
        listed = np.array([self._read() for _ in range(min(self._read(), len(variables)))], dtype=np.intp)
        pivots = np.searchsorted(variables, listed).clip(max=len(variables) - 1)
        rank = np.full(len(variables), len(pivots))
        rank[pivots] = np.arange(len(pivots))
        scaled = np.abs(matrix) / np.sqrt(np.outer(slack, slack))
        np.fill_diagonal(scaled, 0.0)
        strongest = _largest(scaled, room - 1)
        if (variables[pivots] != listed).any() or (rank[pivots] != np.arange(len(pivots))).any():
            raise ValueError("a pivot is no candidate")
        if (strongest.sum(axis=1)[rank == len(pivots)] > (1 + SLACK) / 2).any():
            raise ValueError("a variable that could lead a violating set is never a pivot")
        later = rank > np.arange(len(pivots))[:, None]
        diagonals = np.diag(matrix) + matrix[pivots] ** 2 / slack[pivots, None]
        kept = later & self._may_join(diagonals, later, np.square(strongest).sum(axis=1), pivots, room)
        waiting = ((diagonals >= self.theta) & later).any(axis=1) | (kept.sum(axis=1) > 1)
        while (at := self._read()) >= 0:
            inside, column = np.flatnonzero(kept[at]), matrix[pivots[at]]
            if ((diagonals[at] >= self.theta) & later[at]).any() or len(inside) < 2:
                raise ValueError("a set of variables has more variance than a test allows")
            child = matrix[inside[:, None], inside] + np.outer(column[inside], column[inside] / slack[pivots[at]])
            self.node(child, variables[inside], [*held, int(listed[at])], room - 1)
            waiting[at] = False
        if at == STOPPED:
            waiting[(first := max(0, min(self._read(), len(pivots)))) :] = False
            self.uncovered.append((held, variables[rank >= first]))
        if waiting.any() or at not in (END, STOPPED):
            raise ValueError("a test leaves a pivot unexplored")

    def _may_join(self, diagonals: Array, later: Array, squares: Array, pivots: Array, room: int) -> Array:
        """For each pivot, the variables that can be in a set that has a large enough trace and Frobenius norm."""
        joins = np.full(later.shape, room > 2)
        tests = [(np.where(later, squares, 0.0), SLACK * room / (room - 1) - squares[pivots])]
        if self.floor > -np.inf:
            tests.append(
                (np.where(later, diagonals - self.floor, 0.0), np.full(len(pivots), SLACK * (self.theta - self.floor)))
            )
        for values, needed in tests if room > 2 and len(pivots) else ():
            others = _largest(values, room - 2)
            least = others.min(axis=1) * (others.shape[1] == room - 2)
            joins &= np.minimum(values, least[:, None]) >= (needed - others.sum(axis=1))[:, None]
        return joins


def _largest(rows: Array, count: int) -> Array:
    return rows if count >= rows.shape[1] else np.partition(rows, -count, axis=1)[:, -count:]
