"""The atoms: each one's value, its range, and its cones, in one place.

Every atom here is convex or is a count; `min` and `lambda_min` are negated maxima. An atom takes its argument's
entries as one flat vector, in `count` groups, and gives one value for each group.
"""

from spdsl.model.atoms.base import Atom
from spdsl.model.atoms.counts import Count, Nonzero, Rank
from spdsl.model.atoms.losses import Huber
from spdsl.model.atoms.matrices import LambdaMax, MatrixAtom, Nuclear, Spectral
from spdsl.model.atoms.norms import Magnitude, Maximum, Norm2, SumSquares

__all__ = [
    "Atom",
    "Count",
    "Huber",
    "LambdaMax",
    "Magnitude",
    "MatrixAtom",
    "Maximum",
    "Nonzero",
    "Norm2",
    "Nuclear",
    "Rank",
    "Spectral",
    "SumSquares",
]
