"""What a user may ask of sparse components, and the checks on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import ModelError, suggestion
from spdsl.solve.options import USUAL_SECONDS, Options

METHODS = ("auto", "exact", "gpower", "gpower-l1", "threshold", "dspca", "eigen")
DEFLATIONS = ("schur", "projection", "orthogonal")


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    components: int = 2
    nonzeros: int | Sequence[int] | None = None
    penalty: float | None = None
    method: str = "auto"
    deflation: str = "schur"
    shared: bool = False
    bands: int | Sequence[int] | None = None  # a width, or each variable's band
    time_limit: float = USUAL_SECONDS
    seed: int = 0

    def groups(self, size: int) -> Array:
        if self.bands is None:
            return np.arange(size)
        if isinstance(self.bands, int | np.integer) and self.bands >= 1:
            return np.arange(size) // self.bands
        if np.shape(self.bands) != (size,):
            raise ModelError(f"bands must be a width of 1 or more, or a band number for each of the {size} variables")
        return np.unique(self.bands, return_inverse=True)[1]

    def budgets(self, size: int) -> list[int]:
        """Checks the plan, and gives each component's limit on variables, or on bands."""
        self._check(size)
        units = int(self.groups(size).max()) + 1
        usual = units if self.penalty is not None else max(2, self.components * self.shared, -(-units // 10))
        listed = np.atleast_1d(usual if self.nonzeros is None else self.nonzeros)
        lengths = (1,) if self.shared else (1, self.components)
        if listed.dtype.kind not in "iu" or listed.min(initial=1) < 1 or len(listed) not in lengths:
            each = "" if self.shared else ", or one for each component"
            raise ModelError(f"nonzeros must be a whole number from 1{each}, not {self.nonzeros}")
        return np.broadcast_to(np.minimum(listed, units), self.components).tolist()

    def _check(self, size: int) -> None:
        for what, value, choices in (("method", self.method, METHODS), ("deflation", self.deflation, DEFLATIONS)):
            if value not in choices:
                raise ModelError(f"there is no {what} {value}", hint=suggestion(str(value), choices))
        if not (isinstance(self.components, Integral) and 1 <= self.components <= size):
            raise ModelError(f"the number of components must be from 1 to n_features={size}, not {self.components}")
        if self.penalty is not None and self.shared:
            raise ModelError("a shared budget takes a number of nonzeros, not a penalty")
        if self.penalty is not None and self.nonzeros is not None:
            raise ModelError("give a number of nonzeros or a penalty, not both")
        if self.penalty is not None and not (isinstance(self.penalty, Real) and 0 <= self.penalty < np.inf):
            raise ModelError(f"the penalty must be 0 or more, not {self.penalty}")
        constrained = self.bands is not None or self.deflation == "orthogonal"
        if constrained and not self.shared and self.method not in ("auto", "exact", "dspca"):
            message = f"{self.method} cannot keep bands whole or loadings orthogonal"
            raise ModelError(message, hint="use the method auto")
        Options(time_limit=self.time_limit, seed=self.seed)
