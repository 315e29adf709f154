"""`spdsl classify`."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from spdsl.analysis import class_plots
from spdsl.analysis.classifier import Classifier, confusion, cross_validate, fit_classifier
from spdsl.analysis.design import Design
from spdsl.analysis.fits import Fit
from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, ModelError
from spdsl.base.limits import require_memory
from spdsl.cli import progress
from spdsl.cli.arguments import Jobs, Json, Scheduler, emit
from spdsl.cli.result_files import Folder, FolderPath, PixelValues, PlotFormat, output_rows
from spdsl.cli.sample_files import BY_DEFAULT, Choosing, DataPath, Groups, Preprocess, replicate_groups, say
from spdsl.data.marks import Marks
from spdsl.data.source import SampleSource
from spdsl.data.table import find_label
from spdsl.report.tables import aligned, percent
from spdsl.solve.answer import plain
from spdsl.solve.options import USUAL_SECONDS

MOST_CLASSES = 50  # a column with more values is unlikely to hold classes
COPIES_HELD = 6  # of the labelled samples, at the peak of a fit
PLOTS = ("boundary", "confusion", "class_map")


def classify(
    data: DataPath,
    /,
    *,
    label: Annotated[
        str, Parameter(help="The column that holds each sample's class; for a cube, an image with 0 for no class.")
    ],
    linear: Annotated[
        bool, Parameter(help="A slab between the classes. By default the form is cross-validated.")
    ] = False,
    quadratic: Annotated[bool, Parameter(help="An ellipsoid around one class.")] = False,
    gamma: Annotated[
        float | None, Parameter(help="The price of a violated margin; by default, cross-validated.")
    ] = None,
    trace: Annotated[float | None, Parameter(help="Hold the trace of P at this value.")] = None,
    eccentricity: Annotated[
        float | None, Parameter(help="The most that P's eigenvalues may differ, as a ratio.")
    ] = None,
    inside: Annotated[str | None, Parameter(help="The class to enclose; by default, the one that fits better.")] = None,
    components: Annotated[
        int | None,
        Parameter(help="Classify on this many components, or 0 for the variables; by default, cross-validated."),
    ] = None,
    nonzeros: Annotated[int | None, Parameter(help="For each of those components.")] = None,
    preprocess: Preprocess = None,
    cv: Annotated[int | None, Parameter(help="Also cross-validate, with this many folds.")] = None,
    groups: Groups = None,
    reading: Choosing = BY_DEFAULT,
    seed: Annotated[int, Parameter(help="For shuffling the folds.")] = 0,
    time_limit: Annotated[float, Parameter(help="In seconds, for each fit.")] = USUAL_SECONDS,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    output: FolderPath = None,
    plot_format: PlotFormat = "png",
    as_json: Json = False,
) -> int:
    """A linear or quadratic classifier."""
    if linear and quadratic:
        raise ModelError("give --linear or --quadratic, not both", hint="with neither, cross-validation chooses")
    source = reading.open(data, named=True)
    marks, replicates = _classes(source, label), source.marks(groups) if groups else None
    folder = Folder(output, ["classes.csv"], PLOTS, plot_format, source.files) if output else None
    places = source.variables()
    require_memory(8.0 * COPIES_HELD * marks.known.sum() * len(places), "classifying", hint="label fewer samples")
    samples = source.samples(places, marks.known)
    values, at = samples.gathered()
    source.say_pixels_left_out(len(at), marks.known)
    source.say_constant(samples, np.ptp(values, axis=0) == 0 if len(at) else np.zeros(samples.width, dtype=bool))
    labels, members = marks.values[at], replicate_groups(replicates, at)
    names = np.unique(labels)
    enclosed = next((names[at].item() for at in find_label(list(map(str, names)), inside)), inside) if inside else None
    design = Design(
        linear=linear if linear or quadratic else None,
        gamma=gamma,
        trace=trace,
        eccentricity=eccentricity,
        inside=enclosed,
        preprocess=",".join(preprocess) if preprocess else None,
        breaks=samples.breaks,
        components=components,
        nonzeros=nonzeros,
        time_limit=time_limit,
        seed=seed,
    )
    say(source.notes)
    held_out, shortfalls = None, set[str]()
    with progress.solving():
        if cv is not None:
            held_out, shortfalls = cross_validate(values, labels, design, cv, members, jobs, scheduler)
        fitted = fit_classifier(values, labels, design, members)
    late = [f"{each}: raise --time-limit" for each in sorted(shortfalls | {fitted.shortfall or ""}) if each]
    say(late)
    summary: dict[str, Any] = _summary(fitted, values, labels, held_out, cv) | {"notes": source.notes + late}
    if folder:
        fit = Fit.of(source, places, fitted.features, fitted, None if samples.image else label)
        folder.table("classes.csv", output_rows(fit, samples, [(fitted.codes(values)[:, None], at)]))
        folder.plot("boundary", class_plots.boundary(fitted, values, labels, samples.columns))
        folder.plot("confusion", class_plots.confusion(summary["confusion_matrix"], names, _tested_on(summary)))
        if samples.image:
            pixels = PixelValues(samples.image, 1)
            for codes, pixel in fit.applied(source.samples(places), source):
                pixels.add(codes, pixel)
            folder.plot("class_map", class_plots.class_map(pixels.image[:, :, 0], samples.image, names))
        folder.close(fit, summary=summary)
    emit(as_json, plain(summary), f"{source.summary(samples, len(values))}\n\n{_text(summary, design, fitted)}")
    return 0


def _classes(source: SampleSource, label: str) -> Marks:
    marks = source.marks(label)
    if not 0 < (count := len(np.unique(marks.values[marks.known]))) <= MOST_CLASSES:
        raise DataError(
            f'"{label}" has {count} different values, too {"many" if count else "few"} to be classes',
            hint="give a column, or for a cube an image, that names each sample's class",
        )
    if unknown := int((~marks.known).sum()):
        source.notes.append(f'{unknown:,} of the {source.size:,} samples have no class in "{label}", and are left out')
    return marks


def _summary(
    fitted: Classifier, values: Array, labels: Array, held_out: Array | None, cv: int | None
) -> dict[str, Any]:
    names, trained = fitted.classes, fitted.predict(values)
    summary = {
        "form": "linear" if fitted.is_linear else "quadratic",
        "classes": names,
        "inside": None if fitted.is_linear or len(names) > 2 else names[fitted.surfaces[0].inside],
        "gamma": fitted.gamma,
        "samples": len(values),
        "variables": values.shape[1],
        "components": fitted.components,
        "training_errors": int((trained != labels).sum()),
    }
    if held_out is not None:
        errors = int((held_out != labels).sum())
        summary |= {"cv_folds": cv, "cv_errors": errors, "cv_accuracy": 1 - errors / len(values)}
    truth, predicted = (np.searchsorted(names, each) for each in (labels, trained if held_out is None else held_out))
    return summary | {"confusion_matrix": confusion(truth, predicted, len(names))}


def _tested_on(summary: dict[str, Any]) -> str:
    return f"Held out in {summary['cv_folds']} folds" if "cv_folds" in summary else "Training samples"


def errors_text(count: int, total: int, with_share: bool = True) -> str:
    return f"{count} of {total}" + f" ({percent(1 - count / total)} right)" * with_share


def confusion_text(counts: Array, classes: Sequence[Any]) -> str:
    rows = [[name, *row] for name, row in zip(classes, counts.tolist(), strict=True)]
    return aligned([["true \\ predicted", *classes], *rows])


def _text(summary: dict[str, Any], design: Design, fitted: Classifier) -> str:
    form = summary["form"] + ("" if summary["inside"] is None else f", with class {summary['inside']} inside")
    features = f"{summary['components']} components of " * bool(summary["components"])
    candidates = design.candidates(summary["samples"], summary["variables"])

    def chosen(options: set[Any]) -> str:
        return " (by inner cross-validation)" * (fitted.is_tested and len(options) > 1)

    rows = [
        ["form", form + chosen({each.form for each in candidates})],
        ["classes", ", ".join(map(str, summary["classes"]))],
        ["features", f"{features}{summary['variables']} variables" + chosen({each.count for each in candidates})],
        ["gamma", f"{summary['gamma']:g}" + chosen(set(candidates[0].gammas))],
        ["training errors", errors_text(summary["training_errors"], summary["samples"])],
    ]
    if "cv_errors" in summary:
        rows.append([f"{summary['cv_folds']}-fold errors", errors_text(summary["cv_errors"], summary["samples"])])
    matrix = confusion_text(summary["confusion_matrix"], summary["classes"].tolist())
    return f"{aligned(rows)}\n\nconfusion matrix ({_tested_on(summary).lower()})\n{matrix}"
