"""Running jobs side by side through joblib: on this machine, or on a Dask cluster."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from numbers import Integral
from typing import Any, TypeVar

from spdsl.base.errors import ModelError, SolveError

T = TypeVar("T")
CONNECT_SECONDS = 10


def is_serial(jobs: int, scheduler: str | None) -> bool:
    if not isinstance(jobs, Integral) or (jobs < 1 and jobs != -1):
        raise ModelError(f"jobs must be 1 or more, or -1 for one on each core, not {jobs}")
    return jobs == 1 and scheduler is None


def spread(
    work: Callable[[Any, Any], T], shared: Any, tasks: Sequence[Any], jobs: int = 1, scheduler: str | None = None
) -> Iterator[T]:
    """`work(shared, task)` for each task, as each ends. A cluster is sent `shared` once."""
    if is_serial(jobs, scheduler):
        yield from (work(shared, task) for task in tasks)
        return
    from joblib import Parallel, delayed, parallel_config

    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*tasks (have been|which were)")  # joblib's word on an early stop
        if scheduler:
            stack.enter_context(_connect(scheduler))
            stack.enter_context(parallel_config(backend="dask", scatter=[shared], n_jobs=-1))
        else:  # joblib shares the cores out among the workers' BLAS threads
            stack.enter_context(
                parallel_config(backend="loky", n_jobs=jobs if jobs < 0 else max(2, min(jobs, len(tasks))))
            )
        yield from Parallel(return_as="generator_unordered", batch_size=1)(
            delayed(work)(shared, task) for task in tasks
        )


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ModelError("a cluster needs Dask", hint='in the checkout, run: pip install ".[dask]"') from None
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        return Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise SolveError(f"cannot reach a Dask scheduler at {address}: {error}") from None
