"""Whole jobs: the estimators, sweeps and the command line."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import inputs
import numpy as np
from inputs import table
from timing import Group, race, same

import spdsl
from spdsl.estimators import SNV, SparsePCA

SCRIPT = """
import sys, cvxpy as cp, numpy as np
S = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1, usecols=range(1, 14))
X = cp.Variable((13, 13), PSD=True)
print(cp.Problem(cp.Maximize(cp.trace(S @ X)), [cp.trace(X) == 1, cp.sum(cp.abs(X)) <= 5]).solve())
"""


def _race(case, samples, counts, peer, theirs):
    def variance(own, other):
        matrix = np.cov(samples.T)
        shares = [np.trace(np.linalg.pinv(each) @ each @ matrix) / np.trace(matrix) for each in (own, other)]
        verdict = "{:.2%} against {:.2%} of variance".format(*shares)
        return verdict if shares[0] >= shares[1] - 1e-6 else f"**{verdict}**"

    ours = SparsePCA(3, counts, deflation="projection")  # which, like the peers, aims at the loadings' span
    return race(case, lambda: ours.fit(samples).components_, {peer: theirs}, 120, variance)


def components():
    """scikit-learn's penalty gives about 60% zeros, with the quicker of its methods. We get its numbers of nonzeros."""
    from sklearn.decomposition import SparsePCA as Theirs

    group = Group("Three sparse components, beside scikit-learn", "20x")
    for case, name, alpha in (
        ("jasper_ridge", "hyperspectral/jasper_ridge.csv", 20.0),
        ("gasoline", "nir/gasoline.csv", 0.05),
    ):
        samples = SNV().fit_transform(table(name))

        def theirs(samples=samples, alpha=alpha):
            return Theirs(3, alpha=alpha, method="cd", random_state=0).fit(samples).components_

        counts = np.count_nonzero(theirs(), axis=1).tolist()
        group.rows.append(_race(f"{case}, SNV, nonzeros {counts}", samples, counts, "scikit-learn", theirs))
    return group


def abess():
    from abess.decomposition import SparsePCA as Theirs

    group = Group("Three sparse components, beside abess", "2x")
    for case, name, count in (
        ("jasper_ridge", "hyperspectral/jasper_ridge.csv", 79),
        ("gasoline", "nir/gasoline.csv", 160),
    ):
        samples = SNV().fit_transform(table(name))

        def theirs(samples=samples, count=count):
            sizes = np.zeros((samples.shape[1], 3), dtype=int)
            sizes[count - 1] = 1
            matrix = np.cov(samples.T) + 1e-12 * np.eye(len(sizes))  # abess refuses an eigenvalue of -1e-17
            return Theirs(support_size=sizes).fit(Sigma=matrix, number=3).coef_.T

        group.rows.append(_race(f"{case}, SNV, {count} nonzeros", samples, count, "abess", theirs))
    return group


def words():
    """abess takes a dense covariance, whose making is part of its time. Each side gives its largest variance."""
    from abess.decomposition import SparsePCA as Theirs

    group = Group("Three components of 20 words, from sparse counts", "2x")
    for documents, size, nonzeros in ((20_000, 3000, 300_000), (20_000, 10_000, 1_000_000)):
        counts = inputs.word_counts(documents, size, nonzeros)

        def theirs(counts=counts, size=size):
            sizes, mean = np.zeros((size, 3), dtype=int), counts.mean(axis=0)
            sizes[19] = 1
            matrix = (counts.T @ counts).toarray() / counts.shape[0] - np.outer(mean, mean) + 1e-12 * np.eye(size)
            return np.var(counts @ Theirs(support_size=sizes).fit(Sigma=matrix, number=3).coef_, axis=0, ddof=1).max()

        def ours(counts=counts):
            return SparsePCA(3, 20).fit(counts).explained_variance_[0]

        case = f"{documents:,} x {size:,}, {counts.nnz:,} nonzeros"
        group.rows.append(race(case, ours, {"abess": theirs}, 40, "a variance of {:.4g} against {:.4g}".format))
    return group


def sweep():
    matrix = np.cov(table("nir/gasoline.csv").T)
    penalties = np.diag(matrix).max() * np.geomspace(0.01, 1, 50)

    def model(rho):
        return spdsl.load(inputs.PROBLEMS / "sparse_pca_penalized.spd", {"Sigma": matrix, "rho": rho})

    def total(rows):
        return sum(row.objective for row in rows) if all(row.status == "optimal" for row in rows) else None

    apart = {"50 solves": lambda: total([model(rho).solve() for rho in penalties])}
    return Group(
        "A sweep",
        "3x",
        [race("gasoline, 50 penalties", lambda: total(model(0.0).sweep(rho=penalties)), apart, 120, same(1e-4))],
    )


def with_data():
    group = Group("with_data in a loop, 20 solves", "3x")
    for name, parameter, values in (
        ("sparse_pca", "k", [2, 3, 4, 5] * 5),
        ("best_subset", "k", [2, 3, 4, 5] * 5),
        ("linear_classifier", "gamma", np.geomspace(0.1, 10, 20)),
    ):
        path, points = inputs.PROBLEMS / f"{name}.spd", [{parameter: value} for value in values]

        def total(make, points=points):
            return sum(make(point).solve().objective for point in points)

        fresh = {"loading afresh": partial(total, partial(spdsl.load, path))}
        group.rows.append(race(name, partial(total, spdsl.load(path).with_data), fresh, agree=same(1e-9)))
    return group


def two_processes():
    """Searches of several seconds, in noise, where little can be pruned."""
    random = np.random.default_rng(0)
    cases = {
        "best_subset": {"A": random.normal(size=(100, 70)), "y": random.normal(size=100), "k": 13},
        "sparse_pca": {"Sigma": np.cov(random.normal(size=(120, 70))), "k": 12},
    }
    rows = []
    for name, data in cases.items():
        shared, alone = (inputs.solved(name, data, "optimal", time_limit=120, jobs=jobs) for jobs in (2, 1))
        rows.append(race(f"{name}, k = {data['k']}", shared, {"one process": alone}, 120, same(1e-4)))
    return Group("One search on two processes", "1.6x", rows)


def command_line():
    def run(*command):
        return lambda: subprocess.run(command, capture_output=True, text=True, check=True).stdout

    data = inputs.path("pitprops/pitprops.csv")
    ours = run(
        Path(sys.executable).with_name("spdsl"),
        "solve",
        inputs.PROBLEMS / "sparse_pca.spd",
        "--data",
        f"Sigma={data}",
        "--data",
        "k=5",
    )

    def verdict(own, theirs):
        return "the optimum against a bound" if "3.406155" in own and theirs.startswith("3.458") else "**differs**"

    return Group(
        "A whole process",
        "2x",
        [race("spdsl solve, pitprops", ours, {"CVXPY script": run(sys.executable, "-c", SCRIPT, data)}, agree=verdict)],
    )
