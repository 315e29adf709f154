"""The figures of a chosen subset."""

from typing import Any

from spdsl.analysis.subset_choice import Selection
from spdsl.base.arrays import Array
from spdsl.report import figures
from spdsl.report.figures import FAINT, MAIN, SECOND, new_figure, text


def errors(selection: Selection, logistic: bool) -> Any:
    """The cross-validated error at each count, with bars of one standard error."""
    figure, (axes,) = new_figure()
    plain = "Logistic regression" if logistic else "Least squares"
    for rows, label, colour in (
        (selection.path, plain, SECOND),
        (selection.ridge_path, f"With a ridge of {selection.ridge:.3g}", MAIN),
    ):
        if rows:
            counts, means, spreads = zip(*((row.count, row.cv_error, row.cv_spread) for row in rows), strict=True)
            axes.errorbar(counts, means, spreads, label=label, color=colour, marker="o", markersize=4, elinewidth=0.6)
    ring = {"s": 140, "facecolors": "none", "edgecolors": "black", "zorder": 3}
    axes.scatter(selection.chosen.count, selection.chosen.cv_error, label="Chosen", **ring)
    axes.set(xlabel="Predictors", ylabel=f"Held-out {'mean logistic loss' if logistic else 'root mean square error'}")
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)
    return figure


def fitted(target: Array, predictions: Array, name: str) -> Any:
    """Each training sample's prediction against its measured value."""
    figure, (axes,) = new_figure(size=(5.0, 4.8))
    axes.axline((target[0], target[0]), slope=1, color=FAINT, linewidth=0.8)
    axes.scatter(target, predictions, color=SECOND, **figures.point_style(len(target)))
    axes.set(xlabel=f"Measured {text(name)}", ylabel=f"Fitted {text(name)}")
    return figure


def prediction_map(image: Array, shape: tuple[int, int], name: str) -> Any:
    from matplotlib import colormaps

    width, height = figures.image_size(shape, 5.0)
    figure, (axes,) = new_figure(size=(width + 1.8, height + 0.8))
    shown = figures.show_image(axes, image, shape, cmap=colormaps["viridis"].with_extremes(bad=figures.NO_PIXEL))
    figure.colorbar(shown, ax=axes, label=text(name))
    return figure
