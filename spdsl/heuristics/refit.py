"""The best point once every choice is made: the rest of the model, solved on that support."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array, peak
from spdsl.conic.affine import Affine
from spdsl.conic.program import ConeProgram
from spdsl.conic.scaling import by_coefficients
from spdsl.heuristics import unbounded
from spdsl.heuristics.alternation import alternated
from spdsl.heuristics.local import MOST_UNKNOWNS, local_minimum
from spdsl.heuristics.low_rank import from_start, low_rank_point
from spdsl.heuristics.polish import project, settle
from spdsl.passes import convex
from spdsl.passes.form import Box
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.units import typical_sizes
from spdsl.relaxations import table
from spdsl.relaxations.context import Context, Survey
from spdsl.relaxations.contract import Relaxation
from spdsl.relaxations.intervals import IntervalRelaxator
from spdsl.relaxations.relaxator import ConicRelaxator
from spdsl.search.contract import NodeBound, Refit, Relaxator, Request
from spdsl.search.state import Incumbent, State
from spdsl.structures.table import Matches

JUDGING = 2e-4  # effort
POLISHING = 1.2e-3  # effort
ATTAINED = 1e-6  # relative: a point this near its support's bound is the best on it
BETTER = 1e-9  # relative: a smaller gain is not worth judging
ZERO = 1e-7  # of the largest: a solver's entry this small does not count as used
STRIKES = 3  # failures, beyond its successes, after which a relaxator that leaves constraints out is no longer asked
MOST_FITTED = 200_000  # coefficients; fitting units to more takes a good part of a solve
SLOW, CLEARLY = 0.015, 2.0  # a refit of this effort is left to a conic solver that would be so many times quicker
MOST_CONIC_ENTRIES = 1e5  # a larger conic form is not built just to learn that
LOCAL_TRIES = 3  # from the start, from near it, and from anywhere
MOST_REMEMBERED = 20_000_000  # numbers
NUDGE, KICK = 1e-3, 0.3  # in units: the noise on a start at the first try, to leave a saddle, and at the second
ROUGH_STEPS = 20  # of Newton's method, from a start that may be far from feasible


class Refits:
    def __init__(self, state: State, survey: Survey, relaxators: Sequence[Relaxator], seed: int) -> None:
        self.state, self.survey, self.form, self.seed = state, survey, survey.form, seed
        self._strikes = {each: 0 for each in sorted(relaxators, key=lambda each: not each.exact) if each.refits}
        self.has_engine = any(each.exact for each in self._strikes)
        self._slow: set[Relaxator] = set()  # these are asked only for proofs
        self._conics: dict[bool, Relaxator | None] = {}
        self._done: dict[bytes, Refit] = {}

    @cached_property
    def random(self) -> "np.random.Generator":
        return np.random.default_rng(self.seed)

    @cached_property
    def units(self) -> Array:
        """A typical size for each of the form's unknowns."""
        is_plain = len(self.form.choices) and not self.form.semidefinite
        if self.form.convex_apart_from_choices and (is_plain or self.form.inequalities.count > MOST_FITTED):
            return typical_sizes(self.form)
        objective = self.form.convex_apart_from_choices or self.form.objective.is_linear
        return by_coefficients(convex.convex_part(self.form, objective=objective)).columns[: self.form.size]

    @property
    def _conic(self) -> Relaxator | None:
        """It is made again once a box is proven, since the simplex method is far quicker within one."""
        if (boxed := self.survey.box_proof is not None) not in self._conics:
            found = table.relax(table.SUPPORT, Context(self.survey))
            self._conics[boxed] = ConicRelaxator(found, self.survey) if isinstance(found, Relaxation) else None
        return self._conics[boxed]

    def relaxator_for_nodes(self) -> Relaxator | None:
        """The convex constraints, with the objective if that is convex too."""
        if self._conic:
            return self._conic
        form = replace(self.form, objective=Quadratic(Affine.constant(0.0)))
        found = table.relax(table.SUPPORT, Context(survey := Survey(Matches(form))))
        return ConicRelaxator(found, survey) if isinstance(found, Relaxation) else None

    @cached_property
    def _without_quadratics(self) -> ConeProgram:
        return convex.start(self.form).build(Affine.constant(0.0))

    def solve(self, box: Box, start: Array | None = None, prove: bool = False, limit: float = np.inf) -> Refit:
        """A support that cannot get below `limit` may be given up on. A local method tries each new `start`."""
        key, limit = box[0][self.form.choices].tobytes(), self.state.cutoff if prove else limit
        known = self._done.get(key)
        if known and not prove:
            repeats = self.form.convex_apart_from_choices or start is None or (known.point is not None and key)
            if repeats and (known.point is not None or known.value >= limit):
                return replace(known, effort=2e-5)
        state = self.state
        request = Request(deadline=state.deadline, cutoff=limit, target=limit, best=state.rival, point_only=not prove)
        found = self._solve(box, start, request)
        if len(self._done) * self.form.size > MOST_REMEMBERED:
            self._done.clear()
        self._done[key] = replace(found, found=None, proof=None)
        return found

    def _solve(self, box: Box, start: Array | None, request: Request) -> Refit:
        if (box[0] == box[1]).all():
            exact = IntervalRelaxator(self.form)
            solved = exact.bound(box, None, request)
            found = self.state.accepted(box[0]) if solved.bound.value < np.inf else None
            return replace(self._of(found, JUDGING), proof=(exact, solved))
        effort, proof, is_convex = 0.0, None, self.form.convex_apart_from_choices
        engines = [each for each, strikes in self._strikes.items() if strikes < STRIKES]
        for relaxator in [*(each for each in engines if not (request.point_only and each in self._slow)), None]:
            if (relaxator := relaxator or (self._conic if is_convex else None)) is None:
                break
            solved = relaxator.bound(box, None, request)
            effort, lowest = effort + solved.effort, solved.bound.value
            if relaxator in self._strikes and is_convex and self._conic_is_quicker(solved):
                self._slow.add(relaxator)
            proof = (relaxator, solved) if proof is None or lowest > proof[1].bound.value else proof
            if lowest >= request.cutoff:
                return Refit(effort, lowest, slopes=solved.slopes, proof=proof)
            refit = self.polish(box, solved, trusted=relaxator.exact or relaxator not in self._strikes)
            effort, attained = effort + refit.effort, refit.value - lowest <= ATTAINED * abs(lowest) < np.inf
            if relaxator in self._strikes and not relaxator.exact:
                self._strikes[relaxator] += -1 if attained else 1
            if attained or relaxator not in self._strikes:
                return replace(refit, effort=effort, proof=proof)
            start = solved.point if start is None else start
        refit = self._rank(box, start) if self.form.ranks else self._local(box, start)
        return replace(refit, effort=effort + refit.effort, proof=proof)

    def _conic_is_quicker(self, solved: NodeBound) -> bool:
        """An engine's dense steps do not suit hundreds of short rows. With no bound, its work is done again anyway."""
        if solved.effort < SLOW or self.survey.entries > MOST_CONIC_ENTRIES or self._conic is None:
            return False
        return solved.bound.value == -np.inf or CLEARLY * self._conic.setup_effort < solved.effort

    def _of(self, found: Incumbent | None, effort: float, slopes: Array | None = None) -> Refit:
        return Refit(effort, found.value, found.point, found, slopes=slopes) if found else Refit(effort, slopes=slopes)

    def polish(self, box: Box, solved: NodeBound, trusted: bool = True) -> Refit:
        """If the solution is `trusted` to be feasible, it is judged only when it would be the best so far."""
        form, state = self.form, self.state
        for candidate in solved.candidates:
            on_support = ((box[0] <= candidate) & (candidate <= box[1]))[form.links.variable].all()
            if on_support and (found := state.accepted(candidate)):
                return self._of(found, JUDGING, solved.slopes)
        if solved.point is None or not form.convex_apart_from_choices:
            return Refit(JUDGING * len(solved.candidates), slopes=solved.slopes)
        if solved.ray is not None:
            base = project(form, np.clip(solved.point, *box), box, self.units)
            ray = unbounded.ray_from(state, form, base, solved.ray, self.units)
            return replace(self._of(ray.start if ray else None, 2 * POLISHING), ray=ray)
        point = np.clip(solved.point, *box)
        sizes = np.abs(point[form.links.variable])
        point[form.links.variable[sizes < ZERO * peak(sizes)]] = 0.0
        value = form.objective.at(form.completed(point))
        value += max(0.0, solved.bound.value - form.objective.at(solved.point))  # what its violations were charged
        if trusted and solved.converged and value >= state.value - BETTER * abs(value):
            return Refit(5e-5, value, point, slopes=solved.slopes)
        return self._of(settle(state, form, solved.point, box, self.units), POLISHING, solved.slopes)

    def follow(self, direction: Array) -> Refit:
        if (best := self.state.best) is None:
            return Refit(0.0)
        return Refit(JUDGING, ray=unbounded.ray_from(self.state, self.form, best.point, direction, self.units))

    def _rank(self, box: Box, start: Array | None) -> Refit:
        if start is not None and start.any():
            return self._of(from_start(self.state, self.form, start, box, self.units), 0.02)
        found = alternated(self.state, self.form, box) or low_rank_point(self.state, self.form, box, self.units)
        return self._of(found, 0.2)

    def _local(self, box: Box, start: Array | None) -> Refit:
        form, state, effort, base = self.form, self.state, 0.0, None
        ends = np.where(form.integer, form.lower, box[0]), np.where(form.integer, form.upper, box[1])
        for direction in unbounded.descents(form, ends, self.units, state.deadline):
            if base is None:
                program = convex.convex_part(form, objective=False).restricted(*box)
                if (anywhere := driver.solve(program, deadline=state.deadline).point) is None:
                    break
                base = project(form, np.clip(anywhere[: form.size], *box), box, self.units)
            effort += 2 * POLISHING
            if ray := unbounded.ray_from(state, form, base, direction, self.units):
                return Refit(effort, ray=ray)
        for attempt in range(LOCAL_TRIES):
            noise = self.units * self.random.standard_normal(form.size)
            first = noise if start is None or attempt > 1 else start + (KICK if attempt else NUDGE) * noise
            # Effort: SLSQP's dense steps, up to the size at which it declines.
            effort += 5e-3 + 2e-8 * min(float((box[0] < box[1]).sum()), MOST_UNKNOWNS) ** 3
            found = local_minimum(form, self._without_quadratics, box, first, self.units, state.deadline)
            point = project(form, np.clip(first, *box), box, self.units, steps=ROUGH_STEPS) if found is None else found
            if np.isfinite(point).all() and (settled := settle(state, form, point, box, self.units)):
                return self._of(settled, effort, form.objective.gradient(point))
            if state.deadline.passed:
                break
        return Refit(effort)
