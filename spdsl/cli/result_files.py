"""What the commands on samples write: a folder of results, and each sample's scores or class."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from cyclopts import Parameter

from spdsl.analysis.fit_files import fit_as_json, read_saved
from spdsl.analysis.fits import Fit
from spdsl.base.arrays import Array
from spdsl.base.errors import DataError
from spdsl.base.files import check_output, replacing, write_text
from spdsl.data.samples import Samples
from spdsl.report import figures
from spdsl.report.tables import csv_rows

FolderPath = Annotated[str | None, Parameter(help="A folder for fit.json, tables and plots.")]
PlotFormat = Annotated[
    Literal["png", "svg", "pdf"], Parameter(name=["--plot-format", "--format"], help="For the plots in that folder.")
]
WIDEST_IMAGE = 1000  # pixels kept along each side of a picture of a cube


class Folder:
    """fit.json lists its files, so that a later fit leaves none of them stale, and touches no other."""

    def __init__(
        self, path: str, tables: Sequence[str], plots: Sequence[str], ending: str, inputs: Sequence[str]
    ) -> None:
        self.path, self._ending, self._inputs = Path(path), ending, inputs
        self._written: list[str] = []
        if self.path.exists() and not self.path.is_dir():
            raise DataError(f"cannot write into {self.path}: it is a file")
        for name in ("fit.json", *tables, *(f"{plot}.{ending}" for plot in plots)) if self.path.exists() else ():
            check_output(self.path / name, inputs)

    def _place(self, name: str) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        self._written.append(name)
        return self.path / name

    def table(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        write_csv(self._place(name), rows)

    def plot(self, name: str, figure: Any) -> None:
        save_plot(figure, self._place(f"{name}.{self._ending}"))

    def close(self, fit: Fit, **more: Any) -> None:
        earlier: list[str] = []
        with suppress(DataError, KeyError, TypeError):
            earlier = [str(name) for name in read_saved(self.path)["files"]]
        text = fit_as_json(fit, **more, files=self._written)
        for stale in (each for each in self.path.iterdir() if each.name in earlier and each.name not in self._written):
            if stale.is_file() and not any(map(stale.samefile, self._inputs)):
                stale.unlink()
        write_text(self.path / "fit.json", text)


def save_plot(figure: Any, path: Path | str) -> None:
    from matplotlib import rc_context

    with rc_context({"pdf.fonttype": 42, "savefig.dpi": 200}):  # journals refuse Type 3 fonts
        figures.finish(figure, path)


class PixelValues:
    """Gathers values, pixel by pixel, into an image that is no larger than a picture can show."""

    def __init__(self, shape: tuple[int, int], layers: int) -> None:
        self.shape, self._step = shape, -(-max(shape) // WIDEST_IMAGE)
        self.image = np.full((*(-(-side // self._step) for side in shape), layers), np.nan, dtype=np.float32)

    def add(self, values: Array, at: Array) -> None:
        lines, across = np.divmod(at, self.shape[1])
        self.image[lines // self._step, across // self._step] = values


def output_rows(fit: Fit, samples: Samples, chunks: Iterable[tuple[Array, Array]]) -> Iterator[Sequence[Any]]:
    """A header, then each sample's place and its scores or class."""
    yield [*(["line", "sample"] if samples.image else ["sample"]), *fit.outputs]
    for values, at in chunks:
        places = np.divmod(at, samples.image[1]) if samples.image else [at]
        names = [[samples.rows[each] for each in at]] if samples.rows else [(each + 1).tolist() for each in places]
        shown = values.T.tolist()
        if fit.classes is not None:
            shown[0] = fit.classes[values[:, 0].astype(int)].tolist()
        yield from zip(*names, *shown, strict=True)


def write_csv(
    path: Path | str, rows: Iterable[Sequence[Any]], inputs: Sequence[str] = (), separator: str = ","
) -> None:
    with replacing(path, inputs) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        csv_rows(rows, stream, separator)
