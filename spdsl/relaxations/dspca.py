"""dspca: lift x x' to a semidefinite X of trace 1, and put `||X||_1` for `card(x)`.

Valid for x in the unit ball, since `||x||_1^2 <= card(x) ||x||_2^2`.
"""

import numpy as np

from spdsl.base.arrays import Array, null_basis
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder, ConeProgram
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.search.contract import NodeBound, Request
from spdsl.structures.contract import Decline
from spdsl.structures.eigen.engines import DspcaEngine
from spdsl.structures.eigen.match import Sphere
from spdsl.structures.eigen.plugin import Eigen


def dspca(context: Context) -> Relaxation | Decline:
    if isinstance(found := context.survey.matches.of(Eigen), Decline):
        return found
    sphere = found.sphere
    problem, side = sphere.problem, len(sphere.index)
    maths = [
        "maximize trace(S * X)" + " - rho * ||X||_1" * bool(problem.penalty),
        f"X >> 0, trace(X) {'<=' if sphere.solid else '=='} 1, ||X||_1 <= {min(problem.budget, sphere.l1_limit):.6g}",
    ]
    maths += ["V' * X * V == 0"] * (problem.orthogonal is not None)

    def read(point: Array, request: Request) -> NodeBound:
        if sphere.infeasible:
            return NodeBound(effort=0.0)
        engine = DspcaEngine(sphere)
        return engine.points_from(np.arange(side), point[relaxation.program.names["X"]], engine.known(request), request)

    relaxation = Relaxation(
        maths, lambda: _program(sphere), 4.0 * side**2, [side], sphere.dropped_beside_l1, read=read, has_form=False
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
