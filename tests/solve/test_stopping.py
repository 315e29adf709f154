"""How a solve stops."""

import itertools
import tracemalloc

import numpy as np
import pytest
from pytest import approx

import spdsl
from spdsl.base.clock import TimeIsUp
from spdsl.structures.eigen.dspca_admm import Admm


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


@pytest.mark.parametrize(("relax", "module"), [("dspca", "dspca_dual"), ("eigen", "psi")])
def test_an_engine_keeps_its_bound_when_a_step_would_pass_the_limit(noise, monkeypatch, relax, module):
    steps = itertools.count()

    def begin(seconds):
        if next(steps) >= (1 if relax == "dspca" else 200):
            raise TimeIsUp

    monkeypatch.setattr(f"spdsl.structures.eigen.{module}.begin", begin)
    result = noise[0].solve(relax, "native")
    assert result.objective < result.bound < np.inf and any("full accuracy" in note for note in result.notes)


def test_an_equation_on_wide_data_needs_no_square_matrix():
    random, size = np.random.default_rng(0), 7000
    text = """param A[m, n]\nparam v[n]\nvar x[n]\nmaximize ||A * x||_2^2
        subject to ||x||_2 == 1\nv' * x == 0\ncard(x) <= 3"""
    model = spdsl.parse(text, {"A": random.normal(size=(10, size)), "v": random.normal(size=size)})
    tracemalloc.start()
    result, most = model.solve(effort=0.02), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.objective < result.bound and most < 8 * size**2


def test_a_loose_gap_ends_the_search_early(noise):
    result = noise[0].solve(gap=0.5)
    assert result.status == "optimal" and 1e-4 < result.gap <= 0.5


def test_the_conic_form_is_compiled_once(monkeypatch):
    from spdsl.conic.program import Builder

    built, build = [], Builder.build
    monkeypatch.setattr(Builder, "build", lambda self, objective: built.append(1) or build(self, objective))
    matrix = np.random.default_rng(1).normal(size=(20, 14))
    text = "param A[m, n]\nparam b[m]\nvar x[n]\nminimize card(x)\nsubject to A * x <= b\n-9 <= x <= 9"
    result = spdsl.parse(text, {"A": matrix, "b": matrix.sum(axis=1) + 1}).solve()
    assert result.status == "optimal" and len(built) < 15 < result.nodes


def test_a_model_that_is_not_convex_on_its_support_keeps_an_honest_gap():
    """The Horn form's minimum over the simplex is 0, and no semidefinite relaxation of this kind proves it."""
    horn = np.array([np.roll([1, -1, 1, 1, -1], shift) for shift in range(5)])
    result = spdsl.parse(
        "param H[n, n]\nvar x[n] nonneg\nminimize 1 + x' * H * x\nsubject to sum(x) == 1", {"H": horn}
    ).solve()
    assert (result.status, result.objective) == ("feasible", approx(1)) and result.bound < 0.999
