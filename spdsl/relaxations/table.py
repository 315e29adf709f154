"""The one table of recipes, in their usual order of tightness, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass

from spdsl.base.errors import LimitError, ModelError, suggestion
from spdsl.conic.cones import CONE_ORDER
from spdsl.conic.intervals import within_cone
from spdsl.relaxations import boolean, convex, dspca, eigen, l1, lifted, nuclear, perspective
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Decline, Relaxation

AFFORDABLE_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Recipe:
    cone: str  # what the recipe itself needs; the model's own cones come on top
    match: Callable[[Context], Relaxation | Decline]


RECIPES = {
    "convex": Recipe("lp", convex.convex),
    "nuclear": Recipe("sdp", nuclear.nuclear),
    "strong": Recipe("sdp", lifted.strong),
    "dspca": Recipe("sdp", dspca.dspca),
    "eigen": Recipe("sdp", eigen.eigen),
    "shor": Recipe("sdp", lifted.shor),
    "perspective": Recipe("socp", perspective.perspective),
    "boolean": Recipe("sdp", boolean.boolean),
    "minors": Recipe("socp", lifted.minors),
    "l1": Recipe("lp", l1.l1),
    "dd": Recipe("lp", lifted.dd),
}


def check_name(name: str, also: tuple[str, ...] = (*CONE_ORDER, "auto")) -> None:
    if name not in (*RECIPES, *also):
        raise ModelError(f"there is no relaxation {name}", hint=suggestion(str(name), (*RECIPES, *also)))


def relax(name: str, context: Context, within: str = "sdp") -> Relaxation | Decline:
    """One recipe. The model's cones beyond `within` are loosened to linear rows."""
    try:
        found = RECIPES[name].match(context)
    except LimitError as error:
        return Decline(error.message)
    if isinstance(found, Decline):
        return found
    found.name, found.cone = name, RECIPES[name].cone
    if within != "sdp":
        whole = found.build
        if name == "convex" and not whole().cones.within(within):
            found.notes = [*found.notes, f"the model's cones were loosened to fit {within}, so this is no longer exact"]
        found.build = lambda: within_cone(whole(), within)
    return found


def estimated_seconds(relaxation: Relaxation, solver: str | None) -> float:
    return relaxation.engine.seconds if relaxation.engine and solver in (None, "native") else relaxation.conic_seconds


def choose(name: str, context: Context, solver: str | None = None, seconds: float = AFFORDABLE_SECONDS) -> Relaxation:
    """A recipe by name; for a cone or `auto`, the first that applies and is affordable, or else the cheapest."""
    check_name(name)
    within = name if name in CONE_ORDER else "sdp"
    names = (
        [name]
        if name in RECIPES
        else [each for each, recipe in RECIPES.items() if CONE_ORDER.index(recipe.cone) <= CONE_ORDER.index(within)]
    )
    reasons, dear = {}, []
    for each in names:
        found = relax(each, context, within)
        if isinstance(found, Decline):
            reasons[each] = found.reason
        elif solver == "native" and not found.engine:
            reasons[each] = "it has no native engine for this model"
        elif estimated_seconds(found, solver) <= min(seconds, AFFORDABLE_SECONDS):
            return found
        else:
            dear.append(found)
    if dear:
        return min(dear, key=lambda each: estimated_seconds(each, solver))
    if name in RECIPES:
        raise ModelError(f"{name} does not apply: {reasons[name]}", hint="`spdsl compare` shows which relaxations do")
    raise ModelError("no relaxation applies. " + "; ".join(f"{each}: {reason}" for each, reason in reasons.items()))
