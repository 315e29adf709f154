"""The exact search for sparse PCA.

No k variables have variance above theta exactly when every k x k principal submatrix of `theta I - S` is
semidefinite. The search tests that by pivoting. A node holds the Schur complement C over the remaining candidates,
with room for r more. Let `N_ij = |C_ij| / sqrt((theta - C_ii)(theta - C_jj))`, and let g_i and q_i be the sum of row
i's r - 1 largest entries and of their squares. A violating set T holds an i with `g_i > 1` (Gershgorin), and has
`sum q_i > r / (r - 1)` (Frobenius) and a trace above theta.

The record lists each node's number of pivots and the pivots; then, for each that has a child, its place among them and
that child's record; and then `END`, or `STOPPED` and the place from which the rest was handed back.
"""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper, kernel

INTERPRETED_WORK = 300_000  # matrix entries visited before Numba is worth loading
END, STOPPED = -1, -2
NODE_WORK = 1500
SECONDS_PER_ENTRY = 5e-9
SLACK = 1 - 1e-10  # every test errs on the side of searching


@helper
def _sum_of_largest(values: Array, count: int, buffer: Array) -> tuple[float, float, float]:
    """Of nonnegative values: the sum of the `count` largest, the sum of their squares, and the least of them."""
    if count <= 0:
        return 0.0, 0.0, np.inf
    buffer[:count] = 0.0
    for value in values:  # a heap with its least entry on top
        if value > buffer[0]:
            at = 0
            while 2 * at + 1 < count:
                child = 2 * at + 1
                if child + 1 < count and buffer[child + 1] < buffer[child]:
                    child += 1
                if buffer[child] >= value:
                    break
                buffer[at] = buffer[child]
                at = child
            buffer[at] = value
    total = squares = 0.0
    for at in range(count):
        total += buffer[at]
        squares += buffer[at] * buffer[at]
    return total, squares, buffer[0]


def _rank_candidates(matrix: Array, theta: float, room: int) -> tuple[Array, int, Array]:
    """The candidates by falling g, how many of them have `g > 1`, and q in that order."""
    size = len(matrix)
    scale, row, buffer = np.empty(size), np.empty(size), np.empty(room)
    sums, squares = np.empty(size), np.empty(size)
    for i in range(size):
        scale[i] = 1 / np.sqrt(theta - matrix[i, i])
    leaders = 0
    for i in range(size):
        for j in range(size):
            row[j] = abs(matrix[i, j]) * scale[j]
        row[i] = 0.0
        total, squared, _ = _sum_of_largest(row, room - 1, buffer)
        sums[i], squares[i] = -total * scale[i], squared * scale[i] * scale[i]
        if -sums[i] > SLACK:
            leaders += 1
    order = np.argsort(sums, kind="mergesort")
    return order, leaders, squares[order]


def _next_child(
    matrix: Array, order: Array, squares: Array, first: int, leaders: int, theta: float, floor: float, room: int
) -> tuple[int, int, Array, Array]:
    """The first pivot from `first` on that the tests leave: its place, a violator or -1, its child and candidates."""
    size = len(order)
    diagonal, buffer, kept = np.empty(size), np.empty(room), np.empty(size, np.int64)
    for at in range(first, leaders):
        pivot, later = order[at], size - at - 1
        weight = 1 / (theta - matrix[pivot, pivot])
        for j in range(later):
            other = order[at + 1 + j]
            entry = matrix[other, other] + weight * matrix[pivot, other] ** 2
            if entry >= theta:
                return at, other, np.empty((0, 0)), kept[:0]
            diagonal[j] = entry - floor if floor > -np.inf else 0.0
        if room == 2:
            continue
        trace, _, least_entry = _sum_of_largest(diagonal[:later], room - 2, buffer)
        spread, _, least_square = _sum_of_largest(squares[at + 1 :], room - 2, buffer)
        trace_needed = SLACK * (theta - floor) - trace if floor > -np.inf else -np.inf
        spread_needed = SLACK * room / (room - 1) - squares[at] - spread
        count = 0
        for j in range(later):
            if (
                min(diagonal[j], least_entry) >= trace_needed
                and min(squares[at + 1 + j], least_square) >= spread_needed
            ):
                kept[count] = order[at + 1 + j]
                count += 1
        if count > 1:
            child, column = np.empty((count, count)), np.empty(count)
            for j in range(count):
                column[j] = matrix[pivot, kept[j]]
            for i in range(count):
                for j in range(count):
                    child[i, j] = matrix[kept[i], kept[j]] + weight * column[i] * column[j]
            return at, -1, child, kept[:count]
    return leaders, -1, np.empty((0, 0)), kept[:0]


