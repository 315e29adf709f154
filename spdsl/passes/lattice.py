"""Objectives that can take only evenly spaced values, so that a bound can be rounded up to the next one."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import NO_INDEX, ROUNDING, peak
from spdsl.passes.form import NormalForm

LARGEST_QUADRATIC = 2000
FINEST_DIVISION = 64


@dataclass(frozen=True, slots=True)
class Lattice:
    """The values `origin + step * i`, for whole i."""

    origin: float
    step: float

    def round_up(self, bound: float) -> float:
        if not np.isfinite(bound):
            return bound
        steps = (bound - self.origin) / self.step
        return self.origin + self.step * float(np.ceil(steps - 1e-6 - 1e-9 * abs(steps)))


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
    coefficients = np.unique(coefficients[coefficients > 1e-14 * peak(coefficients)])
    if len(coefficients) and ROUNDING * function.term_size(base) > 1e-7 * coefficients[0] / FINEST_DIVISION:
        return None  # rounding would blur where the values lie
    for parts in range(1, FINEST_DIVISION + 1) if len(coefficients) else ():
        multiples = coefficients / coefficients[0] * parts
        if np.abs(multiples - multiples.round()).max() < 1e-12 * multiples[-1] < 1e-8:
            return Lattice(function.at(base), float(coefficients[0]) / parts)
    return None
