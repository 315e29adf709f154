"""Change points, against enumeration and against the recursion with no pruning."""

import os

import numpy as np
import pytest
from random_chains import case, root_weights, signal
from searching import assert_proves, assert_solves, started, tree_of

import spdsl
from spdsl.structures.chain.plugin import ChangePoints

SEEDS = range(int(os.environ.get("SPDSL_TEST_MODELS", "60")))
SHARED = """param Y[n, m]\nparam R[n, m]\nparam k\nparam rho\nvar X[n, m]
    minimize ||R .* (X - Y)||_F^2 + rho * card_rows(diff(X))\nsubject to card_rows(diff(X)) <= k"""
PLAIN = "param y[n]\nparam k\nvar x[n]\nminimize ||x - y||_2^2\nsubject to card(diff(x)) <= k"


def unpruned(values, weights, budget, penalty=0.0):
    """The textbook recursion. Each segment is measured from its own last value."""
    values, weights = values.reshape(len(values), -1), weights.reshape(len(values), -1)
    least = np.zeros((budget + 1, len(values) + 1))
    for end in range(1, len(values) + 1):
        back, mass = values[:end][::-1] - values[end - 1], weights[:end][::-1]
        means = np.cumsum(mass * back, axis=0) / np.maximum(np.cumsum(mass, axis=0), 1e-300)
        costs = (np.cumsum(mass * back**2, axis=0) - np.cumsum(mass, axis=0) * means**2).sum(axis=1)[::-1]
        least[:, end] = costs[0]
        least[1:, end] = np.minimum(costs[0], (least[:-1, :end] + penalty + costs).min(axis=1))
    return least[-1, -1]


@pytest.mark.parametrize("seed", SEEDS)
def test_small_models_in_any_spelling(seed):
    known = case(seed)
    model = spdsl.parse(known.text, known.data)
    assert_proves(model, "change_points/table", known.optimum)
    for heuristics in (True, False):
        assert_solves(model, known.optimum, heuristics)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_pruning_loses_nothing(seed):
    random = np.random.default_rng(seed)
    shape = 200, int(random.choice([1, 1, 2, 5]))
    values, roots = signal(random, shape), root_weights(random, shape)
    values = np.diff(values, axis=0, prepend=0) if random.random() < 0.5 else values
    budget, penalty = int(random.choice([2, 9, 45, 199])), float(random.choice([0.1, 3]) * values.var())
    penalty *= budget == 199 or random.random() < 0.3
    model = spdsl.parse(SHARED, {"Y": values, "R": roots, "k": budget, "rho": penalty})
    assert_proves(model, "change_points/table", unpruned(values, roots**2, budget, penalty))


@pytest.mark.parametrize("where", ["all", "half", "all but a zero"])
@pytest.mark.parametrize(
    "spelling",
    [
        "var x[n]\nminimize ||r .* (x - y)||_2^2\nsubject to card(diff(x)) <= 7",
        "var x[n]\nminimize (x - y)' * diag(r .* r) * (x - y)\nsubject to card(diff(x)) <= 7",
        "var s[n]\nminimize ||r .* (cumsum(s) - y)||_2^2\nsubject to card(s[2..n]) <= 7",
    ],
    ids=["differences", "form", "totals"],
)
def test_an_offset_does_not_cost_the_proof(spelling, where):
    random, times = np.random.default_rng(0), np.arange(300)
    values, roots = np.repeat(random.normal(size=6), 50) + random.normal(size=300), random.uniform(0.5, 2, 300)
    values = np.where({"all": times < 0, "half": times < 140}.get(where, times == 70), 0.0, values + 1e9)
    model = spdsl.parse(f"param y[n]\nparam r[n]\n{spelling}", {"y": values, "r": roots})
    assert_solves(model, unpruned(values, roots**2, 7))


def test_a_search_that_is_cut_into_steps_gives_the_same(monkeypatch):
    monkeypatch.setattr("spdsl.structures.chain.plugin.STEP_EFFORT", 0.0)
    monkeypatch.setattr("spdsl.structures.chain.plugin.OPENING_SHARE", 0.1)
    values = np.arange(200.0) ** 1.5
    assert_solves(spdsl.parse(PLAIN, {"y": values, "k": 4}), unpruned(values, np.ones(200), 4))


def test_no_forged_lifetime_raises_the_bound():
    random = np.random.default_rng(0)
    values, roots = signal(random, (30, 2)), root_weights(random, (30, 2))
    run = started(spdsl.parse(SHARED, {"Y": values, "R": roots, "k": 3, "rho": 0}))
    (tree := tree_of(run, "change_points/table")).step()
    form, lifetimes = run.state.form, tree.root.certificate["lifetimes"]
    checker, refused = run.plugins.matches.of(ChangePoints).checker("table", {}), 0
    for cell in np.ndindex(lifetimes.shape):
        for lifetime in (0, 1, 2, 4):
            (forged := lifetimes.copy())[cell] = lifetime
            try:
                checked = checker((form.lower, form.upper), {"lifetimes": forged, "multiplier": None})
                assert checked.bound.value == pytest.approx(tree.bound.value, rel=1e-12)
            except ValueError:
                refused += 1
    assert refused > 20


@pytest.mark.parametrize(
    "counted", ["diff(x, 2)", "[diff(x); x[1] - x[n]]", "x[2..n] - x[1]", "x", "x[2..n] + x[1..n - 1]"]
)
def test_what_is_no_chain_is_declined(counted):
    text = f"param y[n]\nvar x[n]\nminimize ||x - y||_2^2\nsubject to card({counted}) <= 2"
    assert tree_of(started(spdsl.parse(text, {"y": np.sin(np.arange(10))})), "change_points/table") is None


def test_the_published_series(data_folder):
    def series(name):
        return np.loadtxt(data_folder / "changepoints" / f"{name}.csv", skiprows=1)

    assert_solves(spdsl.parse(PLAIN, {"y": series("hc1")[:5000], "k": 20}), 112801789.246)
    for values in map(series, ("gbm29", "gbm31")):
        assert_solves(spdsl.parse(PLAIN, {"y": values, "k": 10}), unpruned(values, np.ones(len(values)), 10))
