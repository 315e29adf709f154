"""A container's memory limit counts, wherever its version of cgroups keeps it."""

import sys

import pytest

from spdsl.base import limits

MB = 10**6
NO_LIMIT = 9223372036854771712  # as version 1 writes it
V1_STAT = f"cache {900 * MB}\nrss 0\ntotal_rss {20 * MB}\ntotal_shmem {10 * MB}\n"
V2_STAT = f"anon {20 * MB}\nfile {900 * MB}\nshmem {10 * MB}\n"


def v1(folder, limit):
    return {f"memory/{folder}/memory.limit_in_bytes": limit, f"memory/{folder}/memory.stat": V1_STAT}


def v2(folder, limit):
    return {f"{folder}/memory.max": limit, f"{folder}/memory.stat": V2_STAT}


LAYOUTS = {
    "2, in a container": ("0::/", v2(".", 100 * MB)),
    "2, a service's own group": ("0::/system.slice/a:b", v2("system.slice", "max") | v2("system.slice/a:b", 100 * MB)),
    "2, a limit on the job above": ("0::/job/step", v2("job", 100 * MB) | v2("job/step", "max") | v2("other", MB)),
    "1, in a container": ("4:memory:/docker/abc\n1:cpu,cpuacct:/x", v1(".", 100 * MB)),
    "1, inside a container's group": ("4:memory:/docker/abc/job", v1(".", NO_LIMIT) | v1("job", 100 * MB)),
    "1 beside 2": ("4:memory:/slurm/job\n0::/", v1("slurm", 100 * MB) | v1("slurm/job", 200 * MB)),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_least_room_under_any_limit_counts(layout, tmp_path, monkeypatch):
    own, files = LAYOUTS[layout]
    for name, content in {**files, "own": own + "\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    assert limits._measured.__wrapped__(0) == 70 * MB  # cached files can be dropped, so they take no room
