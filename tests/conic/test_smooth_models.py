"""Models with exponential and power cones, against closed forms and enumeration, at any scale of the data."""

from itertools import combinations

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize

import spdsl
from spdsl.conic.affine import Affine
from spdsl.conic.duality import DualPoint
from spdsl.conic.program import Builder
from spdsl.relaxations.table import RECIPES

random = np.random.default_rng(3)
A, c = random.normal(size=(30, 4)), np.array([0.5, 1, 2, 3])
S, y = np.cov(A.T), np.sign(A @ [1, -2, 0, 0.5] + 2 * random.normal(size=30))
counts = random.poisson(np.exp(A @ [0.5, 0, -0.4, 0.1])).astype(float)
HEAD = "param A[m, n]\nparam S[n, n]\nparam c[n]\nparam y[m]\nparam counts[m]\nparam s\n"
LOG_DET, SHARE = np.linalg.slogdet(S)[1], np.mean(y > 0)


def model(text, scale=1.0):
    return spdsl.parse(HEAD + text, {"A": A, "S": S, "c": c, "y": y, "counts": counts, "s": scale})


# The model, its optimum at the scale s, and whether a box follows from its rows.
CLOSED_FORMS = [
    (
        "var x\nminimize mean(logistic(-s * y * x))",
        lambda s: -SHARE * np.log(SHARE) - (1 - SHARE) * np.log(1 - SHARE),
        True,
    ),
    ("var x[n]\nminimize sum(exp(x)) - s * c' * x", lambda s: s * c @ (1 - np.log(s * c)), False),
    ("var p[n]\nmaximize sum(entropy(p))\nsubject to sum(p) == s", lambda s: -s * np.log(s / 4), True),
    ("var x[n]\nmaximize c' * log(x)\nsubject to sum(x) <= s", lambda s: c @ np.log(s * c / c.sum()), True),
    ("var x[n]\nminimize c' * x\nsubject to sum(log(x)) >= n * log(s)", lambda s: 4 * s * c.prod() ** 0.25, True),
    ("var x[n]\nminimize log_sum_exp(x / s)\nsubject to sum(x) == n * s", lambda s: 1 + np.log(4), True),
    ("var X[n, n] symmetric\nminimize trace(s * S * X) - log_det(X)", lambda s: 4 + LOG_DET + 4 * np.log(s), False),
    ("var X[n, n] symmetric\nminimize trace(inv(X))\nsubject to trace(X) <= s", lambda s: 16 / s, True),
    ("var x[n]\nmaximize c' * sqrt(x)\nsubject to sum(x) <= s", lambda s: np.sqrt(s * c @ c), True),
    ("var x[n]\nmaximize c' * x.^0.3\nsubject to sum(x) <= s", lambda s: s**0.3 * np.linalg.norm(c, 1 / 0.7), True),
    ("var x[n] nonneg\nminimize c' * x.^-1\nsubject to sum(x) <= s", lambda s: np.sqrt(c).sum() ** 2 / s, True),
    ("var x[n]\nminimize sum(x.^4)\nsubject to c' * x == s", lambda s: (s / np.linalg.norm(c, 4 / 3)) ** 4, True),
    ("var x\nminimize huber(x, s) + huber(x - 4 * s, s)", lambda s: 6 * s**2, True),
    ("var x\nminimize sum(huber(x - s * c, 1e6 * s))", lambda s: 4 * s**2 * c.var(), False),
    # Optima of zero, where no relative gap can be spent.
    ("var X[n, n] symmetric\nmaximize log_det(X / s)\nsubject to diag(X) == s", lambda s: 0, False),
    ("var p[n]\nminimize sum(p .* log(p / (s * c))) / s\nsubject to sum(p) == s * sum(c)", lambda s: 0, False),
    ("var x[n]\nminimize sum((A * x / s - A * c).^4)", lambda s: 0, False),
    ("var x[n]\nminimize sqrt((x - s * c)' * S * (x - s * c)) / s", lambda s: 0, False),
]


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(("text", "optimum", "boxed"), CLOSED_FORMS)
def test_closed_forms(text, optimum, boxed, scale):
    result, value = (built := model(text, scale)).solve(), optimum(scale)
    assert (result.status, result.objective) == ("optimal", approx(value, rel=1e-6, abs=0 if value else 1e-12))
    assert (value - result.bound) * (1 if result.sense == "minimize" else -1) >= -1e-13 * (abs(value) or 1)
    assert result.certified or not boxed
    assert built.verify(result).ok


def best_on_supports(loss, size):
    """By a general method for smooth functions."""
    fits = (
        minimize(lambda x, at=at: loss(A[:, at] @ x, x), np.zeros(size), tol=1e-9)
        for at in combinations(range(4), size)
    )
    return min(fit.fun for fit in fits)


