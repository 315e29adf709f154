"""Anderson acceleration of a fixed-point iteration."""

import numpy as np

from spdsl.base.arrays import LEAST_DIVISOR, Array

ASTRAY = 4.0  # an extrapolation whose squared residual grows this many times is taken back
# Of the Gram matrix's trace, and of the residual's squared length: they keep nearly parallel steps from cancelling.
DAMPING, RESIDUAL_DAMPING = 1e-8, 1e-4


class Anderson:
    def __init__(self, size: int, memory: int) -> None:
        self._moves, self._changes, self._gram = (
            np.zeros((memory, size)),
            np.zeros((memory, size)),
            np.zeros((memory, memory)),
        )
        self.forget()

    def forget(self) -> None:
        """For when the iteration itself changes."""
        self._stored = 0
        self._last: tuple[Array, Array, float] | None = None

    def next(self, residual: Array, image: Array) -> Array:
        """The state to go on from, given the plain iteration's next state and how far that moved."""
        shape, residual, image = image.shape, residual.ravel(), image.ravel()
        last, length = self._last, float(residual @ residual)
        if last is not None and self._stored and length > ASTRAY * last[2]:
            self.forget()
            return last[1].reshape(shape)
        self._last = residual, image, length
        if last is None:
            return image.reshape(shape)
        moves, changes, gram = self._moves, self._changes, self._gram
        slot, self._stored = self._stored % len(gram), self._stored + 1
        changes[slot], moves[slot] = residual - last[0], image - last[1]
        used = min(self._stored, len(gram))
        gram[slot, :used] = gram[:used, slot] = changes[:used] @ changes[slot]
        damping = DAMPING * gram[:used, :used].trace() + RESIDUAL_DAMPING * length + LEAST_DIVISOR
        damped = gram[:used, :used] + damping * np.eye(used)
        return (image - np.linalg.solve(damped, changes[:used] @ residual) @ moves[:used]).reshape(shape)
