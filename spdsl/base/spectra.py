"""Singular values of a large matrix whose rank is low, without the cost of decomposing all of it."""

from collections.abc import Iterable, Iterator

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.base.clock import check_time

BLOCK = 2**18  # entries that are worked on at once, so that no copy of a large matrix is made
FIRST_SKETCH, WIDER = 24, 3  # columns; most ranks that are asked for lie under the first
NEGLIGIBLE = 1e-12  # of the Frobenius norm: less than the digits that are shown of any norm
SVD_SECONDS = 3e-10  # for each of rows * columns * the lesser of them


def blocks(length: int, width: int = 1) -> Iterator[slice]:
    step = max(1, BLOCK // max(1, width))
    return (slice(start, start + step) for start in range(0, length, step))


def joint_norm(parts: Iterable[Array]) -> float:
    """The 2-norm of all their entries, whose squares may be too large or too small to hold."""
    units = ((part, peak(part)) for part in parts)
    return float(
        np.hypot.reduce([unit * np.linalg.norm(part / unit) if 0 < unit < np.inf else unit for part, unit in units])
    )


def thin_factors(matrix: Array, negligible: float | None = None) -> tuple[Array, Array, float] | None:
    """Orthonormal Q and wide B with `||matrix - Q B||_F` negligible, and that norm; None unless the rank is low.

    A random sketch only suggests Q. What it leaves out is measured.
    """
    width = FIRST_SKETCH
    while 4 * width <= min(matrix.shape):
        if negligible is None:
            negligible = NEGLIGIBLE * joint_norm(matrix[at] for at in blocks(*matrix.shape))
        basis = np.linalg.qr(matrix @ np.random.default_rng(0).standard_normal((matrix.shape[1], width)))[0]
        wide = basis.T @ matrix
        left_out = joint_norm(matrix[at] - basis[at] @ wide for at in blocks(*matrix.shape))
        if left_out <= negligible < np.inf:
            return basis, wide, left_out
        width *= WIDER
    return None


def singular_values(matrices: Array, negligible: float | None = None) -> Array:
    """For a batch, in falling order. Those that are left off are negligible, and the rest may be high by as much."""
    if len(matrices) == 1 and (found := thin_factors(matrices[0], negligible)):
        return np.hypot(np.linalg.svd(found[1], compute_uv=False), found[2])[None]
    if matrices.size > BLOCK:
        check_time(SVD_SECONDS * matrices.size * min(matrices.shape[1:]))
    return np.linalg.svd(matrices, compute_uv=False)
