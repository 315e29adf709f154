"""Each mistake gets its cause, its place and its fix."""

import numpy as np
import pytest

import spdsl
from spdsl.base.errors import suggestion

HEAD = "param A[m, n] = [1, 2, 3; 4, 5, 6]\nparam k integer = 2\nvar x[n], y[n]\n"
# The model's text after HEAD, with a ^ before the place that the error must point at; and words that it must hold.
MISTAKES = [
    ("minimize x ¦@ y", "x' * y"),
    ("minimize x[1]¦**2", "x^2"),
    ("minimize ¦norm(x)", "||x||_2"),
    ("minimize ||x¦||", "subscript"),
    ("minimize ||x¦||_3", "no norm _3"),
    ("minimize x¦.T * x", "x'"),
    ("minimize cp¦.sum(x)", "prefix"),
    ("minimize x[¦0]", "count from 1"),
    ("minimize x[¦4]", "outside 1..3"),
    ("minimize ¦x(1)", "square brackets"),
    ("minimize sum(x[1¦:2])", "1..n"),
    ("minimize 2¦x[1]", "2 * x"),
    ("minimize 1¦. + x[1]", "1.0"),
    ("minimize sum(x ¦!= 0)", "card(x)"),
    ("minimize sum(¦xx)", "did you mean x?"),
    ("minimize ¦Card(x)", "did you mean card?"),
    ("¦minimise sum(x)", "did you mean minimize?"),
    ("minimize sum(¦x * y)", ".*"),
    ("minimize sum(¦A' * x)", "A' has 2 columns but x has 3 entries"),
    ("minimize ¦x", "must be a scalar"),
    ("minimize sum(¦x^2)", "sum_squares"),
    ("minimize ¦x[1]^3", "only where its base is nonnegative"),
    ("minimize sum(¦x.^-1)\nsubject to sum(x) >= 1", "only where its base is nonnegative"),
    ("subject to ¦x[1]^3 <= x[1]", "only where its base is nonnegative"),
    ("minimize x[1]^¦y[1]", "must be data"),
    ("minimize ¦(-2)^x[1]", "positive number"),
    ("minimize ¦min(x)^1.5", "neither convex nor concave"),
    ("minimize ¦x[1]^0.5", "non-convex"),
    ("minimize ¦log(x[1])", "non-convex"),
    ("maximize log(¦abs(x[1]))", "non-convex"),
    ("minimize exp(¦min(x))", "non-convex"),
    ("maximize ¦entropy(min(x))", "must be affine"),
    ("maximize ¦log(1 + exp(x[1]))", "non-convex"),
    ("minimize ¦y[1] .* log(x[1])", "only by data"),
    ("minimize ¦x[1] * log(x[1] + 1)", "only by data"),
    ("var X[n, n] psd\nmaximize ¦det(X)", "log(det(X))"),
    ("var X[n, n] psd\nminimize sum(¦inv(X))", "trace(inv(X))"),
    ("var X[n, n]\nmaximize log_det(¦X)", "symmetric"),
    ("minimize ¦log(-1) * x[1]", "negative"),
    ("minimize ¦log(0) * x[1]", "infinite"),
    ("minimize ¦log_det([1, 2; 2, 1]) * x[1]", "not positive definite"),
    ("minimize sum(¦inv(A' * A) * x)", "singular"),
    ("minimize sum(sin(¦x))", "must be data"),
    ("minimize sum(huber(x, ¦0))", "positive"),
    ("minimize sum_largest(x, ¦4)", "at most 3"),
    ("minimize sum(¦reshape(x, 2, 2))", "does not fill"),
    ("minimize sum(¦diff(x, 3))", "too short"),
    ("minimize ¦logsumexp(x)", "did you mean log_sum_exp?"),
    ("minimize ¦log10(x[1])", "log(x) / log(10)"),
    ("minimize ¦pi * x[1]", "3.14159"),
    ("subject to x[i] >= 0 for i in ¦n", "1..n"),
    ("subject to x[i] >= 0 for i in ¦k + 1", "1..k + 1"),
    ("subject to x[i] >= 0 for i in ¦A", "vec(A)"),
    ("subject to x[i] >= 0 for i in ¦y", "must be data"),
    ("subject to x[i] >= 0 for i in ¦[1, ?]", "known("),
    ("subject to x[i] >= 0 for i in 1..n if ¦y[i] > 0", "cannot depend on the unknown y"),
    ("subject to x[i] >= 0 for i in 1..m if ¦A[i] > 0", "compares scalars"),
    ("subject to x[i] >= 0 for i in 1..m if A[i, 1]¦", "a condition is a comparison"),
    ("subject to x[i] >= 0 for i in 1..m if i ¦= 1", "=="),
    ("subject to x >= 0 ¦if k > 1", "belongs to a loop"),
    ("minimize ¦x[1] * x[2] * x[3]", "degree three"),
    ("minimize ¦(x' * x - 1)^2", "neither convex nor concave"),
    ("minimize 1 / ¦x[1]", "must be data"),
    ("maximize sum(x) / ¦||x||_2", "maximise sum(x) subject to ||x||_2 <= 1"),
    ("maximize sum(log(1 / ¦(1 + exp(-x))))", "-logistic(-e)"),
    ("minimize sum(¦min(x.^2, 9))", "c * card(o)"),
    ("minimize x[1] / ¦0", "division by zero"),
    ("minimize ¦sqrt(x' * x - 1)", "a sum of squares"),
    ("minimize ¦sqrt((x - 1e6)' * A' * (A * (x - 1e6)) - 1)", "a sum of squares"),
    ("minimize ¦sqrt(x[1] * x[2])", "a sum of squares"),
    ("maximize ¦card(x)", "pushed down"),
    ("maximize ¦||x||_1", "non-convex"),
    ("minimize ¦abs(x[1]^2 - 1)", "neither convex nor concave"),
    ("minimize ¦max(x[1] * x[2], 0)", "bend the same way"),
    ("minimize ¦card(abs(x))", "must be affine"),
    ("minimize ¦card(x) * x[1]", "only by data"),
    ("minimize ¦sum(x - [1; ?; 2])", "known(E)"),
    ("minimize sum¦(x\nsubject to x >= 0", "never closed"),
    ("minimize sum(x)\n¦maximize sum(y)", "already an objective"),
    ("subject to sum(x) ¦= 1", "=="),
    ("subject to x ¦< 1", "<="),
    ("subject to x ¦=< 1", "<="),
    ("subject to ¦card(x) >= k", "pushed down"),
    ("subject to card(x[3]) <= ¦card(x[1])", "z == 0 => x == 0"),
    ("subject to y[i] == 0 ¦if y[i] <= 0 for i in 1..n", "card(y) <= k"),
    ("subject to x[1] == y[1] ¦when abs(x[2]) > 0", "x != 0 => "),
    ("subject to sum(x ¦>= 0) <= 2", "card(pos(-x))"),
    ("subject to sum(x[i] ¦> y[i] + 1 for i in 1..n) <= 2", "card(pos(x[i] - (y[i] + 1)))"),
    ("minimize sum(x ¦== y)", "card(x - y)"),
    ("subject to ¦card(x) == k", "pushed down"),
    ("subject to ¦rank(x * ones(1, 2)) >= 1", "pushed down"),
    ("subject to ¦||x||_1 == 1", "non-convex"),
    ("subject to ¦A * x == [1, 2]", "transpose"),
    ("subject to x == [1 ¦-2; 3]", "; "),
    ("subject to x' == [1 ¦2 3]", "separate entries"),
    ("subject to ¦x * y' >> 0", "symmetric"),
    ("subject to x * x' >> ¦1", "eye(n)"),
    ("subject to x[i] >= 0 for i in 1..¦2.5", "whole number"),
    ("¦s.t. x >= 0", "subject to"),
    ("¦x >= 0", "after `subject to`"),
    ("var ¦x", "already declared"),
    ("var ¦in", "reserved"),
    ("var z[¦p]\nparam B[p] = [1, 2]", "not declared"),
    ("let s = ¦q\nlet q = 1", "before it is declared"),
    ("var z[2] ¦partial", "cannot be partial"),
    ("var q ¦in 0..3", "on its own line"),
    ("subject to x in ¦[0, 20]", "0..20 for whole numbers"),
    ("subject to x in {0¦..20}", "no braces"),
    ("subject to x in 0..¦2.5", "whole number"),
    ("subject to x in 0..¦y", "must be data"),
    ("subject to x ¦=> 0", ">="),
    ("subject to x != 0 ¦-> y == 0", "=>"),
    ("subject to x != 0 ¦<=> y == 0", "each way"),
    ("subject to x != 0 => y > 0 ¦=> y >= 1", "with and"),
    ("subject to x == 0 ¦|| y == 0", "write or"),
    ("subject to ¦not x == 0 => y == 0", "turn the comparison round"),
    ("subject to x == 0 or 1¦", "whole comparison"),
    ("subject to x in {0, 1} ¦or y == 0", "a line of its own"),
    ("subject to x == 0\n¦or y == 0", "end the line before"),
    ("subject to x ¦== 0 => y == 0", "use a binary"),
    ("subject to x ¦>= 1 => y == 0", "write >;"),
    ("subject to x != 0 => y ¦!= 0", "if one term needs another"),
    ("var q[2] integer\nsubject to [1, 2^0.5] * q ¦> 1", "write >="),
    ("subject to card(x) ¦< k", "write <="),
    ("subject to x == 0 or ¦abs(x) >= 1", "e <= -c or e >= c"),
    ("subject to ¦x == 0 or A * x == 0", "a vector of 2"),
    ("subject to x[1] > 0 => x * x' ¦>> 0", "semidefinite"),
    ("subject to x > 0 => ¦y <= [1; ?; 2]", "missing"),
    ("maximize ¦card(pos(x))", "pushed down"),
    ("minimize card(neg(¦abs(x)))", "non-convex"),
    ("param j ¦integer = 2.5", "2.5"),
    ("param j ¦nonneg = -1", "-1"),
    ("param b[¦m] = [1, 2, 3]", "b has 3 entries, but m is 2"),
    ("param ¦b[m]", "--data b="),
    ("param ¦b[m] = [1, ?]", "partial"),
    ("param ¦S[p, p] symmetric = [1, 2; 3, 4]", "not symmetric"),
    ("param ¦S[p, p] psd = [1, 2; 2, 1]", "eigenvalue is -1"),
    ('param B[p, q] from ¦"nowhere.csv"', "no file"),
]


