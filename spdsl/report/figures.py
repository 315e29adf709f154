"""Making and saving figures, with no global Matplotlib state and no markup in users' text."""

import re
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
NO_PIXEL = "#bbbbbb"  # white is a score of zero
# Okabe and Ito's colours, which the colour-blind can tell apart.
CLASS_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#000000", "#f0e442")
MARKERS = "o^sDvP<>X"
MOST_TICKS = 40  # more labels would overlap
MOST_LEGEND_ROWS = 16  # more would run past the figure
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


def legend_text(label: Any) -> str:
    """Matplotlib leaves a label that starts with an underscore out of a legend."""
    return re.sub("^_", " _", text(label))


def class_looks(classes: Array) -> list[dict[str, Any]]:
    """A colour and a marker for each. Classes that are named by their colours in an image keep those."""
    from matplotlib import colormaps

    names, count = [str(name) for name in classes], len(classes)
    colours: Sequence[Any] = CLASS_COLOURS
    if all(re.fullmatch("#[0-9a-f]{6}", name) and name != "#ffffff" for name in names):
        colours = names
    elif count > len(CLASS_COLOURS):
        colours = [tuple(colour) for colour in colormaps["turbo"](np.linspace(0, 1, count))]
    return [{"color": colours[at], "marker": MARKERS[at % len(MARKERS)]} for at in range(count)]


def point_style(count: int) -> dict[str, Any]:
    """Smaller and fainter as points grow many; then as pixels too, so that a vector file stays small."""
    size, alpha = (16, 0.85) if count < 500 else (7, 0.6) if count < 3000 else (2.5, 0.4)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count >= 3000}


def side_legend(figure: Any, handles: Sequence[Any], labels: Sequence[str], title: str | None = None) -> None:
    columns = -(-len(labels) // MOST_LEGEND_ROWS)
    legend = figure.legend(handles, labels, loc="outside right center", frameon=False, title=title, ncols=columns)
    for handle in legend.legend_handles:
        handle.set_alpha(1)
        if hasattr(handle, "set_sizes"):
            handle.set_sizes([36])


def image_size(shape: tuple[int, int], longest: float) -> tuple[float, float]:
    """A panel's width and height, in inches, for an image of so many lines and samples."""
    height, width = (max(0.4, side / max(shape)) * longest for side in shape)
    return width, height


def show_image(axes: Any, image: Array, shape: tuple[int, int], **options: Any) -> Any:
    """With lines and samples counted from 1, as in the tables, however much the image was thinned."""
    axes.set(xlabel="Sample", ylabel="Line")
    axes.spines[:].set_visible(True)
    axes.locator_params(integer=True, nbins=5)
    return axes.imshow(image, extent=(0.5, shape[1] + 0.5, shape[0] + 0.5, 0.5), interpolation="nearest", **options)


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
