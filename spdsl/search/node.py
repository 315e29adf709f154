"""A node is plain data: its changes to its parent's bounds, and what closed it or split it.

So one tree is the proof (its closed leaves), the checkpoint (its open leaves) and the unit of parallel work.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.duality import INFEASIBLE, Bound
from spdsl.passes.form import Box

Certificate = dict[str, Any]  # of numbers, text, arrays, and lists and dictionaries of them
OBJECT_BYTES, NUMBER_BYTES = 100, 30  # about what Python takes for a container or an array's header, and for a number


@dataclass(frozen=True, slots=True, eq=False)
class Change:
    """Tighter bounds on some distinct unknowns."""

    index: Array
    lower: Array
    upper: Array

    @staticmethod
    def fixing(on: Array, off: Array) -> "Change":
        """For indicators."""
        values = np.repeat([1.0, 0.0], [len(on), len(off)])
        return Change(np.concatenate([on, off]), values, values)

    @staticmethod
    def of(unknown: int, lower: float = -np.inf, upper: float = np.inf) -> "Change":
        return Change(np.array([unknown]), np.array([lower]), np.array([upper]))

    @staticmethod
    def between(wider: Box, box: Box) -> "Change":
        index = np.flatnonzero((box[0] != wider[0]) | (box[1] != wider[1]))
        return Change(index, box[0][index], box[1][index])

    def applied(self, box: Box) -> Box:
        lower, upper = box[0].copy(), box[1].copy()
        lower[self.index] = np.maximum(lower[self.index], self.lower)
        upper[self.index] = np.minimum(upper[self.index], self.upper)
        return lower, upper


@dataclass(slots=True, eq=False)
class SearchNode:
    bound: Bound  # its parent's, until it has its own
    parent: "SearchNode | None" = None
    change: Change | None = None
    depth: int = 0
    closed: bool = False
    estimate: float = -np.inf  # of its bound; it only orders the work

    relaxator: str | None = None
    certificate: Certificate | None = None
    own_bound: float = -np.inf  # what that gave
    fixed: Change | None = None  # by reduced costs, for its children
    branch: tuple[int, float] | None = None  # its two children hold this unknown at most at the value, and above it
    children: tuple["SearchNode", ...] = ()
    rest: Bound = INFEASIBLE  # on what of it they do not cover

    def box(self, root: Box) -> Box:
        changes, node = [self.change], self.parent
        while node:
            changes += [node.fixed, node.change]
            node = node.parent
        lower, upper = root[0].copy(), root[1].copy()
        if made := [change for change in changes if change]:
            index = np.concatenate([change.index for change in made])
            np.maximum.at(lower, index, np.concatenate([change.lower for change in made]))
            np.minimum.at(upper, index, np.concatenate([change.upper for change in made]))
        return lower, upper

    def child(self, bound: Bound, change: Change | None) -> "SearchNode":
        return SearchNode(bound, self, change, self.depth + 1)

    def preorder(self) -> Iterator["SearchNode"]:
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += node.children[::-1]


def records(root: SearchNode) -> list[Certificate]:
    """The tree in preorder. A record has two children if it has a `branch`, one for each of its `parts`, and one if it
    has only `fixed`.
    """
    found = []
    for node in root.preorder():
        record: Certificate = {}
        if node.certificate is not None:
            record = {"by": node.relaxator, "bound": node.own_bound, "certificate": node.certificate}
        if node.children and node.branch is None and node.children[0].change is not None:
            record["parts"] = [
                [each.index, each.lower, each.upper] for child in node.children if (each := child.change)
            ]
        elif node.children:
            if node.branch:
                record["branch"] = node.branch
            if node.fixed or not node.branch:
                record["fixed"] = [node.fixed.index, node.fixed.lower] if node.fixed else [[], []]
        found.append(record)
    return found


def size_in_bytes(value: Any) -> int:
    """Roughly, of a certificate."""
    if isinstance(value, dict | list | tuple):
        return OBJECT_BYTES + sum(map(size_in_bytes, value.values() if isinstance(value, dict) else value))
    return OBJECT_BYTES + value.nbytes if isinstance(value, np.ndarray) else NUMBER_BYTES
