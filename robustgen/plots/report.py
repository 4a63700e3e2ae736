"""The one-file HTML report of a fit."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from robustgen.core.certificate import Certificate
from robustgen.core.files import atomic
from robustgen.data.inputs import Items
from robustgen.plots.displays import loss_curves, noise_by_class

MAX_QUEUE, MAX_COLUMNS, MAX_CLASSES = 500, 30, 20


@dataclass(frozen=True)
class Scores:
    """Accuracies on `n_rows` rows that no model was trained on, robustgen's first, and the labels they refer to."""

    against: str
    n_rows: int
    accuracy: dict[str, float]


def agreement(model: Any) -> float:
    """The share of given labels that the model's out-of-sample predictions agree with."""
    given = model.label_issues_["given"]
    predicted = model.classes_[np.asarray(model.pred_probs_).argmax(1)]
    return float(np.mean(predicted[given.notna()] == given.dropna().to_numpy(object)))


def write_report(
    model: Any,
    path: str | os.PathLike[str],
    *,
    title: str = "your data",
    content: pd.DataFrame | None = None,
    images: Any = None,
    scores: Scores | None = None,
    certificates: Sequence[Certificate] = (),
    columns: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
    queue_file: str | None = None,
) -> None:
    """Write a self-contained page on the label noise, the rows to check and the accuracy of a fitted model.

    Parameters
    ----------
    model : RobustClassifier
    content : DataFrame, optional
        What to show of each training row, in training order. Its index names the rows.
    images : array or Dataset, optional
        The training rows, if they are images.
    columns, notes : optional
        How each column was understood, and anything else that was decided about the data.
    queue_file : str, optional
        The name of the file that holds the whole review queue.
    """
    from jinja2 import Environment, StrictUndefined

    issues = model.label_issues_.reset_index(drop=True)
    content = pd.DataFrame(index=model.label_issues_.index) if content is None else content
    labelled = issues[issues["given"].notna()]
    flagged = labelled[labelled["flagged"]]
    # With few flags, the next most doubtful rows still show what the queue is for.
    worst = labelled.sort_values(["flagged", "p_wrong"], ascending=False).head(min(max(len(flagged), 20), MAX_QUEUE))
    cells = content.iloc[worst.index, :MAX_COLUMNS].astype(object)
    queue = [
        {**row, "name": name, "cells": shown, "picture": images is not None and _thumbnail(images[position])}
        for position, row, name, shown in zip(
            worst.index, worst.to_dict("records"), cells.index, cells.where(cells.notna(), "").to_numpy(), strict=True
        )
    ]
    by_class = noise_by_class(labelled).head(MAX_CLASSES)
    shown = np.flatnonzero(pd.Index(model.classes_).isin(by_class.index))
    confused = flagged.groupby(["given", "suggested"], observed=True).size().sort_values(ascending=False)

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,.0f}".format}
    page = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        title=title,
        n_rows=len(issues),
        n_labelled=len(labelled),
        n_classes=len(model.classes_),
        n_flagged=len(flagged),
        n_unfamiliar=int(issues["unfamiliar"].sum()),
        truly_wrong=flagged["p_wrong"].sum(),
        noise_rate=float(model.noise_rate_),
        agreement=agreement(model),
        commonest=labelled["given"].value_counts(normalize=True).max(),
        by_class=by_class,
        confused=confused.head(3),
        classes=[str(name) for name in model.classes_[shown]],
        matrix=np.asarray(model.transition_matrix_)[np.ix_(shown, shown)],
        annotators=getattr(model, "annotator_quality_", None),
        queue=queue,
        queue_file=queue_file,
        row_heading=str(content.index.name or "row"),
        headings=list(cells),
        n_hidden=content.shape[1] - cells.shape[1],
        scores=scores,
        certificates=certificates,
        curves={name: _polyline(curve) for name, curve in loss_curves(model.history_).items()},
        columns=columns or {},
        notes=notes,
    )
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8", errors="replace")


def _thumbnail(image: Any) -> str:
    from PIL import Image

    pixels = Items([image])[0]
    pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 and pixels.shape[0] <= min(4, pixels.shape[2]) else pixels
    if pixels.dtype != np.uint8:
        pixels = (255.0 * (pixels - float(pixels.min())) / (float(pixels.max()) - float(pixels.min()) or 1)).astype(
            np.uint8
        )
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).convert("RGB")
    image.thumbnail((96, 96))
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _polyline(curve: pd.Series) -> dict[str, Any]:
    """A curve's points in the unit square, y pointing down, and the range that the square stands for."""
    curve = curve.iloc[:: len(curve) // 300 + 1]
    x, y = ((v - v.min()) / (np.ptp(v) or 1) for v in (curve.index.to_numpy(float), -curve.to_numpy(float)))
    points = " ".join(f"{across:.3f},{down:.3f}" for across, down in zip(x, y, strict=True))
    return {"points": points, "low": curve.min(), "high": curve.max(), "steps": curve.index.max()}
