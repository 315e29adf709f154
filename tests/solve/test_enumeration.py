"""Every recipe, and the search with and without its heuristics, against enumeration.

Set SPDSL_TEST_MODELS to run more than the seeded few.
"""

import os

import numpy as np
import pytest
import random_logic
import random_models
import random_ratios
import random_side_constraints

import spdsl
from spdsl.relaxations.table import RECIPES
from spdsl.solve import strategy
from spdsl.solve.options import Options

DRAWS = [
    pytest.param(families, seed, id=f"{families.__name__}-{seed}")
    for families, few in ((random_models, 66), (random_logic, 36), (random_ratios, 30), (random_side_constraints, 24))
    for seed in range(int(os.environ.get("SPDSL_TEST_MODELS", few)))
]
DRAWS.append(pytest.param(random_logic, 224, id="checker_finds_a_higher_bound_that_is_not_certified"))


def check(result, known):
    if known.optimum is None:
        assert result.status in ("infeasible", "unknown")
        return
    if known.optimum == -np.inf:
        assert result.status in ("unbounded", "feasible", "unknown") and result.bound is None
        return
    sign = 1 if result.sense == "minimize" else -1
    slack = 2e-6 * abs(known.optimum) + 1e-8
    assert result.status in ("optimal", "feasible", "unknown")
    if result.bound is not None:
        assert sign * (result.bound - known.optimum) <= slack
    if result.relaxation_bound is not None:
        assert sign * (result.relaxation_bound - known.optimum) <= slack
    if result.objective is not None:
        assert known.feasible(*(result.variables[name] for name in known.names))
        assert sign * (result.objective - known.optimum) >= -slack
    if result.status == "optimal":
        assert result.objective == pytest.approx(known.optimum, rel=1.01e-4, abs=1e-7)


@pytest.mark.parametrize(("families", "seed"), DRAWS)
def test_every_recipe_is_valid(families, seed):
    known = families.case(seed)
    model = spdsl.parse(known.text, known.data)
    rows = [row for row in model.compare(list(RECIPES)) if isinstance(row, spdsl.Result)]
    assert rows
    for row in rows:
        check(row, known)
        assert known.optimum in (None, -np.inf) or row.objective is not None, row.relaxation
        assert model.verify(row).ok, row.relaxation


@pytest.mark.parametrize("heuristics", [True, False], ids=["heuristics", "search_alone"])
@pytest.mark.parametrize(("families", "seed"), DRAWS)
def test_search_proves_the_optimum(families, seed, heuristics):
    known = families.case(seed)
    model = spdsl.parse(known.text, known.data)
    result = model._result(strategy.solve(model.problem, Options(heuristics=heuristics, time_limit=20)))
    check(result, known)
    if known.provable:
        assert result.status == {None: "infeasible", -np.inf: "unbounded"}.get(known.optimum, "optimal")
    assert not np.isnan(result.gap or 0)
    report = model.verify(result)
    assert (report.failures, report.not_checked, report.proves) == ([], [], result.status)
