"""spdsl in several threads of someone else's process."""

import json
import os
import stat
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from io import StringIO

import pytest

from spdsl.base.files import replacing
from spdsl.base.process_state import ignoring_warnings, muted_stdout, room_for_nesting


@contextmanager
def in_another_thread(change):
    """Another thread is inside `change()` meanwhile, or until the function that this gives is called."""
    entered, released = threading.Event(), threading.Event()

    def hold():
        with change():
            entered.set()
            released.wait()

    def leave():
        released.set()
        thread.join()

    (thread := threading.Thread(target=hold)).start()
    assert entered.wait(30)
    try:
        yield leave
    finally:
        leave()


def process_state():
    return sys.stdout, list(warnings.filters), sys.getrecursionlimit()


@pytest.mark.parametrize("change", [muted_stdout, ignoring_warnings, lambda: room_for_nesting])
def test_the_first_thread_in_may_be_the_first_out(change):
    before = process_state()
    with in_another_thread(change) as leave, change():
        leave()
        assert process_state() != before
    assert process_state() == before


def test_only_the_muted_thread_is_muted(capsys):
    with in_another_thread(muted_stdout):
        print("heard")
        with muted_stdout():
            print("dropped")
        print("again")
    assert capsys.readouterr().out == "heard\nagain\n"


def test_a_redirection_by_the_caller_is_not_undone():
    before = sys.stdout
    with in_another_thread(muted_stdout) as leave, redirect_stdout(StringIO()) as own:
        leave()
        print("kept")
    with muted_stdout():
        pass
    assert own.getvalue() == "kept\n" and sys.stdout is before


def test_only_the_ignoring_thread_loses_its_warnings():
    with warnings.catch_warnings(record=True, action="always") as given, in_another_thread(ignoring_warnings):
        warnings.warn("heard", stacklevel=1)
        with ignoring_warnings(UserWarning):
            warnings.warn("dropped", stacklevel=1)
            warnings.warn("of another kind", FutureWarning, stacklevel=1)
    assert [str(each.message) for each in given] == ["heard", "of another kind"]


SOLVING_IN_THREADS = """
import os, signal, sys, time, warnings
from concurrent.futures import ThreadPoolExecutor
import cvxopt.solvers, joblib, picos, scipy.optimize, scs, threadpoolctl
import spdsl
from spdsl.base.threads import one_thread

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored

def state():
    found = threadpoolctl.threadpool_info()
    pools = {pool["filepath"]: pool["num_threads"] for pool in found if pool["user_api"] == "blas"}
    return sys.stdout, list(warnings.filters), sys.getrecursionlimit(), pools, dict(cvxopt.solvers.options)

def solve(case):
    return round(spdsl.load(sys.argv[1]).solve(*case).relaxation_bound, 3)

cases = [("dspca", "scs"), ("shor", "cvxopt"), ("dspca", "dense"), ("shor", "scs"), ("dspca", "clarabel")]
alone = list(map(solve, cases))
cvxopt.solvers.options["maxiters"] = 7
before, said = state(), 0
assert max(before[3].values()) > 1 or joblib.cpu_count() == 1
with ThreadPoolExecutor(1) as other:  # the first thread in is the first out
    other.submit((limit := one_thread()).__enter__).result()
    with one_thread():
        assert set(state()[3].values()) == {1}
        other.submit(limit.__exit__, None, None, None).result()
assert state() == before
sys.setswitchinterval(1e-4)
with ThreadPoolExecutor(4) as pool, warnings.catch_warnings(record=True, action="always") as given:
    running = [pool.submit(solve, case) for case in cases * 3]
    while not all(each.done() for each in running):
        print("line")
        warnings.warn("mine")
        said += 1
        time.sleep(0.002)
assert [each.result() for each in running] == alone * 3
assert state() == before and sum(str(each.message) == "mine" for each in given) == said
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print(said)
"""


def test_solves_in_threads_change_nothing_and_swallow_nothing(problems):
    command = [sys.executable, "-c", SOLVING_IN_THREADS, problems / "sparse_pca.spd"]
    ran = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "2"})
    assert ran.returncode == 0, ran.stderr
    *lines, said = ran.stdout.splitlines()
    assert lines == ["line"] * int(said)


def test_two_writers_of_one_file_do_not_share_a_scratch_file(tmp_path):
    with replacing(tmp_path / "a") as first, replacing(tmp_path / "a") as second:
        first.write_text("first")
        second.write_text("second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_saving_from_threads_leaves_one_whole_file(example, tmp_path):
    model, path = example("sparse_pca"), tmp_path / ("long" * 61 + ".json")
    results = [model.with_data(k=k).solve() for k in (2, 3)]
    path.touch(0o600)

    def save(at):
        results[at % 2].save(path)
        return json.loads(path.read_text())["objective"]

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(save, range(100))) <= {result.objective for result in results}
    assert list(tmp_path.iterdir()) == [path] and stat.S_IMODE(path.stat().st_mode) == 0o600
