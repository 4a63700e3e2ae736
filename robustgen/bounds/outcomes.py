"""Scoring held-out rows: each one's loss in [0, 1], for classes, numbers and tags."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, is_regressor
from torch import nn

from robustgen.ball.models import unwrap
from robustgen.ball.scored import Scored
from robustgen.core.arrays import as_array, class_codes, label_array

_COLLECTIONS = list | tuple | set | frozenset | np.ndarray


@dataclass(frozen=True)
class Classified:
    """Given and predicted class numbers, with -1 for no label or one that the model does not know."""

    given: np.ndarray
    predicted: np.ndarray
    n_classes: int


@dataclass(frozen=True)
class Outcomes:
    """Each row's loss, as a share of `scale`, and whether it has a label. `quantity` names the mean loss."""

    quantity: str
    losses: np.ndarray
    labelled: np.ndarray
    scale: float = 1.0
    classified: Classified | None = None
    assumptions: tuple[str, ...] = ()
    details: dict[str, float] = field(default_factory=dict)

    def __getitem__(self, rows: np.ndarray) -> Self:
        whole = self.classified
        part = None if whole is None else Classified(whole.given[rows], whole.predicted[rows], whole.n_classes)
        return replace(self, losses=self.losses[rows], labelled=self.labelled[rows], classified=part)


def outcomes(model: Any, X: Any, y: Any, clip: float | None) -> Outcomes:
    """Compare the predictions of `model` with `y`, in the way that suits what it predicts."""
    inner, bare = unwrap(model)[0], isinstance(model, nn.Module) and not hasattr(model, "predict")
    if clip is not None or (isinstance(inner, BaseEstimator) and is_regressor(inner)):
        clip = getattr(inner, "error_clip_", None) if clip is None else clip
        if clip is None or not 0 < clip < math.inf:
            raise ValueError(
                f"A regressor's error has no bound unless it is clipped, so clip must be a positive number in the "
                f"units of y, chosen without looking at these rows; got {clip}."
            )
        return _of_numbers(Scored(model, X).outputs if bare else model.predict(X), y, float(clip))
    if bare:
        logits = Scored(model, X).logits
        return _of_classes(logits.argmax(1), y, np.arange(logits.shape[1]))
    predicted, classes = model.predict(X), getattr(model, "classes_", None)
    if _has_lists(predicted) or (np.ndim(predicted) == 2 and np.shape(predicted)[1] > 1):
        return _of_tags(predicted, y, classes)
    return _of_classes(as_array(predicted), y, classes)


def _of_classes(predicted: np.ndarray, y: Any, classes: np.ndarray | None) -> Outcomes:
    y = label_array(y)
    _check_shapes(y, predicted, 1)
    labelled = ~pd.isna(y)
    classes = pd.unique(y[labelled]) if classes is None else classes
    given, predicted = class_codes(classes, y), class_codes(classes, predicted)
    if labelled.any() and not ((given >= 0).any() and (predicted >= 0).any()):
        raise ValueError("The hold-out labels and the model's classes have no value in common; check their types.")
    wrong = (given != predicted) | (given < 0)
    return Outcomes("error rate", 1.0 * wrong, labelled, classified=Classified(given, predicted, max(len(classes), 2)))


def _of_numbers(predicted: Any, y: Any, clip: float) -> Outcomes:
    y, predicted = (x[:, 0] if x.shape[1:] == (1,) else x for x in (_floats(y), _floats(predicted)))
    _check_shapes(y, predicted, 1)
    return Outcomes(
        f"mean absolute error, clipped at {clip:.4g},",
        np.fmin(np.abs(y - predicted) / clip, 1),  # A prediction of NaN counts in full.
        ~np.isnan(y),
        clip,
        assumptions=("the clip was chosen without looking at these rows",),
        details={"clip": clip},
    )


def _of_tags(predicted: Any, y: Any, tags: Any) -> Outcomes:
    if isinstance(y, pd.DataFrame) and np.ndim(tags) == 1 and set(y.columns) == set(tags):
        y = y[list(tags)]
    y, predicted = _tag_matrix(y, tags), _tag_matrix(predicted, tags)
    _check_shapes(y, predicted, 2)
    known = ~np.isnan(y)
    if not np.isin(y[known], (0, 1)).all():
        raise ValueError("With several outputs a row, each must be a tag of 0 or 1. Certify other outputs one by one.")
    losses = ((y != predicted) & known).sum(1) / known.sum(1).clip(1)
    return Outcomes("share of a row's tags that are wrong", losses, known.any(1), details={"n_tags": y.shape[1]})


def _has_lists(rows: Any) -> bool:
    """Whether `rows` holds a collection of tags for each row, as opposed to a label or a matrix of 0 and 1."""
    if getattr(rows, "ndim", 1) != 1 or (isinstance(rows, np.ndarray) and rows.dtype != object):
        return False
    lists = [row for row in rows if isinstance(row, _COLLECTIONS)]
    matrix = len({len(row) for row in lists}) == 1 and all(len(row) > 1 and set(row) <= {0, 1} for row in lists)
    return bool(lists) and not matrix


def _tag_matrix(rows: Any, tags: Any) -> np.ndarray:
    if not _has_lists(rows):
        return _floats(rows.toarray() if sparse.issparse(rows) else rows)
    if tags is None:
        raise ValueError("The model does not name its tags in classes_, so pass y as rows by tags of 0 and 1.")
    matrix = np.zeros((len(rows), len(tags)))
    for line, row in zip(matrix, rows, strict=True):
        if not isinstance(row, _COLLECTIONS):
            line[:] = np.nan
        elif unknown := set(row) - set(tags):
            raise ValueError(f"The model does not know the tag {unknown.pop()!r}. Leave it out of y to score the rest.")
        else:
            line[:] = [tag in row for tag in tags]
    return matrix


def _floats(values: Any) -> np.ndarray:
    values = label_array(values)
    return (np.where(pd.isna(values), np.nan, values) if values.dtype == object else values).astype(float)


def _check_shapes(y: np.ndarray, predicted: np.ndarray, ndim: int) -> None:
    if y.shape != predicted.shape or y.ndim != ndim:
        raise ValueError(f"Expected one label for each prediction, got shapes {y.shape} and {predicted.shape}.")
