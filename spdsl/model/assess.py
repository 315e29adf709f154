"""The original model at a point. This alone decides whether a point is an answer."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spdsl.base.arrays import EPS, ROUNDING, Array, peak
from spdsl.model.bind import BoundModel
from spdsl.model.constraints import Constraint, Disjunction, Proposition
from spdsl.model.evaluation import FAR, ZERO_TOLERANCE, Evaluation, Sizes, Units
from spdsl.model.nodes import Gather, Node, Variable
from spdsl.model.values import Point

FEASIBILITY_TOLERANCE = 1e-6  # of a constraint's scale
OBJECTIVE_DIGITS = 1e-12  # if plain arithmetic may be further off than this, the objective is worked out precisely
LOST = 16 * EPS  # of the data's scale: an objective this small cannot be told from zero
ZERO_ALLOWANCE = 1e-13  # of the data's scale: how far from such an objective a bound may stay
VANISHING = 1e-12  # of its variable's largest entry: an unknown this small is what a solver makes of zero
PLAIN = 1e-11  # of the data's scale: a violation that rounding explains, at a point of ordinary size
HALF_STEP = 0.5  # between whole numbers, however large, this is no rounding
HUGE = 1e6  # an unknown this large can swallow the other terms of a sum


@dataclass(frozen=True, eq=False)
class Assessment:
    objective: float
    violation: float  # as a share of the constraint's scale
    worst: str | None  # the constraint with that violation
    at: Evaluation = field(repr=False)
    objective_node: Node | None = field(repr=False)

    @property
    def feasible(self) -> bool:
        return self.violation <= FEASIBILITY_TOLERANCE and bool(np.isfinite(self.objective))

    @cached_property
    def allowance(self) -> float:
        """The absolute gap that counts as none. It is 0 unless the objective is lost in the rounding of the data."""
        node, at, size = self.objective_node, self.at, abs(self.objective)
        if node is None:
            return 0.0
        if size > LOST * at.size(node).item() or size > LOST * at.in_data.of(node).item():
            return _beside_other_entries(node, at)
        usual = at.capped(lambda sizes, units: np.minimum(units, np.maximum(sizes, 1.0)))
        return ZERO_ALLOWANCE * float(usual.of(node).item())


def _beside_other_entries(node: Node, at: Evaluation) -> float:
    """The allowance where the objective's unknowns are all zero to the rounding of their variables' other entries."""
    largest = {name: peak(np.asarray(values)) for name, values in at.point.items()}
    ends = ((values, VANISHING * largest[name]) for name, values in at.point.items())
    if not any(np.any((values != 0) & (-tiny <= values) & (values <= tiny)) for values, tiny in ends):
        return 0.0
    units = at.capped(lambda sizes, units: np.broadcast_to(units, sizes.shape))
    scale = Sizes(at, lambda name, entries, sizes: np.full(sizes.shape, largest[name])).of(node).item()
    terms, allowance = at.size(node).item(), VANISHING * float(min(scale, units.of(node).item()))
    return allowance if terms <= allowance else 0.0


def assess(model: BoundModel, point: Point, units: Units | None = None) -> Assessment:
    with np.errstate(all="ignore"):
        precise = max(peak(np.asarray(values)) for values in point.values()) > HUGE
        found, in_doubt = _assess(model, point, units, precise)
        return _assess(model, point, units, precise=True)[0] if in_doubt and not precise else found


def _assess(model: BoundModel, point: Point, units: Units | None, precise: bool) -> tuple[Assessment, bool]:
    """Also says whether rounding may have changed the verdict, or the objective's digits."""
    at, in_doubt = Evaluation(model.roots, point, units, _discrete_entries(model), precise), False
    violations: list[tuple[float, str | None]] = [(0.0, None)]
    for constraint in model.constraints:
        violation, doubtful = _violation(constraint, at)
        violations.append((violation, constraint.label))
        in_doubt |= doubtful
    for disjunction in model.disjunctions:
        judged = {each: _failures(each, at) for each in disjunction.propositions}
        violations.append(
            (_nearest_alternative(disjunction, {each: judged[each][0] for each in judged}), disjunction.label)
        )
        in_doubt |= any(doubtful for _, doubtful in judged.values())
    violations += [(np.inf, f"the domain of {node.span.text}") for node in at.undefined]
    for name, variable in model.variables.items():
        if variable.symmetric:
            matrix = np.reshape(point[name], variable.shape[1:])
            violations.append((_relative(np.abs(matrix - matrix.T), np.abs(matrix)), f"{name} symmetric"))
    violation, worst = max(violations, key=lambda found: found[0])
    objective = 0.0
    if model.objective is not None:
        objective = float(at.value(model.objective).item())
        cancels = EPS * at.size(model.objective).item() > OBJECTIVE_DIGITS * abs(objective)
        in_doubt |= cancels and violation <= FEASIBILITY_TOLERANCE
    return Assessment(objective, violation, worst, at, model.objective), in_doubt


