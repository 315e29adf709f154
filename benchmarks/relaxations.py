"""Relaxations and convex models, beside CVXPY and PICOS."""

from functools import partial

import by_hand
import inputs
import numpy as np
import picos
from inputs import solved, table
from timing import Group, race, same

import spdsl

LASSO = "param A[m, n]\nparam b[m]\nvar x[n]\nminimize ||A * x - b||_2^2 + 0.05 * ||x||_1"
LINEAR = """param X[N, n]\nparam Y[M, n]\nvar a[n], c
minimize ||a||_2 + sum(pos(1 - X * a - c)) + sum(pos(1 + Y * a + c))"""
bound = partial(solved, field="relaxation_bound", accuracy=1e-4)


def unit(matrix):
    return matrix / np.diag(matrix).max()


def dspca():
    group, random = Group("dspca, n = 200, accuracy 1e-4", "300x, none under 10x"), inputs.generator()
    spiked = random.normal(size=(100, 200))
    spiked[:, :10] += random.normal(size=(100, 1))
    matrices = {
        "genes": np.cov(table("genes/colon.csv")[:, 1200:1400].T),
        "gene correlations": np.corrcoef(table("genes/colon.csv")[:, 400:600].T),
        "mayonnaise": np.cov(table("nir/mayonnaise.csv")[:, 150:350].T),
        "arrhythmia": table("spca/arrhythmia_corr.csv")[57:, 57:],
        "spiked": np.cov(spiked.T),
        "noise": np.corrcoef(random.normal(size=(200, 100))),
    }
    for name, matrix in ((name, unit(matrix)) for name, matrix in matrices.items()):
        for model, data in (("sparse_pca", {"k": 10}), ("sparse_pca_penalized", {"rho": 0.25})):
            # Clarabel would need 21 GB at this size.
            peers = by_hand.solvers(partial(by_hand.dspca, matrix, **data), names=["SCS"])
            case = "{}, {} = {}".format(name, *data, *data.values())
            group.rows.append(race(case, bound(model, {"Sigma": matrix, **data}, relax="dspca"), peers, 30, same(2e-3)))
    return group


def eigen():
    group = Group("eigen, 20 x 60, accuracy 1e-4", "1,000x, none under 100x")
    for name, samples in (
        ("genes", table("genes/colon.csv")[20:40, 300:360]),
        ("gasoline", table("nir/gasoline.csv")[30:50, 100:400:5]),
    ):
        factor = samples - samples.mean(axis=0)
        factor /= np.linalg.norm(factor, axis=0).max()
        for model, data in (("sparse_pca", {"k": 5}), ("sparse_pca_penalized", {"rho": 0.02})):
            ours = bound(model, {"Sigma": factor.T @ factor, **data}, relax="eigen")
            case = "{}, {} = {}".format(name, *data, *data.values())
            group.rows.append(race(case, ours, by_hand.solvers(partial(by_hand.eigen, factor, **data)), 25, same(2e-3)))
    return group


def perspective():
    group = Group("Perspective least squares", "100x")
    for shape in ((200, 1000), (500, 2000)):
        matrix, target = inputs.regression(*shape)
        ours = bound(inputs.RIDGE, {"A": matrix, "b": target, "ridge": 0.1, "rho": 0.01}, relax="perspective")
        group.rows.append(
            race("{} x {:,}".format(*shape), ours, by_hand.solvers(partial(by_hand.ridge, matrix, target, 0.1, 0.01)))
        )
    return group


