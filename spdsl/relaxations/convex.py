"""convex: a convex model is its own relaxation."""

from spdsl.passes.convex import convex_part
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.structures.contract import Decline


def convex(context: Context) -> Relaxation | Decline:
    form, found = context.form, context.survey
    if len(form.choices) or form.ranks:
        return Decline("the model has card, rank or discrete unknowns")
    if not form.convex_apart_from_choices:
        return Decline("the model has a quadratic that is not convex")
    return Relaxation(["the model itself, which is convex"], lambda: convex_part(form), found.entries, found.sides)


def support(context: Context) -> Relaxation | Decline:
    """For a node in which every choice is made."""
    form, found = context.form, context.survey
    if not form.objective.convex:
        return Decline("the objective is not convex")
    return Relaxation(
        ["the model's convex part"], lambda: convex_part(form, context.proven), found.entries, found.sides
    )
