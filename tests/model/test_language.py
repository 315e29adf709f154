"""What expressions mean, checked against NumPy; and that spelling never matters."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from pytest import approx

import spdsl
from spdsl.model.assess import assess
from spdsl.structures.eigen.match import match

random = np.random.default_rng(0)
A, Y, v, y = random.normal(size=(4, 3)), random.normal(size=(3, 3)), random.normal(size=3), random.normal(size=3)
S, W = A.T @ A, Y + Y.T
HEAD = "param A[m, n]\nparam v[n]\nparam y[n]\nparam Y[n, n]\nvar x[n], t\nvar X[n, n]\nvar Z[n, n] symmetric\n"
PINNED = "\nsubject to\n  x == y\n  X == Y\n  Z == Y + Y'\n  t == 2\n"
DATA = {"A": A, "v": v, "y": y, "Y": Y}
standardised = (A - A.mean(0)) / A.std(0, ddof=1)

CONVEX = {
    "||x||_1 + ||x||_2 + ||x||_inf": sum(np.linalg.norm(y, order) for order in (1, 2, np.inf)),
    "||X||_1 + ||X||_inf + ||X||_F": np.abs(Y).sum() + np.abs(Y).max() + np.linalg.norm(Y),
    "||A * X||_2": np.linalg.norm(A @ Y, 2),
    "||A * X||_* + 2 * ||x||_*": np.linalg.norm(A @ Y, "nuc") + 2 * np.linalg.norm(y),
    "sum(huber([0.5; -3] * t, 2)) + huber(t)": 1 + (2 * 2 * 6 - 4) + 3,
    "lambda_max(Z) - lambda_min(Z + eye(n))": np.ptp(np.linalg.eigvalsh(W)) - 1,
    "max(x) - min(x, v, 0)[2] + sum(pos(x - v))": y.max() - min(y[1], v[1], 0) + np.maximum(y - v, 0).sum(),
    "max(abs(x[i] - x[j]) for i in 1..n, j in i+1..n)": np.ptp(y),
    "-min(X[i, i] for i in 1..n)": -np.diag(Y).min(),
    "sum_squares(pos(x)) + ||x||_1^2 + abs(t)^2": (np.maximum(y, 0) ** 2).sum() + np.abs(y).sum() ** 2 + 4,
    "max(x' * x, 1) + ||x .* x||_2": max(y @ y, 1) + np.linalg.norm(y * y),
    "||min(x, 0)||_2": np.linalg.norm(np.minimum(y, 0)),
    "sum(||x[1..i]||_2 for i in 1..n)": sum(np.linalg.norm(y[:i]) for i in (1, 2, 3)),
    "sum(lambda_max(i * Z) for i in 1..2)": 3 * np.linalg.eigvalsh(W)[-1],
    "x' * cov(A) * x + x' * corr(A) * x": y @ (np.cov(A.T) + np.corrcoef(A.T)) @ y,
    "(A * x - 1)' * (A * x - 1)": ((A @ y - 1) ** 2).sum(),
}
POLYNOMIAL = {
    "-t^2 + 2^-1 + 2^3^2 / 512": -4 + 0.5 + 1,
    "X[2]' * v + X[:, 3]' * v + X[1, 2] + x[2..n]' * v[1..2]": Y[1] @ v + Y[:, 2] @ v + Y[0, 1] + y[1:] @ v[:2],
    "trace(A' * A * X) + trace(X' * X) + trace(x * v')": np.trace(S @ Y) + (Y**2).sum() + y @ v,
    "sum(diag(x) * A') + sum(diag(X * Y))": (np.diag(y) @ A.T).sum() + np.trace(Y @ Y),
    "sum([x, v; t, 1] .* [1, 2; 3, 4; 5, 6; 7, 8])": (
        np.array([*np.c_[y, v], [2, 1]]) * np.arange(1, 9).reshape(4, 2)
    ).sum(),
    "sum(A[i]' * X * A[i] + v' * A[i] * t for i in 1..m)": np.einsum("ij,jk,ik->", A, Y, A) + 2 * (A @ v).sum(),
    "sum(sum(X[i, j] * x[j] for j in 1..i) for i in 1..n) + sum(t for i in 2..1)": (np.tril(Y) @ y).sum(),
    "sum(A * X * A') + sum((x * x') * Y) + v' * (x * x') * y": (A @ Y @ A.T).sum()
    + (np.outer(y, y) @ Y).sum()
    + v @ y * (y @ y),
    "sum(X[i]' * Y * X[:, i] for i in 1..n)": np.trace(Y @ Y @ Y),
    "sum((X - i)' * x for i in 1..2)[1]": ((2 * Y - 3).T @ y)[0],
    "sum(standardize(A) * x) + sum(snv(A) * x) + sum(center(A)[1] .* x) + sqrt(4) * sum(ones(2, n) * x)": (
        (standardised @ y).sum()
        + ((A - A.mean(1)[:, None]) / A.std(1, ddof=1)[:, None] @ y).sum()
        + (A - A.mean(0))[0] @ y
        + 4 * y.sum()
    ),
    "sum(known(x - [1; ?; 3])) + x[[3, 1]]' * [1; 10]": y[0] + y[2] - 4 + y[2] + 10 * y[0],
    "2.*x[1] +\n  3 * (x[2]\n - 1)": 2 * y[0] + 3 * (y[1] - 1),
}


@pytest.mark.parametrize(("text", "value"), [*CONVEX.items(), *POLYNOMIAL.items()])
def test_the_evaluator_and_the_lowering_agree_with_numpy(text, value):
    model = spdsl.parse(f"{HEAD}minimize {text}{PINNED}", DATA)
    point, form = {"x": y, "X": Y, "Z": W, "t": 2.0}, model.problem.form
    assert assess(model.problem.model, point).objective == approx(value)
    if text in POLYNOMIAL:
        assert form.report.to_model(form.objective.at(form.point_of(point))) == approx(value)
    else:
        assert model.solve().bound == approx(value, rel=1e-5)


def test_counts():
    text = (
        "var X[3, 2]\n"
        "minimize card(X) + 10 * card_rows(X) + 100 * rank(X) + 1000 * card(X[:, 1], [7, 7, 2]) + 10000 * "
        "||X[1] - X[2] / 3||_0"
    )
    point = {"X": np.array([[0.1, 0.7], [0.1 * 3, 0.7 * 3], [0, 0]])}
    assert assess(spdsl.parse(text).problem.model, point).objective == 4 + 20 + 100 + 1000


PCA = "param A[m, n]\nparam S[n, n]\nparam k = 2\nvar x[n]\n{}\nsubject to\n  {}\n  {}"
SPELLINGS = [
    ("maximize x' * S * x", "||x||_2 == 1", "card(x) <= k"),
    ("maximize x'*A'*A*x", "x'*x == 1", "||x||_0 <= k"),
    ("maximize ||A * x||_2^2", "sum(x[i]^2 for i in 1..n) == 1", "k >= card(x)"),
    ("maximize trace(A'*A*x*x')", "sum_squares(x) == 1", "card(x) <= k + 0.5"),
    ("minimize -x' * S * x", "1 == ||x||_2^2", "2 * card(x) <= 2 * k"),
    ("maximize 1e6 * sum_squares(A * x) + 3", "3 * ||x||_F - 3 == 0", "card(x) - k <= 0"),
    (
        "maximize sum(S[i, j] * x[i] * x[j] for i in 1..n, j in 1..n)",
        "sum(x .* x) == 1",
        "sum(card(x[i]) for i in 1..n) <= k",
    ),
    ("maximize (A * x)' * (A * x) / 7", "trace(x * x') == 1", "card(x[1]) + card(x[2..n]) <= k"),
    ("maximize sum((A[i]' * x)^2 for i in 1..m)", "x' * eye(n) * x == 1", "card(-2 * x) ≤ k"),
    ("maximize sum(S .* (x * x'))", "x[1]^2 + x[2]^2 + x[3] * x[3] == 1", "card_rows(x) <= k"),
    ("var X[n, n] psd\nmaximize trace(S * X)", "X == x * x'\n trace(X) == 1", "card(X) <= k^2"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_reach_one_normal_form_and_the_native_engine(spelling):
    first, model = (spdsl.parse(PCA.format(*each), {"A": A, "S": S}) for each in (SPELLINGS[0], spelling))
    wanted, form = first.problem.form, model.problem.form
    assert form.size == wanted.size and len(form.quadratics) == 1 and not form.epigraphs and not len(form.equalities)
    for own, other in (
        (form.objective, wanted.objective),
        (form.quadratics[0].function, wanted.quadratics[0].function),
    ):
        assert own.hessian == approx(other.hessian) and own.linear.count == 0
    assert form.inequalities.same_as(wanted.inequalities) and match(form).exact
    result, expected = model.solve("dspca"), first.solve("dspca")
    assert result.solver == "native" and result["x"] == approx(expected["x"])


def test_labels_index_align_and_show():
    mu = pd.Series({"c": 3.0, "a": 1.0, "b": 2.0})
    cap = pd.Series({"a": 0.1, "b": 0.2, "c": 0.3})
    text = """param mu[n]\nparam cap[n]\nvar w[n]\nmaximize mu' * w
        subject to 0 <= w <= cap\n w["c"] == 0\n card(w) <= 1"""
    result = spdsl.parse(text, {"mu": mu, "cap": cap}).solve()
    assert (result.objective, result.support) == (approx(0.4), {"w": ["b"]})
    renamed = spdsl.parse(text, {"mu": mu, "cap": cap.rename(lambda name: f"{name} inc")}).solve()
    assert renamed.objective == approx(0.6) and "matched by position" in renamed.notes[0]


@pytest.mark.parametrize("declared", ["param a[m]\nparam y[m]", "param y[m]\nparam a[m]"])
def test_a_reordered_default_index_is_aligned(declared):
    a = pd.Series([1.0, 2, 3])
    model = spdsl.parse(
        f"{declared}\nvar x\nminimize ||a * x - y||_1", {"a": a, "y": (2 * a).sort_values(ascending=False)}
    )
    assert model.solve().objective == approx(0, abs=1e-9)


def test_a_matrix_whose_rows_are_in_another_order_than_its_columns(example):
    frame = pd.DataFrame(S, list("abc"), list("abc"))
    assert example("sparse_pca", Sigma=frame.loc[list("cab")], k=3).solve().objective == approx(
        np.linalg.eigvalsh(S)[-1]
    )


def test_sparse_data_stays_sparse_and_is_never_changed():
    size = 20_000
    matrix, target = scipy.sparse.diags_array([1.0, -0.5], offsets=[0, 1], shape=(size, size)), np.ones(size)
    target.flags.writeable = False
    text = "param A[m, n]\nparam b[m]\nvar x[n]\nminimize ||x||_1\nsubject to (A + 0 * A)' * x >= b".replace(
        "(A + 0 * A)", "A"
    )
    assert spdsl.parse(text, {"A": matrix, "b": target}).compile().conic().rows.count < 7 * size


def test_a_model_keeps_its_own_copy_of_the_data(example):
    matrix = S.copy()
    model = example("sparse_pca", Sigma=matrix, k=3)
    matrix[:] = 0
    assert model.with_data(k=1).solve().objective == approx(np.diag(S).max())


def test_a_loop_is_one_block():
    model = spdsl.parse("var x[5000]\nsubject to x[i] + i <= x[i + 1] for i in 1..4999")
    assert len(model.problem.model.constraints) == 1 and len(model.problem.form.inequalities) == 4999


def test_without_an_objective_any_feasible_point_answers():
    result = spdsl.parse("var x[3]\nsubject to sum(x) == 2\n card(x) <= 1\n x[1] <= 0\n x[2] <= 0").solve()
    assert result.status == "optimal" and result["x"] == approx([0, 0, 2])


def test_a_norm_as_the_objective_is_least_squares():
    text = "param A[m, n]\nvar x[n]\nminimize 3 * ||A * x - 1||_2 + 1\nsubject to card(x) <= 1"
    result = spdsl.parse(text, {"A": A}).solve()
    best = min(np.linalg.lstsq(A[:, [at]], np.ones(4))[1][0] for at in range(3))
    assert (result.status, result.solver, result.objective) == ("optimal", "native", approx(3 * np.sqrt(best) + 1))