def planted(rows, columns):
    random = inputs.generator()
    matrix, solution = random.normal(size=(rows, columns)), random.normal(size=rows // 10)
    return {"A": matrix, "b": matrix[:, : len(solution)] @ solution, "sigma": 1.2 * np.linalg.norm(solution)}


def min_card():
    group = Group("Min-card bound", "10x")
    for shape in ((200, 1000), (500, 2000)):
        data = planted(*shape)
        peers = by_hand.solvers(partial(by_hand.min_card, *data.values()))
        group.rows.append(race("{} x {:,}".format(*shape), bound("min_card_ball", data, relax="perspective"), peers))
    return group


def classifier():
    group = Group("Quadratic classifier", "5x")
    for count in (569, 5000):
        outside, inside = inputs.two_classes(count)
        ours = solved(inputs.CLASSIFIER, {"X": outside, "Y": inside}, accuracy=1e-4)
        group.rows.append(race(f"{count:,} x 30", ours, by_hand.solvers(partial(by_hand.classifier, outside, inside))))
    return group


def strong():
    group = Group("strong and minors, k = 10", "5x")
    for name in ("eisen1", "eisen2"):
        for recipe in ("strong", "minors"):
            matrix = unit(table(f"spca/{name}.csv"))
            peers = by_hand.solvers(partial(by_hand.strong, matrix, 10, recipe == "strong"))
            group.rows.append(
                race(
                    f"{recipe}, {name}",
                    bound("sparse_pca", {"Sigma": matrix, "k": 10}, relax=recipe),
                    peers,
                    30,
                    same(2e-3),
                )
            )
    return group


def _convex_cases(scale):
    random, side = inputs.generator(), round(12 * scale**0.5)
    system, (matrix, target), (outside, inside) = (
        planted(20 * scale, 100 * scale),
        inputs.regression(40 * scale, 20 * scale),
        inputs.two_classes(569 * scale),
    )
    partial_matrix = np.corrcoef(random.normal(size=(side, 4 * side)))
    partial_matrix[np.add.outer(np.arange(side), np.arange(side)) % 4 == 2] = np.nan
    np.fill_diagonal(partial_matrix, 1.0)
    return {
        "basis pursuit, {} x {:,}".format(*system["A"].shape): (
            "basis_pursuit",
            {"A": system["A"], "b": system["b"]},
            by_hand.basis_pursuit,
        ),
        "lasso, {} x {}".format(*matrix.shape): (LASSO, {"A": matrix, "b": target}, by_hand.lasso),
        f"linear classifier, {569 * scale:,} x 30": (LINEAR, {"X": outside, "Y": inside}, by_hand.linear_classifier),
        f"completion, n = {side}": ("covariance_completion", {"K": partial_matrix}, by_hand.completion),
    }


def convex():
    group = Group("Other convex models, both on Clarabel", "never slower")
    for case, (model, data, build) in (*_convex_cases(1).items(), *_convex_cases(10).items()):
        peers = {"CVXPY, Clarabel": lambda build=build, data=data: build(*data.values()).solve("CLARABEL")}
        group.rows.append(race(case, solved(model, data, solver="clarabel"), peers, agree=same(1e-5)))
    return group


def compiling():
    group, random = Group("Model text to solver input", "3x"), inputs.generator()
    cases = {}
    for size in (13, 130):
        matrix, weights = (
            np.corrcoef(random.normal(size=(size, 2 * size))),
            (lambda half: half + half.T)(np.triu(random.random((size, size)), 1)),
        )
        cases[f"dspca, n = {size}"] = (
            "sparse_pca",
            {"Sigma": matrix, "k": 5},
            "dspca",
            partial(by_hand.dspca, matrix, 5),
        )
        cases[f"strong, n = {size}"] = (
            "sparse_pca",
            {"Sigma": matrix, "k": 5},
            "strong",
            partial(by_hand.strong, matrix, 5),
        )
        cases[f"max-cut, n = {size}"] = "max_cut", {"W": weights}, "shor", partial(by_hand.max_cut, weights)
    for shape in ((50, 200), (500, 2000)):
        data = planted(*shape)
        cases["min-card, {} x {:,}".format(*shape)] = (
            "min_card_ball",
            data,
            "perspective",
            partial(by_hand.min_card, *data.values()),
        )
    for count, width in ((569, 30), (1500, 18), (5000, 30)):
        data = {name: rows[:, :width] for name, rows in zip("XY", inputs.two_classes(count), strict=True)}
        cases[f"classifier, {count:,} x {width}"] = (
            inputs.CLASSIFIER,
            data,
            "convex",
            partial(by_hand.classifier, *data.values()),
        )
    for case, (name, data, relax, build) in cases.items():

        def ours(name=name, data=data, relax=relax):
            model = spdsl.parse(name, data) if "\n" in name else spdsl.load(inputs.PROBLEMS / f"{name}.spd", data)
            return model.compile(relax).conic().matrix.nnz

        peers = {"CVXPY": lambda build=build: build().get_problem_data("SCS")[0]["A"].nnz}
        group.rows.append(race(case, ours, peers, agree=lambda own, theirs: f"{own:,} and {theirs:,} nonzeros"))
    return group


def through_picos():
    group = Group("dspca through PICOS to CVXOPT", "2x")
    for size in (13, 40):
        matrix = table("spca/communities_corr.csv")[:size, :size]

        def peer(matrix=matrix):
            problem, lifted, sizes = picos.Problem(), *(picos.SymmetricVariable(name, len(matrix)) for name in "XT")
            problem.maximize = picos.Constant(matrix) | lifted
            problem.require(
                picos.trace(lifted) == 1,
                lifted >> 0,
                sizes.svec >= lifted.svec,
                sizes.svec >= -lifted.svec,
                picos.sum(sizes) <= 5,
            )
            return problem.solve(solver="cvxopt").value

        ours = solved("sparse_pca", {"Sigma": matrix, "k": 5}, field="relaxation_bound", relax="dspca", solver="cvxopt")
        group.rows.append(race(f"n = {size}", ours, {"PICOS by hand": peer}, agree=same(1e-5)))
    return group
