"""Proven optima beside the tools that were built for them: leaps, okridge, El0ps, and HiGHS on a boxed system."""

import io
import os
import shutil
import subprocess
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import inputs
import numpy as np
import pandas as pd
from optima import GAP, proven
from timing import Clocked, Group, race, same

import spdsl

SUBSET = """param A[m, n]\nparam y[m]\nparam k\nvar x[n], c\nminimize ||A * x + c - y||_2^2\nsubject to card(x) <= k"""
RIDGE = """param A[m, n]\nparam y[m]\nvar x[n]
minimize ||A * x - y||_2^2 + 0.001 * ||x||_2^2\nsubject to card(x) <= 10"""
LOGISTIC = """param A[m, n]\nparam y[m]\nparam rho\nvar x[n]
minimize sum(logistic(-y .* (A * x))) + ||x||_2^2 + rho * card(x)"""
BOXED = """param A[m, n]\nparam b[m]\nvar x[n]\nminimize card(x)\nsubject to A * x == b\n-1 <= x <= 1"""
LEAPS = """arguments <- commandArgs(TRUE); table <- as.matrix(read.csv(arguments[1], header = FALSE)); library(leaps)
seconds <- system.time(fit <- regsubsets(table[, -1], table[, 1], nvmax = as.integer(arguments[2]), really.big = TRUE))
cat(seconds[["elapsed"]], sum(summary(fit)$rss))"""


def leaps():
    """leaps gives the best subset of each size up to k, so we solve for each too. R times its own call."""
    rscript, group = os.environ.get("RSCRIPT") or shutil.which("Rscript"), Group("Best subsets up to k", "2x")
    diabetes, (sonar, label) = inputs.table("diabetes/diabetes64.csv"), _standardised("twoclass/sonar.csv")
    matrix, target = inputs.regression(500, 60)
    for case, values, response, count in (
        ("diabetes64", diabetes[:, :-1], diabetes[:, -1], 5),
        ("diabetes64", diabetes[:, :-1], diabetes[:, -1], 8),
        ("sonar", sonar, label, 7),
        ("planted, 500 x 60", matrix, target, 12),
    ):

        def ours(values=values, response=response, count=count):
            rows = spdsl.parse(SUBSET, {"A": values, "y": response, "k": 1}).sweep(k=range(1, count + 1))
            return sum(row.objective for row in rows) if all(row.status == "optimal" for row in rows) else None

        def theirs(values=values, response=response, count=count):
            with tempfile.TemporaryDirectory() as folder:
                np.savetxt(path := Path(folder, "table.csv"), np.column_stack([response, values]), delimiter=",")
                command = ["timeout", "60", rscript, "-e", LEAPS.replace("\n", ";"), path, str(count)]
                printed = subprocess.run(command, capture_output=True, text=True).stdout.split()
            return Clocked(*map(float, printed)) if printed else None

        group.rows.append(race(f"{case}, k = {count}", ours, {"leaps": theirs}, 62, same(GAP)))
    return group


def ridge():
    from okridge.tree import BNBTree

    group, random = Group("Proven ridge regression, k = 10", "2x"), inputs.generator()
    for columns, correlation in ((1000, 0.5), (1000, 0.9), (3000, 0.5), (3000, 0.9)):
        matrix = random.normal(size=(10_000, columns))
        for at in range(1, columns):
            matrix[:, at] = correlation * matrix[:, at - 1] + (1 - correlation**2) ** 0.5 * matrix[:, at]
        target = matrix[:, :: columns // 10].sum(axis=1)
        target += random.normal(size=len(target)) * target.std() / 5**0.5

        def theirs(matrix=matrix, target=target):
            with redirect_stdout(io.StringIO()):
                x = BNBTree(matrix, target, lambda2=0.001, max_memory_GB=8).solve(10, gap_tol=GAP)[1]
            return np.sum((matrix @ x - target) ** 2) + 0.001 * x @ x

        case = f"10,000 x {columns:,}, correlation {correlation}"
        group.rows.append(race(case, proven(RIDGE, {"A": matrix, "y": target}), {"okridge": theirs}, 60, same(GAP)))
    return group


def _standardised(name):
    frame = pd.read_csv(inputs.path(name))
    values, classes = frame.iloc[:, :-1].to_numpy(float), frame.iloc[:, -1].to_numpy()
    values = values[:, values.std(axis=0) > 0]
    return (values - values.mean(axis=0)) / values.std(axis=0), np.where(classes == classes[0], 1.0, -1.0)


def logistic():
    from el0ps.compilation import compiled_clone
    from el0ps.datafit import Logistic
    from el0ps.penalty import L2norm
    from el0ps.solver import BnbSolver

    def theirs(matrix, signs, rho):
        fit, penalty = compiled_clone(Logistic(signs)), compiled_clone(L2norm(1.0))
        x = BnbSolver(relative_gap=GAP).solve(fit, penalty, np.asfortranarray(matrix), float(rho)).x
        return np.logaddexp(0, -signs * (matrix @ x)).sum() + x @ x + rho * np.count_nonzero(x)

    theirs(np.eye(4), np.ones(4), 0.01)  # so that its compiling is not timed
    group = Group("Proven logistic regression", "5x, never slower")
    for name, rho in (
        ("twoclass/ionosphere", 5),
        ("genes/leukemia", 3),
        ("twoclass/german", 8),
        ("twoclass/spambase", 300),
    ):
        matrix, signs = _standardised(f"{name}.csv")
        ours = proven(LOGISTIC, {"A": matrix, "y": signs, "rho": rho})
        peers = {"El0ps": lambda matrix=matrix, signs=signs, rho=rho: theirs(matrix, signs, rho)}
        group.rows.append(race(f"{Path(name).name}, rho = {rho}", ours, peers, 60, same(2 * GAP)))
    return group


def boxed():
    from scipy.optimize import Bounds, LinearConstraint, milp

    group, random = Group("Proven min-card in a box, 50 x 100", "2x"), inputs.generator()
    for count in (16, 18, 20):
        matrix, planted = random.normal(size=(50, 100)), np.zeros(100)
        planted[random.permutation(100)[:count]] = random.choice([-1, 1], count) * random.uniform(0.6, 1, count)
        values, eye = matrix @ planted, np.eye(100)

        def theirs(matrix=matrix, values=values, eye=eye):
            links = LinearConstraint(np.block([[eye, -eye], [-eye, -eye]]), ub=0)
            system, binary = LinearConstraint(np.hstack([matrix, 0 * matrix]), values, values), np.repeat([0, 1], 100)
            return milp(binary, constraints=[system, links], integrality=binary, bounds=Bounds(binary - 1, 1)).fun

        ours = proven(BOXED, {"A": matrix, "b": values})
        group.rows.append(race(f"{count} planted", ours, {"HiGHS": theirs}, 30, same(GAP)))
    return group
