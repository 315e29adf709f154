"""Exports, read and solved by programs that we did not write."""

import re
import shutil
import subprocess

import numpy as np
import picos
import pytest
import random_models
from pytest import approx

import spdsl
from spdsl.backends import driver

WITH_CONSTANT = "var x[3]\nmaximize 7 - card(x) + x[1] / 2\nsubject to [1, 2, 3] * x == 2\n -1 <= x <= [1; 1; 0.5]"
LONG = "x" * 300
ODD_NAMES = (
    f"var constant, RHS, {LONG}\nminimize 3 + constant - RHS + {LONG}\n"
    f"subject to constant >= -4\n RHS <= -2\n {LONG} == RHS / 4"
)
CASES = {
    "a maximisation": ("sparse_pca", "dspca"),
    "a constant in the objective": ("max_cut", "shor"),
    "an socp": ("min_card_ball", "perspective"),
    "an socp with a constant": ("change_points", "perspective"),
    "bounds from a point": ("least_squares_penalized", "l1"),
    "fixed unknowns": ("covariance_completion", "convex"),
    "every cone": ("sparse_pca", "strong"),
    "an lp": ("sparse_pca", "dd"),
    "an lp with a constant": (WITH_CONSTANT, "l1"),
    "a loosened ball": ("min_card_ball", "lp"),
    "odd names": (ODD_NAMES, "convex"),
}


@pytest.fixture
def case(request, example):
    name, relax = CASES[request.param]
    relaxed = (spdsl.parse(name) if "\n" in name else example(name)).compile(relax)
    return relaxed, approx(relaxed.solve().relaxation_bound, rel=2e-5)


def solved(problem):
    tolerances = dict.fromkeys(("rel_ipm_opt_tol", "abs_ipm_opt_tol", "rel_prim_fsb_tol", "rel_dual_fsb_tol"), 1e-7)
    problem.solve(solver="cvxopt", max_iterations=100, **tolerances)
    return problem.value


def sign_of(path):
    return -1 if "negated" in path.read_text().partition("\n")[0] else 1


every_case = pytest.mark.parametrize("case", CASES, indirect=True)


@every_case
@pytest.mark.skipif(not shutil.which("csdp"), reason="CSDP is not installed (Debian's coinor-csdp)")
def test_csdp_reads_sdpa(case, tmp_path):
    relaxed, bound = case
    relaxed.export(path := tmp_path / "p.dat-s")
    printed = subprocess.run(["csdp", path], capture_output=True, text=True, check=False).stdout
    assert sign_of(path) * float(re.search(r"Dual objective value: (\S+)", printed)[1]) == bound


@every_case
@pytest.mark.filterwarnings("ignore")
def test_picos_reads_cbf(case, tmp_path):
    """QICS 1.1 cannot serve: its reader skips PSDCON, fails on Q, and negates BCOORD."""
    relaxed, bound = case
    relaxed.export(path := tmp_path / "p.cbf")
    assert solved(picos.import_cbf(str(path))[0]) == bound


def by_highs(path):
    import highspy

    solver = highspy.Highs()
    solver.silent()
    assert solver.readModel(str(path)) == solver.run() == highspy.HighsStatus.kOk
    return solver.getObjectiveValue()


def by_glpk(path):
    if not shutil.which("glpsol"):
        pytest.skip("GLPK is not installed (Debian's glpk-utils)")
    subprocess.run(["glpsol", "--freemps", path, "--output", path.with_suffix(".txt")], capture_output=True, check=True)
    return float(re.search(r"Status: +OPTIMAL\nObjective: +objective = (\S+)", path.with_suffix(".txt").read_text())[1])


def by_scip(path):
    solver = pytest.importorskip("pyscipopt").Model()
    solver.hideOutput()
    solver.readProblem(str(path))
    solver.optimize()
    return solver.getObjVal()


@pytest.mark.parametrize("read", [by_highs, by_glpk, by_scip])
@pytest.mark.parametrize("case", ["an lp", "an lp with a constant", "a loosened ball", "odd names"], indirect=True)
def test_every_reader_gets_the_bound_from_mps(case, read, tmp_path):
    relaxed, bound = case
    relaxed.export(path := tmp_path / "p.mps")
    assert sign_of(path) * read(path) == bound


def test_a_box_that_the_bound_draws_on_is_exported(example, tmp_path):
    relaxed = example("least_squares_penalized").compile("lp")
    relaxed.export(path := tmp_path / "p.mps")
    result = relaxed.solve()
    assert result.relaxation_bound == approx(by_highs(path), rel=2e-5)