def is_plainly_feasible(model: BoundModel, found: Assessment) -> bool:
    """With no help from the point's size. A system with no point can have distant points that fit it to rounding."""
    at = found.at

    def doubtful(relation: str, node: Node) -> Array:
        excess = (np.abs(at.value(node)) if relation == "==" else at.value(node)) + EPS * at.size(node)
        return excess > (PLAIN * at.in_data.of(node) if (excess > 0).any() else 0.0)

    if any(doubtful(each.relation, each.value).any() for each in model.constraints if each.relation in ("==", "<=")):
        return False
    for disjunction in model.disjunctions:
        doubts = {each: doubtful(each.relation, each.value) for each in disjunction.propositions}
        if _nearest_alternative(disjunction, doubts):
            return False
    return found.feasible and found.violation <= PLAIN


def _discrete_entries(model: BoundModel) -> dict[str, Array]:
    """For each variable, the entries that a set holds to exact values. Rows on those alone get no tolerance."""
    found: dict[str, Array] = {}
    for constraint in model.constraints:
        node = constraint.value.original
        variable = node.operands[0] if isinstance(node, Gather) and len(node.operands) == 1 else node
        if constraint.relation == "in" and isinstance(variable, Variable):
            entries = found.setdefault(variable.name, np.zeros(variable.size, dtype=bool))
            entries[node.index if isinstance(node, Gather) else slice(None)] = True
    return found


def _violation(constraint: Constraint, at: Evaluation) -> tuple[float, bool]:
    node = constraint.value
    value = at.value(node)
    if not np.isfinite(value).all():
        return np.inf, False
    if constraint.relation == ">>":
        return _indefiniteness(node, at), False
    if constraint.members is not None:
        excess, share = _distances(value, constraint.members), 0.0
    elif constraint.ends is not None:
        excess, share = np.abs(value - np.clip(value.round(), *constraint.ends)), 0.0
    else:
        excess, share = np.abs(value) if constraint.relation == "==" else value, FEASIBILITY_TOLERANCE
    if isinstance(node.original, Variable) and constraint.ends is not None:
        return float(excess.any()), False  # nothing was added up, so there is no rounding to forgive
    violations, in_doubt = _shares(node, excess, share, at)
    return float(violations.max()), in_doubt


def _shares(node: Node, excess: Array, share: float, at: Evaluation) -> tuple[Array, bool]:
    """Each entry's violation, given the share of its scale that it may miss by; and whether rounding could decide."""
    if isinstance(node.original, Variable) and not excess.any():
        return excess, False
    noise = EPS * at.size(node)
    if (excess + noise <= 0).all():
        return np.zeros(node.shape), False
    tolerance = at.tolerance(node, share, excess + noise)
    in_doubt = bool((np.abs(excess - tolerance) < noise).any())
    # A row that must hold exactly has no scale to take a share of, so within rounding it counts as met.
    excess = np.where((excess <= tolerance) & (tolerance <= ROUNDING * at.size(node)), 0.0, excess)
    return FEASIBILITY_TOLERANCE * np.where(excess > 0, excess / tolerance, 0.0), in_doubt


def _failures(proposition: Proposition, at: Evaluation) -> tuple[Array, bool]:
    """As for a constraint; but a condition sees as small a change as `card` does."""
    node, value = proposition.value, at.value(proposition.value)
    if proposition.relation == "<":
        return np.where(value < -np.minimum(ROUNDING * at.size(node), HALF_STEP), 0.0, 1.0), False
    excess = np.where(np.isfinite(value), np.abs(value) if proposition.relation == "==" else value, np.inf)
    return _shares(node, excess, ZERO_TOLERANCE if proposition.negated else FEASIBILITY_TOLERANCE, at)


def _nearest_alternative(disjunction: Disjunction, violations: dict[Proposition, Array]) -> float:
    """The violation of the alternative that comes nearest to holding, in the entry where that is worst."""
    each_alternative = [np.max([violations[each] for each in parts], axis=0) for parts in disjunction.alternatives]
    return float(np.nan_to_num(np.min(each_alternative, axis=0), nan=np.inf, posinf=np.inf).max())


def _distances(values: Array, members: Array) -> Array:
    """From each value to the nearest of the sorted members."""
    after = np.searchsorted(members, values).clip(max=len(members) - 1)
    return np.minimum(np.abs(values - members[after]), np.abs(values - members[(after - 1).clip(min=0)]))


def _indefiniteness(node: Node, at: Evaluation) -> float:
    """Each row is measured against its own diagonal entry, so no row can hide behind a larger one."""
    value = at.value(node)

    def against(sizes: Array) -> float:
        scale = np.sqrt(sizes.diagonal(0, 1, 2))
        balanced = np.where(value == 0, 0.0, value / scale[:, :, None] / scale[:, None, :])
        return max(0.0, -float(np.linalg.eigvalsh(balanced).min())) if peak(balanced) < 1e100 else np.inf

    violation = against(at.size(node))
    if 0 < violation <= FEASIBILITY_TOLERANCE:
        return against(np.minimum(at.size(node), FAR * at.in_data.of(node)))
    return violation


def _relative(excess: Array, size: Array) -> float:
    return float(np.where(excess > 0, excess / size, 0.0).max())
