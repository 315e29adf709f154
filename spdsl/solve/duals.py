"""How fast the objective changes as the right side of each named constraint rises, with the support held as it is.

Each right side gets an unknown added to it that is fixed at zero. That unknown's reduced cost is the rate, whatever the
passes make of the constraint and whichever cones it comes to.
"""

from dataclasses import replace

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline, TimeIsUp
from spdsl.base.errors import SolveError, SpdslError
from spdsl.model import algebra, atoms
from spdsl.model.bind import BoundModel, Statement
from spdsl.model.constraints import Constraint
from spdsl.model.evaluation import ZERO_TOLERANCE, Evaluation
from spdsl.model.nodes import Node, Variable, walk
from spdsl.model.values import Point
from spdsl.passes.centre import centred
from spdsl.passes.convex import convex_part
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.normalise import normalise
from spdsl.solve.problem import Problem
from spdsl.syntax import tree

ACCURACY = 1e-8  # of the objective; a multiplier of a curved model is good to about the root of this
USABLE = 1e-5  # the relative error above which a solve's multipliers are not reported
ZERO = 1e-9  # an objective of the normal form below this has no relative gap to ask for
NOISE = 1e-7  # of the objective: a constraint whose whole size is worth less than this does not bind


def priced(problem: Problem) -> list[Statement]:
    """The named comparisons that have a rate. One on counts or whole numbers alone changes the objective in jumps."""
    named = [each for each in problem.model.statements if each.syntax.name and each.constraints]
    if not named or problem.searched == "partial" or not (form := problem.form).convex_apart_from_choices:
        return []

    def is_smooth(statement: Statement) -> bool:
        values = [each.value for each in statement.constraints]
        counts = {node for node in walk(values) if algebra.applies(node, atoms.Count)}
        unknowns = [node.name for node in walk(values, skip=counts) if isinstance(node, Variable)]
        return all(each.rise for each in statement.constraints) and any(
            name not in form.layout or not form.discrete[form.layout[name]].all() for name in unknowns
        )

    return [each for each in named if is_smooth(each)]


def duals(problem: Problem, variables: Point, deadline: Deadline) -> dict[str, Array]:
    if not (statements := priced(problem)):
        return {}
    rises = {
        each: Variable(span=each.span, shape=(1, each.value.size, 1), name=str(at), axes=1, attributes=frozenset())
        for at, each in enumerate(each for statement in statements for each in statement.constraints)
    }
    try:
        with np.errstate(all="ignore"), deadline.in_force():
            rates = _rates(_with_rises(problem.model, variables, rises), variables, rises, deadline)
    except TimeIsUp:
        raise SolveError("the time limit was reached") from None
    except SpdslError as error:
        raise SolveError(error.message) from None
    names = dict.fromkeys(str(each.syntax.name) for each in statements)
    return {name: _arranged([each for each in statements if each.syntax.name == name], rates) for name in names}


def _with_rises(model: BoundModel, variables: Point, rises: dict[Constraint, Variable]) -> BoundModel:
    """The model with the rises added, and with whatever is in a set held at its value."""
    constraints = []
    for each in model.constraints:
        value, span = each.value, each.span
        if rise := rises.get(each):
            shaped = algebra.gather([rise], value.places(), span)
            constraints.append(_held(rise, np.zeros(rise.shape), each))
            each = replace(each, value=algebra.add([value, shaped], (1.0, each.rise), span))
        elif each.relation == "in" and not isinstance(value.original, Variable):
            constraints.append(_held(value, Evaluation([value], variables).value(value), each))
        constraints.append(each)
    added = {rise.name: rise for rise in rises.values()}
    return replace(model, variables=model.variables | added, constraints=constraints)


def _held(node: Node, values: Array, source: Constraint) -> Constraint:
    excess = algebra.add([node, algebra.constant(values, source.span)], (1.0, -1.0), source.span)
    return Constraint("==", excess, source.label, source.span)


def _rates(
    model: BoundModel, variables: Point, rises: dict[Constraint, Variable], deadline: Deadline
) -> dict[Constraint, Array]:
    form, values = (
        centred(normalise(model)),
        {**variables, **{rise.name: np.zeros(rise.size) for rise in rises.values()}},
    )
    program = convex_part(form).restricted(*(box := _support(model, form, values)))
    found = driver.solve(program, deadline=deadline, accuracy=ACCURACY)
    # The solver's own error is a share of the data's scale, which may be far above the objective.
    ours = form.objective.at(form.completed(np.clip(form.point_of(values), *box)))
    is_close = found.value - found.bound.value <= max(
        USABLE * abs(found.value), NOISE * found.unit * (abs(ours) < ZERO)
    )
    if found.certificate is None or found.point is None or not (found.error <= USABLE and is_close):
        raise SolveError("the time limit was reached" if deadline.passed else "the solver did not converge")
    slopes, at, report = found.certificate.function(program).residual, Evaluation(model.roots, values), form.report
    scale = report.scale / (2 * np.sqrt(found.value)) if report.root else report.scale
    rates = {}
    for each, rise in rises.items():
        own = slopes[form.layout[rise.name]].reshape(each.value.shape)
        if each.relation == "<=":
            room = -Evaluation([each.value], values).value(each.value)
            is_slack = (room > np.sqrt(NOISE) * at.size(each.value)) & (np.abs(own) * room < NOISE * found.unit)
            own = np.where(is_slack, 0.0, own)
        rates[each] = scale * own + 0.0
    return rates


def _support(model: BoundModel, form: NormalForm, values: Point) -> Box:
    """Bounds that fix each count, and each discrete unknown that the model names, as they are at the point."""
    point, links = form.point_of(values), form.links
    point[links.variable[np.abs(links.entries.at(point)) <= ZERO_TOLERANCE * links.entries.term_sizes(point)]] = 0.0
    point, fixed = form.completed(point), form.is_count | (form.discrete & (np.arange(form.size) < form.own))
    for each in model.constraints:
        if each.relation == "in" and isinstance(variable := each.value.original, Variable):
            fixed[form.layout.get(variable.name, [])] = True
    return form.with_choices(np.where(fixed, point, form.lower), np.where(fixed, point, form.upper))


def _arranged(statements: list[Statement], rates: dict[Constraint, Array]) -> Array:
    """In the constraint's own shape, after an axis for its loop; if it has no one shape, as a list in written order."""
    parts = [(part, each.passes) for each in statements for part in _by_limit(each, rates)]
    if len(parts) > 1:
        passes = [np.repeat(passes[: len(part)], part[0].size) for part, passes in parts]
        in_one_loop = len({id(each.syntax) for each in statements}) == 1
        order = np.argsort(np.concatenate(passes), kind="stable") if in_one_loop else slice(None)
        return np.concatenate([part.ravel() for part, _ in parts])[order]
    whole = parts[0][0]
    return whole.reshape(
        whole.shape[:1] * bool(statements[0].syntax.loops) + statements[0].constraints[0].value.own_shape
    )


def _by_limit(statement: Statement, rates: dict[Constraint, Array]) -> list[Array]:
    """A range, `a <= e <= b`, has one rate: that for a rise in both its ends, of which at most one binds."""
    body, parts = statement.syntax.body, [rates[each] for each in statement.constraints]
    relations = [each.name for each in body.relations] if isinstance(body, tree.Relation) else []
    is_range = len(relations) == 2 and relations[0] == relations[1] != "==" and parts[0].shape == parts[-1].shape
    return [parts[1] - parts[0]] if is_range and len(parts) == 2 else parts
