"""Preprocessing that is learnt once and saved with a fit, and the covariance that comes out of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, ModelError, suggestion
from spdsl.base.limits import require_memory
from spdsl.data import preprocess
from spdsl.data.samples import Samples
from spdsl.data.symmetry import require_semidefinite, symmetrised
from spdsl.data.table import alignment
from spdsl.engines.covariance import Covariance

IN_CACHE = 100_000  # entries
STEPS = ("snv", "center", "scale", "none")


def steps_in(given: str | Sequence[str] | None) -> set[str]:
    """Samples are always centred, unless `none` is asked for."""
    words = [
        word.strip().lower()
        for part in ([given] if isinstance(given, str) else given or ())
        for word in part.split(",")
    ]
    steps = {{"centre": "center", "standardize": "scale", "autoscale": "scale"}.get(word, word) for word in words}
    for step in steps.difference(STEPS):
        raise ModelError(f"there is no preprocessing step {step}", hint=suggestion(step, STEPS))
    return steps


@dataclass(frozen=True, eq=False)
class Preparation:
    snv: bool
    mean: Array
    scale: Array

    def __call__(self, values: Array) -> Array:
        return ((preprocess.snv(values) if self.snv else values) - self.mean) / self.scale

    @staticmethod
    def standardising(values: Array, snv: bool = False) -> "Preparation":
        values = preprocess.snv(values) if snv else values
        mean = values.mean(axis=0)
        return Preparation(snv, mean, preprocess.usable_scale(preprocess.center(values).std(axis=0, ddof=1), mean))


def moments(samples: Samples, steps: set[str]) -> tuple[Preparation, Covariance, int]:
    """In one pass: the preparation, the prepared samples' covariance, and their count."""
    width, count, origin = samples.width, 0, None
    total, held, gram = np.zeros(width), [], None
    step = max(4 * width, IN_CACHE // width)
    for values in (chunk[at : at + step] for chunk, _ in samples.chunks() for at in range(0, len(chunk), step)):
        values = preprocess.snv(values) if "snv" in steps else values
        if origin is None:  # sums about a point near the mean lose no digits
            origin = 0 * values[0] if "none" in steps else values[0] + (values[:100] - values[0]).mean(axis=0)
        held.append(values - origin)
        count, total = count + len(values), total + held[-1].sum(axis=0)
        if count >= width:  # until then the samples themselves are the smaller form
            require_memory(24.0 * width**2, f"a {width} x {width} covariance")
            gram = sum((part.T @ part for part in held), np.zeros((width, width)) if gram is None else gram)
            held = []
    if count < 2 or origin is None:
        raise DataError(
            f"{samples.name} has {count} sample{'s' * (count != 1)}; at least two are needed",
            hint="pixels with NaN in any band are left out; --except drops a band" if samples.image else None,
        )
    shift = 0 * total if "none" in steps else total / count
    spread = (
        (np.vstack(held) - shift) / np.sqrt(count - 1)
        if gram is None
        else (gram - count * np.outer(shift, shift)) / (count - 1)
    )
    variances = np.einsum("ij,ij->j", spread, spread) if gram is None else np.maximum(np.diag(spread), 0.0)
    if not np.isfinite(variances).all():
        raise DataError(f"the values in {samples.name} are too large to square")
    scale = preprocess.usable_scale(np.sqrt(variances), origin) if "scale" in steps else np.ones(width)
    covariance = Covariance(factor=spread / scale) if gram is None else Covariance(spread / np.outer(scale, scale))
    return Preparation("snv" in steps, origin + shift, scale), covariance, count


def given_covariance(samples: Samples, steps: set[str]) -> tuple[Preparation, Covariance, int]:
    """Like `moments`, for rows that are a covariance matrix already. The unknown count is given as 0."""
    matrix = next(samples.chunks())[0]
    if samples.image or matrix.shape != (samples.width, samples.width):
        raise DataError(
            f"a covariance matrix is square, but {samples.name} has {len(matrix)} rows and {samples.width} columns"
        )
    if "snv" in steps:
        raise ModelError("snv applies to samples, not to a covariance matrix")
    order = samples.rows and samples.columns and alignment(samples.rows, samples.columns)
    matrix = symmetrised(matrix[order] if order else matrix, samples.name)
    require_semidefinite(matrix, samples.name)
    scale = (
        preprocess.usable_scale(np.sqrt(np.abs(np.diag(matrix))), np.zeros(1))
        if "scale" in steps
        else np.ones(samples.width)
    )
    return Preparation(False, np.zeros(samples.width), scale), Covariance(matrix / np.outer(scale, scale)), 0
