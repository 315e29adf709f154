"""Badly scaled, repeated, singular and extreme data."""

import numpy as np
import pytest
from pytest import approx

import spdsl
from spdsl.backends.choice import BACKENDS

random = np.random.default_rng(3)
X = random.normal(size=(12, 6)) + random.normal(size=(12, 1))
S, y = np.cov(X.T), X[:, [1, 4]] @ [2.0, -1.0] + 0.3 * random.normal(size=12)
A = random.normal(size=(3, 6))
b = A[:, [0, 3]] @ [1.0, -0.7]
SIGMA = 1.5
LEAST_SQUARES = (
    "param X[m, n]\nparam y[m]\nparam rho\nparam ridge\nparam k = n\nvar x[n]\n"
    "minimize ||X * x - y||_2^2 + ridge * ||x||_2^2 + rho * card(x)\nsubject to card(x) <= k"
)
JUMPS = [1.0, 1.2, 0.9, 3.0, 3.1, 0.2, 0.4]

# For each family: its model, its data at a scale, and the recipes to try.
FAMILIES = {
    "sparse_pca": (lambda s: {"Sigma": S * s, "k": 3}, ["dspca", "eigen", "strong", "dd"]),
    "sparse_pca_penalized": (lambda s: {"Sigma": S * s, "rho": 0.6 * s}, ["dspca", "eigen", "minors"]),
    "min_card_ball": (lambda s: {"A": A * s, "b": b * s, "sigma": SIGMA}, ["perspective", "boolean", "l1", "shor"]),
    "sparse_inequalities": (
        lambda s: {"A": A, "b": b * s, "sigma": SIGMA * s},
        ["perspective", "boolean", "l1", "strong"],
    ),
    "least_squares_penalized": (lambda s: {"A": X, "y": y * s, "rho": s * s}, ["perspective", "boolean", "l1", "shor"]),
    "best_subset": (lambda s: {"A": X * s, "y": y, "k": 2}, ["perspective", "l1"]),
    "portfolio": (
        lambda s: {
            "exposure": X[:2].T * s,
            "own_risk": np.full(6, s),
            "mu": np.arange(6) * s,
            "target": 2.7 * s,
            "k": 2,
        },
        ["perspective", "l1", "shor"],
    ),
    "change_points": (lambda s: {"y": np.array(JUMPS) * s, "k": 1}, ["perspective"]),
    "max_cut": (lambda s: {"W": np.abs(S - np.diag(np.diag(S))) * s}, ["shor", "dd"]),
    "covariance_completion": (
        lambda s: {"K": np.where(np.eye(6)[[2, 1, 0, 3, 4, 5]] > np.eye(6), np.nan, S) * s},
        ["convex"],
    ),
    "basis_pursuit": (lambda s: {"A": A, "b": b * s}, ["convex"]),
    "linear_classifier": (lambda s: {"X0": X[:6] * s, "Y0": X[6:] * s}, ["convex"]),
    "quadratic_classifier": (lambda s: {"X0": X[:6, :2] * s, "Y0": X[6:, :2] * s}, ["convex"]),
}


@pytest.mark.parametrize("solver", [None, *BACKENDS])
@pytest.mark.parametrize(
    ("name", "relax"), [(name, relax) for name, (_, recipes) in FAMILIES.items() for relax in [None, *recipes]]
)
def test_support_and_gap_do_not_depend_on_scale(example, name, relax, solver):
    plain, *scaled = (example(name, **FAMILIES[name][0](scale)).solve(relax, solver) for scale in (1, 1e-8, 1e8))
    assert plain.gap is not None
    for result in scaled:
        assert (result.status, result.support) == (plain.status, plain.support)
        assert result.gap == approx(plain.gap, abs=1e-4)


@pytest.mark.parametrize("sign", ["", "\nx >= -1e9"])
def test_columns_far_apart_in_scale(sign):
    plain, uneven = (
        spdsl.parse(LEAST_SQUARES + sign, {"X": X * unit, "y": y, "rho": 1, "ridge": 0}).solve()
        for unit in (1, np.logspace(-3, 3, 6))
    )
    assert (uneven.status, uneven.support, uneven.objective) == ("optimal", plain.support, approx(plain.objective))


