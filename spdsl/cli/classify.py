"""`spdsl classify`, and `spdsl apply` for any saved fit."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from spdsl.analysis import pictures
from spdsl.analysis.classifier import Design, cross_validate, fit_classifier
from spdsl.analysis.fits import Fit, load_fit
from spdsl.base.arrays import Array
from spdsl.base.errors import DataError
from spdsl.base.files import check_output, write_text
from spdsl.cli import progress
from spdsl.cli.arguments import Jobs, Json, Scheduler, emit
from spdsl.cli.sample_files import (
    Background,
    DataPath,
    Except,
    Folder,
    Header,
    Mask,
    Preprocess,
    opened,
    output_rows,
    prepare_folder,
    without,
    write_csv,
)
from spdsl.data.table import Table, find_label, label_key
from spdsl.report import figures
from spdsl.report.tables import aligned, csv_rows, percent
from spdsl.solve.answer import plain

MOST_CLASSES = 50


def classify(
    data: Annotated[str, Parameter(help="A table with samples in rows.")],
    /,
    *,
    label: Annotated[str, Parameter(help="The column that holds each sample's class.")],
    linear: Annotated[bool, Parameter(help="A slab between the classes, not an ellipsoid around one.")] = False,
    gamma: Annotated[
        float | None, Parameter(help="The price of a violated margin; by default, cross-validated.")
    ] = None,
    trace: Annotated[float | None, Parameter(help="Hold the trace of P at this value.")] = None,
    eccentricity: Annotated[
        float | None, Parameter(help="The most that P's eigenvalues may differ, as a ratio.")
    ] = None,
    inside: Annotated[str | None, Parameter(help="The class to enclose; by default, the one that fits better.")] = None,
    components: Annotated[int | None, Parameter(help="Classify on this many components' scores.")] = None,
    nonzeros: Annotated[int | None, Parameter(help="For each of those components.")] = None,
    preprocess: Preprocess = None,
    cv: Annotated[int | None, Parameter(help="Also cross-validate, with this many folds.")] = None,
    groups: Annotated[
        str | None, Parameter(help="A column whose equal values mark replicates, kept in one fold.")
    ] = None,
    excluded: Except = None,
    header: Header = None,
    seed: Annotated[int, Parameter(help="For shuffling the folds.")] = 0,
    time_limit: Annotated[float, Parameter(help="In seconds, for each surface.")] = 60.0,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    output: Folder = None,
    as_json: Json = False,
) -> int:
    """A linear or quadratic classifier."""
    table, inputs = opened(data, True if header is None else header)
    if not isinstance(table, Table):
        raise DataError(
            f"{data} is a cube, which has no column of classes",
            hint="learn from a table, then `spdsl apply` to the cube",
        )
    folder = prepare_folder(output, ("fit.json", "classes.csv", "boundary.png"), inputs) if output else None
    labels, members = _classes(table, label), table.column(groups) if groups else None
    samples, left_out = without(table, [label, *filter(None, [groups]), *(excluded or ())])
    values, names = next(samples.chunks())[0], np.unique(labels)
    enclosed = next((names[at].item() for at in find_label(list(map(str, names)), inside)), inside) if inside else None
    design = Design(
        linear,
        gamma,
        trace,
        eccentricity,
        enclosed,
        ",".join(preprocess or ["center"]),
        components,
        nonzeros,
        time_limit,
        seed,
    )
    with progress.solving():
        errors = None if cv is None else cross_validate(values, labels, design, cv, members, jobs, scheduler)
        fitted = fit_classifier(values, labels, design, members)
    summary: dict[str, Any] = {
        "form": "linear" if linear else "quadratic",
        "classes": names,
        "inside": None if linear or len(names) > 2 else names[fitted.surfaces[0].inside],
        "gamma": fitted.gamma,
        "samples": len(values),
        "variables": samples.width,
        "components": None if fitted.features.loadings is None else len(fitted.features.loadings),
        "training_errors": int((fitted.predict(values) != labels).sum()),
    }
    summary = plain(
        summary
        | ({} if errors is None else {"cv_folds": cv, "cv_errors": errors, "cv_accuracy": 1 - errors / len(values)})
    )
    emit(as_json, summary, _text(summary, gamma is None))
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        fit = Fit(samples.columns, fitted.features, fitted, left_out)
        write_text(folder / "fit.json", fit.to_json(summary))
        write_csv(folder / "classes.csv", output_rows(fit, samples, fit.applied(samples)))
        figures.finish(pictures.boundary(fitted, values, labels, samples.columns), folder / "boundary.png")
    return 0


def _classes(table: Table, label: str) -> Array:
    labels = table.column(label)
    if (count := len(np.unique(labels))) > MOST_CLASSES:
        raise DataError(
            f'column "{label}" has {count} different values, too many to be classes',
            hint="add a column that names each sample's class",
        )
    return labels.astype(int) if labels.dtype.kind == "f" and (labels == labels.round()).all() else labels


def _text(summary: dict[str, Any], chosen: bool) -> str:
    def errors(count: int) -> str:
        return f"{count} of {summary['samples']} ({percent(1 - count / summary['samples'])} right)"

    rows = [
        ["form", summary["form"] + ("" if summary["inside"] is None else f", with class {summary['inside']} inside")],
        ["classes", ", ".join(map(str, summary["classes"]))],
        [
            "features",
            f"{summary['components']} components of " * bool(summary["components"])
            + f"{summary['variables']} variables",
        ],
        ["gamma", f"{summary['gamma']:g}" + " (by inner cross-validation)" * chosen],
        ["training errors", errors(summary["training_errors"])],
    ]
    return aligned(
        rows
        + ([[f"{summary['cv_folds']}-fold errors", errors(summary["cv_errors"])]] if "cv_errors" in summary else [])
    )


def apply(
    fit: Annotated[str, Parameter(help="The fit.json that `pca` or `classify` wrote.")],
    data: DataPath,
    /,
    *,
    header: Header = None,
    mask: Mask = None,
    background: Background = None,
    output: Annotated[str | None, Parameter(help="Write the CSV here, not to standard output.")] = None,
    as_json: Json = False,
) -> int:
    """Scores or classes for new data, from a saved fit."""
    loaded = load_fit(Path(fit))
    if header is None and loaded.columns:  # the fit knows its labels, whatever their order and their look
        with suppress(DataError):
            first_row = opened(data, True)[0].columns or ()
            known = set(map(label_key, first_row)) & set(map(label_key, loaded.columns))
            header = True if 2 * len(known) > len(loaded.columns) else None
    table, inputs = opened(data, header, mask, background)
    if output:
        check_output(output, [*inputs, fit, Path(fit, "fit.json")])
    samples = loaded.matched(table)
    if output:
        write_csv(output, output_rows(loaded, samples, loaded.applied(samples)))
    if as_json:
        names, *rows = output_rows(loaded, samples, loaded.applied(samples))
        at = len(names) - len(loaded.outputs)
        found = {"classes": [row[at] for row in rows]} if loaded.classifier else {"scores": [row[at:] for row in rows]}
        emit(True, plain({"samples": [row[0] if at == 1 else row[:at] for row in rows], **found}), "")
    elif not output:
        csv_rows(output_rows(loaded, samples, loaded.applied(samples)), sys.stdout)
    return 0
