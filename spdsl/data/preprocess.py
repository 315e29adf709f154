"""Centring, scaling, scatter correction and derivatives. Rows are samples, and variances divide by count - 1."""

from collections.abc import Sequence

import numpy as np

from spdsl.base.arrays import EPS, Array, Matrix

LARGEST_MADE_DENSE = 10_000_000  # entries of a sparse matrix; up to here the dense methods are quicker, and fit
NEARLY_FULL = 0.9  # of its entries; a column with more nonzeros could lose its variance in its mean's square


def center(samples: Array, axis: int = -2) -> Array:
    # Subtracting the first sample beforehand leaves a constant column exactly zero.
    shifted = samples - samples.take([0], axis=axis)
    shifted -= shifted.mean(axis=axis, keepdims=True)
    return shifted


def usable_scale(deviation: Array, level: Array) -> Array:
    """Standard deviations to divide by: 1 where the values are constant up to rounding."""
    return np.where(deviation > 16 * EPS * np.abs(level), deviation, 1.0)


def standardize(samples: Array, axis: int = -2) -> Array:
    centred = center(samples, axis)
    deviation = np.sqrt(np.square(centred).sum(axis=axis, keepdims=True) / max(1, samples.shape[axis] - 1))
    centred /= usable_scale(deviation, samples.take([0], axis=axis))
    return centred


def stays_sparse(samples: Matrix) -> bool:
    rows, columns = samples.shape[-2:]
    return not isinstance(samples, np.ndarray) and rows > 1 and rows * columns > LARGEST_MADE_DENSE


def sparse_moments(samples: Matrix, centred: bool, scaled: bool) -> tuple[Matrix, Array, Array, Array]:
    """A sparse F and a vector r, such that `F'F - r r'` is the covariance; and the columns' means and scales."""
    from scipy.sparse import csr_array, eye_array

    (count, width), factor = samples.shape, csr_array(samples, dtype=float, copy=True)
    mean = factor.sum(axis=0) / count * centred
    is_full = (np.bincount(factor.indices, minlength=width) > NEARLY_FULL * count) & centred
    if len(full := np.flatnonzero(is_full)):
        columns = csr_array(center(factor[:, full].toarray())) @ eye_array(width, format="csr")[full]
        factor.data[is_full[factor.indices]] = 0.0
        factor = factor + columns
    row = np.where(is_full, 0.0, mean) * np.sqrt(count / (count - 1))
    scale = np.ones(width)
    if scaled:
        scale = usable_scale(np.sqrt(np.maximum(factor.power(2).sum(axis=0) / (count - 1) - row**2, 0.0)), mean)
    factor.data /= (scale * np.sqrt(count - 1))[factor.indices]
    return factor, row / scale, mean, scale


def snv(samples: Array) -> Array:
    """Standard normal variate: each row to mean 0 and standard deviation 1."""
    return standardize(samples, axis=-1)


def msc(samples: Array, reference: Array) -> Array:
    """Multiplicative scatter correction: each row less its offset and over its gain against the reference."""
    shape = reference - reference.mean()
    centred = center(samples, axis=-1)
    gain = centred @ shape / (shape @ shape or 1.0)
    return centred / np.where(gain == 0, 1.0, gain)[..., None] + reference.mean()


def savitzky_golay(samples: Array, window: int, degree: int, derivative: int, breaks: Sequence[int] = ()) -> Array:
    """Each row's local polynomial, or its derivative for a step of one column. No window spans a break."""
    from scipy.signal import savgol_filter

    runs = np.split(samples, list(breaks), axis=-1)
    return np.concatenate([savgol_filter(run, window, degree, derivative, axis=-1) for run in runs], axis=-1)
