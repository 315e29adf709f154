"""Finds a completion problem in a normal form. Each entry of the matrix is a constant, or follows one unknown."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_sums
from spdsl.conic.affine import Affine
from spdsl.conic.duality import Bound
from spdsl.model.atoms import Atom, Norm2, Nuclear, Rank, Spectral, SumSquares
from spdsl.passes.form import Epigraph, NormalForm
from spdsl.passes.polynomial import Polynomial
from spdsl.passes.quadratic import Quadratic
from spdsl.structures.contract import Decline
from spdsl.structures.low_rank.problem import Completion, Cost
from spdsl.structures.low_rank.stand_ins import StandIn, without_stand_ins


@dataclass(frozen=True, eq=False, kw_only=True)
class _Matrix:
    """Entry `places[i]` is `scales[i] * z[unknowns[i]] + shifts[i]`. A constant one has the unknown -1."""

    shape: tuple[int, int]
    places: Array
    unknowns: Array
    scales: Array
    shifts: Array
    outputs: dict[type[Atom], int]  # the unknown above each function of it
    symmetric: bool = False
    semidefinite: bool = False

    @cached_property
    def varying(self) -> Array:
        return self.unknowns >= 0


@dataclass(frozen=True, eq=False)
class MatchedCompletion:
    form: NormalForm
    matrix: _Matrix
    problem: Completion
    exact: bool  # it leaves out none of the constraints
    is_root: bool  # the form's objective is a multiple of the root of the problem's, plus a constant
    stand_ins: list[StandIn]

    def to_form(self, value: float) -> Bound:
        if self.is_root:
            multiple = self.form.objective.linear.vals[0] * (1 - ROUNDING)
            value = multiple * np.sqrt(max(value, 0.0)) + self.form.objective.constant
        return Bound(float(value), certified=True)

    def point(self, left: Array, right: Array, entries: Array) -> Array:
        """The form's point for `left @ right.T`, with these in place of its listed entries."""
        form, matrix = self.form, self.matrix
        if form.partial:
            values = np.zeros(form.own) if len(entries) == form.own else self._named.sampled(left, right)
            values[np.searchsorted(matrix.places, self.problem.places)] = entries
        else:
            values = (left @ right.T).ravel()
            values[self.problem.places] = entries
        point = np.zeros(form.size)
        point[matrix.unknowns[matrix.varying]] = ((values - matrix.shifts) / matrix.scales)[matrix.varying]
        point = np.clip(point, form.lower, form.upper)
        if self.stand_ins:
            point = form.completed(point)
            if Rank in matrix.outputs:
                point[matrix.outputs[Rank]] = left.shape[1]
            for each in self.stand_ins:
                point[each.unknown] = each.value.at(point)
            point = np.clip(np.where(form.integer, np.ceil(point - ROUNDING), point), form.lower, form.upper)
        return np.append(point, np.vstack([left, right])) if form.partial else point

    @cached_property
    def _named(self) -> Completion:
        return replace(self.problem, places=self.matrix.places)

    def entries(self, point: Array) -> Array:
        """The listed entries at one of the form's points."""
        matrix = self.matrix
        values = np.where(matrix.varying, matrix.scales * point[matrix.unknowns], 0.0) + matrix.shifts
        return values[np.searchsorted(matrix.places, self.problem.places)]


