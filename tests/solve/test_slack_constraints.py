"""A constraint that never binds changes no answer, and at most doubles the effort."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import spdsl

GALLERY = sorted((Path(__file__).parents[2] / "problems").glob("*.spd"))
REFERENCE = ["best_subset", "completion", "fewest_errors", "genes", "max_cut", "min_card", "portfolio"]
REFERENCE += ["quadratic_classifier", "sparse_inequalities", "sparse_pca", "sparse_pca_penalized"]
CONSTRAINTS = {
    "norm": "||vec({x})||_2 <= {far}",
    "one_norm": "||vec({x})||_1 <= {far}",
    "ball": "sum_squares({x} - 1) <= {far}^2",
    "maximum": "max({x}) <= {far}",
    "card": "card({x}) <= {size}",
}
FIXED_EFFORT = 0.005  # for finding a point, and so seeing that the constraint is slack; many solves take less in all


@cache
def plain(path):
    return spdsl.load(path).solve()


def check(path, kind, monkeypatch):
    before, text = plain(path), path.read_text(encoding="utf-8")
    name = next(iter(before.variables))
    values = np.asarray(before[name])
    rule = CONSTRAINTS[kind].format(x=name, far=f"{100 * (np.abs(values).sum() + values.size):.3g}", size=values.size)
    monkeypatch.chdir(path.parent)
    after = spdsl.parse(text + ("\n" if "subject to" in text else "\nsubject to\n") + rule).solve(effort=10)
    assert (before.status, after.status) == ("optimal", "optimal")
    assert after.objective == approx(before.objective, rel=1e-4, abs=1e-7)
    assert after.effort <= 2 * before.effort + FIXED_EFFORT


@pytest.mark.parametrize("kind", CONSTRAINTS)
@pytest.mark.parametrize("path", GALLERY, ids=lambda path: path.stem)
def test_gallery(path, kind, monkeypatch):
    check(path, kind, monkeypatch)


@pytest.mark.parametrize("kind", CONSTRAINTS)
@pytest.mark.parametrize("name", REFERENCE)
def test_reference_models(data_folder, name, kind, monkeypatch):
    check(data_folder.parent / "models" / f"{name}.spd", kind, monkeypatch)


@pytest.mark.parametrize(
    ("on_matrix", "on_vector"),
    [
        ("||X||_1 <= 2.25", "||x||_1 <= 1.5"),
        ("max(X) <= 0.36", "||x||_inf <= 0.6"),
        ("max(abs(vec(X))) <= 0.36", "||x||_inf <= 0.6"),
        ("||X||_F <= 4", "||x||_2 <= 2"),
    ],
)
def test_a_norm_of_an_outer_product_is_one_of_its_vector(problems, on_matrix, on_vector, monkeypatch):
    monkeypatch.chdir(problems)
    text = (problems / "sparse_pca_lifted.spd").read_text(encoding="utf-8")
    lifted, plain = (spdsl.parse(f"{text}\n{rule}").solve(effort=0.5) for rule in (on_matrix, on_vector))
    assert (lifted.objective, lifted.bound) == approx((plain.objective, plain.bound), rel=1e-4)


def test_more_quadratic_equations_than_unknowns():
    """The local solver would corrupt memory on these."""
    text = "var x[5]\nvar X[5, 5] symmetric\nmaximize sum(x)\nsubject to X == x * x'\nsum_squares(X - 1) <= 1"
    assert spdsl.parse(text).solve(effort=0.1).bound >= 5 * 1.2**0.5 * (1 - 1e-9)
