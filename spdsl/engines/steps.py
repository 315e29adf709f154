"""How a search reports. It is a generator, so its caller owns the clock, Ctrl-C and the sharing of effort."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from spdsl.base.arrays import Array

# Within this much effort a search asks for the optimum itself; after that, only for the gap that the user allows.
EXACTING_EFFORT = 0.3
EXACTING_GAP = 1e-8


@dataclass(frozen=True, eq=False)
class Step:
    nodes: int = 0
    effort: float = 0.0  # in nominal seconds, counted and not timed, so that runs repeat
    bound: float | None = None  # what is proven so far
    point: Array | None = None  # a better solution
    certified: bool = True
    wait: float = 0.0  # effort that the other searches should have before this one goes on


Search = Iterator[Step]
Allowance = Callable[[float], float]  # how far from a value the bound may stay


def margin(allowance: Allowance, value: float, effort: float) -> float:
    allowed = allowance(value)
    return min(allowed, EXACTING_GAP * abs(value)) if effort < EXACTING_EFFORT else allowed
