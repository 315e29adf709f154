"""The structured engines' part in a solve: their points and searches, turned into the normal form's terms.

An engine may ignore side constraints. Its bound holds all the same; its points count only if the model accepts them.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.engines.pca_points import LONG_SUPPORT
from spdsl.engines.steps import Allowance, Search, Step
from spdsl.relaxations.sphere import Sphere
from spdsl.solve.run import Run

HEAD_START = 0.005
QUICK_EIGENVALUE = 1000  # variables


class Structure(Protocol):
    """An engine's problem, found in a normal form. A vector holds the engine's unknowns, which stand for `index`."""

    index: Array
    unit: float  # of the engine's objective, in the form's terms

    @property
    def exact(self) -> bool:
        """Whether the engine's problem is the whole model."""

    def to_form(self, value: float) -> float: ...

    def candidates(self, vector: Array, /) -> list[Array]: ...

    def first_vector(self, deadline: Deadline, afresh: bool = False) -> Array:
        """The best so far, or else the heuristics'. `afresh` looks again from nothing."""

    def rounded_vector(self, values: Array, deadline: Deadline, warm: bool = False) -> Array:
        """The best so far, after rounding these values of `z[index]`."""

    def searches(self, allowance: Allowance, deadline: Deadline) -> tuple[list[Search], list[Search]]:
        """Those that end with a proof, and those that only lower the bound."""


def _all(run: Run) -> Sequence[Structure]:
    """The closest fit comes first."""
    found = run.structures
    if isinstance(sphere := found.sphere, Sphere):
        return [each for each in (sphere, None if sphere.exact else found.positive_sphere) if each]
    if found.definite:  # least squares with no target is least at 0, which says nothing
        return [found.definite, *([loose] if (loose := found.least_squares) and loose.problem.target.any() else [])]
    return [each for each in [found.least_squares or found.equations] if each]


def applies(run: Run) -> bool:
    return bool(_all(run))


def is_exact(run: Run) -> bool:
    return any(structure.exact for structure in _all(run)[:1])


def recipes(run: Run) -> list[tuple[str, float]]:
    """The recipes that an engine may solve, each with the effort that the search has first."""
    sphere = run.structures.sphere
    if not isinstance(sphere, Sphere):
        squares = run.structures.least_squares
        served = is_exact(run) and not run.structures.definite and (not squares or squares.problem.ridge.all())
        return [("perspective", HEAD_START)] if served else []
    long_support = sphere.best is not None and len(sphere.best.support) > LONG_SUPPORT
    first, second = ("eigen", "dspca") if sphere.problem.penalty else ("dspca", "eigen")
    return [(first, 0.0 if long_support else HEAD_START), (second, 10 * HEAD_START)]


def _offer(run: Run, structure: Structure, vector: Array) -> Search:
    points, on_sphere = structure.candidates(vector), isinstance(structure, Sphere)
    if on_sphere:
        run.tracker.usual_size = 1e-2 * structure.unit
    accepted = min(map(run.tracker.offer, points)) < np.inf
    yield Step(effort=2e-4)
    served = is_exact(run) or (accepted and not on_sphere)
    if not served and run.options.heuristics and run.options.solver != "native":
        for point in points[:2]:
            yield from run.heuristics.round(point)


def first_points(run: Run, afresh: bool = False) -> Search:
    for structure in _all(run):
        yield from _offer(run, structure, structure.first_vector(run.deadline, afresh))


def round(run: Run, relaxed: Array, warm: bool = False) -> Search:
    """Round a relaxed point, or a neighbouring model's, and improve it with the engine's own moves."""
    structure = _all(run)[0]
    yield from _offer(run, structure, structure.rounded_vector(relaxed[structure.index], run.deadline, warm))


def searches(run: Run) -> tuple[list[Search], list[Search], list[Search]]:
    """The proofs for the closest structure; those for looser ones; and the searches that only lower the bound."""
    proofs: list[list[Search]] = []
    spare: list[Search] = []
    for structure in _all(run):
        own, lowering = structure.searches(_allowance(run, structure), run.deadline)
        proofs.append([_translated(run, structure, search) for search in own])
        spare += [_translated(run, structure, search) for search in lowering]
    return next(iter(proofs), []), [search for own in proofs[1:] for search in own], spare


def last_bound(run: Run) -> None:
    """The largest eigenvalue, for a solve that ran out of time before any engine had its turn."""
    sphere = run.structures.sphere
    if isinstance(sphere, Sphere) and not sphere.hollow and len(sphere.index) <= QUICK_EIGENVALUE:
        run.absorb(Step(bound=sphere.to_form(sphere.problem.simple_bound())))


def _allowance(run: Run, structure: Structure) -> Allowance:
    lattice = run.tracker.lattice
    least = 0.9 * lattice.step if lattice else 0.0
    return lambda value: max(run.tracker.allowance(structure.to_form(value)), least) / structure.unit


def _translated(run: Run, structure: Structure, search: Search) -> Search:
    if not run.options.heuristics:
        yield from _offer(run, structure, np.zeros(len(structure.index)))
    for step in search:
        if step.point is not None:
            yield from _offer(run, structure, step.point)
        yield Step(step.nodes, step.effort, None if step.bound is None else structure.to_form(step.bound))
