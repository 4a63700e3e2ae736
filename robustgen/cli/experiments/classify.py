"""The ``classify`` task, which is also what ``robustgen fit`` and ``robustgen demo`` run."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from robustgen.cli.certifying import Certify
from robustgen.cli.config import Data, Experiment, OneOrMore, Training
from robustgen.cli.corrections import read_corrections
from robustgen.cli.corrupt import Corrupt
from robustgen.cli.findings import Findings
from robustgen.cli.folder import MODEL, QUEUE
from robustgen.cli.holdout import hold_out
from robustgen.cli.loading import load_data
from robustgen.cli.output import is_leader, write_metrics
from robustgen.cli.queue import fingerprints, review_queue, sheet
from robustgen.core.words import few
from robustgen.io.tables import write_table


class Model(Training):
    """The arguments of `RobustClassifier`."""

    radius: float | Literal["auto"] = "auto"
    label_cost: float | Literal["auto"] = "auto"
    distance: Literal["wasserstein", "js", "discrepancy", "transport"] = "wasserstein"
    generator: Literal["transport", "conditional"] = "transport"
    multiplier: float | Literal["auto"] = "auto"
    rectify: bool = True
    mixup: bool = True
    class_weight: Literal["balanced"] | None = None
    backbone: str = "auto"


class Config(Experiment):
    writes = (QUEUE, "report.html", "certificate.json", "held_out_rows.csv")

    data: Data
    corrupt: Corrupt | None = None
    model: Model = Model()
    holdout: float | None = Field(default=None, gt=0, lt=1)
    certify: Certify = Certify()
    compare: Annotated[tuple[Literal["plain", "cleanlab"], ...], OneOrMore] = ()

    @model_validator(mode="after")
    def _check_holdout(self) -> Self:
        if self.certify != Certify() and not self.holdout:
            raise ValueError("A certificate needs rows that are not trained on: add a holdout, such as 0.2.")
        if self.certify.audited:
            raise ValueError("Held-out rows are not checked ones. Use `robustgen certify --audited` on those.")
        return self


def run(config: Config, folder: Path) -> None:
    """Fit a `RobustClassifier`, and write it with its review queue, report and metrics."""
    data = load_data(config.data, config.seed)
    if data.y is None:
        raise ValueError(f"Name the column of labels with --label. The columns are {few(map(repr, data.content))}.")
    if config.compare and not config.holdout and data.X_test is None:
        raise ValueError("A comparison needs rows that no model is trained on: add a holdout, such as --holdout 0.2.")
    if config.corrupt:
        data.y_true = data.y if data.y_true is None else data.y_true
        data.y = config.corrupt.apply(data.X, data.y, config.seed)
        data.note(f"Spoiled about {config.corrupt.rate:.0%} of the labels with {config.corrupt.kind} noise.")
    counts = pd.Series(data.y).value_counts()
    data.note(f"Found {len(counts):,} classes: {few(f'{name!r} ({rows:,})' for name, rows in counts.items())}.")
    prints = fingerprints(data)
    corrected = read_corrections(config.data.corrections, data, prints, config.data.exact_labels)
    if config.data.corrections:
        data.extras["verified"] = pd.notna(corrected)
        data.note(f"Took {pd.notna(corrected).sum():,} corrected labels as verified.")
    kept, held = hold_out(data, config.holdout, config.seed)
    train = data.at(kept) if len(held) else replace(data)
    y = np.where(pd.notna(corrected), corrected, data.y)[kept]
    train.y = y if pd.isna(y).any() else np.array(y.tolist())

    from robustgen.estimators.classifier import RobustClassifier

    model = RobustClassifier(**config.model.model_dump(), random_state=config.seed)
    model.set_params(backbone=None if model.backbone == "none" else model.backbone)
    start = time.perf_counter()
    with data.noting_warnings():
        model.fit(train.X, train.y, **train.extras)
    seconds = time.perf_counter() - start
    if not is_leader() and "plain" not in config.compare:  # Every process takes part in training that rival.
        return
    model.file_layout_ = data.layout
    model.save(folder / MODEL)
    lines = sheet(data, corrected, prints)
    write_table(review_queue(model.label_issues_, kept, lines), folder / QUEUE)

    findings = Findings(model, train, data.at(held) if len(held) else None)
    findings.tell_columns()
    findings.tell_noise()
    findings.score(config.compare)
    findings.certify(config.certify, folder)
    title = config.data.path.name if config.data.path else str(config.data.name)
    findings.write_report(folder, title, pd.concat([lines.iloc[kept], lines.drop(index=kept)]))
    write_metrics(folder, [*model.history_, {"seconds": seconds, **findings.figures}])
