"""Using a saved model on a new file: predictions and certificates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from robustgen.cli.config import Location, Reading, Section
from robustgen.cli.loading import group_codes, load_new, named_columns
from robustgen.cli.output import is_leader, say
from robustgen.core.certificate import Certificate
from robustgen.core.words import few, fold
from robustgen.data.subsets import one_of_each, take
from robustgen.io.cells import labels, typed
from robustgen.io.tables import Table, read_table, write_table


class Certify(Section):
    """The confidence of a certificate, and at most one assumption about the noise in the labels."""

    delta: float = Field(default=0.05, gt=0, lt=1)
    noise_at_most: float | None = Field(default=None, ge=0, le=1)
    symmetric_noise: float | None = Field(default=None, ge=0, lt=1)
    noise_at_least: float | None = Field(default=None, ge=0, lt=1)
    margin: float | None = Field(default=None, gt=0, le=1)
    noise_matrix: Location | None = None
    audited: bool = False

    @model_validator(mode="after")
    def _check_assumption(self) -> Self:
        stated = [self.noise_at_most, self.symmetric_noise, self.margin, self.noise_matrix, self.audited or None]
        if sum(each is not None for each in stated) > 1:
            raise ValueError("State only one assumption about the noise.")
        if self.noise_at_least is not None and self.margin is None:
            raise ValueError("A least rate of noise says nothing without a margin.")
        return self

    def apply(self, model: Any, X: Any, y: np.ndarray) -> Certificate:
        """Certify `model` on rows that it was not trained on."""
        from robustgen import bounds

        if self.audited:
            return bounds.certify_audit(model, X, y, self.delta)
        noise: Any = None
        if self.noise_at_most is not None:
            noise = bounds.AnyNoise(at_most=self.noise_at_most)
        elif self.symmetric_noise is not None:
            noise = bounds.SymmetricNoise(at_least=self.symmetric_noise)
        elif self.margin is not None:
            noise = bounds.MarginNoise(margin=self.margin, at_least=self.noise_at_least or 0.0)
        elif self.noise_matrix:
            noise = bounds.KnownTransition(_read_matrix(self.noise_matrix, model.classes_))
        return bounds.certify(model, X, y, delta=self.delta, noise=noise)


def _read_matrix(path: Path, classes: np.ndarray) -> np.ndarray:
    """A table with the true classes down its first column and the given labels as its other headings."""
    table = read_table(path, map(str, classes))
    first = table.cells.columns[0]
    matrix = typed(table, map(str, classes))[0].set_axis(labels(table, [first], classes)[first])
    if sorted(map(str, matrix.index)) != sorted(map(str, classes)):
        raise ValueError(f"The first column of {path.name} must name each class once: {few(classes)}.")
    return matrix.loc[classes].to_numpy(float)


def _load(run: Path, path: Path) -> Any:
    for each in (run / "model.safetensors" if run.is_dir() else run, path):
        each.stat()  # A mistyped path is reported before torch is imported.

    from robustgen.io.models import load

    if not hasattr(model := load(run), "classes_"):
        raise ValueError(f"{run} holds a {type(model).__name__}, which is not a classifier.")
    return model


def write_predictions(run: Path, path: Path, out: Path, reading: Reading, keep: Sequence[str], overwrite: bool) -> None:
    """Write each row's predicted class and class probabilities, then the columns in `keep`."""
    if out.is_dir() or out.suffix.lower() not in ("", ".csv", ".txt"):
        raise ValueError(f"Predictions are written as CSV. Give --out a name such as predictions.csv, not {out}.")
    if out.exists() and out.stat().st_size and not overwrite:
        with out.open("rb") as earlier:
            if b"prediction," not in earlier.read(14) or out.samefile(path):
                raise FileExistsError(f"{out} exists and is not an earlier prediction. Pass --overwrite to replace it.")
    model = _load(run, path)
    data = load_new(model, path, reading)
    names = data.content.index
    source = Table(path.name, data.content if names.name in data.content else data.content.reset_index())
    kept = source.cells[named_columns(source, ["file"] if path.is_dir() else keep)].reset_index(drop=True)
    chances = model.predict_proba(data.X)
    result = pd.DataFrame(chances.astype(float).round(8), columns=[f"p_{name}" for name in model.classes_])
    result.insert(0, "prediction", model.classes_[chances.argmax(1)])
    if is_leader():
        write_table(pd.concat([result, kept], axis=1), out)
    if names.name == "row" and names[-1] - names[0] >= len(names) and not keep:
        data.notes.append("Rows were set aside, so the lines no longer match the file's. --keep row numbers them.")
    say(*data.notes, f"Wrote {len(result):,} predictions to {out}")


def certify_file(run: Path, path: Path, label: str | None, reading: Reading, settings: Certify) -> Certificate:
    """Certify a saved model on a labelled file. Notes go to standard error, which keeps the result alone."""
    model = _load(run, path)
    layout = getattr(model, "file_layout_", {})
    data = load_new(model, path, reading, label or layout.get("label"))
    if data.y is None:
        raise ValueError("Name the column of labels with --label.")
    rows = np.flatnonzero(pd.notna(data.y))
    if settings.audited and len(rows) < len(data.y):
        raise ValueError("Every row of an audit needs a label, since leaving out the hard ones would bias it.")
    if len(rows) < len(data.y):
        data.notes.append(f"Set aside {len(data.y) - len(rows):,} rows without a label.")
    if (group := layout.get("group")) and fold(group) in map(fold, data.content):
        groups = group_codes(Table(path.name, data.content).text(group))
        rows = rows[one_of_each(groups[rows], np.random.default_rng(0))]
        data.notes.append(f"Scored one random row of each {group!r} ({len(rows):,}), as rows must be independent.")
    say(*data.notes, error=True)
    return settings.apply(model, take(data.X, rows), data.y[rows])
