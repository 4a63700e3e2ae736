"""What a fit found: printed, kept as figures, and written into the report."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from robustgen.cli.certifying import Certify
from robustgen.cli.loading import Loaded
from robustgen.cli.output import say
from robustgen.core.certificate import Certificate
from robustgen.core.words import few
from robustgen.io.tables import write_table

if TYPE_CHECKING:
    from robustgen.estimators.classifier import RobustClassifier
    from robustgen.plots.summary import Scores


@dataclass
class Findings:
    """A fitted model with the rows that it was trained on and those that were held out."""

    model: "RobustClassifier"
    train: Loaded
    held: Loaded | None
    figures: dict[str, object] = field(default_factory=dict)  # For the last line of metrics.jsonl.
    scores: "Scores | None" = None
    certificates: list[Certificate] = field(default_factory=list)

    def columns(self) -> dict[str, str]:
        """How each column of a table was read and used, or how images were."""
        roles = self.model.encoder_.describe() | self.train.roles
        if not self.train.layout:
            return {"the input": roles["X"]} if "X" in roles else {}
        for name, (kind, spelling, *_) in self.train.layout["types"].items():
            if kind == "date" and spelling:
                roles[name] += f" ({spelling})"
            elif spelling == "comma" and (self.train.X[name] % 1).any():
                roles[name] += " (decimal comma)"
        return {name: roles[name] for name in self.train.content}

    def tell_columns(self) -> None:
        """Print the columns by their use."""
        columns = self.columns()
        for role in dict.fromkeys(columns.values()):
            say(f"  {role}: {few(name for name in columns if columns[name] == role)}")

    def tell_noise(self) -> None:
        """Print how many labels are wrong, and what to check."""
        from robustgen.plots.summary import Summary

        summary, train = Summary.of(self.model), self.train
        flagged = self.model.label_issues_["flagged"].to_numpy()
        self.figures |= {"noise_rate": summary.rate, "noise_rate_range": [summary.low, summary.high]}
        self.figures |= {"flagged": flagged.sum(), "agreement": summary.agreement}
        wrong = "rows have a wrong tag" if summary.kind == "tags" else f"{summary.noun}s are wrong"
        verdict = f"An estimated {summary.span} of the {wrong} (90% range); the fit took it as {summary.rate:.1%}."
        say("", verdict if summary.known else f"The share of wrong {summary.noun}s is unknown.")
        if summary.advice:
            say(f"{summary.advice} report.html offers the rows that teach most.")
        say(*summary.checks, f"{flagged.sum():,} rows are flagged for review.")
        if summary.accuracy is not None:
            self.figures["estimated_accuracy"] = summary.accuracy
            say(f"The model is right on about {summary.accuracy:.1%} of new rows (an estimate, on true labels).")
        if train.y_true is not None:
            wrong = pd.notna(train.y) & (train.y != train.y_true)
            self.figures |= {"wrong": wrong.sum(), "wrong_and_flagged": (wrong & flagged).sum()}
            say(f"In truth {wrong.mean():.1%} are wrong, including {(wrong & flagged).sum():,} of the flagged rows.")

    def score(self, rivals: Collection[str]) -> None:
        """Score the model and its `rivals` on rows that were not trained on, against the best labels that they have."""
        from robustgen.plots.summary import Scores

        train, held = self.train, self.held
        if train.X_test is not None:
            X, y, against = train.X_test, train.y_test, "the test labels"
        elif held and held.y_true is not None:
            X, y, against = held.X, held.y_true, "the unspoiled labels"
        elif held:
            X, y, against = held.X, held.y, "the given labels"
        else:
            return
        predictions = {"robustgen": self.model.predict(X)}
        if rivals:
            from robustgen.cli.baselines import baselines

            predictions |= baselines(rivals, self.model, train.X, train.y, X)
        accuracy = {name: float(np.mean(guess == y)) for name, guess in predictions.items()}
        self.scores = Scores(against, len(y), accuracy)
        self.figures |= {"accuracy": accuracy, "accuracy_against": against}
        say("", f"Accuracy against {against} of {len(y):,} rows kept out of training (estimates):")
        say(*(f"  {share:6.1%}  {name}" for name, share in accuracy.items()))

    def certify(self, settings: Certify, folder: Path) -> None:
        """Write the certificate of the held-out rows, if there are any, and the rows behind it."""
        if held := self.held:
            self.certificates.append(certificate := settings.apply(self.model, held.X, held.y))
            (folder / "certificate.json").write_text(certificate.to_json(), "utf-8")
            if label := held.layout.get("label"):
                write_table(held.content.assign(**{label: held.y}), folder / "held_out_rows.csv")
            say("", certificate)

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
        )
