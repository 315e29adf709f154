"""Samples in rows, from a table or a hyperspectral cube, handed out in chunks so that a cube may exceed memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from spdsl.base.arrays import Array, Labels, Matrix, dense
from spdsl.data.axis import Axis
from spdsl.data.preprocess import stays_sparse

CHUNK_ENTRIES = 4_000_000  # of an image are read at once, 32 MB


@dataclass(frozen=True, eq=False)
class Samples:
    name: str
    width: int
    columns: Labels
    chunks: Callable[[], Iterator[tuple[Array, Array]]]  # each chunk's values, and its rows' positions in the source
    rows: Labels = None  # by position in the source
    image: tuple[int, int] | None = None  # lines and samples, for a cube
    axis: Axis | None = None  # if every column lies on it
    breaks: tuple[int, ...] = ()  # the columns that do not follow on from the one before
    sparse: tuple[Matrix, Array] | None = None  # a large sparse matrix as one chunk, for those who can keep it so

    @staticmethod
    def of(values: Matrix, columns: Labels = None, rows: Labels = None, name: str = "X") -> "Samples":
        at = np.arange(values.shape[0])
        sparse = (values, at) if stays_sparse(values) else None
        return Samples(name, values.shape[1], columns, lambda: iter([(dense(values), at)]), rows, sparse=sparse)

    def chunks_as_held(self) -> Iterator[tuple[Matrix, Array]]:
        return iter([self.sparse]) if self.sparse else self.chunks()

    def gathered(self) -> tuple[Array, Array]:
        """All the values at once, and their rows' positions."""
        chunks = list(self.chunks()) or [(np.zeros((0, self.width)), np.zeros(0, dtype=int))]
        return chunks[0] if len(chunks) == 1 else (np.vstack([v for v, _ in chunks]), np.hstack([a for _, a in chunks]))


@dataclass(frozen=True, eq=False)
class Cube:
    name: str
    shape: tuple[int, ...]  # lines, samples, bands
    read: Callable[[slice], Array]  # the pixels of some lines, in rows, with NaN where there is no value
    columns: Labels = None
    axis_title: str = ""
    disowned: dict[int, str] = field(default_factory=dict)  # bands that the file says are bad
    class_names: Labels = None  # by value, where the cube is an image of classes
    notes: tuple[str, ...] = ()

    def chunks(
        self, bands: Sequence[int], wanted: Array | None = None, background: float | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """These bands of the wanted pixels, less those no brighter than the background or with no value in one."""
        lines, across, width = self.shape
        step, every_band = max(1, CHUNK_ENTRIES // (across * width)), list(bands) == list(range(width))
        for start in range(0, lines, step):
            at = np.arange(start * across, min(lines, start + step) * across)
            kept = np.ones(len(at), dtype=bool) if wanted is None else wanted[at]
            if not kept.any():
                continue
            pixels = self.read(slice(start, start + step))
            if background is not None:
                kept &= np.nansum(np.delete(pixels, list(self.disowned), axis=1) - background, axis=1) > 0
            pixels = pixels if every_band else pixels[:, bands]
            kept &= np.isfinite(pixels.sum(axis=1))
            if kept.any():
                yield (pixels, at) if kept.all() else (pixels[kept], at[kept])
