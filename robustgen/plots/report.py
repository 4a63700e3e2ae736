"""The one-file HTML report of a fit."""

import os
from collections.abc import Mapping, Sequence
from decimal import ROUND_CEILING, Context
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from robustgen.core.certificate import Certificate
from robustgen.core.files import atomic
from robustgen.core.spelled import spelled
from robustgen.inspection.neighbours import nearest_rows
from robustgen.plots.review import MAX_COLUMNS, NEIGHBOURS, Queue, prose_column
from robustgen.plots.summary import Scores, Summary, parts_of

if TYPE_CHECKING:
    from robustgen.estimators.classifier import RobustClassifier
    from robustgen.estimators.robust import RobustEstimator

MAX_CLASSES, MAX_PARTS = 20, 100


def write_report(
    model: RobustEstimator,
    path: str | os.PathLike[str],
    *,
    title: str = "your data",
    X: Any = None,
    content: pd.DataFrame | None = None,
    images: Any = None,
    sheet: pd.DataFrame | None = None,
    scores: Scores | None = None,
    certificates: Sequence[Certificate] = (),
    columns: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
    faults: Sequence[str] = (),
    parts: pd.DataFrame | None = None,
) -> None:
    """Write a self-contained page on the label noise and the accuracy of a fitted model, in which to check labels.

    Parameters
    ----------
    X : the training rows. With them, each doubtful row is shown beside its nearest ones, and weak slices are named
    content : what to show of each training row, in training order; its index names the rows. By default, a table `X`
    images : the training rows, if they are images
    sheet : the lines from which the page's download is made, those of the training rows first and in order
        Its columns are the rows' names, ``given``, ``corrected``, one that identifies the row, and any others.
        By default the fourth is ``position``, so that ``corrections[file.position] = file.corrected``.
    columns, notes : how each column was understood, and anything else that was decided about the data
    faults : what `check_data` found
    parts : error and noise by subgroup or slice. By default, the model's ``subgroups_``, or the `weak_slices` of `X`
    """
    issues, summary = model.label_issues_.reset_index(drop=True), Summary.of(model)
    if content is None:
        content = X if isinstance(X, pd.DataFrame) else pd.DataFrame(index=model.label_issues_.index)
    heading = str(content.index.name or "row")
    if sheet is None:
        sheet = issues[["given"]].assign(corrected=None, position=issues.index)
        sheet.insert(0, heading, content.index, allow_duplicates=True)
    queue = Queue(issues, content, images, sheet, model.next_to_review(len(issues)))
    nearest = np.zeros((len(queue.offered), 0), int)
    if X is not None and len(queue.offered):
        nearest = nearest_rows(model.encode(X), queue.offered, min(NEIGHBOURS, len(issues) - 1))
    rows = queue.rows(nearest)
    flagged = queue.open[queue.open["flagged"]]
    classes = [] if summary.kind == "numbers" else [spelled(name) for name in model.classes_.tolist()]

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,.0f}".format, "rounded_up": _rounded_up}
    page = environment.get_template("report.html").render(
        title=title,
        summary=summary,
        n_rows=len(issues),
        n_labelled=int(issues["given"].count()),
        n_flagged=len(flagged),
        n_unfamiliar=int(issues["unfamiliar"].sum()),
        truly_wrong=flagged["p_wrong"].sum(),
        review={
            "kind": summary.kind,
            "classes": classes,
            "rows": rows,
            "lists": {"doubtful": queue.doubtful.tolist(), "teaching": queue.teaching.tolist()},
            "download": queue.download(),
        },
        offered=queue.offered.tolist(),
        prose=prose_column(rows),
        pictures=images is not None,
        neighbours=nearest.size > 0,
        row_heading=heading,
        headings=list(content.columns[:MAX_COLUMNS]),
        n_hidden=max(0, content.shape[1] - MAX_COLUMNS),
        by_class=_by_class(model, issues.assign(flagged=issues.index.isin(flagged.index)))
        if summary.kind == "classes"
        else None,
        by_tag=_by_tag(model, flagged) if summary.kind == "tags" else None,
        scores=scores,
        certificates=certificates,
        curves=_curves(model.history_),
        columns=columns or {},
        notes=notes,
        faults=faults,
        parts=(parts_of(model, X) if parts is None else parts).head(MAX_PARTS),
    )
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8", errors="replace")


def _by_class(model: RobustClassifier, issues: pd.DataFrame) -> dict[str, Any]:
    """The noisiest labels, their part of the transition matrix, and the commonest mix-ups."""
    labelled = issues[issues["given"].notna()]
    by_label = labelled.groupby(labelled["given"].to_numpy(object), sort=False)
    table = by_label.agg(rows=("p_wrong", "size"), wrong=("p_wrong", "mean"), flagged=("flagged", "sum"))
    noisiest = table.nlargest(MAX_CLASSES, "wrong")
    shown = np.flatnonzero(pd.Index(model.classes_).isin(noisiest.index))
    return {
        "table": noisiest,
        "names": [str(name) for name in model.classes_[shown]],
        "matrix": np.asarray(model.transition_matrix_)[np.ix_(shown, shown)],
        "confused": labelled[labelled["flagged"]].value_counts(["given", "suggested"]).loc[lambda n: n > 0].head(3),
        "commonest": table["rows"].max() / len(labelled),
    }


def _by_tag(model: RobustClassifier, flagged: pd.DataFrame) -> pd.DataFrame:
    """The tags that are doubted most often."""
    matrix = np.asarray(model.transition_matrix_)
    table = pd.DataFrame({"missed": matrix[:, 1, 0], "added": matrix[:, 0, 1]}, model.classes_)
    table["flagged"] = flagged["doubtful"].explode().value_counts().reindex(table.index, fill_value=0)
    return table.nlargest(MAX_CLASSES, ["flagged", "missed"])


def _rounded_up(bound: float) -> str:
    return f"{float(Context(prec=4, rounding=ROUND_CEILING).create_decimal(repr(bound))):g}"


def _curves(history: Sequence[dict[str, float]]) -> dict[str, dict[str, Any]]:
    """Each loss as points in the unit square, y pointing down, with the range that the square stands for."""
    curves = {}
    for name in {name for record in history for name in record} - {"stage", "step", "seconds"}:
        curve = pd.Series({record["step"]: record[name] for record in history if name in record})
        x, y = ((v - v.min()) / (np.ptp(v) or 1) for v in (curve.index.to_numpy(float), -curve.to_numpy(float)))
        points = " ".join(f"{across:.3f},{down:.3f}" for across, down in zip(x, y, strict=True))
        curves[name] = {"points": points, "low": curve.min(), "high": curve.max(), "steps": curve.index.max()}
    return curves