def test_constant_zero_and_repeated_columns(example):
    padded = np.column_stack([X, np.full(12, 0.1), np.zeros(12), X[:, 1]])
    plain, result = (example("best_subset", A=matrix, y=y, k=2).solve() for matrix in (X, padded))
    assert (result.status, result.objective) == ("optimal", approx(plain.objective))
    text = "param A[m, n]\nvar x[n]\nmaximize x' * corr(A) * x\nsubject to ||x||_2 == 1\ncard(x) <= 2"
    result = spdsl.parse(text, {"A": padded}).solve()
    assert (result.status, result.objective, result.support) == ("optimal", approx(2), {"x": [2, 9]})


@pytest.mark.parametrize("solver", [None, *BACKENDS])
@pytest.mark.parametrize("name", ["min_card_ball", "basis_pursuit"])
def test_repeated_equations(example, name, solver):
    twice, plain = np.vstack([A, 2 * A[:1]]), example(name, A=A, b=b).solve()
    assert example(name, A=twice, b=[*b, 2 * b[0]]).solve(solver=solver).objective == approx(plain.objective)
    assert example(name, A=twice, b=[*b, 2 * b[0] + 1]).solve(solver=solver).status == "infeasible"


@pytest.mark.parametrize("relax", [None, "dspca", "eigen", "strong"])
def test_a_singular_correlation_rounded_to_two_decimals(example, relax):
    rounded = np.corrcoef(X[:3].T).round(2)
    assert np.linalg.eigvalsh(rounded)[0] < -1e-3
    optimum = 1 + np.abs(rounded - np.eye(6)).max()
    result = example("sparse_pca", Sigma=rounded, k=2).solve(relax)
    assert result.objective == approx(optimum) and result.bound >= optimum - 1e-12


@pytest.mark.parametrize("relax", [None, "dspca", "eigen", "strong"])
def test_extreme_budgets_and_penalties(example, relax):
    assert example("sparse_pca", Sigma=S, k=0).solve(relax).status == "infeasible"
    assert example("sparse_pca", Sigma=S, k=99).solve(relax).bound == approx(np.linalg.eigvalsh(S)[-1], rel=1e-6)
    assert example("sparse_pca", Sigma=[[3.0]], k=1).solve(relax).objective == approx(3)
    assert example("sparse_pca", Sigma=0 * S, k=2).solve(relax).objective == 0
    assert example("sparse_pca_penalized", Sigma=S, rho=50).solve(relax).objective == approx(S.diagonal().max() - 50)
    ball = "param S[n, n]\nvar x[n]\nmaximize x' * S * x - 50 * card(x)\nsubject to ||x||_2 <= 1"
    result = spdsl.parse(ball, {"S": S}).solve(relax)
    assert (result.status, result.objective, result.support) == ("optimal", 0, {"x": []})


def test_an_exact_fit_has_no_gap():
    result = spdsl.parse(LEAST_SQUARES, {"X": X, "y": X[:, 2] - X[:, 0], "rho": 0, "ridge": 0, "k": 2}).solve()
    assert (result.status, result.gap, result.support) == ("optimal", 0, {"x": [1, 3]})


@pytest.mark.parametrize("solver", ["clarabel", "cvxopt"])
@pytest.mark.parametrize("times", [1.0001, 1.5, 10, 1e3, 1e6])
def test_min_card_bounds_agree_and_stay_valid_as_the_ball_grows(example, times, solver):
    sigma = times * np.linalg.norm(np.linalg.pinv(A) @ b)
    model = example("min_card_ball", A=A, b=b, sigma=sigma)
    boolean, perspective = (model.solve(relax, solver).relaxation_bound for relax in ("boolean", "perspective"))
    assert boolean == approx(perspective, rel=1e-5, abs=1e-7) and -1e-7 <= perspective <= model.solve().objective
    if times >= 10:  # the closed form for a large ball
        assert perspective == approx(
            example("basis_pursuit", A=A, b=b).solve().objective ** 2 / sigma**2, rel=1e-4, abs=1e-9
        )