@pytest.mark.parametrize(("marked", "words"), MISTAKES)
def test_mistake(marked, words):
    with pytest.raises(spdsl.SpdslError) as caught:
        spdsl.parse(HEAD + marked.replace("¦", ""))
    before = (HEAD + marked.partition("¦")[0]).split("\n")
    assert str(caught.value).startswith(f"<model>:{len(before)}:{len(before[-1]) + 1}: error: ")
    assert words in str(caught.value) and "^" in str(caught.value)


@pytest.mark.parametrize(
    ("word", "meant"),
    [("inv", None), ("sin", None), ("cos", None), ("smu", "sum"), ("carf", "card"), ("stand", "standardize")],
)
def test_only_a_plausible_slip_is_suggested(word, meant):
    hint = suggestion(word, ["snv", "min", "cov", "sum", "card", "standardize"])
    assert hint == f"did you mean {meant}?" if meant else hint.startswith("known: ")


@pytest.mark.parametrize("name", ["sign", "sinh", "expm", "pinv", "median", "logit", "cumprod", "std", "floor", "tanh"])
def test_another_function_is_not_taken_for_a_slip(name):
    with pytest.raises(spdsl.ModelError, match="no function") as caught:
        spdsl.parse(f"var x\nminimize {name}(x)")
    assert "did you mean" not in str(caught.value)


