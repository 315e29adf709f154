"""Replays the pivoting tests. It takes the pivots as given, and makes sure that they leave no violating set."""

from collections.abc import Iterator

import numpy as np

from spdsl.base.arrays import Array, is_definite
from spdsl.passes.form import Box
from spdsl.search.contract import Checked
from spdsl.search.node import Certificate
from spdsl.structures.eigen.claim import END, SLACK, STOPPED, Claim
from spdsl.structures.eigen.match import Sphere
from spdsl.structures.eigen.subproblem import subproblem

VIOLATED = "a set of variables does better than a test allows"


def check_pivots(sphere: Sphere, box: Box, certificate: Certificate) -> Checked:
    if sphere.infeasible:
        return Checked(sphere.to_form(-np.inf))
    node = subproblem(sphere, box, bool(certificate["rounded"]), bool(certificate["decomposed"]))
    for test in certificate["tests"]:
        count, value = int(test["count"]), float(test["value"])
        if not (np.isfinite(value) and max(1, node.chosen) <= count <= len(node.counts)):
            raise ValueError("a test is about no possible support")
        if (claim := node.claim(count, value)) is None:
            raise ValueError(VIOLATED)
        replay = _Replay(claim, iter(np.asarray(test["record"]).tolist()))
        replay.node(claim.matrix, np.arange(len(claim.matrix)), claim.rooms, [])
        if not replay.uncovered:
            node.tighten(count, value)
        elif node.can_split and count == len(node.counts):
            parts = [node.change_for(np.array(held, dtype=np.intp), addable) for held, addable in replay.uncovered]
            return Checked(node.to_form(node.bound), parts=parts, rest=node.to_form(value))
    return Checked(node.to_form(node.bound))


class _Replay:
    def __init__(self, claim: Claim, record: Iterator[int]) -> None:
        self.claim, self.record = claim, record
        self.uncovered: list[tuple[list[int], Array]] = []  # each part's variables, and those that it may add

    def _read(self) -> int:
        if (number := next(self.record, None)) is None:
            raise ValueError("a test's record ends early")
        return number

    def _read_pivots(self, variables: Array) -> Array:
        listed = np.array([self._read() for _ in range(min(self._read(), len(variables)))], dtype=np.intp)
        pivots = np.searchsorted(variables, listed).clip(max=len(variables) - 1)
        if (variables[pivots] != listed).any() or len(set(listed.tolist())) < len(listed):
            raise ValueError("a pivot is no candidate")
        return pivots

    def node(self, matrix: Array, variables: Array, rooms: Array, held: list[int]) -> None:
        """`variables` are in rising order."""
        level, room, groups = self.claim.level, self.claim.room - len(held), self.claim.groups[variables]
        slack = level - np.diag(matrix)
        if room > 0 and not (slack > 0).all():
            raise ValueError(VIOLATED)
        if room < 2 or len(variables) < 2:
            return
        pivots = self._read_pivots(variables)
        rank = np.full(len(variables), len(pivots))
        rank[pivots] = np.arange(len(pivots))

        strongest = _strongest(np.abs(matrix) / np.sqrt(np.outer(slack, slack)), groups, rooms, room)
        rest = np.flatnonzero(rank == len(pivots))
        dominant = (strongest[rest].sum(axis=1) <= (1 + SLACK) / 2).all()
        if not (dominant or is_definite(level * np.eye(len(rest)) - matrix[rest[:, None], rest])):
            raise ValueError("a violating set may hold no pivot")

        # From here on, each pivot has a row.
        later = (rank > np.arange(len(pivots))[:, None]) & (rooms[groups] > (groups == groups[pivots, None]))
        columns = matrix[pivots] * (1 / np.sqrt(slack[pivots, None]))
        diagonals = np.diag(matrix) + columns**2
        kept = later & self._may_join(diagonals, later, np.square(strongest).sum(axis=1), pivots, room)
        children = kept.sum(axis=1) > 1

        def child(at: int) -> tuple[Array, Array, Array]:
            inside, rooms_left = np.flatnonzero(kept[at]), rooms - (np.arange(len(rooms)) == groups[pivots[at]])
            column = columns[at, inside]
            return matrix.take(inside, 0).take(inside, 1) + column[:, None] * column, variables[inside], rooms_left

        while (at := self._read()) >= 0:
            if at >= len(pivots) or not children[at]:
                raise ValueError("a pivot has no such child")
            self.node(*child(at), [*held, int(variables[pivots[at]])])
            children[at] = False
        settled = max(0, min(self._read(), len(pivots))) if at == STOPPED else len(pivots)
        if at == STOPPED:
            self.uncovered.append((held, variables[rank >= settled]))
        if at not in (END, STOPPED) or (room > 3 and children[:settled].any()):
            raise ValueError("a test leaves a pivot unexplored")
        if not (diagonals < level)[:settled][later[:settled]].all():
            raise ValueError(VIOLATED)
        for at in np.flatnonzero(children[:settled]).tolist():
            self._check_pairs(*child(at))

    def _check_pairs(self, matrix: Array, variables: Array, rooms: Array) -> None:
        slack, groups = self.claim.level - np.diag(matrix), self.claim.groups[variables]
        one, other = np.divmod(np.flatnonzero(~(matrix * matrix < slack[:, None] * slack)), len(matrix))
        if ((one != other) & (rooms[groups[one]] > (groups[one] == groups[other]))).any():
            raise ValueError(VIOLATED)

    def _may_join(self, diagonals: Array, later: Array, squares: Array, pivots: Array, room: int) -> Array:
        """For each pivot, the variables that can be in a set that has a large enough trace and Frobenius norm."""
        level, floor = self.claim.level, self.claim.floor
        joins = np.full(later.shape, room > 2)
        tests = [(squares, SLACK * room / (room - 1) - squares[pivots])]
        if floor > -np.inf:
            tests.append((diagonals - floor, np.full(len(pivots), SLACK * (level - floor))))
        for terms, needed in tests if room > 2 and len(pivots) else ():
            terms = np.where(later, terms, 0.0)
            others = _largest(terms, room - 2)
            least = others.min(axis=1) * (others.shape[1] == room - 2)
            joins &= np.minimum(terms, least[:, None]) >= (needed - others.sum(axis=1))[:, None]
        return joins


def _strongest(entries: Array, groups: Array, rooms: Array, room: int) -> Array:
    """In each row, the largest entries off the diagonal for which there is room beside the row's own variable."""
    np.fill_diagonal(entries, 0.0)
    parts = []
    for group in np.unique(groups):
        part = np.sort(_largest(entries[:, groups == group], int(rooms[group])), axis=1)
        if part.shape[1] == rooms[group]:
            part[groups == group, 0] = 0.0
        parts.append(part)
    return _largest(np.hstack(parts), room - 1)


def _largest(rows: Array, count: int) -> Array:
    return rows if count >= rows.shape[1] else np.partition(rows, -count, axis=1)[:, -count:]
