"""Good subsets with no proof: stepwise selection with swaps, on the loss's quadratic model.

For least squares on single columns the model is the problem itself. Otherwise it is formed at the present fit, with
each category as the one column that its coefficients make, and it only ranks the moves.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from spdsl.base.arrays import LEAST_DIVISOR, Array, safe_norms
from spdsl.base.clock import Deadline
from spdsl.structures.least_squares.regression import Regression, neighbours, single_moves, stepwise
from spdsl.structures.separable.subset_problem import Subset, SubsetProblem

OVERSHOOT = 3  # terms; dropping some from a larger subset finds what adding them misses
ADDITIONS, SWAPS = 3, 8  # the moves that the model ranks best are tried on the loss itself, where it may be wrong
DAMPING = 1e-14  # of the normal equations' diagonal, so that columns that repeat others do no harm
SEPARATED = 1e-7  # a mean logistic loss; with no ridge it would go on falling for ever
MOST_NEWTON_STEPS = 50  # a guard: on nearly separable data the coefficients grow for ever
MOST_HALVINGS = 30  # they shorten a step a billion times
SETTLED = 1e-12  # of the objective: a step that promises less is the last
LEAST_CURVATURE = 1e-9  # of the logistic loss, so that a sample far on the wrong side keeps a finite working response
NOTHING_LEFT = 1e-12  # of a column's length, once the forced columns are taken out of it


def probability(log_odds: Array) -> Array:
    return np.exp(-np.logaddexp(0, -log_odds))


class Stepper:
    def __init__(self, problem: SubsetProblem, deadline: Deadline) -> None:
        self.problem, self.deadline = problem, deadline
        self.free = np.setdiff1d(np.arange(problem.term_count), problem.kept)
        self.empty = refit(problem, problem.kept)
        self._sizes = np.bincount(problem.term_of)
        self._exact = None if problem.logistic or self._sizes[self.free].max(initial=1) > 1 else self._model(self.empty)

    def path(self, counts: Iterable[int]) -> Iterator[Subset]:
        """For rising counts, each from the one before."""
        current = self.empty
        for count in counts:
            yield (current := self.improved(current, count))

    def there_and_back(self, counts: range, price: float = 0.0) -> Iterator[tuple[int, Subset]]:
        """Each count with its subset: along the path, and again as each is sought from the next larger one.

        It turns back early once the last few terms have not earned their `price`.
        """
        path = {}
        for count, subset in zip(counts, self.path(counts), strict=True):
            path[count] = subset
            yield count, subset
            if (
                price
                and (earlier := path.get(count - OVERSHOOT))
                and earlier.objective - subset.objective < OVERSHOOT * price
            ):
                break
        for count in reversed(list(path)[:-1]):
            if len(path[count + 1].terms) == count + 1 and not self.deadline.passed:
                path[count] = min(path[count], self.improved(self._without_weakest(path[count + 1]), count))
                yield count, path[count]

    def improved(self, current: Subset, count: int) -> Subset:
        """Grown to `count` terms, and then with swaps while they gain."""
        budget = count - len(self.problem.kept)
        if self._exact and len(self.free):
            model = replace(self._exact, budget=budget)
            return self._refit(stepwise(model, self._support(current), self.deadline).support, current)
        while len(self.free) and not (self.deadline.passed or _is_separated(self.problem, current.objective)):
            model, is_full = replace(self._model(current), budget=budget), len(current.terms) >= count
            trials = neighbours(model, model.fit(self._support(current)), SWAPS if is_full else ADDITIONS)
            fits = (self._refit(trial, current) for trial in trials)
            found = next((each for each in fits if each < current), current) if is_full else min([current, *fits])
            if not found < current:
                break
            current = found
        return current

    def _without_weakest(self, subset: Subset) -> Subset:
        model, support = self._exact or self._model(subset), self._support(subset)
        return self._refit(np.delete(support, single_moves(model, model.fit(support))[1].argmin()), subset)

    def _support(self, subset: Subset) -> Array:
        """Its places among the free terms."""
        return np.flatnonzero(np.isin(self.free, subset.terms, kind="table"))

    def _refit(self, support: Array, near: Subset) -> Subset:
        return refit(self.problem, np.sort(np.append(self.problem.kept, self.free[support])), near)

    def _model(self, at: Subset) -> Regression:
        """A column for each free term, with the intercept and the forced columns projected out."""
        problem = self.problem
        roots, response = _working(problem, at(problem.values))
        columns, forced = problem.centred * roots[:, None], problem.columns_of(problem.kept)
        basis = _basis(np.column_stack([roots * problem.intercept, columns[:, forced]]))
        firsts = np.unique(problem.term_of, return_index=True)[1][self.free]
        matrix, ridge = columns[:, firsts], problem.ridges[firsts]
        if len(categories := np.flatnonzero(self._sizes[self.free] > 1)):
            fitted = _basis(np.column_stack([basis, columns[:, problem.columns_of(at.terms)]]))
            for place in categories:
                own = np.flatnonzero(problem.term_of == self.free[place])
                block, direction = columns[:, own], at.coefficients[own]
                if not direction.any():  # what they would be, were it to join
                    fresh = block - fitted @ (fitted.T @ block)
                    direction = _solution(fresh, problem.ridges[own], response @ fresh)
                direction = direction / (np.linalg.norm(direction) or 1.0)
                matrix[:, place], ridge[place] = block @ direction, problem.ridges[own] @ direction**2
        whole = np.einsum("ij,ij->j", matrix, matrix)
        matrix -= basis @ (basis.T @ matrix)
        matrix[:, np.einsum("ij,ij->j", matrix, matrix) <= NOTHING_LEFT**2 * whole] = 0.0
        return Regression(
            matrix=matrix,
            target=response - basis @ (response @ basis),
            ridge=ridge,
            penalty=0.0,
            budget=0,
            lengths=np.einsum("ij,ij->j", matrix, matrix),
        )


def refit(problem: SubsetProblem, terms: Array, near: Subset | None = None) -> Subset:
    """The best coefficients for these terms, by Newton's method. Least squares takes one step."""
    own = problem.columns_of(terms)
    columns = np.column_stack([problem.centred[:, own], np.full(len(problem.target), float(problem.intercept))])
    ridges = np.append(problem.ridges[own], 0.0)

    def objective(x: Array) -> float:
        return float(problem.weights @ problem.losses(columns @ x) + ridges @ x**2)

    x = np.zeros(len(ridges))
    if near and problem.logistic:
        x = min(x, np.append(near.coefficients[own], near(problem.mean)), key=objective)
    value = objective(x)
    for _ in range(MOST_NEWTON_STEPS if problem.logistic else 1):
        if _is_separated(problem, value):
            break
        roots, response = _working(problem, columns @ x)
        weighted = columns * roots[:, None]
        descent = (response - weighted @ x) @ weighted - ridges * x
        step = _solution(weighted, ridges, descent)
        if descent @ step <= SETTLED * value or not problem.logistic:
            x = x + step
            break
        shorter = (x + step / 2**halvings for halvings in range(MOST_HALVINGS))
        x, value = next(((each, lower) for each in shorter if (lower := objective(each)) < value), (x, value))
    coefficients = np.zeros(len(problem.term_of))
    coefficients[own] = x[:-1]
    intercept = float(x[-1] - problem.mean @ coefficients) if problem.intercept else 0.0
    return Subset(terms=terms, coefficients=coefficients, intercept=intercept, objective=objective(x))


def _is_separated(problem: SubsetProblem, objective: float) -> bool:
    return problem.logistic and objective < SEPARATED * problem.weights.sum()


def _working(problem: SubsetProblem, predictions: Array) -> tuple[Array, Array]:
    """Near these predictions, the loss of new ones p is `||roots * p - response||^2` and a constant."""
    if not problem.logistic:
        return (roots := np.sqrt(problem.weights)), roots * problem.target
    miss = probability(-problem.target * predictions)
    curvature = np.maximum(miss * (1 - miss), LEAST_CURVATURE)
    roots = np.sqrt(problem.weights * curvature / 2)
    return roots, roots * (predictions + problem.target * miss / curvature)


def _solution(columns: Array, ridges: Array, right_side: Array) -> Array:
    """Of the normal equations."""
    gram = columns.T @ columns
    gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + DAMPING) + ridges + LEAST_DIVISOR
    return np.linalg.solve(gram, right_side)


def _basis(columns: Array) -> Array:
    left, values, _ = np.linalg.svd(columns / safe_norms(columns, axis=0), full_matrices=False)
    return left[:, values > NOTHING_LEFT]
