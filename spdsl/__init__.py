"""Write a problem with card(x) as it stands in the paper; get a sparse point, a proven bound, and the gap."""

from spdsl.api.model import Model, Relaxed, load, parse, solvers
from spdsl.api.results import Comparison, Result, Sweep
from spdsl.base.errors import DataError, ModelError, SolveError, SpdslError, WorkerLostError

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
    "parse",
    "solvers",
]
