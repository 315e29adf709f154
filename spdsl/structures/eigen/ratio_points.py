"""Good supports for a sparse ratio: power steps, greedy growth, and swaps that are all scored at once."""

import numpy as np

from spdsl.base.arrays import TINY, Array, largest
from spdsl.base.clock import Deadline
from spdsl.structures.eigen.eigenpairs import EVERY_SECONDS, begin
from spdsl.structures.eigen.points import NOTHING, POWER_STEPS, SWAPS_TRIED, WEAKEST, SparseVector
from spdsl.structures.eigen.ratio import SparseRatio

SHORTEST = 1e-10  # of a unit variable's squared length; what is left of one that depends on others is taken as this
STIFFNESS = 1e4  # how hard the scores charge for breaking an equation; they need only rank the moves
SECULAR_STEPS = 4  # enough to rank the moves, and exact for a matrix of rank one
GROWTH = 0.1  # of a support's size is added in one greedy step, so that a long one is soon reached


def fit(problem: SparseRatio, support: Array) -> SparseVector:
    support = np.union1d(support, problem.uncounted)
    if not 0 < len(support) <= problem.budget or (problem.rooms(support) < 0).any():
        return NOTHING
    value, loadings = problem.refit(support)
    return SparseVector(value, support, loadings)


def filled(problem: SparseRatio, support: Array, scores: Array, count: int) -> Array:
    """The support, with up to `count` more variables that have room, by falling score."""
    order = np.argsort(-scores, kind="stable")
    order = order[np.isin(order, support, invert=True) & (scores[order] > -np.inf)]
    fitting = np.zeros(len(order), dtype=bool)
    for group, room in enumerate(problem.rooms(support).tolist()):
        fitting[np.flatnonzero(problem.groups[order] == group)[: max(room, 0)]] = True
    return np.append(support, order[fitting][: max(0, min(count, problem.budget - len(support)))])


def seeded(problem: SparseRatio, support: Array, scores: Array) -> Array:
    """The support, with the best scoring variables that give each block one for each component."""
    support = np.union1d(support, problem.uncounted)
    for block in range(len(problem.spheres)):
        missing = problem.components - int((problem.blocks[support] == block).sum())
        support = filled(problem, support, np.where(problem.blocks == block, scores, -np.inf), missing)
    return support


def power_steps(problem: SparseRatio, current: SparseVector, deadline: Deadline) -> SparseVector:
    """Step along the ratio's gradient, keep the largest entries that the budgets allow, and refit."""
    for _ in range(POWER_STEPS):
        if deadline.passed or not np.isfinite(current.value):
            break
        x = current.vector(problem.covariance.size)
        image, weighted = problem.covariance.times(x), x if problem.metric is None else problem.metric.times(x)
        ratios = ((image * x).sum(axis=1) / np.maximum((weighted * x).sum(axis=1), TINY))[:, None]
        scores = np.square(np.abs(ratios) * x + image - ratios * weighted).T @ (1 / (np.abs(ratios[:, 0]) + SHORTEST))
        found = fit(problem, filled(problem, seeded(problem, problem.uncounted, scores), scores, problem.budget))
        if not found.beats(current):
            break
        current = found
    return current


def grown(problem: SparseRatio, current: SparseVector, deadline: Deadline) -> SparseVector:
    """Add the variables that gain most, for as long as they earn their penalty or the support holds no point."""
    while len(current.support) and not deadline.passed:
        support = current.support
        scores = _with_each_added(problem, support, np.arange(len(support))[None])[0]
        found = fit(problem, filled(problem, support, scores, 1 + int(GROWTH * len(support))))
        if len(found.support) <= len(support) or (problem.penalty and found.value < current.value):
            break
        current = found
    return current


def swaps(problem: SparseRatio, current: SparseVector, deadline: Deadline) -> SparseVector:
    """Exchange, add or drop one variable while that gains."""
    while np.isfinite(current.value) and not deadline.passed:
        best = current
        for option in _moves(problem, current):
            if (found := fit(problem, option)).beats(best):
                best = found
        if best is current:
            break
        current = best
    return current


