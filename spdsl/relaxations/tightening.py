"""Bounds on unknowns that only a solver can find, such as a polytope's when no single row gives them.

Each end's dual point leaves a residual on unknowns that have no bound yet. Let t be the furthest that any of them
strays, each in units of its own `reach`. Then each end is proven up to a small multiple of t, and so is t itself.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from spdsl.backends.session import Session
from spdsl.base.clock import Deadline
from spdsl.conic.duality import MARGIN, lagrangian, least
from spdsl.model.atoms import Magnitude, Maximum, Norm2
from spdsl.passes.box import derived_box
from spdsl.passes.convex import convex_part
from spdsl.passes.form import Box, NormalForm
from spdsl.relaxations.context import Context

MOST_SOLVES = 120  # one for each end of a box
MOST_SIMPLEX_SOLVES = 1000  # more, since each starts from the last basis
MOST_WORK = 5e7  # coefficients, over all the solves
ACCURACY = 1e-6


def _open_ends(form: NormalForm, box: Box) -> list[tuple[int, float]]:
    return [
        (int(at), sign)
        for sign, end in ((1.0, box[0]), (-1.0, box[1]))
        for at in np.flatnonzero(np.isinf(end[: form.own]))
    ]


def find_proof(context: Context, deadline: Deadline) -> tuple[dict[str, Any] | None, float]:
    """Dual points that bound every unknown, if the convex constraints do and there are few enough; and the effort."""
    form = context.form
    if not form.convex_apart_from_choices or np.isfinite(np.array(context.box)[:, form.links.variable]).all():
        return None, 0.0
    box = derived_box(form)
    session = Session(convex_part(form, box, objective=False))
    ends, size = _open_ends(form, box), session.program.rows.count
    if not 0 < len(ends) <= (MOST_SIMPLEX_SOLVES if session.is_linear else MOST_SOLVES) or len(ends) * size > MOST_WORK:
        return None, 0.0
    duals, reach, effort = [], np.zeros(form.size), 0.0
    for variable, sign in ends:
        session.set_cost(sign * np.eye(1, session.program.size, variable)[0])
        found = session.roughly(session.program, deadline, ACCURACY)
        effort += found.effort
        if found.certificate is None or found.point is None or found.units is None or found.ray is not None:
            return None, effort
        duals.append(found.certificate.dual)
        reach = np.maximum(reach, np.maximum(np.abs(found.point), found.units)[: form.size])
    return {"reach": reach[: form.own], "duals": np.array(duals)}, effort


def proven_box(form: NormalForm, proof: dict[str, Any] | None) -> Box | None:
    """The box that a proof gives, with no solver."""
    if proof is None:
        return None
    box, reach = derived_box(form), np.append(np.array(proof["reach"], float), np.full(form.size - form.own, np.inf))
    program, (lower, upper) = convex_part(form, box, objective=False), (end.copy() for end in box)
    ends = _open_ends(form, box)
    if len(ends) != len(proof["duals"]) or np.shape(proof["duals"])[-1] != len(program.rows):
        return None
    reach = np.append(reach, np.full(program.size - form.size, np.inf))
    sizes = np.where(
        np.isfinite(box[1] - box[0]), np.maximum(-box[0], box[1]), np.abs(np.clip(0.0, *box)) + reach[: form.size]
    )
    for each in form.epigraphs:
        if type(each.atom) in (Magnitude, Maximum, Norm2):  # each grows no faster than its argument
            terms = each.argument.term_sizes(sizes)
            sizes[each.output] = reach[each.output] = each.atom.size(terms, terms)
    endless = np.isinf(program.box[0]), np.isinf(program.box[1])
    # The box within which each residual is charged: what is known, and elsewhere `reach` times the furthest stray.
    middle = np.clip(0.0, *program.box)
    known = np.where(endless[0], middle, program.box[0]), np.where(endless[1], middle, program.box[1])
    found = np.zeros((2, len(ends)))
    for at, ((variable, sign), dual) in enumerate(zip(ends, proof["duals"], strict=True)):
        function = lagrangian(replace(program, cost=sign * np.eye(1, program.size, variable)[0]), np.array(dual, float))
        doubt = MARGIN * function.residual_sizes
        falling = np.maximum((function.residual + doubt) * endless[0], (doubt - function.residual) * endless[1])
        found[:, at] = (
            least(replace(program, traces=()), function, known).value,
            falling[falling > 0] @ reach[falling > 0],
        )
    own_reach = np.array([reach[variable] for variable, _ in ends])
    if not ((found[1] < own_reach / 2).all() and np.isfinite(found).all() and (own_reach > 0).all()):
        return None
    starts = np.array([sign * np.clip(0.0, *box)[variable] for variable, sign in ends])
    stray = max(1.0, ((starts - found[0]) / (own_reach - found[1])).max())
    for (variable, sign), value in zip(ends, found[0] - stray * found[1], strict=True):
        (lower if sign > 0 else upper)[variable] = sign * (value - MARGIN * abs(value))
    return lower, upper
