"""Every backend against SDPLIB's published optima."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from spdsl.backends import choice, driver
from spdsl.backends.contract import Raw
from spdsl.base.arrays import peak
from spdsl.base.clock import Deadline
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder

every_backend = pytest.mark.parametrize("solver", choice.BACKENDS)
PROVEN = ["control1", "control2", "mcp100", "theta1", "truss1", "truss4"]
# Their duals have no interior, so a bound may be out of reach. The point must still come this near the optimum.
ILL_POSED = {"hinf1": 2e-3, "qap5": 1e-5}
QUICK = [*PROVEN, *ILL_POSED, "infd1", "infp1"]


def read_sdpa(path):
    lines = [re.sub("[,{}()]", " ", line).split() for line in path.read_text().splitlines() if line[0] not in '"*']
    count, sides, entries = (
        int(lines[0][0]),
        [int(word) for word in lines[2][: int(lines[1][0])]],
        np.array(lines[4:], float),
    )
    out = Builder()
    unknowns = Affine.of(out.variables(count))
    for number, side in enumerate(sides, 1):
        matrix, _, i, j, value = entries[entries[:, 1] == number].T
        places, value = (i - 1 if side < 0 else (i - 1) * side + j - 1).astype(int), value * np.where(i == j, 1, 2)
        const = -np.bincount(places, value * (matrix == 0), -side if side < 0 else side**2)
        rows = Affine(places[matrix > 0], matrix[matrix > 0].astype(int) - 1, value[matrix > 0], const)
        out.nonneg(rows, "") if side < 0 else out.semidefinite(rows, side, "")
    return out.build((unknowns * np.array(lines[3], float)).sum())


@pytest.fixture
def solved(data_folder):
    """A problem, what a backend makes of it, and its published optimum."""

    def solve(name, solver, seconds=np.inf):
        program = read_sdpa(data_folder / f"sdplib/{name}.dat-s")
        published = pd.read_csv(data_folder / "sdplib/optimal.csv", index_col=0).loc[name, "optimal_value"]
        return program, driver.solve(program, solver, Deadline.after(seconds)), published

    return solve


def check_nothing_is_false(found, published):
    assert found.ray is None and found.bound.value <= published + 3e-5 * abs(published)
    assert not found.settled(1e-4) or found.bound.value == approx(published, rel=2e-4)


def check_answer(name, program, found, published):
    if name == "infp1":
        assert found.ray is None and found.bound.value == np.inf
    elif name == "infd1":
        assert found.ray is not None and found.bound.value == -np.inf
    else:
        check_nothing_is_false(found, published)
        assert found.settled(1e-4) or name in ILL_POSED
        assert found.point is not None and program.cost @ found.point == approx(
            published, rel=ILL_POSED.get(name, 2e-4)
        )
        assert program.cones.outside(program.rows.at(found.point)) <= 1e-5 * peak(program.rows.term_sizes(found.point))


@every_backend
@pytest.mark.parametrize("name", QUICK)
def test_sdplib_is_solved(solved, name, solver):
    check_answer(name, *solved(name, solver))


@pytest.mark.parametrize("name", QUICK)
def test_a_backend_that_returns_nothing_would_be_caught(solved, name, monkeypatch):
    silent = replace(choice.BACKENDS["scs"], solve=lambda *_: Raw("solved"), blind_seconds=lambda _: 0.0)
    monkeypatch.setitem(choice.BACKENDS, "scs", silent)
    outcome = solved(name, "scs")
    with pytest.raises(AssertionError):
        check_answer(name, *outcome)


@every_backend
@pytest.mark.parametrize("name", ["arch0", "gpp100"])
def test_a_solve_that_is_cut_short_claims_nothing_false(solved, name, solver):
    """Each takes a quarter of a minute or more."""
    check_nothing_is_false(*solved(name, solver, seconds=2.0)[1:])
