"""Nesterov-Todd scaling, for an interior-point step: W with `W z == W^-T s`, a point that is called the centre."""

import numpy as np

from spdsl.base.arrays import Array, group_sums
from spdsl.conic.cones import Cones, pack, unpack


def identity(cones: Cones) -> Array:
    unit = np.zeros(cones.rows)
    unit[: cones.linear] = unit[cones.heads] = 1.0
    for side, block in cones.blocks():
        unit[block] = pack(np.eye(side))
    return unit


class NesterovTodd:
    """For nonnegative, second-order and semidefinite cones; all second-order cones are handled at once."""

    def __init__(self, cones: Cones, slack: Array, dual: Array) -> None:
        self.cones, self.flat, self.round = cones, slice(0, cones.linear), cones.round_rows
        self.heads, self.owners = cones.heads - cones.linear, cones.owners
        self.signs = np.full(len(self.owners), -1.0)
        self.signs[self.heads] = 1.0
        self.ratio = np.sqrt(dual[self.flat] / slack[self.flat])
        s, z = slack[self.round], dual[self.round]
        s_size, z_size = np.sqrt(self._hyperbolic(s, s)), np.sqrt(self._hyperbolic(z, z))
        s, z = s / s_size[self.owners], z / z_size[self.owners]
        self.shrink = np.sqrt(z_size / s_size)[self.owners]
        self.axis = (self.signs * s + z) / np.sqrt(2 + 2 * self._sums(s * z))[self.owners]
        self.factors, self.spectra = [], []
        for side, block in cones.blocks():
            of_dual = np.linalg.cholesky(unpack(dual[block], side)).T
            left, values, _ = np.linalg.svd(of_dual @ np.linalg.cholesky(unpack(slack[block], side)))
            self.factors.append((left / np.sqrt(values)).T @ of_dual)
            self.spectra.append(values)
        self.centre = self.scaled(slack)

    def _sums(self, values: Array) -> Array:
        return group_sums(self.owners, values, len(self.heads))

    def _hyperbolic(self, first: Array, second: Array) -> Array:
        return self._sums(self.signs * first * second)

    def _rotated(self, axis: Array, vector: Array) -> Array:
        """The hyperbolic rotation that takes the identity to `axis`."""
        along = self._sums(axis * vector)
        result = vector + axis * ((along + vector[self.heads]) / (1 + axis[self.heads]))[self.owners]
        result[self.heads] = along
        return result

    def scaled(self, vector: Array, transposed: bool = False) -> Array:
        """`W^-T` times a vector; or `W^-1`."""
        parts = [vector[self.flat] * self.ratio, self._rotated(self.axis, vector[self.round]) * self.shrink]
        for factor, (side, block) in zip(self.factors, self.cones.blocks(), strict=True):
            factor = factor.T if transposed else factor
            parts.append(pack(factor @ unpack(vector[block], side) @ factor.T))
        return np.concatenate(parts)

    def product(self, first: Array, second: Array) -> Array:
        """The Jordan product."""
        a, b = first[self.round], second[self.round]
        mixed = a[self.heads][self.owners] * b + b[self.heads][self.owners] * a
        mixed[self.heads] = self._sums(a * b)
        matrices = (unpack(first[block], side) @ unpack(second[block], side) for side, block in self.cones.blocks())
        return np.concatenate(
            [first[self.flat] * second[self.flat], mixed, *(pack(each + each.T) / 2 for each in matrices)]
        )

    def divided(self, vector: Array) -> Array:
        """The u whose product with the centre is this vector."""
        centre, own = self.centre[self.round], vector[self.round]
        head = self._hyperbolic(centre, own) / self._hyperbolic(centre, centre)
        quotient = (own - centre * head[self.owners]) / centre[self.heads][self.owners]
        quotient[self.heads] = head
        parts = [vector[self.flat] / self.centre[self.flat], quotient]
        for values, (side, block) in zip(self.spectra, self.cones.blocks(), strict=True):
            parts.append(pack(2 * unpack(vector[block], side) / (values[:, None] + values)))
        return np.concatenate(parts)

    def inverse_step(self, direction: Array) -> float:
        """One over how far the centre can move along a scaled direction and stay in the cone; 0 for no limit."""
        centre = self.centre[self.round]
        size = np.sqrt(self._hyperbolic(centre, centre))[self.owners]
        seen = self._rotated(self.signs * centre / size, direction[self.round]) / size
        limits = [(-direction[self.flat] / self.centre[self.flat]).max(initial=0.0)]
        limits.append((np.sqrt(self._sums(seen**2 * (self.signs < 0))) - seen[self.heads]).max(initial=0.0))
        for values, (side, block) in zip(self.spectra, self.cones.blocks(), strict=True):
            limits.append(-np.linalg.eigvalsh(unpack(direction[block], side) / np.sqrt(np.outer(values, values)))[0])
        return float(max(limits))
