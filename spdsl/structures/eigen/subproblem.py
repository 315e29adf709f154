"""A sparse eigenvalue problem at one node: its variables, and a proven bound for each number of them."""

from functools import cached_property

import numpy as np

from spdsl.base.arrays import TINY, Array
from spdsl.conic.duality import Bound
from spdsl.passes.form import Box
from spdsl.search.node import Change
from spdsl.structures.eigen.claim import Claim
from spdsl.structures.eigen.covariance import Covariance, SparseEigen
from spdsl.structures.eigen.eigenpairs import ENTRY_SECONDS, begin, is_below, schur_complement
from spdsl.structures.eigen.match import Sphere
from spdsl.structures.eigen.ratio import largest_ratio
from spdsl.structures.eigen.ratio_match import Ellipsoids

STIFFNESS = 1e6  # how hard orthogonality is charged for; any value gives a valid bound
NOISE = 1e-12  # of the matrix's size, for each variable: how far rounding may move what a test proves
STIFF_NOISE = 1e-15  # the same with that charge, whose own size would make the usual share far too cautious
CHEAP_EIGENVALUE = 60  # variables; with more, and a tight budget, the largest eigenvalue is seldom worth its cost


def worthwhile(problem: SparseEigen, allowed: Array) -> Array:
    """El Ghaoui's elimination: a variable whose variance is at most the penalty never earns its place."""
    if problem.equations is not None or problem.penalty == 0 or not len(allowed):
        return allowed
    variances = problem.covariance.diagonal[allowed]
    earns = variances - problem.covariance.floor > problem.penalty
    earns[variances.argmax()] = True
    return allowed[earns]


def subproblem(sphere: Sphere, box: Box, rounded: bool, decomposed: bool) -> "EigenSubproblem":
    return (RatioSubproblem if isinstance(sphere, Ellipsoids) else EigenSubproblem)(sphere, box, rounded, decomposed)


