"""The perspective relaxation of sparse ridge regression, and the search that uses it at every node.

With `ridge x^2 / u + penalty u` for each column, eliminating u in [0, 1] leaves a reverse Huber penalty. Any
residual r bounds the problem by

    2 b'r - r'r - the sum of the `budget` largest positive values of (a_i'r)^2 / ridge_i - penalty.
"""

import heapq
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, largest
from spdsl.base.clock import NEVER, Deadline
from spdsl.engines.jit import kernel
from spdsl.engines.regression import Fit, Regression, stepwise
from spdsl.engines.steps import Allowance, Search, Step

INTERPRETED_ENTRIES = 3000
SWEEPS = 30


@dataclass(frozen=True, eq=False)
class Outcome:
    bound: float
    residual: Array
    coefficients: Array
    indicators: Array
    worth: Array  # what each column takes off the bound
    level: float  # the penalty, plus the budget's multiplier
    error: float
    effort: float


def dual_bound(problem: Regression, residual: Array, chosen: Array = NO_INDEX) -> tuple[float, Array]:
    """The bound from a residual, with the `chosen` columns paid for; and each column's worth."""
    worth = np.square(residual @ problem.matrix) / problem.ridge - problem.penalty
    optional = np.maximum(np.delete(worth, chosen), 0.0)
    taken = worth[chosen].sum() + optional[largest(optional, problem.budget - len(chosen))].sum()
    return float(residual @ (2 * problem.target - residual) - taken - 100 * problem.noise - 1e-13 * abs(taken)), worth


def _sweeps(gram: Array, pull: Array, x: Array, ridge: Array, slopes: Array, sweeps: int, tolerance: float) -> None:
    """Coordinate descent in place; `pull` is A'r. The penalty is `2 slope |x|` until its ridge takes over."""
    for _ in range(sweeps):
        progress = 0.0
        for i in range(len(x)):
            length = gram[i, i]
            alone = pull[i] + length * x[i]
            size = max(abs(alone) - slopes[i], 0.0)
            new = alone / (length + ridge[i])
            if size * ridge[i] <= slopes[i] * length:
                new = np.sign(alone) * size / length if size > 0 else 0.0
            change = new - x[i]
            if change != 0:
                x[i] = new
                progress = max(progress, length * change * change)
                for j in range(len(x)):
                    pull[j] -= change * gram[i, j]
        if progress < tolerance:
            return


