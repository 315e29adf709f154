"""The searches for ratios and for shared components, each alone, and the spellings that must reach them."""

import itertools

import numpy as np
import pytest
from scipy.linalg import eigh
from searching import assert_proves, assert_solves

import spdsl

RATIO = """param S[n, n]\nparam W[n, n]\nparam k\nvar x[n]
    maximize x' * S * x\nsubject to x' * W * x == 1\ncard(x) <= k"""
CCA = """param X[m, p]\nparam Y[m, q]\nparam k\nvar u[p], v[q]
    maximize u' * X' * Y * v\nsubject to ||X * u||_2 <= 1\n||Y * v||_2 <= 1\ncard(u) <= k\ncard(v) <= 2"""
SHARED = """param S[n, n]\nparam k\nparam r\nvar U[n, r]
    maximize trace(U' * S * U)\nsubject to U' * U == eye(r)\ncard_rows(U) <= k"""


def subsets(size, count):
    return map(list, itertools.combinations(range(size), count))


def samples(random, rows, size):
    return random.normal(size=(rows, size)) + random.choice([0, 3]) * random.normal(size=(rows, 1))


@pytest.fixture(autouse=True)
def no_swaps(monkeypatch):
    """A good point hides a wrong prune."""
    monkeypatch.setattr("spdsl.structures.eigen.ratio_points.swaps", lambda problem, found, deadline: found)


@pytest.fixture(params=[False, True], ids=["whole", "in_parts"])
def slices(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("spdsl.structures.eigen.exact.SLICE", 1e-6)
        monkeypatch.setattr("spdsl.structures.eigen.exact.HAND_BACK_AFTER", 0.0)


@pytest.mark.parametrize("seed", range(10))
def test_the_ratio_search_alone(seed, slices):
    random = np.random.default_rng(seed)
    between, within = (
        each.T @ each for each in (samples(random, random.choice([1, 3, 20]), 12), samples(random, 25, 12))
    )
    budget = int(random.integers(3, 7))
    optimum = max(eigh(between[s][:, s], within[s][:, s], eigvals_only=True)[-1] for s in subsets(12, budget))
    assert_proves(spdsl.parse(RATIO, {"S": between, "W": within, "k": budget}), "ratio/pivots", optimum)


@pytest.mark.parametrize("seed", range(6))
def test_the_search_with_two_budgets_alone(seed, slices):
    random, budget = np.random.default_rng(seed), 2 + seed % 3
    left, right = np.split(samples(random, 30, 16), [9], axis=1)
    bases = [
        [np.linalg.qr(side[:, s])[0] for s in subsets(side.shape[1], count)]
        for side, count in ((left, budget), (right, 2))
    ]
    optimum = max(np.linalg.norm(one.T @ other, 2) for one, other in itertools.product(*bases))
    assert_proves(spdsl.parse(CCA, {"X": left, "Y": right, "k": budget}), "ratio/pivots", optimum)


@pytest.mark.parametrize("seed", range(10))
def test_the_search_for_shared_components_alone(seed):
    random = np.random.default_rng(seed)
    matrix = (np.cov if seed % 2 else np.corrcoef)(samples(random, random.choice([5, 30]), 13).T)
    matrix, count, budget = (
        matrix - (seed % 5 == 0) * np.eye(13),
        int(random.integers(2, 4)),
        int(random.integers(4, 8)),
    )
    optimum = max(np.linalg.eigvalsh(matrix[s][:, s])[-count:].sum() for s in subsets(13, budget))
    assert_proves(spdsl.parse(SHARED, {"S": matrix, "k": budget, "r": count}), "ratio/shared", optimum)


@pytest.mark.parametrize("seed", range(6))
def test_a_nonnegative_singular_pair(seed):
    """At the optimum, the pair is the leading one of its own support."""
    matrix, optimum = np.random.default_rng(seed).normal(size=(7, 6)) + 0.3, 0.0
    for height, width in itertools.product((1, 2, 3), (1, 2)):
        for rows, columns in itertools.product(subsets(7, height), subsets(6, width)):
            left, values, right = np.linalg.svd(matrix[rows][:, columns])
            if abs(np.sign(np.append(left[:, 0], right[0])).sum()) == height + width:
                optimum = max(optimum, values[0])
    text = """param A[p, q]\nvar u[p], v[q] nonneg\nmaximize u' * A * v
        subject to ||u||_2 == 1\n||v||_2 == 1\ncard(u) <= 3\ncard(v) <= 2"""
    assert_solves(spdsl.parse(text, {"A": matrix}), optimum)


def test_components_in_a_factor_are_matched_in_any_order_of_their_unknowns():
    factor = np.random.default_rng(0).normal(size=(4, 6))
    text = "param A[m, n]\nvar U[n, 2]\nmaximize ||A * U||_F^2\nsubject to U' * U == eye(2)\ncard_rows(U) <= 3"
    optimum = max(np.square(np.linalg.svd(factor[:, s])[1][:2]).sum() for s in subsets(6, 3))
    assert_solves(spdsl.parse(text, {"A": factor}), optimum)


def test_a_ratio_with_no_limit_is_never_given_a_bound():
    """Two samples leave W singular on any three variables."""
    random = np.random.default_rng(0)
    within, between = (each.T @ each for each in (random.normal(size=(2, 6)), random.normal(size=(1, 6))))
    result = spdsl.parse(RATIO, {"S": between, "W": within, "k": 3}).solve(effort=0.3)
    assert result.bound is None and result.status in ("unbounded", "feasible")


@pytest.mark.parametrize(("name", "best_known"), [("fisher", 5.63844), ("cca", 0.959099)])
def test_field_models_are_proven(data_folder, name, best_known):
    model = spdsl.load(data_folder.parent / "field" / f"{name}.spd")
    result = model.solve()
    assert result.objective >= best_known * (1 - 1e-6) and model.verify(result).proves == "optimal"
