"""The time limit, as a value that every phase is handed."""

import math
from dataclasses import dataclass
from time import perf_counter


@dataclass(frozen=True, slots=True)
class Deadline:
    at: float = math.inf

    @staticmethod
    def after(seconds: float) -> "Deadline":
        return Deadline(perf_counter() + seconds)

    @property
    def remaining(self) -> float:
        return max(0.0, self.at - perf_counter())

    @property
    def passed(self) -> bool:
        return perf_counter() >= self.at

    def share(self, fraction: float) -> "Deadline":
        """An earlier deadline, which leaves the rest of the time to later phases."""
        return Deadline.after(fraction * self.remaining)


NEVER = Deadline()
