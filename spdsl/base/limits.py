"""Stated limits. Whatever would pass one is refused before it is allocated."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

from spdsl.base.errors import LimitError, Span

MAX_MODEL_BYTES = 10_000_000  # more than this is data, which belongs in a file of its own
MAX_NESTING = 200  # far beyond what people write, and within what the stages' recursion can follow
ALWAYS_AFFORDABLE = 50e6  # bytes; asking the system costs more than such a job
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For version 2 of cgroups and then version 1: the folder that it is mounted at, the file that holds a group's limit,
# and the counts of its memory that cannot be reclaimed.
CGROUP_VERSIONS = (
    ("", "memory.max", ("anon", "shmem")),
    ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)


def available_memory() -> float:
    """Free bytes: the least that the machine, the process's limit and its container allow."""
    return _measured(int(time.monotonic() * 10))


@lru_cache(maxsize=1)
def _measured(moment: int) -> float:
    """Measured afresh ten times a second at most, since it takes milliseconds."""
    import psutil

    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                room.append(cap - taken)
        room += _cgroup_room(used.rss)
    return float(max(0, min(room)))


def _cgroup_room(own_use: int) -> Iterator[int]:
    """What is left under each limit on the process's control group, or on a group above it."""
    own = {}
    with suppress(OSError, ValueError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own.update(dict.fromkeys(controllers.split(","), path))
    for controller, limit_file, counts in CGROUP_VERSIONS:
        for group in _groups(CGROUP_ROOT / controller, own.get(controller, "/")):
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                yield int((group / limit_file).read_text()) - _cgroup_use(group, counts, own_use)


def _groups(mount: Path, own: str) -> list[Path]:
    """A container may see only the part of the tree that starts at its own group, so the path's head may be missing."""
    parts = PurePosixPath(own).parts[1:]
    seen = next((parts[at:] for at in range(len(parts)) if os.path.isdir(mount.joinpath(*parts[at:]))), ())
    return [mount.joinpath(*seen[:depth]) for depth in range(len(seen) + 1)]


def _cgroup_use(group: Path, counts: tuple[str, ...], own_use: int) -> int:
    try:
        listed = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    except OSError:
        return own_use
    return sum(int(listed.get(name, 0)) for name in counts) or own_use


def fits(needed: float) -> bool:
    return needed <= ALWAYS_AFFORDABLE or needed <= available_memory()


def require_memory(needed: float, what: str, span: Span | None = None, hint: str | None = None) -> None:
    if not fits(needed):
        message = f"{what} needs about {needed / 1e9:.3g} GB of memory, and {available_memory() / 1e9:.3g} GB is free"
        raise LimitError(message, span, hint)
