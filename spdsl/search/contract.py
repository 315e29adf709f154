"""What the search asks of its plug-ins. Every vector here is in the normal form's unknowns, which it minimises over."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.conic.duality import NO_BOUND, Bound
from spdsl.passes.form import Box
from spdsl.search import settings
from spdsl.search.node import Certificate, Change
from spdsl.search.state import Incumbent, Ray, State


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    deadline: Deadline
    cutoff: float = np.inf  # a bound that reaches this closes the node
    target: float = np.inf  # at or above the cutoff: what a subtree solver should try to prove
    best: Incumbent | None = None
    floor: float = -np.inf  # the bound that the node has already
    point_only: bool = False  # no bound is needed, so none need be repaired or sharpened
    accuracy: float | None = None  # of the bound, relatively; None leaves it to the relaxator
    final: bool = False  # the relaxation's own value and point are wanted, so it must not stop at the cutoff
    seed: int = 0
    top: int = 1  # how many points are kept; `best` is then the last of them

    @property
    def ceiling(self) -> float:
        """No point above this is wanted, so bounds on the unknowns may be derived from it."""
        highest = max(self.best.value, self.cutoff) if self.best else np.inf
        return highest + settings.CEILING_SLACK * abs(highest)


@dataclass(frozen=True, eq=False)
class Part:
    """A piece of a node that a subtree solver hands back."""

    change: Change
    estimate: float = -np.inf  # of its bound; it only orders the work


@dataclass(eq=False, kw_only=True)
class NodeBound:
    """What a relaxator found at a node. Only what its certificate proves is ever trusted."""

    effort: float
    bound: Bound = NO_BOUND
    certificate: Certificate | None = None
    # For each of `form.choices`, a bound on the part of the node in which it leaves its lower end; and its upper end.
    if_raised: Array | None = None
    if_lowered: Array | None = None
    # From a subtree solver: all of the node but these parts lies above `rest`.
    parts: Sequence[Part] = ()
    rest: Bound = NO_BOUND
    unfinished: bool = False  # call again with `warm`, to go on
    warm: Any = None  # given back at the node's children
    nodes: int = 1

    point: Array | None = None  # the relaxation's solution
    candidates: Sequence[Array] = ()  # points that may be feasible as they are
    suggestions: Sequence[Array] = ()  # other points that are worth rounding
    ray: Array | None = None  # a direction in which the relaxation is unbounded
    slopes: Array | None = None  # the Lagrangian's gradient
    priorities: Array | None = None  # for each choice, a guess at what lowering it adds to the bound; or NaN

    converged: bool = True
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class Relaxator:
    """A way to bound a node. One that searches the node itself, and hands back what is left, is a subtree solver."""

    name: str  # `source/method`, by which a saved proof finds its checker
    solver = "native"  # what is credited with the work
    recipe: str | None = None  # the relaxation that its root solves, if that has a name
    share = 1.0  # of the effort, beside the others'
    setup_effort = 0.0  # what its first node is likely to take; it waits until the others have had as much
    exact = False  # it leaves out nothing of the model, so general methods are unlikely to be needed
    branches = True  # its bound rises as the node's bounds tighten
    refits = False  # it is quick at a node in which every choice is made
    searches = False  # a subtree solver: its bound stands still until it ends, and trying a branch is dear

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        raise NotImplementedError

    def header(self) -> Certificate:
        """What all its certificates share."""
        return {}

    def describe(self) -> tuple[str, str]:
        """For one with a recipe: the relaxation's cone, and its size in words."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Checked:
    """What a certificate proves. The fields mean what they do in a `NodeBound`."""

    bound: Bound
    if_raised: Array | None = None
    if_lowered: Array | None = None
    parts: Sequence[Change] = ()
    rest: Bound = NO_BOUND


Checker = Callable[[Box, Certificate], Checked]  # it raises ValueError at a certificate that does not hold


@dataclass(frozen=True, eq=False)
class Step:
    """One piece of a heuristic's work."""

    effort: float
    points: Sequence[Array] = ()  # to be judged
    found: Incumbent | None = None  # judged already
    ray: Ray | None = None


class Heuristic:
    """A source of points. It reads the state, and only the search writes it."""

    share = 0.1
    setup_effort = 0.0  # as for a relaxator
    general = False  # it suits any model, and so comes after those that know this one's structure

    def first_points(self, state: State) -> Iterator[Step]:
        """Before any tree starts."""
        return iter(())

    def improve(self, state: State) -> Iterator[Step]:
        """For as long as a gap is open. It need never end."""
        return iter(())


@dataclass(frozen=True, eq=False)
class Refit:
    """The model, solved with every choice made."""

    effort: float
    value: float = np.inf  # of the best point with these choices, which may be no better than the incumbent
    point: Array | None = None
    found: Incumbent | None = None  # that point as the model judged it, if it was worth judging
    ray: Ray | None = None
    slopes: Array | None = None
    proof: tuple[Relaxator, NodeBound] | None = None

    @property
    def step(self) -> Step:
        return Step(self.effort, found=self.found, ray=self.ray)


class Refitter(Protocol):
    def solve(self, box: Box, start: Array | None = None, prove: bool = False) -> Refit:
        """With `prove`, the bound is wanted too."""

    def polish(self, box: Box, solved: NodeBound) -> Refit:
        """Make a point that the model accepts out of a relaxator's solution."""

    def follow(self, direction: Array) -> Refit:
        """See whether the model is unbounded from the best point, in a relaxation's direction."""
