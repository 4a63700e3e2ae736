"""Certificates, for the held-out rows of a fit or for a new file."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from robustgen.cli.config import Location, Reading, Section
from robustgen.cli.loading import group_codes
from robustgen.cli.output import say
from robustgen.cli.serving import Predictor, load_new, load_predictor, model_file
from robustgen.core.certificate import Certificate
from robustgen.core.words import few, fold
from robustgen.data.subsets import one_of_each, take
from robustgen.io.cells import labels, typed
from robustgen.io.tables import Table, read_table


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

    def apply(self, model: Predictor, X: Any, y: np.ndarray) -> Certificate:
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


def certify_file(run: Path, path: Path, label: str | None, reading: Reading, settings: Certify) -> Certificate:
    """Certify a saved model on a labelled file. Notes go to standard error, which keeps the result alone."""
    path.stat()
    model = load_predictor(model_file(run))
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
