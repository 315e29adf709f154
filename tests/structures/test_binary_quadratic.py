"""Quadratics in two-valued unknowns, against enumeration and published cuts."""

import os

import numpy as np
import pytest
from random_binary import case
from searching import assert_proves, assert_solves, started, tree_of

import spdsl
from spdsl.structures.binary_quadratic.plugin import BinaryQuadratic

SEEDS = range(int(os.environ.get("SPDSL_TEST_MODELS", "40")))
CUTS = "binary_quadratic/cuts"
MAX_CUT = "param W[n, n]\nvar x[n]\nmaximize (sum(W) - x' * W * x) / 4\nsubject to x in {-1, 1}"


def graph(folder, name):
    edges = np.loadtxt(folder / "maxcut" / f"{name}.csv", delimiter=",", skiprows=1, dtype=int)
    weights = np.zeros((edges[:, :2].max(),) * 2)
    weights[edges[:, 0] - 1, edges[:, 1] - 1] = edges[:, 2]
    return spdsl.parse(MAX_CUT, {"W": weights + weights.T})


@pytest.mark.parametrize("seed", SEEDS)
def test_small_models_in_any_spelling(seed):
    known = case(seed)
    model = spdsl.parse(known.text, known.data)
    assert tree_of(started(model), CUTS) or known.optimum is None
    for heuristics in (True, False):
        assert_solves(model, known.optimum, heuristics)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_no_bound_on_the_way_is_past_the_optimum(seed):
    weights = np.triu(np.random.default_rng(seed).normal(size=(18, 18)), 1)
    signs = 1 - 2 * ((np.arange(2**17)[:, None] >> np.arange(18)) & 1)
    best = (weights.sum() - ((signs @ weights) * signs).sum(axis=1)).max() / 4
    assert_proves(spdsl.parse(MAX_CUT, {"W": weights}), CUTS, best)


def test_fixed_terms_that_cancel_to_rounding_leave_a_model_feasible():
    text = "var x[4] binary\nmaximize x[1] * x[2] + x[3] * x[4]\nsubject to x[1] == 1\nx[2] == 1\n"
    assert_solves(spdsl.parse(text + "0.1 * x[1] + 0.2 * x[2] + x[3] <= 0.3"), 1)


def test_no_forged_dual_point_passes_the_optimum():
    random = np.random.default_rng(0)
    weights = 1 - np.eye(15)  # its largest cut is 7 x 8
    run = started(spdsl.parse(MAX_CUT, {"W": weights}))
    form, checker = run.state.form, run.plugins.matches.of(BinaryQuadratic).checker("cuts", {})
    for _ in range(300):
        count, size = random.integers(1, 4), random.choice([2, 3, 4, 14, 15])
        saved = {
            "kind": "dual",
            "unit": random.choice([1, -1]) * abs(1 / form.report.scale) / 4,
            "shifts": np.full(16, random.normal()),
            "factors": np.zeros(0),
            "members": random.integers(16, size=(count, size)),
            "signs": random.choice([-2, -1, 0, 1, 1, 1], size=(count, size)),
            "multipliers": random.normal(size=count),
        }
        assert form.report.to_model(checker((form.lower, form.upper), saved).bound.value) >= 56


def test_triangles_close_what_shor_leaves_on_a_cycle():
    ring = np.roll(np.eye(11), 1, axis=0)
    model = spdsl.parse(MAX_CUT, {"W": ring + ring.T})
    shor, strong = (model.solve(relax=name) for name in ("shor", "strong"))
    assert shor.relaxation_bound == pytest.approx(11 / 2 * (1 + np.cos(np.pi / 11)), rel=1e-5)
    assert strong.relaxation_bound == pytest.approx(10, rel=1e-5)
    assert model.verify(strong).ok


@pytest.mark.parametrize(("name", "optimum"), [("g05_60_0", 536), ("pm1s_80_0", 79)])
def test_published_cuts(data_folder, name, optimum):
    assert_solves(graph(data_folder, name), optimum)
