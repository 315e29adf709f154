"""Each pass of presolve, by what it leaves in the normal form."""

import numpy as np
import pytest
from pytest import approx
from searching import assert_solves

import spdsl
from spdsl.passes import slack
from spdsl.passes.box import derived_box

random = np.random.default_rng(2)
DATA = {"A": random.normal(size=(9, 4)), "y": random.normal(size=9)}
HEAD = "param A[m, n]\nparam y[m]\nvar x[n], c\n"


def presolved(text, **data):
    return spdsl.parse(HEAD + text, DATA | data).problem.prepared("presolved")


@pytest.mark.parametrize("rule", ["r == A * x + c - y", "2 * r + 2 * y == 2 * (A * x + c)"])
def test_a_defined_unknown_is_written_out(rule):
    form = presolved(f"var r[m]\nminimize r' * r\nsubject to card(x) <= 2\n{rule}")
    point = form.point_with(np.arange(5), np.array([1.0, 0, -2, 0, 0.5]))
    values = form.variables_at(point)
    assert len(form.equalities) == 0 and values["r"] == approx(DATA["A"] @ values["x"] + values["c"] - DATA["y"])
    assert form.report.to_model(form.objective.at(point)) == approx(values["r"] @ values["r"])
    assert form.point_of(values) == approx(point)


@pytest.mark.parametrize("extra", ["r >= 0", "card(r) <= 8", "sum(r) == 0"])
def test_an_unknown_with_more_to_it_than_a_definition_stays(extra):
    assert not len(presolved(f"var r[m]\nminimize r' * r + card(x)\nsubject to r == A * x + c - y\n{extra}").defined)


@pytest.mark.parametrize(
    "rest",
    [
        "minimize ||A * x + c - y||_1 + card(x)",
        "var t[m]\nminimize sum(t) + card(x)\nsubject to -t <= A * x + c - y <= t",
        "var p[m] nonneg\nvar q[m] nonneg\nminimize sum(p + q) + card(x)\nsubject to A * x + c + p - q == y",
    ],
)
def test_an_intercept_takes_up_the_offsets(rest):
    form = presolved(rest, A=DATA["A"] + 1e8, y=DATA["y"] - 1e9)
    for rows in (form.equalities, form.inequalities, *(each.argument for each in form.epigraphs)):
        assert np.abs(np.append(rows.vals, rows.const)).max(initial=0) < 1e3
    assert np.abs(form.lower[np.isfinite(form.lower)]).max() == 0


def test_a_big_m_becomes_a_link():
    form = presolved("var z[n] binary\nminimize ||A * x - y||_2^2 + c^2\nsubject to -7 * z <= x <= 7 * z\nsum(z) <= 2")
    assert sorted(zip(form.links.variable, form.links.indicator, strict=True)) == [(at, at + 5) for at in range(4)]


def test_what_cannot_bind_is_dropped():
    form = presolved("minimize ||A * x + c - y||_2^2\nsubject to 0 <= x <= 1\nsum(x) <= 9\ncard(x) <= 2\ncard(x) <= 3")
    assert form.inequalities.const.tolist() == [-2]


def test_only_a_distant_limit_is_set_aside():
    form = presolved("minimize ||A * x + c - y||_2^2 + card(x)\nsubject to ||x||_1 <= 0.1\n||x||_2 <= 1000")
    left = slack.without(form, slack.out_of_reach(form))
    assert (len(left.quadratics), len(left.epigraphs)) == (0, 1)


def test_a_known_point_bounds_the_unknowns():
    """An ellipsoid's extent along each axis has a closed form."""
    form, design = presolved("minimize ||A * x + c - y||_2^2"), np.column_stack([DATA["A"], np.ones(9)])
    centre, (least,), *_ = np.linalg.lstsq(design, DATA["y"])
    reach = np.sqrt(2 * np.diag(np.linalg.inv(design.T @ design)))
    lower, upper = derived_box(form, form.report.from_model(least + 2))
    assert lower == approx(centre - reach, rel=1e-5) and upper == approx(centre + reach, rel=1e-5)
    assert (lower <= centre - reach).all() and (upper >= centre + reach).all()


def test_an_entry_whose_two_values_are_not_zero_always_counts():
    text = "var x[2]\nminimize ||x - [0.5; 0]||_2^2 + card(x)\nsubject to x in {-1, 1}"
    assert_solves(spdsl.parse(text), 3.25)
    assert_solves(spdsl.parse(text + "\ncard(x) <= 1"), None)
