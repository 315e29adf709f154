"""The structure of sparse PCA: a quadratic form over a sphere or a ball."""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import Array, dense, peak, with_fixed_sign
from spdsl.conic.duality import Bound
from spdsl.model.atoms import Magnitude
from spdsl.passes.form import NormalForm
from spdsl.passes.sparsity import Sparsity, balls, not_zero, side_constraints, sparsity
from spdsl.structures.contract import Decline
from spdsl.structures.eigen.covariance import Covariance, SparseEigen

LARGEST_POSITIVE_PART = 4000  # variables; it is a second dense matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class Sphere:
    """With `y = scale * z[index]`, the form's objective is at least `constant - unit * (problem's objective at y)`."""

    form: NormalForm
    index: Array
    scale: Array
    solid: bool  # a ball, not a sphere
    problem: SparseEigen
    unit: float
    counts: Sparsity
    l1_limit: float  # on ||y||_1^2
    dropped: list[str]
    dropped_beside_l1: list[str]

    @property
    def exact(self) -> bool:
        return self.counts.exact and not self.dropped and bool(self.form.is_count[self.form.choices].all())

    @property
    def infeasible(self) -> bool:
        """Whether no unit vector is feasible."""
        orthogonal = self.problem.orthogonal
        return self.problem.budget < 1 or len(self.index) <= (0 if orthogonal is None else orthogonal.shape[1])

    def to_form(self, value: float) -> Bound:
        """A limit on the problem's value over unit vectors, as a bound on the form."""
        return Bound(
            self.form.objective.constant - self.unit * (max(value, 0.0) if self.solid else value), certified=True
        )

    def from_form(self, value: float) -> float:
        return (self.form.objective.constant - value) / self.unit

    def point(self, y: Array) -> Array:
        return self.form.point_with(self.index, y / self.scale)

    def candidates(self, y: Array) -> list[Array]:
        y = with_fixed_sign(y) if len(y) else y
        signs = (1.0,) if self.exact else (1.0, -1.0)
        return [self.point(share * y + 0.0) for share in ((*signs, 0.0) if self.solid else signs)]

    def with_positive_part(self) -> "Sphere | None":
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
    if objective.offset.any() or not form.is_indicator[objective.linear.cols].all() or (form.cost < 0).any():
        return Decline("the objective has terms other than a quadratic form and card")
    free = not_zero(form, ball.index)
    index, scale = ball.index[free], ball.scale[free]
    covariance, unit = _covariance(form, index, scale)
    counts = sparsity(form, index)
    rows = form.equalities
    homogeneous = rows.within(form.mask(ball.index)) & (rows.const == 0)
    problem = SparseEigen(
        covariance,
        counts.budget,
        counts.penalty / unit,
        _orthonormal(rows[np.flatnonzero(homogeneous)].without(~form.mask(index)).dense(index) / scale),
    )
    dropped = others = side_constraints(form, counts, homogeneous, ball)
    limit, limiting = _l1_limit(form, index, scale)
    if limiting.any():
        summed = form.mask(form.inequalities[np.flatnonzero(limiting)].cols)
        rest = replace(form, epigraphs=tuple(each for each in form.epigraphs if not summed[each.output].all()))
        others = side_constraints(rest, replace(counts, rows=counts.rows | limiting), homogeneous, ball)
    return Sphere(
        form=form,
        index=index,
        scale=scale,
        solid=not ball.sphere,
        problem=problem,
        unit=unit,
        counts=counts,
        l1_limit=limit,
        dropped=dropped,
        dropped_beside_l1=others,
    )


def _covariance(form: NormalForm, index: Array, scale: Array) -> tuple[Covariance, float]:
    """Minus the objective's matrix in the unit ball's coordinates, divided by its largest entry; and that entry."""
    objective = form.objective
    used = form.mask(index)[objective.index]
    places = np.searchsorted(index, objective.index[used])
    whole = used.all() and len(places) == len(index)
    if (
        objective.matrix is None
        and objective.factor is not None
        and not objective.diagonal.any()
        and (objective.weights < 0).all()
    ):
        unit = peak(objective.curvature[used] / scale[places] ** 2) or 1.0
        factor = dense(objective.factor) * np.sqrt(-objective.weights / unit)[:, None]
        if not whole:
            factor, own = np.zeros((len(factor), len(index))), factor
            factor[:, places] = own[:, used]
        factor /= scale
        return Covariance(factor=factor), unit
    matrix = objective.hessian
    if not whole:
        matrix = np.zeros((len(index), len(index)))
        matrix[np.ix_(places, places)] = objective.hessian[np.ix_(used, used)]
    if len(index) and np.ptp(scale) > 0:
        matrix = matrix * np.outer(scale[0] / scale, scale[0] / scale)
    top = peak(matrix) or 1.0
    return Covariance(matrix / -top), top / float(scale[0] if len(index) else 1.0) ** 2


def _orthonormal(rows: Array) -> Array | None:
    lengths = np.linalg.norm(rows, axis=1)
    if not lengths.any():
        return None
    _, values, right = np.linalg.svd(rows[lengths > 0] / lengths[lengths > 0, None], full_matrices=False)
    return right[values > 1e-8].T * np.reshape(rows.any(axis=0), (-1, 1))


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
