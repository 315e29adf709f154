"""Finds a sparse ratio: a quadratic or linear form over ellipsoids, or orthogonal copies of one."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, peak, with_fixed_sign
from spdsl.base.limits import require_memory
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm, QuadraticRow
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.sparsity import MOST_BUDGETS, Sparsity, not_zero, side_constraints, sparsity
from spdsl.structures.contract import Decline
from spdsl.structures.eigen.covariance import Covariance
from spdsl.structures.eigen.eigenpairs import is_below
from spdsl.structures.eigen.match import Sphere, covariance_of, equations_of, is_form_and_counts
from spdsl.structures.eigen.ratio import SparseRatio

MOST_ROWS = 400  # quadratic constraints that are looked through; twenty components have this many


@dataclass(frozen=True, eq=False, kw_only=True)
class Ellipsoids(Sphere):
    problem: SparseRatio
    columns: Array  # a row of unknowns for each component; the first is `index`
    indicators: Array  # for each variable, one that serves it alone; -1 if it has none
    height: float = 1.0  # if the model holds x'Sx at 1: what the problem's S was divided by
    direction: Array | None = None  # if S is d d': d, with the sign that the model wants of d'x

    @property
    def infeasible(self) -> bool:
        return self.problem.budget < 1

    def point(self, y: Array) -> Array:
        y = np.broadcast_to(y, self.columns.shape)
        if self.problem.power < 0 and (variance := np.vdot(self.problem.covariance.times(y), y)) > 0:
            y = y / np.sqrt(self.height * variance)
        return self.form.point_with(self.columns, y / self.scale)

    def candidates(self, y: Array) -> list[Array]:
        y = np.array([with_fixed_sign(row) for row in np.atleast_2d(y)])
        if self.direction is not None:
            signs = [np.sign(y[0] @ self.direction) or 1.0]
        else:
            signs = [1.0] if self.exact else [1.0, -1.0]
        return [self.point(share * y + 0.0) for share in signs + [0.0] * self.solid]


@dataclass(frozen=True, eq=False)
class _Ellipsoid:
    """`function(z) <= level`, or `==`, where the function's constant is taken to be zero."""

    function: Quadratic
    level: float
    equality: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class _Reading:
    """The model as `numerator` over `blocks`. Each block has an ellipsoid for each component."""

    numerator: Quadratic
    sign: float  # of the numerator, which is maximised
    power: float
    blocks: list[list[_Ellipsoid]]
    rest: NormalForm  # without the constraints that these stand for
    linear: Affine | None = None  # if the numerator is the square of a form that must be positive, that form


def match_ratio(form: NormalForm) -> Ellipsoids | Decline:
    if len(form.quadratics) > MOST_ROWS or form.contradictory:
        return Decline("has too many quadratic constraints, or no point")
    reading = _maximised(form)
    if reading is None or (not form.objective.is_linear and form.objective.convex and _is_singular(reading)):
        reading = _minimised(form) or reading
    return _matched(form, reading) if reading else Decline("needs a linear or quadratic form over ellipsoids")


def _is_form(function: Quadratic) -> bool:
    return len(function.index) > 0 and not function.linear.count and not function.offset.any()


def _squared(row: Affine) -> Quadratic:
    """The square of a linear form, whose constant is left out."""
    index = row.variables
    zeros = np.zeros(len(index))
    return Quadratic(Affine.constant(0.0), index, zeros, row.dense(index), offset=np.zeros(1), weights=np.ones(1))


