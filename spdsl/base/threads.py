"""One BLAS thread for loops over small matrices.

NumPy and SciPy each bring their own pool of threads, which spin while they wait. A loop that calls both can be ten
times slower with threads than without.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any


def one_thread(wanted: bool = True) -> AbstractContextManager[Any]:
    return _pools("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas") if wanted else nullcontext()


@cache
def _pools(scipy_is_loaded: bool) -> Any:
    """Finding the pools is slow, so it is done again only when there is a new one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
