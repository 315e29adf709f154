"""Solve a conic form: reduce it, scale it, call a backend, check the answer, and try again if it is poor."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from spdsl.backends import child, choice
from spdsl.backends.contract import Backend, Claim, Raw, Settings, factorisation_work
from spdsl.base.arrays import EPS, Array, peak
from spdsl.base.clock import NEVER, Deadline
from spdsl.conic import duality
from spdsl.conic.cones import triangle_size
from spdsl.conic.dualise import MOST_UNTURNED, Dualised, dualise
from spdsl.conic.duality import NO_BOUND, Bound, aimless
from spdsl.conic.intervals import implied_box
from spdsl.conic.presolve import Reduced, reduce, standardise
from spdsl.conic.program import ConeProgram
from spdsl.conic.refine import refined
from spdsl.conic.repair import repaired
from spdsl.conic.scaling import Scaling, by_coefficients, by_exponents, by_solution

ACCURACY = 1e-6  # a hundredth of the usual gap
OPPOSITE: dict[Claim, Claim] = {"infeasible": "unbounded", "unbounded": "infeasible"}
COSTLY_RETRY = 10_000  # coefficients; beyond this, a second solve is not worth two more digits
NEAR_ZERO = 1e-7  # of the objective's usual size
REPAIRING = 4e-3  # effort, however small the program
NEARBY = 3.0  # once scaled; a residual times a more distant end of the box costs more than its repair
SITS_AT = 1e-5  # the distance, once scaled, within which a point is on a bound
LARGEST_EXPONENT = 30.0  # of those that a well-scaled program has
NOISE_FLOORS = (1e-7, 0.0, 1e-4)  # of the largest multiplier; rows below one are tried as taking no part
ATTEMPTS, TIGHTER = 3, 0.03  # for each backend, each with another scaling; a retry asks for this share of the error
LEAST_SCALE = 1e-3  # of its usual size; a value nearer zero is measured against this
CLEARLY, NEARLY, FAR = 10, 100, 1e3  # errors, in multiples of the accuracy: beyond noise, usable, and worth a retry
USABLE = 1e-4  # the largest error that is accepted to spare a costly retry
CEILING_ROOM = 1e-3  # of the value; the box that a ceiling gives must hold the optimum, which may be a little higher
DIVERGED = 1e100  # an entry that a solver gives only after it has failed
CONSTANT_SLACK = 1e-9  # of the largest constant, by which rounding may put constants outside their cones
RAY_ERROR = 1e-7  # a ray's violation, for each unit by which the objective falls along it


@dataclass(eq=False)
class Solution:
    """What was established about a program. Only `bound` is checked; `point` is a candidate."""

    solver: str = ""
    bound: Bound = NO_BOUND
    certificate: duality.DualPoint | None = None
    point: Array | None = None
    value: float = np.inf  # the objective at the point
    error: float = np.inf  # the point's relative violation, or its relative distance from the bound if greater
    violation: float = np.inf  # the first of those alone
    ray: Array | None = None  # a direction in which the objective falls, should any point be feasible
    units: Array | None = None  # a typical size for each unknown
    unit: float = 1.0  # a typical size for the objective
    failures: list[str] = field(default_factory=list)
    effort: float = 0.0  # in nominal seconds
    warm: Any = None  # what a session can start from

    def settled(self, accuracy: float) -> bool:
        return self.error <= accuracy or self.bound.value == np.inf or self.ray is not None


def solve(
    program: ConeProgram,
    solver: str | None = None,
    deadline: Deadline = NEVER,
    accuracy: float = ACCURACY,
    enough: float = np.inf,
    persistent: bool = True,
    known_scaling: Scaling | None = None,
) -> Solution:
    """Solve to a relative accuracy, or until the bound reaches `enough`. Unless `persistent`, try one backend.

    If minus infinity is enough, then what is wanted is a point.
    """
    best = Solution(effort=3e-4 + 3e-8 * program.rows.count)
    reduced = reduce(program)
    if reduced.conflict is not None or (program.box[0] > program.box[1]).any():
        ray = np.zeros(program.cones.rows) if reduced.conflict is None else reduced.conflict
        _record(best, program, duality.DualPoint(ray, infeasible=True))
        if best.settled(accuracy):
            return best
    small = reduced.program
    for backend in choice.candidates(small, solver)[: None if persistent else 1]:
        scaling = known_scaling.of_part(reduced.free, reduced.kept_rows) if known_scaling else by_coefficients(small)
        for attempt in range(ATTEMPTS):
            if deadline.passed:
                return best
            settings = Settings(
                accuracy * backend.tolerance * (TIGHTER if attempt else 1), deadline.remaining, attempt > 0
            )
            check = partial(
                _suffices, program=program, reduced=reduced, scaling=scaling, accuracy=accuracy, deadline=deadline
            )
            raw = _call(backend, scaling.apply(small), settings, deadline, check)
            earlier, best.effort = (best.bound, best.error), best.effort + _effort(small)
            _absorb(best, raw, program, reduced, scaling, accuracy, deadline, repairs=enough > -np.inf)
            if (best.bound, best.error) != earlier or best.ray is not None:
                best.solver = backend.name
            if best.ray is not None and program.cost.any():  # a solver may say this of a program with no point at all
                anywhere = solve(aimless(program), solver, deadline, accuracy, persistent=persistent)
                best = anywhere if anywhere.bound.value == np.inf else replace(best, point=anywhere.point)
                return replace(best, effort=2 * best.effort)
            if enough == -np.inf and (best.violation <= accuracy or raw.claim == "infeasible"):
                return best
            if _box_matters(best, program, accuracy):
                boxed = replace(program, lower=program.box[0], upper=program.box[1])
                again = solve(boxed, solver, deadline, accuracy, enough, persistent)
                return replace(again if again.bound.value >= best.bound.value else best, effort=2 * best.effort)
            # An objective far below its usual size was judged against that size; solving again sharpens it.
            faint = (
                (attempt == 0 or (attempt == 1 and best.value * best.bound.value > 0 and best.settled(accuracy)))
                and best.point is not None
                and FAR * accuracy * abs(best.value) < best.value - best.bound.value
            )
            if (best.settled(accuracy) and not (faint and persistent)) or best.bound.value >= enough > -np.inf:
                return best
            if _costly_to_retry(small) and best.error < min(NEARLY * accuracy, max(accuracy, USABLE)):
                return best
            if attempt == 0 and known_scaling:
                scaling = by_coefficients(small)
            elif (attempt == 0 or faint) and best.point is not None and small.size > 0:
                scaling = by_solution(small, best.point[reduced.free], scaling)
            else:
                scaling = by_exponents(small)
        best.failures.append(f"{backend.name} ended with: {raw.message}")
        if best.error < CLEARLY * accuracy:
            break
    return best


def _costly_to_retry(program: ConeProgram) -> bool:
    return program.rows.count > COSTLY_RETRY or triangle_size(program.cones.semidefinite).sum() > MOST_UNTURNED


def _box_matters(best: Solution, program: ConeProgram, accuracy: float) -> bool:
    """A bound above the solver's own optimum comes from the box, which the solver was not given."""
    has_box = (program.box[0] > program.lower).any() or (program.box[1] < program.upper).any()
    if best.point is not None:  # only an end that it passes can have held the bound up
        has_box = ((best.point < program.box[0]) & (program.box[0] > program.lower)).any() or (
            (best.point > program.box[1]) & (program.box[1] < program.upper)
        ).any()
    clearly_above = best.value + CLEARLY * accuracy * max(abs(best.value), LEAST_SCALE * best.unit)
    return bool(has_box and clearly_above < best.bound.value < np.inf)


