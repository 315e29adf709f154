"""`spdsl pca`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from spdsl.analysis import pictures
from spdsl.analysis.classifier import Features
from spdsl.analysis.components import Components, find_components
from spdsl.analysis.fits import Fit
from spdsl.analysis.paths import penalty_for, trade_off
from spdsl.analysis.plan import DEFLATIONS, METHODS, Plan
from spdsl.analysis.preparation import given_covariance, moments, steps_in
from spdsl.base.arrays import Array, Labels
from spdsl.base.errors import ModelError
from spdsl.base.files import write_text
from spdsl.cli import progress
from spdsl.cli.arguments import Json, Seed, emit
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
from spdsl.data.samples import Samples
from spdsl.engines.covariance import Covariance
from spdsl.report import figures
from spdsl.report.tables import aligned, figure, percent
from spdsl.solve.answer import plain, support_of

FILES = (
    "fit.json",
    "loadings.csv",
    "scores.csv",
    "scree.png",
    "loadings.png",
    "scores.png",
    "score_images.png",
    "sparsity.png",
    "variance.png",
)
WIDEST_IMAGE = 1000  # pixels kept along each side of a score image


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
    deflation: Annotated[str, Parameter(help=", ".join(DEFLATIONS) + ".")] = "projection",
    shared: Annotated[bool, Parameter(help="All components use one set of variables.")] = False,
    bands: Annotated[
        int | None, Parameter(help="Keep bands of this many neighbours whole; nonzeros then counts bands.")
    ] = None,
    preprocess: Preprocess = None,
    covariance: Annotated[bool, Parameter(help="The file is a covariance or correlation matrix.")] = False,
    excluded: Except = None,
    header: Header = None,
    mask: Mask = None,
    background: Background = None,
    time_limit: Annotated[float, Parameter(help="In seconds, for each component.")] = 60.0,
    seed: Seed = 0,
    output: Folder = None,
    as_json: Json = False,
) -> int:
    """Sparse principal components of spectra, a table or a cube."""
    table, inputs = opened(data, header, mask, background, square=covariance)
    folder = prepare_folder(output, FILES, inputs) if output else None
    samples, left_out = without(table, excluded or ())
    counts = _counts(nonzeros, sparsity, -(-samples.width // max(1, bands or 1)))
    number = (
        components if components is not None else len(counts) if counts and len(counts) > 1 else min(2, samples.width)
    )
    plan = Plan(number, counts, penalty, method, deflation, shared, bands, time_limit, seed)
    budgets = plan.budgets(samples.width)
    with progress.solving():
        preparation, matrix, count = (given_covariance if covariance else moments)(samples, steps_in(preprocess))
        found = find_components(matrix, plan)
        summary = _summary(found, samples, count)
        if find_penalty:
            summary["penalty_for_nonzeros"] = penalty_for(matrix, int(budgets[0]), plan)
    emit(as_json, summary, _text(summary, samples.columns))
    if folder:
        fit = Fit(samples.columns, Features(preparation, found.loadings), left_out=left_out)
        _write(folder, fit, found, matrix, summary, None if covariance else samples)
    return 0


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
    listed = [{**vars(each), "support": support_of(each.loadings, (samples.columns, None))} for each in found.found]
    ratios = {"adjusted_variance_ratio": found.adjusted_ratio, "pca_variance_ratio": found.pca_ratio}
    return plain({"components": listed, **ratios, "samples": count or None, "variables": samples.width})


def _text(summary: dict[str, Any], labels: Labels) -> str:
    rows: list[list[Any]] = [["", "nonzeros", "variance", "bound", "status", "adjusted", "full PCA"]]
    chosen = []
    for at, each in enumerate(summary["components"]):
        shares = [percent(summary[name][at]) for name in ("adjusted_variance_ratio", "pca_variance_ratio")]
        rows.append([f"PC{at + 1}", len(each["support"]), each["variance"], each["bound"], each["status"], *shares])
        chosen.append([f"PC{at + 1}", _runs(np.flatnonzero(each["loadings"]), labels)])
    size = f"{summary['variables']} variables" + (f", {summary['samples']:,} samples" if summary["samples"] else "")
    parts = [f"{size}; the shares of variance are cumulative", aligned(rows), aligned(chosen)]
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
    return ", ".join(names[:30]) + ", ..." * (len(names) > 30)


def _write(
    folder: Path,
    fit: Fit,
    found: Components,
    matrix: Covariance,
    summary: dict[str, Any],
    samples: Samples | None,
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_text(
        folder / "fit.json",
        fit.to_json(
            {
                **summary,
                "components": [{k: v for k, v in each.items() if k != "loadings"} for each in summary["components"]],
            }
        ),
    )
    names = fit.columns or range(1, matrix.size + 1)
    write_csv(folder / "loadings.csv", [["variable", *fit.outputs], *zip(names, *found.loadings.tolist(), strict=True)])
    by_penalty, by_count = trade_off(matrix)
    drawn = {
        "scree.png": pictures.scree(found),
        "loadings.png": pictures.loadings(found, fit.columns),
        "sparsity.png": pictures.sparsity_by_penalty(by_penalty, matrix.size),
        "variance.png": pictures.variance_by_sparsity(
            by_count, matrix.size, (int(np.count_nonzero(found.loadings[0])), found.found[0].variance)
        ),
    }
    if samples:
        drawn |= _write_scores(folder, fit, samples, summary["samples"])
    for name, picture in drawn.items():
        figures.finish(picture, folder / name)


def _write_scores(folder: Path, fit: Fit, samples: Samples, count: int) -> dict[str, Any]:
    """Scores stream to their file; only as many as a picture can show are kept."""
    lines, across = samples.image or (1, 1)
    step, shown = -(-max(lines, across) // WIDEST_IMAGE), []
    images = np.full((-(-lines // step), -(-across // step), len(fit.outputs)), np.nan, dtype=np.float32)

    def passing() -> Iterator[tuple[Array, Array]]:
        for scores, at in fit.applied(samples):
            shown.append(scores[:: max(1, count // pictures.MOST_POINTS)].copy())
            if samples.image:
                images[at // across // step, at % across // step] = scores
            yield scores, at

    write_csv(folder / "scores.csv", output_rows(fit, samples, passing()))
    return {"scores.png": pictures.scores(np.vstack(shown))} | (
        {"score_images.png": pictures.score_images(images)} if samples.image else {}
    )