def _maximised(form: NormalForm) -> _Reading | None:
    """The objective is the numerator, and disjoint ellipsoids hold all its unknowns."""
    objective = form.objective
    rows = [
        row
        for row in form.quadratics
        if _is_form(row.function) and row.function.constant < 0 and (row.function.curvature >= 0).all()
    ]
    if not rows or (form.cost[form.is_indicator] < 0).any() or not (objective.is_linear or is_form_and_counts(form)):
        return None
    linear = -objective.linear.without(form.is_indicator) if objective.is_linear else None
    numerator = objective if linear is None else _squared(linear)
    uncovered, taken, used = form.mask(numerator.index), np.zeros(form.size, dtype=bool), []
    for row in sorted(rows, key=lambda row: (-len(row.function.index), not row.equality)):
        if uncovered[index := row.function.index].any() and not taken[index].any():
            uncovered[index], taken[index] = False, True
            used.append(row)
    if uncovered.any() or not used or (objective.is_linear and len(used) > 1):
        return None
    families, crossings = _orthogonal_families(form, sorted(used, key=lambda row: row.function.index[0]))
    return _Reading(
        numerator=numerator,
        sign=1.0 if objective.is_linear else -1.0,
        power=0.5 if objective.is_linear else 1.0,
        blocks=[[_Ellipsoid(row.function, -row.function.constant, row.equality) for row in rows] for rows in families],
        rest=replace(form, quadratics=tuple(row for row in form.quadratics if row not in (*used, *crossings))),
        linear=linear,
    )


def _minimised(form: NormalForm) -> _Reading | None:
    """The objective is the denominator, and one constraint holds the numerator at a positive level or above."""
    objective, inside = form.objective, form.mask(form.objective.index)
    if objective.is_linear or not is_form_and_counts(form):
        return None
    found: list[tuple[Quadratic, NormalForm, Affine | None]] = []
    for row in form.quadratics:
        function = row.function
        if _is_form(function) and inside[function.index].all() and function.constant != 0:
            rest = replace(form, quadratics=tuple(each for each in form.quadratics if each is not row))
            found += [(function.scaled(-1 / function.constant), rest, None)] * (row.equality or function.constant > 0)
    for kind, rows in (("equalities", form.equalities), ("inequalities", form.inequalities)):
        positive = rows.const != 0 if kind == "equalities" else rows.const > 0
        for at in np.flatnonzero(positive & rows.within(inside) & (rows.row_counts() > 0))[:2]:
            rest = replace(form, **{kind: rows[np.delete(np.arange(len(rows)), at)]})  # type: ignore[arg-type]
            positive_form = rows[[at]] * (-1 / rows.const[at])
            found.append((_squared(positive_form), rest, positive_form))
    if len(found) != 1 or not objective.convex:
        return None
    numerator, rest, linear = found[0]
    blocks = [[_Ellipsoid(objective, 1.0, equality=True)]]
    return _Reading(numerator=numerator, sign=1.0, power=-1.0, blocks=blocks, rest=rest, linear=linear)


def _is_singular(reading: _Reading) -> bool:
    """Whether a lone ellipsoid is too flat to be the denominator, or leaves out some of the objective's unknowns."""
    function = reading.blocks[0][0].function
    roots = np.sqrt(function.curvature)
    if len(reading.blocks) > 1 or function.is_diagonal:
        return False
    return not (roots.all() and is_below(-function.hessian / np.outer(roots, roots), -ROUNDING * len(roots)))


def _orthogonal_families(
    form: NormalForm, rows: list[QuadraticRow]
) -> tuple[list[list[QuadraticRow]], list[QuadraticRow]]:
    """Sets of equal size, in each of which the rows are `X' W X == I` for one W; and the rows off that diagonal.

    If there are no such sets, each row is alone.
    """
    crossings = [
        row for row in form.quadratics if row.equality and _is_form(row.function) and not row.function.constant
    ]
    on_pair = {
        (one, other): [row for row in crossings if _is_crossing(row.function, one, other)]
        for one, other in (combinations(rows, 2) if crossings else ())
    }
    families: list[list[QuadraticRow]] = []
    for row in rows:
        family = next((each for each in families if all(on_pair.get((one, row)) for one in each)), None)
        families.append([row]) if family is None else family.append(row)
    if len({len(family) for family in families}) > 1:
        return [[row] for row in rows], []
    return families, [row for each in families for pair in combinations(each, 2) for row in on_pair[pair]]


