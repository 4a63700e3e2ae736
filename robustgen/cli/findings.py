"""What a fit found: printed, kept as figures, and written into the report."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from robustgen.cli.certifying import Certify
from robustgen.cli.checking import faults
from robustgen.cli.loading import Loaded
from robustgen.cli.output import say
from robustgen.core.certificate import Certificate
from robustgen.core.words import few
from robustgen.io.tables import write_table

if TYPE_CHECKING:
    from robustgen.estimators.classifier import RobustClassifier
    from robustgen.plots.summary import Scores

TOLERANT = "certificate_tolerances.json"
MAX_PARTS = 10


@dataclass
class Findings:
    """A fitted model with the rows that it was trained on and those that were held out."""

    model: RobustClassifier
    train: Loaded
    held: Loaded | None
    figures: dict[str, object] = field(default_factory=dict)  # For the last line of metrics.jsonl.
    scores: Scores | None = None
    certificates: list[Certificate] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    parts: pd.DataFrame | None = None

    def columns(self) -> dict[str, str]:
        """How each column of a table was read and used, or how images were."""
        roles = self.model.encoder_.describe() | self.train.roles
        if not self.train.layout:
            return {"the input": roles["X"]} if "X" in roles else {}
        for name, (kind, spelling, *_) in self.train.layout["types"].items():
            if kind == "date" and spelling:
                roles[name] += f" ({spelling})"
            elif spelling == "comma" and (pd.DataFrame(self.train.X)[name] % 1).any():
                roles[name] += " (decimal comma)"
        return {name: roles[name] for name in self.train.content}

    def tell_columns(self) -> None:
        """Print the columns by their use."""
        columns = self.columns()
        for role in dict.fromkeys(columns.values()):
            say(f"  {role}: {few(name for name in columns if columns[name] == role)}")

    def tell_faults(self) -> None:
        """Print what is wrong with the training data itself."""
        from robustgen.inspection.check import check_data

        X = self.train.X
        self.faults = faults(check_data(X, self.train.y, backbone=None, embeddings=self.model.encode(X)), self.train)
        say(*self.faults)

    def tell_noise(self) -> None:
        """Print how many labels are wrong, and what to check."""
        from robustgen.plots.summary import Summary

        summary, train = Summary.of(self.model), self.train
        flagged = self.model.label_issues_["flagged"].to_numpy()
        unchecked = pd.isna(train.extras.get("corrections", np.nan))
        self.figures |= {"noise_rate": summary.rate, "noise_rate_range": [summary.low, summary.high]}
        self.figures |= {"flagged": flagged.sum(), "agreement": summary.agreement}
        what = "rows have a wrong tag" if summary.kind == "tags" else f"{summary.noun}s are wrong"
        verdict = f"An estimated {summary.span} of the {what} (90% range); the fit took it as {summary.rate:.1%}."
        say("", verdict if summary.known else f"The share of wrong {summary.noun}s is unknown.")
        if summary.advice:
            say(f"{summary.advice} report.html offers the rows that teach most.")
        say(*summary.checks, f"{(flagged & unchecked).sum():,} rows are flagged for review.")
        if summary.accuracy is not None:
            self.figures |= {"estimated_accuracy": summary.accuracy, "accuracy_range": summary.accuracy_range}
            say(
                f"Out of sample, the model agrees with {summary.agreement:.1%} of the labels. If the noise is as the "
                f"fit took it, it is right on about {summary.accuracy:.1%} of new rows; over the range of the noise, "
                f"on {summary.accuracy_span}."
            )
        if summary.annotators is not None:
            listed = (f"{name} ({quality:.0%})" for name, quality in summary.annotators.items())
            say(f"Annotators by their estimated accuracy, lowest first: {few(listed, MAX_PARTS)}.")
        if train.y_true is not None:
            wrong = pd.notna(train.y) & ~train.labelling.same(train.y, train.y_true)
            self.figures |= {"wrong": wrong.sum(), "wrong_and_flagged": (wrong & flagged).sum()}
            say(f"In truth {wrong.mean():.1%} are wrong, including {(wrong & flagged).sum():,} of the flagged rows.")

    def tell_parts(self) -> None:
        """Print the error and the noise of the named subgroups, or else of weak slices."""
        from robustgen.plots.summary import parts_of

        self.parts = parts_of(self.model, self.train.X)
        if len(self.parts):
            say("", f"The weakest {self.parts.index.name}s (estimates):", "   error   noise     rows")
        for part in self.parts.head(MAX_PARTS).itertuples():
            say(f"  {part.error:6.1%}  {part.noise_rate:6.1%}  {part.rows:7,}  {part.Index}")

    def score(self, rivals: Collection[str]) -> None:
        """Score the model and its `rivals` on rows that were not trained on, against the best labels that they have."""
        from robustgen.plots.summary import Scores

        train, held, weights = self.train, self.held, None
        if train.X_test is not None and train.y_test is not None:
            X, y, against = train.X_test, train.y_test, "the test labels"
        elif held:
            X, weights = held.X, held.extras.get("sample_weight")
            y, against = (held.y, "the given labels") if held.y_true is None else (held.y_true, "the unspoiled labels")
        else:
            return
        predictions = {"robustgen": self.model.predict(X)}
        if rivals:
            from robustgen.cli.baselines import baselines

            predictions |= baselines(rivals, self.model, train.X, train.y, X)
        known, numbers = pd.notna(y), train.labelling.kind == "numbers"
        scores = {
            name: float(
                np.average(self._by_row(guess[known], y[known]), weights=None if weights is None else weights[known])
            )
            for name, guess in predictions.items()
        }
        self.scores = Scores(against, known.sum(), scores)
        self.figures |= {"mean_absolute_error" if numbers else "accuracy": scores, "accuracy_against": against}
        measures = {"classes": "accuracy", "numbers": "mean absolute error", "tags": "accuracy of whole rows"}
        measure = ("" if weights is None else "weighted ") + measures[train.labelling.kind]
        say("", f"{measure.capitalize()} against {against} of {known.sum():,} rows kept out of training (estimates):")
        say(*(f"  {score:{'6.4g' if numbers else '6.1%'}}  {name}" for name, score in scores.items()))

    def _by_row(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's absolute error, or whether it is right."""
        if self.train.labelling.kind == "numbers":
            return np.abs(predicted - y.astype(float))
        if self.train.labelling.kind == "tags":
            names = self.model.classes_
            return np.array([{*names[row > 0].tolist()} == {*tags} for row, tags in zip(predicted, y, strict=True)])
        return predicted == y

    def certify(self, settings: Certify, tolerances: dict[str, float] | None, folder: Path) -> None:
        """Write the certificates of the held-out rows, if there are any, and the rows behind them."""
        if not (held := self.held):
            return
        wanted = {"certificate.json": settings}
        if tolerances and held.labelling.kind == "classes":
            wanted[TOLERANT] = Certify(delta=settings.delta, tolerances=tolerances)
        for name, each in wanted.items():
            self.certificates.append(certificate := each.apply(self.model, held))
            (folder / name).write_text(certificate.to_json(), "utf-8")
            say("", certificate)
        if label := held.layout.get("label"):
            spoiled = {} if held.y_true is None else {label[0]: held.y}
            write_table(held.content.assign(**spoiled), folder / "held_out_rows.csv")

    def write_report(self, folder: Path, title: str, lines: pd.DataFrame) -> None:
        """Write ``report.html``, whose download is made of `lines`."""
        from robustgen.plots.report import write_report

        say("")
        write_report(
            self.model,
            folder / "report.html",
            title=title,
            X=self.train.X,
            sheet=lines,
            content=self.train.shown,
            images=None if isinstance(self.train.X, pd.DataFrame) or self.train.shown.shape[1] else self.train.X,
            scores=self.scores,
            certificates=self.certificates,
            columns=self.columns(),
            notes=self.train.notes,
            faults=self.faults,
            parts=self.parts,
        )
