"""The figures of a study of sparse components, each beside its dense counterpart."""

from itertools import combinations
from typing import Any

import numpy as np

from spdsl.analysis.components import Components
from spdsl.base.arrays import Array
from spdsl.data.marks import Marks
from spdsl.data.samples import Samples
from spdsl.report import figures
from spdsl.report.figures import FAINT, MAIN, SECOND, new_figure, text

MOST_SHOWN = 6  # components
MOST_BARS = 40  # variables; more loadings read better as a line
MOST_CATEGORIES = 12  # a column with more numbers than this is coloured on a scale
SPARSITY = "Sparsity of PC1 (% of loadings that are zero)"


def scree(components: Components) -> Any:
    figure, (axes,) = new_figure()
    numbers = np.arange(1, len(components.found) + 1)
    for ratio, colour, name, shift in (
        (components.pca_ratio, SECOND, "Dense", -0.18),
        (components.reconstructed_ratio, MAIN, "Sparse", 0.18),
    ):
        each = 100 * np.diff(ratio, prepend=0)
        bars = axes.bar(numbers + shift, each, 0.36, color=colour, alpha=0.45, label=f"{name}: each")
        if len(numbers) <= MOST_SHOWN:
            axes.bar_label(bars, ["", *map(_share, each[1:] / 100)], fontsize=8, padding=2)
        axes.plot(numbers + shift, 100 * ratio, "o-", color=colour, label=f"{name}: cumulative, {ratio[-1]:.2%}")
    axes.set(xlabel="Component", ylabel="Variance reconstructed (%)", xticks=numbers[:: 1 + len(numbers) // 25])
    axes.set_ylim(0, 103)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _share(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 else f"{share:.2%}" if share >= 5e-5 else "<0.01%"


def _names(components: Components) -> dict[str, list[str]]:
    """Each component with its share of the variance, dense and sparse."""
    ratios = {"Dense": components.pca_ratio, "Sparse": components.reconstructed_ratio}
    return {
        kind: [f"PC{at + 1} ({_share(share)})" for at, share in enumerate(np.diff(ratio, prepend=0))]
        for kind, ratio in ratios.items()
    }


def loadings(components: Components, samples: Samples, title: str | None = None) -> Any:
    """Over the spectral axis, in the file's direction, if there is one. `title` names it."""
    count, size, axis = min(MOST_SHOWN, len(components.found)), samples.width, samples.axis
    figure, panels = new_figure(count, 2, size=(10.0, 1.2 + 1.9 * count), sharex=True, sharey="row")
    at = axis.values if axis else np.arange(1.0, size + 1)
    order, names = np.argsort(at, kind="stable"), _names(components)
    runs = np.split(np.arange(size), samples.breaks) if axis and len(samples.breaks) < size / 4 else [order]
    for number, sparse in enumerate(components.loadings[:count]):
        for axes, row, colour, heading in (
            (panels[2 * number], components.dense[number], SECOND, f"Dense {names['Dense'][number]}"),
            (panels[2 * number + 1], sparse, MAIN, f"Sparse {names['Sparse'][number]}"),
        ):
            axes.axhline(0, color=FAINT, linewidth=0.6)
            if size <= MOST_BARS:
                axes.bar(at, row, 0.7 * np.diff(np.unique(at)).min(initial=np.ptp(at) or 1.0), color=colour)
            elif axis:
                for run in runs:  # no line is drawn across wavelengths that were left out
                    axes.plot(at[run], row[run], color=colour, linewidth=1)
            else:
                axes.vlines(at[row != 0], 0, row[row != 0], color=colour, linewidth=0.8)
            if not axis:
                figures.label_axis(axes, samples.columns, size)
            axes.set_title(heading + f": {np.count_nonzero(row)} of {size} variables" * (row is sparse), fontsize=10)
        panels[2 * number].set_ylabel("Loading")
    usual = "Variable" if not axis or axis.is_count else axis.title or "Wavelength or wavenumber"
    for axes in panels[-2:]:
        axes.set_xlabel(text(title or usual))
    if at[0] > at[-1]:
        panels[0].invert_xaxis()
    return figure


def scores(components: Components, sparse: Array, dense: Array, marks: Marks | None = None) -> Any:
    """Pairs of the first three components, the sparse above the dense; coloured by `marks`, one for each row."""
    pairs = list(combinations(range(min(3, sparse.shape[1])), 2)) or [(-1, 0)]
    figure, panels = new_figure(2, len(pairs), size=(0.6 + 3.4 * len(pairs) + 1.4 * bool(marks), 6.4))
    names, numbers = _names(components), np.arange(1, len(sparse) + 1)
    for row, (kind, values, colour) in enumerate((("Sparse", sparse, MAIN), ("Dense", dense, SECOND))):
        for axes, (first, second) in zip(panels[row * len(pairs) :], pairs, strict=False):
            across, name = (numbers, "Sample") if first < 0 else (values[:, first], f"{kind} {names[kind][first]}")
            scale = _points(axes, across, values[:, second], marks, colour)
            axes.set(xlabel=name, ylabel=f"{kind} {names[kind][second]}")
            axes.locator_params(nbins=5)
    if marks and scale is not None:
        figure.colorbar(scale, ax=panels, label=text(marks.name), shrink=0.6)
    handles, labels = panels[0].get_legend_handles_labels()
    if marks and handles:
        figures.side_legend(figure, handles, labels, title=None if scale is not None else text(marks.name))
    return figure


def _points(axes: Any, x: Array, y: Array, marks: Marks | None, colour: str) -> Any:
    """What a colour bar is to show, if the marks are a quantity."""
    style = figures.point_style(len(x))
    if marks is None:
        axes.scatter(x, y, color=colour, **style)
        return None
    known = marks.known
    if not known.all():
        axes.scatter(x[~known], y[~known], color="#cccccc", label="no value", **style)
    kinds = np.unique(marks.values[known])
    if len(kinds) > MOST_CATEGORIES and kinds.dtype.kind != "U":
        return axes.scatter(x[known], y[known], c=marks.values[known], cmap="viridis", **style | {"alpha": 1})
    for kind, look in zip(kinds, figures.class_looks(kinds), strict=True):
        members = known & (marks.values == kind)
        axes.scatter(x[members], y[members], label=figures.legend_text(kind), **look, **style)
    return None


def score_images(images: dict[str, Array], shape: tuple[int, int], names: dict[str, list[str]] | None = None) -> Any:
    """A column for each kind of score. An image is lines x samples x components, with NaN where a pixel is left out."""
    from matplotlib import colormaps

    count = min(MOST_SHOWN, next(iter(images.values())).shape[2])
    width, height = figures.image_size(shape, 3.4)
    figure, panels = new_figure(count, len(images), size=((width + 1.5) * len(images), (height + 0.7) * count))
    colours = colormaps["RdBu_r"].with_extremes(bad=figures.NO_PIXEL)
    for at, axes in enumerate(panels):
        number, kind = at // len(images), list(images)[at % len(images)]
        image = images[kind][:, :, number]
        reach = float(np.nanpercentile(np.abs(image), 99)) if np.isfinite(image).any() else 0.0
        drawn = figures.show_image(axes, image, shape, cmap=colours, vmin=-(reach or 1), vmax=reach or 1)
        figure.colorbar(drawn, label="Score", extend="both", shrink=0.9)
        axes.set_title(f"{kind} {names[kind][number] if names else f'PC{number + 1}'}", fontsize=10)
    return figure


def score_images_beside_dense(components: Components, sparse: Array, dense: Array, shape: tuple[int, int]) -> Any:
    return score_images({"Dense": dense, "Sparse": sparse}, shape, _names(components))


def sparsity_by_penalty(path: Array, size: int) -> Any:
    figure, (axes,) = new_figure()
    axes.step(path[:, 0], 100 * (1 - path[:, 1] / size), where="post", color=MAIN)
    axes.set(xscale="log" if path[0, 0] > 0 else "linear", xlabel="Penalty for each nonzero", ylabel=SPARSITY)
    axes.set_ylim(-2, 102)
    return figure


def variance_by_sparsity(path: Array, size: int, chosen: tuple[int, float]) -> Any:
    figure, (axes,) = new_figure()
    whole = path[-1, 1] or 1.0
    axes.plot(100 * (1 - path[:, 0] / size), 100 * path[:, 1] / whole, ".-", color=MAIN)
    place = 100 * (1 - chosen[0] / size), 100 * chosen[1] / whole
    axes.plot(*place, "o", color="black", fillstyle="none", markersize=10, label="This fit")
    axes.set(xlabel=SPARSITY, ylabel="Variance of PC1's scores (% of the dense PC1's)", ylim=(0, 104))
    axes.legend(frameon=False, loc="lower left")
    return figure
