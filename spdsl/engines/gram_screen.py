"""A compiled test that a part of the subset search holds nothing better, on a Gram matrix.

A pivot costs n^2 here, where projected columns cost n^3. The Gram matrix is first lowered by more than rounding can do
to it, so every residual is a lower bound. Nearly dependent columns only make the test fail.
"""

from typing import NamedTuple

import numpy as np

from spdsl.base.arrays import EPS, Array
from spdsl.engines.jit import compiled, helper

LARGEST = 600  # columns
MOST_PLACES = 30
SECONDS_PER_ENTRY = 2e-10
MOST_SECONDS = 0.05  # nominal, for one test
NODE_ENTRIES = 300


class Verdict(NamedTuple):
    clear: bool
    suspects: Array  # columns that may get below the cutoff; none if the test ran out of effort
    nodes: int
    effort: float


def suits(columns: int, places: int) -> bool:
    return columns <= LARGEST and 3 <= places <= MOST_PLACES


def screen(columns: Array, penalty: float, places: int, cutoff: float) -> Verdict:
    """Clear if no `places` columns or fewer bring the last one's residual, with their penalties, below the cutoff."""
    gram = columns.T @ columns
    gram.flat[:: len(gram) + 1] *= 1 - EPS * len(gram) * (len(gram) + len(columns))
    size, path = len(gram) - 1, np.full(places, -1)
    grams, vectors = np.empty((places - 1, size, size)), np.empty((places - 1, 3, size + 1))
    grams[0], vectors[0, 0], vectors[0, 1] = gram[:-1, :-1], np.diag(gram), gram[-1]
    names, spare = np.tile(np.arange(size), (places, 1)), np.empty((size + 4, size))
    most = MOST_SECONDS / SECONDS_PER_ENTRY
    clear, nodes, work = compiled(_explore)(grams, vectors, names, spare, path, penalty, cutoff, most)
    return Verdict(clear, path[path >= 0], nodes, work * SECONDS_PER_ENTRY)


def _explore(
    grams: Array, vectors: Array, names: Array, spare: Array, path: Array, penalty: float, cutoff: float, most: float
) -> tuple[bool, int, float]:
    """Depth first. Each level holds its Gram matrix, that matrix's diagonal, the pulls, and its prefixes' residuals."""
    sizes, residuals = np.zeros(len(path), np.int64), np.zeros(len(path))
    depth, size, least, nodes, work = 0, grams.shape[1], 0.0, 0, 0.0
    residuals[0] = vectors[0, 0, size]
    while work < most:
        gram, lengths, pulls = grams[depth], vectors[depth, 0], vectors[depth, 1]
        places = _places(cutoff - least, penalty, len(path)) - depth
        room = residuals[depth] + penalty * (depth + 1) - cutoff
        nodes, work, sizes[depth] = nodes + 1, work + NODE_ENTRIES + 2 * size * size, 0
        first, second = _gaining(gram, lengths, pulls, size, room, penalty, places == 2)
        if first >= 0:
            path[depth], path[depth + 1] = names[depth, first], names[depth, second] if second >= 0 else -1
            path[depth + 2 :] = -1
            return False, nodes, work
        if places > 2:
            work += _order(gram, vectors[depth], names[depth], size, residuals[depth], least, spare)
            sizes[depth] = size
        while depth >= 0:  # to the next child: it holds the last column of a prefix, and may add earlier ones
            size = sizes[depth] - 1
            least = vectors[depth, 2, size]
            if size > 0 and _places(cutoff - least, penalty, len(path)) > depth + 1:
                break
            depth -= 1
        if depth < 0:
            path[:] = -1
            return True, nodes, work
        sizes[depth], path[depth] = size, names[depth, size]
        gram, child, row = grams[depth], grams[depth + 1], grams[depth, size]
        weight, pull = 1 / vectors[depth, 0, size], vectors[depth, 1, size]
        for i in range(size):
            share, source, target = weight * row[i], gram[i], child[i]
            for j in range(i):
                target[j] = source[j] - share * row[j]
            vectors[depth + 1, 0, i] = vectors[depth, 0, i] - share * row[i]
            vectors[depth + 1, 1, i] = vectors[depth, 1, i] - share * pull
            names[depth + 1, i] = names[depth, i]
        residuals[depth + 1] = residuals[depth] - weight * pull * pull
        depth += 1
    path[:] = -1
    return False, nodes, work


