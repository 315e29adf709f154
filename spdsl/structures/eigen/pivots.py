"""The exact search for sparse eigenvalues.

No k variables have `x'Sx >= theta x'Wx` exactly when every k x k principal submatrix of `theta W - S` is definite.
The search tests that by pivoting. A node holds the Schur complement `level I - C` over the remaining candidates, with
room for r more. Let `N_ij = |C_ij| / sqrt((level - C_ii)(level - C_jj))`, and let g_i and q_i be the sum of row i's
r - 1 largest entries and of their squares. A violating set holds an i with `g_i > 1` (Gershgorin), and a variable from
outside any set on which the node's matrix is definite; the shorter of those two lists gives the pivots. It also has
`sum q_i > r / (r - 1)` (Frobenius) and a trace above the level, and those tests thin out each pivot's child.
"""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import check_time
from spdsl.base.jit import kernel
from spdsl.base.limits import fits
from spdsl.structures.eigen.claim import END, STOPPED, Claim
from spdsl.structures.eigen.pivot_loops import LEAST_PIVOT, definite_last, next_child, rank_candidates

# Work is counted in matrix entries visited.
SECONDS_PER_ENTRY = 3e-9
NODE_WORK = 4000  # Python's share of a node
PAIR_WORK = 0.15  # pairs are tried in a vectorised loop
FACTOR_WORK = 0.1  # and factorisations are in BLAS
HEAP_ROOM = 20  # with room for this many, keeping each row's largest entries doubles the work
INTERPRETED_WORK = 300_000  # before Numba is worth loading
CALL_WORK = 4_000_000  # in one call of a loop, which cannot look at the clock
MOST_FACTORISED = 1500  # candidates; one factorisation of more takes seconds
LARGEST = 6000  # variables; the root alone takes a second here
MOST_MATRICES = 12  # of the root's size are held at once, since children shrink as the search goes down


def can_search(variables: int, budget: int) -> bool:
    return variables <= LARGEST and fits(8.0 * variables**2 * min(MOST_MATRICES, 3 + budget))


@dataclass(slots=True, eq=False)
class _Node:
    matrix: Array
    metric: Array | None
    variables: Array
    groups: Array
    rooms: Array
    chosen: tuple[int, ...]
    order: Array  # of the candidates; the pivots come first
    pivots: int
    squares: Array
    next: int = 0


class PivotTest:
    """Proves a claim, or finds a `violator`. It can pause, and hand back what it has left."""

    def __init__(self, claim: Claim, spent: float = 0.0) -> None:
        """`spent` is the effort of earlier tests, which counts towards loading Numba."""
        self.claim, self.nodes = claim, 1
        self.violator: Array | None = None
        self.record: list[int] = []
        self._stack: list[_Node] = []
        self._work = 0.0
        self._earlier_work = spent / SECONDS_PER_ENTRY + len(claim.matrix) ** 3
        diagonal = np.diag(claim.matrix)
        if claim.room > 0 and diagonal.max(initial=-np.inf) >= claim.level:
            self.violator = np.array([diagonal.argmax()])
        elif claim.room > 1 and len(diagonal) > 1:
            self._enter(np.ascontiguousarray(claim.matrix), claim.metric, np.arange(len(diagonal)), claim.rooms, ())

    @property
    def effort(self) -> float:
        return self._work * SECONDS_PER_ENTRY

    @property
    def running(self) -> bool:
        return bool(self._stack) and self.violator is None

    @property
    def _is_large(self) -> bool:
        return self._earlier_work + self._work > INTERPRETED_WORK

    def _enter(
        self, matrix: Array, metric: Array | None, variables: Array, rooms: Array, chosen: tuple[int, ...]
    ) -> None:
        level, room, groups = self.claim.level, self.claim.room - len(chosen), self.claim.groups[variables]
        order, pivots, squares = kernel(rank_candidates, self._is_large)(matrix, level, groups, rooms, room)
        self._work += NODE_WORK + matrix.size * (1 + room / HEAP_ROOM)
        if pivots and metric is not None and len(matrix) <= MOST_FACTORISED:
            check_time(SECONDS_PER_ENTRY * FACTOR_WORK * len(matrix) ** 3)
            # The group with the most ways to fill its room is kept whole if it can be, and so is never branched on.
            preferred = groups == np.argmax(rooms * np.log1p(np.bincount(groups, minlength=len(rooms))))
            other_order, fewer = kernel(definite_last, self._is_large)(matrix, level, metric, preferred)
            self._work += 2 * NODE_WORK + matrix.size * (2 + FACTOR_WORK * (len(matrix) - fewer))
            if fewer < pivots:
                order, pivots = other_order, fewer
        self.record += [pivots, *variables[order[:pivots]].tolist()] if pivots else [0, END]
        if pivots:
            self._stack.append(_Node(matrix, metric, variables, groups, rooms, chosen, order, pivots, squares))

    def advance(self, effort: float) -> None:
        claim, limit = self.claim, self.effort + effort
        while self.running and self.effort < limit:
            node = self._stack[-1]
            size, room = len(node.order), claim.room - len(node.chosen)
            tried = min(node.pivots - node.next, 1 + CALL_WORK // size**2 if room == 3 else size)
            passed, violated, others, child, pairs = kernel(next_child, self._is_large)(
                node.matrix,
                claim.level,
                claim.floor,
                node.groups,
                node.rooms,
                room,
                node.order[node.next :],
                node.squares,
                tried,
            )
            self._work += 2 * (passed + 1) * size + PAIR_WORK * pairs
            node.next += passed
            if violated:
                self.violator = np.array([*node.chosen, *node.variables[[node.order[node.next], *others]]])
            elif passed < tried:
                self._descend(node, others, child)
            elif node.next == node.pivots:
                self.record.append(END)
                self._stack.pop()

    def _descend(self, node: _Node, kept: Array, child: Array) -> None:
        pivot, rooms, metric = node.order[node.next], node.rooms.copy(), node.metric
        self.record.append(node.next)
        self.nodes, node.next = self.nodes + 1, node.next + 1
        rooms[node.groups[pivot]] -= 1
        if metric is not None:
            column, length = metric[pivot, kept], max(metric[pivot, pivot], LEAST_PIVOT)
            metric = metric.take(kept, 0).take(kept, 1) - column[:, None] * (column / length)
        self._enter(child, metric, node.variables[kept], rooms, (*node.chosen, node.variables[pivot]))

    def hand_back(self) -> list[tuple[Array, Array]]:
        """Ends the test. For each part that is left: the variables that it holds, and those that it may add."""
        parts = []
        for node in reversed(self._stack):
            self.record += [STOPPED, node.next]
            parts.append((np.array(node.chosen, dtype=np.intp), node.variables[node.order[node.next :]]))
        self._stack = []
        return parts
