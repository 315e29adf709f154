"""The figures of a classifier. In each, a sample lies on the side on which the classifier puts it."""

from typing import Any

import numpy as np

from spdsl.analysis.classifier import Classifier
from spdsl.base.arrays import Array, Labels
from spdsl.report import figures
from spdsl.report.figures import FAINT, class_looks, legend_text, new_figure, text

GRID_POINTS = 400  # along each side
MOST_ANNOTATED = 20  # classes, in a confusion matrix


def boundary(classifier: Classifier, values: Array, labels: Array, columns: Labels) -> Any:
    """The decision regions, for two features. No plane through more shows them truly, so then the margins."""
    features = classifier.features(values)
    decided = classifier.decide(features)
    wrong = classifier.classes[decided.argmax(axis=1)] != labels
    figure, (axes,) = new_figure(size=(7.6, max(4.8, 0.3 * len(classifier.classes))))
    if features.shape[1] == 2:
        points = _regions(axes, classifier, features, columns)
    else:
        points = _margins(axes, classifier, decided, labels)
    style = figures.point_style(len(points))
    for name, look in zip(classifier.classes, class_looks(classifier.classes), strict=True):
        axes.scatter(*points[labels == name].T, label=f"Class {text(name)}", **look, **style)
    ring = {"s": 4 * style["s"], "facecolors": "none", "edgecolors": "black", "linewidths": 0.7}
    axes.scatter(*points[wrong].T, label=f"Misclassified ({wrong.sum():,})", rasterized=style["rasterized"], **ring)
    figures.side_legend(figure, *axes.get_legend_handles_labels())
    return figure


def _regions(axes: Any, classifier: Classifier, features: Array, columns: Labels) -> Array:
    """Draws them, and gives the samples' places: in the variables' own units, where the features are those."""
    low, high = features.min(axis=0), features.max(axis=0)
    room = 0.1 * (high - low) + 1e-9
    grid = np.stack(np.meshgrid(*np.linspace(low - room, high + room, GRID_POINTS).T), axis=-1)
    decided = classifier.decide(grid.reshape(-1, 2)).reshape(GRID_POINTS, GRID_POINTS, -1)
    preparation, names = classifier.features.preparation, ("Feature 1", "Feature 2")
    if classifier.features.weights is None and not preparation.treatments:
        features, grid = (part * preparation.scale + preparation.mean for part in (features, grid))
        names = (columns[0], columns[1]) if columns else ("Variable 1", "Variable 2")
    for number, look in enumerate(class_looks(classifier.classes)):
        lead = decided[:, :, number] - np.delete(decided, number, axis=2).max(axis=2)
        if lead.max() > 0:
            axes.contourf(grid[..., 0], grid[..., 1], lead, [0, np.inf], colors=[look["color"]], alpha=0.13)
    for levels, name, line in _LINES if len(classifier.classes) == 2 else ():
        if levels := [level for level in levels if decided[:, :, 0].min() < level < decided[:, :, 0].max()]:
            look = {"linestyles": line["linestyle"], "linewidths": line["linewidth"]}
            axes.contour(grid[..., 0], grid[..., 1], decided[:, :, 0], levels, colors="black", **look)
            axes.plot([], [], color="black", label=name, **line)
    axes.set(xlabel=text(names[0]), ylabel=text(names[1]))
    return features


_LINES: tuple[tuple[list[int], str, dict[str, Any]], ...] = (
    ([0], "Boundary", {"linestyle": "-", "linewidth": 1.2}),
    ([-1, 1], "Margin", {"linestyle": "--", "linewidth": 0.6}),
)


def _margins(axes: Any, classifier: Classifier, decided: Array, labels: Array) -> Array:
    """A row for each true class, along which is how clearly each sample is classified; and the samples' places."""
    count = len(classifier.classes)
    own = labels[:, None] == classifier.classes
    if count == 2:
        across = decided[:, 1]
        axes.set_xlabel(f"Decision value (positive for class {text(classifier.classes[1])})")
    else:
        across = (decided * own).sum(axis=1) - np.where(own, -np.inf, decided).max(axis=1)
        axes.set_xlabel("Lead of the true class over the best other (below 0: misclassified)")
    for levels, name, line in _LINES[: 1 + (count == 2)]:
        for level in levels:
            axes.axvline(level, color="black", label=name if level == levels[0] else None, **line)
    axes.set_yticks(range(count), list(map(text, classifier.classes)))
    axes.set(ylabel="True class", ylim=(count - 0.5, -0.5))
    return np.column_stack([across, own.argmax(axis=1) + np.random.default_rng(0).uniform(-0.3, 0.3, len(labels))])


def confusion(counts: Array, classes: Array, title: str) -> Any:
    side = 2.6 + 0.45 * min(len(classes), MOST_ANNOTATED)
    figure, (axes,) = new_figure(size=(side + 0.3, side))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= MOST_ANNOTATED else ():
        colour = "white" if shares[row, column] > 0.6 else "black" if count else FAINT
        axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=9)
    names = list(map(text, classes))
    slant = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 4 else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.set_title(f"{title}: {counts.trace() / counts.sum():.1%} right", fontsize=10)
    axes.spines[:].set_visible(True)
    return figure


def class_map(image: Array, shape: tuple[int, int], classes: Array) -> Any:
    """`image` holds class codes, and NaN where a pixel is left out."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    width, height = figures.image_size(shape, 5.0)
    figure, (axes,) = new_figure(size=(width + 2.6, height + 0.8))
    colours = [look["color"] for look in class_looks(classes)]
    scale = ListedColormap(colours).with_extremes(bad=figures.NO_PIXEL)
    figures.show_image(axes, image, shape, cmap=scale, vmin=-0.5, vmax=len(classes) - 0.5)
    shown = [*zip(colours, map(legend_text, classes), strict=True), (figures.NO_PIXEL, "Left out")]
    shown = shown if np.isnan(image).any() else shown[:-1]
    figures.side_legend(figure, [Patch(color=colour) for colour, _ in shown], [name for _, name in shown], "Class")
    return figure
