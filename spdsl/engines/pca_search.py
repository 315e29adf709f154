"""The exact search for sparse PCA.

No k variables have variance above theta exactly when every k x k principal submatrix of `theta I - S` is
semidefinite. The search tests that by pivoting. A node holds the Schur complement C over the remaining candidates,
with r places left. Let `N_ij = |C_ij| / sqrt((theta - C_ii)(theta - C_jj))`, and let g_i and q_i be the sum of row i's
r - 1 largest entries and of their squares. A violating set T holds an i with `g_i > 1` (Gershgorin), and has
`sum q_i > r / (r - 1)` (Frobenius) and a trace above theta.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array
from spdsl.engines.jit import helper, kernel
from spdsl.engines.steps import Step

INTERPRETED_WORK = 300_000  # matrix entries visited before Numba is worth loading
REPORT_WORK = 300_000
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


def _rank_candidates(matrix: Array, theta: float, places: int) -> tuple[Array, int, Array]:
    """The candidates by falling g, how many of them have `g > 1`, and q in that order."""
    size = len(matrix)
    scale, row, buffer = np.empty(size), np.empty(size), np.empty(places)
    sums, squares = np.empty(size), np.empty(size)
    for i in range(size):
        scale[i] = 1 / np.sqrt(theta - matrix[i, i])
    leaders = 0
    for i in range(size):
        for j in range(size):
            row[j] = abs(matrix[i, j]) * scale[j]
        row[i] = 0.0
        total, squared, _ = _sum_of_largest(row, places - 1, buffer)
        sums[i], squares[i] = -total * scale[i], squared * scale[i] * scale[i]
        if -sums[i] > SLACK:
            leaders += 1
    order = np.argsort(sums, kind="mergesort")
    return order, leaders, squares[order]


def _next_child(
    matrix: Array, order: Array, squares: Array, first: int, leaders: int, theta: float, floor: float, places: int
) -> tuple[int, int, Array, Array]:
    """The first pivot from `first` on that the tests leave: its place, a violator or -1, its child and candidates."""
    size = len(order)
    diagonal, buffer, kept = np.empty(size), np.empty(places), np.empty(size, np.int64)
    for at in range(first, leaders):
        pivot, later = order[at], size - at - 1
        weight = 1 / (theta - matrix[pivot, pivot])
        for j in range(later):
            other = order[at + 1 + j]
            entry = matrix[other, other] + weight * matrix[pivot, other] ** 2
            if entry >= theta:
                return at, other, np.empty((0, 0)), kept[:0]
            diagonal[j] = entry - floor if floor > -np.inf else 0.0
        if places == 2:
            continue
        trace, _, least_entry = _sum_of_largest(diagonal[:later], places - 2, buffer)
        spread, _, least_square = _sum_of_largest(squares[at + 1 :], places - 2, buffer)
        trace_needed = SLACK * (theta - floor) - trace if floor > -np.inf else -np.inf
        spread_needed = SLACK * places / (places - 1) - squares[at] - spread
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
    names: Array
    chosen: tuple[int, ...]
    order: Array
    leaders: int
    squares: Array
    next: int = 0


def violator(
    matrix: Array, floor: float, theta: float, places: int, spent: float = 0
) -> Generator[Step, None, Array | None]:
    """At most `places` variables with variance theta or more, or None if there are none. Yields the work as it goes.

    `floor` is at most the matrix's smallest eigenvalue, and may be minus infinity. `spent` is the effort so far.
    """
    diagonal = np.diag(matrix)
    if diagonal.max() >= theta:
        return np.array([diagonal.argmax()])
    if places < 2:
        return None
    spent, cost = spent / SECONDS_PER_ENTRY, SECONDS_PER_ENTRY * (1 + places / 40)
    matrix, nodes, entries = np.ascontiguousarray(matrix), 1, matrix.size
    large = spent + len(matrix) ** 3 > INTERPRETED_WORK
    stack = [_Node(matrix, np.arange(len(matrix)), (), *kernel(_rank_candidates, large)(matrix, theta, places))]
    while stack:
        node = stack[-1]
        left = places - len(node.chosen)
        at, other, child, kept = kernel(_next_child, large)(
            node.matrix, node.order, node.squares, node.next, node.leaders, theta, floor, left
        )
        entries += (at - node.next) * len(node.order)
        if at >= node.leaders:
            stack.pop()
            continue
        node.next, chosen = at + 1, (*node.chosen, node.names[node.order[at]])
        if other >= 0:
            yield Step(nodes, entries * cost)
            return np.array([*chosen, node.names[other]])
        nodes, entries = nodes + 1, entries + child.size + NODE_WORK
        large = large or spent + entries > INTERPRETED_WORK
        order, leaders, squares = kernel(_rank_candidates, large)(child, theta, left - 1)
        if leaders:
            stack.append(_Node(child, node.names[kept], chosen, order, leaders, squares))
        if entries > REPORT_WORK:
            yield Step(nodes, entries * cost)
            nodes, entries, spent = 0, 0, spent + entries
    yield Step(nodes, entries * cost)
    return None
