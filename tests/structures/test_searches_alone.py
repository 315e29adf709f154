"""The structures' searches, each alone, on problems too large for the random models."""

import itertools
import os

import numpy as np
import pytest
from random_models import least_norm
from searching import assert_proves, assert_solves, proof_of, started, tree_of

import spdsl
from spdsl.proof.tree import TreeChecker

SUBSET = """param A[m, n]\nparam b[m]\nparam ridge\nparam rho\nparam k\nvar x[n]
    minimize ||A * x - b||_2^2 + ridge * sum_squares(x) + rho * card(x)\nsubject to card(x) <= k"""
PCA = """param S[n, n]\nparam rho\nparam k\nvar x[n]
    maximize x' * S * x - rho * card(x)\nsubject to ||x||_2 == 1\ncard(x) <= k"""


def supports(size, budget):
    return (np.array(list(itertools.combinations(range(size), count))) for count in range(1, budget + 1))


@pytest.fixture
def no_swaps(monkeypatch):
    """A good point hides a wrong prune, so the searches get no help in finding one."""
    monkeypatch.setattr("spdsl.structures.eigen.points.swaps", lambda problem, found, deadline: found)
    monkeypatch.setattr(
        "spdsl.structures.least_squares.relaxator.stepwise", lambda problem, support, deadline: problem.fit(support)
    )


@pytest.fixture(params=[False, True], ids=["whole", "in_parts"])
def slices(request, monkeypatch):
    """With short slices, a subtree solver hands parts back at once."""
    if request.param:
        monkeypatch.setattr("spdsl.structures.least_squares.relaxator.SLICE", 1e-9)
        monkeypatch.setattr("spdsl.structures.eigen.exact.SLICE", 1e-6)
        monkeypatch.setattr("spdsl.structures.eigen.exact.HAND_BACK_AFTER", 0.0)


@pytest.mark.parametrize("seed", range(40))
def test_the_pca_search_alone(seed, no_swaps, slices):
    random = np.random.default_rng(seed)
    factor = random.normal(size=(random.choice([3, 8, 30]), 13)) * random.uniform(random.choice([0.2, 1]), 1, 13)
    factor[:, 0] = factor[:, 1] if seed % 3 == 0 else factor[:, 0]
    matrix = factor.T @ factor / len(factor) - (seed % 5 == 0) * np.eye(13)
    budget, penalty = int(random.integers(2, 8)), random.choice([0, 0, 0.1, 0.3])
    optimum = max(
        np.linalg.eigvalsh(matrix[each[:, :, None], each[:, None]])[:, -1].max() - penalty * each.shape[1]
        for each in supports(13, budget)
    )
    assert_proves(spdsl.parse(PCA, {"S": matrix, "rho": penalty, "k": budget}), "eigen/pivots", optimum)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPDSL_TEST_MODELS", "60"))))
def test_the_least_squares_searches_alone(seed, no_swaps, slices):
    random = np.random.default_rng(seed)
    rows = random.choice([6, 25])
    matrix = random.normal(size=(rows, 11)) + random.choice([0, 2]) * random.normal(size=(rows, 1))
    matrix[:, 0] = matrix[:, 1] + random.choice([0, 1e-6, 1]) * random.normal(size=rows)
    target = matrix[:, :4] @ random.normal(size=4) + random.normal(size=rows)
    ridge, penalty, budget = [0, 0.05, 2][seed % 3], random.choice([0, 0.3, 2]), int(random.integers(2, 6))
    tall, padded = np.vstack([matrix, np.sqrt(ridge) * np.eye(11)]), np.pad(target, (0, 11))
    residual = lambda columns: np.sum((columns @ np.linalg.lstsq(columns, padded, rcond=1e-11)[0] - padded) ** 2)  # noqa: E731
    optimum = min(
        target @ target, *(residual(tall[:, one]) + penalty * len(one) for each in supports(11, budget) for one in each)
    )
    model = spdsl.parse(SUBSET, {"A": matrix, "b": target, "ridge": ridge, "rho": penalty, "k": budget})
    assert_proves(model, "least_squares/subsets", optimum)
    if ridge > 0:
        assert_proves(model, "separable/perspective", optimum)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPDSL_TEST_MODELS", "40"))))
