"""Basis pursuit and reweighted l1: relaxed points that are sparse, even where no relaxation can charge for a count."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from spdsl.backends.session import Session
from spdsl.base.arrays import Array, group_maxima, peak
from spdsl.base.clock import Deadline
from spdsl.conic.affine import Affine
from spdsl.passes import convex
from spdsl.passes.form import NormalForm

REWEIGHTINGS = 3  # each is a solve, and the first few do most
SOFTENING = 0.1  # of the largest entry is added to each, so that a zero can come back
GENTLE = 1e-3  # of the objective: the weight of an entry that only a budget counts
ACCURACY = 1e-4  # these solves give only a support


class Pursuit:
    """With an objective of its own, the model is solved as if it had no `card`."""

    def __init__(self, form: NormalForm) -> None:
        self.form, self.entries = form, np.unique(form.links.variable)

    @cached_property
    def _problem(self) -> tuple[Session, Array, Array, Array]:
        """The session; the unknowns above the entries' sizes; the plain cost; and each entry's charge."""
        form, entries = self.form, Affine.of(self.entries)
        out = convex.start(form)
        convex.add_constraints(out, form)
        sizes = out.variables(len(entries))
        out.nonneg(Affine.stack([Affine.of(sizes) - entries, Affine.of(sizes) + entries]), "t >= |w|")
        program = out.build(
            convex.add_objective(out, form.objective) if form.objective.convex else Affine.constant(0.0)
        )
        session = Session(program.restricted(np.full(form.size, -np.inf), np.where(form.is_count, form.lower, np.inf)))
        charges = group_maxima(form.links.variable, form.cost[form.links.indicator], form.size, 0.0)[self.entries]
        rest = peak(
            np.where(session.program.lower < session.program.upper, program.cost, 0.0) * session.scaling.columns
        )
        return session, sizes, program.cost, np.where(charges > 0, charges, GENTLE * (rest or 1.0) / len(entries))

    def points(self, deadline: Deadline, weights: Array | None = None) -> Iterator[tuple[Array | None, float]]:
        """Each solution, with the effort that it took."""
        session, sizes, plain, charges = self._problem
        usual, weights = session.scaling.columns[self.entries], np.ones(len(sizes)) if weights is None else weights
        for _ in range(REWEIGHTINGS + 1):
            cost = plain.copy()
            cost[sizes] = charges * weights / usual
            session.set_cost(cost)
            found = session.roughly(session.program, deadline, ACCURACY)
            usable = found.point is not None and found.ray is None
            yield found.point[: self.form.size] if found.point is not None and usable else None, found.effort
            if found.point is None or not usable:
                return
            scaled = np.abs(found.point[self.entries]) / usual
            weights = 1 / (scaled + SOFTENING * (peak(scaled) or 1.0))
