"""One suite over the table of recipes, and each engine against the conic path."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import spdsl
from spdsl.backends import driver, working_set
from spdsl.relaxations.table import RECIPES

NAMES = sorted(path.stem for path in (Path(__file__).parents[2] / "problems").glob("*.spd"))
PCA = "param F[m, n]\nparam v[n]\nparam shift = 0\nvar x[n]\nmaximize {} - {} * card(x)\nsubject to ||x||_2 {}\n{}"


@pytest.fixture(scope="module")
def solved(example):
    return {name: (model := example(name), model.solve()) for name in NAMES}


def test_every_bundled_problem_is_proven(solved):
    assert {name: result.status for name, (_, result) in solved.items()} == dict.fromkeys(NAMES, "optimal")


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_bounds_every_bundled_problem_or_says_why_not(solved, recipe):
    applied = 0
    for name, (model, best) in solved.items():
        (row,) = model.compare([recipe])
        if not isinstance(row, spdsl.Result):
            assert len(row.declined.split()) > 3
            continue
        applied, sign = applied + 1, 1 if row.sense == "minimize" else -1
        assert row.objective is not None and row.max_violation <= 1e-6, name
        assert row.bound is None or sign * (row.bound - best.objective) <= 1e-7 * abs(best.objective), name
        assert sign * (row.objective - best.bound) >= -1e-6 * abs(best.objective), name
        assert model.verify(row).ok and re.search(rf"relaxation {recipe}\n  \S", model.compile(recipe).explain()), name
    assert applied


@pytest.mark.parametrize("recipe", ["dspca", "eigen"])
@pytest.mark.parametrize("seed", range(16))
def test_pca_engines_equal_the_conic_path(recipe, seed):
    random = np.random.default_rng(seed)
    size = 36 if recipe == "dspca" and seed % 4 == 0 else 9
    data = {
        "F": random.normal(size=(random.choice([4, 12]), size)),
        "v": random.normal(size=size) * (random.random(size) < 0.6),
    }
    objective = random.choice(["||F * x||_2^2", "x' * (F' * F - 3 * eye(n)) * x"])
    penalty, limit = [(0, "card(x) <= 3"), (1.5, ""), (0.5, "card(x) <= 4"), (0, "||x||_1 <= 1.7")][random.integers(4)]
    side = random.choice(["", "", "x[1] == 0", "v' * x == 0"])
    model = spdsl.parse(
        PCA.format(objective, penalty, random.choice(["== 1", "<= 1", "== 1.2"]), f"{limit}\n{side}"), data
    )
    native, conic = (model.solve(recipe, solver, accuracy=1e-7) for solver in ("native", "clarabel"))
    assert native.relaxation_bound == approx(conic.relaxation_bound, rel=3e-6) and native.certified
    assert model.verify(native).ok


@pytest.mark.parametrize("seed", range(10))
def test_the_perspective_engine_equals_the_conic_path(seed):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(15, random.choice([8, 30]))) + random.choice([0, 3]) * random.normal(size=(15, 1))
    text = f"""param A[m, n]\nparam b[m]\nvar x[n], c
        minimize ||A * x + c - b||_2^2 + {random.choice([0.01, 1, 10])} * ||x||_2^2 +
            {[0, 0.5, 0.1][seed % 3]} * card(x)
        subject to card(x) <= {[3, 99, 4][seed % 3]}"""
    model = spdsl.parse(text, {"A": matrix, "b": matrix[:, :3].sum(axis=1) + random.normal(size=15)})
    bounds = [
        model.solve(*how).relaxation_bound
        for how in (("perspective", "native"), ("perspective", "clarabel"), ("boolean", "clarabel"))
    ]
    assert bounds == approx([bounds[0]] * 3, rel=1e-5)


@pytest.mark.parametrize("times", [0.5, 1.01, 1.5, 30])
@pytest.mark.parametrize("seed", range(3))
def test_the_min_card_engine_equals_the_conic_path(example, seed, times):
    random = np.random.default_rng(seed)
    matrix, target = random.normal(size=(6, 15)), random.normal(size=6)
    model = example("min_card_ball", A=matrix, b=target, sigma=times * np.linalg.norm(np.linalg.pinv(matrix) @ target))
    native, conic = (model.solve("perspective", solver) for solver in ("native", "clarabel"))
    assert (native.status == "infeasible") == (times < 1) and model.verify(native).ok
    assert times < 1 or native.relaxation_bound == approx(conic.relaxation_bound, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "cone", "recipe"),
    [
        ("sparse_pca", "sdp", "strong"),
        ("sparse_pca", "socp", "minors"),
        ("sparse_pca", "lp", "dd"),
        ("min_card_ball", "socp", "perspective"),
        ("min_card_ball", "lp", "l1"),
    ],
)
def test_a_cone_picks_the_first_recipe_within_it(example, name, cone, recipe):
    result = example(name).solve(cone)
    assert (result.relaxation, result.cone) == (recipe, cone)


def test_el_ghaouis_results_are_stated_only_where_they_hold(example):
    def notes(matrix, rho):
        return " ".join(example("sparse_pca_penalized", Sigma=matrix, rho=rho).solve("eigen").notes)

    spiked = np.diag([9.0, 2, 1, 0.1]) + 0.05
    assert all(words in notes(spiked, 0.5) for words in ("1 of the 4 variables", "rank one", "psi / pi"))
    correlated = np.corrcoef(np.random.default_rng(1).normal(size=(8, 5)))
    assert "psi / pi" not in notes(correlated, 0.5) and "rank one" not in notes(correlated, 0.5)
    assert notes(spiked, 10) == ""


def test_nonnegative_sparse_pca(example, problems):
    text = (problems / "sparse_pca.spd").read_text() + "  x >= 0\n"
    matrix = np.array([[2, -1.5, 0.5], [-1.5, 2, 0.2], [0.5, 0.2, 2]])
    for relax in (None, "dspca", "strong"):
        result = spdsl.parse(text, {"Sigma": matrix, "k": 2}).solve(relax)
        assert result["x"] == approx([0.5**0.5, 0, 0.5**0.5]) and result.bound >= 2.5 - 1e-9


def test_low_rank_models():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(6, 5))
    result = spdsl.parse(
        "param M[m, n]\nvar X[m, n]\nminimize ||X - M||_F^2\nsubject to rank(X) <= 2", {"M": matrix}
    ).solve()
    assert result.objective == approx((np.linalg.svd(matrix)[1][2:] ** 2).sum()) and result.bound <= result.objective
    whole = random.normal(size=(8, 1)) @ random.normal(size=(1, 8))
    text = "param K[m, n] partial\nvar X[m, n]\nminimize rank(X)\nsubject to known(X - K) == 0"
    result = spdsl.parse(text, {"K": np.where(random.random((8, 8)) < 0.3, np.nan, whole)}).solve()
    assert result.objective == 1 and result["X"] == approx(whole, abs=1e-6)


def test_a_wide_matrix_never_forms_its_covariance():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(20, 6000))
    matrix[:, :5] += 4 * random.normal(size=(20, 1))
    text = "param A[m, n]\nvar x[n]\nmaximize x' * cov(A) * x\nsubject to x' * x == 1\ncard(x) <= 5"
    tracemalloc.start()
    result = spdsl.parse(text, {"A": matrix}).solve("dspca")
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.support == {"x": [1, 2, 3, 4, 5]} and result.certified and result.gap < 0.05
    assert used < 8 * 6000**2 / 4


@pytest.mark.parametrize("recipe", ["strong", "minors"])
@pytest.mark.parametrize(
    ("slope", "penalty", "rows"),
    [(0, 0, "== 1\ncard(x) <= 4"), (0, 15, "<= 1"), (5, 0, "<= 1\ncard(x) <= 3\nx[1] >= 0.2\nv' * x <= 0")],
)
def test_a_working_set_of_cones_gives_the_whole_forms_bound(recipe, slope, penalty, rows, monkeypatch):
    random = np.random.default_rng(slope + penalty)
    factor = random.normal(size=(40, 28))
    factor[:, :6] += random.normal(size=(40, 1))
    text = PCA.format(f"||F * x||_2^2 + {slope} * v' * x", penalty, rows, "")
    model = spdsl.parse(text, {"F": factor, "v": random.normal(size=28)})
    counts, solve = [], driver.solve
    monkeypatch.setattr(driver, "solve", lambda *a, **k: counts.append(a[0].rows.count) or solve(*a, **k))
    quick = model.solve(recipe)
    most = max(counts)
    monkeypatch.setattr(working_set, "ROUNDS", 0)
    assert quick.relaxation_bound == approx(model.solve(recipe).relaxation_bound, rel=1e-5)
    assert most < max(counts) and quick.certified and model.verify(quick).ok
