"""Bounds on unknowns that only a solver can find, such as a polytope's when no single row gives them.

Each is proven inside a trial box around a feasible point. If all come out strictly inside the box, the feasible
set, being convex, cannot reach beyond it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.conic.duality import DualPoint
from spdsl.conic.program import ConeProgram
from spdsl.passes.box import derived_box
from spdsl.passes.convex import Box, convex_part
from spdsl.passes.form import NormalForm

MOST_SOLVES = 120


def _open_ends(form: NormalForm, box: Box) -> list[tuple[int, float]]:
    return [
        (int(at), sign)
        for sign, end in ((1.0, box[0]), (-1.0, box[1]))
        for at in np.flatnonzero(np.isinf(end[: form.own]))
    ]


def _aimed(program: ConeProgram, variable: int, sign: float) -> ConeProgram:
    return replace(program, cost=sign * np.eye(1, program.size, variable)[0])


def find_proof(form: NormalForm, point: Array, deadline: Deadline) -> dict[str, Any] | None:
    """Dual points that bound every unknown, if the convex constraints do and there are few enough."""
    box = derived_box(form)
    ends = _open_ends(form, box)
    if not 0 < len(ends) <= MOST_SOLVES or not (
        len(form.inequalities) or len(form.equalities) or form.semidefinite or form.quadratics
    ):
        return None
    program, duals, reach = convex_part(form, box, objective=False), [], np.abs(point)
    for variable, sign in ends:
        found = driver.solve(_aimed(program, variable, sign), deadline=deadline, persistent=False)
        if found.certificate is None or found.point is None or found.units is None:
            return None
        duals.append(found.certificate.dual)
        reach = np.maximum(reach, np.maximum(np.abs(found.point), found.units)[: form.size])
    return {"reach": 4 * reach[: form.own], "duals": duals}


def proven_box(form: NormalForm, proof: dict[str, Any] | None, point: Array | None) -> Box | None:
    """The box that a proof gives, with no solver. `point` must be feasible."""
    if proof is None or point is None:
        return None
    box, reach = derived_box(form), np.append(np.array(proof["reach"], float), np.full(form.size - form.own, np.inf))
    if not (np.abs(point[: form.own]) <= reach[: form.own]).all():
        return None
    trial = derived_box(
        form, known=(np.where(np.isinf(box[0]), -reach, box[0]), np.where(np.isinf(box[1]), reach, box[1]))
    )
    program, lower, upper = convex_part(form, trial, objective=False), box[0].copy(), box[1].copy()
    for (variable, sign), dual in zip(_open_ends(form, box), proof["duals"], strict=True):
        least = DualPoint(np.array(dual, float)).bound(_aimed(program, variable, sign)).value
        if not -0.9 * reach[variable] < least < np.inf:
            return None
        (lower if sign > 0 else upper)[variable] = sign * least
    return lower, upper
