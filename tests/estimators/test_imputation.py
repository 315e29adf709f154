"""`LowRankImputer` and `spdsl impute`."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from random_completions import planted
from sklearn.impute import KNNImputer

import spdsl
from spdsl.estimators import LowRankImputer


@pytest.mark.parametrize("rank", [None, 3])
def test_exact_data_is_recovered_in_any_units(rank):
    whole, known = planted(60, 30, 3, 0.7, noise=0)
    units = np.logspace(-100, 100, 30)
    imputer = LowRankImputer(rank).fit((known[:50] + 7) * units)
    filled = imputer.transform((known + 7) * units)
    assert imputer.rank_ == 3 and filled / units - 7 == approx(whole, abs=1e-6)
    assert np.array_equal(filled[~np.isnan(known)], ((known + 7) * units)[~np.isnan(known)])


def test_noisy_data_gets_its_rank_and_an_honest_error():
    whole, known = planted(200, 40, 4, 0.6, noise=0.3)
    frame = pd.DataFrame(known, index=[f"s{at}" for at in range(200)], columns=[f"v{at}" for at in range(40)])
    imputer = LowRankImputer().set_output(transform="pandas")
    filled = imputer.fit_transform(frame)
    assert filled.index.equals(frame.index) and filled.columns.equals(frame.columns) and imputer.rank_ == 4
    assert np.std((filled.to_numpy() - whole)[np.isnan(known)]) < 0.75 * 0.3
    assert imputer.held_out_error_ == approx(np.sqrt(np.mean(0.3**2 / np.nanvar(known, axis=0))), rel=0.25)
    assert list(imputer.plot().axes[0].lines[0].get_ydata()) == list(imputer.held_out_errors_)


def test_constant_columns_and_empty_rows():
    known = planted(30, 6, 2, 0.8)[1]
    known[:, 0], known[3] = 5.0, np.nan
    filled = LowRankImputer().fit_transform(known)
    assert (filled[:, 0] == 5).all() and filled[3] == approx(np.nanmean(known, axis=0), abs=0.3)
    known[:, 1] = np.nan
    with pytest.raises(spdsl.DataError, match="column 2 has no value"):
        LowRankImputer().fit(known)


def test_gasoline(data_folder):
    whole = pd.read_csv(data_folder / "nir/gasoline.csv").to_numpy()[:, 1:]
    known = np.where(np.random.default_rng(0).random(whole.shape) < 0.3, np.nan, whole)
    ours, neighbours = (np.linalg.norm(each.fit_transform(known) - whole) for each in (LowRankImputer(), KNNImputer()))
    assert ours < 0.6 * neighbours


@pytest.mark.parametrize(("separator", "mark", "turned"), [(",", ".", False), (";", ",", False), ("\t", ".", True)])
def test_the_command_fills_the_gaps_and_changes_no_other_cell(cli, separator, mark, turned):
    whole, known = planted(30, 8, 2, 0.85, noise=0)
    rows = [["name", "remark", *"abcdefgh"]]
    for at, values in enumerate(known):
        cells = ["NA" * (at % 2) if np.isnan(each) else f"{each:.6f}".replace(".", mark) for each in values]
        rows.append([f"sample {at}", "dry; old" * (at % 3 > 0), *cells])
    with Path("in.csv").open("w", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows(zip(*rows, strict=True) if turned else rows)
    options = ["--transpose", "--header"] * turned
    ran = cli("impute", "in.csv", "--output", "out.csv", "--plot", "error.svg", "--json", *options)
    assert (ran.status, ran.json["rank"], ran.json["filled"]) == (0, 2, np.isnan(known).sum())
    written = np.array(list(csv.reader(Path("out.csv").read_text().splitlines(), delimiter=separator)))
    written = written.T if turned else written
    assert np.array_equal(written != np.array(rows), np.pad(np.isnan(known), ((1, 0), (2, 0))))
    assert np.char.replace(written[1:, 2:], mark, ".").astype(float) == approx(whole, abs=1e-3)
    assert Path("error.svg").exists()


def test_a_sample_with_no_value_keeps_its_place(cli):
    known = planted(20, 5, 1, 0.9, noise=0)[1]
    known[7] = np.nan
    pd.DataFrame(known, columns=list("abcde")).to_csv("in.csv", index=False)
    np.save("in.npy", known)
    for source, output in (("in.csv", "a.csv"), ("in.csv", "b.npy"), ("in.npy", "c.npy")):
        assert "no value at all" in cli("impute", source, "--rank", 1, "--output", output).err
    assert pd.read_csv("a.csv").to_numpy() == approx(np.load("c.npy"), abs=1e-5) == np.load("b.npy")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("pca in.csv --nonzeros 1", "spdsl impute"),
        ("impute in.csv --output in.csv", "in.csv"),
        ("impute in.csv --output out.png", "what kind of table"),
        ("impute in.csv --output out.csv --rank 9", "from 1 to 3"),
        ("impute coded.csv --output out.csv", "a code for a missing value"),
    ],
)
def test_faults_are_named(cli, arguments, words):
    Path("in.csv").write_text(text := "a,b,c\n1.5,2,3\n2.5,,1\n4,1,7.5\n3,3,\n")
    Path("coded.csv").write_text(text + "1,-999,2\n")
    ran = cli(*arguments.split())
    assert ran.status == 2 and words in ran.err and not Path("out.csv").exists() and Path("in.csv").read_text() == text