@dataclass(slots=True, eq=False)
class _Node:
    matrix: Array
    variables: Array
    chosen: tuple[int, ...]
    order: Array
    leaders: int
    squares: Array
    next: int = 0


class PivotTest:
    """Do some `room` variables or fewer have variance theta or more? It can pause, and hand back what it has left.

    `floor` is at most the matrix's smallest eigenvalue, and may be minus infinity.
    """

    def __init__(self, matrix: Array, floor: float, theta: float, room: int, spent: float = 0.0) -> None:
        """`spent` is the effort of earlier tests, which counts towards loading Numba."""
        self.floor, self.theta, self.room, self.nodes = floor, theta, room, 1
        self.violator: Array | None = None
        self.record: list[int] = []
        self._stack: list[_Node] = []
        self._entries, self._earlier = matrix.size, spent / SECONDS_PER_ENTRY + len(matrix) ** 3
        if room > 0 and len(matrix) and np.diag(matrix).max() >= theta:
            self.violator = np.array([np.diag(matrix).argmax()])
        elif room > 1 and len(matrix) > 1:
            self._enter(np.ascontiguousarray(matrix), np.arange(len(matrix)), ())

    @property
    def effort(self) -> float:
        return self._entries * SECONDS_PER_ENTRY * (1 + self.room / 40)

    @property
    def running(self) -> bool:
        return bool(self._stack) and self.violator is None

    @property
    def _large(self) -> bool:
        return self._earlier + self._entries > INTERPRETED_WORK

    def _enter(self, matrix: Array, variables: Array, chosen: tuple[int, ...]) -> None:
        order, leaders, squares = kernel(_rank_candidates, self._large)(matrix, self.theta, self.room - len(chosen))
        self.record += [leaders, *variables[order[:leaders]].tolist()] if leaders else [0, END]
        if leaders:
            self._stack.append(_Node(matrix, variables, chosen, order, leaders, squares))

    def advance(self, effort: float) -> None:
        limit = self.effort + effort
        while self.running and self.effort < limit:
            node = self._stack[-1]
            at, other, child, kept = kernel(_next_child, self._large)(
                node.matrix,
                node.order,
                node.squares,
                node.next,
                node.leaders,
                self.theta,
                self.floor,
                self.room - len(node.chosen),
            )
            self._entries += (at - node.next) * len(node.order)
            self.record.append(END if at >= node.leaders else at)
            if at >= node.leaders:
                self._stack.pop()
                continue
            node.next, chosen = at + 1, (*node.chosen, node.variables[node.order[at]])
            if other >= 0:
                self.violator = np.array([*chosen, node.variables[other]])
                return
            self.nodes, self._entries = self.nodes + 1, self._entries + child.size + NODE_WORK
            self._enter(child, node.variables[kept], chosen)

    def hand_back(self) -> list[tuple[Array, Array]]:
        """Ends the test. For each part that is left: the variables that it holds, and those that it may add."""
        parts = []
        for node in reversed(self._stack):
            self.record += [STOPPED, node.next]
            parts.append((np.array(node.chosen, dtype=np.intp), node.variables[node.order[node.next :]]))
        self._stack = []
        return parts
