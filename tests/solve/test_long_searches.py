"""A search that is paused and resumed, or shared among workers, ends as one that is left alone does."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from itertools import product

import numpy as np
import psutil
import pytest

import spdsl
from spdsl.base import parallel
from spdsl.solve import crew, strategy

SUBSET = "param A[m, n]\nparam b[m]\nvar x[n]\nminimize sum_squares(A * x - b)\nsubject to card(x) <= {}\n"
COMPONENT = "param A[m, n]\nparam b[m]\nvar x[n]\nmaximize ||A * x||_2^2\nsubject to ||x||_2 == 1\ncard(x) <= 10"
RIDGE = SUBSET.replace("b)", "b) + 30 * sum_squares(x)").format(9) + "x >= 0\nsum(x) == 1\n||x||_2 <= 100"
DEVIATIONS = SUBSET.replace("sum_squares(A * x - b)", "sum_largest(abs(A * x - b), 4)").format(3) + "-1 <= x <= 1"
CASES = {
    "subsets": (SUBSET.format(10), (80, 58), 1),
    "runners-up": (SUBSET.format(10), (80, 55), 4),
    "components": (COMPONENT, (60, 80), 1),
    "a relaxation at each node": (RIDGE, (50, 80), 1),
    "a conic recipe": (DEVIATIONS, (30, 18), 1),
}


def noise(shape):
    random = np.random.default_rng(0)
    return {"A": random.normal(size=shape), "b": random.normal(size=shape[0])}


@cache
def case(name):
    text, shape, top = CASES[name]
    model = spdsl.parse(text, noise(shape))
    return model, top, model.solve(top=top)


@pytest.fixture
def subsets():
    return case("subsets")[::2]


def objectives(result):
    return [result.objective, *(each.objective for each in result.alternatives)]


def assert_same(model, result, alone):
    report = model.verify(result)
    assert (report.failures, report.not_checked, report.proves, result.status) == ([], [], "optimal", "optimal")
    assert objectives(result) == pytest.approx(objectives(alone), rel=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_a_search_in_several_sittings_ends(name, tmp_path):
    (model, top, alone), path = case(name), tmp_path / "paused.json"
    model.solve(top=top, effort=alone.effort / 2).save(path)
    assert model.verify(path).proves == "feasible"
    model.solve(resume=path, effort=alone.effort / 10).save(path)
    assert_same(model, model.solve(resume=path), alone)


def test_a_sitting_with_no_time_loses_nothing(subsets):
    model, alone = subsets
    first = model.solve(effort=alone.effort / 2)
    second = model.solve(resume=first, time_limit=1e-9)
    assert (second.objective, second.bound) == (first.objective, first.bound) and model.verify(second).ok
    assert model.solve(resume=second).nodes < 0.9 * alone.nodes
    assert model.solve(resume=alone).nodes == 0


def test_a_finer_gap_opens_the_tree_again():
    model = spdsl.parse(RIDGE, noise((50, 80)))
    assert_same(model, model.solve(resume=model.solve(gap=0.03)), model.solve())


def test_only_an_untouched_search_of_the_same_data_is_resumed(subsets, tmp_path):
    (model, alone), path = subsets, tmp_path / "paused.json"
    model.solve(effort=alone.effort / 2).save(path)
    with pytest.raises(spdsl.DataError, match="cannot resume: the data for b"):
        model.with_data(b=np.ones(80)).solve(resume=path)
    saved = json.loads(path.read_text())
    saved["certificate"]["tree"]["nodes"].pop()
    path.write_text(json.dumps(saved))
    result = model.solve(resume=path, effort=1e-9)
    assert result.objective == saved["objective"] and "began again" in result.notes[0]


def test_each_checkpoint_verifies_and_can_be_resumed(subsets, tmp_path, monkeypatch):
    (model, alone), path = subsets, tmp_path / "running.json"
    monkeypatch.setattr(strategy, "CHECKPOINT_SECONDS", 0.0)
    model.solve(checkpoint=path)
    assert model.verify(path).proves == "feasible"
    assert_same(model, model.solve(resume=path), alone)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(crew, "HIRING_EFFORT", 0.0)
    monkeypatch.setattr(crew, "TASK_EFFORT", 0.02)


@pytest.mark.parametrize(
    ("name", "fate"),
    [*product(CASES, ["answers"]), *product(["subsets", "a conic recipe"], ["is lost", "hangs"])],
)
def test_a_search_is_whole_whatever_becomes_of_a_worker(name, fate, eager, monkeypatch):
    """A stand-in does each task at once, in this process, so that the test repeats."""
    (model, top, alone), tasks = case(name), []

    @contextmanager
    def open_workers(work, shared, processes, scheduler):
        def submit(task):
            tasks.append(future := Future())
            if fate == "answers" or len(tasks) == 1:
                future.set_result(work(shared, task))
            elif fate == "is lost":
                future.set_exception(OSError())
            return future

        yield parallel.Workers(submit, lambda: 1)

    monkeypatch.setattr(crew, "open_workers", open_workers)
    result = model.solve(top=top, jobs=2)
    assert_same(model, result, alone)
    assert len(tasks) > 1 and any("workers were lost" in note for note in result.notes) == (fate == "is lost")


def test_a_cluster_shares_a_search(subsets, eager, monkeypatch):
    distributed = pytest.importorskip("distributed")
    (model, alone), reports, take_in = subsets, [], crew.Crew._take_in
    monkeypatch.setattr(crew.Crew, "_take_in", lambda *given: (reports.append(given[1]), take_in(*given)))
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, dashboard_address=None
    ) as cluster:
        assert_same(model, model.solve(scheduler=cluster.scheduler_address), alone)
    assert any(report.nodes for report in reports)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
def test_a_terminated_command_leaves_a_search_to_resume_and_no_child(tmp_path):
    model, path = tmp_path / "long.spd", tmp_path / "long.json"
    model.write_text(SUBSET.format(14))
    np.savez(data := tmp_path / "data.npz", **noise((100, 70)))
    command = [sys.executable, "-m", "spdsl", "solve", model, "--data", data, "--jobs", "2", "--output", path]
    with psutil.Popen(list(map(os.fspath, command)), stderr=subprocess.PIPE, text=True) as parent:
        while not (path.exists() and len(parent.children()) > 1):
            with pytest.raises(psutil.TimeoutExpired):
                parent.wait(0.05)
        children = parent.children(recursive=True)
        parent.terminate()
        assert parent.communicate(timeout=20)[1] == "" and parent.returncode == 128 + signal.SIGTERM
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(children, timeout=1)[1])
    loaded = spdsl.load(model, data)
    result = loaded.solve(resume=path, effort=0.01)
    assert result.notes == [] and result.objective <= json.loads(path.read_text())["objective"]
