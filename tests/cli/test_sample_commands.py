"""`pca`, `classify` and `apply`, on tables and cubes."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from PIL import Image
from pytest import approx

from spdsl.data.source import SampleRequest, open_source

STORED = Path(__file__).parents[1] / "stored"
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
    first, second = (((snv - snv.mean()) / snv.std()) @ pd.read_csv("fit/loadings.csv", index_col=0)).to_numpy().T
    assert np.column_stack([first, second - first * (first @ second) / (first @ first)]) == approx(scores)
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


@pytest.mark.parametrize(
    "arguments",
    [
        "pca {} --components 99",
        "pca {} --nonzeros 0",
        "pca {} --nonzeros 2 --penalty 1",
        "pca {} --nonzeros 1,2 --components 3",
        "pca {} --method nosuch",
        "pca {} --preprocess nosuch",
        "pca {} --preprocess d1:15",
        "pca {} --range 1..5",
        "pca {} --color nosuch",
        "classify {} --label cultivar --linear --quadratic",
        "classify {} --label cultivar --components 14",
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
    options = "--covariance", "--nonzeros", 5, "--deflation", "projection", "--json"
    found = cli("pca", data_folder / "pitprops/pitprops.csv", *options).json
    assert 13 * np.diff(found["adjusted_variance_ratio"], prepend=0) == approx([3.406155, 2.173092], abs=1e-6)


def test_the_corn_kernel(data_folder):
    source = open_source(SampleRequest(path=str(data_folder / "hyperspectral/corn-kernel-hyperspectral.hdr")))
    samples = source.samples(source.variables())
    pixels = np.vstack([values for values, _ in samples.chunks()])
    assert (pixels.shape, pixels.sum(), samples.columns[0]) == ((1333, 580), 465077677, "366.551")


@pytest.mark.parametrize("form", ["--linear", "--quadratic --gamma=0.1"])
def test_unscaled_wdbc(cli, data_folder, form):
    assert (
        cli(
            "classify", data_folder / "twoclass/wdbc.csv", "--label", "benign", *form.split(), "--cv", 5, "--json"
        ).json["cv_errors"]
        <= 0.05 * 569
    )


def test_the_default_on_mayonnaise_with_replicates_together(cli, data_folder):
    table = pd.read_csv(data_folder / "nir/mayonnaise.csv")
    pd.concat([table, pd.Series(np.arange(162) // 3, name="jar")], axis=1).to_csv("t.csv", index=False)
    found = cli("classify", "t.csv", "--label", "oil_type", "--groups", "jar", "--cv", 5, "--json").json
    assert found["cv_accuracy"] >= 0.94 and found["variables"] == 351
    assert np.sum(found["confusion_matrix"], axis=1).tolist() == [42, 24, 24, 24, 24, 24]


def test_the_default_on_tecator_and_wdbc_is_as_good_as_the_linear_form(cli, data_folder):
    table = pd.read_csv(data_folder / "nir/tecator.csv")
    table.assign(fat=table["fat"] > 20).to_csv("t.csv", index=False)
    for path, label, errors in (("t.csv", "fat", 5), (data_folder / "twoclass/wdbc.csv", "benign", 13)):
        assert cli("classify", path, "--label", label, "--cv", 5, "--json").json["cv_errors"] <= errors


def write_scaled_cube():
    write_cube("bil")
    with Path("c.hdr").open("a") as header:
        header.write("reflectance scale factor = 1000\nbbl = {1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1}\n")
    return "c.hdr"


def test_a_fit_in_format_1_takes_a_cubes_values_as_it_learnt_them(cli):
    found = pd.read_csv(io.StringIO(cli("apply", STORED / "cube.fit.json", write_scaled_cube()).out))
    assert found.to_numpy()[::5] == approx(pd.read_csv(STORED / "cube.applied.csv").to_numpy())


def test_a_fit_and_a_band_that_the_new_cube_marks_bad(cli):
    cli("pca", write_cube("bil"), "--output", "whole")
    assert "920 of c.hdr: marked bad" in cli("apply", "whole", write_scaled_cube()).err
    cli("pca", "c.hdr", "--include", 920, "--output", "asked")
    assert cli("apply", "asked", "c.hdr").out == Path("asked/scores.csv").read_text()


def test_a_saved_fit_repeats_its_range_and_steps_on_spectra_in_columns(cli):
    table = pd.DataFrame(CUBE.reshape(-1, 12), columns=WAVELENGTHS)
    table.to_csv("rows.csv", index=False)
    table[:3].T.rename_axis("nm").add_prefix("s").to_csv("columns.csv")
    ran = cli("pca", "rows.csv", "--range", "900..940,970..1010", "--preprocess", "msc,d1:5", "--output", "fit")
    assert ran.out.startswith("10 variables (900 to 1010), 35 samples") and "2 of the 12 wavelengths" in ran.err
    assert "--transpose" in cli("apply", "fit", "columns.csv").err
    found = cli("apply", "fit", "columns.csv", "--transpose", "--json").json
    assert found["samples"] == ["s0", "s1", "s2"]
    assert found["scores"] == approx(pd.read_csv("fit/scores.csv", index_col=0).to_numpy()[:3])


def test_what_is_no_feature_and_no_class_is_left_out_and_said(cli):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    table.assign(n=range(40), dead=0, state=["NA", ""] + ["sound"] * 19 + ["bruised"] * 19).to_csv("t.csv", index=False)
    ran = cli("classify", "t.csv", "--label", "state", "--linear", "--json")
    assert (ran.json["classes"], ran.json["samples"], ran.json["variables"]) == (["bruised", "sound"], 38, 3)
    assert ran.json["training_errors"] > 5 and all(note in ran.err for note in ran.json["notes"])
    assert all(words in ran.err for words in ('"n": a running number', "2 of the 40 samples", '"dead": constant'))
    assert "above every variable's variance" in cli("pca", "t.csv", "--penalty", 9).err


def test_a_column_that_colours_the_plots_is_a_variable_only_on_request(cli, wine):
    ran = cli("pca", wine, "--color", "cultivar", "--json")
    assert ran.json["variables"] == 13 and "no variable" in ran.err
    assert cli("pca", wine, "--color", "cultivar", "--include", "cultivar", "--json").json["variables"] == 14


def test_apply_reports_accuracy_where_the_classes_are_there(cli, wine):
    trained = cli(
        "classify", wine, "--label", "cultivar", "--gamma", 0.01, "--linear", "--output", "fit", "--json"
    ).json
    found = cli("apply", "fit", wine, "--json").json
    assert found["confusion_matrix"] == trained["confusion_matrix"] and found["errors"] == trained["training_errors"]
    assert found["accuracy"] == approx(np.mean(pd.read_csv(wine)["cultivar"] == found["classes"]))
    plain = cli("apply", "fit", wine)
    assert plain.out == Path("fit/classes.csv").read_text() and "accuracy" in plain.err
    table = pd.read_csv(wine)
    table.assign(cultivar=[9, None, *table["cultivar"][2:]]).to_csv("odd.csv", index=False)
    odd = cli("apply", "fit", "odd.csv", "--json").json
    assert odd["confusion_classes"] == [1, 2, 3, 9] and np.sum(odd["confusion_matrix"]) == 177
    table.drop(columns="cultivar").to_csv("new.csv", index=False)
    assert "accuracy" not in cli("apply", "fit", "new.csv", "--json").json
    assert cli("apply", "fit", wine, "--output", "map.png").status == 2 and not Path("map.png").exists()


def test_from_a_cube_and_a_label_image_to_a_class_map(cli):
    truth = 1 + (np.arange(35).reshape(7, 5) % 5 > 2)
    np.save("c.npy", CUBE + 9000.0 * (truth == 2)[:, :, None] * (np.arange(12) > 5))
    Image.fromarray((truth * (np.arange(7) < 4)[:, None]).astype("uint8")).save("some.png")
    np.save("all.npy", truth)
    assert cli("classify", "c.npy", "--label", "some.png", "--output", "fit", "--json").json["samples"] == 20
    assert cli("apply", "fit", "c.npy", "--label", "all.npy", "--output", "map.png", "--json").json["accuracy"] == 1
    for path in ("map.png", "fit/class_map.png"):
        pixels = np.asarray(Image.open(path).convert("RGB"))
        first, second = ((pixels == colour).all(axis=2).sum() for colour in ([0, 114, 178], [213, 94, 0]))
        assert first / second == approx(3 / 2, rel=0.05)


def test_plots_name_the_axis_and_a_reused_folder_keeps_nothing_stale(cli, wine):
    Path("fit").mkdir()
    shutil.copy(STORED / "classifier.fit.json", "fit/fit.json")
    for name in ("boundary.png", "mine.png", "scores.pdf"):
        Path("fit", name).touch()
    cli("pca", write_cube("bil"), "--output", "fit")
    table = pd.DataFrame(CUBE.reshape(-1, 12), columns=[f"{each} cm-1" for each in WAVELENGTHS[::-1]])
    table.assign(kind=["oak", "$ash$"] * 17 + [None]).to_csv("t.csv", index=False)
    cli("pca", "t.csv", "--color", "kind", "--plot-format", "svg", "--output", "fit")
    own = json.loads(Path("fit/fit.json").read_text())["files"]
    assert {path.name for path in Path("fit").iterdir()} == {*own, "fit.json", "mine.png", "scores.pdf"}
    assert {Path(name).suffix for name in own} == {".csv", ".svg"}
    loadings, scores = (Path(f"fit/{name}.svg").read_text(encoding="utf-8") for name in ("loadings", "scores"))
    assert "Wavenumber (cm⁻¹)" in loadings and all(each in scores for each in ("Dense PC2 (", "oak", "no value"))