SPARSE = [
    (
        "var x[n]\nminimize sum(logistic(-y .* (A * x))) + ||x||_2^2",
        lambda: best_on_supports(lambda e, x: np.logaddexp(0, -y * e).sum() + x @ x, 2),
    ),
    (
        "var x[n]\nminimize sum(exp(A * x)) - counts' * A * x",
        lambda: best_on_supports(lambda e, x: np.exp(e).sum() - counts @ e, 2),
    ),
    (
        "var x[n]\nminimize sum(abs(A * x - y).^2.7)",
        lambda: best_on_supports(lambda e, x: (np.abs(e - y) ** 2.7).sum(), 2),
    ),
    # Here an entry of zero leaves its cone no interior.
    ("var x[n]\nminimize -sum(entropy(x)) - c' * x\nsubject to sum(x) == 1", lambda: -np.logaddexp(2, 3)),
    ("var x[n]\nminimize -c' * sqrt(x)\nsubject to sum(x) == 1", lambda: -np.hypot(2, 3)),
    ("var x[n]\nminimize -c' * x.^0.25\nsubject to sum(x) == 1", lambda: -np.linalg.norm([2, 3], 4 / 3)),
]


@pytest.mark.parametrize(("text", "optimum"), SPARSE)
def test_with_card_against_enumeration(text, optimum):
    built, value = model(text + ("\n" if "subject" in text else "\nsubject to ") + "card(x) <= 2"), optimum()
    result = built.solve()
    assert (result.status, result.objective) == ("optimal", approx(value, rel=1e-6))
    rows = [row for row in built.compare(list(RECIPES)) if isinstance(row, spdsl.Result)]
    for row in [result, *rows, built.solve("lp"), built.solve("socp")]:
        assert (row.bound is None or row.bound <= value + 1e-9 * abs(value)) and built.verify(row).ok


@pytest.mark.parametrize(
    "text",
    [
        "subject to sum(exp(x)) <= 1\n sum(x) >= 0",
        "subject to exp(x[1]) <= 0",
        "maximize log(x[1])\nsubject to x[1] <= 0",
        "maximize sum(log(x))\nsubject to card(x) <= 1\n sum(x) <= 1",
        "minimize sum(x.^-1)\nsubject to card(x) <= 1\n 0 <= x <= 1",
        "subject to sum(x.^0.3) >= 3\n sum(x) <= 2",
    ],
)
def test_infeasible(text):
    result = model(f"var x[2]\n{text}").solve()
    assert (result.status, result.certified) == ("infeasible", True)


def test_an_exponential_that_underflows_is_not_taken_for_zero():
    result = model("var x[2]\nminimize sum(exp(x)) + card(x + 850)\nsubject to -900 <= x <= -860").solve()
    assert (result.status, result.objective) == ("optimal", 2)


def test_a_local_method_takes_these_cones():
    """On the circle of radius 3, by a fine grid."""
    result = model(
        "var x[2]\nminimize sum(logistic(A[:, 1..2] * x)) + sum(abs(x - 1).^3)\nsubject to x' * x == 9"
    ).solve("shor")
    circle = 3 * np.array([np.cos(angles := np.linspace(0, 2 * np.pi, 20_000)), np.sin(angles)])
    best = (np.logaddexp(0, A[:, :2] @ circle).sum(axis=0) + (np.abs(circle - 1) ** 3).sum(axis=0)).min()
    assert result.objective == approx(best, rel=1e-5)


def test_many_power_cones_do_not_stall_the_solver():
    data = np.random.default_rng(0).standard_t(2, 500)
    result = spdsl.parse("param b[m]\nvar x\nminimize sum((x - b).^4)", {"b": data}).solve()
    roots = np.roots([len(data), -3 * data.sum(), 3 * data @ data, -(data**3).sum()])
    assert (result.status, result["x"]) == ("optimal", approx(roots[np.abs(roots.imag).argmin()].real, rel=1e-3))


def test_a_residual_of_many_terms_is_seen_to_cancel():
    """Added up in plain arithmetic, these multipliers miss the cost by hundreds of roundings."""
    out, count = Builder(), 30_000
    x = Affine.of(out.variables(1))
    out.nonneg(x[np.zeros(count, int)] - 1.0, "")
    found = DualPoint(np.full(count, 0.1)).bound(out.build(x * (0.1 * count)))
    assert found.value == approx(0.1 * count, rel=1e-12)


def test_a_conflict_names_the_objectives_domain():
    result = model("var x\nmaximize log(x)\nsubject to\n low: x <= -1\n idle: x >= -5").solve()
    assert result.notes == ["these cannot hold together: low; the objective's domain"]


def test_an_optimum_on_the_edge_of_a_domain():
    """With x = (0, 0.3), the second base is zero: a solver's point misses it by a little, on either side."""
    objective = "sum(([1, 0; 1, -2.3; 0, 1] * x + [1; 0.69; 1]).^1.5) - [0.1, 9] * x"
    result = model(f"var x[2]\nminimize {objective}\nsubject to card(x) <= 1").solve()
    assert (result.status, result.objective) == ("optimal", approx(1 + 1.3**1.5 - 2.7))


def test_unknowns_are_not_measured_from_a_pole():
    result = model(
        "var x[3]\nminimize trace(inv(2 * eye(2) + [x[1], x[2]; x[2], 1e-4 * x[3]])) + x[1]\nsubject to -3 <= x <= 3"
    ).solve()
    assert (result.status, result.objective) == ("optimal", approx(1 / 2.0003))


def test_data_with_a_row_of_zeros():
    assert model("var x[2]\nminimize ||[0, 0; 1, 2; 3, 1] * x - 1||_1").solve().objective == approx(1)
