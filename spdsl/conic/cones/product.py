"""All of a program's cones, and the layout of their rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, Matrix, peak
from spdsl.conic.affine import Affine
from spdsl.conic.cones.base import NO_FACE, Box, Cone, Face, Freedoms
from spdsl.conic.cones.exponential import Exponential
from spdsl.conic.cones.linear import Linear
from spdsl.conic.cones.power import Power
from spdsl.conic.cones.second_order import SecondOrder
from spdsl.conic.cones.semidefinite import Semidefinite
from spdsl.conic.cones.triples import Triples

CONE_ORDER = ("lp", "socp", "sdp")  # what a recipe may need, and what a relaxation may be held to


@dataclass(frozen=True, eq=False)
class Cones:
    """Rows come in the order of these fields. The methods are those of `Cone`, on all the rows."""

    zero: int = 0
    nonneg: int = 0
    second_order: Array = field(default_factory=lambda: NO_INDEX)  # each cone's row count
    rotated: Array = field(default_factory=lambda: NO_INDEX)
    semidefinite: Array = field(default_factory=lambda: NO_INDEX)  # each block's side
    exponential: int = 0  # how many; each has three rows
    power: Array = field(default_factory=lambda: np.zeros(0))  # each cone's exponent; each has three rows

    @cached_property
    def _round(self) -> SecondOrder:
        return SecondOrder(self.second_order, self.rotated)

    @cached_property
    def parts(self) -> list[tuple[Cone, slice]]:
        """The linear rows, even if there are none, and then each other kind that is present; with their rows."""
        others = self._round, Semidefinite(self.semidefinite), Exponential(self.exponential), Power(self.power)
        present = [Linear(self.zero, self.nonneg), *(cone for cone in others if cone.rows)]
        ends = accumulate(cone.rows for cone in present)
        return [(cone, slice(end - cone.rows, end)) for cone, end in zip(present, ends, strict=True)]

    def split(self, rows: Affine) -> list[tuple[Cone, Affine]]:
        return [(cone, rows[np.arange(own.start, own.stop)]) for cone, own in self.parts]

    @property
    def kind(self) -> str:
        """That of the last cone: one of `CONE_ORDER`, or else exp or pow."""
        return self.parts[-1][0].kind

    def within(self, kind: str) -> bool:
        """Whether a solver for this one of `CONE_ORDER` has all the cones."""
        return self.kind in CONE_ORDER[: CONE_ORDER.index(kind) + 1]

    @property
    def rows(self) -> int:
        return self.parts[-1][1].stop

    @property
    def linear(self) -> int:
        return self.zero + self.nonneg

    @property
    def round_sizes(self) -> Array:
        return self._round.sizes

    @cached_property
    def heads(self) -> Array:
        """The first row of each second-order cone, then of each rotated one."""
        return self.linear + self._round.heads

    @property
    def rotated_heads(self) -> Array:
        return self.heads[len(self.second_order) :]

    @property
    def round_rows(self) -> slice:
        return slice(self.linear, self.linear + self._round.rows)

    @property
    def owners(self) -> Array:
        """The cone that each of `round_rows` belongs to."""
        return self._round.owners

    def blocks(self) -> Iterator[tuple[int, slice]]:
        """Each semidefinite block's side and rows."""
        return Semidefinite(self.semidefinite).blocks(self.round_rows.stop)

    @cached_property
    def triples(self) -> Array:
        """The first row of each exponential cone, then of each power cone."""
        return np.arange(self.rows - 3 * (self.exponential + len(self.power)), self.rows, 3)

    def turned(self, vector: Array) -> Array:
        """Rotated cones to second-order ones, or back."""
        result = vector.copy()
        result[self.round_rows] = self._round.turned(vector[self.round_rows])
        return result

    def tail_norms(self, vector: Array) -> Array:
        return self._round.tail_norms(vector[self.round_rows])

    def triple_normals(self, vector: Array) -> Array:
        """A row for each of `triples`: the gradient of how far inside its cone the vector is."""
        found = [cone.normals(vector[rows]) for cone, rows in self.parts if isinstance(cone, Triples)]
        return np.concatenate([np.empty((0, 3)), *found])

    def outside(self, vector: Array) -> float:
        return max(cone.outside(vector[rows]) for cone, rows in self.parts)

    def separating(self, vector: Array) -> Array:
        return self.into_dual(np.concatenate([cone.separating(vector[rows]) for cone, rows in self.parts]))

    def into_dual(self, vector: Array) -> Array:
        return np.concatenate([cone.into_dual(vector[rows]) for cone, rows in self.parts])

    def entry_sizes(self, dual: Array) -> Array:
        return np.concatenate([cone.entry_sizes(dual[rows]) for cone, rows in self.parts])

    def metric_times(self, dual: Array, matrix: Matrix) -> Matrix:
        """For a sparse matrix by rows. Equations' multipliers may move as freely as the largest of all."""
        from scipy.sparse import diags_array, vstack

        blocks = [cone.metric(dual[rows]) for cone, rows in self.parts]
        blocks[0] = blocks[0] + diags_array((np.arange(self.linear) < self.zero) * (peak(dual) or 1.0))
        return vstack([block.tocsr() @ matrix[rows] for block, (_, rows) in zip(blocks, self.parts, strict=True)])

    @cached_property
    def freedoms(self) -> Freedoms:
        each = [cone.freedoms() for cone, _ in self.parts]
        starts = list(accumulate((part.count for part in each), initial=0))
        return Freedoms(
            np.concatenate([part.first + start for part, start in zip(each, starts, strict=False)]),
            np.concatenate([part.second + start for part, start in zip(each, starts, strict=False)]),
            np.concatenate([part.share for part in each]),
            starts[-1],
        )

    def shear(self, scales: Array) -> tuple[Array, Array]:
        """`(rows, multiples)`: once scaled, each of these rows must gain that multiple of the row after it."""
        starts = self.triples[: self.exponential]
        return starts, Exponential(self.exponential).shear(scales[(starts[:, None] + np.arange(3)).ravel()])

    def face(self, rows: Affine, box: Box) -> Face:
        if not (len(self.triples) or (self.rotated == 3).any()):
            return NO_FACE
        found = [(cone.face(rows[np.arange(own.start, own.stop)], box), own.start) for cone, own in self.parts[1:]]
        return Face(
            np.concatenate([face.zero + start for face, start in found]),
            np.concatenate([face.nonneg + start for face, start in found]),
            np.concatenate([face.nonpos + start for face, start in found]),
        )