def test_the_search_under_linear_rows_alone(seed):
    random, size = np.random.default_rng(seed), 8
    factor = random.normal(size=(size + 2, size)) + random.choice([0, 3]) * random.normal(size=(size + 2, 1))
    factor *= 10 ** random.uniform(-1, 1, size) if seed % 4 == 0 else 1
    target, means = random.choice([0, 1]) * random.normal(size=size + 2), random.random(size)
    low, high = random.choice([0, -0.3, -50]), random.choice([0.45, 50])
    budget, penalty, least = int(random.integers(2, 6)), random.choice([0, 0, 0.3]), random.uniform(0.3, 0.8)

    def on(support):
        basis, triangle = np.linalg.qr(factor[:, support])
        inverse = np.linalg.inv(triangle)
        centre, each = inverse @ (target @ basis), np.eye(len(support))
        walls = np.vstack([each, -each, -means[support]])
        room = np.concatenate([np.full(len(support), high), np.full(len(support), -low), [-least]]) - walls @ centre
        y = least_norm(inverse.sum(axis=0)[None], np.array([1 - centre.sum()]), walls @ inverse, room)
        misfit = np.inf if y is None else np.sum((factor[:, support] @ (centre + inverse @ y) - target) ** 2)
        return misfit + penalty * len(support)

    optimum = min(on(one) for each in supports(size, budget) for one in each)
    text = f"""param F[m, n]\nparam b[m]\nparam mu[n]\nvar x[n]\nminimize ||F * x - b||_2^2 + {penalty} * card(x)
        subject to sum(x) == 1\nmu' * x >= {least}\n{low} <= x <= {high}\ncard(x) <= {budget}"""
    model = spdsl.parse(text, {"F": factor, "b": target, "mu": means})
    result = model.solve()
    assert (result.status, result.objective) == (
        ("optimal", pytest.approx(optimum, rel=1e-4)) if optimum < np.inf else ("infeasible", None)
    )
    if optimum < np.inf:
        assert_proves(model, "separable/perspective", optimum)


@pytest.mark.parametrize("seed", range(8))
def test_best_subset_on_smooth_spectra(seed, no_swaps, slices):
    """Neighbouring columns are nearly dependent, so a Gram matrix has no digits left."""
    random = np.random.default_rng(seed)
    peaks = np.exp(-(((np.linspace(0, 1, 24) - random.random((30, 1))) / 0.4) ** 2))
    matrix = random.normal(size=(60, 30)) @ peaks + 10.0 ** -random.integers(4, 8) * random.normal(size=(60, 24))
    target = np.diff(matrix, 3, axis=1)[:, 9] * 1e3 + random.normal(size=60)
    triangles = np.linalg.qr(
        np.column_stack([matrix, target])
        .T[np.pad(list(supports(24, 4))[-1], ((0, 0), (0, 1)), constant_values=24)]
        .swapaxes(1, 2),
        mode="r",
    )
    model = spdsl.parse(SUBSET, {"A": matrix, "b": target, "ridge": 0, "rho": 0, "k": 4})
    assert_proves(model, "least_squares/subsets", (triangles[:, -1, -1] ** 2).min())


@pytest.mark.parametrize("seed", range(3))
def test_a_binary_may_stand_in_both_the_count_and_the_residual(seed):
    random = np.random.default_rng(seed)
    slopes, levels = random.normal(size=(8, 4)), 0.2 * random.normal(size=(8, 4))
    b = slopes @ [1, 2, 0, 0] + levels @ [1, 1, 0, 0] + 0.1 * random.normal(size=8)
    fewest = min(
        sum(z)
        for z in itertools.product((0, 1), repeat=4)
        if np.linalg.norm((np.eye(8) - (slopes * z) @ np.linalg.pinv(slopes * z)) @ (b - levels @ z)) <= 0.5
    )
    text = """param A[m, n]\nparam B[m, n]\nparam b[m]\nvar x[n]\nvar z[n] binary
        minimize sum(z)\nsubject to ||A * x + B * z - b||_2 <= 0.5\nz == 0 => x == 0"""
    assert_solves(spdsl.parse(text, {"A": slopes, "B": levels, "b": b}), fewest)


def test_a_binary_whose_entry_cannot_be_used_still_makes_room_for_others():
    text = """var q[4]\nvar z[4] binary\nminimize ||q - [1; 2; 3; 0.2137]||_2^2\nsubject to
        q in 0..3\nq <= 3 * z\n10 * q[1] + q[2] <= 5\nz[2..3] <= z[1]\nsum(z) <= 3"""
    run = started(spdsl.parse(text))
    run.state.offer(np.zeros(run.state.form.size))  # with no point to beat, the search would only branch
    tree = tree_of(run, "least_squares/subsets")
    while not tree.finished:
        tree.step()
    for bound in (tree.bound, TreeChecker(tree.form, proof_of(tree)).bound()):
        assert tree.form.report.to_model(bound.value) == pytest.approx(1 + 0.2137**2, rel=1e-5)


@pytest.mark.parametrize("seed", [3, 6])
def test_a_binary_that_stands_in_the_squares_is_charged_once(seed):
    random = np.random.default_rng(seed)
    slopes, levels, used = random.normal(size=(20, 7)), 0.7 * random.normal(size=(20, 7)), random.integers(0, 2, 7)
    b = slopes @ (used * random.normal(size=7)) + levels @ used + 0.5 * random.normal(size=20)
    least = min(
        np.sum(((np.eye(20) - (slopes * z) @ np.linalg.pinv(slopes * z)) @ (b - levels @ z)) ** 2) + 3 * sum(z)
        for z in itertools.product((0, 1), repeat=7)
    )
    text = """param A[m, n]\nparam B[m, n]\nparam b[m]\nvar x[n]\nvar z[n] binary
        minimize ||A * x + B * z - b||_2^2 + 3 * sum(z)\nsubject to z == 0 => x == 0"""
    assert_solves(spdsl.parse(text, {"A": slopes, "B": levels, "b": b}), least)
