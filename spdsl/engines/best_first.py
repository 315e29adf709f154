"""Best-first search over supports, for any problem whose dual bound says what each column is worth."""

import heapq
from dataclasses import dataclass
from itertools import count
from typing import Protocol

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, largest
from spdsl.engines.regression import Fit
from spdsl.engines.steps import Allowance, Search, Step

ALWAYS_ROUNDED = 10  # nodes; later ones only if rounding leaves out little of their indicators
LEFT_OUT = 0.4


@dataclass(frozen=True, eq=False)
class Node:
    names: Array  # the columns that are not ruled out
    chosen: Array
    support: Array  # with `coefficients`, the parent's solution
    coefficients: Array
    multipliers: Array  # the parent's


@dataclass(frozen=True, eq=False)
class Relaxed:
    """A node's relaxation, solved. Its vectors have an entry for each of the node's columns."""

    bound: float
    coefficients: Array
    indicators: Array
    worth: Array  # what each column takes off the bound
    multipliers: Array
    effort: float


class Bounder(Protocol):
    size: int
    budget: int
    penalty: float
    noise: float

    def relax(self, node: Node, accuracy: float, enough: float) -> Relaxed:
        """It may stop once the bound reaches `enough`."""

    def fit(self, support: Array) -> tuple[Fit, float]:
        """The best point on a support, and a bound on that support."""

    def improve(self, found: Fit) -> Fit: ...

    def narrow(self, names: Array) -> None:
        """No later node has other columns than these."""


def taken(worth: Array, chosen: Array, budget: int) -> float:
    """The most that the chosen columns, and any others within the budget, take off a dual bound."""
    optional = np.maximum(worth, 0.0)
    optional[chosen] = 0.0
    return float(worth[chosen].sum() + optional[largest(optional, budget - len(chosen))].sum())


def search(bounder: Bounder, best: Fit, allowance: Allowance) -> Search:
    """A column is ruled out, or in, as soon as the dual bound shows that the other way cannot win."""
    tickets, closed = count(), np.inf
    root = Node(np.arange(bounder.size), NO_INDEX, best.support, best.coefficients, np.zeros(0))
    heap = [(-np.inf, next(tickets), root)]
    tried: set[bytes] = set()
    while heap:
        inherited, _, node = heapq.heappop(heap)
        slack = max(allowance(best.value), 200 * bounder.noise) if np.isfinite(best.value) else 0.0
        cutoff = best.value - slack
        if inherited >= cutoff:
            closed = min(closed, inherited)
            break
        places, found, effort = bounder.budget - len(node.chosen), best, 1e-4
        if places == 0 or len(node.names) == len(node.chosen):
            found, bound = bounder.fit(node.chosen)
            closed = min(closed, max(bound, inherited))
        else:
            accuracy = min(1e-4, 0.3 * slack / (abs(best.value) or 1.0)) or 1e-9
            relaxed = bounder.relax(node, accuracy, cutoff)
            bound, effort = max(relaxed.bound, inherited), relaxed.effort
            if bound >= cutoff:
                closed = min(closed, bound)
            else:
                likely = _likely(relaxed.indicators, bounder)
                promising = relaxed.indicators.sum() - relaxed.indicators[likely].sum() < LEFT_OUT
                if (promising or len(tried) < ALWAYS_ROUNDED) and (key := node.names[likely].tobytes()) not in tried:
                    tried.add(key)
                    found = bounder.fit(node.names[likely])[0]
                ruled_out, children = _split(node, relaxed, places, cutoff)
                closed = min(closed, ruled_out)
                for least, child in children:
                    heapq.heappush(heap, (max(least, bound), next(tickets), child))
                if node is root:
                    bounder.narrow(children[0][1].names)
        if improved := found.beats(best):
            best = bounder.improve(found)
        bound = min(closed, best.value, heap[0][0] if heap else np.inf)
        yield Step(1, effort, bound, best.vector(bounder.size) if improved else None)
    yield Step(bound=min(closed, best.value))


def _likely(indicators: Array, bounder: Bounder) -> Array:
    return largest(indicators, min(bounder.budget, int((indicators > (0.5 if bounder.penalty else 0.0)).sum())))


def _split(node: Node, relaxed: Relaxed, places: int, cutoff: float) -> tuple[float, list[tuple[float, Node]]]:
    """The least bound among the parts of a node that are ruled out; and its children, the widest first."""
    optional = np.ones(len(node.names), dtype=bool)
    optional[np.searchsorted(node.names, node.chosen)] = False
    falling = np.concatenate([np.sort(np.maximum(relaxed.worth[optional], 0.0))[::-1], np.zeros(places + 1)])
    if_in = relaxed.bound + np.maximum(falling[places - 1] - relaxed.worth, 0.0)
    if_out = relaxed.bound + np.maximum(relaxed.worth - falling[places], 0.0)
    out, needed = optional & (if_in >= cutoff), optional & (if_out >= cutoff)
    closed = float(min(if_in[out].min(initial=np.inf), if_out[needed].min(initial=np.inf)))
    used, undecided, picked = relaxed.coefficients != 0, optional & ~out & ~needed, needed | ~optional

    def child(kept: Array, chosen: Array) -> Node:
        names = node.names
        return Node(names[kept], names[chosen], names[used], relaxed.coefficients[used], relaxed.multipliers)

    if not undecided.any() or needed.sum() == places:
        return closed, [(relaxed.bound, child(picked, picked))]
    fractional = relaxed.indicators * (relaxed.indicators < 1) + 1e-9 * relaxed.indicators
    at = int(np.argmax(np.where(undecided, fractional, -1.0)))
    this = np.arange(len(optional)) == at
    return closed, [(if_in[at], child(~out, picked | this)), (if_out[at], child(~out & ~this, picked))]