def test_the_1_norm_is_no_bound_on_card():
    model = spdsl.parse("var x[3]\nminimize card(x)\nsubject to [1, 0, 0.01; 0, 1, 0.01] * x == [1; 1]")
    rows = [row for row in model.compare() if isinstance(row, spdsl.Result)]
    assert rows and all(row.bound <= 1 for row in rows) and any("no finite bound" in note for note in rows[0].notes)
    assert (model.solve().status, model.solve()["x"]) == ("optimal", approx([0, 0, 100]))


def test_bounds_that_only_a_solver_can_derive():
    """No single row bounds either unknown."""
    text = "var x[2]\nminimize card(x)\nsubject to [1, 1; 1, -1; -1, 1; -1, -1] * x <= [5; 1; 1; -3]"
    model = spdsl.parse(text)
    result = model.solve("l1")
    assert result.relaxation_bound == approx(1) and result.certified and model.verify(result).ok


@pytest.mark.parametrize(
    ("text", "status", "objective"),
    [
        ("var X[2, 2] psd\nminimize card(X)\nsubject to X[1, 2] == 1", "optimal", 4),
        ("var X[3, 3] psd\nminimize card(X)\nsubject to X[1, 2] == 1\nX[2, 3] == 1", "optimal", 7),
        ("var t, x\nminimize card(t)\nsubject to [t, 1; 1, x] >> 0", "optimal", 1),
        ("var X[2, 2] psd\nminimize trace(X)\nsubject to X[1, 2] == 1\ncard(diag(X)) <= 1", "infeasible", None),
        ("var X[2, 2] psd\nsubject to X[1, 2] == 1\nX[2, 2] == 0", "infeasible", None),
        ("var x[2]\nsubject to x[1]^2 - x[2]^2 == 1\nx[1] == x[2]", "infeasible", None),
    ],
)
def test_huge_values_cannot_stand_in_for_feasibility(text, status, objective):
    result = spdsl.parse(text).solve()
    assert (result.status, result.objective) == (status, objective)


@pytest.mark.parametrize(
    "text",
    [
        "minimize (x[1] - x[2])^2 + 1e-11 * x[2]^2 - x[1]",
        "maximize x[1]\nsubject to x[1] <= x[2]\nx[2] <= 0.999999999 * x[1] + 1",
    ],
)
def test_a_distant_optimum_is_not_called_unbounded(text):
    assert spdsl.parse(f"var x[2]\n{text}").solve().status != "unbounded"


def test_card_of_a_compound_expression_on_a_sphere():
    result = spdsl.parse(
        "var x[2]\nmaximize 2 * x[1] * x[2]\nsubject to ||x||_2 == 1\ncard(x - [0.1; 0.2]) <= 1"
    ).solve()
    assert (result.status, result.objective) == ("optimal", approx(0.4 * 0.96**0.5))


def test_the_better_of_two_local_optima_on_one_support():
    text = (
        "var x[2]\nminimize -6 * x[1]^2 + x[2]^2 + 2 * card(x)\n"
        "subject to ||x - [0.125; 0.5]||_2^2 == 0.640625\ncard(x) <= 1"
    )
    result = spdsl.parse(text).solve()
    assert (result.status, result["x"]) == ("optimal", approx([0.75, 0]))


def test_a_zero_bound_on_a_norm_verifies():
    model = spdsl.parse(
        "var x[4]\nminimize ||[-1, -1, -3, -3; 0, 3, -2, 0] * x - [2; 2]||_2\nsubject to -1 <= x <= 2\n"
        "card(x - [-1; 1; 2; -3]) <= 2"
    )
    assert model.verify(model.solve()).ok


def test_an_optimum_of_zero_in_one_entry(example):
    """0.8 * 0.6 - sqrt((1 - 0.8^2) * (1 - 0.6^2)) is 0."""
    result = example("covariance_completion", direction=-1).solve()
    assert (result.status, result.objective) == ("optimal", approx(0, abs=1e-12))
