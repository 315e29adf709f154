"""The structured searches on problems too large for the random models, and how a solve stops."""

import itertools
import os

import numpy as np
import pytest
from pytest import approx
from random_models import least_norm

import spdsl
from spdsl.base.clock import NEVER
from spdsl.engines import best_first, subset_search
from spdsl.engines.constrained import ConstrainedBounder
from spdsl.engines.covariance import Covariance, SparseEigen
from spdsl.engines.dspca_admm import Admm
from spdsl.engines.pca_exact import ExactSearch
from spdsl.engines.pca_points import fit
from spdsl.engines.perspective import RidgeBounder
from spdsl.engines.regression import Regression
from spdsl.relaxations.definite import match_definite


def supports(size, budget):
    return (np.array(list(itertools.combinations(range(size), count))) for count in range(1, budget + 1))


@pytest.fixture
def no_swaps(monkeypatch):
    """A good point hides a wrong prune, so the searches get no help in finding one."""
    monkeypatch.setattr("spdsl.engines.pca_exact.swaps", lambda problem, found, deadline: found)
    for module in ("subset_search", "perspective"):
        monkeypatch.setattr(f"spdsl.engines.{module}.stepwise", lambda problem, support, deadline: problem.fit(support))


@pytest.fixture(params=[0.0, np.inf], ids=["screened", "unscreened"])
def screening(request, monkeypatch):
    monkeypatch.setattr(subset_search, "SCREEN_FROM", request.param)
    monkeypatch.setattr(subset_search, "REPORT_EFFORT", 0.0)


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


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPDSL_TEST_MODELS", "60"))))
def test_the_least_squares_searches_alone(seed, no_swaps, screening):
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
    for search in [subset_search.SubsetSearch(*arguments).prove()] + [
        best_first.search(RidgeBounder(problem, NEVER), *arguments[1:3])
    ] * int(ridge > 0):
        steps = list(search)
        found = min(
            [
                target @ target,
                *(problem.fit(np.flatnonzero(step.point)).value for step in steps if step.point is not None),
            ]
        )
        assert max(step.bound for step in steps if step.bound is not None) <= optimum * (1 + 1e-7)
        assert (found, steps[-1].bound) == approx((optimum, optimum), rel=1e-6)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPDSL_TEST_MODELS", "40"))))
def test_the_search_under_linear_rows_alone(seed, monkeypatch):
    monkeypatch.setattr(ConstrainedBounder, "improve", lambda self, found: found)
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
    result, structure = model.solve(), match_definite(model.problem.form)
    assert (result.status, result.objective) == (
        ("optimal", approx(optimum, rel=1e-4)) if optimum < np.inf else ("infeasible", None)
    )
    steps = list(structure.searches(lambda value: min(1e-8, 1e-6 * abs(value)), NEVER)[0][0])
    bounds = [model.problem.form.report.to_model(structure.to_form(step.bound)) for step in steps]
    assert max(bounds) <= optimum * (1 + 1e-7) and (optimum == np.inf or bounds[-1] == approx(optimum, rel=1e-4))


@pytest.mark.parametrize("seed", range(8))
def test_best_subset_on_smooth_spectra(seed, no_swaps, screening):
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
    assert result.status == "feasible" and "time limit" in result.notes[-1] and result.bound <= noise[1] * (1 + 1e-9)


def test_ctrl_c_keeps_the_best_so_far(noise):
    def interrupt(progress):
        if progress.bound is not None:
            raise KeyboardInterrupt

    result = noise[0].solve(progress=interrupt)
    assert result.status == "feasible" and result.bound > result.objective and "interrupted" in result.notes[-1]


def test_ctrl_c_inside_an_engine_keeps_its_bound(noise, monkeypatch):
    calls, measure = itertools.count(), Admm._measure

    def interrupting(self, *arguments, **options):
        if next(calls) == 8:
            raise KeyboardInterrupt
        measure(self, *arguments, **options)

    monkeypatch.setattr(Admm, "_measure", interrupting)
    result = noise[0].solve("dspca")
    assert result.interrupted and result.objective < result.bound <= noise[1] * (1 + 1e-9)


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
