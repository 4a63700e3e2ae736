"""The ``classify`` task, which is also what ``robustgen fit`` and ``robustgen demo`` run."""

import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from robustgen.cli.config import Data, Experiment, OneOrMore, Section, Training
from robustgen.cli.loading import Loaded, read_corrections
from robustgen.cli.output import is_leader, say, write_metrics
from robustgen.cli.serving import Certify
from robustgen.core.words import few
from robustgen.data.subsets import one_of_each
from robustgen.io.tables import write_table

MAX_COPIED = 50  # The most columns of the data that the review queue repeats.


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


class Corrupt(Section):
    """Noise to add to the training labels, to measure what is recovered."""

    kind: Literal["symmetric", "pair", "instance"] = "symmetric"
    rate: float = Field(ge=0, le=1)

    def apply(self, X: Any, y: np.ndarray, seed: int) -> np.ndarray:
        from robustgen.data import corruptions

        if self.kind == "instance":
            return corruptions.instance_noise(X, y, self.rate, seed)
        return getattr(corruptions, f"{self.kind}_noise")(y, self.rate, seed)


class Config(Experiment):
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
    data = config.data.load(config.seed)
    if data.y is None:
        raise ValueError(f"Name the column of labels with --label. The columns are {few(map(repr, data.content))}.")
    if config.compare and not config.holdout and data.X_test is None:
        raise ValueError("A comparison needs rows that no model is trained on: add a holdout, such as --holdout 0.2.")
    if config.corrupt:
        data.y_true = data.y if data.y_true is None else data.y_true
        data.y = config.corrupt.apply(data.X, data.y, config.seed)
        data.note(f"Spoiled about {config.corrupt.rate:.0%} of the labels with {config.corrupt.kind} noise.")
    kept, held = _hold_out(data, config.holdout, config.seed)
    corrected = np.full(len(data.y), None)
    if config.data.corrections:
        corrected = read_corrections(config.data.corrections, data, config.data.exact_labels)
        data.extras["verified"] = pd.notna(corrected)
        data.note(f"Took {pd.notna(corrected).sum():,} corrected labels as verified.")
    train = data.at(kept) if len(held) else replace(data)
    y = np.where(pd.notna(corrected), corrected, data.y)[kept]
    train.y = y if pd.isna(y).any() else np.array(y.tolist())

    from robustgen.estimators.classifier import RobustClassifier

    model = RobustClassifier(**config.model.model_dump(), random_state=config.seed)
    model.set_params(backbone=None if model.backbone == "none" else model.backbone)
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        model.fit(train.X, train.y, **train.extras)
    seconds = time.perf_counter() - start
    for warning in caught:
        data.notes.append(str(warning.message))
        say(f"warning: {warning.message}", error=True)
    if not is_leader() and "plain" not in config.compare:  # Every process takes part in training that rival.
        return
    model.file_layout_ = data.layout
    model.save(folder / "model.safetensors")
    write_table(_review_queue(model, data, kept, corrected), folder / "label_issues.csv")
    summary = _assess(config, folder, model, train, data.at(held) if len(held) else None)
    write_metrics(folder, [*model.history_, {"seconds": seconds, **summary}])