class _Working:
    """The relaxation on some of the columns, through their Gram matrix."""

    def __init__(self, problem: Regression, index: Array, x: Array, chosen: Array) -> None:
        self.problem, self.x, self.columns = problem, x, problem.matrix[:, index]
        self.gram, self.ridge = self.columns.T @ self.columns, problem.ridge[index]
        self.correlations, self.optional = problem.target @ self.columns, ~np.isin(index, chosen)
        self.places = problem.budget - len(chosen)
        self.effort = 1e-4 + 1e-10 * self.columns.size * (len(index) + 30)

    def indicators(self, level: float) -> Array:
        return np.minimum(np.abs(self.x) * np.sqrt(self.ridge / level), 1.0) if level else 1.0 * (self.x != 0)

    def solve(self, level: float, tolerance: float) -> float:
        """Minimise, at the level that meets the budget; returns that level."""
        least, low, high = self.problem.penalty, None, None
        for _ in range(40):
            self._descend(level, tolerance)
            excess = self.indicators(level)[self.optional].sum() - self.places
            if (excess <= 0 and level <= least) or abs(excess) < min(1e-2, 1e-9 + tolerance / max(level, 1e-300)):
                break
            low, high = (level, high) if excess > 0 else (low, level)
            proposal = self._level_for_budget(level, excess)
            if low is not None and high is not None and not low < proposal < high:
                proposal = (low + high) / 2
            level = max(least, proposal if self.optional.sum() > self.places else 0.0)
        return level

    def _pattern(self, level: float) -> tuple[Array, Array, Array]:
        """The columns in use, which of them are on the penalty's straight part, and the Hessian there."""
        used = np.flatnonzero(self.x)
        straight = self.optional[used] & (self.indicators(level)[used] < 1)
        return (
            used,
            straight,
            self.gram[used[:, None], used]
            + np.diag(np.where(straight, 1e-11 * np.diag(self.gram)[used], self.ridge[used])),
        )

    def _level_for_budget(self, level: float, excess: float) -> float:
        """While the pattern holds, the indicators' sum is affine in 1 / sqrt(level)."""
        used, straight, hessian = self._pattern(level)
        if level == 0:
            return float(np.sort(self.ridge * self.x**2 * self.optional)[::-1][max(self.places - 1, 0)]) or 1e-12
        signs = straight * np.sign(self.x[used]) * np.sqrt(self.ridge[used])
        total = signs @ self.x[used] / np.sqrt(level) + signs @ np.linalg.solve(hessian, signs)
        ratio = total / max(total - excess, total / 4) if total > 0 else 2.0 if excess > 0 else 0.5
        return level * max(ratio, 0.25) ** 2

    def _descend(self, level: float, tolerance: float) -> None:
        slopes = self.optional * np.sqrt(level * self.ridge)
        sweep = kernel(_sweeps, self.problem.matrix.size > INTERPRETED_ENTRIES)
        value = np.inf
        for _ in range(60):
            sweep(
                self.gram, self.correlations - self.gram @ self.x, self.x, self.ridge, slopes, SWEEPS, 1e-2 * tolerance
            )
            previous, value, stay = value, self._value(self.x, slopes), self.x
            if previous - value < 1e-2 * tolerance:
                return
            # Correlated columns stall coordinate descent; Newton's step on the pattern finishes the job.
            used, straight, hessian = self._pattern(level)
            self.effort += 1e-4 + 1e-8 * self.gram.size + 1e-10 * len(used) ** 3
            goal = np.linalg.solve(hessian, self.correlations[used] - straight * np.sign(self.x[used]) * slopes[used])
            crossing = self.optional[used] & (goal * self.x[used] < 0) & (level > 0)
            reach = self.x[used][crossing] / (self.x[used] - goal)[crossing]
            for share in (1.0, *([reach.min()] if len(reach) else []), 0.1):
                moved = stay.copy()
                moved[used] += share * (goal - stay[used])
                moved[used[crossing][reach <= share]] = 0.0
                if (found := self._value(moved, slopes)) < value:
                    self.x, value = moved, found
                    break

    def _value(self, x: Array, slopes: Array) -> float:
        straight = np.abs(x) * self.ridge < slopes
        penalties = np.where(straight, 2 * slopes * np.abs(x), self.ridge * x**2 + slopes**2 / self.ridge)
        return float(x @ (self.gram @ x - 2 * self.correlations) + penalties.sum())


def solve(
    problem: Regression,
    start: Array,
    accuracy: float,
    deadline: Deadline = NEVER,
    chosen: Array = NO_INDEX,
    level: float = 0.0,
    enough: float = np.inf,
) -> Outcome:
    """From the coefficients `start`. It stops early once the bound reaches `enough`."""
    x, level, effort = start.copy(), max(level, problem.penalty), 0.0
    index, value = np.union1d(np.flatnonzero(x), chosen), float(problem.target @ problem.target)
    tolerance = accuracy * value * 1e-2
    for _ in range(100):
        working = _Working(problem, index, x[index], chosen)
        if len(index):
            level = working.solve(level, tolerance)
        x[index], indicators = working.x, np.zeros(problem.size)
        indicators[index] = np.where(working.optional, working.indicators(level), 1.0)
        residual = problem.target - working.columns @ working.x
        bound, worth = dual_bound(problem, residual, chosen)
        effort += working.effort + 5e-10 * problem.matrix.size + 1e-4
        # Within the budget, the indicators give the relaxation's own value.
        share = np.where(
            working.optional, min(1.0, working.places / max(indicators[index][working.optional].sum(), 1e-300)), 1.0
        )
        scaled = indicators[index] * share
        value = (
            residual @ residual
            + problem.penalty * scaled.sum()
            + working.ridge @ (working.x**2 / np.maximum(scaled, 1e-300))
        )
        error = (value - bound) / max(value, 1e6 * problem.noise, 1e-300)
        if error <= accuracy or bound >= enough or deadline.passed:
            break
        wanting = worth + problem.penalty - level
        wanting[index] = 0.0
        joining = largest(wanting, min(int((wanting > 0).sum()), max(20, len(index))))
        if len(joining) == 0:
            if tolerance < 1e-6 * accuracy * value:
                break
            tolerance = min(tolerance / 30, accuracy * value * 1e-2)
        index = np.union1d(np.union1d(np.flatnonzero(x), chosen), joining)
    return Outcome(bound, residual, x, indicators, worth, level, float(error), effort)


@dataclass(frozen=True, eq=False)
class _Node:
    names: Array  # the columns that are not ruled out
    chosen: Array
    support: Array  # with `coefficients`, the parent's solution
    coefficients: Array
    level: float


