"""The commands that take a model: their output, their files and their exit statuses."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pygments.token import Error
from pytest import approx

import spdsl
from spdsl.report.highlight import SpdLexer


@pytest.fixture
def pca(cli):
    assert cli("examples", "sparse_pca").status == 0
    return "sparse_pca.spd"


def test_solve_shows_the_chosen_variables_by_name(cli, pca):
    ran = cli("solve", pca, "--data", "k=2")
    assert ran.status == 0 and ran.err == ""
    assert all(words in ran.out for words in ("optimal", "1.864564", "total_phenols", "0.707107", "2 of 13"))


def test_json_has_the_promised_fields(cli, pca):
    found = cli("solve", pca, "--relax", "dspca", "--json").json
    assert set(found) >= {
        "status",
        "sense",
        "objective",
        "bound",
        "gap",
        "certified",
        "relaxation",
        "cone",
        "relaxation_bound",
        "solver",
        "seconds",
        "max_violation",
        "variables",
        "support",
        "notes",
    }
    assert found["gap"] == approx((found["bound"] - found["objective"]) / found["objective"])


def test_data_on_the_command_line(cli, pca):
    np.savetxt("S.txt", np.diag([1.0, 5, 2]))
    assert cli("solve", pca, "--data", "Sigma=S.txt", "--data", "k=1", "--json").json["support"] == {"x": [2]}
    assert cli("solve", pca, "--data", "Sigma=[2, 1; 1, 2]", "--json").json["objective"] == approx(3)


@pytest.mark.parametrize(
    "arguments",
    [
        "solve none.spd",
        "solve . ",
        "solve {} --data k",
        "solve {} --data j=1",
        "solve {} --data k=2.5",
        "solve {} --data k=[1,",
        "solve {} --gap x",
        "solve {} --nonsense",
        "solve {} --output no/such/r.json",
        "solve {} --plot p.txt",
        "sweep {}",
        "sweep {} k=3..1",
        "sweep {} k=1..99999999999",
        "sweep {} j=1..2",
        "sweep {} k=1,2 --jobs 0",
        "compare {} --relax nosuch",
        "export {} --output p.txt",
        "verify {} {}",
        "examples nosuch",
        "nosuch",
    ],
)
def test_faults_exit_with_2_and_no_output(cli, pca, arguments):
    ran = cli(*arguments.replace("{}", pca).split())
    assert (ran.status, ran.out) == (2, "") and "error: " in ran.err


def test_check_gives_positions(cli, pca):
    assert cli("check", pca, "--json").json["variables"] == {"x": [13]}
    Path("bad.spd").write_text("var x[2]\nminimize sum(xy)")
    ran = cli("check", "bad.spd", "--json")
    assert ran.status == 2 and ran.err.startswith("bad.spd:2:14: error: ")
    assert (
        ran.json["errors"][0].items() >= {"line": 2, "column": 14, "end_column": 16, "hint": "did you mean x?"}.items()
    )


def test_compare_is_tightest_first_and_declined_last(cli, pca):
    rows = cli("compare", pca, "--json", "--plot", "c.png").json
    bounds = [row["relaxation_bound"] for row in rows if "declined" not in row]
    assert len(bounds) == 6 and bounds == sorted(bounds) and all("declined" in row for row in rows[6:])
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


def test_explain_says_what_is_dropped_and_why_this_solver(cli, pca):
    Path(pca).write_text(Path(pca).read_text() + "  x[1] >= x[2]\n")
    out = cli("explain", pca, "--relax", "dspca").out
    assert all(
        words in out
        for words in ("both sides were squared", "normal form", "||X||_1 <= 4", "linear inequalities (1)", "native:")
    )


@pytest.mark.parametrize(
    "arguments",
    ["solve {} --output {}", "solve {} --output data/wine_correlation.csv", "sweep {} k=1 --output data/../{}"],
)
def test_no_output_overwrites_an_input(cli, pca, arguments):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    ran = cli(*arguments.replace("{}", pca).split())
    assert (
        ran.status == 2
        and "is an input" in ran.err
        and before == {path: path.read_bytes() for path in Path().rglob("*.*")}
    )


def test_examples_keep_a_changed_copy(cli, pca):
    Path(pca).write_text("mine")
    assert cli("examples", "sparse_pca").status == 2 and Path(pca).read_text() == "mine"
    assert "max_cut" in cli("examples").out


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    from spdsl.base.files import replacing

    (target := tmp_path / "r.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(target) as scratch:
        scratch.write_text("ha")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_labels_stay_text_everywhere(example, tmp_path):
    labels = ["=1+1", "<b>[red]$\\nosuch{$\x1b[2J"]
    model = example("sparse_pca", Sigma=pd.DataFrame([[2.0, 1], [1, 2]], labels, labels))
    result, rows = model.solve(), model.sweep(k=[2])
    assert "[red]" in repr(result) and "\x1b" not in repr(result) + repr(rows)
    assert "<b>" not in result._repr_html_() + rows._repr_html_() and ",'=1+1 " in rows.to_csv()
    result.plot(tmp_path / "p.svg")
    assert "<b>" not in (tmp_path / "p.svg").read_text() and result.to_frame()["label"].tolist() == labels


def test_version_solvers_and_completion(cli):
    assert cli("--version").out.strip() == spdsl.__version__
    assert {"native", "clarabel", "scs", "cvxopt"} <= set(cli("solvers", "--json").json)
    assert "--relax" in cli("completion", "bash").out


def test_the_lexer_knows_every_bundled_model(problems):
    from pygments.lexers import get_lexer_for_filename

    assert isinstance(get_lexer_for_filename("model.spd"), SpdLexer)
    assert Error not in {kind for path in problems.glob("*.spd") for kind, _ in SpdLexer().get_tokens(path.read_text())}
