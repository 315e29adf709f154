"""Published and independently computed values, on real data."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import spdsl

PITPROPS = {
    4: (2.9374789467, 3.017163, 2.949492),
    5: (3.4061549468, 3.458099, 3.412442),
    6: (3.7709595523, 3.813728, 3.776652),
    7: (3.9961896449, 4.031597, 3.996190),
    8: (4.0686073272, 4.144843, 4.079268),
    9: (4.1386469071, 4.206283, 4.139811),
    10: (4.1726376616, 4.218633, 4.177757),
}
BOUNDS = [
    (
        "sparse_pca",
        {"k": 5},
        3.406155,
        {"strong": 3.412442, "minors": 3.415450, "dspca": 3.458099, "eigen": 3.486793, "dd": 3.674, "shor": 4.218633},
    ),
    (
        "sparse_pca",
        {"k": 10},
        4.172638,
        {"eigen": 4.176339, "strong": 4.177757, "dspca": 4.218633, "shor": 4.218633, "minors": 4.389472, "dd": 5.28},
    ),
    ("sparse_pca_penalized", {}, 2.596190, {"eigen": 2.601058, "dspca": 2.648082}),
    ("min_card", {}, 2, {"boolean": 1.777778, "perspective": 1.777778, "l1": 1.333333}),
    ("sparse_inequalities", {}, 3, {"boolean": 2.099616, "perspective": 2.099616, "l1": 1.443850}),
    ("portfolio", {}, 0.0011021185, {"shor": 0.0011021185, "l1": 0.00105749}),
    ("max_cut", {}, 4, {"shor": 4.522542}),
]
OPTIMA = {
    "sparse_pca": 3.4061549468,
    "sparse_pca_penalized": 2.596190,
    "genes": 41159224.73,
    "min_card": 2,
    "sparse_inequalities": 3,
    "portfolio": 0.0011021185,
    "best_subset": 1396328.328,
    "completion": 5.524626,
    "fewest_errors": 2,
    "max_cut": 4,
}
SUBSET = (
    "param X[m, n]\nparam y[m]\nparam k\nvar b[n] {}\nvar c\nminimize ||X * b + c - y||_2^2\nsubject to card(b) <= k"
)


@pytest.mark.parametrize("solver", ["cvxopt", "clarabel"])
@pytest.mark.parametrize(
    ("name", "data", "optimum", "recipe", "bound"), [(*row[:3], *each) for row in BOUNDS for each in row[3].items()]
)
def test_bounds(reference, name, data, optimum, recipe, bound, solver):
    result = reference(name, **data).solve(recipe, solver)
    sign = 1 if result.sense == "minimize" else -1
    assert result.solver == solver and result.objective == approx(optimum, rel=1e-6)
    assert sign * (result.relaxation_bound - optimum) <= 1e-6 * optimum
    assert sign * (result.relaxation_bound - bound) >= -3e-6 * bound
    if recipe in ("dspca", "eigen", "boolean"):
        assert result.relaxation_bound == approx(bound, rel=1e-6)


@pytest.mark.parametrize("solver", ["native", "scs"])
@pytest.mark.parametrize("recipe", ["dspca", "eigen"])
@pytest.mark.parametrize(("name", "data", "optimum", "bounds"), BOUNDS[:3])
def test_sparse_pca_bounds_on_the_other_solvers(reference, name, data, optimum, bounds, recipe, solver):
    result = reference(name, **data).solve(recipe, solver)
    assert (result.objective, result.bound, result.certified) == (
        approx(optimum, rel=1e-6),
        approx(bounds[recipe], rel=1e-6),
        True,
    )


@pytest.mark.parametrize("solver", ["cvxopt", "clarabel", "scs"])
@pytest.mark.parametrize(("direction", "value"), [(1, 5.524626), (-1, 0.953197)])
def test_completion(reference, solver, direction, value):
    result = reference("completion", direction=direction).solve(solver=solver)
    assert (result.status, result.objective) == ("optimal", approx(value, rel=1e-6))


@pytest.mark.parametrize("solver", [None, "cvxopt", "clarabel", "scs"])
def test_quadratic_classifier(reference, data_folder, solver):
    table = pd.read_csv(data_folder / "twoclass/wdbc.csv")
    benign = table.pop("benign") == 1
    table = (table - table.mean()) / table.std()
    sides = {"X": table[~benign].to_numpy(), "Y": table[benign].to_numpy()}
    result = reference("quadratic_classifier", **sides).solve(solver=solver)
    assert (result.status, result.objective) == ("optimal", approx(6.11908, rel=1e-5))


def test_unscaled_quadratic_classifier_is_solved(reference):
    assert reference("quadratic_classifier").solve().status == "optimal"


@pytest.mark.parametrize("k", PITPROPS)
def test_pitprops_at_any_scale(reference, data_folder, k):
    optimum, dspca, strong = PITPROPS[k]
    matrix = pd.read_csv(data_folder / "pitprops/pitprops.csv", index_col=0)
    results = {scale: reference("sparse_pca", Sigma=matrix * scale, k=k).solve("dspca") for scale in (1, 1e-8, 1e8)}
    for scale, result in results.items():
        assert (result.objective / scale, result.bound / scale) == approx((optimum, dspca), rel=1e-6)
        assert result.support == results[1].support and result.gap == approx(results[1].gap, rel=1e-4)
    assert reference("sparse_pca", k=k).solve("strong").relaxation_bound == approx(strong, rel=1e-6)


def test_pitprops_sweep(reference):
    rows = reference("sparse_pca").sweep(k=range(1, 14))
    known = {1: 1, 2: 1.954, 3: 2.4753313532, **{k: row[0] for k, row in PITPROPS.items()}, 13: 4.2186328533}
    assert [row.status for row in rows] == ["optimal"] * 13
    assert {k: rows[k - 1].objective for k in known} == approx(known)
    assert rows[4].support == {"x": ["topdiam", "length", "ringbut", "bowdist", "whorls"]}


@pytest.mark.parametrize(
    ("rho", "psi", "phi", "count"),
    [(0.05, 3.688742, 3.688647, 9), (0.2, 2.601058, 2.596190, 7), (0.4, 1.510825, 1.406155, 5)],
)
def test_pitprops_penalised(reference, rho, psi, phi, count):
    model = reference("sparse_pca_penalized", rho=rho)
    result = model.solve()
    assert (result.status, result.objective, len(result.support["x"])) == ("optimal", approx(phi, rel=1e-6), count)
    assert model.solve("eigen").bound == approx(psi, rel=1e-6)


@pytest.mark.parametrize("name", OPTIMA)
def test_plain_solve_proves_each_model(reference, name):
    result = reference(name).solve()
    assert (result.status, result.objective) == ("optimal", approx(OPTIMA[name], rel=1e-6))


def test_genes_dspca(reference):
    result = reference("genes").solve("dspca")
    assert (result.objective, result.bound) == (approx(41159224.73, rel=1e-9), approx(4.486e7, rel=2e-4))
    assert result.certified and result.solver == "native"


@pytest.mark.parametrize(
    ("file", "moments", "optima"),
    [
        ("spca/eisen2.csv", None, (6.636160, 11.718201, 19.322834)),
        ("spca/communities_corr.csv", None, (4.860548, 8.823616, 14.326952)),
        ("spca/arrhythmia_corr.csv", None, (4.233204, 7.539385, 11.466511)),
        ("nir/gasoline.csv", np.cov, (0.01370980, 0.02203670, 0.02792401)),
        ("genes/colon.csv", np.cov, (39626449.80, 41159224.73, 46164582.58)),
        ("genes/colon.csv", np.corrcoef, (4.843903, 9.428688, 18.391328)),
    ],
)
def test_large_sparse_pca_is_proven(reference, data_folder, file, moments, optima):
    table = pd.read_csv(data_folder / file).drop(columns=["octane", "class"], errors="ignore").to_numpy()
    rows = reference("sparse_pca", Sigma=moments(table.T) if moments else table).sweep(k=[5, 10, 20])
    assert [(row.status, row.objective) for row in rows] == [("optimal", approx(value, rel=1e-6)) for value in optima]


@pytest.mark.parametrize(
    ("file", "response", "columns", "sign", "residuals"),
    [
        (
            "diabetes/diabetes64.csv",
            "y",
            64,
            "",
            {
                0: 2621009.1244,
                1: 1719581.8108,
                2: 1416694.1073,
                3: 1362707.6730,
                4: 1321682.2116,
                5: 1287878.7278,
                8: 1205933.4845,
            },
        ),
        ("diabetes/diabetes64.csv", "y", 10, "nonneg", {5: 1358785.9985}),
        ("nir/gasoline.csv", "octane", 401, "", {1: 25.342976, 2: 2.547247, 3: 1.816286}),
        ("nir/tecator.csv", "fat", 100, "", {1: 25416.3901, 2: 3616.0138, 3: 1889.4032}),
    ],
)
def test_best_subsets(data_folder, file, response, columns, sign, residuals):
    table = pd.read_csv(data_folder / file)
    target = table.pop(response)
    rows = spdsl.parse(SUBSET.format(sign), {"X": table.iloc[:, :columns], "y": target, "k": 1}).sweep(
        k=list(residuals)
    )
    assert [(row.status, row.objective) for row in rows] == [
        ("optimal", approx(value, rel=1e-6)) for value in residuals.values()
    ]


@pytest.mark.parametrize(
    ("target", "risk", "weights"),
    [
        (0.0068225587, 0.0011021185, {"a5": 0.240707, "a26": 0.204619, "a29": 0.554674}),
        (0.0035887401, 0.0007419732, {"a15": 0.369475, "a26": 0.265357, "a28": 0.365168}),
    ],
)
def test_portfolios(reference, target, risk, weights):
    result = reference("portfolio", target=target).solve()
    assert (result.status, result.objective) == ("optimal", approx(risk, rel=1e-7))
    assert dict(zip(result.support["w"], result["w"][result["w"] != 0], strict=True)) == approx(weights, abs=1e-6)


def test_unreachable_return_names_the_conflict(reference):
    result = reference("portfolio", target=0.011).solve()
    assert result.status == "infeasible" and "these cannot hold together: w nonneg; invested; earns" in result.notes
