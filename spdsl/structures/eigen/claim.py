"""What a pivoting test decides, and how its record is laid out. The search and the checker share this and no more.

The record lists a node's number of pivots and the pivots; then, for each pivot that has a child, its place among them
and that child's record; and then `END`, or `STOPPED` and the place from which the rest was handed back. With room for
three or fewer, children are settled on the spot and are not listed.
"""

from dataclasses import dataclass

from spdsl.base.arrays import Array

END, STOPPED = -1, -2
SLACK = 1 - 1e-10  # every pruning test errs by this much on the side of searching


@dataclass(frozen=True, eq=False, kw_only=True)
class Claim:
    """`level * I - matrix` is definite on each set of at most `room` variables, at most `rooms[g]` from group g."""

    matrix: Array
    level: float
    floor: float  # at most the matrix's smallest eigenvalue; it may be minus infinity
    room: int
    groups: Array  # of each variable, in rising order
    rooms: Array
    metric: Array | None = None  # a ratio's denominator, which only guides the search
