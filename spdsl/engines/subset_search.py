"""The exact search for least squares with few columns, or few places.

Depth first, on columns from which the chosen ones have been projected out. A node orders its candidates from least
to most useful; then one QR factorisation gives the residual of every prefix, which bounds all subsets of it.
Orthogonal factors keep these bounds valid on nearly dependent columns, where a Gram matrix would not. A long
search first puts each part to the quicker test in `gram_screen`, and goes into it only if that fails.
"""

from collections.abc import Generator

import numpy as np

from spdsl.base.arrays import Array, triangular_factor
from spdsl.base.clock import Deadline
from spdsl.engines import gram_screen
from spdsl.engines.regression import DEPENDENT, Fit, Regression, stepwise
from spdsl.engines.steps import Allowance, Search, Step, margin

LARGEST = 4000  # columns
LARGEST_WITH_RIDGE = 500  # beyond this the perspective search does better
REPORT_EFFORT = 0.003
NEARLY_PARALLEL = 1e-7
SCREEN_FROM = 0.003  # effort; a shorter search is not worth loading Numba for


class SubsetSearch:
    def __init__(self, problem: Regression, best: Fit, allowance: Allowance, deadline: Deadline) -> None:
        self.problem, self.best, self.allowance, self.deadline = problem, best, allowance, deadline
        self.closed = np.inf  # the least bound among the parts that are done with
        self.open: list[float] = []  # for each level, a bound on what it has yet to do
        self.effort = self.reported = 0.0
        self.nodes = 0
        self.screening = False

    def prove(self) -> Search:
        problem = self.problem
        columns = np.column_stack([problem.matrix, problem.target])
        if problem.ridge.any():
            columns = np.vstack([columns, np.diag(np.append(np.sqrt(problem.ridge), 0.0))[:-1]])
        columns[:, :-1] /= np.sqrt(problem.lengths + problem.ridge) + 1e-300
        if len(columns) > columns.shape[1]:
            columns = triangular_factor(columns)
        for step in self._visit(columns, np.arange(problem.size), (), 0.0):
            yield step
            if self.effort > SCREEN_FROM:  # a long search: start again, with the screen
                self.screening, self.open = True, []
                yield from self._visit(columns, np.arange(problem.size), (), 0.0)
                break
        yield Step(self.nodes, self.effort - self.reported, self._bound())

    def _bound(self) -> float:
        return max(0.0, min([self.closed, self.best.value, *self.open]) - self.problem.noise)

    @property
    def cutoff(self) -> float:
        return self.best.value - max(margin(self.allowance, self.best.value, self.effort), self.problem.noise)

    def _places(self, least_residual: float, depth: int) -> int:
        """How many more columns a better solution can have. If none, the part is closed."""
        penalty, room = self.problem.penalty, self.cutoff - least_residual
        paid_for = int(min(np.ceil(room / penalty) - 1, 1e9)) if penalty else self.problem.budget * (room > 0)
        if paid_for < self.problem.budget:
            self.closed = min(self.closed, least_residual + penalty * (max(paid_for, depth) + 1))
        return min(paid_for, self.problem.budget) - depth

    def _visit(self, columns: Array, names: Array, chosen: tuple[int, ...], least: float) -> Search:
        """Search the supports that add to `chosen`. The last column is what is left of the target."""
        self.nodes += 1
        self.effort += 4e-5 + 1e-9 * columns.shape[1] * columns.size / 4
        if self.effort - self.reported > REPORT_EFFORT and self.open:
            yield Step(self.nodes, self.effort - self.reported, self._bound())
            self.nodes, self.reported = 0, self.effort
        depth, lengths = len(chosen), np.sqrt(np.einsum("ij,ij->j", columns, columns))
        if not (independent := lengths[:-1] > DEPENDENT).all():
            columns, names, lengths = (
                columns[:, np.append(independent, True)],
                names[independent],
                lengths[np.append(independent, True)],
            )
        if len(names) == 0 or (places := self._places(least, depth)) < 1:
            return
        units, target, residual = columns[:, :-1] / lengths[:-1], columns[:, -1], lengths[-1] ** 2
        pull = target @ units
        first = int(np.abs(pull).argmax())
        yield from self._leaf(residual - pull[first] ** 2, (*chosen, names[first]))
        if places == 2 and len(names) > 1:
            yield from self._pairs(units, target, names, chosen)
        elif places > 2 and len(names) > 1 and not (yield from self._screened(columns, names, chosen, places)):
            yield from self._branch(columns, names, chosen, least, _by_usefulness(units, pull, thorough=depth < 2))

    def _screened(
        self, columns: Array, names: Array, chosen: tuple[int, ...], places: int
    ) -> Generator[Step, None, bool]:
        """Whether the Gram test closes this part. It is tried again for as long as it turns up better points."""
        if not self.screening or not gram_screen.suits(len(names), places):
            return False
        penalty, earlier = self.problem.penalty, None
        while self.best is not earlier:
            earlier, cutoff = self.best, self.cutoff
            verdict = gram_screen.screen(columns, penalty, places, cutoff - penalty * len(chosen))
            self.nodes, self.effort = self.nodes + verdict.nodes, self.effort + verdict.effort
            if verdict.clear:
                self.closed = min(self.closed, cutoff)
                return True
            if len(verdict.suspects):
                yield from self._improve((*chosen, *names[verdict.suspects]))
        return False

    def _branch(self, columns: Array, names: Array, chosen: tuple[int, ...], least: float, order: Array) -> Search:
        columns, names = columns[:, np.append(order, -1)], names[order]
        prefix_residuals = np.full(len(names) + 1, least)
        if factored := len(names) < len(columns):
            columns = triangular_factor(columns)
            prefix_residuals = np.maximum(np.cumsum(columns[::-1, -1] ** 2)[::-1] * (1 - 1e-10), least)
        self.open.append(least)
        for last in range(len(names) - 1, 0, -1):
            least = float(prefix_residuals[last + 1])
            self.open[-1] = least + self.problem.penalty * (len(chosen) + 2)
            if (places := self._places(least, len(chosen) + 1)) < 2:
                if places == 1:  # all the children that are left add one column each: together, every pair
                    yield from self._pairs(columns[:, : last + 1], columns[:, -1], names, chosen)
                break
            height = last + 1 if factored else len(columns)
            child = np.zeros((height + 1, last + 1))
            child[:height, :last], child[:height, last] = columns[:height, :last], columns[:height, -1]
            child[height, last] = np.linalg.norm(columns[height:, -1])
            pivot = columns[:height, last] / np.linalg.norm(columns[:height, last])
            child[:height] -= pivot[:, None] * (pivot @ child[:height])
            yield from self._visit(child if factored else child[:-1], names[:last], (*chosen, names[last]), least)
        self.open.pop()

    def _pairs(self, columns: Array, target: Array, names: Array, chosen: tuple[int, ...]) -> Search:
        units = columns / np.sqrt(np.einsum("ij,ij->j", columns, columns))
        gain, pair = _best_pair(units, target, target @ units)
        return self._leaf(target @ target - gain, (*chosen, *names[pair]))

    def _leaf(self, residual: float, support: tuple[int, ...]) -> Search:
        value = residual + self.problem.penalty * len(support)
        if value < self.best.value * (1 - 1e-10):
            yield from self._improve(support)
        self.closed = min(self.closed, value)

    def _improve(self, support: tuple[int, ...]) -> Search:
        found = stepwise(self.problem, np.array(support), self.deadline)
        if found.beats(self.best):
            self.best = found
            yield Step(point=found.vector(self.problem.size))


