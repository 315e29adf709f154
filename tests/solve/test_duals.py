"""Duals against finite differences, and the values of `let`."""

import numpy as np
import pytest
from pytest import approx

import spdsl

NEAR = "||x - [1; 2; 3]||_2^2"
# An objective to minimise, and constraints. `d` is added to the right side of the one named c, and has its shape.
CASES = {
    "at most": (NEAR, "c: sum(x) <= 3 + d", ()),
    "at least": (NEAR, "c: sum(x) >= 9 + d", ()),
    "the constant on the left": (NEAR, "c: 3 >= 2 * sum(x) + d", ()),
    "an equation": ("||x||_1", "c: [1, 2, 4] * x == 3 + d", ()),
    "bounds": (NEAR, "c: x <= 1.5 + d", (3,)),
    "fixed unknowns": (NEAR, "c: x == [0; 5; 1] + d", (3,)),
    "the top of a range": (NEAR, "c: 1 + d <= sum(x) <= 3 + d", ()),
    "both ends of a range": (NEAR, "c: 2.5 + d >= x >= 1.5 + d", (3,)),
    "a loop": (NEAR, "c: x[i] - x[i + 1] >= -0.2 * i + d[i] for i in 1..2", (2,)),
    "a loop of many shapes": (NEAR, "c: sum(x[i..3]) <= 4.5 - 0.8 * i + d[i] for i in 1..3", (3,)),
    "a maximum": (NEAR, "c: max(x) <= 1.5 + d", ()),
    "absolute values": (NEAR, "c: abs(x) <= 1.5 + d", (3,)),
    "a norm": ("sum(x)", "c: ||x - 1||_2 <= 2 + d", ()),
    "a quadratic": ("sum(x)", "c: x' * [2, 1, 0; 1, 2, 0; 0, 0, 5] * x <= 7 + d", ()),
    "an exponential": (NEAR, "c: sum(exp(x)) <= 5 + d", ()),
    "a logarithm": (NEAR, "c: sum(log(x)) >= 4 + d", ()),
    "a power": (NEAR, "c: sum(x.^3) <= 4 + d\n x >= 0", ()),
    "the sign under a power": ("sum(x.^3) + sum(x)", "c: x >= 1 + d", (3,)),
    "an eigenvalue": (NEAR, "c: lambda_max([x[1], x[2]; x[2], x[3]]) <= 2 + d", ()),
    "an order": (NEAR, "c: [x[1], x[2]; x[2], x[3]] >> 2 * eye(2) + (d + d') / 2", (2, 2)),
    "an order the other way": (NEAR, "c: [x[1], x[2]; x[2], x[3]] << eye(2) + (d + d') / 2", (2, 2)),
    "a matrix": (NEAR, "c: [x'; 2 * x'] <= [0.5, 9, 9; 9, 1, 9] + d", (2, 3)),
    "a support": (NEAR, "c: sum(x) <= 3 + d\n card(x) <= 2", ()),
    "a norm on a support": ("||x - [1; 2; 3]||_2", "c: sum(x) <= 3 + d\n card(x) <= 2", ()),
    "a compound support": (NEAR, "c: x[3] <= 2.2 + d\n card(0.1 * x[1] - 0.3 * x[2]) + card(diff(x)) <= 2", ()),
    "a count of violations": (NEAR, "c: sum(x) <= 3.5 + d\n card(pos(x - 0.5)) <= 1 + 1", ()),
    "whole numbers": (NEAR, "c: sum(x) <= 3.3 + d\n x[1] in 0..4\n 2 * x[2] in {0.3, 1.7, 9}", ()),
    "a disjunction": (NEAR, "c: sum(x) <= 3 + d\n x == 0 or x >= 1.2", ()),
    "an offset": ("||x - 1e9||_2^2", "c: x[1] - x[2] >= 1 + d", ()),
    "small units": (f"1e-8 * {NEAR}", "c: 1e6 * sum(x) <= 3e6 + 1e6 * d", None),
}


@pytest.mark.parametrize("sense", ["minimize 5 * ({})", "maximize -2 * ({})"])
@pytest.mark.parametrize("case", CASES)
def test_a_dual_is_the_objectives_slope(case, sense):
    objective, constraints, shape = CASES[case]
    shape, unit = ((), 1e6) if shape is None else (shape, 1.0)
    text = f"param d{list(shape) or ''}\nvar x[3]\n{sense.format(objective)}\nsubject to\n {constraints}"
    model = spdsl.parse(text, {"d": np.zeros(shape)})
    dual, step = model.solve().duals["c"], 2e-3 * np.random.default_rng(0).uniform(0.5, 1.5, shape)
    above, below = (model.with_data(d=sign * step).solve(gap=1e-8).objective for sign in (1, -1))
    assert dual.shape == shape and above != approx(below, rel=1e-5, abs=0)
    assert unit * np.sum(dual * step) == approx((above - below) / 2, rel=2e-3, abs=0)


def test_a_constraint_with_room_to_spare_is_worth_exactly_nothing():
    duals = spdsl.parse(f"var x[3]\nminimize {NEAR}\nsubject to cap: x <= 2.5\n far: ||x||_2 <= 10").solve().duals
    assert duals["cap"].tolist() == [0, 0, approx(-1, rel=1e-4)] and duals["far"] == 0


def test_only_smooth_constraints_of_convex_models_have_duals(example):
    assert example("sparse_pca").solve().duals == example("second_component").solve(effort=0.05).duals == {}
    assert example("portfolio_lots").solve(effort=0.05).duals == {}
    text = f"var x[3]\nminimize {NEAR}\nsubject to few: card(x) <= 2\n c: x[3] <= 1"
    assert list(spdsl.parse(text).solve().duals) == ["c"]
    assert spdsl.parse(f"{text}\n x[3] >= 2").solve().duals == {}


def test_they_are_in_the_json_and_in_each_row_of_a_sweep(cli, problems):
    found = cli("solve", problems / "portfolio.spd", "--json").json
    # The variance is of degree two in the right sides.
    assert found["duals"]["invested"] + 0.07 * found["duals"]["earns"] == approx(2 * found["objective"], rel=1e-4)
    rows = spdsl.parse("param b = 0\nvar x\nlet y = b * x\nminimize x^2\nsubject to c: x >= b").sweep(b=[1, 3])
    assert [row["duals"]["c"] for row in rows.to_list()] == approx([2, 6], rel=1e-4)
    assert [row["y"] for row in rows] == approx([1, 9])


def test_a_let_has_a_value():
    text = "let c = [1; 2; 3]\nvar x[3]\nlet r = x - c\nlet used = card(x)\nlet P = x * c'\nminimize ||r||_2^2"
    result = spdsl.parse(f"{text}\nsubject to used <= 2").solve()
    assert result["r"] == approx([-1, 0, 0]) and result["used"].shape == () and result["used"] == 2
    result["c"][0] = 7  # a copy
    assert result["P"] == approx(np.outer([0, 2, 3], [1, 2, 3])) and list(result.variables) == ["x"]
    with pytest.raises(KeyError, match="did you mean used"):
        result["use"]
