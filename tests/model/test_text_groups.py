"""Groups with names."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import spdsl

FRAME = pd.DataFrame({"sector": ["tech", "oil", "Tech", "food", "oil"], "mu": [3.0, 4, 3.5, 5, 1]}, list("abcde"))
BODY = "\nvar w[n]\nmaximize mu' * w\nsubject to 0 <= w <= 1\n card(w, sector) <= 1"


@pytest.mark.parametrize(
    "sector",
    [
        FRAME["sector"].tolist(),
        FRAME["sector"].to_numpy(),
        FRAME["sector"].to_numpy(str),
        FRAME["sector"][::-1],
        FRAME[["sector"]].astype("category"),
    ],
)
def test_groups_from_python(sector):
    model = spdsl.parse("param mu[n]\nparam sector[n]" + BODY, {"mu": FRAME["mu"], "sector": sector})
    result = model.solve()
    assert (result.objective, result.support) == (approx(6.5), {"w": ["a", "c"]}) and model.verify(result).ok
    assert model.with_data(mu=FRAME["mu"] * [1, 2, 1, 1, 1]).solve().objective == approx(9)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("order", [("mu", "sector"), ("sector", "mu")])
def test_groups_from_a_file(tmp_path, index, order):
    FRAME.to_csv(tmp_path / "assets.csv", index=index)
    declared = "\n".join(f'param {name}[n] from "assets.csv" columns "{name}"' for name in order)
    (tmp_path / "m.spd").write_text(declared + BODY)
    assert spdsl.load(tmp_path / "m.spd").solve().objective == approx(6.5)


@pytest.mark.parametrize("header", ["sector\n", ""])
def test_groups_from_a_file_of_one_column(tmp_path, header):
    (tmp_path / "sectors.csv").write_text(header + "\n".join(FRAME["sector"]))
    (tmp_path / "m.spd").write_text('param mu[n] = [3, 4, 3.5, 5, 1]\nparam sector[n] from "sectors.csv"' + BODY)
    assert spdsl.load(tmp_path / "m.spd").solve().objective == approx(6.5)


HEAD = 'param mu[n] = [3, 4, 3.5, 5, 1]\nparam sector[n] = ["tech", "oil", "tech", "food", "oil"]'


@pytest.mark.parametrize(
    ("more", "optimum"),
    [
        ("", 6.5),
        ('w[i] <= 0.5 for i in 1..n if sector[i] == "tech"', 5),
        ("w[i] + w[j] <= 1 for i in 1..n, j in i+1..n if sector[i] == sector[j]", 5),
        ('card(w[1..3], ["p", "q", "r"]) <= 1\n card(w[4..5], sector[4..5]) <= 0', 4),
    ],
)
def test_text_in_the_model(more, optimum):
    assert spdsl.parse(f"{HEAD}{BODY}\n{more}").solve().objective == approx(optimum)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("sector' * w <= 1", "text cannot stand here"),
        ('w[i] == 0 for i in 1..n if sector[i] == "tehc"', "did you mean tech?"),
        ("w[i] == 0 for i in 1..n if sector[i] == 1", "only with text"),
        ('w[i] == 0 for i in 1..n if sector[i] < "oil"', "only with text"),
    ],
)
def test_text_is_no_number(more, words):
    with pytest.raises(spdsl.ModelError) as caught:
        spdsl.parse(f"{HEAD}{BODY}\n{more}")
    assert words in str(caught.value)


@pytest.mark.parametrize("gap", [None, "", "NA"])
def test_a_missing_group_is_refused(gap):
    sector = pd.Series(["tech", gap, "oil"])
    with pytest.raises(spdsl.DataError, match=r":2:\d+: error: entry 2 of sector is missing"):
        spdsl.parse("param mu[n]\nparam sector[n]" + BODY, {"mu": np.ones(3), "sector": sector})


def test_text_that_names_no_groups_is_still_a_fault():
    with pytest.raises(spdsl.DataError, match='"oil", not a number'):
        spdsl.parse("param y[n]\nvar x", {"y": pd.Series([1, "oil"])})
