"""Making and saving figures, with no global Matplotlib state and no markup in users' text."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, printable
from spdsl.base.files import PathLike, check_output, replacing
from spdsl.base.process_state import ignoring_warnings

PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
MAIN, SECOND, FAINT = "#b2182b", "#2166ac", "#999999"
MOST_TICKS = 40
_drawing = threading.Lock()  # Matplotlib's figures share their fonts and their parser of maths


def check_picture(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    if check_output(path, inputs).suffix.lower() not in PICTURES:
        raise DataError(
            f"cannot tell what kind of picture {path} is", hint=f"end the name in one of {', '.join(PICTURES)}"
        )


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (7.0, 4.2), **options: Any
) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure

    class Picture(Figure):
        def _repr_png_(self) -> bytes:
            """Shows the figure in a notebook that has not loaded pyplot."""
            import io

            self.savefig(stream := io.BytesIO(), format="png")
            return stream.getvalue()

    figure = Picture(figsize=size, dpi=120, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).ravel())
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def text(label: Any) -> str:
    """A label that Matplotlib shows as it is."""
    return printable(str(label))[:40].replace("$", r"\$")


def finish(figure: Any, path: PathLike | None, inputs: Iterable[PathLike] = ()) -> Any:
    if path is not None:
        check_picture(path, inputs)
        with replacing(path) as scratch, _drawing, ignoring_warnings(UserWarning):  # of missing glyphs
            figure.savefig(scratch, format=Path(path).suffix[1:].lower())
    return figure


def positions(labels: Sequence[str] | None, count: int) -> tuple[Array, bool]:
    """Where entries go on an axis: at their labels if those are numbers in order, else at 1, 2, ..."""
    try:
        values = np.array([float(label.replace(",", ".")) for label in labels or ()])
    except ValueError:
        values = np.zeros(0)
    ordered = len(values) == count > 1 and ((np.diff(values) > 0).all() or (np.diff(values) < 0).all())
    return (values, True) if ordered else (np.arange(1.0, count + 1), False)


def label_axis(axes: Any, labels: Sequence[str] | None, count: int, marked: Array | None = None) -> None:
    """Name every entry if there are few; else the marked ones, if those are few."""
    at, numeric = positions(labels, count)
    shown = np.arange(count) if count <= MOST_TICKS else marked
    if not numeric and shown is not None and len(shown) <= MOST_TICKS and (labels or count <= MOST_TICKS):
        shown = shown[np.diff(shown, prepend=-count) > count / 80]
        axes.set_xticks(
            at[shown], [text(labels[each] if labels else each + 1) for each in shown], rotation=90 if labels else 0
        )
