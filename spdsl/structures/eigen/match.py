"""The structure of sparse PCA: a quadratic form over a sphere or a ball."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spdsl.base.arrays import EPS, Array, dense, peak, with_fixed_sign
from spdsl.conic.duality import Bound
from spdsl.data.preprocess import stays_sparse
from spdsl.model.atoms import Magnitude
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.sparsity import Sparsity, balls, not_zero, side_constraints, sparsity
from spdsl.structures.contract import Decline
from spdsl.structures.eigen.covariance import Covariance, SparseEigen
from spdsl.structures.eigen.eigenpairs import ENTRY_SECONDS, PRODUCT_SECONDS, begin
from spdsl.structures.eigen.sparse_covariance import SparseCovariance

LARGEST_POSITIVE_PART = 4000  # variables; it is a second dense matrix
SUM_ERROR = 1e-9  # what rounding may do to a sum over a million rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Sphere:
    """With `y = scale * z[index]`, the form's objective is at least `constant - unit * (problem's objective at y)`."""

    form: NormalForm
    index: Array
    scale: Array
    solid: bool  # zero is feasible, as in a ball
    problem: SparseEigen
    unit: float
    counts: Sparsity
    dropped: list[str]
    l1_limit: float = np.inf  # on ||y||_1^2
    dropped_beside_l1: tuple[str, ...] = ()

    @property
    def exact(self) -> bool:
        return self.counts.exact and not self.dropped and bool(self.form.is_count[self.form.choices].all())

    @property
    def infeasible(self) -> bool:
        """Whether no unit vector is feasible."""
        orthogonal = self.problem.orthogonal
        return self.problem.budget < 1 or len(self.index) <= (0 if orthogonal is None else orthogonal.shape[1])

    def to_form(self, value: float, certified: bool = True) -> Bound:
        """A limit on the problem's value over unit vectors, as a bound on the form."""
        return Bound(self.form.objective.constant - self.unit * (max(value, 0.0) if self.solid else value), certified)

    def from_form(self, value: float) -> float:
        return (self.form.objective.constant - value) / self.unit

    def point(self, y: Array) -> Array:
        return self.form.point_with(self.index, y / self.scale)

    def candidates(self, y: Array) -> list[Array]:
        """A constraint that was left out may allow only one sign."""
        y = with_fixed_sign(y) if len(y) else y
        signs = (1.0,) if self.exact else (1.0, -1.0)
        return [self.point(share * y + 0.0) for share in ((*signs, 0.0) if self.solid else signs)]

    def with_positive_part(self) -> Self | None:
        """For y of one sign, the negative entries of the matrix only lower the objective, so they can go."""
        lower, upper = self.form.lower[self.index], self.form.upper[self.index]
        if not ((lower >= 0).all() or (upper <= 0).all()) or len(self.index) > LARGEST_POSITIVE_PART:
            return None
        matrix = self.problem.covariance.matrix
        positive = np.maximum(matrix, 0.0)
        np.fill_diagonal(positive, np.diag(matrix))
        return replace(self, problem=replace(self.problem, covariance=Covariance(positive)))


def match(form: NormalForm) -> Sphere | Decline:
    objective, found = form.objective, balls(form)
    if len(objective.index) == 0 and not (found and len(form.links) and not objective.linear.count):
        return Decline("needs a quadratic objective over a sphere or a ball")
    around = [ball for ball in found if form.mask(ball.index)[objective.index].all()]
    if not around:
        return Decline("needs ||x||_2 == r or ||x||_2 <= r, over all the unknowns in the objective")
    ball = min(around, key=lambda each: (not each.sphere, -each.scale.min()))
    if not is_form_and_counts(form):
        return Decline("the objective has terms other than a quadratic form and card")
    free = not_zero(form, ball.index)
    index, scale = ball.index[free], ball.scale[free]
    covariance, unit = covariance_of(objective, -1.0, index, scale)
    counts = sparsity(form, index)
    homogeneous = form.equalities.within(form.mask(ball.index)) & (form.equalities.const == 0)
    dropped = others = side_constraints(form, counts, homogeneous, ball)
    limit, limiting = _l1_limit(form, index, scale)
    if limiting.any():
        summed = form.mask(form.inequalities[np.flatnonzero(limiting)].cols)
        rest = replace(form, epigraphs=tuple(each for each in form.epigraphs if not summed[each.output].all()))
        others = side_constraints(rest, replace(counts, rows=counts.rows | limiting), homogeneous, ball)
    equations = equations_of(form, homogeneous, index, scale)
    return Sphere(
        form=form,
        index=index,
        scale=scale,
        solid=not ball.sphere,
        problem=SparseEigen(covariance, counts.budget, counts.penalty / unit, equations),
        unit=unit,
        counts=counts,
        dropped=dropped,
        l1_limit=limit,
        dropped_beside_l1=tuple(others),
    )


def is_form_and_counts(form: NormalForm) -> bool:
    """Whether the objective is a quadratic form, a constant and charges for indicators."""
    objective = form.objective
    charges_only = form.is_indicator[objective.linear.cols].all() and (form.cost >= 0).all()
    return bool(charges_only and not objective.offset.any())


def covariance_of(function: Quadratic, sign: float, index: Array, scale: Array) -> tuple[Covariance, float]:
    """The matrix of `sign * function` in `scale * z[index]`, divided by its largest entry; and that entry."""
    used = np.isin(function.index, index)
    places = np.searchsorted(index, function.index[used])
    whole = used.all() and len(places) == len(index)
    if (found := _sparse_covariance(function, sign, index, scale)) is not None:
        return found
    only_squares = function.factor is not None and function.matrix is None and not function.diagonal.any()
    if only_squares and (sign * function.weights > 0).all():
        unit = peak(function.curvature[used] / scale[places] ** 2) or 1.0
        factor = dense(function.factor) * np.sqrt(sign * function.weights / unit)[:, None]
        if not whole:
            factor, own = np.zeros((len(factor), len(index))), factor
            factor[:, places] = own[:, used]
        factor /= scale
        return Covariance(factor=factor), unit
    begin((ENTRY_SECONDS + PRODUCT_SECONDS * len(function.weights)) * len(index) ** 2)
    matrix = function.hessian
    if not whole:
        matrix = np.zeros((len(index), len(index)))
        matrix[np.ix_(places, places)] = function.hessian[np.ix_(used, used)]
    if len(index) and np.ptp(scale) > 0:
        matrix = matrix * np.outer(scale[0] / scale, scale[0] / scale)
    top = peak(matrix) or 1.0
    return Covariance(matrix / (sign * top)), top / float(scale[0] if len(index) else 1.0) ** 2


def _sparse_covariance(function: Quadratic, sign: float, index: Array, scale: Array) -> tuple[Covariance, float] | None:
    """For the squares of many sparse rows, less at most one square that leaves their sum semidefinite."""
    if function.factor is None or function.matrix is not None or not stays_sparse(function.factor):
        return None
    from scipy.sparse import csr_array, diags_array, vstack

    weights, used = sign * function.weights, np.flatnonzero(np.isin(function.index, index))
    places = np.searchsorted(index, function.index[used])
    placed = csr_array((1 / scale[places], (used, places)), shape=(len(function.index), len(index)))
    unit = peak(function.curvature[used] / scale[places] ** 2) or 1.0
    diagonal = sign * function.diagonal @ placed.power(2) / unit
    if (weights < 0).sum() > 1 or (diagonal < 0).any():
        return None
    rows = diags_array(np.sqrt(np.abs(weights) / unit)) @ function.factor @ placed
    rows, taken = rows[weights > 0], rows[weights < 0].sum(axis=0)
    # If that row is `F'u` with `||u|| <= 1`, nothing negative is left. For a mean, u is level on the long rows.
    sums, room = rows.sum(axis=0), diagonal + EPS * len(index)  # within the covariance's own rounding
    level = (sums / room) @ taken / (rows.shape[0] + (sums / room) @ sums or 1.0)
    if (squared_length := level**2 * rows.shape[0] + np.square(taken - level * sums) @ (1 / room)) > 1 + SUM_ERROR:
        return None
    taken = taken / np.sqrt(max(1.0, squared_length))
    return SparseCovariance(vstack([rows, diags_array(np.sqrt(diagonal))], format="csr"), taken), unit


