"""convex: a convex model is its own relaxation."""

from spdsl.passes.convex import convex_part
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Decline, Relaxation


def convex(context: Context) -> Relaxation | Decline:
    form, found = context.form, context.structures
    if len(form.choices) or form.ranks:
        return Decline("the model has card, rank or two-valued unknowns")
    if not form.convex_apart_from_choices:
        return Decline("the model has a quadratic that is not convex")
    return Relaxation(["the model itself, which is convex"], lambda: convex_part(form), found.entries, found.sides)
