"""The time limit, as a value that every phase is handed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter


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
    def passed(self) -> bool:
        return perf_counter() >= self.at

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

    def share(self, fraction: float) -> "Deadline":
        """An earlier deadline, which leaves the rest of the time to later phases."""
        return Deadline.after(fraction * self.remaining)


NEVER = Deadline()
