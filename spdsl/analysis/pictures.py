"""The figures of a chemometric study."""

from itertools import combinations
from typing import Any

import numpy as np

from spdsl.analysis.classifier import Classifier
from spdsl.analysis.components import Components
from spdsl.base.arrays import Array, Labels
from spdsl.report.figures import FAINT, MAIN, SECOND, label_axis, new_figure, positions, text

MOST_SHOWN = 6
MOST_POINTS = 20_000


def scree(components: Components) -> Any:
    figure, (axes,) = new_figure()
    numbers = np.arange(1, len(components.found) + 1)
    for ratio, colour, name, shift in (
        (components.pca_ratio, SECOND, "full PCA", -0.18),
        (components.adjusted_ratio, MAIN, "sparse, adjusted", 0.18),
    ):
        axes.bar(
            numbers + shift, 100 * np.diff(ratio, prepend=0), 0.36, color=colour, alpha=0.45, label=f"{name}: each"
        )
        axes.plot(numbers + shift, 100 * ratio, "o-", color=colour, label=f"{name}: cumulative, {100 * ratio[-1]:.1f}%")
    axes.set(xlabel="component", ylabel="variance explained (%)", xticks=numbers, ylim=(0, 103))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def loadings(components: Components, labels: Labels) -> Any:
    """Dense loadings beside sparse ones, over wavelength where the labels are wavelengths."""
    count, size = min(MOST_SHOWN, len(components.found)), components.dense.shape[1]
    figure, panels = new_figure(count, 2, size=(10.0, 1.2 + 1.9 * count), sharex=True, sharey="row")
    at, numeric = positions(labels, size)
    for number in range(count):
        for axes, row, colour in (
            (panels[2 * number], components.dense[number], SECOND),
            (panels[2 * number + 1], components.found[number].loadings, MAIN),
        ):
            axes.axhline(0, color=FAINT, linewidth=0.6)
            if size <= 40:
                axes.bar(at, row, 0.7 * np.abs(np.diff(at, prepend=at[0] - 1))[size > 1 :].min(), color=colour)
            else:
                axes.plot(at, row, color=colour, linewidth=1)
            label_axis(axes, labels, size)
        panels[2 * number].set_ylabel(f"PC{number + 1}")
        panels[2 * number + 1].set_title(
            f"sparse: {np.count_nonzero(components.found[number].loadings)} of {size}", fontsize=10
        )
        panels[2 * number].set_title("dense", fontsize=10)
    for axes in panels[-2:]:
        axes.set_xlabel("wavelength" if numeric else "variable")
    return figure