def _effort(program: ConeProgram) -> float:
    """Setting up, and the factorisations, whose estimate is capped by the number of coefficients."""
    blocks = triangle_size(program.cones.semidefinite).astype(float)
    interior = 3e-10 * float(np.sum(blocks**3)) + 2e-7 * float(np.sum(blocks**2)) + 7e-9 * factorisation_work(program)
    return 1.2e-3 + 1.5e-6 * program.rows.count + 6e-6 * program.cones.rows + min(interior, 3e-4 * program.rows.count)


def _call(
    backend: Backend, program: ConeProgram, settings: Settings, deadline: Deadline, check: Callable[[Raw], bool]
) -> Raw:
    """One solve; the answer is in the given program's own rows."""
    standard = standardise(program)
    given = standard.program
    as_it_is = settings.careful and given.size <= MOST_UNTURNED
    if given.rows.count == 0:  # solvers refuse rows with no unknown in them
        const = given.rows.const
        raw = Raw("unbounded" if program.cost.any() else "solved", -program.cost, np.zeros(len(const)))
        if given.cones.outside(const) > CONSTANT_SLACK * peak(const):
            raw = Raw("infeasible", dual=given.cones.separating(const))
    elif backend.prefers_few_unknowns and not as_it_is and (turned := dualise(given)):
        raw = _from_dual(turned, child.run(backend, turned.program, replace(settings, thin=True), deadline))
    else:
        settings = replace(settings, suffices=lambda point, dual: check(Raw("solved", point, standard.dual(dual))))
        raw = child.run(backend, given, settings, deadline)
    if settings.careful and len(given.cones.triples) and raw.claim in ("solved", "stopped"):
        raw = _refined(given, raw, deadline)
    return replace(raw, dual=None if raw.dual is None else standard.dual(raw.dual))


def _refined(program: ConeProgram, raw: Raw, deadline: Deadline) -> Raw:
    if raw.point is None or raw.dual is None:
        return raw
    return Raw(raw.claim, *refined(program, raw.point, raw.dual, deadline), raw.message)


def _suffices(
    raw: Raw, program: ConeProgram, reduced: Reduced, scaling: Scaling, accuracy: float, deadline: Deadline
) -> bool:
    _absorb(trial := Solution(), raw, program, reduced, scaling, accuracy, deadline)
    return trial.settled(accuracy)


