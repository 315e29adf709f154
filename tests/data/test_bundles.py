"""One file that gives several parameters."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import spdsl

TEXT = "param A[m, n]\nparam b[m]\nparam k = 2\nvar x[n]\nminimize ||A * x - b||_2^2\nsubject to card(x) <= k"
ARRAYS = {"unused": np.ones((2, 2)), "A": np.eye(3), "b": np.array([1.0, 2, 3]), "k": np.array(1)}


def saved(path, arrays=ARRAYS):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".mat":
        pytest.importorskip("scipy.io").savemat(path, {**arrays, "remark": "not numbers"})
    else:
        book = pytest.importorskip("openpyxl").Workbook()
        for name, values in arrays.items():
            sheet = book.create_sheet(name)
            for row in values.reshape(len(np.atleast_1d(values)), -1).tolist():
                sheet.append(row)
        book.save(path)
    return path


@pytest.mark.parametrize("name", ["all.npz", "k=1 #2.mat", "all.xlsx"])
def test_it_gives_every_parameter_that_it_names(name, cli, tmp_path):
    Path("m.spd").write_text(TEXT)
    model = spdsl.load("m.spd", saved(tmp_path / name))
    assert model.solve().objective == approx(5) and model.with_data(name, k=2).solve().objective == approx(1)
    assert cli("solve", "m.spd", "--data", name, "--json", "--output", "r.json").json["objective"] == approx(5)
    assert cli("verify", "m.spd", "r.json", "--data", name).status == 0
    assert cli("solve", "m.spd", "--data", "k=2", "--data", name, "--json").json["objective"] == approx(1)
    assert [row["objective"] for row in cli("sweep", "m.spd", "k=1,2", "--data", name, "--json").json] == approx([5, 1])
    assert "input" in cli("solve", "m.spd", "--data", name, "--output", name).err


def test_a_file_that_gives_nothing_is_refused(cli, tmp_path):
    Path("m.spd").write_text(TEXT)
    Path("A.csv").write_text("1,2\n3,4\n")
    Path("broken.npz").write_text("PK")
    saved(tmp_path / "other.npz", {"X": np.eye(2)})
    for name, said in {
        "other.npz": "it holds X; the model has A, b, k",
        "A.csv": "as in A=A.csv",
        "absent.mat": "there is no file",
        "broken.npz": "cannot read",
    }.items():
        ran = cli("check", "m.spd", "--data", name)
        assert ran.status == 2 and said in ran.err
    with pytest.raises(spdsl.DataError, match="must be a dictionary"):
        spdsl.parse(TEXT, np.eye(3))
