"""Objectives that can take only evenly spaced values, so that a bound can be rounded up to the next one."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import NO_INDEX, ROUNDING, peak
from spdsl.passes.form import NormalForm

LARGEST_QUADRATIC = 2000  # unknowns; every entry of the dense Hessian is read
FINEST_DIVISION = 64  # of the least coefficient; a finer step would seldom close a node
STEP_MARGIN, COUNT_MARGIN = 1e-6, 1e-9  # of a step, and of their number: so that rounding never lifts a bound a step
LEAST_COEFFICIENT = 1e-14  # of the largest; a smaller one is rounding
MOST_ROUNDING = 1e-7  # of the finest step; with more, the objective's values cannot be told apart
WHOLE, MOST_MISS = 1e-12, 1e-8  # how far a multiple may be from a whole number: as a share of the largest, and at most


@dataclass(frozen=True, slots=True)
class Lattice:
    """The values `origin + step * i`, for whole i."""

    origin: float
    step: float

    def round_up(self, bound: float) -> float:
        if not np.isfinite(bound):
            return bound
        steps = (bound - self.origin) / self.step
        return self.origin + self.step * float(np.ceil(steps - STEP_MARGIN - COUNT_MARGIN * abs(steps)))


def objective_lattice(form: NormalForm) -> Lattice | None:
    function, fixed = form.objective, form.lower == form.upper
    ranks = form.mask(np.concatenate([NO_INDEX, *(rank.output for rank in form.ranks)]))
    discrete, whole = form.discrete | fixed | ranks, (form.integer & ~fixed) | ranks
    if (
        not (discrete[function.index].all() and discrete[function.linear.cols].all())
        or len(function.index) > LARGEST_QUADRATIC
    ):
        return None
    # With z = base + width * b for whole b, list the coefficients of b's monomials.
    base = np.where(discrete & ~whole, form.lower, 0.0)
    width = np.where(whole, 1.0, np.where(discrete, form.upper, 0.0) - base)
    slopes, own = function.gradient(base) * width, width[function.index]
    products = function.hessian * np.outer(own, own)
    slopes[function.index] += np.diag(products)
    bends = 2 * np.diag(products)[whole[function.index]]  # b^2 is b plus twice a whole number
    coefficients = np.abs(np.concatenate([slopes, bends, 2 * products[np.triu_indices(len(own), 1)]]))
    coefficients = np.unique(coefficients[coefficients > LEAST_COEFFICIENT * peak(coefficients)])
    if len(coefficients) and ROUNDING * function.term_size(base) > MOST_ROUNDING * coefficients[0] / FINEST_DIVISION:
        return None  # rounding would blur where the values lie
    for parts in range(1, FINEST_DIVISION + 1) if len(coefficients) else ():
        multiples = coefficients / coefficients[0] * parts
        if np.abs(multiples - multiples.round()).max() < WHOLE * multiples[-1] < MOST_MISS:
            return Lattice(function.at(base), float(coefficients[0]) / parts)
    return None