def _best_pair(units: Array, target: Array, pull: Array) -> tuple[float, Array]:
    """The most that two unit columns take off the residual, and which they are."""
    cosines = units.T @ units
    apart = 1 - cosines * cosines
    close = apart < NEARLY_PARALLEL
    apart[close] = np.inf
    gains = pull - cosines * pull[:, None]
    gains *= gains
    gains /= apart
    gains += (pull * pull)[:, None]
    if np.count_nonzero(close) > len(pull):
        for i in np.flatnonzero(close.sum(axis=1) > 1):
            rest = units[:, close[i]] - units[:, [i]] * cosines[i, close[i]]
            lengths = np.einsum("ij,ij->j", rest, rest)
            gains[i, close[i]] += (target @ rest) ** 2 / np.where(lengths > DEPENDENT**2, lengths, np.inf)
    np.fill_diagonal(gains, -1.0)
    best = int(gains.argmax())
    return float(gains.flat[best]), np.array(divmod(best, len(pull)))


def _by_usefulness(units: Array, pull: Array, thorough: bool) -> Array:
    """Least useful first: by backward elimination, or if not thorough by the cost of dropping each alone."""
    count = len(pull)
    if count >= len(units):
        return np.argsort(np.abs(pull), kind="stable")
    inverse = np.linalg.inv(units.T @ units + 1e-9 * np.eye(count))
    beta = inverse @ pull
    if not thorough or count > 300:
        return np.argsort(beta**2 / np.diag(inverse), kind="stable")
    dropped_at, gone = np.full(count, count), np.zeros(count)
    for step in range(count):
        out = np.argmin(beta**2 / np.maximum(np.diag(inverse), 0.5) + gone)
        if gone[out] or not inverse[out, out] > 0.5:  # rounding has taken over; the rest keep their order
            break
        dropped_at[out], gone[out], column = step, np.inf, inverse[out] / inverse[out, out]
        beta = beta - column * beta[out]
        inverse = inverse - column[:, None] * inverse[out]
        inverse[out] = inverse[:, out] = 0.0
    return np.argsort(dropped_at, kind="stable")
