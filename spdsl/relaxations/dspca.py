"""dspca: lift x x' to a semidefinite X of trace 1, and put `||X||_1` for `card(x)`.

Valid for x in the unit ball, since `||x||_1^2 <= card(x) ||x||_2^2`.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, largest
from spdsl.conic.affine import Affine
from spdsl.conic.duality import Bound
from spdsl.conic.program import Builder, ConeProgram
from spdsl.engines import dspca as engine
from spdsl.engines import pca_points
from spdsl.engines.covariance import null_basis
from spdsl.engines.dspca_admm import leading_vector
from spdsl.engines.dspca_dual import MOST_COUPLED, Certificate, Problem
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import USUAL_ACCURACY, Decline, Engine, Hints, Outcome, Relaxation, Request
from spdsl.relaxations.sphere import Sphere

CHEAP_EFFORT = 2e6  # within this the engine goes on to full accuracy unasked


def dspca(context: Context) -> Relaxation | Decline:
    sphere = context.structures.sphere
    if isinstance(sphere, Decline):
        return sphere
    problem, side = sphere.problem, len(sphere.index)
    maths = [
        "maximize trace(S * X) - rho * ||X||_1",
        f"X >> 0, trace(X) {'<=' if sphere.solid else '=='} 1, ||X||_1 <= {min(problem.budget, sphere.l1_limit):.6g}",
    ]
    maths += ["V' * X * V == 0"] * (problem.orthogonal is not None)

    def read(point: Array, request: Request) -> Hints:
        return (
            _hints(sphere, np.arange(side), point[relaxation.program.names["X"]], request)
            if not sphere.hollow
            else Hints()
        )

    relaxation = Relaxation(
        maths,
        lambda: _program(sphere),
        4.0 * side**2,
        [side],
        sphere.dropped_beside_l1,
        read=read,
        engine=_engine(sphere),
    )
    return relaxation


def spectraplex(out: Builder, side: int, solid: bool, name: str = "X") -> Array:
    """A semidefinite matrix of unknowns whose trace is 1, or at most 1."""
    lifted = out.symmetric(side, name, box=(np.eye(side) / 2 - 0.5, np.eye(side) / 2 + 0.5))
    (out.nonneg if solid else out.zero)(
        1.0 - Affine.of(np.diag(lifted)).sum(), f"trace({name}) {'<=' if solid else '=='} 1"
    )
    if side:
        out.semidefinite(Affine.of(lifted), side, f"{name} >> 0")
        out.traces.append((lifted, 1.0))
    return lifted


def _program(sphere: Sphere) -> ConeProgram:
    problem, side, out = sphere.problem, len(sphere.index), Builder()
    if problem.orthogonal is None:
        entries = Affine.of(spectraplex(out, side, sphere.solid))
    else:
        # X = N W N' has V'XV = 0 built in; as an equation it would leave the cone no interior.
        basis = null_basis(problem.orthogonal)
        inner = spectraplex(out, basis.shape[1], sphere.solid, "W")
        lifted, (i, j) = out.symmetric(side, "X", box=(-1.0, 1.0)), np.triu_indices(side)
        image = Affine.of(inner).then(
            Affine.from_matrix((basis[i, :, None] * basis[j, None, :]).reshape(len(i), -1), np.arange(inner.size))
        )
        out.zero(image - Affine.of(lifted[i, j]), "X == N * W * N', for N orthogonal to V")
        entries = Affine.of(lifted)
    i, j = np.triu_indices(side, 1)
    trace, off_diagonal = entries[np.arange(side) * (side + 1)].sum(), entries[i * side + j]
    objective = (entries * problem.covariance.matrix.ravel()).sum()
    if problem.penalty or min(problem.budget, sphere.l1_limit) < side:
        sizes = Affine.of(out.variables(len(i), box=(0.0, 0.5)))
        out.nonneg(Affine.stack([sizes - off_diagonal, sizes + off_diagonal]), "T_ij >= |X_ij|")
        out.traces.append((sizes.cols, max(0, problem.budget - 1) / 2))
        norm = trace + sizes.sum() * 2.0
        objective = objective - norm * problem.penalty
        if problem.budget < side:
            out.nonneg(trace * float(problem.budget) - norm, "||X||_1 <= k * trace(X)")
        if sphere.l1_limit < side:
            out.nonneg(sphere.l1_limit - norm, "||X||_1 <= t^2")
    return out.build(objective * -sphere.unit + sphere.form.objective.constant)


def _engine(sphere: Sphere) -> Engine | None:
    given = sphere.problem
    if sphere.l1_limit < 1 or (given.orthogonal is not None and given.orthogonal.any(axis=1).sum() > MOST_COUPLED):
        return None
    problem = Problem(given.covariance, min(given.budget, sphere.l1_limit), given.penalty, given.orthogonal)

    def to_form(value: float, certificate: Certificate) -> Bound:
        if sphere.solid and sphere.l1_limit < given.budget:  # a limit on ||x||_1 does not shrink with x
            value = max(value, problem.budget * (certificate.top_level(problem) - problem.penalty))
        return Bound(sphere.to_form(value), True)

    def solve(request: Request) -> Outcome:
        if sphere.hollow:
            return Outcome(
                "native", recheck({}), {}, Hints(candidates=sphere.candidates(np.zeros(len(sphere.index)))), True
            )
        start = sphere.component(request.deadline).vector(given.covariance.size)
        if not start.any():
            start[0] = 1.0
        found = engine.solve(
            problem,
            start,
            request.accuracy or 1e-8,
            request.deadline,
            request.settle(CHEAP_EFFORT, engine.UNIT_SECONDS),
        )
        hints = _hints(sphere, found.working, found.lifted, request)
        return Outcome(
            "native",
            to_form(found.bound, found.certificate),
            asdict(found.certificate),
            hints,
            found.error <= 1.01 * (request.accuracy or USUAL_ACCURACY),
        )

    def recheck(saved: dict[str, Any]) -> Bound:
        if sphere.hollow:
            return Bound(sphere.to_form(-np.inf), True)
        working = np.array(saved["working"], dtype=np.intp)
        if len(np.unique(working % given.covariance.size)) < len(working):
            raise ValueError("the working set repeats a variable")
        block = np.array(saved["block"], float).reshape(len(working), len(working))
        certificate = Certificate(working, block, float(saved["level"]), np.array(saved["vector"], float))
        return to_form(certificate.bound(problem), certificate)

    side = given.covariance.size
    return Engine(solve, recheck, 2e-3 + min(1.0, 2e-8 * side**2) + 1e-9 * side**2)


def _hints(sphere: Sphere, index: Array, lifted: Array, request: Request) -> Hints:
    """Supports from X's diagonal and its leading eigenvector, improved by swaps."""
    problem = sphere.problem
    leading, weights = leading_vector(lifted), np.maximum(np.diag(lifted), 0.0)
    count = (
        min(problem.budget, max(1, int((weights > 1e-4 * weights.max()).sum()))) if problem.penalty else problem.budget
    )
    supports = [index[largest(scores.round(8), count)] for scores in (np.abs(leading), weights)]
    relaxed = np.zeros(len(sphere.index))
    relaxed[index] = leading
    return rounded(sphere, supports, relaxed, request)


def rounded(sphere: Sphere, supports: list[Array], relaxed: Array, request: Request) -> Hints:
    best = sphere.component(request.deadline)
    fresh = [support for support in supports if not np.array_equal(np.sort(support), best.support)]
    found = pca_points.best_of(
        sphere.problem, fresh, request.deadline, polished=int(len(best.support) <= pca_points.LONG_SUPPORT) * 2
    )
    found = pca_points.swaps(sphere.problem, found, request.deadline) if found.beats(best) else found
    sphere.best = best = found if found.beats(best) else best
    return Hints(sphere.candidates(relaxed)[:2], sphere.candidates(best.vector(len(relaxed))))
