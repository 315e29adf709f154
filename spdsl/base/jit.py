"""Loops that run as plain Python on a small job, and through Numba on a large one.

Loading Numba takes half a second, and compiling takes several the first time; a small job should pay for neither.
"""

import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from types import FunctionType
from typing import Any, TypeVar, cast

from spdsl.base.clock import postpone

F = TypeVar("F", bound=Callable[..., Any])
REORDERED = {"reassoc", "contract"}  # lets sums be vectorised, and keeps infinities and NaN as they are

_unregistered: list[tuple[Callable[..., Any], bool]] = []
_ready: dict[Callable[..., Any], Callable[..., Any]] = {}
_lock = threading.RLock()  # or a thread could compile while another is still registering a helper


def helper(function: F) -> F:
    """Mark a function that kernels call. It must be in their folder, or Numba's cache would miss a change to it."""
    _unregistered.append((function, False))
    return function


def summing_helper(function: F) -> F:
    """A helper whose sums may be taken in any order, so its last digits differ from plain Python's."""
    _unregistered.append((function, True))
    return function


def compiled(function: F) -> F:
    def first_call(*arguments: Any) -> Any:
        with _lock:
            if function not in _ready:
                _ready[function] = _through_numba(function, arguments)
        return _ready[function](*arguments)

    return cast(F, _ready.get(function, first_call))


def kernel(function: F, large: bool) -> F:
    """For a loop whose outcome is the same either way: once compiled, it stays so."""
    return compiled(function) if large or function in _ready else function


def _through_numba(function: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    from numba import config, njit, typeof
    from numba.extending import register_jitable

    if config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    while _unregistered:
        called, reordered = _unregistered.pop()
        register_jitable(error_model="numpy", fastmath=reordered and REORDERED)(called)
    stamped = FunctionType(function.__code__, function.__globals__)
    sources = sorted(Path(function.__code__.co_filename).parent.glob("*.py"))
    stamped.__qualname__ += (
        f"_{zlib.crc32(b''.join(path.read_bytes() for path in sources)):x}"  # names the cache's file
    )
    try:  # without Python's lock, so that the threads that talk to workers are not held up
        dispatcher = njit(cache=True, error_model="numpy", nogil=True)(stamped)
    except RuntimeError:  # neither the install nor the home folder can be written to
        dispatcher = njit(error_model="numpy", nogil=True)(stamped)
    started = perf_counter()
    dispatcher.compile(tuple(map(typeof, arguments)))
    if dispatcher.stats.cache_misses:  # once after installing; a limit that counted it would end the solve unstarted
        postpone(perf_counter() - started)
    return dispatcher