def _is_crossing(function: Quadratic, one: QuadraticRow, other: QuadraticRow) -> bool:
    """Whether the two rows are x'Wx and y'Wy against the same level, and the function is a multiple of x'Wy."""
    first, second = one.function, other.function
    index = np.append(first.index, second.index)
    if len(first.index) != len(second.index) or one.equality != other.equality:
        return False
    if not np.isin(function.index, index).all() or np.isin(function.index, first.index).all():
        return False
    metric, crossed = first.hessian / first.constant, function.hessian_on(index)
    at = int(np.abs(np.diag(metric)).argmax())
    crossed *= metric[at, at] / crossed[at, len(metric) + at]
    roots = np.sqrt(np.abs(np.diag(metric)))
    return _agree(second.hessian / second.constant, metric, roots) and _agree(
        crossed, np.kron([[0, 1], [1, 0]], metric), np.tile(roots, 2)
    )


def _agree(one: Array, other: Array, roots: Array) -> bool:
    """To rounding, where entry (i, j) is of the size `roots[i] * roots[j]`."""
    return bool((np.abs(one - other) <= ROUNDING * np.outer(roots, roots)).all())


def _matched(form: NormalForm, reading: _Reading) -> Ellipsoids | Decline:
    firsts = [block[0] for block in reading.blocks]
    columns = np.hstack([[each.function.index for each in block] for block in reading.blocks])
    blocks = np.repeat(np.arange(len(firsts)), [len(each.function.index) for each in firsts])
    lengths = np.concatenate([each.function.curvature / each.level for each in firsts])
    kept = np.flatnonzero(not_zero(form, columns).any(axis=0))
    kept = kept[np.argsort(columns[0, kept])]
    columns, blocks, lengths = columns[:, kept], blocks[kept], lengths[kept]
    index, scale = columns[0], np.sqrt(np.where(lengths > 0, lengths, 1.0))
    if len(np.unique(blocks)) < len(firsts) or not _share_indicators(form, columns):
        return Decline("a block is held at zero, or the components do not share their variables")
    one_column = replace(reading.rest, links=form.links.only(~form.mask(columns[1:])[form.links.variable]))
    counts, groups, budgets = _budgets(one_column, index)
    counted = form.mask(form.links.variable)[index]
    spheres = np.array([each.equality for each in firsts])
    round_ball = len(firsts) == len(columns) == reading.power == 1 and firsts[0].function.is_diagonal
    if round_ball and len(budgets) == 1 and (counted.all() or not counted.any()):
        return Decline("it is plain sparse PCA")

    homogeneous, equations = _shared_equations(reading.rest, columns, blocks, scale)
    dropped = side_constraints(reading.rest, counts, homogeneous)
    # A box around zero is most often a big-M, which is not meant to bind.
    around = form.is_indicator | (form.mask(columns) & (form.lower < 0) & (form.upper > 0))
    unboxed = replace(
        reading.rest, lower=np.where(around, -np.inf, form.lower), upper=np.where(around, np.inf, form.upper)
    )
    if (side_constraints(unboxed, counts, homogeneous) or not counted.any()) and form.convex_apart_from_choices:
        return Decline("the convex methods suit it better")
    covariance, top = covariance_of(reading.numerator, reading.sign, index, scale)
    if covariance.rows(np.flatnonzero(lengths <= 0)).any():
        return Decline("an unknown in the objective is not held by its ellipsoid")
    if len(columns) > 1 and not _is_repeated(reading.numerator, columns, scale):
        return Decline("the components have different objectives")
    unit = top**reading.power
    problem = SparseRatio(
        covariance=covariance,
        budget=min(counts.budget, int(budgets.sum())) + int((~counted).sum()),
        penalty=counts.penalty / unit,
        equations=equations,
        metric=_metric(firsts, index, scale, blocks),
        power=reading.power,
        blocks=blocks,
        spheres=spheres,
        components=len(columns),
        counted=counted,
        groups=groups,
        budgets=budgets,
    )
    return Ellipsoids(
        form=form,
        index=index,
        scale=scale,
        solid=not spheres.any(),
        problem=problem,
        unit=unit,
        counts=counts,
        dropped=dropped,
        columns=columns,
        indicators=one_column.own_indicator[index],
        height=top,
        direction=None if reading.linear is None else reading.linear.without(~form.mask(index)).dense(index)[0] / scale,
    )


