"""The time limit, as a value that every phase is handed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter

LEAST_LIMIT = 1e-3  # seconds


class TimeIsUp(Exception):
    """Unwinds work that has nothing to hand back until it is whole."""


@dataclass(slots=True)
class Deadline:
    at: float = math.inf
    interrupted: bool = False

    @staticmethod
    def after(seconds: float) -> "Deadline":
        return Deadline(perf_counter() + seconds)

    @property
    def remaining(self) -> float:
        return max(0.0, self.at - perf_counter())

    @property
    def time_limit(self) -> float:
        """What remains, for a solver or a solve that refuses a limit of zero."""
        return max(self.remaining, LEAST_LIMIT)

    @property
    def passed(self) -> bool:
        return perf_counter() >= self.at

    def share(self, fraction: float) -> "Deadline":
        """An earlier deadline, which leaves the rest of the time to later phases."""
        return Deadline.after(fraction * self.remaining)

    @contextmanager
    def absorbing_interrupt(self) -> Iterator[None]:
        """Ctrl-C inside makes the deadline pass, so that a solver can wind up and hand back what it has.

        Whoever made the deadline raises the interrupt again.
        """
        try:
            yield
        except KeyboardInterrupt:
            if math.isinf(self.at):  # such a deadline may be shared
                raise
            self.at, self.interrupted = 0.0, True

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Inside, `check_time` raises once this deadline has passed."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


NEVER = Deadline()
GRACE = 0.2  # seconds; work that can wind up by itself has this long to hand back what it has
_current: ContextVar[Deadline] = ContextVar("deadline", default=NEVER)


def check_time(needed: float = 0.0) -> None:
    """For loops deep in the passes and recipes; `needed` is the estimate for a step that cannot be stopped."""
    if perf_counter() + needed > _current.get().at + GRACE:
        raise TimeIsUp


def postpone(seconds: float) -> None:
    _current.get().at += seconds
