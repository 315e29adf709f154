"""Models that lead solvers to a false answer. Each gets the right one, or an honest gap."""

import numpy as np
import pytest
from pytest import approx

import spdsl

# The optimum, and whether it must be proven. None stands for an infeasible model.
KNOWN = {
    "bound_nearly_dependent": (0.0, False),
    "bound_nearly_parallel": (0.0, False),
    "bound_slightly_concave": (-9.0, False),
    "bound_unbounded_as_optimal": (-np.inf, False),
    "bound_unstable_system": (1.0, False),
    "gap_expanded_square": (1.0, True),
    "gap_large_offset": (0.0, True),
    "gap_powers_of_years": (0.015559, False),
    "point_contradiction": (None, True),
    "point_dual_infeasible": (None, True),
    "point_false_unbounded": (None, False),
    "point_interpolation": (5.0, False),
    "point_knapsack": (1.0, True),
    "point_set_member": (0.51, True),
    "point_sum_in_set": (0.16, True),
    "stall_near_exact_fit": (4.19057e-11, True),
}


@pytest.fixture
def hard(data_folder):
    return lambda name: spdsl.load(data_folder.parent / "faults" / "answers" / f"{name}.spd")


@pytest.mark.parametrize("name", KNOWN)
def test_the_answer_is_right_or_leaves_a_gap(hard, name):
    (optimum, must_prove), model = KNOWN[name], hard(name)
    result = model.solve(effort=0.5)
    if optimum is None:
        assert result.status in ("infeasible", "infeasible" if must_prove else "unknown")
    elif optimum == -np.inf:
        assert result.status in ("unbounded", "feasible") and result.bound is None
    else:
        sign, digits = 1 if result.sense == "minimize" else -1, 1e-4 * abs(optimum) + 1e-20
        assert result.status in (("optimal",) if must_prove else ("optimal", "feasible", "unknown"))
        assert result.bound is None or sign * (result.bound - optimum) <= digits
        assert result.objective is None or sign * (result.objective - optimum) >= -digits
        assert result.status != "optimal" or result.objective == approx(optimum, rel=2e-4, abs=1e-12)
    assert model.verify(result).proves == result.status


def test_a_square_written_as_an_inner_product(hard):
    result = hard("gap_inner_product").solve(effort=1)
    assert result.objective <= 598.88 and result.gap == approx(1 - result.bound / result.objective)


def test_a_certified_bound_that_rounds_up_to_the_optimum_stays_certified():
    text = """param y[n]\nvar x[n]\nvar z[n] binary\nminimize card(pos(abs(x - y) - 0.5)) + card(diff(x)) + 7
        subject to z == 0 => x == 0\nz == 1 => x >= 1\nx[1..2] in 0..4"""
    model = spdsl.parse(text, {"y": [2.1837627388437273, 0.2849461561440175, 0.28360602737163976]})
    report = model.verify(result := model.solve())
    assert (result.objective, report.failures, report.proves) == (8, [], "optimal")