class EigenSubproblem:
    """`bounds[k - 1]` is a limit on the value of k of the node's `variables`, before the charge for them.

    The first `chosen` of those are in every support.
    """

    def __init__(self, sphere: Sphere, box: Box, rounded: bool, decomposed: bool) -> None:
        """If `rounded`, the bounds are for a denominator that is larger by rounding, and so are not certified.

        If `decomposed`, the largest eigenvalue on all the variables is worked out even where that is not cheap.
        """
        self.sphere, self.rounded, form = sphere, rounded, sphere.form
        self.allowed = np.flatnonzero((box[0][sphere.index] != 0) | (box[1][sphere.index] != 0))
        self.indicators = self._indicators()
        self.one_to_one = sphere.counts.exact and bool((self.indicators[self._counted] >= 0).all())
        is_on = self._counted & (box[0][self.indicators] > 0) & self.one_to_one
        chosen = self.allowed[(is_on | ~self._counted)[self.allowed]]
        self.is_root = len(self.allowed) == len(sphere.index) and not is_on.any()
        self.chosen, self.variables = len(chosen), self._in_order(chosen)

        cheap = len(self.allowed) <= max(CHEAP_EIGENVALUE, sphere.problem.budget * (not sphere.problem.penalty))
        self.decomposed = len(self.variables) > 0 and (decomposed or cheap)
        self.counts = np.arange(1, min(sphere.problem.budget, len(self.variables)) + 1)
        self.charges = self.charge(self.counts)
        whole = self._whole
        self.bounds = np.where(self.counts < self.chosen, -np.inf, np.minimum(self._first_bounds(), whole))
        # The indicators that are on must be paid for, whatever they count.
        self._by_indicators = whole - form.cost[form.is_indicator] @ box[0][form.is_indicator] / sphere.unit

    def _indicators(self) -> Array:
        return self.sphere.form.own_indicator[self.sphere.index]

    @cached_property
    def _counted(self) -> Array:
        return np.ones(len(self.sphere.index), dtype=bool)

    def _in_order(self, chosen: Array) -> Array:
        if len(chosen):
            return np.append(chosen, np.setdiff1d(self.allowed, chosen))
        return worthwhile(self.sphere.problem, self.allowed)

    def _first_bounds(self) -> Array:
        problem = self.sphere.problem
        many = problem.penalty > 0 or 2 * problem.budget > len(self.sphere.index)
        return problem.simple_bounds(with_eigenvalue=self.is_root and many)[: len(self.counts)]

    @cached_property
    def _refit(self) -> tuple[float, Array] | None:
        problem = self.sphere.problem
        return problem.refit(self.allowed) if self.decomposed else None

    @cached_property
    def _whole(self) -> float:
        """A bound with no budget or charge, where that is cheap."""
        problem = self.sphere.problem
        if self._refit is None:
            return np.inf
        return self._refit[0] + problem.penalty * len(self.allowed) + problem.covariance.rounding

    @cached_property
    def leading(self) -> Array | None:
        """The vector that goes with that bound."""
        if self._refit is None:
            return None
        vector = np.zeros(len(self.sphere.index))
        vector[self.allowed] = self._refit[1]
        return vector

    def charge(self, count: Array) -> Array:
        return self.sphere.problem.penalty * (count - np.count_nonzero(~self._counted[self.allowed]))

    @property
    def bound(self) -> float:
        """On the problem's objective."""
        return min(self._by_indicators, float((self.bounds - self.charges).max(initial=-np.inf)))

    def undecided(self, goal: float) -> Array:
        """The counts that may still give an objective above the goal."""
        above = self.bounds > goal + self.charges + self.noise / 2
        return self.counts[above & (self._by_indicators > goal + self.noise / 2)]

    def to_form(self, value: float) -> Bound:
        return self.sphere.to_form(value, certified=not self.rounded)

    @property
    def can_split(self) -> bool:
        """Whether the parts of a test for the largest count are nodes."""
        return self.one_to_one and not self.sphere.problem.penalty

    @cached_property
    def floor(self) -> float:
        problem = self.sphere.problem
        return problem.covariance.floor if problem.equations is None else -np.inf

    def _on_variables(self, covariance: Covariance) -> Array:
        begin(ENTRY_SECONDS * len(self.variables) ** 2)
        in_order = np.array_equal(self.variables, np.arange(covariance.size))
        return covariance.matrix if in_order else covariance.block(self.variables)

    @cached_property
    def _matrix(self) -> Array:
        """S, with a charge for breaking the equations."""
        matrix, orthogonal = self._on_variables(self.sphere.problem.covariance), self.sphere.problem.orthogonal
        if orthogonal is None:
            return matrix
        return matrix - STIFFNESS * (orthogonal[self.variables] @ orthogonal[self.variables].T)

    @cached_property
    def noise(self) -> float:
        """The matrix has a largest entry of 1."""
        return len(self.variables) * (NOISE if self.floor > -np.inf else STIFF_NOISE * STIFFNESS)

    def claim(self, count: int, value: float) -> Claim | None:
        """That `count` variables stay below the value. None if the chosen ones alone do not."""
        if (matrix := schur_complement(self._matrix, value, self.chosen)) is None:
            return None
        room, groups = count - self.chosen, np.zeros(len(matrix), dtype=np.intp)
        return Claim(matrix=matrix, level=value, floor=self.floor, room=room, groups=groups, rooms=np.array([room]))

    def provable(self, places: Array, refuted: float) -> float:
        """About the least value that a test could prove of these variables, which have `refuted` a lower one."""
        return float(np.linalg.eigvalsh(self._matrix[np.ix_(places, places)])[-1])

    def tighten(self, count: int, value: float) -> None:
        """Fewer variables have no more variance; more have at most proportionally more, above the floor."""
        more: Array | float = np.inf
        if self.floor > -np.inf and not self.chosen:
            more = self.floor + (value - self.floor) * self.counts / count
        self.bounds = np.minimum(self.bounds, np.where(self.counts > count, more, value))

    def change_for(self, held: Array, addable: Array) -> Change:
        """For a part of a test, whose variables are numbered among those that are not chosen."""
        indicators = self.indicators[self.variables[self.chosen :]]
        return Change.fixing(indicators[held], np.delete(indicators, np.append(held, addable)))