def _moves(problem: SparseRatio, current: SparseVector) -> list[Array]:
    """The most promising supports that differ by one variable."""
    support, rooms = current.support, problem.rooms(current.support)
    weights = np.where(problem.counted[support], np.square(current.loadings).sum(axis=0), np.inf)
    leaving = largest(-weights, min(WEAKEST, int(np.isfinite(weights).sum())))
    places = np.arange(len(support) - 1)
    staying = places + (places >= leaving[:, None])
    options = [support[each] for each in staying] if problem.penalty else []
    if len(leaving):
        scores = _with_each_added(problem, support, staying)
        scores[(rooms[problem.groups] <= 0) & (problem.groups != problem.groups[support[leaving], None])] = -np.inf
        rows, joining = np.divmod(largest(scores.ravel(), SWAPS_TRIED), scores.shape[1])
        options += [np.append(support[staying[row]], new) for row, new in zip(rows, joining, strict=True)]
    if len(support) < problem.budget:
        scores = _with_each_added(problem, support, np.arange(len(support))[None])[0]
        options.append(filled(problem, support, scores, 1))
    return options


def _with_each_added(problem: SparseRatio, support: Array, staying: Array) -> Array:
    """For each row of places in the support, and each variable outside it: about the sum of ratios that they give.

    In the eigenvectors of the part that stays, one more variable only borders a diagonal matrix.
    """
    begin(2 * EVERY_SECONDS * staying.size * len(support) ** 2)
    size, count = problem.covariance.size, problem.components
    rows, diagonal = problem.covariance.rows(support), problem.covariance.diagonal
    if problem.metric is None:
        metric_rows, lengths = (support[:, None] == np.arange(size)).astype(float), np.ones(size)
    else:
        metric_rows, lengths = problem.metric.rows(support), problem.metric.diagonal
    if problem.orthogonal is not None:  # what breaks an equation is made long, and given a ratio of -1
        normals = problem.orthogonal * np.sqrt(STIFFNESS)
        charge, own_charge = normals[support] @ normals.T, np.square(normals).sum(axis=1)
        rows, diagonal = rows - charge, diagonal - own_charge
        metric_rows, lengths = metric_rows + charge, lengths + own_charge

    pairs = staying[:, :, None], support[staying][:, None, :]
    spreads, axes = np.linalg.eigh(metric_rows[pairs])
    axes *= ((spreads > SHORTEST) / np.sqrt(np.maximum(spreads, SHORTEST)))[:, None, :]
    ratios, turn = np.linalg.eigh(axes.swapaxes(1, 2) @ rows[pairs] @ axes)
    basis, ratios = (axes @ turn).swapaxes(1, 2), ratios[:, :, None]

    along, image = basis @ metric_rows[staying], basis @ rows[staying]
    left = np.maximum(lengths - np.square(along).sum(axis=1), SHORTEST)
    border = image - ratios * along
    corner = (diagonal - ((image + border) * along).sum(axis=1)) / left
    border = np.square(border) / left[:, None, :]
    scores = ratios[:, -count:].sum(axis=1) + corner
    if staying.shape[1] >= count == 1:
        scores += _secular_root(ratios[:, -1] - corner, border, ratios[:, -1:] - ratios) - corner
    elif staying.shape[1] >= count:  # take off the least eigenvalue of the largest few, bordered
        least, gaps = ratios[:, -count], ratios[:, -count:] - ratios[:, -count, None]
        scores += _secular_root(corner - least, border[:, -count:], gaps) - least
    scores[:, support] = -np.inf
    return scores


def _secular_root(offset: Array, weights: Array, gaps: Array) -> Array:
    """The positive t with `t + offset == sum(weights / (t + gaps))`, approached from above."""
    total = weights.sum(axis=1)
    for _ in range(SECULAR_STEPS):
        root = np.sqrt(offset**2 / 4 + total) - offset / 2 + TINY
        total = (weights / (root[:, None] + gaps) * root[:, None]).sum(axis=1)
    return root
