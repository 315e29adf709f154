"""What every estimator does with what it is given: samples, their columns' labels, weights and seeds."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError


def validated(estimator: Any, X: Any, *y: Any, reset: bool = True, **checks: Any) -> Any:
    """scikit-learn's validation, for which labels that are not text, such as wavelengths, count as names too."""
    labels = list(X.columns) if hasattr(X, "set_axis") and hasattr(X, "columns") else []
    positions = list(range(len(labels)))
    if labels != positions and not all(isinstance(label, str) for label in labels):
        if not reset and set(labels) == set(positions) and not hasattr(estimator, "feature_names_in_"):
            raise DataError("the columns are numbered in another order than they were in fit")
        X = X.set_axis([f"{label:.15g}" if isinstance(label, Real) else str(label) for label in labels], axis=1)
    checked = validate_data(estimator, X, *y, reset=reset, **{"dtype": float} | checks)
    if reset:
        estimator._labels = labels
    return checked


def new_samples(estimator: Any, X: Any, **checks: Any) -> Any:
    check_is_fitted(estimator)
    return validated(estimator, X, reset=False, **checks)


def labels_of(estimator: Any, columns: Array) -> list[Any]:
    """These columns' labels as they were given to `fit`; or with none, their positions."""
    return [estimator._labels[at] if estimator._labels else at for at in columns.tolist()]


def seed_of(random_state: Any) -> int:
    """A generator gives a seed, and moves on. None is 0, so that fits repeat."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return random_state or 0
