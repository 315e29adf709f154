"""The project as a whole: its layers, its docs' examples, and its installed form."""

import ast
import doctest
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import spdsl
from spdsl.relaxations.table import RECIPES
from spdsl.structures.table import STRUCTURES

ROOT = Path(__file__).parents[1]
LAYERS = [
    "base",
    "syntax",
    "data",
    "conic",
    "model",
    "passes",
    "backends",
    "search",
    "structures",
    "relaxations",
    "heuristics",
    "solve",
    "report",
    "proof",
    "api",
    "analysis",
    "estimators",
    "cli",
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    paths = list((ROOT / "spdsl" / layer).rglob("*.py"))
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    imported = {
        node.module.split(".")[1]
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("spdsl.")
    }
    assert paths and imported <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_no_two_classes_share_a_name():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "spdsl").rglob("*.py"))
    counts = Counter(name for source in sources for name in re.findall(r"^class (\w+)", source, re.MULTILINE))
    assert counts and not [name for name, count in counts.items() if count > 1]


def test_the_search_names_no_structure_or_recipe():
    words = {
        word
        for path in (ROOT / "spdsl" / "search").glob("*.py")
        for word in re.findall(r"\w+", path.read_text(encoding="utf-8"))
    }
    literals = {
        node.value
        for path in (ROOT / "spdsl" / "search").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant)
    }
    assert not words & {name for each in STRUCTURES for name in (each.name, each.__name__)}
    assert not literals & set(RECIPES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, cli):
    """In order, in one empty folder. A console block's output lines must each appear, unless they hold a time."""
    text, names = page.read_text(encoding="utf-8"), {}
    for kind, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if kind == "python":
            exec(block, names)
        elif kind == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
            names = test.globs
        elif kind == "spd":
            if named := re.match(r"# (\w+\.spd)", block):
                Path(named[1]).write_text(block, encoding="utf-8")
            spdsl.parse(block)
        elif kind == "console":
            for command, shown in re.findall(r"^\$ spdsl (.*)\n((?:[^$].*\n|\n)*)", block, re.MULTILINE):
                ran = cli(*shlex.split(command))
                assert ran.status == (2 if "error:" in shown else 0), ran.err
                for line in shown.splitlines():
                    assert " ".join(line.partition("...")[0].split()) in " ".join((ran.out + ran.err).split()), ran.out
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([^)#:]+)[)#]", text))


def test_the_gallery_lists_every_problem():
    assert set(re.findall(r"problems/(\w+)\.spd", (ROOT / "docs/gallery.md").read_text(encoding="utf-8"))) == {
        path.stem for path in (ROOT / "problems").glob("*.spd")
    }


def test_a_small_model_loads_no_heavy_package(problems):
    code = f"import spdsl, sys; spdsl.load({str(problems / 'sparse_pca.spd')!r}).solve(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded and not {"numba", "matplotlib", "pandas", "sklearn", "picos", "scipy"} & set(loaded)


def test_a_wheel_built_through_the_sdist_works_outside_the_checkout(tmp_path):
    def run(*arguments, **options):
        return subprocess.run(
            [sys.executable, "-m", *arguments], cwd=tmp_path, capture_output=True, text=True, check=True, **options
        ).stdout

    run("build", "--no-isolation", "--outdir", tmp_path, ROOT)
    run("zipfile", "--extract", next(tmp_path.glob("*.whl")), "site")
    installed = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    assert (tmp_path / "site/spdsl/py.typed").exists() and (tmp_path / "site/spdsl/grammars/spd.lark").exists()
    run("spdsl", "examples", "sparse_pca", env=installed)
    assert "flavanoids" in run("spdsl", "solve", "sparse_pca.spd", env=installed)
