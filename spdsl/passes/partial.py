"""A large matrix of which the model names only some entries, and otherwise asks only about its singular values.

Its form has an unknown for each of those entries and for each function of the singular values. Nothing in the form ties
the two together, so it suits only a method that knows about low rank.
"""

from dataclasses import replace

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.model import atoms
from spdsl.model.bind import BoundModel
from spdsl.model.nodes import Apply, Gather, Node, Variable, walk
from spdsl.passes.form import PartialMatrix
from spdsl.passes.lower import Lowering
from spdsl.passes.polynomial import Polynomial
from spdsl.passes.unknowns import Unknowns

SPECTRAL = (atoms.Rank, atoms.Nuclear, atoms.Spectral, atoms.SumSquares)


class NotPartial(Exception):
    """The model uses the whole matrix in some other way."""


class PartialLowering(Lowering):
    def __init__(self, unknowns: Unknowns, model: BoundModel) -> None:
        super().__init__(unknowns)
        self.variable, *others = model.variables.values()
        if others or self.variable.attributes or self.variable.is_vector:
            raise NotPartial
        named = np.zeros(self.variable.size, dtype=bool)
        for node in walk(model.roots):
            if isinstance(node, Gather) and node.operands == (self.variable,):
                named[node.index] = True
        self.matrix = PartialMatrix(self.variable.name, self.variable.shape[1:], np.flatnonzero(named))
        unknowns.add(len(self.matrix.places))

    def _lower(self, node: Node) -> Polynomial:
        if isinstance(node, Variable):
            return Polynomial(Affine.constant([]))
        if self.variable not in node.operands:
            return super()._lower(node)
        if isinstance(node, Gather) and len(node.operands) == 1:
            return Polynomial(Affine.of(np.searchsorted(self.matrix.places, node.index)))
        if isinstance(node, Apply) and type(node.atom) in SPECTRAL and node.size == 1:
            return Polynomial(Affine.of(self._output(node)))
        raise NotPartial

    def _output(self, node: Apply) -> Array:
        kind, outputs = type(node.atom), self.matrix.outputs
        if kind not in outputs:
            output = self.unknowns.add(1, 0.0, min(self.matrix.shape) if kind is atoms.Rank else np.inf, owner=node)
            self.unknowns["integer"][output] = kind is atoms.Rank
            self.matrix = replace(self.matrix, outputs={**outputs, kind: int(output[0])})
        return np.array([self.matrix.outputs[kind]])