def match(form: NormalForm) -> MatchedCompletion | Decline:
    if form.contradictory or (found := _find_matrix(form)) is None:
        return Decline("needs the rank or the nuclear norm of a matrix of single unknowns, or a semidefinite one")
    matrix, used = found
    in_matrix = form.mask(matrix.unknowns[matrix.varying])
    form, terms, stand_ins = without_stand_ins(form, in_matrix)
    function, norm = (form.objective, None) if terms else _under_root(form)
    if None in (parts := [_cost(form, matrix, each) for each in (function, *terms)]):
        return Decline("the objective is not a sum over the matrix's entries and singular values")
    objective = reduce(Cost.plus, filter(None, parts))
    (lower, upper), costs = _bounds(form, matrix), []
    for row in form.quadratics:
        cost = _cost(form, matrix, row.function)
        if cost and not (cost.constant or cost.slopes.any() or cost.on_size or cost.price):  # a ball of radius 0
            lower = np.where(cost.weights > 0, np.maximum(lower, cost.targets), lower)
            upper = np.where(cost.weights > 0, np.minimum(upper, cost.targets), upper)
        else:
            costs.append(None if row.equality else cost)
    if (
        form.contradictory
        or (lower > upper).any()
        or any(cost and cost.constant > 0 and not cost.slopes.any() for cost in costs)
    ):
        return Decline("a constraint cannot hold")
    for kind in (SumSquares, Nuclear):
        if (most := _limit_on(form, matrix, kind)) < np.inf:
            costs.append(
                replace(
                    Cost.zero(len(matrix.places)),
                    constant=-most,
                    ridge=float(kind is SumSquares),
                    nuclear=float(kind is Nuclear),
                )
            )
    fit_limit = next((cost for cost in costs if cost and not (cost.on_size or cost.price)), None)
    size_limit = next((cost for cost in costs if cost and cost.on_size and not (cost.on_entries or cost.price)), None)

    problem = Completion(
        shape=matrix.shape,
        places=matrix.places,
        lower=lower,
        upper=upper,
        objective=objective,
        fit_limit=fit_limit,
        size_limit=size_limit,
        budget=int(min(*matrix.shape, _limit_on(form, matrix, Rank) * (1 + ROUNDING))),
        largest=_limit_on(form, matrix, Spectral),
        symmetric=matrix.symmetric,
        semidefinite=matrix.semidefinite,
    )
    exact = (
        used + (norm is not None) == len(form.epigraphs) + len(form.ranks) + len(form.semidefinite)
        and len(costs) == sum(limit is not None for limit in problem.limits)
        and not (len(form.equalities) or len(form.inequalities) or len(form.links) or form.discrete[in_matrix].any())
        and not (norm and np.isfinite(form.upper[norm.output]).any())
    )
    if problem.convex and not exact:
        return Decline("the model is convex, and has constraints that tie entries together")
    matrix, problem = _with_unit_diagonal(matrix, problem)
    return MatchedCompletion(form, matrix, _without_idle_entries(problem), exact, norm is not None, stand_ins)


def _find_matrix(form: NormalForm) -> tuple[_Matrix, int] | None:
    """The matrix, and how many of the form's atoms and semidefinite constraints are about it."""
    if partial := form.partial:
        if not (count := len(partial.places)) or not partial.outputs.keys() & {Rank, Nuclear}:
            return None
        return _Matrix(
            shape=partial.shape,
            places=partial.places,
            unknowns=np.arange(count),
            scales=np.ones(count),
            shifts=np.zeros(count),
            outputs=partial.outputs,
        ), 0
    atoms = [each for each in (*form.ranks, *form.epigraphs) if isinstance(each.atom, Rank | Nuclear | Spectral)]
    listed = [(each.argument, each.atom.shape) for each in atoms if not isinstance(each.atom, Spectral)]
    listed += [(each.entries, (each.side, each.side)) for each in form.semidefinite]
    if not listed:
        return None
    rows, shape = listed[0][0].merged(), listed[0][1]
    if len(rows) != shape[0] * shape[1] or not rows.count or rows.row_counts().max() > 1:
        return None
    unknowns, scales = np.full(len(rows), -1), np.ones(len(rows))
    unknowns[rows.rows], scales[rows.rows] = rows.cols, rows.vals
    tables = [each.reshape(shape) for each in (unknowns, scales, rows.const)]
    symmetric = shape[0] == shape[1] > 1 and all(np.array_equal(each, each.T) for each in tables)
    distinct = tables[0][np.triu_indices(shape[0])] if symmetric else unknowns
    # A product and then a sum would round twice, and the first error could be all that the sum leaves.
    if np.bincount(distinct[distinct >= 0]).max() > 1 or ((np.abs(scales) != 1) & (rows.const != 0)).any():
        return None
    own = {type(each.atom): each for each in atoms if each.atom.shape == shape and each.argument.same_as(rows)}
    semidefinite = symmetric and any(each.side == shape[0] and each.entries.same_as(rows) for each in form.semidefinite)
    return _Matrix(
        shape=shape,
        places=np.arange(len(rows)),
        unknowns=unknowns,
        scales=scales,
        shifts=rows.const,
        outputs={kind: int(each.output[0]) for kind, each in own.items()},
        symmetric=symmetric,
        semidefinite=semidefinite,
    ), len(own) + semidefinite


def _limit_on(form: NormalForm, matrix: _Matrix, kind: type[Atom]) -> float:
    return float(form.upper[matrix.outputs[kind]]) if kind in matrix.outputs else np.inf


def _under_root(form: NormalForm) -> tuple[Quadratic, Epigraph | None]:
    """The objective; or if that is one 2-norm, its square and that norm."""
    function = form.objective
    for each in form.epigraphs if function.is_linear and function.linear.count == 1 else ():
        if isinstance(each.atom, Norm2) and np.array_equal(each.output, function.linear.cols):
            return Quadratic.of(Polynomial.product(each.argument, each.argument).mapped(Affine.sum)), each
    return function, None


