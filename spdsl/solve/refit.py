"""The best point once every two-valued unknown is decided: the rest of the model, solved on that support."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.conic.affine import Affine
from spdsl.conic.duality import NO_BOUND, Bound, lagrangian
from spdsl.conic.program import ConeProgram
from spdsl.conic.scaling import by_coefficients
from spdsl.passes import convex
from spdsl.passes.convex import Box
from spdsl.relaxations.context import Structures
from spdsl.relaxations.sphere import Sphere
from spdsl.solve import unbounded
from spdsl.solve.local import local_minimum
from spdsl.solve.low_rank import low_rank_points
from spdsl.solve.polish import project, settle
from spdsl.solve.tracker import Tracker


@dataclass(frozen=True, eq=False)
class Refit:
    value: float = np.inf
    point: Array | None = None
    bound: Bound = NO_BOUND  # on this choice alone
    pull: Array | None = None  # how strongly each unknown that is held at zero wants to move


class Refitter:
    def __init__(self, tracker: Tracker, structures: Structures, deadline: Deadline, seed: int) -> None:
        self.tracker, self.form, self.structures, self.deadline = tracker, tracker.form, structures, deadline
        self.seed = seed
        self.effort = 0.0
        self._done: dict[bytes, Refit] = {}

    @cached_property
    def random(self) -> "np.random.Generator":
        return np.random.default_rng(self.seed)

    @cached_property
    def program(self) -> ConeProgram:
        return convex.convex_part(self.form)

    @cached_property
    def units(self) -> Array:
        """A typical size for each of the form's unknowns."""
        whole = (
            self.program
            if self.form.convex_apart_from_choices
            else convex.convex_part(self.form, objective=self.form.objective.is_linear)
        )
        return by_coefficients(whole).columns[: self.form.size]

    @cached_property
    def _without_quadratics(self) -> ConeProgram:
        return convex.start(self.form).build(Affine.constant(0.0))

    def box(self, high: Array) -> Box:
        """The form's bounds, with each open choice at its upper value where `high` says so and else at its lower."""
        form, choices = self.form, self.form.choices
        lower, upper = form.lower.copy(), form.upper.copy()
        lower[choices] = upper[choices] = np.where(high, upper[choices], lower[choices])
        return form.with_choices(lower, upper)

    def __call__(self, high: Array, start: Array | None = None, again: bool = False) -> Refit:
        """`again` asks a local method to try a new start on a choice that it has already met."""
        key = np.packbits(high).tobytes()
        retry = start is not None and not self.form.convex_apart_from_choices and not self.form.ranks
        if key not in self._done or (retry and (self._done[key].point is None or not len(high) or again)):
            self._done[key] = self._refit(self.box(high), start)
        self.effort += 2e-5
        return self._done[key]

    def _refit(self, box: Box, start: Array | None) -> Refit:
        form, tracker = self.form, self.tracker
        if (box[0] > box[1]).any():
            return Refit(bound=Bound(np.inf, True))
        if (box[0] == box[1]).all():
            self.effort += 1e-4
            value = tracker.offer(box[0])
            return Refit(
                value,
                box[0] if value < np.inf else None,
                Bound(form.objective.at(box[0]) if value < np.inf else np.inf, True),
            )
        if form.ranks:
            self.effort += 0.2
            return Refit(low_rank_points(tracker, box, self.units, self.deadline))
        return self._convex(box) if form.convex_apart_from_choices else self._local(box, start)

    def _solved(self, program: ConeProgram) -> driver.Solution:
        self.effort += 1e-3 + 2e-7 * program.rows.count + 1e-6 * program.cones.rows
        return driver.solve(program, deadline=self.deadline)

    def _convex(self, box: Box) -> Refit:
        program = self.program.restricted(*box)
        return self.from_solution(program, self._solved(program), box)

    def from_solution(self, program: ConeProgram, found: driver.Solution, box: Box) -> Refit:
        """Take a point, or a ray, from a solution of the convex model on one choice."""
        tracker, size = self.tracker, self.form.size
        if found.ray is not None and (base := self._any_point(program, box)) is not None:
            lengths = np.abs(found.ray[:size] / self.units)
            ray = np.where(lengths > 1e-7 * lengths.max(), found.ray[:size], 0.0)
            unbounded.confirm(tracker, base, ray, self.units)
        pull = None
        if found.certificate is not None:
            priced = program if found.point is not None else _aimless(program)
            pull = lagrangian(priced, found.certificate.dual).residual[:size]
        if found.point is None or found.units is None or found.bound.value == np.inf:
            return Refit(bound=found.bound, pull=pull)
        tracker.usual_size = tracker.usual_size or found.unit
        point = found.point[:size]
        value = self.form.objective.at(point)
        if value < tracker.value - 1e-9 * abs(value) or found.error > 1e-4 or len(self.form.links):
            value = settle(tracker, point, box, np.where(found.units[:size] > 0, found.units[:size], 1.0))
        return Refit(value, point if value < np.inf else None, found.bound, pull)

    def _any_point(self, program: ConeProgram, box: Box) -> Array | None:
        found = self._solved(_aimless(program)).point
        return None if found is None else project(self.form, np.clip(found[: self.form.size], *box), box, self.units)

    def _local(self, box: Box, start: Array | None) -> Refit:
        form, tracker, sphere = self.form, self.tracker, self.structures.sphere
        if isinstance(sphere, Sphere) and len(
            support := np.flatnonzero((box[0] != box[1])[sphere.index] | (box[0] != 0)[sphere.index])
        ):
            # If the model accepts the eigenvector, nothing on this support is better.
            value, loadings = sphere.problem.refit(support)
            whole = np.zeros(len(sphere.index))
            whole[support] = loadings
            self.effort += 5e-4
            for point in sphere.candidates(whole)[:2] if value > (0 if sphere.solid else -np.inf) else ():
                start = point if start is None else start
                if (reached := tracker.offer(np.clip(point, *box))) < np.inf and np.array_equal(
                    np.clip(point, *box)[: form.own], point[: form.own]
                ):
                    return Refit(reached, point, pull=form.objective.gradient(point))
        base = None
        for direction in unbounded.descents(form, box, self.units, self.deadline):
            base = self._any_point(self.program.restricted(*box), box) if base is None else base
            if (
                base is None
                or unbounded.confirm(tracker, base, direction, self.units)
                or unbounded.confirm(tracker, base + 1e3 * direction, direction, self.units)
            ):
                break
        if tracker.unbounded:
            return Refit()
        for attempt in range(3):
            noise = self.units * self.random.standard_normal(form.size)
            first = noise if start is None or attempt > 1 else start + (0.3 if attempt else 1e-3) * noise
            self.effort += 5e-3 + 2e-8 * float((box[0] < box[1]).sum()) ** 3
            found = local_minimum(form, self._without_quadratics, box, first, self.units, self.deadline)
            point = project(form, np.clip(first, *box), box, self.units, steps=20) if found is None else found
            if np.isfinite(point).all() and (value := settle(tracker, point, box, self.units)) < np.inf:
                return Refit(value, point, pull=form.objective.gradient(point))
            if self.deadline.passed:
                break
        return Refit()


def _aimless(program: ConeProgram) -> ConeProgram:
    return replace(program, cost=np.zeros(program.size), offset=0.0)
