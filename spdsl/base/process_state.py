"""Changes to what the whole process shares, made so that threads may overlap and the caller finds all as it was.

`redirect_stdout` and `catch_warnings` put back what they found on entry. When threads overlap, that is another thread's
change, which then stays for good. And while they last, they swallow what every other thread says.
"""

import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from spdsl.base.limits import MAX_NESTING

FRAMES_PER_LEVEL = 30  # of Python's stack, for each level of nesting in a model


class SharedChange:
    """A context that the first thread to come enters, and the last one to go leaves."""

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()


@contextmanager
def _raised_recursion_limit() -> Iterator[None]:
    usual = sys.getrecursionlimit()
    raised = usual + FRAMES_PER_LEVEL * MAX_NESTING
    sys.setrecursionlimit(raised)
    try:
        yield
    finally:
        if sys.getrecursionlimit() == raised:  # or else the caller has set its own since
            sys.setrecursionlimit(usual)


room_for_nesting = SharedChange(_raised_recursion_limit)


class _ThisThread(threading.local):
    muted = False
    ignored: tuple[type[Warning], ...] = ()


_this_thread = _ThisThread()


class _Gate:
    """Stands in for a stream, and passes on whatever a thread that is not muted writes."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text) if _this_thread.muted else self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        if not _this_thread.muted:
            self._stream.writelines(lines)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


# Python 3.11's `print` holds no reference to sys.stdout, and crashes if that is freed in the middle of a line.
_recent_gates: deque[_Gate] = deque(maxlen=8)


@contextmanager
def _gated_stdout() -> Iterator[None]:
    stream = sys.stdout
    gate = next((each for each in _recent_gates if stream is each or stream is each._stream), None)
    if gate is None:
        _recent_gates.append(gate := _Gate(stream))
    if stream is not None:
        sys.stdout = gate
    try:
        yield
    finally:
        if sys.stdout is gate:  # or else the caller has redirected it since
            sys.stdout = gate._stream


_gate = SharedChange(_gated_stdout)


@contextmanager
def muted_stdout() -> Iterator[None]:
    """Drop what this thread prints."""
    earlier, _this_thread.muted = _this_thread.muted, True
    try:
        with _gate:
            yield
    finally:
        _this_thread.muted = earlier


class _ByThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, _this_thread.ignored)


class _IgnoredHere(Warning, metaclass=_ByThread):
    """As a filter's category, it matches just the warnings that the thread which gives them is ignoring."""


@contextmanager
def ignoring_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    """Drop the warnings of this kind that this thread gives."""
    # The list is held on to, since another thread's `catch_warnings` may swap it for a copy and back.
    filters: Any = warnings.filters
    entry, earlier = ("ignore", None, _IgnoredHere, None, 0), _this_thread.ignored
    filters.insert(0, entry)
    _this_thread.ignored = (*earlier, category)
    try:
        yield
    finally:
        _this_thread.ignored = earlier
        with suppress(ValueError):  # the caller has reset the filters
            filters.remove(entry)
