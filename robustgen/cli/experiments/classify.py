"""The ``classify`` task, which is also what ``robustgen fit`` and ``robustgen demo`` run."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

import robustgen
from robustgen.cli.certifying import Certify, read_matrix
from robustgen.cli.config import Data, Experiment, Location, OneOrMore, Tolerances, Training
from robustgen.cli.corrections import read_corrections
from robustgen.cli.corrupt import Corrupt
from robustgen.cli.findings import TOLERANT, Findings
from robustgen.cli.folder import MODEL, QUEUE
from robustgen.cli.holdout import hold_out
from robustgen.cli.loading import Loaded, load_data
from robustgen.cli.output import is_leader, write_metrics
from robustgen.cli.queue import fingerprints, review_queue, sheet
from robustgen.core.words import few
from robustgen.io.tables import write_table

if TYPE_CHECKING:
    from robustgen.estimators.classifier import RobustClassifier
    from robustgen.estimators.regressor import RobustRegressor

# What the user knows of the wrong labels: a rate, a matrix, or a table file that holds one.
Noise = Annotated[Literal["auto", "none"] | float | list[list[float]] | Location, Field(union_mode="left_to_right")]


class Model(Training):
    """The arguments of `RobustClassifier`, most of which `RobustRegressor` shares."""

    noise: Noise = "auto"
    radius: float | Literal["auto"] = "auto"
    label_cost: float | Literal["auto"] = "auto"
    distance: Literal["wasserstein", "js", "discrepancy", "transport"] = "wasserstein"
    generator: Literal["transport", "conditional"] = "transport"
    multiplier: float | Literal["auto"] = "auto"
    rectify: bool = True
    mixup: bool = True
    class_weight: Literal["balanced"] | None = None
    tolerances: Tolerances = None
    backbone: str = "auto"

    def build(self, data: Loaded, seed: int) -> RobustClassifier | RobustRegressor:
        """The estimator for the labels of `data`."""
        settings = self.model_dump(exclude_defaults=True) | {"random_state": seed}
        settings["backbone"] = None if self.backbone == "none" else self.backbone
        if isinstance(self.noise, Path):
            if not self.noise.exists():
                raise ValueError(f"noise must be auto, none, a rate such as 0.2 or a file, not {self.noise.name!r}.")
            settings["noise"] = read_matrix(self.noise, np.sort(np.array(data.labelling.names, object)))
        if self.tolerances:
            settings["tolerances"] = data.by_column(self.tolerances)
        if data.labelling.kind != "numbers":
            return robustgen.RobustClassifier(**settings)
        if foreign := settings.keys() - robustgen.RobustRegressor().get_params():
            raise ValueError(f"These labels are numbers, for which there is no setting {few(sorted(foreign))}.")
        return robustgen.RobustRegressor(**settings)


class Config(Experiment):
    writes = (QUEUE, "report.html", "certificate.json", TOLERANT, "held_out_rows.csv")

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
        if self.certify.tolerances:
            raise ValueError("Put tolerances under model. The hold-out is then certified with and without them.")
        if self.certify.audited:
            raise ValueError("Held-out rows are not checked ones. Use `robustgen certify --audited` on those.")
        return self


def run(config: Config, folder: Path) -> None:
    """Fit a robust estimator, and write it with its review queue, report and metrics."""
    data = _labelled(config)
    prints = fingerprints(data)
    corrected = read_corrections(config.data.corrections, data, prints)
    if config.data.corrections:
        data.extras["corrections"] = corrected
        data.note(f"Took {pd.notna(corrected).sum():,} checked labels as true.")
    kept, train, held = np.arange(len(data.y)), data, None
    if config.holdout:
        kept, held = hold_out(data, config.holdout, config.seed)
        train = data.at(kept)
        if unused := pd.notna(np.delete(corrected, kept)).sum():
            data.note(f"{unused:,} of the checked rows are held out, and are scored by their given labels.")

    model = config.model.build(data, config.seed)
    start = time.perf_counter()
    with data.noting_warnings():
        model.fit(train.X, train.y, **train.extras)
    seconds = time.perf_counter() - start
    if not is_leader() and "plain" not in config.compare:  # Every process takes part in training that rival.
        return
    model.file_layout_ = data.layout
    model.encoder_.remember(data.layout.get("types", {}))
    model.save(folder / MODEL)
    lines = sheet(data, corrected, prints)
    write_table(review_queue(model.label_issues_, model.next_to_review(), kept, lines), folder / QUEUE)

    findings = Findings(model, train, held)
    findings.tell_columns()
    findings.tell_faults()
    findings.tell_noise()
    findings.tell_parts()
    findings.score(config.compare)
    findings.certify(config.certify, config.model.tolerances, folder)
    title = config.data.path.name if config.data.path else str(config.data.name)
    findings.write_report(folder, title, pd.concat([lines.iloc[kept], lines.drop(index=kept)]))
    write_metrics(folder, [*model.history_, {"seconds": seconds, **findings.figures}])


def _labelled(config: Config) -> Loaded:
    """The data, once it is clear that everything asked for can be done with it."""
    data = load_data(config.data, config.seed)
    if data.y is None:
        raise ValueError(f"Name the column of labels with --label. The columns are {few(map(repr, data.content))}.")
    if config.compare and not config.holdout and data.X_test is None:
        raise ValueError("A comparison needs rows that no model is trained on: add a holdout, such as --holdout 0.2.")
    config.certify.check(kind := data.labelling.kind)
    of_classes = {
        "corrupt": config.corrupt,
        "subgroups": config.data.subgroups,
        "annotator": config.data.annotator,
        "a comparison with cleanlab": "cleanlab" in config.compare,
    }
    if kind != "classes" and (asked := [name for name, setting in of_classes.items() if setting]):
        raise ValueError(f"These labels are {kind}, but {asked[0]} is for classes.")
    if config.corrupt:
        data.y_true = data.y if data.y_true is None else data.y_true
        data.y = config.corrupt.apply(data.X, data.y, config.seed)
        data.note(f"Spoiled about {config.corrupt.rate:.0%} of the labels with {config.corrupt.kind} noise.")
    data.note(data.labelling.describe(data.y))
    return data