def _cost(form: NormalForm, matrix: _Matrix, function: Quadratic) -> Cost | None:
    """None unless the function is convex, and each of its terms is in one entry or one function of the matrix."""
    unknowns, scales, varying = matrix.unknowns, matrix.scales, matrix.varying
    priced = {kind: at for kind, at in matrix.outputs.items() if kind is not Spectral}
    in_matrix = form.mask(unknowns[varying])
    # The square of another of the model's unknowns is left out, as for residuals that stand over the gaps.
    if not (function.plainly_convex and (in_matrix[function.index] | (function.index < form.own)).all()):
        return None
    if function.linear.without(in_matrix | form.mask(np.array(list(priced.values()), np.intp))).count:
        return None
    weights, targets, diagonal, constant = *np.zeros((3, form.size)), function.constant
    diagonal[function.index] = function.diagonal
    if function.factor is not None:
        rows = Affine.from_matrix(function.factor, function.index, function.offset).merged()
        if (counts := rows.row_counts()).max() > 1 or not in_matrix[rows.cols].all():
            return None
        each, aims = function.weights[rows.rows] * rows.vals**2, -rows.const[rows.rows] / rows.vals
        weights, targets[rows.cols] = group_sums(rows.cols, each, form.size), aims
        # An entry may be measured more than once. Starting from one reading keeps a lone one exact.
        targets += group_sums(rows.cols, each * (aims - targets[rows.cols]) / weights[rows.cols], form.size)
        constant += each @ (aims - targets[rows.cols]) ** 2 + (function.weights * (counts == 0)) @ rows.const**2

    linear = function.linear.dense(np.arange(form.size))[0]
    ridge, nuclear, price = (
        float(linear[priced[kind]]) if kind in priced else 0.0 for kind in (SumSquares, Nuclear, Rank)
    )
    share = varying / np.bincount(unknowns[varying], minlength=form.size).clip(min=1)[unknowns]
    slopes, diagonal = linear[unknowns] * share / scales, diagonal[unknowns] * share / scales**2
    constant -= slopes @ matrix.shifts
    if not form.partial and not matrix.shifts[varying].any():
        ridge = float(diagonal[varying].min())
        diagonal, constant = diagonal - ridge * varying, constant - ridge * matrix.shifts @ matrix.shifts
    if matrix.semidefinite:  # its trace is its nuclear norm
        on_diagonal = slopes[:: matrix.shape[0] + 1]
        on_diagonal -= (trace := max(0.0, float(on_diagonal.min())))
        nuclear += trace
    fitted = Cost(
        weights=weights[unknowns] * share / scales**2,
        targets=(targets[unknowns] * scales + matrix.shifts) * (weights[unknowns] * share > 0),
        slopes=slopes,
        constant=float(constant),
        ridge=ridge,
        nuclear=nuclear,
        price=price,
    )
    return fitted.plus(Cost(weights=diagonal, targets=matrix.shifts * (diagonal > 0), slopes=np.zeros(len(slopes))))


def _bounds(form: NormalForm, matrix: _Matrix) -> tuple[Array, Array]:
    ends = [np.where(matrix.varying, matrix.scales * end[matrix.unknowns], 0.0) for end in (form.lower, form.upper)]
    return np.minimum(*ends) + matrix.shifts, np.maximum(*ends) + matrix.shifts


def _with_unit_diagonal(matrix: _Matrix, problem: Completion) -> tuple[_Matrix, Completion]:
    """Scaling rows and columns alike keeps the rank and the cone. Powers of two do it with no rounding."""
    cost, variances = problem.objective, problem.upper[:: problem.shape[0] + 1]
    if not problem.semidefinite or cost.on_size or cost.weights.any() or any(problem.limits):
        return matrix, problem
    if problem.largest < np.inf or not ((variances > 0) & (variances < np.inf)).all():
        return matrix, problem
    by = np.outer(*[2.0 ** -np.round(np.log2(variances) / 2)] * 2).ravel()
    return replace(matrix, scales=matrix.scales * by, shifts=matrix.shifts * by), replace(
        problem, lower=problem.lower * by, upper=problem.upper * by, objective=replace(cost, slopes=cost.slopes / by)
    )


def _without_idle_entries(problem: Completion) -> Completion:
    kept = np.isfinite(problem.lower) | np.isfinite(problem.upper)
    for cost in filter(None, (problem.objective, problem.fit_limit)):
        kept |= (cost.weights > 0) | (cost.slopes != 0)
    kept[:: problem.shape[0] + 1] |= problem.semidefinite
    kept[0] |= not kept.any()

    def on_kept(cost: Cost) -> Cost:
        return replace(cost, weights=cost.weights[kept], targets=cost.targets[kept], slopes=cost.slopes[kept])

    return replace(
        problem,
        places=problem.places[kept],
        lower=problem.lower[kept],
        upper=problem.upper[kept],
        objective=on_kept(problem.objective),
        fit_limit=problem.fit_limit and on_kept(problem.fit_limit),
        size_limit=problem.size_limit and on_kept(problem.size_limit),
    )
