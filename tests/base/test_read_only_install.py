"""An install that cannot be written to, for a user with no home folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import spdsl

PROGRAM = """
import spdsl
from spdsl.cli.main import main
from spdsl.base import jit
from spdsl.structures.eigen import pivot_loops
import numpy as np

assert "site" in spdsl.__file__
assert main(["examples", "sparse_pca"]) == main(["solve", "sparse_pca.spd", "--plot", "x.png"]) == 0
jit.compiled(pivot_loops._keep_largest)(np.array([1.0, 3.0, 2.0]), heap := np.zeros(2))
assert heap.tolist() == [2, 3]
"""


def test_parsing_compiling_and_plotting_need_no_cache(tmp_path, problems):
    site = tmp_path / "site"
    shutil.copytree(Path(spdsl.__file__).parent, site / "spdsl", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("grammars", "problems"):
        shutil.copytree(problems.parent / name, site / name)
    # Permissions do not stop root. A file that stands where a folder is wanted stops everyone.
    for package in site.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    (tmp_path / "nowhere").touch()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL", "NUMBA_"))}
    environment = {**kept, "HOME": str(tmp_path / "nowhere/home"), "PYTHONPATH": str(site)}
    ran = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, ran.stderr
    assert "optimal" in ran.stdout and (tmp_path / "x.png").stat().st_size > 0
