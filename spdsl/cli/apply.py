"""`spdsl apply`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from spdsl.analysis import class_plots, component_plots, subset_plots
from spdsl.analysis.classifier import confusion
from spdsl.analysis.fit_files import read_fit
from spdsl.analysis.fits import Fit
from spdsl.base.arrays import Array
from spdsl.base.errors import DataError
from spdsl.base.files import check_output
from spdsl.cli.arguments import Json, emit, warn
from spdsl.cli.classify import MOST_CLASSES, confusion_text, errors_text
from spdsl.cli.result_files import PixelValues, output_rows, save_plot, write_csv
from spdsl.cli.sample_files import BY_DEFAULT, DataPath, Reading, say
from spdsl.data.marks import Marks
from spdsl.data.source import SampleSource
from spdsl.data.table import label_key
from spdsl.report.figures import PICTURES
from spdsl.report.tables import csv_rows, figure
from spdsl.solve.answer import plain

PLURALS = {"class": "classes", "probability": "probabilities", "prediction": "predictions"}
NOT_CSV = (
    ".xlsx",
    ".xls",
    ".json",
    ".npy",
    ".npz",
    ".mat",
    ".hdr",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".eps",
    ".parquet",
)


def apply(
    fit: Annotated[str, Parameter(help="The fit.json that `pca`, `classify` or `select` wrote.")],
    data: DataPath,
    /,
    *,
    reading: Reading = BY_DEFAULT,
    label: Annotated[
        str | None, Parameter(help="The truth, as a column or an image; by default, the fit's own column.")
    ] = None,
    output: Annotated[
        str | None, Parameter(help="Write the CSV here; or for a cube, draw a .png, .svg or .pdf.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Scores, classes or predictions for new data, from a saved fit."""
    loaded = read_fit(Path(fit))
    if label and not (loaded.classifier or loaded.response):
        raise DataError(f"{fit} holds components, which have no classes to compare with --label")
    source = _opened(loaded, data, reading)
    loaded = loaded.for_columns_of(source)
    label = label or (loaded.label if loaded.label and source.has(loaded.label) else None)
    truth = source.marks(label) if label else None
    samples = source.samples(loaded.places_in(source), to_fit=False)
    is_picture = bool(output) and _is_picture(str(output), samples.image is not None, [*source.files, fit])
    pixels = PixelValues(samples.image, len(loaded.outputs)) if samples.image and is_picture else None
    kept: list[tuple[Array, Array]] = []
    sizes: list[int] = []

    def passing() -> Iterator[tuple[Array, Array]]:
        """A cube may exceed memory, so its results are kept only if they are needed again."""
        for values, at in loaded.applied(samples, source):
            sizes.append(len(at))
            if as_json or truth:
                kept.append((values, at))
            if pixels:
                pixels.add(values, at)
            yield values, at

    if output and not is_picture:
        write_csv(output, output_rows(loaded, samples, passing()))
    elif output or as_json:
        for _ in passing():
            pass
    else:
        csv_rows(output_rows(loaded, samples, passing()), sys.stdout)
    if pixels and output:
        save_plot(_picture(loaded, pixels), output)
    source.say_pixels_left_out(sum(sizes))
    compare = _residuals if loaded.classes is None else _compared
    checked = compare(loaded, truth, kept, source) if truth else {}
    warn(f"read {source.summary(samples, sum(sizes))}")
    say(source.notes)
    if as_json:
        names, *rows = output_rows(loaded, samples, kept)
        at = len(names) - len(loaded.outputs)
        found = {PLURALS[name]: [row[at + i] for row in rows] for i, name in enumerate(names[at:]) if name in PLURALS}
        found = found or {"scores": [row[at:] for row in rows]}
        places = [row[0] if at == 1 else row[:at] for row in rows]
        emit(True, plain({"samples": places, **found, **checked, "notes": source.notes}), "")
    elif checked:
        text = _checked_text(checked)
        emit(False, None, text) if output else warn(text)  # standard output may hold the CSV
    return 0


