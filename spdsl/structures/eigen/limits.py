"""The variables of a sparse eigenvalue problem at a node, and proven limits on the variance of each number of them."""

from functools import cached_property

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, peak
from spdsl.passes.form import Box
from spdsl.search.node import Change
from spdsl.structures.eigen.covariance import SparseEigen, schur_complement
from spdsl.structures.eigen.match import Sphere

STIFFNESS = 1e6  # how hard orthogonality is charged for; any value gives a valid bound
NOISE = 1e-12  # of the matrix's size, for each variable: how far rounding may move what a test proves
CHEAP_EIGENVALUE = 60  # variables; with more, and a tight budget, the largest eigenvalue is seldom worth its cost


def worthwhile(problem: SparseEigen, allowed: Array) -> Array:
    """El Ghaoui's elimination: a variable whose variance is at most the penalty never earns its place."""
    if problem.orthogonal is not None or problem.penalty == 0 or not len(allowed):
        return allowed
    variances = problem.covariance.diagonal[allowed]
    return allowed[
        (variances - problem.covariance.floor > problem.penalty) | (np.arange(len(allowed)) == variances.argmax())
    ]


class Limits:
    """`values[k - 1]` is a limit on the variance of k of the node's `variables`, whose chosen ones come first."""

    def __init__(self, sphere: Sphere, box: Box) -> None:
        self.sphere, problem = sphere, sphere.problem
        allowed = np.flatnonzero((box[0][sphere.index] != 0) | (box[1][sphere.index] != 0))
        self.indicators = sphere.form.own_indicator[sphere.index]
        self.one_to_one = sphere.counts.exact and bool((self.indicators >= 0).all())
        chosen = allowed[box[0][self.indicators[allowed]] > 0] if self.one_to_one else NO_INDEX
        self.whole, self.chosen = len(allowed) == len(sphere.index) and not len(chosen), len(chosen)
        self.variables = (
            np.append(chosen, np.setdiff1d(allowed, chosen)) if len(chosen) else worthwhile(problem, allowed)
        )
        self.floor = problem.covariance.floor if problem.orthogonal is None else -np.inf
        wide = problem.penalty > 0 or 2 * problem.budget > len(sphere.index)
        self.values = problem.simple_bounds(self.whole and wide)[: len(self.variables)]
        self.counts = np.arange(1, len(self.values) + 1)
        self.values[self.counts < self.chosen] = -np.inf
        self.leading: Array | None = None  # the eigenvector on all the allowed variables
        self.by_charges = np.inf  # its value, less what the indicators that are on cost
        if len(allowed) and (len(allowed) <= max(CHEAP_EIGENVALUE, problem.budget)):
            value, loadings = problem.refit(allowed)
            value, self.leading = value + problem.penalty * len(allowed), np.zeros(len(sphere.index))
            self.leading[allowed], form = loadings, sphere.form
            self.values = np.minimum(self.values, value + problem.covariance.rounding)
            charges = form.cost[form.is_indicator] @ box[0][form.is_indicator]
            self.by_charges = value + problem.covariance.rounding - charges / sphere.unit

    @property
    def bound(self) -> float:
        """On the problem's objective."""
        return min(
            self.by_charges, float((self.values - self.sphere.problem.penalty * self.counts).max(initial=-np.inf))
        )

    @cached_property
    def matrix(self) -> Array:
        problem = self.sphere.problem
        covariance, everything = problem.covariance, self.whole and len(self.variables) == len(self.indicators)
        matrix = covariance.matrix if everything else covariance.block(self.variables)
        if problem.orthogonal is None:
            return matrix
        return matrix - STIFFNESS * peak(matrix) * (
            problem.orthogonal[self.variables] @ problem.orthogonal[self.variables].T
        )

    @cached_property
    def noise(self) -> float:
        return NOISE * len(self.variables) * peak(self.matrix) / (1 if self.floor > -np.inf else 1e3) + 1e-300

    def beyond_chosen(self, theta: float) -> Array | None:
        return schur_complement(self.matrix, theta, self.chosen)

    def lower(self, count: int, theta: float) -> None:
        """Fewer variables have no more variance; more have at most proportionally more, above the floor."""
        more = (
            self.floor + (theta - self.floor) * self.counts / count
            if self.floor > -np.inf and not self.chosen
            else np.inf
        )
        self.values = np.minimum(self.values, np.where(self.counts > count, more, theta))

    def change_for(self, held: Array, addable: Array) -> Change:
        """For a part of a test, whose variables are numbered among those that are not chosen."""
        indicators = self.indicators[self.variables[self.chosen :]]
        return Change.fixing(indicators[held], np.delete(indicators, np.append(held, addable)))
