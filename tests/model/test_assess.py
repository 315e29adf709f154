"""What counts as a point, and what its objective is."""

import numpy as np
import pytest

import spdsl
from spdsl.model.assess import assess


def judged(text, **point):
    model = spdsl.parse(text).problem.model
    return assess(model, {name: np.array(value, float) for name, value in point.items()}, lambda: units(model))


def units(model):
    return dict.fromkeys(model.variables, np.array(1.0))


@pytest.mark.parametrize(
    "objective",
    [
        "(x - 1e8)^2",
        "x^2 - 2e8 * x + 1e16",
        "[x; 1]' * [1, -1e8; -1e8, 1e16] * [x; 1]",
        "x * x - 2 * 1e8 * x + [1e8; 0]' * [1e8; 0]",
    ],
)
def test_the_objective_has_the_same_digits_in_any_spelling(objective):
    assert judged(f"var x\nminimize {objective}", x=1e8 + 0.25).objective == 0.0625


@pytest.mark.parametrize(
    ("text", "point", "feasible"),
    [
        ("x[1] - x[2] >= 1", [1e15, 1e15], False),
        ("x[1] - x[2] <= 0", [1e9 + 1, 1e9], False),
        ("x[1] + x[2] <= 1e9", [1e9, 1], False),
        ("x[1] + x[2] <= 1", [0.5, 0.5 + 1e-8], True),
        ("x[1] + x[2] <= 1e-9", [1e-9, 1e-12], False),
        ("x in {0, 1}\n[5000001, 5000001] * x <= 1e7", [1, 1], False),
        ("x in {0, 1}\n[0.1, 0.2] * x <= 0.3", [1, 1], True),
        ("x[2] in {0, 1}\nx[1] <= 1e9 * x[2]", [1e-3, 0], False),
        ("x in {0, 1e6}", [1e6 + 1e-4, 0], False),
        ("x[1] + x[2] in {1e7, 0}", [1e14, 1e7 + 0.4 - 1e14], False),
        ("card(x[2] - x[1]) <= 0", [1e9, 1e9 + 1], False),
        ("card(x[2] - 3 * x[1]) <= 0", [0.1, 0.3], True),
        ("||x - [1e9; 1e9]||_2 <= 1", [1e9, 1e9 + 2], False),
    ],
)
def test_a_tolerance_comes_from_the_data_and_never_from_the_point(text, point, feasible):
    assert judged(f"var x[2]\nsubject to\n{text}", x=point).feasible == feasible


def test_only_an_objective_that_is_lost_in_rounding_has_an_allowance():
    text = "var x\nminimize (x - 1e9)^2"
    assert judged(text, x=1e9 + 1e-3).allowance == 0
    assert 0 < judged(text, x=np.nextafter(1e9, 2e9)).allowance < 1e-8
