"""Sweeps: each row as good as a solve of its own, on one process, several, or a cluster."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import spdsl
from spdsl.base import parallel
from spdsl.solve import compare, sweep


def comparable(rows):
    return [{**row, "seconds": 0} for row in rows.to_list()]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sparse_pca_penalized", {"rho": [*np.geomspace(0.01, 2, 12), 0.02, 1.5, 0.3]}),
        ("best_subset", {"k": [3, 1, 5, 2]}),
        ("portfolio", {"k": [1, 3], "target": [0.05, 0.08, 0.2]}),
    ],
)
def test_each_row_equals_a_solve_of_its_own(example, name, values):
    model = example(name)
    rows = model.sweep(**values)
    assert len(rows) == np.prod([len(each) for each in values.values()])
    for row in rows:
        alone = model.with_data(**row.data).solve()
        assert (row.status, row.objective) == (alone.status, approx(alone.objective)) and row.status in (
            "optimal",
            "infeasible",
        )


def test_one_failed_point_does_not_lose_the_rest(cli, problems):
    ran = cli(
        "sweep", problems / "sparse_pca.spd", "k=2.5,1..2", "--json", "--output", "rows.csv", "--plot", "rows.png"
    )
    assert ran.status == 1 and [(row["data"], row["status"]) for row in ran.json] == [
        ({"k": 2.5}, "unknown"),
        ({"k": 1}, "optimal"),
        ({"k": 2}, "optimal"),
    ]
    assert (
        "integer" in ran.json[0]["notes"][0]
        and pd.read_csv("rows.csv")["objective"][1] == 1
        and Path("rows.png").exists()
    )


def test_ranges_with_a_count(cli, problems):
    rows = cli("sweep", problems / "sparse_pca_penalized.spd", "rho=0.1..0.3:3,0.01..1:3log", "--json").json
    assert [row["data"]["rho"] for row in rows] == [0.1, 0.2, 0.3, 0.01, 0.1, 1]


def test_an_interrupted_sweep_keeps_what_it_finished(example):
    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    assert example("sparse_pca").sweep(k=range(1, 14), progress=interrupt).to_frame()["k"].tolist() == [1, 2, 3]


def test_two_jobs_give_the_same_rows(example):
    model = example("sparse_pca")
    assert comparable(model.sweep(k=range(1, 14), jobs=2)) == comparable(model.sweep(k=range(1, 14)))
    assert model.compare(jobs=2).to_frame()["bound"].dropna().tolist() == approx(
        model.compare().to_frame()["bound"].dropna().tolist()
    )


def test_one_threads_stop_does_not_end_anothers_workers(example):
    model = example("sparse_pca")

    def interrupt(done, total):
        raise KeyboardInterrupt

    with ThreadPoolExecutor(2) as pool:
        stopped, whole = (pool.submit(model.sweep, k=range(1, 14), jobs=2, progress=each) for each in (interrupt, None))
    assert (len(stopped.result()), len(whole.result())) == (1, 13)


FROM_FILES = "param b[n] = [0; 0]\nparam k = 1\nvar x[n]\nminimize ||x - b||_2^2\nsubject to card(x) <= k"


def sweep_over_files(folder, monkeypatch, small, **options):
    """The best point keeps the large entry, and leaves the square of the small one."""
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name, value in zip(("a.csv", "b.csv"), small, strict=True):
        Path(name).write_text(f"{value}\n100\n")
    rows = spdsl.parse(FROM_FILES).sweep(k=[1, 2], b=["a.csv", "missing.csv", Path("b.csv")], **options)
    assert [row.objective for row in rows] == approx([small[0] ** 2, None, small[1] ** 2, 0, None, 0], abs=1e-6)
    assert "missing.csv" in rows[1].notes[0] and rows[0].data == {"k": 1, "b": "a.csv"}


@pytest.mark.parametrize("jobs", [1, 2])
def test_swept_files_are_the_callers_even_if_workers_began_elsewhere(tmp_path, monkeypatch, jobs):
    sweep_over_files(tmp_path / "first", monkeypatch, (1, 2), jobs=jobs)
    sweep_over_files(tmp_path / "second", monkeypatch, (3, 4), jobs=jobs)


def dying_on(work, is_fatal, marker):
    """The work, but for one task, at which its process is killed once another task's result has arrived."""

    def doomed(shared, task):
        if not is_fatal(task):
            return work(shared, task)
        while not os.path.exists(marker):
            time.sleep(0.01)
        return os.kill(os.getpid(), signal.SIGKILL)

    def spread(_, *arguments):
        for result in parallel.spread(doomed, *arguments):
            Path(marker).touch()
            yield result

    return spread


