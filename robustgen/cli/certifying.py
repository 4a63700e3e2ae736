"""Certificates, for the held-out rows of a fit or for a new file."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from robustgen.cli.config import Location, Reading, Section, Tolerances
from robustgen.cli.holdout import related
from robustgen.cli.loading import Loaded
from robustgen.cli.output import say
from robustgen.cli.serving import Predictor, Served
from robustgen.core.certificate import Certificate
from robustgen.core.words import few
from robustgen.data.subsets import one_of_each
from robustgen.io.cells import labels, typed
from robustgen.io.tables import read_table

if TYPE_CHECKING:
    from robustgen.bounds.assumptions import Noise


class Certify(Section):
    """The confidence of a certificate, and at most one assumption about the noise in the labels."""

    delta: float = Field(default=0.05, gt=0, lt=1)
    noise_at_most: float | None = Field(default=None, ge=0, le=1)
    symmetric_noise: float | None = Field(default=None, ge=0, lt=1)
    noise_at_least: float | None = Field(default=None, ge=0, lt=1)
    margin: float | None = Field(default=None, gt=0, le=1)
    noise_matrix: Location | None = None
    audited: bool = False
    average: Literal["rows", "groups"] = "rows"
    clip: float | None = Field(default=None, gt=0)
    tolerances: Tolerances = None

    @model_validator(mode="after")
    def _check_assumption(self) -> Self:
        stated = [self.noise_at_most, self.symmetric_noise, self.margin, self.noise_matrix, self.audited or None]
        if sum(each is not None for each in stated) > 1:
            raise ValueError("State only one assumption about the noise.")
        if self.tolerances and any(each is not None for each in stated):
            raise ValueError(
                "A bound under tolerances is on the given labels, and takes no assumption about the noise."
            )
        if self.noise_at_least is not None and self.margin is None:
            raise ValueError("A least rate of noise says nothing without a margin.")
        return self

    def check(self, kind: str) -> None:
        """Refuse settings that do not go with a `kind` of label."""
        if kind != "classes" and any(
            each is not None for each in (self.symmetric_noise, self.margin, self.noise_matrix)
        ):
            raise ValueError(f"That assumption is about classes. For {kind}, state --noise-at-most or --audited.")
        if self.tolerances and kind != "classes":
            raise ValueError(f"Only classes are certified under tolerances, and these labels are {kind}.")
        if self.clip and kind != "numbers":
            raise ValueError(f"Only the error of numbers is clipped, and these labels are {kind}.")

    def apply(self, model: Predictor, data: Loaded) -> Certificate:
        """Certify `model` on rows that it was not trained on."""
        from robustgen import bounds

        self.check(data.labelling.kind)
        if self.tolerances:
            return self._worst_case(model, data, self.tolerances)
        how = self.model_dump(include={"delta", "average", "clip"})
        how |= {"groups": data.extras["groups"], "sample_weight": data.extras.get("sample_weight")}
        if self.audited:
            return bounds.certify_audit(model, data.X, data.y, **how)
        return bounds.certify(model, data.X, data.y, noise=self._assumption(model), **how)

    def _worst_case(self, model: Predictor, data: Loaded, tolerances: dict[str, float]) -> Certificate:
        """The error when cells may be off. This bound needs independent rows, so it takes one of each group."""
        from robustgen.ball import WassersteinBall

        usable = np.flatnonzero(data.usable)
        scored = data.at(usable[one_of_each(data.extras["groups"][usable], np.random.default_rng(0))])
        ball = WassersteinBall(0, tolerances=data.by_column(tolerances))
        bound = ball.worst_case_error(model, scored.X, scored.y, delta=self.delta)
        averaging = ", averaged over groups" * (len(scored.y) < len(usable))
        averaging += ", without the weights" * ("sample_weight" in data.extras)
        return replace(bound, quantity=bound.quantity + averaging)

    def _assumption(self, model: Predictor) -> Noise | None:
        from robustgen import bounds

        if self.noise_at_most is not None:
            return bounds.AnyNoise(at_most=self.noise_at_most)
        if self.symmetric_noise is not None:
            return bounds.SymmetricNoise(at_least=self.symmetric_noise)
        if self.margin is not None:
            return bounds.MarginNoise(margin=self.margin, at_least=self.noise_at_least or 0.0)
        return bounds.KnownTransition(read_matrix(self.noise_matrix, model.classes_)) if self.noise_matrix else None


def read_matrix(path: Path, classes: np.ndarray) -> np.ndarray:
    """A table with the true classes down its first column and the given labels as its other headings."""
    table = read_table(path, map(str, classes))
    first = table.cells.columns[0]
    matrix = typed(table, map(str, classes))[0].set_axis(labels(table, [first], classes)[first])
    if sorted(map(str, matrix.index)) != sorted(map(str, classes)):
        raise ValueError(f"The first column of {path.name} must name each class once: {few(classes)}.")
    return matrix.loc[classes].to_numpy(float)


def certify_file(run: Path, path: Path, label: tuple[str, ...], reading: Reading, settings: Certify) -> Certificate:
    """Certify a saved model on a labelled file. Notes go to standard error, which keeps the result alone."""
    data = (served := Served(run)).labelled(path, reading, label)
    if data.y is None:
        raise ValueError("Name the array of labels with --label.")
    data.extras["groups"], notes = related(data)
    say(*data.notes, *notes, error=True)
    return settings.apply(served.model, data)
