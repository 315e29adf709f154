"""`spdsl select`."""

from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from spdsl.analysis import subset_plots
from spdsl.analysis.predictors import Predictors, predictors_in
from spdsl.analysis.steps import steps_in
from spdsl.analysis.subset_choice import Selection, Wishes, select_subset, shuffled_folds
from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, ModelError, first_few
from spdsl.cli import progress
from spdsl.cli.arguments import Json, emit
from spdsl.cli.result_files import Folder, FolderPath, PlotFormat, output_rows
from spdsl.cli.sample_files import BY_DEFAULT, Choosing, DataPath, Groups, Preprocess, replicate_groups, say
from spdsl.data import cells
from spdsl.data.marks import Marks
from spdsl.data.source import SampleSource
from spdsl.report.tables import aligned, figure, percent
from spdsl.solve.answer import plain
from spdsl.structures.separable.subset_problem import SubsetProblem

TABLES, PLOTS = ("coefficients.csv", "path.csv", "predictions.csv"), ("path", "fitted")
PATH_COLUMNS = ("nonzeros", "cv_error", "objective", "bound", "status")
MOST_LISTED = 6  # predictors, in a row of the printed path


def select(
    data: DataPath,
    /,
    *,
    target: Annotated[str, Parameter(help="The column to predict: numbers, or two classes.")],
    nonzeros: Annotated[int | None, Parameter(help="The number of predictors; by default, cross-validated.")] = None,
    max_nonzeros: Annotated[int | None, Parameter(help="The most predictors to try; by default 20.")] = None,
    top: Annotated[int, Parameter(help="List this many of the best subsets of the chosen size.")] = 1,
    keep: Annotated[list[str] | None, Parameter(help="A predictor to force in; may be repeated.")] = None,
    categorical: Annotated[
        list[str] | None, Parameter(help="A column of codes to take as a category; may be repeated.")
    ] = None,
    weights: Annotated[str | None, Parameter(help="A column of the samples' weights.")] = None,
    groups: Groups = None,
    cv: Annotated[int, Parameter(help="The number of folds.")] = 5,
    ridge: Annotated[
        float | None, Parameter(help="The price of the standardised coefficients' squares; 0 for none.")
    ] = None,
    preprocess: Preprocess = None,
    reading: Choosing = BY_DEFAULT,
    seed: Annotated[int, Parameter(help="For shuffling the folds.")] = 0,
    time_limit: Annotated[
        float | None,
        Parameter(help="Seconds in which to prove the chosen fit best; by default, a short counted effort."),
    ] = None,
    output: FolderPath = None,
    plot_format: PlotFormat = "png",
    as_json: Json = False,
) -> int:
    """The best few predictors of a number, or of two classes."""
    if nonzeros is not None and max_nonzeros is not None:
        raise ModelError("give --nonzeros or --max-nonzeros, not both")
    wishes = Wishes(nonzeros=nonzeros, most=max_nonzeros, ridge=ridge, time_limit=time_limit, top=top, seed=seed)
    source = reading.open(data, named=True)
    folder = Folder(output, TABLES, PLOTS, plot_format, source.files) if output else None
    marks, replicates = source.marks(target), source.marks(groups) if groups else None
    weighted = source.marks(weights) if weights else None
    kept = source.names(keep or ())
    if unknown := int((~marks.known).sum()):
        source.notes.append(f'{unknown:,} of the {source.size:,} samples have no "{target}", and are left out')
    predictors = predictors_in(source, marks.known, source.names(categorical or ()), kept, steps_in(preprocess))
    measured, classes = _target(marks, predictors.rows)
    problem = SubsetProblem(
        values=predictors.values,
        target=measured,
        weights=_weights(weighted, predictors.rows),
        term_of=predictors.term_of,
        kept=predictors.terms_named(kept),
        logistic=classes is not None,
    )
    if np.ptp(measured[problem.weights > 0]) == 0:
        raise DataError(f'"{target}" has only one value, so there is nothing to predict')
    splits = shuffled_folds(problem, cv, replicate_groups(replicates, predictors.rows), seed)
    say(source.notes)
    with progress.solving():
        found = select_subset(problem, splits, wishes)
    say(late := _remarks(found, wishes, problem))
    summary = _summary(found, predictors, classes) | {"notes": source.notes + late}
    if folder:
        _write(folder, found, summary, predictors, source, problem, target)
    read = source.summary(predictors.samples, len(measured))
    read += f", with the categories {', '.join(predictors.categories)}" * bool(predictors.categories)
    emit(as_json, plain(summary), f"{read}\n\n{_text(summary, found, wishes)}")
    return 0


def _target(marks: Marks, rows: Array) -> tuple[Array, Array | None]:
    """The numbers; or signs, and the two classes."""
    values = marks.values[rows]
    classes, codes = np.unique(values, return_inverse=True)
    if len(classes) <= 2:
        return 2.0 * codes - 1, classes
    if values.dtype.kind == "U":
        hint = "select takes numbers or two classes; for more classes there is spdsl classify"
        raise DataError(f'"{marks.name}" has {len(classes)} values, and {_a_word(values)} is no number', hint=hint)
    return values.astype(float), None


def _a_word(values: Array) -> str:
    return f'"{values[np.isnan(cells.numbers(values.tolist(), cells.PLAIN)).argmax()]}"'


