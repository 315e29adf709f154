"""Loops that run as plain Python on a small job, and through Numba on a large one.

Loading Numba takes half a second, and compiling takes several the first time; a small job should pay for neither.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_unregistered: list[Callable[..., Any]] = []
_ready: set[Callable[..., Any]] = set()


def helper(function: F) -> F:
    """Mark a function that kernels call. Keep it in their file: Numba's cache notices no change elsewhere."""
    _unregistered.append(function)
    return function


@cache
def compiled(function: F) -> F:
    from numba import njit
    from numba.extending import register_jitable

    while _unregistered:
        register_jitable(error_model="numpy")(_unregistered.pop())
    _ready.add(function)
    return cast(F, njit(cache=True, error_model="numpy")(function))


def kernel(function: F, large: bool) -> F:
    """For a loop whose outcome is the same either way: once compiled, it stays so."""
    return compiled(function) if large or function in _ready else function
