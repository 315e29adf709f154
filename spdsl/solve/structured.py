"""The structured engines' part in a solve: their points and searches, turned into the normal form's terms.

An engine ignores side constraints. Its bound holds all the same, and its points count only if the model accepts them.
"""

import numpy as np

from spdsl.base.arrays import Array, largest
from spdsl.base.limits import fits
from spdsl.engines import pca_exact, pca_points, perspective, regression, subset_search
from spdsl.engines.steps import Allowance, Search, Step
from spdsl.relaxations.least_squares import LeastSquares
from spdsl.relaxations.sphere import Sphere
from spdsl.solve.run import Run

HEAD_START = 0.005
Structure = Sphere | LeastSquares


def _main(run: Run) -> Structure | None:
    found = run.structures
    return found.sphere if isinstance(found.sphere, Sphere) else found.least_squares or found.equations


def applies(run: Run) -> bool:
    return _main(run) is not None


def is_exact(run: Run) -> bool:
    """Whether an engine's problem is the whole model."""
    structure = _main(run)
    return structure is not None and structure.exact


def recipes(run: Run) -> list[tuple[str, float]]:
    """The recipes that an engine may solve, each with the effort that the search has first."""
    structure = _main(run)
    if not isinstance(structure, Sphere):
        return [("perspective", HEAD_START)] if is_exact(run) else []
    long_support = structure.best is not None and len(structure.best.support) > pca_points.LONG_SUPPORT
    first, second = ("eigen", "dspca") if structure.problem.penalty else ("dspca", "eigen")
    return [(first, 0.0 if long_support else HEAD_START), (second, 10 * HEAD_START)]


def _all(run: Run) -> list[Structure]:
    structure = _main(run)
    if isinstance(structure, Sphere) and not structure.exact:
        return [each for each in (structure, run.structures.positive_sphere) if each]
    return [structure] if structure else []


def _offer(run: Run, structure: Structure, vector: Array) -> Search:
    points = structure.candidates(vector)
    if isinstance(structure, Sphere):
        run.tracker.usual_size = 1e-2 * structure.unit
    accepted = min(map(run.tracker.offer, points)) < np.inf
    yield Step(effort=2e-4)
    if (
        (not accepted or isinstance(structure, Sphere))
        and not structure.exact
        and run.options.heuristics
        and run.options.solver != "native"
    ):
        for point in points[:2]:
            yield from run.heuristics.round(point)


def first_points(run: Run, afresh: bool = False) -> Search:
    """The heuristics' points, unless there are some already. `afresh` looks again from nothing."""
    for structure in _all(run):
        if isinstance(structure, LeastSquares):
            best: regression.Fit | pca_points.Component = (
                regression.stepwise(structure.problem, deadline=run.deadline) if afresh else structure.fit(run.deadline)
            )
        else:
            best = (
                pca_points.find_component(structure.problem, run.deadline)
                if afresh
                else structure.component(run.deadline)
            )
        yield from _offer(run, structure, best.vector(len(structure.index)))


def round(run: Run, relaxed: Array, warm: bool = False) -> Search:
    """Round a relaxed point, or a neighbouring model's, and improve it with the engine's own moves.

    A `warm` start gets only power steps, since the search follows.
    """
    structure = _main(run)
    assert structure is not None
    values, budget = relaxed[structure.index], structure.problem.budget
    if isinstance(structure, Sphere):
        sizes = np.abs(values * structure.scale)
    else:
        sizes = np.abs(values) * np.sqrt(structure.problem.lengths)
    support = largest(sizes, min(budget, int((sizes > 1e-3 * sizes.max(initial=0.0)).sum())))
    if isinstance(structure, LeastSquares):
        fit = regression.stepwise(structure.problem, support, run.deadline)
        structure.best = fit if structure.best is None or fit.beats(structure.best) else structure.best
        yield from _offer(run, structure, structure.best.vector(len(values)))
    elif not structure.hollow:
        start = pca_points.truncated_power(structure.problem, values[None] * structure.scale)[0]
        component = pca_points.best_of(
            structure.problem, [support, np.flatnonzero(start)], run.deadline, polished=int(not warm)
        )
        if component.beats(structure.best or pca_points.NOTHING):
            structure.best = component
        yield from _offer(run, structure, structure.component(run.deadline).vector(len(values)))


def searches(run: Run) -> tuple[list[Search], list[Search]]:
    """Those that end with a proof, and those that only lower the bound."""
    main, spare = [], []
    for structure in _all(run):
        if isinstance(structure, LeastSquares):
            main += [_translated(run, structure, search) for search in _least_squares(run, structure)]
        elif structure.hollow:
            main.append(_translated(run, structure, iter([Step(bound=-np.inf, point=np.zeros(len(structure.index)))])))
        elif (side := len(pca_exact.candidates(structure.problem))) <= pca_exact.LARGEST and fits(
            8.0 * side**2 * min(12, 3 + structure.problem.budget)
        ):
            first = structure.best or pca_points.fit(structure.problem, np.arange(1))
            search = pca_exact.ExactSearch(structure.problem, first, _allowance(run, structure), run.deadline)
            main.append(_translated(run, structure, search.prove(), first.vector(len(structure.index))))
            spare.append(_translated(run, structure, search.descend()))
        else:
            spare.append(_translated(run, structure, iter([Step(bound=structure.problem.simple_bound())])))
    return main, spare


def _least_squares(run: Run, structure: LeastSquares) -> list[Search]:
    problem, allowance = structure.problem, _allowance(run, structure)
    first, found = structure.best or problem.fit(np.zeros(0, dtype=np.intp)), []
    ridge = bool((problem.ridge > 0).all())
    if ridge:
        found.append(perspective.search(problem, first, allowance, run.deadline))
    if problem.size <= (subset_search.LARGEST_WITH_RIDGE if ridge else subset_search.LARGEST):
        found.append(subset_search.SubsetSearch(problem, first, allowance, run.deadline).prove())
    return found


def _allowance(run: Run, structure: Structure) -> Allowance:
    lattice = run.tracker.lattice
    least = 0.9 * lattice.step if lattice else 0.0
    return lambda value: max(run.tracker.allowance(structure.to_form(value)), least) / structure.unit


def _translated(run: Run, structure: Structure, search: Search, first: Array | None = None) -> Search:
    if not run.options.heuristics:
        yield from _offer(run, structure, np.zeros(len(structure.index)) if first is None else first)
    for step in search:
        if step.point is not None:
            yield from _offer(run, structure, step.point)
        yield Step(step.nodes, step.effort, None if step.bound is None else structure.to_form(step.bound))
