"""Stated limits. Whatever would pass one is refused before it is allocated."""

import sys
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from spdsl.base.errors import LimitError, Span

MAX_MODEL_BYTES = 10_000_000
MAX_NESTING = 200
ALWAYS_AFFORDABLE = 50e6  # bytes; asking the system costs more than such a job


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
        with suppress(OSError, ValueError):
            room.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return float(max(0, min(room)))


def fits(needed: float) -> bool:
    return needed <= ALWAYS_AFFORDABLE or needed <= available_memory()


def require_memory(needed: float, what: str, span: Span | None = None, hint: str | None = None) -> None:
    if not fits(needed):
        message = f"{what} needs about {needed / 1e9:.3g} GB of memory, and {available_memory() / 1e9:.3g} GB is free"
        raise LimitError(message, span, hint)