def test_a_lost_worker_costs_only_the_unfinished_points(cli, problems, monkeypatch, tmp_path):
    monkeypatch.setattr(sweep, "spread", dying_on(sweep._whole_chain, lambda chain: chain[0].at, tmp_path / "done"))
    ran = cli("sweep", problems / "sparse_pca.spd", "k=1..4", "--jobs", 2, "--json", "--output", "rows.csv")
    assert ran.status == 1 and "after 2 of 4 points\nerror: a worker process was lost" in ran.err
    assert [row["data"]["k"] for row in ran.json] == pd.read_csv("rows.csv")["k"].tolist() == [1, 2]


def test_a_lost_worker_costs_only_the_unfinished_recipes(cli, problems, monkeypatch, tmp_path):
    monkeypatch.setattr(compare, "spread", dying_on(compare._row, lambda name: name == "shor", tmp_path / "done"))
    ran = cli("compare", problems / "sparse_pca.spd", "--relax", "shor,dspca", "--jobs", 2, "--json")
    assert ran.status == 1 and "worker process was lost" in ran.err
    assert ran.json[0]["bound"] > 0 and ran.json[1]["relaxation"] == "shor" and "lost" in ran.json[1]["declined"]


def test_a_worker_lost_between_calls_costs_nothing():
    (worker,) = set(parallel.spread(lambda *_: os.getpid(), None, [0], jobs=2))
    os.kill(worker, signal.SIGKILL)
    assert list(parallel.spread(pow, 2, [3], jobs=2)) == [8]


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two workers on loopback. They run in an empty folder, so they see no data file."""
    from distributed import Client

    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)

    processes = [start("scheduler", "--host", address)] + [
        start("worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny") for _ in range(2)
    ]
    try:
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[0], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_same_rows_even_if_a_worker_stops(cluster, cli):
    address, _, workers = cluster
    cli("examples", "sparse_pca_penalized")
    model, penalties = spdsl.load("sparse_pca_penalized.spd"), np.geomspace(0.01, 1, 200)
    Path("data/wine_correlation.csv").unlink()
    rows = model.sweep(rho=penalties, scheduler=address, progress=lambda done, total: workers[0].kill())
    assert workers[0].wait(5) != 0 and comparable(rows) == comparable(model.sweep(rho=penalties))


@pytest.mark.parametrize("lost", ["scheduler", "worker"])
def test_a_lost_cluster_gives_an_error_with_the_finished_rows(cluster, example, tmp_path, monkeypatch, lost):
    import dask

    address, scheduler, workers = cluster
    before = dask.config.get("scheduler", None)
    sweep_over_files(tmp_path / "caller", monkeypatch, (1, 2), scheduler=address)

    def lose(done, total):
        assert dask.config.get("scheduler", None) == before  # the caller's own Dask work is not sent to our cluster
        for process in [scheduler] if lost == "scheduler" else workers:
            process.kill()

    monkeypatch.setattr(parallel, "CONNECT_SECONDS", 3.0)
    with pytest.raises(spdsl.WorkerLostError, match=lost) as caught:
        example("sparse_pca_penalized").sweep(rho=np.geomspace(0.01, 1, 1000), scheduler=address, progress=lose)
    rows = caught.value.finished
    assert 25 <= len(rows) < 1000 and set(rows.to_frame()["status"]) == {"optimal"}
