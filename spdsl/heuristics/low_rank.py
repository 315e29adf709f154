"""Points for any model with `rank`: reweighted nuclear norms to get near, then Newton steps onto the rank itself.

Factors are far quicker, but cannot serve where constraints tie the entries together, as in a Hankel matrix.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array, peak
from spdsl.base.clock import TimeIsUp
from spdsl.conic.affine import Affine
from spdsl.conic.scaling import by_coefficients
from spdsl.heuristics.polish import MOST_DENSE, project
from spdsl.passes import convex
from spdsl.passes.form import Box, NormalForm
from spdsl.relaxations.nuclear import enclose, matrices
from spdsl.search.state import Incumbent, State

REWEIGHTINGS = 4  # each is a semidefinite solve, and the first few do most
NEWTON_STEPS = 40  # many, since a start may be far from the matrices of its rank
STRENGTHS = (1e-2, 0.3)  # of the nuclear norm beside the objective: one that favours the fit, one a low rank
ACCURACY = 1e-4  # these solves give only starts
SOFTENING = 0.03  # of the largest singular value; those below it get about equal weights
IN_USE = 1e-3  # of the largest singular value; a smaller one is the solver's noise


def low_rank_point(state: State, form: NormalForm, box: Box, units: Array) -> Incumbent | None:
    return _best(from_start(state, form, start, box, units) for start in _starts(form, box, state))


def _best(found: Iterable[Incumbent | None]) -> Incumbent | None:
    return min(filter(None, found), key=lambda each: each.value, default=None)


def _starts(form: NormalForm, box: Box, state: State) -> Iterator[Array]:
    out = convex.start(form)
    convex.add_constraints(out, form)
    blocks = [
        part for rank in form.ranks for entries in matrices(rank) for part in enclose(out, entries, rank.atom.shape)
    ]
    objective = convex.add_objective(out, form.objective) if form.objective.convex else Affine.constant(0.0)
    program = out.build(objective).restricted(*box)
    plain = program.cost.copy()
    for rank in form.ranks:
        plain[rank.output] = 0.0
    usual = by_coefficients(program).columns
    weight = (peak(plain * usual) or 1.0) / max(float(np.median(usual[np.diag(part)])) for part in blocks)
    for strength in STRENGTHS if plain.any() else (1.0,):
        weights = [np.eye(len(part)) for part in blocks]
        for _ in range(REWEIGHTINGS):
            cost = plain.copy()
            for part, matrix in zip(blocks, weights, strict=True):
                np.add.at(cost, part, strength * weight * matrix)
            found = driver.solve(
                replace(program, cost=cost), deadline=state.deadline, accuracy=ACCURACY, persistent=False
            ).point
            if found is None:
                return
            yield found[: form.size]
            softening = [SOFTENING * np.linalg.norm(found[part], 2) or 1.0 for part in blocks]
            weights = [
                np.linalg.inv(np.eye(len(part)) + found[part] / soft)
                for part, soft in zip(blocks, softening, strict=True)
            ]


def from_start(state: State, form: NormalForm, start: Array, box: Box, units: Array) -> Incumbent | None:
    """Try the ranks that the start suggests, and then lower ones, for as long as that gains."""
    listed = [
        (entries, rank.atom.shape, output)
        for rank in form.ranks
        for entries, output in zip(matrices(rank), rank.output, strict=True)
    ]
    if sum(len(entries) ** 2 for entries, _, _ in listed) > 4 * MOST_DENSE:
        return state.accepted(start)
    spectra = [np.linalg.svd(entries.at(start).reshape(shape), compute_uv=False) for entries, shape, _ in listed]
    ranks = [
        int(min((values > IN_USE * values[0]).sum(), form.upper[output]))
        for values, (_, _, output) in zip(spectra, listed, strict=True)
    ]
    best, smooth = None, not form.objective.is_linear and form.objective.convex and not form.epigraphs
    while not state.deadline.passed:
        targets = [
            (entries, shape, rank) for (entries, shape, _), rank in zip(listed, ranks, strict=True) if rank < min(shape)
        ]
        found = None
        with suppress(TimeIsUp):  # which must not lose the points found so far
            point = project(form, start, box, units, targets, steps=NEWTON_STEPS)
            found = state.accepted(point)
            if smooth and np.isfinite(point).all():
                point = project(form, point, box, units, targets, minimise=True, steps=NEWTON_STEPS)
                if np.isfinite(point).all():
                    found = _best(
                        [found, state.accepted(project(form, point, box, units, targets, steps=NEWTON_STEPS))]
                    )
        counted = form.cost[[output for _, _, output in listed]].any() or found is None
        earlier, best = best, _best([best, found])
        if not any(ranks) or not counted or (earlier and best is earlier):
            break
        last = [
            values[rank - 1] / (values[0] or 1.0) if rank else np.inf
            for values, rank in zip(spectra, ranks, strict=True)
        ]
        ranks[int(np.argmin(last))] -= 1
    return best