def equations_of(form: NormalForm, used: Array, index: Array, scale: Array) -> Array | None:
    """As columns, some equations with no constant, in `scale * z[index]`."""
    if not used.any():
        return None
    rows = form.equalities[np.flatnonzero(used)].without(~form.mask(index)).dense(index) / scale
    return rows.T if rows.any() else None


def _l1_limit(form: NormalForm, index: Array, scale: Array) -> tuple[float, Array]:
    """A limit on `||y||_1^2`, from an inequality on a sum of absolute values; and the rows that give one."""
    owner, weight = np.full(form.size, -1), np.zeros(form.size)
    for each in form.epigraphs:
        rows = each.argument.merged()
        if (
            isinstance(each.atom, Magnitude)
            and each.atom.count == len(rows)
            and (rows.row_counts() == 1).all()
            and not rows.const.any()
        ):
            owner[each.output], weight[each.output] = rows.cols, np.abs(rows.vals)
    rows, limit, limiting = form.inequalities, np.inf, np.zeros(len(form.inequalities), dtype=bool)
    for at in np.flatnonzero(rows.within(owner >= 0) & (rows.row_counts() >= max(1, len(index)))).tolist():
        row = rows[[at]]
        weights = np.bincount(owner[row.cols], row.vals * weight[row.cols], form.size)[index]
        least = (weights / scale).min(initial=np.inf)
        if least > 0:
            limit, limiting[at] = min(limit, max(0.0, -row.const[0] / least) ** 2), True
    return float(limit), limiting
