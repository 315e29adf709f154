"""Spellings from the literature reach the answer of the plain one, in as little effort."""

from itertools import combinations

import numpy as np
import pytest
from pytest import approx

import spdsl

random = np.random.default_rng(5)
A = random.normal(size=(40, 12))
y = A[:, [1, 4, 9]] @ [2, -1, 1.5] + random.normal(size=40)


def solved(text, effort=0.5):
    model = spdsl.parse("param A[m, n]\nparam y[m]\n" + text, {"A": A, "y": y})
    result = model.solve(effort=effort)
    assert model.verify(result).ok
    return result


@pytest.mark.parametrize(
    "text",
    [
        "var x[n]\nvar z[n] binary\nLOSS\nx .* (1 - z) == 0\nsum(z) <= 3",
        "var x[n]\nvar z[n] binary\nLOSS\n0 == z[j] * x[j] for j in 1..n\nsum(z) >= n - 3",
        "var x[n]\nvar z[n] binary\nLOSS\n-2 * (z - 1) .* x == 0\nsum(z) <= 3",
    ],
)
def test_a_product_that_is_zero_switches_an_entry_off(text):
    best = min(np.linalg.lstsq(A[:, each], y)[1][0] for each in combinations(range(12), 3))
    result = solved(text.replace("LOSS", "minimize ||A * x - y||_2^2\nsubject to"))
    assert result.status == "optimal" and result.objective == approx(best)


@pytest.mark.parametrize(
    ("attribute", "rule", "best"),
    [("nonneg", "p' * q == 0", 5), ("nonneg", "p' * q <= 0", 5), ("nonneg", "p' * q >= 0", 8), ("", "p .* q <= 0", 5)],
)
def test_only_products_that_must_each_vanish_are_logic(attribute, rule, best):
    text = f"var p[2], q[2] {attribute}\nmaximize sum(p + q)\nsubject to -1 <= p <= [1; 3]\n-1 <= q <= 2\n{rule}"
    assert solved(text).objective == approx(best, abs=1e-5)


def test_products_of_either_sign_may_cancel():
    text = "var p[2], q[2]\nmaximize p[1] + q[1] + p[2] - q[2]\nsubject to -1 <= p <= 1\n-1 <= q <= 1\np' * q == 0"
    assert solved(text).objective == approx(4, abs=1e-5)


@pytest.mark.parametrize("loss", ["sum(pos(e).^2) * 4", "sum_squares(2 * neg(-e))", "4 * ||max(e, 0)||_2^2"])
def test_a_squared_hinge_is_a_loss_of_the_engine(loss):
    head, rest = "var x[n]\nlet e = 1 - y .* (A * x)\n", " + x' * x\nsubject to card(x) <= 3"
    with_slacks = solved(f"{head}var s[m]\nminimize 4 * s' * s{rest}\ns >= e")
    result = solved(f"{head}minimize {loss}{rest}")
    assert (result.status, result.solver) == ("optimal", "native")
    assert result.objective == approx(with_slacks.objective, rel=1e-4)


@pytest.mark.parametrize(
    "rules",
    [
        "w == 0 or 0.05 <= w <= 0.3 or -0.2 <= w <= -0.05\ncard(w) <= 8",
        "w >= 0\ncard(w, sector) <= 5\ncard(w) <= 12\nG * w == 0 or G * w >= 0.15",
        "w >= 0\ncard(w) <= 14\ncard(w - held) <= 8",
    ],
)
def test_a_portfolio_whose_rules_pull_apart_soon_has_a_point(rules):
    factors, sector = np.random.default_rng(1).normal(size=(48, 3)), np.arange(48) % 8
    data = {"S": factors @ factors.T + 2 * np.eye(48), "G": 1.0 * (sector == np.arange(8)[:, None])}
    data |= {"sector": sector, "held": (np.arange(48) < 16) / 16}
    head = "param S[n, n]\nparam G[s, n]\nparam sector[n]\nparam held[n]\nvar w[n]\n"
    model = spdsl.parse(f"{head}minimize w' * S * w\nsubject to sum(w) == 1\n{rules}", data)
    assert model.solve(effort=0.4).status in ("feasible", "optimal")
