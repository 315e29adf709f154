"""A solver that is listed works, or says why it cannot take the problem; and only one that worked is credited."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import nnls

import spdsl
from spdsl.backends import choice, picos_backend
from spdsl.backends.contract import EVERY_CONE, Raw

# Each in a wider cone than the last, with its optimum.
PROGRAMS = {
    "lp": ("minimize 1 + sum(x)\nsubject to x >= 2\n x[1] == 2 * x[2]", 7),
    "qp": ("minimize 4 * ||x - [1; 2]||_2^2 + 3\nsubject to sum(x) == 1\n x >= 0.25", 11.5),
    "socp": ("minimize sum(x)\nsubject to ||x||_2 <= 1", -(2**0.5)),
    "sdp": ("minimize sum(x)\nsubject to [x[1], 1; 1, x[2]] >> 0", 2),
}
TAKES = {"glpk": ["lp"], "osqp": ["lp", "qp"], "ecos": ["lp", "qp", "socp"], "smcp": ["sdp"], "qics": list(PROGRAMS)}


def program(kind):
    return spdsl.parse(f"var x[2]\n{PROGRAMS[kind][0]}")


def require(solver):
    if solver not in spdsl.solvers():
        pytest.skip(f"{solver} is not installed")


@pytest.mark.parametrize("kind", PROGRAMS)
@pytest.mark.parametrize("solver", TAKES)
def test_it_solves_or_declines_with_the_reason(solver, kind):
    require(solver)
    if kind in TAKES[solver]:
        result = program(kind).solve(solver=solver)
        assert (result.status, result.solver, result.bound) == ("optimal", solver, approx(PROGRAMS[kind][1], rel=1e-5))
    else:
        with pytest.raises(spdsl.ModelError, match=f"{solver} cannot take this problem: .*(second-order|semidefinite)"):
            program(kind).solve(solver=solver)


@pytest.mark.parametrize("seed", range(5))
def test_osqp_is_given_least_squares_as_a_qp(seed):
    require("osqp")
    random = np.random.default_rng(seed)
    matrix, target = random.normal(size=(30, 8)) * 10 ** random.uniform(-2, 2, 8), random.normal(size=30)
    text = "param A[m, n]\nparam b[m]\nvar x[n] nonneg\nminimize ||A * x - b||_2^2"
    result = spdsl.parse(text, {"A": matrix, "b": target}).solve(solver="osqp")
    assert (result.status, result.solver, result.bound) == ("optimal", "osqp", approx(nnls(matrix, target)[1] ** 2))


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("minimize x' * x\nsubject to sum(x) >= 3\n sum(x) <= 1", "infeasible"),
        ("minimize x[1]^2 + x[2]\nsubject to x[2] <= x[1]", "unbounded"),
    ],
)
def test_osqps_rays_are_passed_on(text, status):
    require("osqp")
    assert spdsl.parse(f"var x[2]\n{text}").solve(solver="osqp").status == status


def test_scip_takes_no_relaxation_and_says_why(monkeypatch):
    require("scip")
    with pytest.raises(spdsl.ModelError, match="no dual point"):
        program("lp").solve("convex", solver="scip")
    monkeypatch.setattr(choice, "has_scip", lambda: False)
    assert "scip" not in spdsl.solvers()
    with pytest.raises(spdsl.ModelError, match="pip install pyscipopt"):
        program("lp").solve(solver="scip")


def test_picos_reason_for_declining_is_kept(monkeypatch):
    require("glpk")
    monkeypatch.setitem(picos_backend.TRAITS, "glpk", {"cones": EVERY_CONE})
    with pytest.raises(spdsl.SolveError, match=r"GLPK .*does not support.*LMI"):
        program("sdp").solve(solver="glpk")


def with_scs(monkeypatch, **changes):
    monkeypatch.setitem(choice.BACKENDS, "scs", replace(choice.BACKENDS["scs"], **changes))


@pytest.mark.parametrize("fault", [{"declines": lambda _: "it is broken"}, {"solve": lambda *_: Raw("failed")}])
def test_a_solver_that_did_nothing_is_not_credited(monkeypatch, example, fault):
    assert example("sparse_pca").solve(solver="scs").solver == "scs"
    with_scs(monkeypatch, **fault)
    result = example("sparse_pca").solve(solver="scs")
    assert (result.status, result.solver) == ("optimal", "native")


def test_a_search_uses_a_relaxation_that_the_solver_takes():
    require("osqp")
    text = "var x[2]\nminimize ||x - [1; 3]||_2^2 + abs(sum(x))\nsubject to card(x) <= 1\n -5 <= x <= 5"
    result = spdsl.parse(text).solve(solver="osqp")
    assert (result.status, result.solver, result.objective) == ("optimal", "osqp", approx(1 + 0.25 + 2.5))


def test_a_comparison_gives_the_solvers_reason(monkeypatch, example):
    with_scs(monkeypatch, cones=frozenset())
    solved, declined = example("sparse_pca").compare("shor,dd", "scs")
    assert solved.relaxation == "dd" and "no second-order or semidefinite cone" in declined.declined


def test_a_sparse_solver_is_not_charged_for_dense_matrices():
    large = spdsl.parse("var x[50000]\nminimize ||x - 1||_1").compile().conic()
    assert picos_backend.backend("ecos").memory(large) < 1e9 < 1e11 < picos_backend.backend("cvxopt").memory(large)
