"""Past a stated limit the refusal comes before the work; below it nothing recurses on a sum's length."""

import numpy as np
import pytest

import spdsl
from spdsl.base import limits


@pytest.fixture(autouse=True)
def four_gigabytes(monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 4e9)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("var x[10^9]", "GB"),
        ("var x\nsubject to x >= i for i in 1..10^12", "GB"),
        ("var x\nminimize sum(x for i in 1..10^5, j in 1..10^5)", "GB"),
        ("var x\nminimize x + sum(ones(10^6, 10^6))", "GB"),
        ("var x[10^5]\nsubject to x * x' == 0", "GB"),
        ("var x\nminimize " + "(" * 10_000 + "x" + ")" * 10_000, "200 deep"),
        ("var x\nminimize " + "-" * 10_000 + "x", "200 deep"),
        ("var x\nminimize x" + "'" * 10_000, "200 deep"),
        ("var x\n" + "# padding\n" * 1_100_000, "10 MB"),
    ],
    ids=range(9),
)
def test_refusals(text, words):
    with pytest.raises(spdsl.ModelError, match=words):
        spdsl.parse(text)


def test_a_relaxation_that_would_not_fit_is_refused_with_a_cheaper_way():
    text = "param A[m, n]\nvar x[n]\nmaximize x' * cov(A) * x\nsubject to x' * x == 1\ncard(x) <= 10"
    model = spdsl.parse(text, {"A": np.random.default_rng(0).normal(size=(20, 2000))})
    with pytest.raises(spdsl.ModelError, match=r"(?s)GB.*cheaper"):
        model.solve("strong")
    assert "declined" in model.compare("strong")[0].to_dict()


def test_nesting_at_the_limit():
    assert (
        spdsl.parse("var x\nminimize " + "(1 + 1 * -" * 199 + "x" + ")" * 199 + "\nsubject to 0 <= x <= 1")
        .solve()
        .objective
        == 0
    )


def test_long_sums_products_and_chains_of_let():
    count = 5000
    sums = spdsl.parse(
        f"var x[{count}]\nminimize " + " + ".join(f"{at} * x[{at}]^2 - x[{at}]" for at in range(1, count + 1))
    )
    form = sums.problem.form
    assert form.report.to_model(form.objective.at(np.ones(count))) == pytest.approx(count * (count - 1) / 2)
    chain = "".join(f"let a{at} = (a{at - 1} + a{at - 1}) / 2 + 1\n" for at in range(1, 2001))
    assert spdsl.parse(f"var a0 nonneg\n{chain}minimize a2000" + " * 1" * 3000).solve().objective == pytest.approx(2000)
