"""A row of a comparison converges, or declines at once with its reason."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import spdsl
from spdsl.backends.congruences import Congruences
from spdsl.conic.cones import pack, unpack

SUBSETS = "param A[m, n]\nparam b[m]\nvar x[n]\nminimize ||A * x - b||_2^2 + 2 * card(x)"
FACTORS = """param F[n, f]\nvar w[n] nonneg\nminimize ||F' * w||_2^2 + ||w||_2^2
    subject to sum(w) == 1\nw <= 0.15\ncard(w) <= 20"""
CUT = "param W[n, n]\nvar x[n]\nmaximize (sum(W) - x' * W * x) / 4\nsubject to x in {-1, 1}\n"


def regression(rows, columns):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(rows, columns)) + 5 * random.normal(size=(rows, 1))
    return {"A": matrix, "b": matrix[:, :4].sum(axis=1) + random.normal(size=rows)}


def test_the_lifted_rows_converge_with_no_bounds_on_the_unknowns():
    model = spdsl.parse(SUBSETS, data := regression(100, 50))
    rows = {row.relaxation: row for row in model.compare(["shor", "perspective", "minors"])}
    assert not any("full accuracy" in note for row in rows.values() for note in row.notes)
    assert all(model.verify(row).ok for row in rows.values())
    full_fit = np.linalg.lstsq(data["A"], data["b"])[1][0]
    assert rows["shor"].relaxation_bound >= rows["perspective"].relaxation_bound > full_fit
    assert rows["minors"].relaxation_bound >= full_fit * (1 - 1e-4)


@pytest.mark.parametrize(
    ("text", "data", "recipe", "reason"),
    [
        (SUBSETS, regression(20, 50), "shor", "flat in directions"),
        *((FACTORS, {"F": np.ones((500, 2))}, recipe, "would take") for recipe in ("strong", "minors", "dd")),
    ],
    ids=["wide", "strong", "minors", "dd"],
)
def test_a_row_with_nothing_to_give_declines(text, data, recipe, reason):
    assert reason in spdsl.parse(text, data).compare([recipe])[0].declined


@pytest.mark.parametrize(("side", "accuracy"), [("", 1e-4), ("sum(x) == 0", 1e-3)])
def test_the_triangle_engine_equals_the_conic_path(side, accuracy):
    weights = np.triu(np.random.default_rng(0).random((30, 30)) < 0.5, 1) * 1.0
    model = spdsl.parse(CUT + side, {"W": weights + weights.T})
    native, conic = (model.solve("strong", solver) for solver in ("native", "dense"))
    assert native.relaxation_bound == pytest.approx(conic.relaxation_bound, rel=accuracy)
    assert native.certified and model.verify(native).ok


@pytest.mark.parametrize("densities", [[0.02], [1.0], [0.0, 0.02, 0.3, 1.0]], ids=["short", "long", "mixed"])
def test_a_blocks_normal_equations(densities):
    random, side = np.random.default_rng(0), 12
    packed = random.normal(size=(20, 78)) * (random.random((20, 78)) < random.choice(densities, (20, 1)))
    matrix, normal = np.cov(random.normal(size=(side, 30))), np.zeros((20, 20))
    Congruences(csr_array(packed), side).add_to(normal, matrix)
    assert normal == pytest.approx(packed @ np.transpose([pack(matrix @ unpack(row, side) @ matrix) for row in packed]))