def _metric(ellipsoids: list[_Ellipsoid], index: Array, scale: Array, blocks: Array) -> Covariance | None:
    if all(each.function.is_diagonal for each in ellipsoids):
        return None
    if len(ellipsoids) == 1:
        return covariance_of(ellipsoids[0].function, 1.0, index, scale)[0]
    require_memory(16.0 * len(index) ** 2, f"a {len(index)} x {len(index)} covariance")
    matrix = np.zeros((len(index), len(index)))
    for block, each in enumerate(ellipsoids):
        own = np.flatnonzero(blocks == block)
        matrix[np.ix_(own, own)] = covariance_of(each.function, 1.0, index[own], scale[own])[0].matrix
    return Covariance(matrix)


def _share_indicators(form: NormalForm, columns: Array) -> bool:
    """Whether the unknowns at each place in the columns are linked to the same indicators, and are all free."""
    links = form.links
    place = np.full(form.size, -1)
    place[columns] = np.arange(columns.shape[1])
    pairs = place[links.variable] * form.size + links.indicator
    first, *others = (np.unique(pairs[form.mask(column)[links.variable]]) for column in columns)
    return all(np.array_equal(first, each) for each in others) and bool(not_zero(form, columns).all())


def _is_repeated(function: Quadratic, columns: Array, scale: Array) -> bool:
    """Whether the function is the sum of one quadratic form of each column."""
    count, size = columns.shape
    require_memory(32.0 * columns.size**2, f"{count} components of {size} variables")
    whole = function.hessian_on(columns.ravel())
    largest = peak(whole[:size, :size] / np.outer(scale, scale))
    return _agree(whole, np.kron(np.eye(count), whole[:size, :size]), np.tile(scale, count) * np.sqrt(largest))


def _shared_equations(form: NormalForm, columns: Array, blocks: Array, scale: Array) -> tuple[Array, Array | None]:
    """The equations with no constant that lie in one block, if each component has the same; and their coefficients."""
    rows, used, found = form.equalities, [], []
    for column in columns:
        inside = [rows.within(form.mask(column[blocks == block]) | _zeros(form)) for block in np.unique(blocks)]
        used.append(np.any(inside, axis=0) & (rows.const == 0))
        found.append(equations_of(form, used[-1], column, scale))
    if all(np.array_equal(found[0], each) for each in found[1:]):  # type: ignore[arg-type]
        return np.any(used, axis=0), found[0]
    return np.zeros(len(rows), dtype=bool), None


def _zeros(form: NormalForm) -> Array:
    return (form.lower == 0) & (form.upper == 0)


def _budgets(form: NormalForm, index: Array) -> tuple[Sparsity, Array, Array]:
    """The overall budget and penalty; each unknown's group; and each group's budget. Group 0 has no row of its own."""
    rows, indicators = form.inequalities, form.own_indicator[index]
    counted = form.mask(form.links.variable)[index]
    overall = sparsity(form, index[counted])
    groups, budgets, read = np.zeros(len(index), dtype=np.intp), [0], []
    for at in np.flatnonzero(overall.rows)[:MOST_BUDGETS]:
        row = rows[[at]].merged()
        members = form.mask(row.cols)[indicators] & (indicators >= 0)
        if np.ptp(row.vals) == 0 and row.const[0] <= 0 < members.sum() < counted.sum() and not groups[members].any():
            groups[members] = len(budgets)
            budgets.append(int(min(members.sum(), -row.const[0] / row.vals[0] * (1 + ROUNDING))))
            read.append(at)
    budgets[0] = int((counted & (groups == 0)).sum())
    rest = sparsity(replace(form, inequalities=rows[np.delete(np.arange(len(rows)), read)]), index[counted])
    return replace(overall, exact=rest.exact), groups, np.array(budgets)
