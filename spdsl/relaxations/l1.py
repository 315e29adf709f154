"""l1: each indicator may lie anywhere in [0, 1], with `L u <= w <= M u`.

Valid because L and M are derived, never assumed. An entry with no finite bound costs nothing.
"""

import numpy as np

from spdsl.conic.program import ConeProgram
from spdsl.passes import convex
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.structures.contract import Decline


def l1(context: Context) -> Relaxation | Decline:
    form, found = context.form, context.survey
    if not len(form.links) and not form.discrete.any():
        return Decline("the model has no card and no discrete unknown")
    if not form.objective.convex:
        return Decline("the objective is not convex")
    notes = []

    def build() -> ConeProgram:
        out = context.bounded_start()
        lower, upper = (end[form.links.variable] for end in context.box)
        if endless := int((np.isinf(lower) | np.isinf(upper)).sum()):
            notes.append(
                f"no finite bound follows for {endless} of the {len(lower)} entries under card, so l1 cannot "
                "charge for them; a limit on a norm would give one"
            )
        return out.build(convex.add_objective(out, form.objective))

    maths = ["card(w) becomes sum(u), with 0 <= u <= 1", "L .* u <= w <= M .* u, for derived bounds L and M"]
    dropped = context.not_convex() + context.unranked()
    return Relaxation(maths, build, found.entries + 4 * len(form.links), found.sides, dropped, notes, needs_bounds=True)