@helper
def _places(room: float, penalty: float, budget: int) -> int:
    if room <= 0:
        return 0
    return budget if room > penalty * budget else int(room / penalty)


@helper
def _gaining(
    gram: Array, lengths: Array, pulls: Array, size: int, room: float, penalty: float, pairs: bool
) -> tuple[int, int]:
    """A column that takes `room` off the residual, or two that take that and another penalty; else -1 for each."""
    for i in range(size):
        if lengths[i] <= 0 or pulls[i] ** 2 >= room * lengths[i]:
            return i, -1
    for i in range(size if pairs else 0):
        weight, row, count = 1 / lengths[i], gram[i], 0
        along, left = weight * pulls[i], room + penalty - weight * pulls[i] ** 2
        for j in range(i):  # with no early exit, this loop is vectorised
            count += (pulls[j] - along * row[j]) ** 2 >= left * (lengths[j] - weight * row[j] ** 2)
        for j in range(i if count else 0):
            if (pulls[j] - along * row[j]) ** 2 >= left * (lengths[j] - weight * row[j] ** 2):
                return i, j
    return -1, -1


@helper
def _order(gram: Array, vectors: Array, names: Array, size: int, residual: float, least: float, spare: Array) -> float:
    """Put the least useful columns first, by a pivoted Cholesky factorisation. Returns the work."""
    lengths, pulls, gains, order, step = spare[-1], spare[-2], spare[-3], np.arange(size), 0
    for i in range(size):
        lengths[i], pulls[i], vectors[2, i] = vectors[0, i], vectors[1, i], least
        for j in range(i):
            gram[j, i] = gram[i, j]
    while step < size and residual > least:
        for j in range(size):
            gains[j] = pulls[j] ** 2 / lengths[j] if lengths[j] > 0 else np.inf
        pick, gain = -1, np.inf
        for at in range(step, size):
            if gains[order[at]] < gain:
                pick, gain = at, gains[order[at]]
        if pick < 0:
            break
        order[step], order[pick], residual = order[pick], order[step], residual - gain
        pivot, row = order[step], spare[step]
        vectors[2, step], scale = max(residual, least), 1 / np.sqrt(lengths[pivot])
        for j in range(size):
            row[j] = gram[pivot, j]
        _subtract_earlier(spare, step, pivot, size)
        pull = pulls[pivot] * scale
        for j in range(size):
            row[j] *= scale
            lengths[j] -= row[j] * row[j]
            pulls[j] -= row[j] * pull
        step += 1
    for i in range(size):
        spare[-1, i], spare[-2, i], spare[-3, i] = vectors[0, order[i]], vectors[1, order[i]], names[order[i]]
        for j in range(i):
            spare[i, j] = gram[order[i], order[j]]
    for i in range(size):
        vectors[0, i], vectors[1, i], names[i] = spare[-1, i], spare[-2, i], int(spare[-3, i])
        for j in range(i):
            gram[i, j] = spare[i, j]
    return size * (step * step / 2 + 6 * step + 3 * size)


@helper
def _subtract_earlier(factor: Array, step: int, pivot: int, size: int) -> None:
    """`factor[step] -= factor[:step, pivot] @ factor[:step]`. The rows are short, so four share a pass."""
    row, rest = factor[step], step % 4
    for at in range(rest):
        share = factor[at, pivot]
        for j in range(size):
            row[j] -= share * factor[at, j]
    for at in range(rest, step, 4):
        a, b, c, d = factor[at, pivot], factor[at + 1, pivot], factor[at + 2, pivot], factor[at + 3, pivot]
        for j in range(size):
            row[j] -= a * factor[at, j] + b * factor[at + 1, j] + c * factor[at + 2, j] + d * factor[at + 3, j]