def search(problem: Regression, best: Fit, allowance: Allowance, deadline: Deadline) -> Search:
    """Best first. A column is ruled out, or in, as soon as the dual bound shows that the other way cannot win."""
    tickets, closed = count(), np.inf
    heap = [(0.0, next(tickets), _Node(np.arange(problem.size), NO_INDEX, best.support, best.coefficients, 0.0))]
    pool, pool_names = problem, np.arange(problem.size)
    tried: set[bytes] = set()
    while heap:
        inherited, ticket, node = heapq.heappop(heap)
        cutoff = best.value - max(allowance(best.value), 200 * problem.noise)
        if inherited >= cutoff:
            closed = min(closed, inherited)
            break
        names, start = node.names, np.zeros(problem.size)
        start[node.support] = node.coefficients
        places = problem.budget - len(node.chosen)
        if places == 0 or len(names) == len(node.chosen):
            found, effort = problem.fit(node.chosen), 1e-4
            closed = min(closed, found.value)
        else:
            part = _on_columns(pool, pool_names, names)
            chosen = np.searchsorted(names, node.chosen)
            accuracy = min(1e-4, 0.3 * allowance(best.value) / best.value) or 1e-9
            outcome = solve(part, start[names], accuracy, deadline, chosen, node.level, cutoff)
            bound, effort, found = max(outcome.bound, inherited), outcome.effort, best
            if bound >= cutoff:
                closed = min(closed, bound)
            else:
                likely = largest(
                    outcome.indicators,
                    min(problem.budget, int((outcome.indicators > 0.5).sum()) if problem.penalty else problem.budget),
                )
                if (key := names[likely].tobytes()) not in tried:
                    tried.add(key)
                    found = pool.fit(np.searchsorted(pool_names, names[likely]))
                    found = replace(found, support=pool_names[found.support])
                closed = min(closed, _split(heap, tickets, node, outcome, chosen, places, bound, cutoff))
                if ticket == 0 and heap:  # what the root rules out stays out, so a smaller matrix serves
                    pool_names = np.unique(np.concatenate([child.names for _, _, child in heap]))
                    pool = _on_columns(problem, names, pool_names, copy=True)
        improved = found.beats(best)
        if improved:
            best = stepwise(problem, found.support, deadline)
        bound = min(closed, best.value, heap[0][0] if heap else np.inf)
        yield Step(1, effort, bound, best.vector(problem.size) if improved else None)
    yield Step(bound=min(closed, best.value))


def _on_columns(problem: Regression, names: Array, kept: Array, copy: bool = False) -> Regression:
    index = np.searchsorted(names, kept)
    if len(index) == len(names) and not copy:
        return problem
    matrix = problem.matrix.T[index].T  # columns stay contiguous, for the nodes that pick from them
    return Regression(
        matrix, problem.target, problem.ridge[index], problem.penalty, problem.budget, problem.lengths[index]
    )


def _split(
    heap: list[tuple[float, int, _Node]],
    tickets: "count[int]",
    node: _Node,
    outcome: Outcome,
    chosen: Array,
    places: int,
    bound: float,
    cutoff: float,
) -> float:
    """Push a node's children. Returns the least bound among the parts that are ruled out instead."""
    optional = np.ones(len(node.names), dtype=bool)
    optional[chosen] = False
    falling = np.append(np.sort(np.maximum(outcome.worth[optional], 0.0))[::-1], np.zeros(places + 1))
    if_in = outcome.bound + np.maximum(falling[places - 1] - outcome.worth, 0.0)
    if_out = outcome.bound + np.maximum(outcome.worth - falling[places], 0.0)
    out, needed = optional & (if_in >= cutoff), optional & (if_out >= cutoff)
    closed = min(if_in[out].min(initial=np.inf), if_out[needed].min(initial=np.inf))
    used, undecided = np.flatnonzero(outcome.coefficients), optional & ~out & ~needed
    names, picked = node.names[~out], np.union1d(node.chosen, node.names[needed])

    def push(least: float, names: Array, picked: Array) -> None:
        child = _Node(names, picked, node.names[used], outcome.coefficients[used], outcome.level)
        heapq.heappush(heap, (max(least, bound), next(tickets), child))

    if not undecided.any() or needed.sum() == places:
        push(bound, picked, picked)
        return float(closed)
    fractional = outcome.indicators * (outcome.indicators < 1) + 1e-9 * outcome.indicators
    at = int(np.argmax(np.where(undecided, fractional, -1.0)))
    push(if_in[at], names, np.union1d(picked, node.names[[at]]))
    push(if_out[at], names[names != node.names[at]], picked)
    return float(closed)
