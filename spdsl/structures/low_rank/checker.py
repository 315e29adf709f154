"""Two kinds of bound, each from a certificate that needs no trust.

The dual: for any Y that is zero off the listed entries, the cost of X is

    (its entries' cost + <Y, X>) + (its singular values' cost - <Y, X>).

The first part is least entry by entry, and the second, by von Neumann's inequality, singular value by singular value.

Known blocks: a submatrix has no higher rank than the whole, so by Eckart and Young it is at least the sum of its
targets' squared singular values past that rank away from them. Blocks that share no entry add up.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, Matrix, dense, peak
from spdsl.base.clock import check_time
from spdsl.base.limits import require_memory
from spdsl.base.spectra import blocks
from spdsl.model.evaluation import ZERO_TOLERANCE
from spdsl.search.node import Certificate
from spdsl.structures.low_rank.problem import Completion, Cost

LARGEST_DECOMPOSED = 1500  # side of a Gram matrix; past this, one Cholesky factorisation is several times quicker
MOST_ESTIMATED = 60  # eigenvalues of a larger one; the last stands for all below it
DOUBTS = (1e-8, 1e-5, 1e-2)  # of the largest eigenvalue: margins that are tried in turn above the estimates
CHOLESKY_SECONDS = 1.5e-11  # for each cube of the side

Block = tuple[Array, Array]  # rows and columns


def dual_bound(problem: Completion, certificate: Certificate) -> float:
    """With `infeasible`, the objective is left out, and a positive bound shows that no point exists."""
    dual, multipliers = np.asarray(certificate["dual"], float), np.asarray(certificate["multipliers"], float)
    if dual.shape != problem.places.shape or not np.isfinite(dual).all() or not (multipliers >= 0).all():
        raise ValueError("the multipliers do not fit the matrix and its limits")
    cost, infeasible = problem.objective, certificate["infeasible"] is True
    cost = Cost.zero(len(dual)) if infeasible else cost
    margin = ROUNDING * abs(cost.constant) * bool(dual.any())
    for limit, multiplier in zip(problem.limits, multipliers, strict=True):
        cost, margin = (
            cost.plus(limit, multiplier),
            margin + (ROUNDING * multiplier * abs(limit.constant) if limit else 0),
        )
    # An entry with no square must not gain from running off to a side on which it has no bound.
    flat = cost.weights == 0
    dual = np.where(flat & (problem.upper == np.inf), np.maximum(dual, -cost.slopes), dual)
    dual = np.where(flat & (problem.lower == -np.inf), np.minimum(dual, -cost.slopes), dual)
    values = _ceilings(problem, dual, problem.budget if cost.ridge or problem.largest < np.inf else 1)
    bounds = [_least_on_entries(problem, cost, dual) - _most_from_spectrum(problem, cost, values)]
    if (excess := values[0] - cost.nuclear) > 0:  # a smaller Y gains nothing from the singular values
        bounds.append(_least_on_entries(problem, cost, dual * (cost.nuclear / values[0])))
        if problem.semidefinite:
            bounds.append(_least_on_entries(problem, cost, dual - excess * np.equal(*problem.coordinates)))
    bound = max((each - margin for each in bounds if each < np.inf), default=-np.inf)
    return (np.inf if bound > 0 else -np.inf) if infeasible else bound


def _least_on_entries(problem: Completion, cost: Cost, dual: Array) -> float:
    slopes = cost.slopes + dual
    moves = np.where(slopes == 0, 0.0, slopes / (2 * cost.weights))
    entries = np.clip(cost.targets - moves, problem.lower, problem.upper)
    if not np.isfinite(entries).all():
        return -np.inf
    residuals, reach = np.abs(entries - cost.targets), np.abs(entries) + np.abs(cost.targets)
    sizes = (cost.weights * (residuals + ROUNDING * reach * (moves != 0)) + np.abs(cost.slopes) + np.abs(dual)) @ reach
    return float(np.sum(cost.weights * residuals**2 + slopes * entries) + cost.constant - ROUNDING * sizes)


def _most_from_spectrum(problem: Completion, cost: Cost, values: Array) -> float:
    excess = values[: problem.budget] - cost.nuclear
    excess = excess[excess > 0]
    best = np.minimum(excess / (2 * cost.ridge), problem.largest)
    gains = best * (excess - (cost.ridge * best if cost.ridge else 0.0)) * (1 + ROUNDING)
    return float(np.maximum(gains - cost.price, 0.0).sum())


def _ceilings(problem: Completion, dual: Array, wanted: int) -> Array:
    """Upper bounds on Y's singular values, or for a semidefinite X on its eigenvalues. The first `wanted` are tight."""
    side, unit = min(problem.shape), peak(dual)
    if unit == 0:
        return np.zeros(side)
    dual = dual / unit
    if problem.semidefinite:
        matrix = problem.dense(dual)
        return (np.linalg.eigvalsh(matrix + matrix.T)[::-1] / 2 + ROUNDING * np.linalg.norm(dual)) * unit
    check_time(CHOLESKY_SECONDS * side**3)
    require_memory(8.0 * side**2, "the bound on the singular values")
    matrix = problem.matrix(dual) if problem.shape[0] == side else problem.matrix(dual).T
    squares = (
        np.linalg.eigvalsh(dense(matrix @ matrix.T))[::-1] if side <= LARGEST_DECOMPOSED else _confirmed(matrix, wanted)
    )
    return np.sqrt(squares + ROUNDING * (dual @ dual)) * unit


