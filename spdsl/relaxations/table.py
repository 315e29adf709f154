"""The one table of recipes, in their usual order of tightness, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass

from spdsl.base.errors import LimitError, ModelError, suggestion
from spdsl.conic.cones import CONE_ORDER
from spdsl.conic.intervals import within_cone
from spdsl.relaxations import boolean, convex, dspca, eigen, l1, lifted, matrix_perspective, nuclear, perspective
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.structures.contract import Decline

AFFORDABLE_SECONDS = 5.0  # the most that a recipe is expected to take, if it is chosen unasked


@dataclass(frozen=True, slots=True)
class Recipe:
    cone: str  # what the recipe itself needs; the model's own cones come on top
    match: Callable[[Context], Relaxation | Decline]
    share: float  # of the effort in plain `solve`, until its bound speaks for it; small if another is usually better


RECIPES = {
    "convex": Recipe("lp", convex.convex, 1.0),
    "matrix_perspective": Recipe("sdp", matrix_perspective.matrix_perspective, 0.5),
    "nuclear": Recipe("sdp", nuclear.nuclear, 0.5),
    "strong": Recipe("sdp", lifted.strong, 0.2),
    "dspca": Recipe("sdp", dspca.dspca, 0.02),
    "eigen": Recipe("sdp", eigen.eigen, 0.01),
    "shor": Recipe("sdp", lifted.shor, 0.3),
    "perspective": Recipe("socp", perspective.perspective, 1.0),
    "boolean": Recipe("sdp", boolean.boolean, 0.01),
    "minors": Recipe("socp", lifted.minors, 0.01),
    "l1": Recipe("lp", l1.l1, 1.0),
    "dd": Recipe("lp", lifted.dd, 0.02),
}
SUPPORT = "support"  # no relaxation that a user asks for: the model itself, once every choice is made


def check_name(name: str, also: tuple[str, ...] = (*CONE_ORDER, "auto")) -> None:
    if name not in (*RECIPES, *also):
        raise ModelError(f"there is no relaxation {name}", hint=suggestion(str(name), (*RECIPES, *also)))


def relax(name: str, context: Context, within: str = "sdp", draft: bool = False) -> Relaxation | Decline:
    """One recipe. The model's cones beyond `within` are loosened to linear rows. A `draft` may yet decline."""
    recipe = Recipe("lp", convex.support, 0.0) if name == SUPPORT else RECIPES[name]
    try:
        found = recipe.match(context)
        if isinstance(found, Relaxation) and not draft:
            found = found.declines() or found
    except LimitError as error:
        return Decline(error.message)
    if isinstance(found, Decline):
        return found
    found.name, found.cone = name, recipe.cone
    if within != "sdp":
        whole = found.build
        if name == "convex" and not whole().cones.within(within):
            found.notes = [*found.notes, f"the model's cones were loosened to fit {within}, so this is no longer exact"]
        found.build = lambda: within_cone(whole(), within)
    return found


def estimated_seconds(relaxation: Relaxation, context: Context, solver: str | None) -> float:
    engine = context.survey.matches.engine(relaxation.name) if solver in (None, "native") else None
    return engine.setup_effort if engine else relaxation.conic_seconds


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
        elif solver == "native" and not context.survey.matches.engine(each):
            reasons[each] = "it has no native engine for this model"
        elif estimated_seconds(found, context, solver) <= min(seconds, AFFORDABLE_SECONDS):
            return found
        else:
            dear.append(found)
    if dear:
        return min(dear, key=lambda each: estimated_seconds(each, context, solver))
    if name in RECIPES:
        raise ModelError(f"{name} does not apply: {reasons[name]}", hint="`spdsl compare` shows which relaxations do")
    raise ModelError("no relaxation applies. " + "; ".join(f"{each}: {reason}" for each, reason in reasons.items()))