def test_pasted_symbols_work():
    result = spdsl.parse("var x[2]\nmaximize \u2212x\u2019 * x + 4 * x[1]\nsubject to x[1] ≤ 1\n x[2] ≥\u00a02").solve()
    assert result.objective == pytest.approx(-1)


def test_misspelt_names_in_data(example, problems):
    with pytest.raises(spdsl.DataError, match="did you mean Sigma"):
        example("sparse_pca", sigma=np.eye(2))
    with pytest.raises(spdsl.DataError, match=r"(?s):1:.*did you mean alcohol"):
        spdsl.parse(f'param y[m] from "{problems / "data/wine.csv"}" columns "alchol"\nvar x')


@pytest.mark.parametrize("value", [np.nan, np.inf, "text", [[1, 2], [3]], 1j, [1, 2], None])
def test_values_that_are_not_a_finite_number(example, value):
    with pytest.raises(spdsl.DataError):
        example("sparse_pca", k=value)


@pytest.mark.parametrize(
    "options",
    [
        {"relax": "dsca"},
        {"solver": "nosuch"},
        {"gap": -1},
        {"time_limit": 0},
        {"seed": -1},
        {"relax": "l1"},
        {"relax": "shor", "solver": "native"},
    ],
)
def test_bad_options(example, options):
    with pytest.raises(spdsl.ModelError):
        example("sparse_pca").solve(**options)


@pytest.mark.parametrize("relax", [None, "shor"])
@pytest.mark.parametrize("constraints", ["", "card(x) <= 1", "x >= 1\ncard(x) <= 2", "sum(x) == 1"])
def test_a_maximised_quadratic_with_no_norm_limit_is_unbounded(constraints, relax):
    result = spdsl.parse(f"var x[2]\nmaximize x' * [2, 1; 1, 2] * x\nsubject to {constraints}").solve(relax)
    assert (result.status, result.objective, result.bound) == (
        "unbounded",
        None,
        None,
    ) and "||x||_2 <= 1" in result.notes[0]


@pytest.mark.parametrize(
    "text",
    ["minimize x[1] - x[2]\nsubject to x >= 0", "minimize sum(x)\nsubject to card(x) <= 1", "minimize x[1] + x[2]^2"],
)
def test_unbounded_convex_models(text):
    assert spdsl.parse(f"var x[2]\n{text}").solve().status == "unbounded"


def test_an_unbounded_relaxation_says_nothing_about_the_model():
    model = spdsl.parse("var x[2]\nmaximize x[1]\nsubject to x[1] == x[2]\n card(x) <= 1")
    assert model.solve("l1").status == "feasible"
    assert (model.solve().status, model.solve().objective) == ("optimal", 0)


def test_an_infeasible_model_names_the_conflict():
    text = "var x[3]\nminimize card(x)\nsubject to\n total: sum(x) == 3\n idle: x[1] >= -5\n small: ||x||_2 <= 1"
    result = spdsl.parse(text).solve()
    assert result.status == "infeasible" and result.notes == ["these cannot hold together: total; small"]