def test_the_box_from_a_first_point_is_exported_even_if_no_row_needs_it():
    known = random_models.case(83)
    relaxed = spdsl.parse(known.text, known.data).compile("minors")
    assert relaxed.solve().relaxation_bound <= driver.solve(relaxed.conic()).value * (1 + 1e-5) <= known.optimum


def test_a_format_that_cannot_hold_the_cones_is_refused(cli, problems, tmp_path):
    ran = cli("export", problems / "sparse_pca.spd", "--relax", "dspca", "--output", "p.mps")
    assert ran.status == 2 and ".cbf" in ran.err and not list(tmp_path.iterdir())


@every_case
def test_picos_gives_our_bound(case):
    relaxed, bound = case
    assert solved(relaxed.to_picos()) == bound


def test_a_picos_problem_has_the_models_names_and_can_be_extended():
    text = (
        "var C[3, 3] psd\nvar B[2, 3]\nmaximize C[1, 3] + B[1, 2]\nsubject to diag(C) == 1\n"
        " abs(B - [1, 2, 3; 4, 5, 6]) <= C[1, 2] - 0.5"
    )
    problem = spdsl.parse(text).compile().to_picos()
    matrix = problem.variables["C"]
    problem.add_constraint(matrix[0, 2] <= 0.25)
    problem.add_constraint(matrix[0, 1] <= 0.5001)
    problem.solve(solver="cvxopt")
    assert matrix.value[2, 0] == approx(0.25) and np.array(problem.variables["B"].value) == approx(
        np.arange(1, 7).reshape(2, 3), abs=1e-3
    )


SMOOTH = (
    "var x[2]\nvar X[2, 2] symmetric\nmaximize x[1]^0.3 + log(x[2]) + log_det(X)\nsubject to x <= 2\n trace(X) <= 6"
)


def read_cbf(path):
    """Straight to Clarabel, by the format's own definitions: PICOS's reader has neither EXP nor POW."""
    import clarabel
    from scipy.sparse import csc_array

    blocks = [block.splitlines() for block in path.read_text().partition("\n")[2].strip().split("\n\n")]
    sections = {lines[0]: [line.split() for line in lines[1:]] for lines in blocks}
    size, height = int(sections["VAR"][0][0]), int(sections["CON"][0][0])
    cost, matrix, const, cones, order = np.zeros(size), np.zeros((height, size)), np.zeros(height), [], []
    for array, name in ((cost, "OBJACOORD"), (matrix, "ACOORD"), (const, "BCOORD")):
        for *place, value in sections[name][1:]:
            array[tuple(map(int, place))] = float(value)
    weights = np.array(sections["POWCONES"][1:], float).reshape(-1, 3)[:, 1:]
    for kind, count in sections["CON"][1:]:
        rows = list(range(len(order), len(order) + int(count)))
        order += rows[::-1] if kind == "EXP" else rows
        if kind.endswith("POW"):
            first, second = weights[int(kind[1:-4])]
            cones.append(clarabel.PowerConeT(first / (first + second)))
        else:
            cones.append(clarabel.ExponentialConeT() if kind == "EXP" else clarabel.NonnegativeConeT(len(rows)))
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    assert sections["VER"] == [["3"]] and sections["OBJSENSE"] == [["MAX"]]
    solver = clarabel.DefaultSolver(
        csc_array((size, size)), -cost, csc_array(-matrix[order]), const[order], cones, settings
    )
    return -solver.solve().obj_val


def test_cbf_holds_exponential_and_power_cones(tmp_path):
    text = "var x[3]\nmaximize x[1]^0.3 + log(x[2]) + x[3]^0.8\nsubject to x <= [2; 3; 4]"
    spdsl.parse(text).compile().export(path := tmp_path / "p.cbf")
    assert read_cbf(path) == approx(2**0.3 + np.log(3) + 4**0.8, rel=1e-6)


@pytest.mark.parametrize("name", ["p.dat-s", "p.mps"])
def test_the_other_formats_refuse_them(name, tmp_path):
    with pytest.raises(spdsl.ModelError, match=r"(?s)exponential or power cones.*write \.cbf, which can"):
        spdsl.parse(SMOOTH).compile().export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_picos_problem_holds_them():
    problem = spdsl.parse(SMOOTH).compile().to_picos()
    problem.solve(solver="qics")
    assert problem.value == approx(2**0.3 + np.log(2) + np.log(9), rel=1e-6)
