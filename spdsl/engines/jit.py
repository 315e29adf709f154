"""Loops that run as plain Python on a small job, and through Numba on a large one.

Loading Numba takes half a second, and compiling takes several the first time; a small job should pay for neither.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_unregistered: list[Callable[..., Any]] = []
_ready: dict[Callable[..., Any], Callable[..., Any]] = {}
_lock = threading.Lock()  # or a thread could compile while another is still registering a helper


def helper(function: F) -> F:
    """Mark a function that kernels call. Keep it in their file: Numba's cache notices no change elsewhere."""
    _unregistered.append(function)
    return function


def compiled(function: F) -> F:
    if function not in _ready:
        with _lock:
            _ready.setdefault(function, _through_numba(function))
    return cast(F, _ready[function])


def _through_numba(function: Callable[..., Any]) -> Callable[..., Any]:
    from numba import njit
    from numba.extending import register_jitable

    while _unregistered:
        register_jitable(error_model="numpy")(_unregistered.pop())
    try:
        return njit(cache=True, error_model="numpy")(function)
    except RuntimeError:  # neither the install nor the home folder can be written to
        return njit(error_model="numpy")(function)


def kernel(function: F, large: bool) -> F:
    """For a loop whose outcome is the same either way: once compiled, it stays so."""
    return compiled(function) if large or function in _ready else function
