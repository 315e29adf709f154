"""`spdsl pca`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from spdsl.analysis import component_plots as plots
from spdsl.analysis.components import Components, find_components
from spdsl.analysis.fits import Fit
from spdsl.analysis.paths import penalty_for, trade_off
from spdsl.analysis.plan import DEFLATIONS, METHODS, Plan
from spdsl.analysis.preparation import Features, given_covariance, moments
from spdsl.analysis.steps import steps_in
from spdsl.base.arrays import Array, Labels
from spdsl.base.clock import Deadline
from spdsl.base.errors import DataError, ModelError, first_few
from spdsl.cli import progress
from spdsl.cli.arguments import Json, Seed, emit
from spdsl.cli.result_files import Folder, FolderPath, PixelValues, PlotFormat, output_rows
from spdsl.cli.sample_files import BY_DEFAULT, Choosing, DataPath, Preprocess, say
from spdsl.data.marks import Marks
from spdsl.data.samples import Samples
from spdsl.report.tables import aligned, figure
from spdsl.solve.answer import plain, support_of
from spdsl.solve.options import USUAL_SECONDS
from spdsl.structures.eigen.covariance import Covariance

TABLES = ("loadings.csv", "scores.csv")
PLOTS = ("scree", "loadings", "scores", "score_images", "sparsity", "variance")
MOST_POINTS = 20_000  # in a score plot
MOST_COLOURS = 40  # more could not be told apart


def pca(
    data: DataPath,
    /,
    *,
    components: Annotated[
        int | None, Parameter(help="How many; by default 2, or one for each number of nonzeros.")
    ] = None,
    nonzeros: Annotated[
        str | None, Parameter(help="For each component: one number, or a list such as 20,10,5.")
    ] = None,
    sparsity: Annotated[float | None, Parameter(help="The same, as the share of loadings that are zero.")] = None,
    penalty: Annotated[float | None, Parameter(help="The variance that each nonzero must earn.")] = None,
    find_penalty: Annotated[
        bool, Parameter(help="Also report a penalty that gives PC1 its number of nonzeros.")
    ] = False,
    method: Annotated[str, Parameter(help=", ".join(METHODS) + ".")] = "auto",
    deflation: Annotated[str, Parameter(help=", ".join(DEFLATIONS) + ".")] = "schur",
    shared: Annotated[bool, Parameter(help="All components use one set of variables.")] = False,
    bands: Annotated[
        int | None, Parameter(help="Keep bands of this many neighbours whole; nonzeros then counts bands.")
    ] = None,
    preprocess: Preprocess = None,
    covariance: Annotated[bool, Parameter(help="The file is a covariance or correlation matrix.")] = False,
    reading: Choosing = BY_DEFAULT,
    time_limit: Annotated[float, Parameter(help="In seconds, for each component.")] = USUAL_SECONDS,
    seed: Seed = 0,
    output: FolderPath = None,
    plot_format: PlotFormat = "png",
    color: Annotated[
        str | None,
        Parameter(name=["--color", "--colour"], help="A column to colour the score plots by; for a cube, an image."),
    ] = None,
    axis: Annotated[str | None, Parameter(help='The spectral axis in the plots, as "Wavelength (nm)".')] = None,
    as_json: Json = False,
) -> int:
    """Sparse principal components of spectra, a table or a cube."""
    source = reading.open(data, square=covariance)
    marks = _colours(source.marks(color)) if color else None
    folder = Folder(output, TABLES, PLOTS, plot_format, source.files) if output else None
    samples = source.samples(places := source.variables())
    if color and marks and marks.values.dtype.kind != "U" and source.has(color) and not reading.included:
        source.notes.append(f'"{color}" colours the plots, so it is no variable (--include makes it both)')
    counts = _counts(nonzeros, sparsity, -(-samples.width // max(1, bands or 1)))
    if components is None:
        components = len(counts) if counts and len(counts) > 1 else min(2, samples.width)
    plan = Plan(
        components=components,
        nonzeros=counts,
        penalty=penalty,
        method=method,
        deflation=deflation,
        shared=shared,
        bands=bands,
        time_limit=time_limit,
        seed=seed,
    )
    try:
        budgets = plan.budgets(samples.width)
        with progress.solving():
            preparation, matrix, count = (given_covariance if covariance else moments)(samples, steps_in(preprocess))
            source.say_pixels_left_out(count)
            source.say_constant(samples, matrix.diagonal == 0)
            found = find_components(matrix, plan)
            source.notes += found.notes
            if found.timed_out:
                source.notes.append(f"time ran out for {', '.join(found.timed_out)}: raise --time-limit")
            summary: dict[str, Any] = _summary(found, samples, count) | {"notes": source.notes}
            if find_penalty:
                summary["penalty_for_nonzeros"] = penalty_for(matrix, int(budgets[0]), plan)
    finally:  # what was left out may explain a fault
        say(source.notes)
    if folder:
        fit = Fit.of(source, places, Features(preparation, found.weights))
        _write_loadings(folder, fit, found, samples, axis)
        _write_trade_off(folder, found, matrix, Deadline.after(time_limit))
        if not covariance:
            _write_scores(folder, fit, found, samples, count, marks)
        listed = [{key: each[key] for key in each if key != "loadings"} for each in summary["components"]]
        folder.close(fit, loadings=found.loadings, summary=summary | {"components": listed})
    emit(as_json, summary, _text(summary, source.summary(samples, count or None), samples.columns))
    return 0


def _colours(marks: Marks) -> Marks:
    if marks.values.dtype.kind == "U" and (count := len(np.unique(marks.values))) > MOST_COLOURS:
        raise DataError(f'"{marks.name}" has {count} different words, too many to tell apart by colour')
    return marks


def _counts(nonzeros: str | None, sparsity: float | None, units: int) -> list[int] | None:
    if sparsity is not None:
        if nonzeros is not None or not 0 <= sparsity < 1:
            raise ModelError("--sparsity is a share from 0 up to 1, and takes the place of --nonzeros")
        return [max(1, round(units * (1 - sparsity)))]
    try:
        return None if nonzeros is None else [int(part) for part in nonzeros.split(",")]
    except ValueError:
        raise ModelError(f"--nonzeros takes whole numbers, not {nonzeros}") from None


def _summary(found: Components, samples: Samples, count: int) -> dict[str, Any]:
    listed = [
        {
            "loadings": each.loadings,
            "variance": each.variance,
            "bound": each.bound,
            "status": each.status,
            "support": support_of(each.loadings, (samples.columns, None)),
        }
        for each in found.found
    ]
    ratios = {
        "reconstructed_variance_ratio": found.reconstructed_ratio,
        "pca_variance_ratio": found.pca_ratio,
        "adjusted_variance_ratio": found.adjusted_ratio,
    }
    return plain({"components": listed, **ratios, "samples": count or None, "variables": samples.width})


def _text(summary: dict[str, Any], read: str, labels: Labels) -> str:
    rows: list[list[Any]] = [["", "nonzeros", "variance", "bound", "status", "reconstructed", "full PCA"]]
    chosen = []
    for at, each in enumerate(summary["components"]):
        shares = [f"{summary[name][at]:.2%}" for name in ("reconstructed_variance_ratio", "pca_variance_ratio")]
        rows.append([f"PC{at + 1}", len(each["support"]), each["variance"], each["bound"], each["status"], *shares])
        chosen.append([f"PC{at + 1}", _runs(np.flatnonzero(each["loadings"]), labels)])
    parts = [f"{read}; the shares of variance are cumulative", aligned(rows), aligned(chosen)]
    if (penalty := summary.get("penalty_for_nonzeros", "")) != "":
        parts.append(
            "no penalty gives PC1 that many nonzeros"
            if penalty is None
            else f"a penalty of {figure(penalty)} gives PC1 that many nonzeros"
        )
    return "\n\n".join(parts)


def _runs(used: Array, labels: Labels) -> str:
    """The chosen variables; where there are many, runs of neighbours are shown by their ends."""
    runs = np.split(used, np.flatnonzero(np.diff(used) > (len(used) > 15)) + 1)
    names = [
        "..".join(labels[at] if labels else str(at + 1) for at in dict.fromkeys((run[0], run[-1]))) for run in runs
    ]
    return first_few(names, 30)


def _write_loadings(folder: Folder, fit: Fit, found: Components, samples: Samples, axis: str | None) -> None:
    names = fit.columns or range(1, samples.width + 1)
    folder.table("loadings.csv", [["variable", *fit.outputs], *zip(names, *found.loadings.tolist(), strict=True)])
    folder.plot("scree", plots.scree(found))
    folder.plot("loadings", plots.loadings(found, samples, axis))


def _write_trade_off(folder: Folder, found: Components, matrix: Covariance, deadline: Deadline) -> None:
    by_penalty, by_count = trade_off(matrix, deadline)
    chosen = int(np.count_nonzero(found.loadings[0])), found.found[0].variance
    folder.plot("sparsity", plots.sparsity_by_penalty(by_penalty, matrix.size))
    folder.plot("variance", plots.variance_by_sparsity(by_count, matrix.size, chosen))


def _write_scores(
    folder: Folder, fit: Fit, found: Components, samples: Samples, count: int, marks: Marks | None
) -> None:
    """Scores stream to their file. Of them and the dense ones, only as many as a picture can show are kept."""
    number, random = len(found.weights), np.random.default_rng(0)
    pixels = PixelValues(samples.image, 2 * number) if samples.image else None
    shown: list[tuple[Array, Array]] = []

    def passing() -> Iterator[tuple[Array, Array]]:
        for values, at in samples.chunks_as_held():
            scores = fit.features.preparation.scores(values, found.weights, found.dense)
            drawn = random.random(len(at)) < MOST_POINTS / count
            shown.append((scores[drawn], at[drawn]))
            if pixels:
                pixels.add(scores, at)
            yield scores[:, :number], at

    folder.table("scores.csv", output_rows(fit, samples, passing()))
    scores, at = (np.concatenate(part) for part in zip(*shown, strict=True))
    marks = marks and replace(marks, values=marks.values[at], known=marks.known[at])
    folder.plot("scores", plots.scores(found, scores[:, :number], scores[:, number:], marks))
    if pixels:
        sparse, dense = np.split(pixels.image, 2, axis=2)
        folder.plot("score_images", plots.score_images_beside_dense(found, sparse, dense, pixels.shape))
