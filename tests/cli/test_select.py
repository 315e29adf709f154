"""`spdsl select`, and what reads its fit."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression, LogisticRegression

import spdsl

random = np.random.default_rng(0)
TABLE = pd.DataFrame(random.normal(size=(80, 4)).round(3) * [1, 10, 100, 1], columns=["age", "dose", "mass", "noise"])
TABLE.insert(0, "region", random.choice(["north", "south", "west"], 80))
TABLE["ward"] = random.choice([11, 12, 15], 80)
TABLE["y"] = TABLE.age - TABLE.mass / 50 + 3 * (TABLE.region == "south") + 0.3 * random.normal(size=80)
CODED = pd.get_dummies(TABLE[["age", "mass", "region"]], drop_first=True)


@pytest.fixture
def table(cli):
    TABLE.to_csv("table.csv", index=False)


def test_from_a_table_to_predictions(cli, table):
    found = cli("select", "table.csv", "--target", "y", "--output", "fit", "--json").json
    expected = LinearRegression().fit(CODED, TABLE.y).predict(CODED)
    assert (found["support"], found["status"], found["ridge"]) == (["age", "mass", "region"], "optimal", 0)
    assert [row["nonzeros"] for row in found["path"]] == [1, 2, 3, 4, 5, 6] and len(found["coefficients"]) == 4
    assert found["path"][2]["objective"] == approx(np.square(expected - TABLE.y).sum())
    assert pd.read_csv("fit/predictions.csv").prediction.to_numpy() == approx(expected)
    assert all(Path("fit", name).exists() for name in ("path.png", "fitted.png", "path.csv", "coefficients.csv"))
    new = TABLE[["y", "mass", "region", "age"]]  # only what the fit uses, in another order
    new.to_csv("new.csv", index=False)
    applied = cli("apply", "fit/fit.json", "new.csv", "--json").json
    assert applied["predictions"] == approx(expected) and applied["rmse"] == approx((expected - TABLE.y).std(ddof=0))
    loaded = spdsl.load_fit("fit/fit.json")
    assert loaded.predict(new) == approx(expected) and loaded.support_ == found["support"]
    with pytest.raises(spdsl.DataError, match='"east", which the fit never saw'):
        loaded.predict(new.replace("west", "east"))


def test_weights_kept_columns_codes_and_runners_up(cli):
    weights = np.random.default_rng(1).uniform(0.5, 2, 80)
    TABLE.assign(w=weights).to_csv("table.csv", index=False)
    options = ["--weights", "w", "--keep", "ward", "--categorical", "ward", "--nonzeros", 3, "--top", 4, "--json"]
    found = cli("select", "table.csv", "--target", "y", *options).json

    def squares(names):
        coded = pd.get_dummies(TABLE.astype({"ward": str})[["ward", *names]])
        return weights @ (LinearRegression().fit(coded, TABLE.y, weights).predict(coded) - TABLE.y) ** 2

    best = sorted(map(squares, itertools.combinations(TABLE.columns[:5], 2)))[:4]
    assert [each["objective"] for each in (found, *found["alternatives"])] == approx(best)
    assert found["status"] == "optimal" and all("ward" in each["support"] for each in found["alternatives"])


def test_two_classes_get_probabilities(cli):
    frame = TABLE.drop(columns="region").assign(y=np.where(TABLE.y > 1, "ill", "well"))
    frame.to_csv("table.csv", index=False)
    found = cli("select", "table.csv", "--target", "y", "--nonzeros", 2, "--output", "fit", "--json").json
    chosen = frame[["age", "mass"]] / frame[["age", "mass"]].std(ddof=0)
    peer = LogisticRegression(C=0.5, tol=1e-10).fit(chosen, frame.y)
    assert (found["support"], found["classes"]) == (["age", "mass"], ["ill", "well"])
    applied, loaded = cli("apply", "fit", "table.csv", "--json").json, spdsl.load_fit("fit")
    assert applied["probabilities"] == approx(peer.predict_proba(chosen)[:, 1], abs=1e-5)
    assert applied["classes"] == list(peer.predict(chosen)) and applied["accuracy"] == approx(
        loaded.score(frame, frame.y)
    )
    assert loaded.predict_proba(frame.iloc[:, :-1].to_numpy()) == approx(peer.predict_proba(chosen), abs=1e-5)


def test_repeated_labels_and_truth_values(cli):
    frame = TABLE[["age", "mass", "y"]].assign(south=TABLE.region == "south").rename(columns={"mass": "age"})
    frame.to_csv("table.csv", index=False)
    assert len(cli("select", "table.csv", "--target", "y", "--output", "fit", "--json").json["coefficients"]) == 3
    expected = LinearRegression().fit(values := frame.drop(columns="y").to_numpy(float), frame.y).predict(values)
    assert spdsl.load_fit("fit").predict(frame) == approx(expected)


def test_a_table_of_categories_alone(cli):
    TABLE[["region", "y"]].to_csv("table.csv", index=False)
    assert cli("select", "table.csv", "--target", "y", "--output", "fit").status == 0
    means = TABLE.groupby("region").y.transform("mean")
    assert cli("apply", "fit", "table.csv", "--json").json["predictions"] == approx(list(means))


def test_spectra_in_columns_within_a_range_and_preprocessed(cli):
    spectra = pd.DataFrame(np.random.default_rng(2).normal(size=(40, 30)).cumsum(axis=1), columns=range(1100, 1160, 2))
    inside = spectra.loc[:, 1110:1140]
    treated = inside.sub(inside.mean(axis=1), axis=0).div(inside.std(axis=1), axis=0)
    frame = spectra.assign(fat=2 * treated[1120] - treated[1134] + 7).rename(index="s{}".format)
    frame.T.to_csv("columns.csv", index_label="Wavelength")
    options = ["--transpose", "--range", "1110..1140", "--preprocess", "snv", "--max-nonzeros", 4, "--output", "fit"]
    found = cli("select", "columns.csv", "--target", "fat", *options, "--json").json
    assert (found["coefficients"], found["intercept"]) == (approx({"1120": 2, "1134": -1}), approx(7))
    assert spdsl.load_fit("fit").predict(spectra.iloc[:, ::-1]) == approx(frame.fat.to_numpy())


def test_a_cube_gets_a_map_of_predictions(cli):
    cube = np.random.default_rng(3).normal(size=(6, 7, 5))
    np.save("cube.npy", cube)
    np.save("fat.npy", cube[:, :, 2] + 10)
    assert cli("select", "cube.npy", "--target", "fat.npy", "--output", "fit", "--json").json["support"] == ["3"]
    assert cli("apply", "fit", "cube.npy", "--json").json["predictions"] == approx(cube[:, :, 2].ravel() + 10)
    assert cli("apply", "fit", "cube.npy", "--output", "map.png").status == 0 and Path("map.png").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--target yy", "has no column"),
        ("--target region", "spdsl classify"),
        ("--target y --weights age", "needs a weight of 0 or more"),
        ("--target y --keep y", "another use"),
        ("--target y --keep age,dose --nonzeros 1", "2 predictors are kept"),
        ("--target y --cv 1", "folds"),
        ("--target y --groups ward", "too few"),
        ("--target y --nonzeros 0", "from 1"),
    ],
)
def test_mistakes_are_named(cli, table, options, words):
    ran = cli("select", "table.csv", *options.split())
    assert ran.status == 2 and words in ran.err


@pytest.mark.parametrize(
    "damage", [{"intercept": None}, {"weights": [[1.0]]}, {"effects": {"region": 3}}, {"classes": [1]}]
)
def test_a_damaged_fit_is_refused(cli, table, damage):
    cli("select", "table.csv", "--target", "y", "--nonzeros", 1, "--cv", 2, "--output", "fit")
    Path("bad.json").write_text(json.dumps(json.loads(Path("fit/fit.json").read_text()) | damage))
    assert "is damaged" in cli("apply", "bad.json", "table.csv").err


@pytest.mark.parametrize("command", ["pca", "classify --label region --linear --gamma 1"])
def test_other_fits_load_as_estimators(cli, table, command):
    name, *options = command.split()
    cli(name, "table.csv", *options, "--output", "fit")
    applied, loaded = cli("apply", "fit", "table.csv", "--json").json, spdsl.load_fit("fit")
    if name == "pca":
        assert loaded.transform(TABLE.iloc[:, ::-1]) == approx(np.array(applied["scores"]))
    else:
        assert list(loaded.predict(TABLE.iloc[:, ::-1])) == applied["classes"]


def test_the_path_on_gasoline_begins_with_the_enumerated_optima(cli, data_folder):
    path = cli("select", data_folder / "nir/gasoline.csv", "--target", "octane", "--json").json["path"]
    assert [row["objective"] for row in path[:3]] == approx([25.342976, 2.547247, 1.816286], rel=1e-6)
    assert all(fewer["objective"] > more["objective"] for fewer, more in itertools.pairwise(path))
