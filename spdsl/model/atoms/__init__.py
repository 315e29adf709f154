"""The atoms: each one's value, its range, and its cones, in one place.

Every atom of a normal form is convex or is a count; `min` and `log` are negated ones. An atom takes its argument's
entries as one flat vector, in `count` groups, and gives one value for each group.
"""

from spdsl.model.atoms.base import Atom, Smooth
from spdsl.model.atoms.counts import Count, Nonzero, Rank
from spdsl.model.atoms.exponentials import Exp, LogSumExp, NegativeEntropy, NegativeLog
from spdsl.model.atoms.losses import Huber, Logistic
from spdsl.model.atoms.matrices import InverseTrace, LambdaMax, MatrixAtom, NegativeLogDet, Nuclear, Spectral
from spdsl.model.atoms.norms import Magnitude, Maximum, Norm2, SumLargest, SumSquares
from spdsl.model.atoms.powers import EvenPower, InversePower, NegativeRoot, PowerAtom, RisingPower
from spdsl.model.atoms.spellings import Determinant, Inverse, SquareRoot

__all__ = [
    "Atom",
    "Count",
    "Determinant",
    "EvenPower",
    "Exp",
    "Huber",
    "Inverse",
    "InversePower",
    "InverseTrace",
    "LambdaMax",
    "LogSumExp",
    "Logistic",
    "Magnitude",
    "MatrixAtom",
    "Maximum",
    "NegativeEntropy",
    "NegativeLog",
    "NegativeLogDet",
    "NegativeRoot",
    "Nonzero",
    "Norm2",
    "Nuclear",
    "PowerAtom",
    "Rank",
    "RisingPower",
    "Smooth",
    "Spectral",
    "SquareRoot",
    "SumLargest",
    "SumSquares",
]
