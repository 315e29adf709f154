"""The one warning for a fit that stopped short."""

import warnings
from typing import Any

from sklearn.exceptions import ConvergenceWarning


def warn_unfinished(estimator: Any, what: str) -> None:
    """From an estimator's `fit`, on behalf of its caller."""
    longer = f"a time_limit above {estimator.time_limit:g}" if estimator.time_limit else "a time_limit, such as 60,"
    message = f"{type(estimator).__name__}: {what}. The fit is usable; {longer}"
    warnings.warn(f"{message} may improve it, or prove it best.", ConvergenceWarning, stacklevel=3)