def _weights(marks: Marks | None, rows: Array) -> Array:
    if marks is None:
        return np.ones(len(rows))
    if (values := marks.values[rows]).dtype.kind == "U":
        raise DataError(f'the weight {_a_word(values)} in "{marks.name}" is no number')
    if (bad := ~marks.known[rows] | (values < 0)).any():
        raise DataError(f'sample {rows[bad][0] + 1} needs a weight of 0 or more in "{marks.name}"')
    if not values.any():
        raise DataError(f'the weights in "{marks.name}" are all zero')
    return values.astype(float)


def _remarks(found: Selection, wishes: Wishes, problem: SubsetProblem) -> list[str]:
    chosen, notes = found.chosen, list(found.notes)
    if chosen.cv_error is None or found.empty_error is None:
        notes += [] if notes else ["there are too few samples for that many folds, so nothing is cross-validated"]
    elif chosen.cv_error >= found.empty_error and chosen.count > len(problem.kept):
        notes.append(
            f"on held-out samples the chosen predictors gain nothing: the error without is {found.empty_error:.4g}"
        )
    elif wishes.nonzeros is None and chosen.count == found.path[-1].count < problem.term_count:
        notes.append("the most predictors that were tried did best; --max-nonzeros tries more")
    if chosen.subset.status != "optimal":
        what = "the list is not proven complete" if wishes.top > 1 else "the fit is not proven best"
        notes.append(f"{what}; {'a longer ' * bool(wishes.time_limit)}--time-limit searches on")
    return notes


def _summary(found: Selection, predictors: Predictors, classes: Array | None) -> dict[str, Any]:
    subset, names = found.chosen.subset, predictors.names
    return {
        "loss": "squares" if classes is None else "logistic",
        "classes": classes,
        "samples": len(predictors.rows),
        **found.chosen.to_dict(names),
        "gap": subset.gap,
        "coefficients": predictors.coefficients(subset),
        "intercept": subset.intercept,
        "alternatives": [
            {
                "objective": each.objective,
                "support": [names[at] for at in each.terms],
                "coefficients": predictors.coefficients(each),
                "intercept": each.intercept,
            }
            for each in subset.alternatives
        ],
        "ridge": found.ridge,
        "path": [row.to_dict(names) for row in found.path],
        "ridge_path": [row.to_dict(names) for row in found.ridge_path],
    }


def _write(
    folder: Folder,
    found: Selection,
    summary: dict[str, Any],
    predictors: Predictors,
    source: SampleSource,
    problem: SubsetProblem,
    target: str,
) -> None:
    subset = found.chosen.subset
    fit, sums = predictors.fit(subset, source, target, summary["classes"]), subset(predictors.values)
    assert fit.response is not None
    folder.table("coefficients.csv", [("predictor", "coefficient"), *_coefficients(summary)])
    paths = ((0.0 if found.ridge_path else found.ridge, summary["path"]), (found.ridge, summary["ridge_path"]))
    rows = [[ridge, *map(row.get, PATH_COLUMNS), "; ".join(row["support"])] for ridge, path in paths for row in path]
    folder.table("path.csv", [["ridge", *PATH_COLUMNS, "support"], *rows])
    folder.table(
        "predictions.csv", output_rows(fit, predictors.samples, [(fit.response.outputs(sums), predictors.rows)])
    )
    if found.chosen.cv_error is not None:
        folder.plot("path", subset_plots.errors(found, problem.logistic))
    if not problem.logistic:
        folder.plot("fitted", subset_plots.fitted(problem.target, sums, target))
    folder.close(fit, summary=summary)


def _coefficients(summary: dict[str, Any]) -> list[tuple[str, float]]:
    return [("(intercept)", summary["intercept"]), *summary["coefficients"].items()]


def _path_text(title: str, path: list[dict[str, Any]], chosen: int | None) -> str:
    rows = [
        [
            f"{row['nonzeros']}{' *' * (row['nonzeros'] == chosen)}",
            figure(row["cv_error"], 4),
            *map(row.get, PATH_COLUMNS[2:]),
            first_few(row["support"], MOST_LISTED),
        ]
        for row in path
    ]
    return f"{title}\n{aligned([['nonzeros', 'cv error', *PATH_COLUMNS[2:], 'support'], *rows])}"


def _text(summary: dict[str, Any], found: Selection, wishes: Wishes) -> str:
    count, classes = summary["nonzeros"], summary["classes"]
    kind = (
        "least squares"
        if classes is None
        else f"logistic regression, for the odds of {classes[1]} against {classes[0]}"
    )
    shrunk = f"{kind}, with a ridge of {found.ridge:g}" if found.ridge else kind
    paths = [_path_text(kind, summary["path"], None)] if found.ridge_path else []
    paths.append(_path_text(shrunk, summary["ridge_path"] or summary["path"], count))
    measure = "root mean square" if classes is None else "mean logistic loss"
    rows = [
        ["model", shrunk],
        ["nonzeros", f"{count}{' (by cross-validation)' * (wishes.nonzeros is None)}"],
        ["cv error", f"{figure(summary['cv_error'], 4)} ({measure}; {figure(found.empty_error, 4)} with none chosen)"],
        ["objective", summary["objective"]],
        ["status", summary["status"] + f" (gap {percent(summary['gap'])})" * (summary["status"] != "optimal")],
    ]
    parts = [*paths, aligned(rows), aligned(_coefficients(summary), indent="  ")]
    if others := summary["alternatives"]:
        ranks = [[at, each["objective"], ", ".join(each["support"])] for at, each in enumerate([summary, *others], 1)]
        parts.append(aligned([["rank", "objective", "support"], *ranks]))
    return "\n\n".join(parts)
