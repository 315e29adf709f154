"""The closed set of cones. Each kind has a file; `Cones` is their product, in the order of a program's rows."""

from spdsl.conic.cones.base import Cone, Freedoms
from spdsl.conic.cones.product import CONE_ORDER, Cones
from spdsl.conic.cones.second_order import ROOT2
from spdsl.conic.cones.semidefinite import pack, packed_positions, triangle, triangle_size, unpack

__all__ = [
    "CONE_ORDER",
    "ROOT2",
    "Cone",
    "Cones",
    "Freedoms",
    "pack",
    "packed_positions",
    "triangle",
    "triangle_size",
    "unpack",
]
