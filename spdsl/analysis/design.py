"""What a user may ask of a classifier, and the candidates that this leaves to choose among."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from spdsl.analysis.features import VARIABLES
from spdsl.analysis.steps import steps_in
from spdsl.analysis.surfaces import Form
from spdsl.base.errors import ModelError
from spdsl.solve.options import USUAL_SECONDS, Options

# In the order of preference, should they tie.
LINEAR_GAMMAS, QUADRATIC_GAMMAS = (0.3, 0.1, 1.0, 0.03, 3.0, 10.0), (0.1, 0.3, 0.03, 1.0, 3.0)
LINEAR_COUNTS, QUADRATIC_COUNTS = (2, 5, 10, 15, 20, 30, 40), (2, 5, 10)  # an ellipsoid has count^2 / 2 unknowns
USUAL_COUNT = 10  # components, where the variables themselves cannot be used; no more variables need none
MOST_SPARSE_COUNT = 20  # each sparse component costs a search
WIDEST_QUADRATIC = 40  # variables; beyond this, components come first
SAMPLES_PER_COMPONENT = 3  # at least, or a surface could fit any labels


@dataclass(frozen=True, slots=True)
class Candidate:
    form: Form
    count: int  # of components, or VARIABLES
    gammas: tuple[float, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Design:
    """Whatever is None is chosen by cross-validation."""

    linear: bool | None = None
    gamma: float | None = None
    trace: float | None = None
    eccentricity: float | None = None
    inside: Any = None
    preprocess: str | None = None
    breaks: tuple[int, ...] = ()  # as in Samples
    components: int | None = None
    nonzeros: int | None = None
    time_limit: float = USUAL_SECONDS
    seed: int = 0

    def __post_init__(self) -> None:
        for name, kind, least, words in (
            ("gamma", Real, 1e-300, "above 0"),
            ("trace", Real, 0, "0 or more"),
            ("eccentricity", Real, 1, "1 or more"),
            ("components", Integral, 0, "a whole number, 0 or more"),
            ("nonzeros", Integral, 1, "a whole number from 1"),
        ):
            value: Any = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and least <= float(value) < np.inf):
                raise ModelError(f"{name} must be {words}, not {value}")
        Options(time_limit=self.time_limit, seed=self.seed)
        steps_in(self.preprocess)
        if self.linear and (self.trace is not None or self.eccentricity is not None):
            raise ModelError("the linear form has no trace or eccentricity to limit")
        if self.components == VARIABLES and self.nonzeros is not None:
            raise ModelError("with no components there are no nonzeros to limit")

    def candidates(self, samples: int, width: int) -> list[Candidate]:
        """The first is the plainest, and stands unless another is clearly better."""
        if self.components is not None and self.components > width:
            raise ModelError(f"the number of components must be at most n_features={width}, not {self.components}")
        ellipsoid = Form(True, self.trace, self.eccentricity)
        if self.linear is None and not ellipsoid.limits and self.inside is None:
            forms = [Form(False), ellipsoid]
        else:
            forms = [Form(False) if self.linear else ellipsoid]
        return [
            Candidate(
                form, count, (self.gamma,) if self.gamma else QUADRATIC_GAMMAS if form.quadratic else LINEAR_GAMMAS
            )
            for form in forms
            for count in self._counts(form, samples, width)
        ]

    def _counts(self, form: Form, samples: int, width: int) -> list[int]:
        if self.components is not None:
            return [self.components]
        on_variables = self.nonzeros is None and not (form.quadratic and width > WIDEST_QUADRATIC)
        first = VARIABLES if on_variables else min(USUAL_COUNT, samples - 1, width)
        # A given gamma, like a limit on P, has its meaning on one set of features.
        if self.gamma or form.limits or (on_variables and width <= USUAL_COUNT):
            return [first]
        most = min(width, samples // SAMPLES_PER_COMPONENT, width if self.nonzeros is None else MOST_SPARSE_COUNT)
        counts = QUADRATIC_COUNTS if form.quadratic else LINEAR_COUNTS
        return list(dict.fromkeys([first, *(max(1, min(count, most)) for count in counts)]))
