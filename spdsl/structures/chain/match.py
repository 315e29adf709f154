"""Finds series with counted jumps in a normal form. Whatever else the model asks for is left out."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from spdsl.base.arrays import EPS, ROUNDING, Array, dense, group_sums, peak
from spdsl.base.limits import require_memory
from spdsl.conic.affine import Affine
from spdsl.passes.definitions import definitions
from spdsl.passes.form import Links, NormalForm
from spdsl.passes.sparsity import sparsity
from spdsl.search.domains import discrete_rows
from spdsl.structures.chain.paths import NONE, Paths, differences, totals
from spdsl.structures.chain.series import Series
from spdsl.structures.contract import Decline

LEAST_COVER = 0.3  # of the model's indicators; with fewer on the chain, its bound would say little
DATA_ROUNDING = 4 * EPS  # of a target: what dividing it out of its residual, and averaging it, can do to it


def match(form: NormalForm) -> Series | Decline:
    function, declined = form.objective, Decline("needs least squares on a series whose jumps are counted")
    if not len(form.links) or not len(function.index) or not function.plainly_convex or form.contradictory:
        return declined
    if function.factor is not None and not _may_be_totals(dense(function.factor[-2:])) and not len(form.equalities):
        return declined
    squared = np.flatnonzero(function.diagonal)
    parts = [Affine.of(function.index[squared])]
    if function.factor is not None:
        parts.append(Affine.from_matrix(function.factor, function.index, function.offset))
    weights = np.append(function.diagonal[squared], function.weights)
    residuals, weights = Affine.stack(parts).merged()[np.flatnonzero(weights)], weights[weights > 0]
    found = [_read(form, form.equalities, residuals, weights, Affine.of(np.arange(form.size)))]
    if len(form.equalities) > (found[0].paths.equations if found[0] else 0):
        # The residuals, or the totals, may have unknowns of their own, each in one equation.
        once = np.bincount(form.equalities.cols, minlength=form.size) == 1
        named = definitions(form, once & ~form.mask(form.links.variable) & ~form.discrete)
        if len(named.defined):
            found.append(_read(form, named.other_equations, named.values.then(residuals), weights, named.values))
    return max(filter(None, found), key=lambda each: each.reach, default=None) or declined


def _read(form: NormalForm, equations: Affine, residuals: Affine, weights: Array, values: Affine) -> Series | None:
    if not (residuals := residuals.merged()).count:
        return None
    paths = differences(form, equations, residuals) or totals(form, residuals)
    return _series(form, paths, weights, values) if paths else None


def _may_be_totals(rows: Array) -> bool:
    """A quick look at two rows, which turns away an ordinary design matrix."""
    shared = rows[:, rows.all(axis=0)]
    return bool(np.allclose(shared[0] * shared[-1, :1], shared[-1] * shared[0, :1], atol=0.0))


def _series(form: NormalForm, paths: Paths, weights: Array, values: Affine) -> Series | None:
    kept, count = paths.place != NONE, len(paths.jump)
    indicator_of = np.full(form.size + 1, NONE)
    sizes = np.bincount(form.links.indicator, minlength=form.size)[form.links.indicator]
    widest_last = np.argsort(sizes, kind="stable")
    indicator_of[form.links.variable[widest_last]] = form.links.indicator[widest_last]
    if (
        kept.sum() < np.count_nonzero(paths.slope[~kept])
        or (aligned := _aligned(paths.jump, indicator_of[paths.jump])) is None
    ):
        return None
    time, column, indicator = aligned
    if len(counted := np.flatnonzero(indicator != NONE)) < LEAST_COVER * form.is_indicator.sum():
        return None

    # All the residuals at one level come to one weight, one target, and their scatter about it.
    place, mass = paths.place[kept], (weights * paths.slope**2)[kept]
    observed = -paths.const[kept] / paths.slope[kept]
    weight, target, pinned = group_sums(place, mass, count), np.zeros(count), ~np.isnan(paths.pin)
    target[place] = observed
    target += group_sums(place, mass * (observed - target[place]), count) / np.where(weight > 0, weight, 1.0)
    target[pinned] = paths.pin[pinned]
    scatter = float(mass @ (observed - target[place]) ** 2 + (weights * paths.const**2) @ (paths.slope == 0))

    # A linear term moves its level's target. Any other is at least what its unknown's bounds allow.
    linear = values.then(form.objective.linear).merged()
    cost = group_sums(linear.cols, linear.vals, form.size)
    at = np.flatnonzero((paths.unknown != NONE) & (weight > 0) & ~pinned)
    slope, penalty = cost[paths.unknown[at]], np.zeros(len(indicator))
    move = -slope / weight[at] / 2
    terms = [linear.const, slope * target[at], slope * paths.drift[at], slope * move / 2]
    target[at], cost[paths.unknown[at]] = target[at] + move, 0.0
    penalty[counted] = np.maximum(cost[indicator[counted]], 0.0)
    cost[indicator[counted]] -= penalty[counted]
    terms += [cost[cost > 0] * form.lower[cost > 0], cost[cost < 0] * form.upper[cost < 0]]
    constants = np.concatenate(terms)
    size = np.sum(observed**2) + np.sum(paths.drift**2) + np.sum(move**2) + np.sum(target[pinned] ** 2)
    blur = DATA_ROUNDING * float(np.sqrt(weight.max() * size))
    if form.origin is not None and (np.abs(paths.slope[kept]) != 1).any():  # scaled before the offset was taken off
        blur += EPS * peak(form.origin.const) * float(np.sqrt(mass.sum()))
    if not (np.isfinite(constants).all() and np.isfinite(blur) and mass.all()):
        return None

    shape = len(indicator), int(column.max()) + 1
    require_memory(48.0 * shape[0] * shape[1], "these series")
    weight_table, target_table = np.zeros((2, *shape))
    weight_table[time, column], target_table[time, column] = np.where(pinned, np.inf, weight), target
    latest = np.maximum.accumulate(np.where(weight_table > 0, np.arange(shape[0])[:, None], 0))
    jumps = np.zeros(len(indicator), dtype=np.intp)
    jumps[time] = paths.jump
    return Series(
        form=form,
        weights=weight_table,
        targets=np.take_along_axis(target_table, latest, axis=0),
        indicator=indicator,
        penalty=penalty,
        budget=_budget(form, jumps[counted], indicator[counted]),
        scatter=scatter,
        constant=float(constants.sum() - ROUNDING * np.abs(constants).sum()),
        blur=blur,
        paths=paths,
        cells=(time, column),
        values=values,
    )


def _aligned(jump: Array, indicator: Array) -> tuple[Array, Array, Array] | None:
    """Paths with the same indicators go side by side, and the rest end to end.

    Returns each level's time and column, and each time's indicator; None if one would stand at two times.
    """
    time, column = np.zeros((2, len(jump)), dtype=np.intp)
    blocks: dict[bytes | int, list[int]] = {}  # the first time of each, and its width so far
    shared, length = [], 0
    for start, end in pairwise([*np.flatnonzero(jump == NONE).tolist(), len(jump)]):
        own = indicator[start:end]
        if (key := own.tobytes() if own.max() != NONE else start) not in blocks:
            blocks[key], length = [length, 0], length + len(own)
            shared.append(own)
        time[start:end], column[start:end] = blocks[key][0] + np.arange(len(own)), blocks[key][1]
        blocks[key][1] += 1
    joined = np.concatenate(shared)
    return (time, column, joined) if np.bincount(joined[joined != NONE]).max(initial=0) <= 1 else None


def _budget(form: NormalForm, jumps: Array, indicators: Array) -> int:
    """How many of the indicators can be on. One jump stands for each, and the model's other links are hidden."""
    alone = replace(form, links=Links(jumps, indicators, Affine.of(jumps)), inequalities=discrete_rows(form).merged())
    return sparsity(alone, jumps).budget