def _checked_text(checked: dict[str, Any]) -> str:
    if "rmse" in checked:
        return ", ".join(f"{name} {figure(value, 4)}" for name, value in checked.items())
    counts = checked["confusion_matrix"]
    text = f"accuracy {checked['accuracy']:.1%}; errors: {errors_text(checked['errors'], counts.sum(), False)}"
    return f"{text}\n\n{confusion_text(counts, checked['confusion_classes'])}"


def _opened(fit: Fit, path: str, reading: Reading) -> SampleSource:
    """The fit knows its labels, whatever their order and their look, so it can tell whether there is a header."""
    if reading.header is None and fit.columns:
        with suppress(DataError):
            source = reading.open(path, named=True, calibrated=fit.calibrated)
            needed = set(map(label_key, fit.for_columns_of(source).columns or ()))
            if not needed or 2 * len(set(map(label_key, source.columns or ())) & needed) > len(needed):
                return source
    return reading.open(path, calibrated=fit.calibrated)


def _is_picture(output: str, is_cube: bool, inputs: list[str]) -> bool:
    ending = check_output(output, [*inputs, Path(inputs[-1], "fit.json")]).suffix.lower()
    if ending in NOT_CSV or (ending in PICTURES and not is_cube):
        hint = "end the name in .csv; for a cube, .png, .svg or .pdf draws a picture"
        raise DataError(f"cannot write these results as a {ending} file", hint=hint)
    return ending in PICTURES


def _picture(fit: Fit, pixels: PixelValues) -> Any:
    if fit.classes is not None:
        return class_plots.class_map(pixels.image[:, :, 0], pixels.shape, fit.classes)
    if fit.response:
        return subset_plots.prediction_map(pixels.image[:, :, 0], pixels.shape, fit.label or "prediction")
    return component_plots.score_images({"Sparse": pixels.image}, pixels.shape)


def _residuals(fit: Fit, truth: Marks, found: list[tuple[Array, Array]], source: SampleSource) -> dict[str, Any]:
    """Against the measured values, where they are known."""
    if not any(truth.known[at].any() for _, at in found):
        return {}
    if truth.values.dtype.kind not in "if":
        source.notes.append(f'"{truth.name}" holds text, so no error is given')
        return {}
    predicted, at = (np.concatenate(part) for part in zip(*found, strict=True))
    measured = truth.values[at][known := truth.known[at]]
    residuals = predicted[known, 0] - measured
    mean_square = float(np.mean(residuals**2))
    r2 = float(1 - mean_square / measured.var()) if np.ptp(measured) else None
    return {"rmse": mean_square**0.5, "bias": float(residuals.mean()), "r2": r2}


def _compared(fit: Fit, truth: Marks, found: list[tuple[Array, Array]], source: SampleSource) -> dict[str, Any]:
    """With the true classes, where they are known. One that the fit never saw gets a row, and counts as an error."""
    assert fit.classes is not None
    if not any(truth.known[at].any() for _, at in found):
        return {}
    predicted, at = (np.concatenate(part) for part in zip(*found, strict=True))
    names, codes = np.unique(truth.values[at][known := truth.known[at]], return_inverse=True)
    classes = fit.classes.tolist()
    places = {key(str(name)): code for key in (label_key, str) for code, name in enumerate(classes)}
    own = [places.get(str(name), places.get(label_key(str(name)))) for name in names.tolist()]
    unseen = [name for name, code in zip(names.tolist(), own, strict=True) if code is None]
    if len(unseen) == len(names) or len(unseen) > MOST_CLASSES:
        source.notes.append(f'"{truth.name}" does not hold the fit\'s classes, so no accuracy is given')
        return {}
    if not known.all():
        source.notes.append(f"{(~known).sum():,} samples have no class, and do not count in the accuracy")
    classes += unseen
    own = [classes.index(name) if code is None else code for name, code in zip(names.tolist(), own, strict=True)]
    counts = confusion(np.array(own)[codes], predicted[known, 0].astype(int), len(classes))
    errors = int(counts.sum() - counts.trace())
    return {
        "accuracy": 1 - errors / len(codes),
        "errors": errors,
        "confusion_matrix": counts,
        "confusion_classes": classes,
    }
