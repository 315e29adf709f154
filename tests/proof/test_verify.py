"""`verify` on the command line, and on results that earlier releases stored."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

from spdsl.relaxations.table import RECIPES

STORED = Path(__file__).parents[1] / "stored"
SOLVERS = (
    "spdsl.backends.child.run",
    "spdsl.backends.highs_backend.Simplex.solve",
    "spdsl.structures.eigen.dspca.solve",
    "spdsl.structures.eigen.psi.solve",
    "spdsl.search.tree.Tree.step",
)


@pytest.fixture
def pca(cli):
    assert cli("examples", "sparse_pca").status == 0
    return "sparse_pca.spd"


@pytest.mark.parametrize("how", ["", "--relax dspca", "--relax eigen", "--relax strong", "--relax lp"])
def test_it_needs_no_solver_and_no_search(cli, pca, how, monkeypatch):
    cli("solve", pca, *how.split(), "--output", "r.json")
    for solver in SOLVERS:
        monkeypatch.setattr(solver, pytest.fail)
    ran, saved = cli("verify", pca, "r.json", "--json"), json.loads(Path("r.json").read_text())
    assert ran.status == 0 and not ran.json["not_checked"]
    assert (ran.json["rechecked_bound"], ran.json["proves"]) == (approx(saved["bound"]), saved["status"])


def test_it_ends_by_saying_what_it_has_established(cli, pca):
    cli("solve", pca, "--output", "r.json")
    Path(pca).write_text("# a new comment\n" + Path(pca).read_text())
    ran = cli("verify", pca, "r.json")
    assert ran.status == 0 and ran.out.splitlines()[-1].startswith("verified; proves: optimal, with the bound 3.08")


def root_of(saved):
    return saved["certificate"]["tree"]["nodes"][0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda saved: saved["variables"]["x"].__setitem__(0, 0.1), "breaks the constraint"),
        (lambda saved: saved.update(objective=3.2), "the objective at the point is"),
        (lambda saved: saved.update(bound=saved["objective"] + 1e-3), "give a gap of"),
        (lambda saved: saved.update(bound=1.0), "past the point's own objective"),
        (lambda saved: saved.update(relaxation_bound=3.09), "the certificate proves"),
        (lambda saved: saved.update(status="optimal"), "the status is optimal, with a gap of"),
        (lambda saved: saved.update(status="Optimal"), "there is no status Optimal"),
        (lambda saved: saved.update(sense="minimize"), "the model is to maximize"),
        (lambda saved: saved["support"]["x"].pop(), "the support is not that of the point"),
        (lambda saved: saved.update(checksum=""), "was changed"),
        (lambda saved: root_of(saved)["certificate"].update(level=5), "the certificate proves"),
        (lambda saved: root_of(saved).pop("certificate"), "damaged"),
        (lambda saved: Path("data/wine_correlation.csv").write_text("1,0\n0,1\n"), "Sigma in data"),
        (
            lambda saved: Path("sparse_pca.spd").write_text(Path("sparse_pca.spd").read_text().replace("== 1", "== 2")),
            "model has changed",
        ),
    ],
)
def test_it_fails_with_the_cause(cli, pca, change, words):
    cli("solve", pca, "--relax", "dspca", "--output", "r.json")
    change(saved := json.loads(Path("r.json").read_text()))
    Path("r.json").write_text(json.dumps(saved))
    ran = cli("verify", pca, "r.json")
    assert ran.status == 1 and words in ran.out


@pytest.mark.parametrize("path", sorted(STORED.glob("*.result.json")), ids=lambda path: path.name)
def test_results_stored_by_earlier_releases_still_verify(cli, path):
    shutil.copytree(STORED, "stored")
    ran, saved = (
        cli("verify", Path("stored", path.name.split(".")[0] + ".spd"), path, "--json"),
        json.loads(path.read_text()),
    )
    assert ran.status == 0
    if saved.get("searched"):  # format 1 kept no tree
        assert "tree was not kept" in ran.json["not_checked"][0] and ran.json["proves"] == "feasible"
    else:
        assert not ran.json["not_checked"] and ran.json["rechecked_bound"] == approx(saved["bound"])


def test_an_old_bound_that_rested_on_a_guess_is_not_a_failure(cli, problems):
    ran = cli("verify", problems / "best_subset.spd", STORED / "guessed_bound.json", "--json")
    assert (ran.status, ran.json["proves"]) == (0, "feasible") and 51 < ran.json["rechecked_bound"] < 51.15


def test_every_recipe_has_a_stored_result():
    assert {json.loads(path.read_text())["relaxation"] for path in STORED.glob("*.result.json")} >= set(RECIPES)
