"""What a solve returns."""

import math
import os
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, Labels, dense

REPORTED = (
    *("status", "sense", "objective", "bound", "gap", "certified", "relaxation", "cone", "relaxation_bound"),
    *("solver", "seconds", "nodes", "size", "max_violation", "variables", "support", "notes"),
    *("alternatives", "unlisted_bound"),
)


class Alternative(dict[str, Any]):
    """A runner-up's `objective`, `variables` and `support`, by key or as attributes."""

    objective = property(itemgetter("objective"))
    variables = property(itemgetter("variables"))
    support = property(itemgetter("support"))


@dataclass(eq=False, repr=False)
class Answer:
    status: str
    sense: str
    objective: float | None = None
    bound: float | None = None
    gap: float | None = None
    certified: bool = False
    relaxation: str | None = None
    cone: str | None = None
    relaxation_bound: float | None = None
    solver: str | None = None
    seconds: float = 0.0
    nodes: int = 0
    size: str | None = None  # of the relaxation
    max_violation: float | None = None
    variables: dict[str, Array] = field(default_factory=dict)
    support: dict[str, list[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    alternatives: list[Alternative] = field(default_factory=list)
    unlisted_bound: float | None = None  # on every support but the point's and the alternatives'
    labels: dict[str, tuple[Labels, Labels]] = field(default_factory=dict)
    certificate: dict[str, Any] | None = None
    solver_failed: bool = False
    interrupted: bool = False
    allowed_gap: float | None = None
    seconds_left: float = 0.0  # of the time limit
    effort: float = 0.0  # counted, in nominal seconds
    data: dict[str, Any] | None = None  # in a sweep, this row's parameter values

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        return plain({name: getattr(self, name) for name in REPORTED + ("data",) * (self.data is not None)})


def plain(value: Any) -> Any:
    """Lists for arrays, and None for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        finite = value.dtype.kind != "f" or np.isfinite(value).all()
        return value.tolist() if finite else plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if not isinstance(value, str | int | float | None):
        return (
            os.fspath(value)
            if isinstance(value, os.PathLike)
            else plain(dense(value) if hasattr(value, "toarray") else np.asarray(value))
        )
    return None if isinstance(value, float) and not math.isfinite(value) else value


def support_of(values: Array, labels: tuple[Labels, Labels]) -> list[Any]:
    """The nonzero entries' labels, or their positions from 1; for a matrix, pairs of them."""
    values = np.atleast_1d(values)
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    named = [
        [names[at] if names else int(at) + 1 for at in axis]
        for axis, names in zip(np.nonzero(values), labels, strict=False)
    ]
    return named[0] if len(named) == 1 else [list(pair) for pair in zip(*named, strict=True)]
