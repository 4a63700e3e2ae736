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
from jinja2 import Environment, StrictUndefined
from PIL import Image

from robustgen.core.certificate import Certificate
from robustgen.core.files import atomic
from robustgen.data.datasets import Items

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
) -> None:
    """Write a self-contained page on the label noise, the rows to check and the accuracy of a fitted model.

    Parameters
    ----------
    content : what to show of each training row, in training order; its index names the rows
    images : the training rows, if they are images
    columns, notes : how each column was understood, and anything else that was decided about the data
    """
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
    by_label = labelled.groupby(labelled["given"].to_numpy(object), sort=False)
    by_class = by_label.agg(rows=("p_wrong", "size"), wrong=("p_wrong", "mean"), flagged=("flagged", "sum"))
    by_class = by_class.nlargest(MAX_CLASSES, "wrong")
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
        row_heading=str(content.index.name or "row"),
        headings=list(cells),
        n_hidden=content.shape[1] - cells.shape[1],
        scores=scores,
        certificates=certificates,
        curves=_curves(model.history_),
        columns=columns or {},
        notes=notes,
    )
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8", errors="replace")


def _thumbnail(image: Any) -> str:
    pixels = Items([image])[0]
    pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 and pixels.shape[0] <= min(4, pixels.shape[2]) else pixels
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(float) - pixels.min()
        pixels = (255 * pixels / (pixels.max() or 1)).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).convert("RGB")
    image.thumbnail((96, 96))
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _curves(history: Sequence[dict[str, float]]) -> dict[str, dict[str, Any]]:
    """Each loss as points in the unit square, y pointing down, with the range that the square stands for."""
    curves = {}
    for name in {name for record in history for name in record} - {"stage", "step", "seconds"}:
        curve = pd.Series({record["step"]: record[name] for record in history if name in record})
        x, y = ((v - v.min()) / (np.ptp(v) or 1) for v in (curve.index.to_numpy(float), -curve.to_numpy(float)))
        points = " ".join(f"{across:.3f},{down:.3f}" for across, down in zip(x, y, strict=True))
        curves[name] = {"points": points, "low": curve.min(), "high": curve.max(), "steps": curve.index.max()}
    return curves
