"""Papers' spellings reach the same atoms; the smaller functions and the loop forms mean what NumPy's do."""

import numpy as np
import pytest
import scipy.sparse
from pytest import approx

import spdsl
from spdsl.model import atoms
from spdsl.model.assess import assess
from spdsl.model.functions import FUNCTIONS
from spdsl.syntax.layout import JOINING_WORDS

random = np.random.default_rng(2)
A, Y, y, x = random.normal(size=(4, 3)), random.normal(size=(3, 2)), np.array([1.0, -1, -1, 1]), random.uniform(1, 2, 3)
S, q = A.T @ A, np.array([0.5, 2, 3])
HEAD = "param A[m, n]\nparam y[m]\nparam S[n, n]\nparam q[n]\nvar x[n]\nvar Y[n, 2]\nvar Z[n, n] symmetric\n"
DATA, POINT = {"A": A, "y": y, "S": S, "q": q}, {"x": x, "Y": Y, "Z": S}


def compiled(objective):
    return spdsl.parse(f"{HEAD}minimize {objective}", DATA).problem


def lowered_value(form):
    point = form.point_of(POINT)
    for each in form.epigraphs:
        point[each.output] = each.atom.evaluate(each.argument.at(point))
    return form.report.to_model(form.objective.at(point))


LOSS, KL = np.log1p(np.exp(-y * (A @ x))).sum(), x @ np.log(x / q)
SPELLINGS = [
    (atoms.Logistic, "sum(logistic(-y .* (A * x)))", LOSS),
    (atoms.Logistic, "sum(log(1 + exp(-y .* (A * x))))", LOSS),
    (atoms.Logistic, "sum(log(exp(-y[i] * A[i]' * x) + 1) for i in 1..m)", LOSS),
    (atoms.Logistic, "sum(log(0.5 + exp(-diag(y) * A * x) / 2) + log(2))", LOSS),
    (atoms.Logistic, "sum(log(ones(m) + exp(A * x))) - ((y + 1) / 2)' * A * x", LOSS),
    (atoms.Logistic, "sum(log_sum_exp([0; -y[i] * A[i]' * x]) for i in 1..m)", LOSS),
    (atoms.Exp, "sum(2.^x)", (2**x).sum()),
    (atoms.Exp, "sum(exp(A[i]' * x) for i in 1..m)", np.exp(A @ x).sum()),
    (atoms.Huber, "sum(huber(x[i], q[i]) for i in 1..n)", x[0] - 0.25 + x[1:] @ x[1:]),
    (atoms.LogSumExp, "log(sum(exp(x)))", np.log(np.exp(x).sum())),
    (atoms.LogSumExp, "log(sum(q[i] * exp(x[i]) for i in 1..n))", np.log(q @ np.exp(x))),
    (atoms.LogSumExp, "log(2 + q' * exp(x))", np.log(2 + q @ np.exp(x))),
    (atoms.LogSumExp, "sum(log(exp(Y)' * q))", np.log(q @ np.exp(Y)).sum()),
    (atoms.LogSumExp, "log_sum_exp(x[i] for i in 1..2)", np.logaddexp(x[0], x[1])),
    (atoms.NegativeEntropy, "sum(x .* log(x / q))", KL),
    (atoms.NegativeEntropy, "x' * (log(x) - log(q))", KL),
    (atoms.NegativeEntropy, "sum(log(x[i]) * x[i] - x[i] * log(q[i]) for i in 1..n)", KL),
    (atoms.NegativeEntropy, "-sum(-2 * q .* (3 - x) .* log(3 - x))", 2 * q @ ((3 - x) * np.log(3 - x))),
    (atoms.NegativeEntropy, "log(abs(A) * x)' * (abs(A) * x)", np.log(np.abs(A) @ x) @ np.abs(A) @ x),
    (atoms.NegativeLogDet, "-log(det(Z))", -np.linalg.slogdet(S)[1]),
    (atoms.InverseTrace, "trace(2 * inv(Z))", 2 * np.trace(np.linalg.inv(S))),
    (atoms.Norm2, "sqrt(x' * S * x)", np.linalg.norm(A @ x)),
    (atoms.Norm2, "((x - q)' * S * (x - q) + 2)^0.5", np.sqrt((x - q) @ S @ (x - q) + 2)),
    (atoms.Norm2, "sqrt(sum((A * x - y).^2))", np.linalg.norm(A @ x - y)),
    (atoms.Norm2, "sqrt(x[1]^2 - 2 * x[1] + 1 + 4 * x[2] * x[2])", np.hypot(x[0] - 1, 2 * x[1])),
    (atoms.Norm2, "sum(sqrt(Y[:, 1].^2 + 4 * Y[:, 2].^2 + 1))", np.sqrt(Y**2 @ [1, 4] + 1).sum()),
    (atoms.Norm2, "sum(sqrt(x[i] * x[i] + i) for i in 1..n)", np.sqrt(x**2 + [1, 2, 3]).sum()),
    (atoms.EvenPower, "sum(abs(x - q).^1.5)", (np.abs(x - q) ** 1.5).sum()),
]