def _confirmed(wide: Matrix, wanted: int) -> Array:
    """Lanczos gives estimates. If a matrix with those eigenvalues lies above the Gram matrix, they are bounds."""
    from scipy.linalg.lapack import dpotrf
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    side, count = wide.shape[0], int(np.clip(wanted, 1, MOST_ESTIMATED))
    operator = LinearOperator((side, side), lambda vector: wide @ (wide.T @ vector), dtype=float)
    try:
        values, vectors = eigsh(operator, count, ncv=2 * count + 30, tol=DOUBTS[0] / 10, v0=np.cos(np.arange(side)))
    except ArpackError:
        return np.full(side, np.inf)
    raised, room = vectors * np.sqrt(values - values.min()), np.empty((side, side))
    rows, columns = (wide, wide.T) if isinstance(wide, np.ndarray) else (wide.tocsr(), wide.T.tocsr())
    for doubt in DOUBTS:
        level = values.min() + doubt * values.max()
        for at in blocks(side, side):
            room[at] = raised[at] @ raised.T - dense(rows[at] @ columns)
        room.flat[:: side + 1] += level
        if dpotrf(room.T, overwrite_a=True, clean=False)[1] == 0:
            above = np.linalg.svd(raised, compute_uv=False) ** 2
            return np.pad(above, (0, side - count)) + level + ROUNDING * side * values.max()
    return np.full(side, np.inf)


def block_bounds(problem: Completion, certificate: Certificate) -> Array:
    """For each rank within the budget, a bound on the points of that rank."""
    ranks = np.arange(problem.budget + 1)
    bounds = _floors(problem, problem.objective, certificate["objective"]) + problem.objective.price * ranks
    if problem.fit_limit:
        bounds[_floors(problem, problem.fit_limit, certificate["limit"]) > 0] = np.inf
    for at in _positions(problem, certificate["bounds"]):
        bounds[: least_rank(problem.lower[at], problem.upper[at])] = np.inf
    return np.where(np.isnan(bounds), -np.inf, bounds)


def least_rank(lower: Array, upper: Array) -> int:
    """Of any matrix within these bounds, counting only what the judge of points could not take for rounding."""
    middle, reach = (lower + upper) / 2, (upper - lower) / 2
    if not np.isfinite(reach).all() or not np.isfinite(middle).all():
        return 0
    for axis in (0, 1):
        sizes = (np.abs(middle) + reach).max(axis=axis, keepdims=True)
        middle, reach = (each / np.where(sizes > 0, sizes, 1.0) for each in (middle, reach))
    tails = np.sqrt(np.cumsum(np.linalg.svd(middle, compute_uv=False)[::-1] ** 2))
    return int((tails > np.linalg.norm(reach + ZERO_TOLERANCE * (np.abs(middle) + reach))).sum())


def _floors(problem: Completion, cost: Cost, listed: Sequence[Block]) -> Array:
    """The least that a cost can be at each rank, without its price."""
    whole = cost.plus(replace(Cost.zero(len(cost.weights)), weights=np.full(len(cost.weights), cost.ridge)))
    cost, floors = whole.completed(), np.zeros(problem.budget + 1)
    if cost.slopes.any():
        return floors - np.inf
    for at in _positions(problem, listed):
        # Weights of rank one can be put on the targets, and these lie below the true ones.
        weights = cost.weights[at]
        across = weights.mean(axis=0)
        scaled = np.sqrt((weights / across).min(axis=1, keepdims=True) * across) * cost.targets[at]
        if np.isfinite(scaled).all():
            values = np.linalg.svd(scaled, compute_uv=False)
            tails = np.cumsum(np.maximum(values[::-1] - ROUNDING * np.linalg.norm(values), 0.0) ** 2)[::-1]
            floors[: len(tails)] += tails[: len(floors)]
    sizes = abs(whole.constant) + np.abs(whole.slopes) @ (np.abs(whole.targets) + np.abs(cost.targets))
    return floors + cost.constant - ROUNDING * (floors + sizes * (floors.any() or whole.slopes.any()))


def _positions(problem: Completion, listed: Sequence[Block]) -> list[Array]:
    """Where each block's entries are among the listed ones."""
    found, (height, width) = [], problem.shape
    for block in listed:
        rows, columns = (np.asarray(each, np.intp) for each in block)
        if not (rows.ndim == columns.ndim == 1 and 0 < len(rows) * len(columns) <= len(problem.places)):
            raise ValueError("a block is empty, or larger than all that is known")
        places = np.ravel_multi_index(np.ix_(rows, columns), (height, width))
        found.append(np.searchsorted(problem.places, places).clip(max=len(problem.places) - 1))
        if not np.array_equal(problem.places[found[-1]], places):
            raise ValueError("a block holds an entry that is not known")
    if found and np.bincount(np.concatenate([each.ravel() for each in found])).max() > 1:
        raise ValueError("an entry is counted twice")
    return found
