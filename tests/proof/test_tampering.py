"""Whatever is done to a saved result, `verify` never establishes something false."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

import spdsl
from spdsl.conic.program import Builder
from spdsl.proof import saved as stored
from spdsl.proof.arrays import decoded, encoded
from spdsl.relaxations.table import RECIPES

PROBLEMS = Path(__file__).parents[2] / "problems"
random = np.random.default_rng(0)
NOISE = {"A": random.normal(size=(30, 14)), "y": random.normal(size=30), "k": 5}
POLYHEDRON = {"A": (WALLS := random.normal(size=(20, 12))), "b": WALLS @ random.normal(size=12) - 0.5, "sigma": 8}
WEIGHTS = np.triu(random.normal(size=(16, 16)), 1)
# With a loose gap or one relaxation, a result leaves room for a forged claim to be false.
CASES = {
    "pivots": ("sparse_pca", {}, {}),
    "ratio": ("sparse_cca", {"k": 3}, {}),
    "shared": ("shared_components", {}, {}),
    "dspca": ("sparse_pca", {}, {"relax": "dspca"}),
    "eigen": ("sparse_pca_penalized", {}, {"relax": "eigen"}),
    "conic": ("sparse_pca", {}, {"relax": "shor"}),
    "subsets": ("best_subset", NOISE, {}),
    "separable": ("portfolio", {}, {}),
    "chain": ("change_points", {}, {}),
    "listed": ("max_cut", {}, {}),
    "cuts": ("max_cut", {"W": WEIGHTS + WEIGHTS.T}, {}),
    "simplex": ("fewest_errors", {}, {}),
    "box from a point": ("least_squares_penalized", {}, {"relax": "l1"}),
    "convex": ("basis_pursuit", {}, {}),
    "known blocks": ("low_rank_completion", {}, {}),
    "singular values": ("ridge_completion", {}, {}),
}


def places(value, path=()):
    """Every field, and of a long list the first few and the last."""
    if path:
        yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from places(item, (*path, key))
    elif isinstance(value, list):
        for at in sorted({0, 1, 2, len(value) - 1} & set(range(len(value)))):
            yield from places(value[at], (*path, at))


def forgeries(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value * 0.9, value * 1.1 + 1, -value - 1, 0, 1e300, None]
    if isinstance(value, np.ndarray):
        return [
            value * 2,
            -value,
            np.zeros_like(value),
            value[:-1],
            value[::-1],
            value * np.nan if value.dtype.kind == "f" else value + 1,
        ]
    if isinstance(value, str):
        return [
            "optimal",
            "infeasible",
            "unbounded",
            "minimize",
            "maximize",
            "plain",
            "lp",
            "recipe/convex",
            "eigen/pivots",
        ]
    if isinstance(value, list):
        return [value[:-1], value[1:], value + value[-1:], []]
    return [{}, None] if value is not None else [0.0, 1e300, True]


def forged(saved, path, value):
    changed = parent = copy.deepcopy(saved)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return {**changed, "certificate": encoded(changed["certificate"])}


def checked(model, saved, folder):
    (path := folder / "forged.json").write_text(json.dumps(saved))
    try:
        return model.verify(path)
    except spdsl.DataError:
        return None


@pytest.mark.parametrize("case", CASES)
def test_each_field_changed_in_turn(example, case, tmp_path):
    name, data, options = CASES[case]
    model = example(name, **data)
    optimum, result = model.solve(gap=1e-8).objective, model.solve(**options)
    sign, slack = 1 if result.sense == "minimize" else -1, 2e-6 * abs(optimum)
    saved = stored.record(model.problem, result)
    saved = json.loads(json.dumps(saved)) | {"certificate": decoded(json.loads(json.dumps(saved["certificate"])))}
    for path in places(saved):
        value = saved
        for key in path:
            value = value[key]
        for forgery in forgeries(value):
            changed = forged(saved, path, forgery)
            resealed = {**changed, "checksum": stored._seal(changed)} if changed["format"] in stored.SEALED else changed
            for version in (changed, resealed) if resealed != changed else (changed,):
                if (report := checked(model, version, tmp_path)) is None:
                    continue
                assert report.proves in ("optimal", "feasible", "unknown"), path
                assert report.rechecked_bound is None or sign * (report.rechecked_bound - optimum) <= slack, path
                if report.proves == "optimal" and report.ok:
                    assert sign * (version["objective"] - optimum) <= 1.01e-4 * abs(optimum), path
                if report.ok and not report.not_checked:
                    assert version["bound"] is None or sign * (version["bound"] - optimum) <= slack, path
                    assert (version["sense"], version["support"]) == (result.sense, result.support), path
                    assert version["status"] == report.proves or version["allowed_gap"] != result.allowed_gap, path


@pytest.mark.parametrize(("name", "data"), [("sparse_inequalities", POLYHEDRON), ("min_card_ball", {})])
def test_a_proof_with_a_leaf_removed_or_a_bound_raised_fails(example, name, data, tmp_path):
    model = example(name, **data)
    saved = json.loads(json.dumps(stored.record(model.problem, model.solve())))
    nodes = saved["certificate"]["tree"]["nodes"]
    leaves = [at for at, node in enumerate(nodes) if not node.keys() & {"branch", "fixed", "parts"}]
    assert len(leaves) > 1 and checked(model, saved, tmp_path).proves == "optimal"
    for at in leaves[:10]:
        saved["certificate"]["tree"]["nodes"] = nodes[:at] + nodes[at + 1 :]
        report = checked(model, saved, tmp_path)
        assert not report.ok and report.proves == "feasible"

    saved = json.loads(json.dumps(stored.record(model.problem, model.solve(relax="l1"))))
    assert saved["status"] == "feasible"
    saved |= {"status": "optimal", "bound": saved["objective"], "gap": 0.0}
    saved["certificate"]["tree"]["nodes"][0]["bound"] = model.problem.form.report.from_model(saved["objective"])
    report = checked(model, saved | {"checksum": stored._seal(saved)}, tmp_path)
    assert not report.ok and report.proves == "feasible"


@pytest.fixture
def shuffled_rows(monkeypatch):
    """From now on, each conic form is built with its rows in another order."""

    def start(whole_blocks):
        for method in ("zero", "nonneg"):
            add = getattr(Builder, method)

            def shuffled(self, rows, *details, add=add, **options):
                add(self, rows if whole_blocks else rows[random.permutation(len(rows))], *details, **options)

            monkeypatch.setattr(Builder, method, shuffled)
        build = Builder.build

        def reordered(self, objective):
            for blocks in self._parts.values():
                blocks.reverse()
            return build(self, objective)

        monkeypatch.setattr(Builder, "build", reordered)

    return start


@pytest.mark.parametrize("whole_blocks", [True, False], ids=["blocks", "rows"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_saved_results_outlive_a_change_in_a_recipes_rows(example, recipe, whole_blocks, shuffled_rows, tmp_path):
    ranked = {"nuclear": "low_rank_completion", "matrix_perspective": "ridge_completion"}
    name = {"convex": "basis_pursuit", **ranked}.get(recipe, "sparse_pca")
    name = "min_card_ball" if recipe in ("perspective", "boolean", "l1") else name
    result = example(name).solve(recipe, "clarabel")
    result.save(tmp_path / "r.json")
    shuffled_rows(whole_blocks)
    report = example(name).verify(tmp_path / "r.json")
    assert report.ok and not report.not_checked and report.rechecked_bound == pytest.approx(result.bound, rel=1e-5)


@pytest.mark.parametrize("path", sorted(PROBLEMS.glob("*.spd")), ids=lambda path: path.stem)
def test_every_gallery_problem_is_verified_in_full(path, tmp_path):
    assert_verified_in_full(spdsl.load(path), tmp_path)


def test_every_reference_model_is_verified_in_full(data_folder, tmp_path):
    paths = sorted((data_folder.parent / "models").glob("*.spd"))
    assert paths
    for path in paths:
        assert_verified_in_full(spdsl.load(path), tmp_path)


def assert_verified_in_full(model, folder):
    model.solve().save(folder / "r.json")
    report = model.verify(folder / "r.json")
    assert (report.proves, report.failures, report.not_checked) == ("optimal", [], [])
