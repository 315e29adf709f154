"""Proven optima, to a gap of 1e-4, beside SCIP, L0BnB and El0ps."""

from functools import cache, partial

import inputs
import numpy as np
from inputs import solved, table
from timing import Group, race, same

GAP = 1e-4
proven = partial(solved, status="optimal")


def scip(build):
    import pyscipopt

    def work():
        model = pyscipopt.Model()
        model.hideOutput()
        model.setParam("limits/gap", GAP)
        scale = build(model, pyscipopt.quicksum)
        model.optimize()
        return scale * model.getObjVal()

    return {"SCIP": work}


def _sparse_vector(model, total, size, count, least):
    values, used = [model.addVar(lb=least, ub=1) for _ in range(size)], [model.addVar(vtype="B") for _ in range(size)]
    for value, flag in zip(values, used, strict=True):
        model.addCons(value <= flag)
        model.addCons(value >= least * flag)
    model.addCons(total(used) <= count)
    return values


def sparse_pca():
    group = Group("Proven sparse PCA", "1,000x")
    genes, noise = table("genes/colon.csv"), inputs.generator().normal(size=(50, 100))
    for case, matrix in (
        ("pitprops", table("pitprops/pitprops.csv")),
        ("30 genes", np.corrcoef(genes[:, 500:530].T)),
        ("noise, n = 50", np.corrcoef(noise)),
    ):

        def build(model, total, matrix=matrix):
            x, value = _sparse_vector(model, total, len(matrix), 5, -1), model.addVar()
            model.addCons(total(each * each for each in x) <= 1)
            model.addCons(value <= total(entry * x[i] * x[j] for (i, j), entry in np.ndenumerate(matrix)))
            model.setObjective(value, "maximize")
            return 1.0

        group.rows.append(race(f"{case}, k = 5", proven("sparse_pca", {"Sigma": matrix, "k": 5}), scip(build), 90))
    return group


def portfolios():
    group = Group("Proven portfolios", "2x")
    for number in range(1, 6):
        for count in (3, 5, 10):
            data = inputs.portfolio(number, count)

            def build(model, total, data=data):
                # SCIP is several times quicker on the Cholesky factor than on the covariance.
                scale = np.diag(data["Sigma"]).min()
                root = np.linalg.cholesky(data["Sigma"] / scale).T
                w, risk = _sparse_vector(model, total, len(root), data["k"], 0), model.addVar()
                parts = [model.addVar(lb=None) for _ in w]
                for at, part in enumerate(parts):
                    model.addCons(
                        total(entry * each for entry, each in zip(root[at, at:], w[at:], strict=True)) == part
                    )
                model.addCons(total(w) == 1)
                model.addCons(
                    total(mean / data["target"] * each for mean, each in zip(data["mu"], w, strict=True)) >= 1
                )
                model.addCons(total(part * part for part in parts) <= risk)
                model.setObjective(risk)
                return scale

            group.rows.append(race(f"port{number}, k = {count}", proven(inputs.PORTFOLIO, data), scip(build), 15))
    return group


@cache
def _l0_solvers():
    """Both take half our objective. They are run once here, so that their compiling is not timed."""
    np.Inf = np.inf  # L0BnB predates NumPy 2
    from el0ps.compilation import compiled_clone
    from el0ps.datafit import Leastsquares
    from el0ps.penalty import BigmL2norm
    from el0ps.solver import BnbSolver
    from l0bnb import BNBTree

    def value(matrix, target, ridge, rho, x):
        return np.sum((matrix @ x - target) ** 2) + ridge * x @ x + rho * np.count_nonzero(x)

    def l0bnb(matrix, target, ridge, rho, limit, start):
        found = BNBTree(matrix, target).solve(rho / 2, ridge / 2, limit, gap_tol=GAP, warm_start=start)
        return value(matrix, target, ridge, rho, found.beta)

    def el0ps(matrix, target, ridge, rho, limit, start):
        fit, penalty = compiled_clone(Leastsquares(target)), compiled_clone(BigmL2norm(limit, max(ridge, 1e-12) / 2))
        return value(
            matrix, target, ridge, rho, BnbSolver(relative_gap=GAP).solve(fit, penalty, matrix, rho / 2, x_init=start).x
        )

    matrix, target = inputs.regression(30, 20, 4)
    for solver in (l0bnb, el0ps):
        solver(np.asfortranarray(matrix), target, 0.01, 0.01, 1.0, np.eye(20)[0])
    return {"El0ps": el0ps, "L0BnB": l0bnb}


def _against_l0(case, matrix, target, ridge, rho, limit, told=True):
    """The peers start from the optimum, and we from nothing. They need a big-M: if `told`, 1.5 times the optimum's
    largest entry; otherwise the largest coefficient of the full least-squares fit, as a user might choose it.
    """
    data = {"A": matrix, "b": target, "ridge": ridge, "rho": rho}
    best = solved(inputs.RIDGE, data, field="variables")()["x"]
    big_m = 1.5 * np.abs(best).max() if told else np.abs(np.linalg.lstsq(matrix, target)[0]).max()
    arguments = np.asfortranarray(matrix), target, ridge, rho, big_m, best
    return race(
        case,
        proven(inputs.RIDGE, data),
        {name: partial(solver, *arguments) for name, solver in _l0_solvers().items()},
        limit,
        same(2 * GAP),
    )


def tall():
    data = table("diabetes/diabetes64.csv")
    target = data[:, -1] - data[:, -1].mean()
    length = np.linalg.norm(target)
    rows = [
        _against_l0(f"diabetes64, big-M from {source}", data[:, :-1], target / length, 0.0, 25000 / length**2, 40, told)
        for source, told in (("the full fit", False), ("the optimum", True))
    ]
    return Group("Proven least squares, tall, rho = 25,000", "100x", rows)


def wide():
    matrix, target = inputs.regression(1000, 10_000)
    rows = [
        _against_l0(f"1,000 x 10,000, ridge {ridge}", matrix, target, ridge, 0.012, 60) for ridge in (0.2, 0.1, 0.05)
    ]
    return Group("Proven least squares, wide", "2x", rows)
