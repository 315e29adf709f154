"""fit.json: a fit as plain numbers."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from spdsl.analysis.classifier import Classifier
from spdsl.analysis.fits import Fit
from spdsl.analysis.preparation import Features, Preparation
from spdsl.analysis.response import Response
from spdsl.analysis.steps import DERIVATIVES, Treatment
from spdsl.analysis.surfaces import Surface
from spdsl.base.arrays import Array
from spdsl.base.errors import DataError
from spdsl.base.files import read_json
from spdsl.solve.answer import plain

FORMAT = 2
FILES_OF_FORMAT_1 = {
    "pca": "loadings.csv scores.csv scree.png loadings.png scores.png score_images.png sparsity.png variance.png",
    "classifier": "classes.csv boundary.png",
}


def fit_as_json(fit: Fit, **more: Any) -> str:
    """`more` is for readers of the file; applying the fit needs none of it."""
    preparation = fit.features.preparation
    saved: dict[str, Any] = {
        "format": FORMAT,
        "kind": "classifier" if fit.classifier else "subset" if fit.response else "pca",
        "columns": fit.columns,
        "left_out": fit.left_out,
        "on_request": fit.on_request,
        "calibrated": fit.calibrated,
        "preprocess": {
            "steps": [_step(each) for each in preparation.treatments],
            "mean": preparation.mean,
            "scale": preparation.scale,
        },
        "weights": fit.features.weights,
    }
    if fitted := fit.classifier:
        surfaces = [asdict(each) for each in fitted.surfaces]
        saved |= {"label": fit.label, "classes": fitted.classes, "gamma": fitted.gamma, "surfaces": surfaces}
    if fit.response:
        saved |= {"label": fit.label, **asdict(fit.response)}
    return json.dumps(plain(saved | more), allow_nan=False) + "\n"


def _step(treatment: Treatment) -> dict[str, Any]:
    used = (
        ("window", "degree", "breaks") if treatment.name in DERIVATIVES else ("reference",) * (treatment.name == "msc")
    )
    return {key: getattr(treatment, key) for key in ("name", *used)}


def read_saved(path: Path) -> dict[str, Any]:
    """The file's fields, in today's format."""
    saved = read_json(path / "fit.json" if path.is_dir() else path)
    if (
        not isinstance(saved, dict)
        or saved.get("kind") not in ("pca", "classifier", "subset")
        or not isinstance(saved.get("format"), int)
    ):
        raise DataError(f"{path} is not a saved fit", hint="pca, classify and select write one with --output")
    if saved["format"] > FORMAT:
        raise DataError(
            f"{path} is in format {saved['format']}, from a newer spdsl; this one reads up to format {FORMAT}"
        )
    try:
        return _from_format_1(saved) if saved["format"] < 2 else saved
    except (KeyError, TypeError) as error:
        raise DataError(f"{path} is damaged: {error}") from None


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """It scored with the loadings themselves, knew only SNV, and took a cube's values as they were stored."""
    steps = [{"name": "snv"}] if saved["preprocess"]["snv"] else []
    return saved | {
        "preprocess": saved["preprocess"] | {"steps": steps},
        "weights": saved["loadings"],
        "on_request": range(len(saved["preprocess"]["mean"])),
        "calibrated": False,
        "label": None,
        "files": FILES_OF_FORMAT_1[saved["kind"]].split(),
    }


def read_fit(path: Path) -> Fit:
    saved = read_saved(path)
    try:
        given = saved["preprocess"]
        treatments = tuple(Treatment(**step) for step in given["steps"])
        preparation = Preparation(treatments, np.array(given["mean"], float), np.array(given["scale"], float))
        features = Features(preparation, _optional(saved["weights"]))
        classifier = None
        if saved["kind"] == "classifier":
            surfaces = [_surface(each) for each in saved["surfaces"]]
            classifier = Classifier(np.array(saved["classes"]), features, surfaces, saved["gamma"])
        fit = Fit(
            columns=None if saved["columns"] is None else tuple(map(str, saved["columns"])),
            features=features,
            classifier=classifier,
            response=_response(saved) if saved["kind"] == "subset" else None,
            left_out=tuple(saved["left_out"]),
            label=saved.get("label") and str(saved["label"]),
            on_request=tuple(saved["on_request"]),
            calibrated=bool(saved["calibrated"]),
        )
        with np.errstate(all="ignore"):
            trial = features(np.ones((1, len(fit.columns or preparation.mean))))
            outcome = classifier.decide(trial).reshape(len(classifier.classes)) if classifier else trial
            if not np.isfinite(outcome).all() or (fit.response and (features.weights is None or trial.size != 1)):
                raise ValueError("a number is missing")
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise DataError(f"{path} is damaged: {getattr(error, 'message', error)}") from None
    return fit


def _response(saved: dict[str, Any]) -> Response:
    effects = {name: {level: float(each[level]) for level in each} for name, each in saved["effects"].items()}
    classes = None if saved["classes"] is None else np.array(saved["classes"]).reshape(2)
    return Response(intercept=float(saved["intercept"]), effects=effects, classes=classes)


def _surface(saved: dict[str, Any]) -> Surface:
    q = np.array(saved["q"], float)
    return Surface(int(saved["inside"]), _optional(saved["P"]), q, float(saved["r"]), saved["objective"])


def _optional(values: Any) -> Array | None:
    return None if values is None else np.array(values, float)
