"""`pca`, `classify` and `apply`, on tables and cubes."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from pytest import approx

from spdsl.analysis.classifier import folds
from spdsl.data.samples import open_data

STORED = Path(__file__).parent / "stored"
CUBE = np.random.default_rng(0).integers(100, 4000, (7, 5, 12)).astype("uint16")
WAVELENGTHS = np.arange(900, 1020, 10)


@pytest.fixture
def wine(problems):
    return problems / "data/wine.csv"


def test_apply_reproduces_the_training_scores_whatever_the_column_order(cli, wine):
    assert (
        cli(
            "pca",
            wine,
            "--except",
            "cultivar",
            "--preprocess",
            "snv",
            "--preprocess",
            "scale",
            "--nonzeros",
            "4,3",
            "--output",
            "fit",
        ).status
        == 0
    )
    assert {path.name for path in Path("fit").iterdir()} == {
        "fit.json",
        "loadings.csv",
        "scores.csv",
        "scree.png",
        "loadings.png",
        "scores.png",
        "sparsity.png",
        "variance.png",
    }
    table, scores = pd.read_csv(wine), pd.read_csv("fit/scores.csv", index_col=0).to_numpy()
    table.sample(frac=1, axis=1, random_state=0).rename(columns=str.upper).to_csv(
        "shuffled.csv", index=False, sep=";", decimal=","
    )
    table.to_csv("bare.csv", index=False, header=False)
    for path in (wine, "shuffled.csv", "bare.csv"):
        assert pd.read_csv(io.StringIO(cli("apply", "fit/fit.json", path).out), index_col=0).to_numpy() == approx(
            scores
        )
    raw = table.drop(columns="cultivar")
    snv = raw.sub(raw.mean(axis=1), axis=0).div(raw.std(axis=1), axis=0)
    assert (((snv - snv.mean()) / snv.std()) @ pd.read_csv("fit/loadings.csv", index_col=0)).to_numpy() == approx(
        scores
    )
    table.drop(columns="hue").to_csv("short.csv", index=False)
    assert "lacks 1 of the fit's columns: hue" in cli("apply", "fit/fit.json", "short.csv").err


def test_apply_knows_its_own_wavelengths_in_any_order(cli):
    table = pd.DataFrame(CUBE.reshape(-1, 12), columns=WAVELENGTHS)
    table.to_csv("t.csv", index=False)
    table.sample(frac=1, axis=1, random_state=0).to_csv("shuffled.csv", index=False)
    cli("pca", "t.csv", "--output", "fit")
    assert cli("apply", "fit", "shuffled.csv").out == Path("fit/scores.csv").read_text()


def test_leaving_one_out_with_classes_that_are_mostly_numbers(cli):
    Path("t.csv").write_text("a,b,class\n1,2,1\n2,1,1\n1,1,1\n1,0,1\n5,6,blank\n6,5,blank\n6,6,blank\n")
    found = cli("classify", "t.csv", "--label", "class", "--linear", "--gamma", 10, "--cv", 7, "--json").json
    assert (found["classes"], found["cv_errors"]) == (["1", "blank"], 0)


def test_classify_three_classes_and_apply(cli, wine):
    found = cli(
        "classify",
        wine,
        "--label",
        "cultivar",
        "--components",
        "4",
        "--preprocess",
        "scale",
        "--gamma",
        "1",
        "--cv",
        "3",
        "--output",
        "fit",
        "--json",
    ).json
    classes = cli("apply", "fit", wine, "--json").json["classes"]
    assert (pd.read_csv(wine)["cultivar"] != classes).sum() == found["training_errors"] <= 8 and found[
        "cv_errors"
    ] <= 15
    assert Path("fit/boundary.png").exists()


def test_cross_validation_is_the_same_on_two_jobs(cli, wine):
    serial, parallel = (
        cli(
            "classify", wine, "--label", "cultivar", "--linear", "--gamma", "0.1", "--cv", "3", "--jobs", jobs, "--json"
        ).json
        for jobs in (1, 2)
    )
    assert serial == parallel


def test_replicates_stay_in_one_fold():
    groups = np.repeat(np.arange(20), 3)
    assert all(not set(groups[train]) & set(groups[test]) for train, test in folds(groups % 2, 5, groups, 0))


@pytest.mark.parametrize(
    "arguments",
    [
        "pca {} --components 99",
        "pca {} --nonzeros 0",
        "pca {} --nonzeros 2 --penalty 1",
        "pca {} --nonzeros 1,2 --components 3",
        "pca {} --method nosuch",
        "pca {} --preprocess msc",
        "pca {} --except nosuch",
        "pca {} --covariance",
        "pca {} --mask {}",
        "pca {} --output {}",
        "classify {} --label alcohol",
        "classify {} --label cultivar --cv 1",
        "classify {} --label cultivar --gamma -1",
        "classify {} --label cultivar --inside 2",
        "apply {} {}",
    ],
)
def test_faults(cli, wine, arguments):
    ran = cli(*(wine if word == "{}" else word for word in arguments.split()))
    assert (ran.status, ran.out) == (2, "") and ran.err.startswith("error: ")


def test_labels_that_look_like_formulas_stay_text(cli):
    Path("t.csv").write_text("id,=A1,@b\n=cmd,1,2\n+x,2,1\n-y,4,5\n")
    cli("pca", "t.csv", "--output", "fit")
    assert [pd.read_csv(f"fit/{name}.csv").iloc[:, 0].tolist() for name in ("loadings", "scores")] == [
        ["'=A1", "'@b"],
        ["'=cmd", "'+x", "'-y"],
    ]


def write_cube(kind):
    if kind in ("bil", "bip", "bsq"):
        big = kind == "bsq"
        stored = CUBE.transpose({"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}[kind]).astype(
            ">u2" if big else "<u2"
        )
        Path("c.raw").write_bytes(bytes(6) + stored.tobytes())
        listed = ",\n".join(map(str, WAVELENGTHS))
        Path("c.hdr").write_text(
            "ENVI\n; a comment\nSamples = 5\nlines = 7\nbands = 12\ndata type = 12\nheader offset = 6\n"
            f"interleave = {kind.upper()}\n{'byte order = 1' * big}\nwavelength = {{{listed}}}\n"
        )
        return "c.raw" if big else "c.hdr"
    np.save("c.npy", CUBE) if kind == "npy" else scipy.io.savemat("c.mat", {"cube": CUBE, "wavelengths": WAVELENGTHS})
    return f"c.{kind}"


@pytest.mark.parametrize("kind", ["bil", "bip", "bsq", "npy", "mat"])
def test_a_cube_read_in_chunks_equals_its_table(cli, monkeypatch, kind):
    monkeypatch.setattr("spdsl.data.samples.CHUNK_ENTRIES", 130)
    mask = np.random.default_rng(1).random((7, 5)) < 0.8
    np.savetxt("mask.csv", mask, "%d", ",")
    np.savetxt("pixels.csv", np.vstack([WAVELENGTHS, CUBE[mask]]), "%d", ",")
    options = "--preprocess", "snv", "--nonzeros", "3", "--json"
    found, wanted = (
        cli("pca", write_cube(kind), "--mask", "mask.csv", *options).json,
        cli("pca", "pixels.csv", *options).json,
    )
    assert found["samples"] == mask.sum() and found["components"][1]["loadings"] == approx(
        wanted["components"][1]["loadings"]
    )
    assert kind == "npy" or found["components"][0]["support"] == wanted["components"][0]["support"]


def test_a_cubes_scores_have_their_pixels_places(cli):
    cli("pca", write_cube("bil"), "--background", 2000, "--output", "fit")
    places = pd.read_csv("fit/scores.csv")[["line", "sample"]].to_numpy()
    assert np.array_equal(places - 1, np.argwhere(CUBE.mean(axis=2) > 2000)) and Path("fit/score_images.png").exists()
    Path("c.raw").write_bytes(bytes(100))
    assert "has 100 bytes" in cli("pca", "c.hdr").err


@pytest.mark.parametrize("name", ["pca", "classifier"])
def test_fits_stored_by_earlier_releases_still_apply(cli, wine, name):
    found = pd.read_csv(io.StringIO(cli("apply", STORED / f"{name}.fit.json", wine).out))
    assert found.to_numpy()[::20] == approx(pd.read_csv(STORED / f"{name}.applied.csv").to_numpy())


def test_gasoline(cli, data_folder):
    found = cli(
        "pca",
        data_folder / "nir/gasoline.csv",
        "--except",
        "octane",
        "--preprocess",
        "snv",
        "--components",
        3,
        "--nonzeros",
        160,
        "--json",
    ).json
    assert found["adjusted_variance_ratio"][-1] >= 0.91 and found["pca_variance_ratio"][-1] == approx(0.940, abs=5e-4)
    assert [len(each["support"]) for each in found["components"]] == [160] * 3


def test_pitprops(cli, data_folder):
    found = cli("pca", data_folder / "pitprops/pitprops.csv", "--covariance", "--nonzeros", 5, "--json").json
    assert 13 * np.diff(found["adjusted_variance_ratio"], prepend=0) == approx([3.406155, 2.173092], abs=1e-6)


def test_the_corn_kernel(data_folder):
    samples = open_data(data_folder / "hyperspectral/corn-kernel-hyperspectral.hdr").samples()
    pixels = np.vstack([values for values, _ in samples.chunks()])
    assert (pixels.shape, pixels.sum(), samples.columns[0]) == ((1333, 580), 465077677, "366.551")


@pytest.mark.parametrize("form", ["--linear", "--gamma=0.1"])
def test_unscaled_wdbc(cli, data_folder, form):
    assert (
        cli("classify", data_folder / "twoclass/wdbc.csv", "--label", "benign", form, "--cv", 5, "--json").json[
            "cv_errors"
        ]
        <= 0.05 * 569
    )
