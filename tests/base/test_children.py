"""No process outlives the one that started it."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")

# Each child says that it has started by making a file, and then never ends.
DEAF = """
import ctypes, os, pathlib, time

def holding_the_lock(*arguments):
    pathlib.Path(f"started-{os.getpid()}").touch()
    ctypes.PyDLL(None).sleep(600)

def waiting(*arguments):
    pathlib.Path(f"started-{os.getpid()}").touch()
    time.sleep(600)
"""
A_SOLVER = f"""
import dataclasses, deaf, spdsl
from spdsl.backends.choice import BACKENDS
solve = deaf.{"holding_the_lock" if sys.platform == "linux" else "waiting"}
BACKENDS["scs"] = dataclasses.replace(BACKENDS["scs"], solve=solve, blind_seconds=lambda program: 100.0)
spdsl.parse("var x[2]\\nminimize ||x||_2\\nsubject to sum(x) == 1").solve(solver="scs")
"""
WORKERS = """
import deaf
from spdsl.base.parallel import spread
list(spread(deaf.waiting, None, [1, 2], jobs=2))
"""
A_COMMAND = """
import deaf, sys
from spdsl.cli.main import script
from spdsl.solve import sweep
sweep._whole_chain = deaf.waiting
open("m.spd", "w").write("param k = 1\\nvar x\\nminimize (x - k)^2")
sys.argv[1:] = ["sweep", "m.spd", "k=1,2", "--jobs", "2"]
sys.exit(script())
"""


def eventually(holds, seconds=60):
    end = time.monotonic() + seconds
    while not holds() and time.monotonic() < end:
        time.sleep(0.02)
    return holds()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def busy(code, count, folder):
    """A parent whose children are at work, and all the processes under it."""
    (folder / "deaf.py").write_text(DEAF)
    children = []
    with subprocess.Popen([sys.executable, "-c", code], cwd=folder, stderr=subprocess.PIPE, text=True) as parent:
        try:
            assert eventually(lambda: len(list(folder.glob("started-*"))) == count)
            children += psutil.Process(parent.pid).children(recursive=True)
            assert len(children) >= count
            yield parent, children
        finally:
            for process in (parent, *children):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.mark.parametrize("ending", ["terminate", "kill"])
@pytest.mark.parametrize(("code", "count"), [(A_SOLVER, 1), (WORKERS, 2)], ids=["a solver", "workers"])
def test_children_end_with_their_parent(code, count, ending, tmp_path):
    with busy(code, count, tmp_path) as (parent, children):
        getattr(parent, ending)()
        assert eventually(lambda: all(map(has_ended, children)), 20)


def test_a_terminated_command_ends_its_workers_and_says_nothing(tmp_path):
    with busy(A_COMMAND, 2, tmp_path) as (parent, children):
        parent.terminate()
        assert parent.communicate(timeout=20)[1] == "" and parent.returncode == 128 + signal.SIGTERM
        assert eventually(lambda: all(map(has_ended, children)), 20)