class RatioSubproblem(EigenSubproblem):
    sphere: Ellipsoids
    floor, noise = -np.inf, TINY  # each test has its own margin for rounding

    def _indicators(self) -> Array:
        return self.sphere.indicators

    @cached_property
    def _counted(self) -> Array:
        return self.sphere.problem.counted

    def _in_order(self, chosen: Array) -> Array:
        problem = self.sphere.problem
        self.rooms = np.maximum(problem.rooms(chosen), 0)
        others = np.setdiff1d(self.allowed, chosen)
        others = others[self.rooms[problem.groups[others]] > 0]
        return np.append(chosen, others[np.argsort(problem.groups[others], kind="stable")])

    def _first_bounds(self) -> Array:
        problem, covariance = self.sphere.problem, self.sphere.problem.covariance
        bounds = np.full(len(self.counts), 0.0 if problem.power < 0 else np.inf)
        if problem.metric is None and len(bounds):
            bounds = np.minimum(bounds, problem.norm_bound)
            if len(problem.spheres) == 1 and problem.components > 1:  # the trace
                variances = covariance.diagonal[self.variables] - covariance.floor
                variances[self.chosen :] = -np.sort(-variances[self.chosen :])
                shift = 0.0 if self.sphere.solid else problem.components * covariance.floor
                bounds = np.minimum(bounds, np.cumsum(variances)[: len(bounds)] + shift + covariance.rounding)
        return np.where(self.counts < problem.components * problem.spheres.sum(), -np.inf, bounds)

    @cached_property
    def _whole(self) -> float:
        return self.sphere.problem.upper(self.variables, self.rounded) if self.decomposed else np.inf

    @cached_property
    def leading(self) -> Array | None:
        if not self.decomposed:
            return None
        vector = np.zeros(self.sphere.columns.shape)
        vector[:, self.variables] = self.sphere.problem.refit(self.variables)[1]
        return vector

    @cached_property
    def _matrix(self) -> Array:
        return self._on_variables(self.sphere.problem.covariance)

    @cached_property
    def _metric(self) -> Array | None:
        metric = self.sphere.problem.metric
        return None if metric is None else self._on_variables(metric)

    def _excess(self, value: float, places: Array | slice) -> Array | None:
        """`S - theta W` for the theta that keeps the value in check, with the equations' charge and a margin."""
        problem = self.sphere.problem
        if problem.components > 1:
            raise ValueError("a pivoting test is for one component")
        theta = problem.ratio_for(value)
        if theta is None or not abs(theta) <= largest_ratio(self.rounded):
            return None
        matrix, size = self._matrix[places][:, places], 1 + abs(theta)
        begin(ENTRY_SECONDS * matrix.size)
        excess = matrix - theta * (np.eye(len(matrix)) if self._metric is None else self._metric[places][:, places])
        margins = np.full(len(excess), problem.margin(problem.budget) * (-size if self.rounded else size))
        if problem.orthogonal is not None:
            normals = problem.orthogonal[self.variables[places]] * np.sqrt(STIFFNESS * size)
            excess -= normals @ normals.T
            margins += STIFF_NOISE * problem.budget * np.square(normals).sum(axis=1)
        excess.flat[:: len(excess) + 1] += margins
        return excess

    def claim(self, count: int, value: float) -> Claim | None:
        excess = self._excess(value, slice(None))
        if excess is None or (matrix := schur_complement(excess, 0.0, self.chosen)) is None:
            return None
        metric = self._metric
        if metric is not None and (left := schur_complement(-metric, NOISE, self.chosen)) is not None:
            metric = -left
        elif metric is not None:
            metric = metric[self.chosen :, self.chosen :].copy()
        groups = self.sphere.problem.groups[self.variables[self.chosen :]]
        room = min(count - self.chosen, int(self.rooms.sum()))
        return Claim(matrix=matrix, level=0.0, floor=-np.inf, room=room, groups=groups, rooms=self.rooms, metric=metric)

    def provable(self, places: Array, refuted: float) -> float:
        """It is found by trial, so that it allows for every margin. Infinite if W is singular there."""
        value = max(refuted, self.sphere.problem.upper(self.variables[places], self.rounded))
        step = NOISE * (abs(value) or 1.0)
        while step < largest_ratio(rounded=False):
            if (excess := self._excess(value + step, places)) is not None and is_below(excess, 0.0):
                return value + step
            step *= 4
        return np.inf