@pytest.mark.parametrize(("atom", "text", "value"), SPELLINGS)
def test_a_spelling_is_one_atom_of_an_affine_argument(atom, text, value):
    problem = compiled(text)
    (epigraph,) = problem.form.epigraphs
    assert type(epigraph.atom) is atom and epigraph.argument.variables.max() < problem.form.own
    assert assess(problem.model, POINT).objective == approx(value) == lowered_value(problem.form)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("vec(Y)[4] + vec(x')[2]", Y[0, 1] + x[1]),
        ("reshape(Y, 2, 3)[1, 3] + reshape(vec(A), n, m)[2, 2]", Y[1, 1] + A[0, 1]),
        ("diff(x)[2] + diff(x')[1] + sum(diff(Y, 2)) + diff(q)[1]", x[2] - x[0] + np.diff(Y, 2, 0).sum() + 1.5),
        ("cumsum(x)[2] + cumsum(Y)[3, 2] + cumsum(q')[2]", x[:2].sum() + Y[:, 1].sum() + 2.5),
        ("mean(Y) + mean(i * x[i] for i in 2..n) + sum(zeros(n, 2) + Y)", 7 / 6 * Y.sum() + x[1] + 1.5 * x[2]),
        ("sum(x.^2) + sum(x.^[0; 1; 4]) + sum(q.^q)", x @ x + 1 + x[1] + x[2] ** 4 + (q**q).sum()),
        ("(sin(q) + cos(q) + exp(q) + log(q))' * x", (np.sin(q) + np.cos(q) + np.exp(q) + np.log(q)) @ x),
        ("q' * inv(S) * x + det(S)", q @ np.linalg.solve(S, x) + np.linalg.det(S)),
        ("sum(kron([1, 2; 0, 5], A) * vec(Y)) + kron(Y, q')[2, 4]", (A @ Y @ [1, 7]).sum() + Y[1, 1] * q[0]),
        ("sum(sum_largest(x, i) for i in 1..n)", np.sort(x) @ [1, 2, 3]),
        ("sum(Z[i, j] for i in 1..n, j in 1..n if i != j)", S.sum() - np.trace(S)),
        ("sum(x[i] for i in 1..n if i > 1 and q[i - 1] < 1 or i == 1)", x[0] + x[1]),
        ("sum(x[j] for i in 1..n if 1 < q[i] <= 2, j in 1..i) + sum(x[1] for i in 1..n if q[i] < 0)", x[0] + x[1]),
        ("sum(x[i] for i in [3, 1, 3]) + sum(t * x[1] for t in q)", 2 * x[2] + 6.5 * x[0]),
        ("sum(sum(t * x[i] for t in q[1..i] if t != 2) for i in 1..n)", x @ [0.5, 0.5, 3.5]),
        ("sum(x[i] for i in 1..n if sum(q[1..i]) > 1)", x[1] + x[2]),
        ("-log(min(x)) + exp(max(x)) + min(x)^-0.5", -np.log(x.min()) + np.exp(x.max()) + x.min() ** -0.5),
        ("-sqrt(log(x[1] + 1)) - log(100 - sum(exp(x)))", -np.sqrt(np.log1p(x[0])) - np.log(100 - np.exp(x).sum())),
        (
            "sqrt(sum_squares(pos(x - 1.5)) + 1) + ||x||_2^3",
            np.hypot(np.linalg.norm((x - 1.5).clip(0)), 1) + (x @ x) ** 1.5,
        ),
    ],
)
def test_functions_and_loops(text, value):
    problem = compiled(text)
    assert assess(problem.model, POINT).objective == approx(value) == lowered_value(problem.form)


def test_a_root_of_squares_against_a_constant_is_a_sphere():
    text = "param S[n, n]\nvar x[n]\nmaximize x' * S * x\nsubject to {} == 1\n card(x) <= 2"
    results = [
        spdsl.parse(text.format(norm), {"S": S}).solve() for norm in ("||x||_2", "sqrt(x' * x)", "sum(x.^2)^0.5")
    ]
    assert [(each.solver, each.objective) for each in results] == [("native", approx(results[0].objective))] * 3


@pytest.mark.parametrize(
    ("text", "optimum"),
    [
        ("minimize x[1]^3 - 3 * x[1]\nsubject to x >= 0", -2),
        ("minimize (x[1] - 1)^3 - 3 * x[1]\nsubject to x >= 1", -5),
        ("minimize (x[1] + x[2])^-1 + sum(x)\nsubject to 2 * sum(x) >= 0", 2),
        ("minimize 2 * sqrt(x[1])^-1 + x[1]", 3),
        ("minimize (x' * x)^2 - 4 * x[1]", -3),
        ("maximize sqrt(2 - x' * x) + x[1]", 2),
        ("minimize x[1]^1.5 + x[1] + 1", 1),
    ],
)
def test_powers_where_they_are_convex(text, optimum):
    result = spdsl.parse(f"var x[2]\n{text}").solve()
    assert (result.status, result.objective) == ("optimal", approx(optimum))


def test_a_large_kronecker_product_stays_sparse():
    model = spdsl.parse("param D[p, n]\nvar x[1000 * n]\nsubject to kron(eye(1000), D) * x >= 1", {"D": A})
    expected = scipy.sparse.kron(scipy.sparse.eye_array(1000), -A, format="csr")
    assert abs(model.problem.form.inequalities.sparse(np.arange(3000)) - expected).max() == 0


@pytest.mark.parametrize("word", [*JOINING_WORDS, *FUNCTIONS])
def test_a_model_may_use_a_word_as_its_own_name(word):
    total = "max" if word == "sum" else "sum"
    uses = [
        "param W = 2\nvar x[W]\nminimize T(x[i] for i in 1..W)\nsubject to W: x >= W\nW >= 0",
        "var W[2]\nminimize T(W)\nsubject to\nW >= 2\nW[1] <= W' * [1; 1]",
        "var x[2]\nminimize T(x[W] for W in 1..2)\nsubject to x[W] >= 2 for W in 1..2",
    ]
    for text in uses:
        own, plain = (spdsl.parse(text.replace("W", name).replace("T", total)).problem.form for name in (word, "name"))
        assert own.inequalities.same_as(plain.inequalities) and own.objective.linear.same_as(plain.objective.linear)
        assert np.array_equal(own.lower, plain.lower)
