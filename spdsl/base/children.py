"""A process that spdsl starts ends when its parent does, however that ends."""

import os
import sys
import threading
import time
from contextlib import suppress

LOOK_SECONDS = 0.1  # between looks at whether the parent is alive
PR_SET_PDEATHSIG, SIGKILL = 1, 9  # Linux's own numbers


def end_with_parent(parent: int) -> None:
    """For a child to call first. The parent gives its own id, since it may be gone already."""
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def end_with_waiting_thread() -> None:
    """Linux can end a child even while a solver holds Python's lock, but does so when the starting thread ends."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(SIGKILL))


def _watch(parent: int) -> None:
    if sys.platform == "win32":  # where an orphan keeps its parent's id
        import psutil

        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
    else:
        while os.getppid() == parent:
            time.sleep(LOOK_SECONDS)
    os._exit(1)