def scores(values: Array) -> Any:
    values = values[:: max(1, len(values) // MOST_POINTS)]
    pairs = list(combinations(range(min(3, values.shape[1])), 2))
    figure, panels = new_figure(1, max(1, len(pairs)), size=(0.8 + 3.6 * max(1, len(pairs)), 3.6))
    style = (
        {"s": 14, "alpha": 0.8}
        if len(values) < 500
        else {"s": 6, "alpha": 0.5}
        if len(values) < 3000
        else {"s": 2, "alpha": 0.3}
    )
    for axes, (first, second) in zip(panels, pairs, strict=False):
        axes.scatter(values[:, first], values[:, second], color=MAIN, linewidths=0, **style)
        axes.set(xlabel=f"PC{first + 1}", ylabel=f"PC{second + 1}")
    if not pairs:
        panels[0].scatter(np.arange(1, len(values) + 1), values[:, 0], color=MAIN, linewidths=0, **style)
        panels[0].set(xlabel="sample", ylabel="PC1")
    return figure


def score_images(images: Array) -> Any:
    """`images` is lines by samples by components, with NaN for the background."""
    count = min(MOST_SHOWN, images.shape[2])
    figure, panels = new_figure(
        1, count, size=(3.9 * count, float(np.clip(3.0 * images.shape[0] / images.shape[1], 1.5, 7)) + 0.6)
    )
    for number, axes in enumerate(panels):
        low, high = np.nanpercentile(images[:, :, number], [1, 99]) if np.isfinite(images).any() else (0, 1)
        figure.colorbar(axes.imshow(images[:, :, number], vmin=low, vmax=high, interpolation="nearest"), shrink=0.8)
        axes.set(title=f"PC{number + 1}", xticks=[], yticks=[])
    return figure


def sparsity_by_penalty(path: Array, size: int) -> Any:
    figure, (axes,) = new_figure()
    axes.step(path[:, 0], 100 * (1 - path[:, 1] / size), where="post", color=MAIN)
    axes.set(
        xscale="log" if path[0, 0] > 0 else "linear",
        xlabel="penalty for each nonzero",
        ylabel="sparsity of PC1 (% of loadings that are zero)",
        ylim=(-2, 102),
    )
    return figure


def variance_by_sparsity(path: Array, size: int, chosen: tuple[int, float]) -> Any:
    figure, (axes,) = new_figure()
    whole = path[-1, 1] or 1.0
    axes.plot(100 * (1 - path[:, 0] / size), 100 * path[:, 1] / whole, ".-", color=MAIN)
    axes.plot(
        100 * (1 - chosen[0] / size),
        100 * chosen[1] / whole,
        "o",
        color="black",
        fillstyle="none",
        markersize=10,
        label="this fit",
    )
    axes.set(
        xlabel="sparsity of PC1 (% of loadings that are zero)",
        ylabel="variance, as % of the dense PC1's",
        ylim=(0, 104),
    )
    axes.legend(frameon=False, loc="lower left")
    return figure


def boundary(classifier: Classifier, values: Array, labels: Array, columns: Labels) -> Any:
    """The decision regions. With more than two features, on the plane through the mean that shows the classes best."""
    features, preparation = classifier.features(values), classifier.features.preparation
    plain = features.shape[1] <= 2 and classifier.features.loadings is None and not preparation.snv
    plane = np.eye(2, features.shape[1]) if features.shape[1] <= 2 else _telling_plane(classifier, features)
    points = features @ plane.T
    if features.shape[1] == 1:
        points[:, 1] = np.linspace(-1, 1, len(points))
    low, high = points.min(axis=0), points.max(axis=0)
    grid = np.stack(
        np.meshgrid(*np.linspace(low - 0.1 * (high - low) - 1e-9, high + 0.1 * (high - low) + 1e-9, 300).T), axis=-1
    )
    decided = classifier.decide(grid.reshape(-1, 2) @ plane).reshape(300, 300, -1)
    if plain and features.shape[1] == 2:
        points, grid = (part * preparation.scale + preparation.mean for part in (points, grid))
    figure, (axes,) = new_figure(size=(7.4, 5.0))
    wrong = classifier.predict(values) != labels
    for number, name in enumerate(classifier.classes):
        lead = decided[:, :, number] - np.delete(decided, number, axis=2).max(axis=2)
        if lead.max() > 0:
            axes.contourf(grid[..., 0], grid[..., 1], lead, [0, np.inf], colors=[f"C{number}"], alpha=0.12)
        axes.scatter(
            *points[labels == name].T,
            s=16,
            color=f"C{number}",
            marker="o^sDv"[number % 5],
            linewidths=0,
            label=f"class {text(name)}",
        )
    if len(classifier.classes) == 2:
        axes.contour(
            grid[..., 0],
            grid[..., 1],
            decided[:, :, 0],
            [-1, 0, 1],
            colors="black",
            linestyles=["--", "-", "--"],
            linewidths=[0.6, 1.2, 0.6],
        )
    axes.scatter(
        *points[wrong].T,
        s=70,
        facecolors="none",
        edgecolors="black",
        linewidths=0.8,
        label=f"misclassified ({wrong.sum()})",
    )
    names = [*(columns or ["feature 1", "feature 2"]), "sample"] if plain else ["first direction", "second direction"]
    axes.set(xlabel=text(names[0]), ylabel=text(names[1]))
    if features.shape[1] > 2:
        axes.set_title(
            f"A plane through {features.shape[1]} features: samples are projected on it, and the regions are its slice",
            fontsize=9,
        )
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _telling_plane(classifier: Classifier, features: Array) -> Array:
    """The directions in which the surfaces change most over the samples, and then the widest that is left."""
    slopes = np.vstack([2 * features @ each.P + each.q for each in classifier.surfaces])
    spread = features.T @ features
    tell = slopes.T @ slopes
    return np.linalg.eigh(tell / (tell.trace() or 1.0) + 1e-4 * spread / (spread.trace() or 1.0))[1][:, :-3:-1].T
