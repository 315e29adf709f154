"""The bound that needs no solver: from the signs of the objective's terms, or its value where all of them are fixed."""

from typing import Any

import numpy as np

from spdsl.base.arrays import ROUNDING
from spdsl.conic.duality import INFEASIBLE, Bound
from spdsl.passes.box import least_objective
from spdsl.passes.form import Box, NormalForm
from spdsl.search.contract import NodeBound, Relaxator, Request

CLEAR = 4 * ROUNDING  # of its terms: a constraint that fails by more than this fails for the judge of points too


def interval_bound(form: NormalForm, box: Box) -> Bound:
    if (box[0] > box[1]).any():
        return INFEASIBLE
    if (box[0] == box[1]).all():
        point = box[0]
        excesses = [form.inequalities.at(point), np.abs(form.equalities.at(point))]
        sizes = [form.inequalities.term_sizes(point), form.equalities.term_sizes(point)]
        for row in form.quadratics:
            excesses.append(np.array([abs(row.function.at(point)) if row.equality else row.function.at(point)]))
            sizes.append(np.array([row.function.term_size(point)]))
        if (np.concatenate(excesses) > CLEAR * np.concatenate(sizes)).any():
            return INFEASIBLE
    return Bound(least_objective(form, box), certified=True)


class IntervalRelaxator(Relaxator):
    name = "intervals/signs"
    solver, branches = "", False

    def __init__(self, form: NormalForm) -> None:
        self.form = form

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        return NodeBound(effort=1e-4, bound=interval_bound(self.form, box), certificate={})
