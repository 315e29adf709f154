"""The structured searches on problems too large for the random models, and how a solve stops."""

import itertools

import numpy as np
import pytest
from pytest import approx

import spdsl
from spdsl.base.clock import NEVER
from spdsl.engines import perspective, subset_search
from spdsl.engines.covariance import Covariance, SparseEigen
from spdsl.engines.pca_exact import ExactSearch
from spdsl.engines.pca_points import fit
from spdsl.engines.regression import Regression


def supports(size, budget):
    return (np.array(list(itertools.combinations(range(size), count))) for count in range(1, budget + 1))


@pytest.fixture
def no_swaps(monkeypatch):
    """A good point hides a wrong prune, so the searches get no help in finding one."""
    monkeypatch.setattr("spdsl.engines.pca_exact.swaps", lambda problem, found, deadline: found)
    for module in ("subset_search", "perspective"):
        monkeypatch.setattr(f"spdsl.engines.{module}.stepwise", lambda problem, support, deadline: problem.fit(support))


@pytest.mark.parametrize("seed", range(40))
def test_the_pca_search_alone(seed, no_swaps):
    random = np.random.default_rng(seed)
    factor = random.normal(size=(random.choice([3, 8, 30]), 13)) * random.uniform(random.choice([0.2, 1]), 1, 13)
    factor[:, 0] = factor[:, 1] if seed % 3 == 0 else factor[:, 0]
    matrix = factor.T @ factor / len(factor) - (seed % 5 == 0) * np.eye(13)
    budget, penalty = int(random.integers(2, 8)), random.choice([0, 0, 0.1, 0.3])
    optimum = max(
        np.linalg.eigvalsh(matrix[each[:, :, None], each[:, None]])[:, -1].max() - penalty * each.shape[1]
        for each in supports(13, budget)
    )
    problem = SparseEigen(Covariance(matrix), budget, penalty)
    search = ExactSearch(problem, fit(problem, np.array([5])), lambda value: 1e-9, NEVER)
    assert all(
        step.bound is None or step.bound >= optimum - 1e-12
        for step in itertools.chain(search.descend() if seed % 2 else (), search.prove())
    )
    assert (search.best.value, search.bound) == approx((optimum, optimum), abs=1e-7)


@pytest.mark.parametrize("seed", range(60))
def test_the_least_squares_searches_alone(seed, no_swaps):
    random = np.random.default_rng(seed)
    rows = random.choice([6, 25])
    matrix = random.normal(size=(rows, 11)) + random.choice([0, 2]) * random.normal(size=(rows, 1))
    matrix[:, 0] = matrix[:, 1] + random.choice([0, 1e-6, 1]) * random.normal(size=rows)
    target = matrix[:, :4] @ random.normal(size=4) + random.normal(size=rows)
    ridge, penalty, budget = [0, 0.05, 2][seed % 3], random.choice([0, 0.3, 2]), int(random.integers(2, 6))
    problem = Regression(matrix, target, np.full(11, float(ridge)), penalty, budget, (matrix**2).sum(axis=0))
    tall, padded = np.vstack([matrix, np.sqrt(ridge) * np.eye(11)]), np.pad(target, (0, 11))
    residual = lambda columns: np.sum((columns @ np.linalg.lstsq(columns, padded, rcond=1e-11)[0] - padded) ** 2)  # noqa: E731
    optimum = min(
        target @ target, *(residual(tall[:, one]) + penalty * len(one) for each in supports(11, budget) for one in each)
    )
    arguments = problem, problem.fit(np.zeros(0, int)), lambda value: 1e-7 * value, NEVER
    for search in [subset_search.SubsetSearch(*arguments).prove()] + [perspective.search(*arguments)] * (ridge > 0):
        steps = list(search)
        found = min(
            [
                target @ target,
                *(problem.fit(np.flatnonzero(step.point)).value for step in steps if step.point is not None),
            ]
        )
        assert max(step.bound for step in steps if step.bound is not None) <= optimum * (1 + 1e-7)
        assert (found, steps[-1].bound) == approx((optimum, optimum), rel=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_best_subset_on_smooth_spectra(seed, no_swaps):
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
    problem = Regression(matrix, target, np.zeros(24), 0.0, 4, (matrix**2).sum(axis=0))
    search = subset_search.SubsetSearch(problem, problem.fit(np.zeros(0, int)), lambda value: 1e-7 * value, NEVER)
    assert (list(search.prove())[-1].bound, search.best.value) == approx(
        [(triangles[:, -1, -1] ** 2).min()] * 2, rel=1e-6
    )


@pytest.fixture(scope="module")
def noise(example):
    matrix = np.corrcoef(np.random.default_rng(0).normal(size=(120, 100)))
    return example("sparse_pca", Sigma=matrix, k=20), np.linalg.eigvalsh(matrix)[-1]


def test_a_limit_on_effort_gives_a_point_a_useful_bound_and_the_same_answer_twice(noise):
    model, top = noise
    first, second = (model.solve(effort=0.3).to_dict() | {"seconds": 0} for _ in range(2))
    assert first == second and first["status"] == "feasible" and first["objective"] < first["bound"] < 0.95 * top


def test_the_time_limit_keeps_the_best_so_far(noise):
    result = noise[0].solve(time_limit=0.2)
    assert result.status == "feasible" and "time limit" in result.notes[-1]


def test_ctrl_c_keeps_the_best_so_far(noise):
    def interrupt(progress):
        if progress.bound is not None:
            raise KeyboardInterrupt

    result = noise[0].solve(progress=interrupt)
    assert result.status == "feasible" and result.bound > result.objective and "interrupted" in result.notes[-1]


def test_a_loose_gap_ends_the_search_early(noise):
    result = noise[0].solve(gap=0.5)
    assert result.status == "optimal" and 1e-4 < result.gap <= 0.5


def test_the_conic_form_is_compiled_once(example, monkeypatch):
    from spdsl.conic.program import Builder

    built, build = [], Builder.build
    monkeypatch.setattr(Builder, "build", lambda self, objective: built.append(1) or build(self, objective))
    result = example("fewest_errors").solve()
    assert result.status == "optimal" and len(built) < 15 < result.nodes


def test_a_model_that_is_not_convex_on_its_support_keeps_an_honest_gap():
    """The Horn form's minimum over the simplex is 0, and no semidefinite relaxation of this kind proves it."""
    horn = np.array([np.roll([1, -1, 1, 1, -1], shift) for shift in range(5)])
    result = spdsl.parse(
        "param H[n, n]\nvar x[n] nonneg\nminimize 1 + x' * H * x\nsubject to sum(x) == 1", {"H": horn}
    ).solve()
    assert (result.status, result.objective) == ("feasible", approx(1)) and result.bound < 0.999
