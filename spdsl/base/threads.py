"""One BLAS thread for loops over small matrices.

NumPy and SciPy each bring their own pool of threads, which spin while they wait. A loop that calls both can be ten
times slower with threads than without.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# Some pools are the process's and some a thread's own, so only the thread that limited them can put them back. And a
# second thread would take the first one's limit for the usual size. So one at a time sets it, and the others make do.
_owner = threading.RLock()


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    if not (wanted and _owner.acquire(blocking=False)):
        yield
        return
    try:
        with _pools("scipy.linalg" in sys.modules).limit(limits=1):
            yield
    finally:
        _owner.release()


@cache
def _pools(scipy_is_loaded: bool) -> Any:
    """Finding the pools is slow, so it is done again only when there is a new one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
