"""One suite over every backend, and the bounds that are made from what backends return."""

import os
import time
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import spdsl
from spdsl.backends import child, choice, driver
from spdsl.backends.contract import Raw, Settings
from spdsl.base.clock import NEVER, Deadline
from spdsl.conic.affine import Affine
from spdsl.conic.duality import DualPoint
from spdsl.conic.program import Builder

every_backend = pytest.mark.parametrize("solver", choice.BACKENDS)
# At 2 x 2, packing by rows and by columns coincide.
MATRIX = np.array([[2.0, 0, 1], [0, 1, 0.5], [1, 0.5, 4]])


def every_cone():
    """Minimise `lambda_max(MATRIX) + ||x - (3, 4)|| + 1 / y + y` with `x == 0` written as `x1 == 0 >= x2`."""
    out = Builder()
    top, distance, x1, x2, y, inverse = (Affine.of([each]) for each in out.variables(6, lower=-50, upper=50))
    out.semidefinite(top[np.zeros(9, int)] * np.eye(3).ravel() - MATRIX.ravel(), 3, "")
    out.norms(distance, Affine.stack([x1 - 3.0, x2 - 4.0]), np.zeros(2, int), "")
    out.squares(y, inverse, Affine.constant(1.0), np.zeros(1, int), "")
    out.zero(x1 * 2.0, "")
    out.nonneg(-x2, "")
    return out.build(top + distance + y + inverse + 10.0), np.linalg.eigvalsh(MATRIX)[-1] + 5 + 2 + 10


@every_backend
def test_every_cone(solver):
    program, optimum = every_cone()
    found = driver.solve(program, solver)
    assert found.solver == solver and found.bound.certified and optimum - 1e-5 <= found.bound.value <= optimum
    assert found.point[1:] == approx([5, 0, 0, 1, 1], abs=1e-3)


@every_backend
@pytest.mark.parametrize(
    ("text", "status", "objective"),
    [
        ("minimize sum(x)\nsubject to ||x||_2 <= 1\n sum(x) >= 2", "infeasible", None),
        ("minimize sum(x)\nsubject to [x[1], 1; 1, x[2]] >> 0\n sum(x) <= 1", "infeasible", None),
        ("minimize sum(x)\nsubject to 0 * x[1] == 1", "infeasible", None),
        ("minimize x[1]\nsubject to x[1] <= x[2]", "unbounded", None),
        ("minimize x[1]", "unbounded", None),
        ("minimize abs(x[1] - 1) + 1", "optimal", 1),
        ("minimize 1 + sum(x)\nsubject to x == 2\n 0 * x[1] == 0", "optimal", 5),
        ("minimize ||x||_2\nsubject to sum(x) == 2\n 2 * sum(x) == 4", "optimal", 2**0.5),
        (
            "minimize x[1] - x[2]\nsubject to [2, 1; 1, 3] * x >= 3\n [2, 1; 1, 3] * x <= 4 \n x[1] >= x[2]",
            "optimal",
            0,
        ),
    ],
)
def test_degenerate_problems(solver, text, status, objective):
    result = spdsl.parse(f"var x[2]\n{text}").solve(solver=solver)
    assert (result.status, result.objective) == (status, approx(objective, abs=1e-7))


def test_any_dual_point_gives_a_valid_bound():
    (program, optimum), random = every_cone(), np.random.default_rng(0)
    good = driver.solve(program).certificate.dual
    for noise in np.logspace(-9, 2, 200):
        dual = good + noise * random.normal(size=len(good))
        assert DualPoint(dual, random.choice([np.inf, optimum + 1, optimum - 1])).bound(program).value <= optimum
        assert DualPoint(dual, infeasible=True).bound(program).value < np.inf


def with_backend(monkeypatch, solve, **changes):
    monkeypatch.setitem(choice.BACKENDS, "clarabel", replace(choice.BACKENDS["clarabel"], solve=solve, **changes))


@pytest.mark.parametrize("claim", ["solved", "infeasible", "unbounded"])
def test_a_lying_solver_is_not_believed(monkeypatch, example, claim):
    optimum, random = example("sparse_pca").solve().objective, np.random.default_rng(0)
    with_backend(
        monkeypatch,
        lambda program, _: Raw(claim, random.normal(size=program.size), random.normal(size=program.cones.rows)),
    )
    result = example("sparse_pca").solve("strong", "clarabel")
    assert result.status == "feasible" and (result.bound is None or result.bound >= optimum)


def crash(program, settings):
    os.abort()


def hang(program, settings):
    time.sleep(600)


def test_a_crash_becomes_a_fallback_or_a_message(monkeypatch, example, cli, problems):
    with_backend(monkeypatch, crash, blind_seconds=lambda program: 100.0)
    assert example("basis_pursuit").solve().solver == "highs"
    with pytest.raises(spdsl.SolveError, match="process ended"):
        example("basis_pursuit").solve(solver="clarabel")
    ran = cli("solve", problems / "sparse_pca.spd", "--relax", "shor", "--solver", "clarabel", "--json")
    assert ran.status == 1 and ran.json["status"] == "feasible" and ran.json["bound"] is None


def test_a_solver_that_ignores_the_clock_is_ended(monkeypatch):
    with_backend(monkeypatch, hang, blind_seconds=lambda program: 100.0)
    assert (
        child.run(choice.BACKENDS["clarabel"], every_cone()[0], Settings(1e-6, 1.0), Deadline.after(1.0)).claim
        == "stopped"
    )


def test_a_failing_recipe_does_not_cost_the_table(monkeypatch, example):
    with_backend(monkeypatch, lambda program, settings: 1 / 0)
    rows = example("sparse_pca").compare("dspca,shor", "clarabel")
    assert [row.objective is not None and "ZeroDivisionError" in " ".join(row.notes) for row in rows] == [True, True]


@pytest.mark.parametrize(("loss", "gains"), [("sum(pos(1 - y .* (A * x)))", True), ("||A * x - y||_1", False)])
def test_a_working_set_of_samples_gives_the_whole_programs_answer(loss, gains, monkeypatch):
    from spdsl.backends import tall

    random = np.random.default_rng(0)
    samples = random.normal(size=(2000, 12))
    data = {"A": samples, "y": np.sign(samples[:, 0] + 0.1 * random.normal(size=2000))}
    model = spdsl.parse(f"param A[m, n]\nparam y[m]\nvar x[n]\nminimize ||x||_2 + {loss}", data)
    assert (tall.solve(model.compile("convex").conic(), None, NEVER, 1e-6) is not None) == gains
    result = model.solve()
    monkeypatch.setattr(tall, "FEWEST_ROWS", 10**9)
    assert result.status == "optimal" and result.objective == pytest.approx(model.solve().objective, rel=1e-6)
    report = model.verify(result)
    assert report.proves == "optimal" and not any("again" in line for line in report.checked)