def _from_dual(turned: Dualised, raw: Raw) -> Raw:
    claim = OPPOSITE.get(raw.claim, raw.claim)
    point = None if raw.dual is None else turned.point(raw.dual, ray=claim == "unbounded")
    return Raw(
        claim, point, None if raw.point is None else turned.dual(raw.point, ray=claim == "infeasible"), raw.message
    )


def _absorb(
    best: Solution,
    raw: Raw,
    program: ConeProgram,
    reduced: Reduced,
    scaling: Scaling,
    accuracy: float,
    deadline: Deadline,
    repairs: bool = True,
) -> None:
    """Check a solver's answer, and keep whatever in it is better than `best`."""
    found, dual = (part if part is not None and peak(part) < DIVERGED else None for part in (raw.point, raw.dual))
    scaled = scaling.apply(reduced.program)

    def record(multipliers: Array, ceiling: float = np.inf) -> None:
        whole = reduced.dual(scaling.dual(scaled.cones, multipliers))
        _record(best, program, certificate := duality.DualPoint(whole, ceiling, infeasible=raw.claim == "infeasible"))
        if not repairs:  # it gives the slopes, whatever its bound
            best.certificate = best.certificate or certificate

    def repair(
        multipliers: Array, target: ConeProgram, box: tuple[Array, Array], ceiling: float, enough: float
    ) -> None:
        sizes = scaled.cones.entry_sizes(multipliers)
        for floor in NOISE_FLOORS:
            if repairs and best.bound.value < enough:
                best.effort += REPAIRING + _effort(scaled) / 2
                record(repaired(target, multipliers * (sizes > floor * peak(sizes)), box, deadline), ceiling)

    def ends_near(point: Array, distance: float, ceiling: float) -> tuple[Array, Array]:
        """The scaled box, without the ends that are further from the point than this."""
        lower, upper = (end[reduced.free] / scaling.columns for end in implied_box(program, ceiling))
        return np.where(point - lower < distance, lower, -np.inf), np.where(upper - point < distance, upper, np.inf)

    if raw.claim == "unbounded":
        if found is not None and _is_ray(scaled, found):
            best.ray = reduced.point(found * scaling.columns) - reduced.fixed_point
    elif raw.claim == "infeasible":
        if dual is not None:
            record(dual := dual / (peak(dual) or 1.0))
            if best.bound.value < np.inf:
                repair(dual, aimless(scaled), ends_near(0 * scaled.cost, NEARBY, np.inf), np.inf, np.inf)
    elif found is not None:
        point, violation = reduced.point(found * scaling.columns), _violation(scaled, found)
        value = float(program.cost @ point) + program.offset
        if best.point is None:
            best.unit, best.units = scaling.objective, np.abs(reduced.point(scaling.columns))
        elif scaling.objective < best.unit and violation < accuracy:
            best.error *= max(abs(best.value), LEAST_SCALE * best.unit) / max(
                abs(best.value), LEAST_SCALE * scaling.objective
            )
            best.unit = scaling.objective
        magnitude = max(abs(value), LEAST_SCALE * best.unit)
        if dual is not None:
            close, ceiling = value - accuracy * magnitude, value + CEILING_ROOM * magnitude
            record(dual)
            if repairs and (best.bound.value < close or not best.bound.certified):
                record(dual, ceiling)
            if best.bound.value < close and violation < NEARLY * accuracy:
                repair(dual, scaled, ends_near(found, NEARBY, ceiling), ceiling, value - CLEARLY * accuracy * magnitude)
            if max(abs(value), -best.bound.value) < NEAR_ZERO * best.unit:
                # An optimum of zero has no relative gap to spend, so only the ends that the point sits at may count.
                repair(dual, scaled, ends_near(found, SITS_AT, ceiling), ceiling, -EPS * best.unit)
        error = max(violation, abs(value - best.bound.value) / magnitude)
        if best.point is None or (error, violation) < (best.error, best.violation):
            best.point, best.value, best.error, best.violation = point, value, error, violation


def _record(best: Solution, program: ConeProgram, certificate: duality.DualPoint) -> None:
    if (bound := best.bound & certificate.bound(program)) != best.bound:
        best.bound, best.certificate = bound, certificate


def _violation(program: ConeProgram, point: Array) -> float:
    """How far a point lies outside the cones and bounds, relative to the rows' terms."""
    outside = program.cones.outside(program.rows.at(point))
    beyond = np.maximum(program.lower - point, point - program.upper).max(initial=0.0)
    size = max(LEAST_SCALE, peak(program.rows.term_sizes(point)), peak(point))
    # An error in an exponent is a relative error already, however large the exponential is.
    return max(outside, beyond) / (min(size, LARGEST_EXPONENT) if program.cones.exponential else size)


def _is_ray(program: ConeProgram, direction: Array) -> bool:
    direction = direction / (peak(direction) or 1.0)
    lower, upper = (np.where(np.isfinite(end), 0.0, end) for end in (program.lower, program.upper))
    homogeneous = replace(program, rows=program.rows.homogeneous(), lower=lower, upper=upper)
    return _violation(homogeneous, direction) < -RAY_ERROR * float(program.cost @ direction)
