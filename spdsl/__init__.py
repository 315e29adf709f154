"""Write a problem with card(x) as it stands in the paper; get a sparse point, a proven bound, and the gap."""

from typing import Any

from spdsl.api.model import Model, Relaxed, load, parse, solvers
from spdsl.api.results import Comparison, Result, Sweep
from spdsl.base.errors import DataError, ModelError, SolveError, SpdslError, WorkerLostError
from spdsl.base.files import PathLike

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "DataError",
    "Model",
    "ModelError",
    "Relaxed",
    "Result",
    "SolveError",
    "SpdslError",
    "Sweep",
    "WorkerLostError",
    "load",
    "load_fit",
    "parse",
    "solvers",
]


def load_fit(path: PathLike) -> Any:
    """The fit.json that `pca`, `classify` or `select` wrote, or its folder, as a fitted scikit-learn estimator."""
    from spdsl.estimators.saved import saved_estimator

    return saved_estimator(path)
