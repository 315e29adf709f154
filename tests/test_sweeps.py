"""Sweeps: each row as good as a solve of its own, on one process, several, or a cluster."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import spdsl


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
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_same_rows_even_if_a_worker_stops(cluster, cli):
    address, workers = cluster
    cli("examples", "sparse_pca_penalized")
    model, penalties = spdsl.load("sparse_pca_penalized.spd"), np.geomspace(0.01, 1, 200)
    Path("data/wine_correlation.csv").unlink()
    rows = model.sweep(rho=penalties, scheduler=address, progress=lambda done, total: workers[0].kill())
    assert workers[0].wait(5) != 0 and comparable(rows) == comparable(model.sweep(rho=penalties))
