"""eigen: El Ghaoui's psi. With S = A'A, maximise `sum trace(P_i (a_i a_i' - rho I))` over `X >> P_i >> 0`.

Valid because the optimum is the largest `sum pos((a_i' xi)^2 - rho)` over unit xi, and `X = xi xi'`, with `P_i` equal
to X on the support and 0 elsewhere, attains it. A budget is `sum trace(P_i) <= k`.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.conic.duality import Bound
from spdsl.conic.program import Builder, ConeProgram
from spdsl.engines import eigen as engine
from spdsl.engines import pca_points
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import USUAL_ACCURACY, Decline, Engine, Hints, Outcome, Relaxation, Request
from spdsl.relaxations.dspca import rounded, spectraplex
from spdsl.relaxations.sphere import Sphere

DRAWS = 32
CHEAP_EFFORT = 3e6


def eigen(context: Context) -> Relaxation | Decline:
    sphere = context.structures.sphere
    if isinstance(sphere, Decline):
        return sphere
    if sphere.counts.grouped:
        return Decline("card is over groups")
    given, psi = sphere.problem, _Psi(sphere)
    count = given.covariance.size
    side = count if given.covariance.factor is None else len(given.covariance.factor)
    if side > 100 >= count / 20:  # the rank sets the cost, and is cheap to learn here
        side = len(given.covariance.root[0])
    maths = ["with S = A' * A: maximize sum(trace(P_i * (a_i * a_i' - rho * I)))", "X >> P_i >> 0, trace(X) == 1"]
    maths += [f"sum(trace(P_i)) <= {given.budget}"] * (given.budget < count)
    dropped = sphere.dropped + ["the orthogonality constraints"] * (given.orthogonal is not None)
    native = Engine(
        psi.solve, psi.recheck, 2e-3 + (2e-6 if given.budget < count else 2e-7) * side * count + 2e-8 * side**3
    )
    relaxation = Relaxation(maths, psi.program, 2.0 * count * side**2, [side] * (2 * count + 1), dropped, engine=native)
    relaxation.read = lambda point, request: psi.hints(point[relaxation.program.names["X"]], given.penalty, request)
    return relaxation


class _Psi:
    def __init__(self, sphere: Sphere) -> None:
        self.sphere, self.given = sphere, sphere.problem

    def _reduced(self) -> tuple[engine.Problem, Array, float]:
        """The problem without the variables whose variance is at most rho; which are left; and the shift."""
        if self.sphere.hollow:
            return engine.Problem(np.zeros((0, 0)), 0.0, None), np.zeros(0, dtype=np.intp), -np.inf
        root, shift = self.given.covariance.root
        kept = np.flatnonzero(np.einsum("ij,ij->j", root, root) > self.given.penalty)
        if self.sphere.solid and (np.einsum("ij,ij->j", root, root) + shift <= self.given.penalty).all():
            shift = min(shift, 0.0)  # no variable earns its penalty even with the shift
        budget = self.given.budget if self.given.budget < len(kept) else None
        return engine.Problem(root[:, kept], self.given.penalty, budget), kept, shift

    def program(self) -> ConeProgram:
        (problem, kept, shift), sphere, out = self._reduced(), self.sphere, Builder()
        side = len(problem.root) if len(kept) else 0
        lifted = spectraplex(out, side, solid=side == 0 and (sphere.solid or not sphere.hollow))
        if side == 0:
            return out.build(Affine.constant(np.nan_to_num(sphere.to_form(shift), posinf=0.0)))
        parts = np.array([out.symmetric(side, box=(np.eye(side) / 2 - 0.5, np.eye(side) / 2 + 0.5)) for _ in kept])
        out.traces += [(part, 1.0) for part in parts]
        out.semidefinite(Affine.of(parts), side, "P_i >> 0")
        out.semidefinite(Affine.of(np.broadcast_to(lifted, parts.shape)) - Affine.of(parts), side, "X >> P_i")
        if problem.budget is not None:
            out.nonneg(problem.budget - Affine.of(parts.diagonal(0, 1, 2)).sum(), "sum(trace(P_i)) <= k")
        gains = np.einsum("ik,jk->kij", problem.root, problem.root) - problem.penalty * np.eye(side)
        value = (Affine.of(parts) * gains.ravel()).sum()
        # Over a ball, a negative shift would have to scale with x; leaving it out is valid.
        return out.build(
            (value + (max(shift, 0.0) if sphere.solid else shift)) * -sphere.unit + sphere.form.objective.constant
        )

    def _to_form(self, value: float, shift: float) -> Bound:
        return Bound(
            self.sphere.to_form(value + (max(shift, 0.0) if self.sphere.solid and shift > -np.inf else shift)), True
        )

    def solve(self, request: Request) -> Outcome:
        problem, kept, shift = self._reduced()
        if len(kept) == 0:
            return Outcome("native", self._to_form(0.0, shift), {}, self.hints(np.zeros((0, 0)), 0.0, request), True)
        known, accuracy = self.sphere.component(request.deadline), request.accuracy or 1e-7
        start = self.given.covariance.root[0] @ known.vector(self.given.covariance.size)
        found = engine.solve(problem, start, accuracy, request.deadline, request.settle(CHEAP_EFFORT, 6e-8))
        attained = known.value >= (found.bound + shift) * (1 - accuracy)
        hints = self.hints(found.certificate.lifted, found.certificate.level, request, attained)
        return Outcome(
            "native",
            self._to_form(found.bound, shift),
            asdict(found.certificate),
            hints,
            found.error <= 1.01 * (request.accuracy or USUAL_ACCURACY),
        )

    def recheck(self, saved: dict[str, Any]) -> Bound:
        problem, kept, shift = self._reduced()
        certificate = engine.Certificate(np.array(saved["lifted"], float), float(saved["level"])) if len(kept) else None
        return self._to_form(certificate.bound(problem) if certificate else 0.0, shift)

    def hints(self, lifted: Array, level: float, request: Request, attained: bool = False) -> Hints:
        sphere, (_, kept, shift) = self.sphere, self._reduced()
        if len(lifted) == 0:
            return rounded(sphere, [], np.zeros(len(sphere.index)), request)
        root, (values, vectors) = self.given.covariance.root[0], np.linalg.eigh(lifted)
        spread = vectors * np.sqrt(np.maximum(values, 0.0))
        supports = []
        for part, draws in () if attained else ((spread[:, -1:], 1), (spread, DRAWS)):
            supports += pca_points.gaussian_supports(self.given, root, part, level, request.seed, draws)
        scores = vectors[:, -1] @ root
        hints = rounded(sphere, supports, scores / (np.linalg.norm(scores) or 1.0), request)
        if sphere.exact and self.given.orthogonal is None and self.given.penalty > 0 and shift >= 0:
            hints.notes += self._findings(kept, values[-1])
        return hints

    def _findings(self, kept: Array, top_eigenvalue: float) -> list[str]:
        """El Ghaoui's results, each only where its conditions hold."""
        variances, penalty = self.given.covariance.diagonal, self.given.penalty
        notes = []
        if len(kept) < len(variances):
            notes.append(
                f"{len(variances) - len(kept)} of the {len(variances)} variables have variance at most rho, "
                "and were dropped beforehand"
            )
        if self.given.budget < len(kept):
            return notes
        if top_eigenvalue > 1 - 1e-5:
            notes.append("X has rank one, so the bound is tight")
        # His corollary is his theorem, applied to the variables that are left.
        if penalty < variances.max() / (len(kept) + 1) or (
            len(variances) > 1 and penalty < np.sort(variances)[-2] and _falls_fast(variances)
        ):
            notes.append("El Ghaoui's condition on rho holds, so psi / pi <= optimum <= psi")
        return notes


def _falls_fast(variances: Array) -> bool:
    falling = np.sort(variances)[::-1]
    return bool((falling[1:] < falling[0] / np.arange(2, len(falling) + 1)).all())
