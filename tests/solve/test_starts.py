"""A point to begin from."""

import json

import numpy as np
import pandas as pd
import pytest

import spdsl

TEXT = "param A[m, n]\nparam b[m]\nvar x[n], c\nminimize sum_squares(A * x + c - b)\nsubject to card(x) <= 2"
NO_WORK = 1e-9  # effort


@pytest.fixture(scope="module")
def model():
    random = np.random.default_rng(1)
    columns = pd.DataFrame(random.normal(size=(12, 6)), columns=list("pqrstu"))
    return spdsl.parse(TEXT, {"A": columns, "b": random.normal(size=12)})


def test_every_form_of_a_start_is_the_first_point(model, tmp_path):
    best = model.solve()
    best.save(tmp_path / "saved.json")
    by_label = pd.Series(best["x"], list("pqrstu"))[::-1]
    values = {"x": by_label[by_label != 0].to_dict(), "c": float(best["c"])}
    (tmp_path / "values.json").write_text(json.dumps(values))
    starts = best, best.to_dict(), best.variables, {**values, "x": by_label}, *tmp_path.iterdir()
    for start in starts:
        result = model.solve(start=start, effort=NO_WORK)
        assert (result["x"].tolist(), result.notes) == (best["x"].tolist(), [])
        assert model.verify(result).ok


def test_a_poor_start_does_not_hold_the_search(model):
    assert model.solve(start={"x": {"p": 100}}).objective == pytest.approx(model.solve().objective)


def test_a_start_that_is_not_feasible_is_repaired_on_its_largest_entries(model):
    result = model.solve(start={"x": [0.1, 5, 0.1, 0.1, -4, 0.1]}, effort=NO_WORK)
    assert result.support["x"] == ["q", "t"]
    assert result.notes == ["the start breaks the constraint card(x) <= 2, so it was repaired"]


def test_a_start_is_set_aside_where_nothing_is_feasible():
    result = spdsl.parse("var x[2]\nminimize card(x)\nsubject to x >= 1\nsum(x) <= 1").solve(start={"x": [1, 1]})
    assert result.status == "infeasible" and "set aside" in result.notes[0]


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"y": 1}, "no variable"),
        ({"x": [1, 2]}, "has size 2, but the model's has size 6"),
        ({"x": {"z": 1}}, "has an entry z"),
        ({"c": "one"}, "finite numbers"),
        ({"c": np.nan}, "finite numbers"),
        ([1, 2], "must be a result"),
        ("missing.json", "cannot read"),
    ],
)
def test_a_bad_start_is_refused(model, start, message):
    with pytest.raises(spdsl.DataError, match=message):
        model.solve(start=start)
