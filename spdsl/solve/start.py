"""A point to begin from, as a user gives it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, Labels, dense
from spdsl.base.errors import DataError, suggestion
from spdsl.data.table import label_key
from spdsl.model.bind import BoundModel


def start_point(model: BoundModel, given: Mapping[str, Any]) -> dict[str, Array]:
    """A value for each variable. One that is left out is zero."""
    for name in given:
        if name not in model.variables:
            hint = suggestion(str(name), model.variables) or f"its variables are {', '.join(model.variables)}"
            raise DataError(f"the start gives {name}, which is no variable of the model", hint=hint)
    shapes = {name: node.shape[1 : 1 + node.axes] for name, node in model.variables.items()}
    return {
        name: _values(name, given[name], shape, model.labels[name][0]) if name in given else np.zeros(shape)
        for name, shape in shapes.items()
    }


def _values(name: str, given: Any, shape: tuple[int, ...], labels: Labels) -> Array:
    if len(shape) == 1 and (isinstance(given, Mapping) or (labels and _is_labelled(given))):
        given = _by_label(name, given, labels or [str(at + 1) for at in range(shape[0])])
    try:
        values = np.array(dense(given) if hasattr(given, "toarray") else given, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise DataError(f"the start's {name} must be finite numbers")
    if values.squeeze().shape != tuple(side for side in shape if side != 1):
        sizes = [" x ".join(map(str, each)) or "1" for each in (values.shape, shape)]
        raise DataError(f"the start's {name} has size {sizes[0]}, but the model's has size {sizes[1]}")
    return values.reshape(shape)


def _is_labelled(given: Any) -> bool:
    """A pandas Series whose index is more than its rows' numbers."""
    return getattr(given, "ndim", 0) == 1 and hasattr(given, "items") and list(given.index) != list(range(len(given)))


def _by_label(name: str, given: Any, labels: Any) -> list[Any]:
    places, values = {label_key(label): at for at, label in enumerate(labels)}, [0.0] * len(labels)
    for label, value in given.items():
        if (at := places.get(label_key(str(label)))) is None:
            raise DataError(f"the start's {name} has an entry {label}, but the model's has none")
        values[at] = value
    return values
