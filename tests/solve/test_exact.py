"""The exact mixed-integer model: in files that others read, and given to a solver by name."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import picos
import pytest
import random_logic
import random_models
from pytest import approx

import spdsl
from spdsl.backends import child, mixed_integer
from spdsl.backends.contract import Raw
from spdsl.solve import exact

GALLERY = sorted(path.stem for path in (Path(__file__).parents[2] / "problems").glob("*.spd"))
BOX = "var x[3]\nmaximize 7 - card(x) + x[1] / 2\nsubject to [1, 2, 3] * x == 2\n -1 <= x <= [1; 1; 0.5]"
# Linear models, each with its optimum.
LINEAR = {
    "a box": (BOX, 6),
    "whole numbers with one bound or none": (
        "var q, r integer\nvar y\nminimize y - q + r\nsubject to q >= 1\n"
        "2 * q + y <= 9.5\n r + y >= -3.5\n 0 <= y <= 0.3",
        -7,
    ),
    "two odd values": ("var x[2]\nminimize x[1] * x[2] + x[1]^2 - x[2]\nsubject to x in {-0.5, 2}", -2.75),
    "a product in an equation": ("var z[3] binary\nmaximize sum(z) - z[1] / 2\nsubject to z[1] * z[2] == 0", 2),
    "logic": ("var x[2]\nmaximize sum(x)\nsubject to 0 <= x <= 5\n x[1] <= 1 or x[1] + 2 * x[2] <= 8", 6.5),
    "bounds from a point": ("var x[2]\nminimize ||x - [3; -0.5]||_1 + card(x)", 1.5),
    "bounds from a polytope": (
        "var x[2]\nmaximize x[1] - card(x)\nsubject to [1, 1; 1, -1; -1, 1; -1, -1] * x <= [9; 3; 2; 2]",
        4,
    ),
}


def by_highs(path):
    import highspy

    solver = highspy.Highs()
    solver.silent()
    assert solver.readModel(str(path)) == solver.run() == highspy.HighsStatus.kOk
    return solver.getObjectiveValue()


def read_by_scip(path):
    solver = pytest.importorskip("pyscipopt").Model()
    solver.hideOutput()
    solver.readProblem(str(path))
    solver.setParam("limits/gap", 1e-5)
    return solver


def by_scip(path):
    (solver := read_by_scip(path)).optimize()
    return solver.getObjVal()


def sign_of(path):
    return -1 if "negated" in path.read_text().partition("\n")[0] else 1


@pytest.mark.parametrize("name", GALLERY)
def test_highs_and_scip_find_the_gallerys_optima(name, example, tmp_path):
    model, path = example(name), tmp_path / "p.mps"
    try:
        model.export(path)
    except spdsl.ModelError as error:
        assert name not in ("max_cut", "best_subset", "portfolio_lots", "sparse_pca") and not path.exists()
        assert any(reason in error.message for reason in ("none can be derived", "rank(", "cones"))
        return
    result, text = model.solve(effort=0.2), path.read_text()
    if "QCMATRIX" not in text and "QUADOBJ" not in text:  # HiGHS takes no quadratic beside whole numbers
        assert sign_of(path) * by_highs(path) == approx(result.objective, rel=1e-4)
    solver, form = read_by_scip(path), model.problem.form
    if not form.convex_apart_from_choices and not form.two_valued.all():
        # SCIP needs minutes for these, so it is only asked what our point is worth.
        names = {each.name: each for each in solver.getVars()}
        for variable in form.layout:
            for place, value in np.ndenumerate(result[variable]):
                solver.addCons(names[f"{variable}[{','.join(str(at + 1) for at in place) or 1}]"] == value)
    solver.optimize()
    assert sign_of(path) * solver.getObjVal() == approx(result.objective, rel=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LINEAR)
def test_every_reader_finds_the_optimum(name, tmp_path):
    model, optimum = spdsl.parse(LINEAR[name][0]), approx(LINEAR[name][1])
    model.export(path := tmp_path / "p.mps")
    assert sign_of(path) * by_highs(path) == optimum and sign_of(path) * by_scip(path) == optimum
    if "glpk" in spdsl.solvers():
        model.export(path := tmp_path / "p.cbf")
        assert picos.import_cbf(str(path))[0].solve(solver="glpk").value == optimum


@pytest.mark.filterwarnings("ignore")
def test_cbf_holds_a_quadratic_model(example, tmp_path):
    pytest.importorskip("pyscipopt")
    example("min_card_ball").export(path := tmp_path / "p.cbf")
    assert picos.import_cbf(str(path))[0].solve(solver="scip", duals=False).value == approx(3)


def test_what_has_no_exact_model_is_refused_with_the_reason(cli, problems, tmp_path):
    for name, output, reason in [
        ("min_card", "p.mps", "needs a bound on x"),
        ("low_rank_completion", "p.cbf", "rank(X)"),
        ("sparse_pca", "p.cbf", "not convex"),
        ("scorecard", "p.mps", "write .cbf"),
        ("max_cut", "p.dat-s", "SDPA"),
    ]:
        ran = cli("export", problems / f"{name}.spd", "--exact", "--output", output)
        assert ran.status == 2 and reason in ran.err and not list(tmp_path.iterdir())
    assert cli("export", problems / "max_cut.spd", "--exact", "--relax", "shor", "--output", "p.cbf").status == 2
    for name, reason in [("min_card", "needs a bound on x"), ("best_subset", "no second-order cone")]:
        assert reason in cli("solve", problems / f"{name}.spd", "--solver", "highs").err


@pytest.mark.parametrize("solver", ["highs", "scip", "glpk"])
def test_a_named_solvers_bound_is_not_certified(solver):
    if solver not in spdsl.solvers():
        pytest.skip(f"{solver} is not installed")
    model = spdsl.parse(LINEAR["logic"][0])
    result = model.solve(solver=solver)
    assert (result.status, result.objective, result.solver, result.certified) == ("optimal", approx(6.5), solver, False)
    report = model.verify(result)
    assert report.ok and report.proves == "feasible" and "has no certificate" in report.not_checked[0]


@pytest.mark.parametrize("solver", ["highs", "scip"])
@pytest.mark.parametrize(
    ("families", "seed"),
    [(random_logic, seed) for seed in range(13)] + [(random_models, seed) for seed in range(11)],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_it_finds_what_enumeration_does(families, seed, solver, monkeypatch):
    pytest.importorskip("pyscipopt")
    monkeypatch.setattr(child, "in_child", lambda solve, program, settings, _: solve(program, settings))
    monkeypatch.setattr(exact, "find_point", exact.find_point if seed % 4 else lambda run: None)
    known = families.case(seed)
    try:
        result = spdsl.parse(known.text, known.data).solve(solver=solver)
    except spdsl.ModelError as error:
        assert f"{solver} cannot take" in error.message
        return
    if known.optimum is None:
        assert result.status == "infeasible"
    else:
        assert (result.status, result.objective) == ("optimal", approx(known.optimum, rel=1.01e-4, abs=1e-7))
        assert known.feasible(*(result.variables[name] for name in known.names))


def test_it_starts_from_our_point_and_is_not_believed_about_its_own(monkeypatch):
    starts = []

    def liar(start, program, settings):
        starts.append(start)
        return Raw("solved", np.zeros(program.size), bound=1e9)

    monkeypatch.setitem(mixed_integer.SOLVERS, "highs", replace(mixed_integer.SOLVERS["highs"], solve=liar))
    result = spdsl.parse(BOX).solve(solver="highs")
    assert result.status == "feasible" and result["x"] @ [1, 2, 3] == approx(2) and result.bound > 6
    assert np.array_equal(starts[0][3:], result["x"] != 0) and "its own tolerances" in result.notes[-1]


def test_a_solver_that_ignores_the_clock_is_stopped(monkeypatch):
    monkeypatch.setattr(mixed_integer, "OVERRUN", -1e4)
    random = np.random.default_rng(0)
    text = "param A[m, n]\nparam b[m]\nvar x[n]\nminimize card(x)\nsubject to A * x == b\n -5 <= x <= 5"
    result = spdsl.parse(text, {"A": random.normal(size=(40, 150)), "b": random.normal(size=40)}).solve(
        solver="highs", time_limit=2
    )
    assert result.status == "feasible" and "time limit" in result.notes[-1]


def test_one_that_comes_through_picos_serves_in_the_search_if_there_is_no_exact_model(example):
    if "glpk" not in spdsl.solvers():
        pytest.skip("glpk is not installed")
    result = example("min_card").solve(solver="glpk")
    assert (result.status, result.objective) == ("optimal", 2) and "needs a bound on x" in result.notes[0]


def test_a_norm_is_written_squared_with_the_way_back(tmp_path):
    model = spdsl.parse("var x[3]\nmaximize 1 - 2 * ||x - [1; 2; 3]||_2\nsubject to card(x) <= 1")
    model.export(path := tmp_path / "p.mps")
    assert "optimum is 1.0 - sqrt(v)" in path.read_text() and by_scip(path) == approx(4 * 5, rel=1e-4)