def _hold_out(data: Loaded, share: float | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions to train on, and positions for a certificate: independent rows, so only one of each group."""
    rows = np.arange(len(data.y))
    if not share:
        return rows, rows[:0]
    groups, rng = data.extras.get("groups", rows), np.random.default_rng([seed, 2])
    usable = rows[pd.notna(data.y) & (data.extras.get("sample_weight", 1) > 0)]
    candidates = usable[one_of_each(groups[usable], rng)]
    held = np.sort(rng.choice(candidates, round(share * len(candidates)), replace=False))
    train = rows[~np.isin(groups, groups[held])]
    if not 0 < len(held) < len(candidates):
        raise ValueError(f"A holdout of {share} of {len(candidates)} rows or groups leaves one side empty.")
    data.note(f"Held out {len(rows) - len(train):,} random rows.")
    if "groups" in data.extras:
        data.note(f"They are {len(held):,} whole groups, of which one row each is scored.")
    if unseen := set(data.y[held]) - set(data.y[train]):
        data.note(f"The hold-out took every row of class {few(sorted(unseen))}, which the model will never predict.")
    return train, held


def _review_queue(model: Any, data: Loaded, train: np.ndarray, corrected: np.ndarray) -> pd.DataFrame:
    """The training rows, most doubtful first. Earlier corrections are carried over, so that they add up."""
    issues = model.label_issues_.set_axis(train).astype({"suggested": object})
    issues = issues.reindex(np.union1d(train, np.flatnonzero(pd.notna(corrected))))
    issues = issues.sort_values(["flagged", "p_wrong"], ascending=False).round(4)
    rows = issues.index.to_numpy()
    issues["given"] = pd.Series(data.y[rows], rows, object)
    issues.insert(2, "corrected", pd.Series(corrected[rows], rows, object))
    issues.insert(0, data.content.index.name, data.content.index[rows])
    content = _features(data).iloc[rows, :MAX_COPIED].set_axis(rows)
    content = content.rename(columns=lambda name: f"data: {name}" if name.casefold() in issues else name)
    return pd.concat([issues, content], axis=1)


def _features(data: Loaded) -> pd.DataFrame:
    return data.content.drop(columns=data.layout.get("label") or [])


def _understood(model: Any, data: Loaded) -> dict[str, str]:
    """How each column of a table was read and used, or how images were."""
    roles = model.encoder_.describe() | data.roles
    if not data.layout:
        return {"the input": roles["X"]} if "X" in roles else {}
    for name, (kind, spelling) in data.layout["types"].items():
        if kind == "date" and spelling:
            roles[name] += f" ({spelling})"
        elif spelling == "comma" and (data.X[name] % 1).any():
            roles[name] += " (decimal comma)"
    return {name: roles[name] for name in data.content}


def _assess(config: Config, folder: Path, model: Any, train: Loaded, held: Loaded | None) -> dict[str, Any]:
    """Print the findings, write the report and any certificate, and return the figures."""
    from robustgen.plots.report import Scores, agreement, write_report

    columns = _understood(model, train)
    for role in dict.fromkeys(columns.values()):
        say(f"  {role}: {few(name for name in columns if columns[name] == role)}")

    flagged = model.label_issues_["flagged"].to_numpy()
    summary = {"noise_rate": model.noise_rate_, "flagged": flagged.sum(), "agreement": agreement(model)}
    verdict = f"An estimated {model.noise_rate_:.1%} of the labels are wrong"
    if model.label_issues_["unfamiliar"].all():
        verdict = "The share of wrong labels is unknown"
    say("", f"{verdict}; {flagged.sum():,} rows are flagged for review.")
    say(f"The model agrees with {summary['agreement']:.1%} of the given labels out of sample (an estimate).")
    if train.y_true is not None:
        wrong = pd.notna(train.y) & (train.y != train.y_true)
        summary |= {"wrong": wrong.sum(), "wrong_and_flagged": (wrong & flagged).sum()}
        say(f"In truth {wrong.mean():.1%} are wrong, including {(wrong & flagged).sum():,} of the flagged rows.")

    scores, certificate = None, None
    if test := _test_rows(train, held):
        X, y, against = test
        predictions = {"robustgen": model.predict(X)}
        if config.compare:
            from robustgen.cli.baselines import baselines

            predictions |= baselines(config.compare, model, train.X, train.y, X)
        scores = Scores(against, len(y), {name: float(np.mean(guess == y)) for name, guess in predictions.items()})
        summary |= {"accuracy": scores.accuracy, "accuracy_against": against}
        say("", f"Accuracy against {against} of {len(y):,} rows kept out of training (estimates):")
        say(*(f"  {accuracy:6.1%}  {name}" for name, accuracy in scores.accuracy.items()))
    if held:
        certificate = config.certify.apply(model, held.X, held.y)
        (folder / "certificate.json").write_text(certificate.to_json(), "utf-8")
        if label := held.layout.get("label"):
            write_table(held.content.assign(**{label: held.y}), folder / "held_out_rows.csv")
        say("", certificate)
    say("")
    write_report(
        model,
        folder / "report.html",
        title=config.data.path.name if config.data.path else str(config.data.name),
        content=_features(train),
        images=None if getattr(train.X, "ndim", 0) == 2 else train.X,
        scores=scores,
        certificates=[certificate] if certificate else [],
        columns=columns,
        notes=train.notes,
    )
    return summary


def _test_rows(train: Loaded, held: Loaded | None) -> tuple[Any, np.ndarray, str] | None:
    """Rows that were not trained on, the best labels that they have, and what those are."""
    if train.X_test is not None:
        return train.X_test, train.y_test, "the test labels"
    if held and held.y_true is not None:
        return held.X, held.y_true, "the unspoiled labels"
    return (held.X, held.y, "the given labels") if held else None
