"""Centring, scaling, scatter correction and derivatives. Rows are samples, and variances divide by count - 1."""

from collections.abc import Sequence

import numpy as np

from spdsl.base.arrays import EPS, Array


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
