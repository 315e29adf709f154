"""A logistic or Poisson loss whose least value is never reached."""

import numpy as np
import pytest
from pytest import approx

import spdsl

random = np.random.default_rng(0)
A = random.normal(size=(40, 6))
SEPARABLE, NOISE = np.sign(A[:, 0] - A[:, 2]), np.append(np.ones(4), random.choice([-1.0, 1.0], 36))
RARE = np.column_stack([A[:, :5], np.arange(40) < 4])  # its last column marks samples of one class alone
LOGISTIC = "param A[m, n]\nparam y[m]\nvar x[n], c\nminimize sum(logistic(-y .* (A * x + c)))"
POISSON = "param A[m, n]\nparam y[m]\nvar x[n], c\nminimize sum(exp(A * x + c)) - y' * (A * x + c)"


def says_so(result):
    return any("not attained" in note for note in result.notes)


@pytest.mark.parametrize(("rest", "least"), [("\nsubject to card(x) <= 2", 0), (" + card(x)", 2), ("", 0)])
def test_separable_classes(rest, least):
    model = spdsl.parse(LOGISTIC + rest, {"A": A, "y": SEPARABLE})
    result = model.solve(effort=3)
    assert says_so(result) and result.objective == approx(least) and result.bound == approx(least, rel=1e-4)


@pytest.mark.parametrize(("text", "y"), [(LOGISTIC, NOISE), (POISSON, np.append(np.zeros(4), random.poisson(3, 36)))])
def test_a_few_samples_that_one_column_sets_apart(text, y):
    assert says_so(spdsl.parse(text, {"A": RARE, "y": y}).solve())


@pytest.mark.parametrize("rest", [" + 1e-4 * ||x||_2^2", "\nsubject to -30 <= x <= 30", "\nsubject to ||x||_1 <= 60"])
def test_a_ridge_or_a_limit_gives_it_a_least_value(rest):
    result = spdsl.parse(LOGISTIC + rest, {"A": A, "y": SEPARABLE}).solve()
    assert result.status == "optimal" and result.objective > 0 and not says_so(result)
