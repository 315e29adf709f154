"""Preprocessing that is learnt once and saved with a fit, and the covariance that comes out of it."""

from dataclasses import dataclass

import numpy as np

from spdsl.analysis.steps import Steps, Treatment, learnt, treated
from spdsl.base.arrays import Array, Matrix, dense
from spdsl.base.errors import DataError, ModelError
from spdsl.base.limits import require_memory
from spdsl.data import preprocess
from spdsl.data.samples import Samples
from spdsl.data.symmetry import require_semidefinite, symmetrised
from spdsl.data.table import alignment, refuse_partial_match
from spdsl.structures.eigen.covariance import Covariance
from spdsl.structures.eigen.sparse_covariance import SparseCovariance

IN_CACHE = 100_000  # entries


@dataclass(frozen=True, eq=False)
class Preparation:
    treatments: tuple[Treatment, ...]
    mean: Array
    scale: Array

    def __call__(self, values: Matrix) -> Array:
        return (treated(dense(values), self.treatments) - self.mean) / self.scale

    def scores(self, values: Matrix, *weights: Array) -> Array:
        """The prepared samples times each matrix of weights in rows, side by side."""
        if self.treatments or not preprocess.stays_sparse(values):
            prepared = self(values)
            return np.hstack([prepared @ each.T for each in weights])
        return np.hstack([values @ (each / self.scale).T - each @ (self.mean / self.scale) for each in weights])

    def sum_of_squares(self, values: Matrix) -> float:
        """Of the prepared samples."""
        if self.treatments or not preprocess.stays_sparse(values):
            return float(np.square(self(values)).sum())
        factor, row, mean, _ = preprocess.sparse_moments(values, centred=True, scaled=False)
        about_own_mean = (factor.power(2).sum(axis=0) - row**2) * (values.shape[0] - 1)
        return float((about_own_mean + values.shape[0] * (mean - self.mean) ** 2) @ self.scale**-2)


@dataclass(frozen=True, eq=False)
class Features:
    """From samples to their prepared variables; or with `weights`, to their scores."""

    preparation: Preparation
    weights: Array | None = None

    def __call__(self, values: Matrix) -> Array:
        return self.preparation(values) if self.weights is None else self.preparation.scores(values, self.weights)


def moments(samples: Samples, steps: Steps) -> tuple[Preparation, Covariance, int]:
    """In one pass: the preparation, the prepared samples' covariance, and their count."""
    if samples.sparse and not steps.treatments:
        return _sparse_moments(samples.sparse[0], steps, samples.name)
    treatments = learnt(steps.treatments, samples)
    width, count, origin = samples.width, 0, None
    total, held, gram = np.zeros(width), [], None
    step = max(4 * width, IN_CACHE // width)
    for values in (chunk[at : at + step] for chunk, _ in samples.chunks() for at in range(0, len(chunk), step)):
        values = treated(values, treatments)
        if origin is None:  # sums about a point near the mean lose no digits
            origin = values[0] + (values[:100] - values[0]).mean(axis=0) if steps.center else 0 * values[0]
        held.append(values - origin)
        count, total = count + len(values), total + held[-1].sum(axis=0)
        if count >= width:  # until then the samples themselves are the smaller form
            require_memory(24.0 * width**2, f"a {width} x {width} covariance")
            gram = sum((part.T @ part for part in held), np.zeros((width, width)) if gram is None else gram)
            held = []
    if count < 2 or origin is None:
        raise DataError(
            f"{samples.name} has {count} sample{'s' * (count != 1)}; at least two are needed",
            hint="pixels with no value in any one band are left out; --except drops a band" if samples.image else None,
        )
    shift = total / count if steps.center else 0 * total
    spread = (
        (np.vstack(held) - shift) / np.sqrt(count - 1)
        if gram is None
        else (gram - count * np.outer(shift, shift)) / (count - 1)
    )
    variances = np.einsum("ij,ij->j", spread, spread) if gram is None else np.maximum(np.diag(spread), 0.0)
    if not np.isfinite(variances).all():
        raise DataError(f"the values in {samples.name} are too large to square")
    scale = preprocess.usable_scale(np.sqrt(variances), origin) if steps.scale else np.ones(width)
    covariance = Covariance(factor=spread / scale) if gram is None else Covariance(spread / np.outer(scale, scale))
    return Preparation(treatments, origin + shift, scale), covariance, count


def _sparse_moments(values: Matrix, steps: Steps, name: str) -> tuple[Preparation, Covariance, int]:
    with np.errstate(all="ignore"):
        factor, row, mean, scale = preprocess.sparse_moments(values, steps.center, steps.scale)
        covariance = SparseCovariance(factor, row)
    if not np.isfinite(covariance.diagonal * scale).all():
        raise DataError(f"the values in {name} are too large to square")
    return Preparation((), mean, scale), covariance, values.shape[0]


def given_covariance(samples: Samples, steps: Steps) -> tuple[Preparation, Covariance, int]:
    """Like `moments`, for rows that are a covariance matrix already. The unknown count is given as 0."""
    matrix = samples.gathered()[0]
    if samples.image or matrix.shape != (samples.width, samples.width):
        raise DataError(
            f"a covariance matrix is square, but {samples.name} has {len(matrix)} rows and {samples.width} columns"
        )
    if steps.treatments:
        raise ModelError(f"{steps.treatments[0].name} applies to samples, not to a covariance matrix")
    order = samples.rows and samples.columns and alignment(samples.rows, samples.columns)
    if samples.rows and samples.columns and not order:
        refuse_partial_match(samples.rows, samples.columns, f"the rows and columns of {samples.name}")
    matrix = symmetrised(matrix[order] if order else matrix, samples.name)
    require_semidefinite(matrix, samples.name)
    scale = (
        preprocess.usable_scale(np.sqrt(np.abs(np.diag(matrix))), np.zeros(1))
        if steps.scale
        else np.ones(samples.width)
    )
    return Preparation((), np.zeros(samples.width), scale), Covariance(matrix / np.outer(scale, scale)), 0
