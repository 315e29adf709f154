"""eigen: El Ghaoui's psi. With S = A'A, maximise `sum trace(P_i (a_i a_i' - rho I))` over `X >> P_i >> 0`.

Valid because the optimum is the largest `sum pos((a_i' xi)^2 - rho)` over unit xi, and `X = xi xi'`, with `P_i` equal
to X on the support and 0 elsewhere, attains it. A budget is `sum trace(P_i) <= k`.
"""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder, ConeProgram
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.relaxations.dspca import spectraplex
from spdsl.search.contract import NodeBound, Request
from spdsl.structures.contract import Decline
from spdsl.structures.eigen.engines import PsiEngine
from spdsl.structures.eigen.plugin import Eigen


def eigen(context: Context) -> Relaxation | Decline:
    if isinstance(found := context.survey.matches.of(Eigen), Decline):
        return found
    if not (engine := PsiEngine(found.sphere)).applies:
        return Decline("card is over groups")
    given, count, side = engine.given, len(found.sphere.index), engine.rank
    maths = ["with S = A' * A: maximize sum(trace(P_i * (a_i * a_i' - rho * I)))", "X >> P_i >> 0, trace(X) == 1"]
    maths += [f"sum(trace(P_i)) <= {given.budget}"] * (given.budget < count)
    dropped = found.sphere.dropped + ["the orthogonality constraints"] * (given.orthogonal is not None)

    def read(point: Array, request: Request) -> NodeBound:
        return engine.points_from(point[relaxation.program.names["X"]], given.penalty, engine.known(request), request)

    relaxation = Relaxation(
        maths,
        lambda: _program(engine),
        2.0 * count * side**2,
        [side] * (2 * count + 1),
        dropped,
        read=read,
        has_form=False,
    )
    return relaxation


def _program(engine: PsiEngine) -> ConeProgram:
    (problem, kept, shift), sphere, out = engine.reduced, engine.sphere, Builder()
    side = len(problem.root) if len(kept) else 0
    lifted = spectraplex(out, side, solid=side == 0 and (sphere.solid or not sphere.infeasible))
    if side == 0:
        return out.build(Affine.constant(np.nan_to_num(sphere.to_form(shift).value, posinf=0.0)))
    parts = np.array([out.symmetric(side, box=(np.eye(side) / 2 - 0.5, np.eye(side) / 2 + 0.5)) for _ in kept])
    out.traces += [(part, 1.0) for part in parts]
    out.semidefinite(Affine.of(parts), side, "P_i >> 0")
    out.semidefinite(Affine.of(np.broadcast_to(lifted, parts.shape)) - Affine.of(parts), side, "X >> P_i")
    if problem.budget is not None:
        out.nonneg(problem.budget - Affine.of(parts.diagonal(0, 1, 2)).sum(), "sum(trace(P_i)) <= k")
    gains = np.einsum("ik,jk->kij", problem.root, problem.root) - problem.penalty * np.eye(side)
    value = (Affine.of(parts) * gains.ravel()).sum()
    return out.build((value + shift) * -sphere.unit + sphere.form.objective.constant)
