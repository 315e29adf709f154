"""Running jobs side by side: in processes on this machine, or on a Dask cluster."""

import logging
import os
import queue
import signal
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from numbers import Integral
from typing import Any, TypeVar

from spdsl.base.children import end_with_parent
from spdsl.base.errors import ModelError, SolveError, WorkerLostError
from spdsl.base.process_state import SharedChange

T = TypeVar("T")
Work = Callable[[Any, Any], T]

CONNECT_SECONDS = 10.0  # how long a cluster may be out of reach, or have no worker
LOOK_SECONDS = 0.5  # between looks at the workers, while no task ends
IDLE_SECONDS = 60  # processes wait this long for another call, since starting them takes a second
TASKS_PER_WORKER = 2  # handed out at a time: one runs, and the next is on its way
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_idle_pools: dict[tuple[int, int], Any] = {}  # by the process that owns each, and its size


@dataclass(frozen=True, slots=True)
class Workers:
    submit: Callable[[Any], Any]  # gives a task's future
    count: Callable[[], int]  # at this moment


def is_serial(jobs: int, scheduler: str | None) -> bool:
    if not isinstance(jobs, Integral) or (jobs < 1 and jobs != -1):
        raise ModelError(f"jobs must be 1 or more, or -1 for one on each core, not {jobs}")
    if scheduler or jobs == 1:
        return not scheduler
    from multiprocessing import current_process

    return current_process().daemon  # which may have no children


def spread(
    work: Work[T], shared: Any, tasks: Iterable[Any], jobs: int = 1, scheduler: str | None = None
) -> Generator[T, None, None]:
    """`work(shared, task)` for each task, as each ends. Tasks are drawn as workers come free.

    A cluster is sent `shared` once. Closing the generator stops the work.
    """
    if is_serial(jobs, scheduler):
        yield from (work(shared, task) for task in tasks)
        return
    later = iter(tasks)
    first = [] if scheduler else list(islice(later, process_count(jobs)))
    if first or scheduler:
        with open_workers(work, shared, len(first), scheduler) as workers:
            yield from _results(workers, chain(first, later))


def process_count(jobs: int) -> int:
    if jobs > 0:
        return jobs
    from joblib import cpu_count

    return int(cpu_count())


@contextmanager
def open_workers(work: Work[Any], shared: Any, processes: int, scheduler: str | None) -> Iterator[Workers]:
    """A cluster's workers, or else this many processes. Leaving by an exception stops their work."""
    if scheduler:
        with _quiet_client, _cluster(work, shared, scheduler) as workers:
            yield workers
    else:
        with _processes(work, shared, processes, process_count(-1)) as workers:
            yield workers


def _results(workers: Workers, tasks: Iterator[Any]) -> Iterator[Any]:
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    running: set[Any] = set()
    last_seen = time.monotonic()
    while True:
        if count := workers.count():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > CONNECT_SECONDS:
            raise WorkerLostError(f"the cluster has had no worker for {CONNECT_SECONDS:g} s")
        try:
            for task in islice(tasks, max(0, TASKS_PER_WORKER * max(count, 1) - len(running))):
                running.add(future := workers.submit(task))
                future.add_done_callback(ended.put)
        except BrokenExecutor:
            if not running:  # or else the fault comes in its turn, after the results that are in hand
                raise
            tasks = chain([task], tasks)
        if not running:
            return
        try:
            future = ended.get(timeout=LOOK_SECONDS)
            result = future.result(CONNECT_SECONDS)
        except queue.Empty:
            continue
        except TimeoutError:  # a cluster lost the result before it was fetched, and is working it out again
            ended.put(future)
            continue
        running.remove(future)
        yield result


@contextmanager
def _processes(work: Work[Any], shared: Any, size: int, cores: int) -> Iterator[Workers]:
    """A call has a pool to itself. Joblib's own is the whole process's, so stopping it would stop other threads'."""
    from joblib.externals.loky import ProcessPoolExecutor

    key = os.getpid(), size
    threads = {name: os.environ.get(name, str(max(1, cores // size))) for name in THREAD_VARIABLES}
    pool = _idle_pool(key) or ProcessPoolExecutor(
        size, timeout=IDLE_SECONDS, initializer=_start_worker, initargs=(os.getpid(),), env=threads
    )
    try:
        yield Workers(partial(pool.submit, work, shared), lambda: size)
    except BaseException as error:
        pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            hint = "it may have run out of memory: try fewer --jobs"
            raise WorkerLostError("a worker process was lost", hint=hint) from error
        raise
    _idle_pools[key] = pool


def _idle_pool(key: tuple[int, int]) -> Any:
    """One that an earlier call left, unless it has lost a worker since."""
    with suppress(KeyError, BrokenExecutor):
        pool = _idle_pools.pop(key)
        pool.submit(os.getpid).result()
        return pool
    return None


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends its workers
    end_with_parent(parent)


@contextmanager
def _client_log_off() -> Iterator[None]:
    """What Dask's client would log of a lost scheduler is raised as an error."""
    logger = logging.getLogger("distributed.client")
    logger.addFilter(drop := lambda record: False)
    try:
        yield
    finally:
        logger.removeFilter(drop)


_quiet_client = SharedChange(_client_log_off)


@contextmanager
def _cluster(work: Work[Any], shared: Any, address: str) -> Iterator[Workers]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ModelError("a cluster needs Dask", hint='in the checkout, run: pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SolveError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def count() -> int:
        if client.status != "running":
            raise ConnectionError
        return sum(client.nthreads().values())

    try:
        try:
            (sent,) = client.scatter([shared], broadcast=True, hash=False, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise SolveError(f"the Dask scheduler at {address} has no worker") from None
        # A task goes inside the function, where Dask does not search it for keys and calls.
        yield Workers(lambda task: client.submit(partial(_apply, work, task), sent, pure=False), count)
    except ImportError as error:
        raise SolveError(f"a Dask worker could not start: {error}", hint="install spdsl on the workers") from None
    except Exception as error:
        if client.status != "running" or isinstance(error, OSError):
            raise WorkerLostError(f"the Dask scheduler at {address} was lost") from error
        if isinstance(error, KilledWorker | CancelledError):
            hint = "they may have run out of memory"
            raise WorkerLostError(f"the Dask workers at {address} were lost", hint=hint) from error
        raise
    finally:
        client.close()


def _apply(work: Work[T], task: Any, shared: Any) -> T:
    return work(shared, task)
