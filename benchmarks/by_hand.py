"""The relaxations as an expert would write them in CVXPY: vectorised, and in the quicker of their usual forms."""

import cvxpy as cp
import numpy as np


def solvers(build, accuracy=1e-4, names=("SCS", "CLARABEL")):
    settings = {
        "SCS": {"eps_abs": accuracy, "eps_rel": accuracy},
        "CLARABEL": {"tol_gap_abs": accuracy / 10, "tol_gap_rel": accuracy / 10, "tol_feas": accuracy / 100},
    }
    return {
        f"CVXPY, {name.title() if len(name) > 3 else name}": lambda name=name: build().solve(name, **settings[name])
        for name in names
    }


def dspca(matrix, k=None, rho=0.0):
    lifted = cp.Variable(matrix.shape, PSD=True)
    value, norm = cp.sum(cp.multiply(matrix, lifted)), cp.sum(cp.abs(lifted))
    if k:
        return cp.Problem(cp.Maximize(value), [cp.trace(lifted) == 1, norm <= k])
    return cp.Problem(cp.Maximize(value - rho * norm), [cp.trace(lifted) == 1])


def eigen(factor, k=None, rho=0.0):
    side = len(factor)
    columns = [column for column in factor.T if column @ column > rho]
    lifted, parts = cp.Variable((side, side), symmetric=True), [cp.Variable((side, side), PSD=True) for _ in columns]
    value = sum(
        cp.sum(cp.multiply(np.outer(a, a) - rho * np.eye(side), part)) for a, part in zip(columns, parts, strict=True)
    )
    budget = [sum(map(cp.trace, parts)) <= k] if k else []
    return cp.Problem(cp.Maximize(value), [cp.trace(lifted) == 1, *(lifted >> part for part in parts), *budget])


def _squares(first, second, rows):
    """For each row, its sum of squares is at most `first * second`."""
    return cp.SOC(first + second, cp.hstack([cp.reshape(first - second, (-1, 1), order="C"), 2 * rows]), axis=1)


def _perspective(size):
    x, above, u = cp.Variable(size), cp.Variable(size), cp.Variable(size, bounds=[0, 1])
    return x, above, u, _squares(above, u, cp.reshape(x, (-1, 1), order="C"))


def ridge(matrix, target, weight, rho):
    x, above, u, cones = _perspective(matrix.shape[1])
    return cp.Problem(
        cp.Minimize(cp.sum_squares(matrix @ x - target) + weight * cp.sum(above) + rho * cp.sum(u)), [cones]
    )


def min_card(matrix, target, sigma):
    x, above, u, cones = _perspective(matrix.shape[1])
    return cp.Problem(cp.Minimize(cp.sum(u)), [cones, matrix @ x == target, cp.sum(above) <= sigma**2])


def strong(matrix, k, semidefinite=True):
    size = len(matrix)
    lifted, u, norms = (
        cp.Variable((size, size), symmetric=True),
        cp.Variable(size, bounds=[0, 1]),
        cp.Variable((size, 1)),
    )
    diagonal, (i, j) = cp.diag(lifted), np.triu_indices(size, 1)
    rows = [cp.trace(lifted) == 1, cp.sum(u) <= k, _squares(diagonal, u, lifted), _squares(k * diagonal, u, norms)]
    rows += [cp.sum(cp.abs(lifted), axis=1) <= norms[:, 0], cp.sum(norms) <= cp.sum(u)]
    rows.append(
        lifted >> 0
        if semidefinite
        else _squares(diagonal[i], diagonal[j], cp.reshape(lifted[i, j], (-1, 1), order="C"))
    )
    return cp.Problem(cp.Maximize(cp.sum(cp.multiply(matrix, lifted))), rows)


def classifier(outside, inside):
    size = outside.shape[1]
    shape, slope, level, top = (
        cp.Variable((size, size), symmetric=True),
        cp.Variable(size),
        cp.Variable(),
        cp.Variable(),
    )
    scores = [cp.sum(cp.multiply(part @ shape, part), axis=1) + part @ slope + level for part in (outside, inside)]
    hinges = cp.sum(cp.pos(1 - scores[0])) + cp.sum(cp.pos(1 + scores[1]))
    return cp.Problem(
        cp.Minimize(top + cp.norm(slope) + hinges), [top * np.eye(size) >> shape, shape >> top / 100 * np.eye(size)]
    )


def basis_pursuit(matrix, target):
    x = cp.Variable(matrix.shape[1])
    return cp.Problem(cp.Minimize(cp.norm1(x)), [matrix @ x == target])


def linear_classifier(outside, inside):
    slope, level = cp.Variable(outside.shape[1]), cp.Variable()
    hinges = cp.sum(cp.pos(1 - outside @ slope - level)) + cp.sum(cp.pos(1 + inside @ slope + level))
    return cp.Problem(cp.Minimize(cp.norm(slope) + hinges))


def lasso(matrix, target):
    x = cp.Variable(matrix.shape[1])
    return cp.Problem(cp.Minimize(cp.sum_squares(matrix @ x - target) + 0.05 * cp.norm1(x)))


def completion(partial):
    whole, known = cp.Variable(partial.shape, PSD=True), np.nonzero(np.triu(~np.isnan(partial)))
    return cp.Problem(cp.Maximize(whole[0, 2]), [whole[known] == partial[known]])


def max_cut(weights):
    lifted = cp.Variable(weights.shape, PSD=True)
    return cp.Problem(cp.Maximize(cp.sum(cp.multiply(weights, 1 - lifted)) / 4), [cp.diag(lifted) == 1])
