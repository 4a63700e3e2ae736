"""What the rows themselves show about whether they are a hold-out: training rows among them, and copies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from scipy import sparse
from torch.utils.data import Dataset, IterableDataset

from robustgen.ball.models import unwrap
from robustgen.core.arrays import as_array
from robustgen.core.copies import Shadow
from robustgen.core.fingerprint import Fingerprint
from robustgen.core.model import Encoded, Matrix

INDEPENDENT = "the rows are independent draws from one population: none is a copy of another, or shares its group"
UNSEEN = "neither the rows nor their groups played a part in training, stopping or tuning"
N_REREAD = 24  # A flip with even chances escapes this many second readings once in 17 million times.


@runtime_checkable
class Remembering(Protocol):
    """A model that can recognise the rows that it learned from."""

    @property
    def fingerprint_(self) -> Fingerprint | None: ...

    def encode(self, X: Any) -> Matrix: ...


@runtime_checkable
class Adapted(Protocol):
    """A model that took its labels from `source_model_`. Its own fingerprint is of the rows that it adapted to."""

    source_model_: Remembering


@dataclass
class HoldOut:
    """Rows offered as a hold-out for a model.

    Attributes
    ----------
    codes : their class numbers, if the model predicts classes
    scored : a mask of the rows that the bound uses
    """

    model: Any
    X: Any
    codes: np.ndarray | None
    scored: np.ndarray

    def __post_init__(self) -> None:
        self.model, self.X, _ = unwrap(self.model, self.X)
        self.teacher = self.model.source_model_ if isinstance(self.model, Adapted) else self.model

    def doubts(self) -> tuple[bool, list[str]]:
        """Refuse rows that are mostly training data. Otherwise say whether nothing is guaranteed, with notes."""
        doubts = [f"{doubt}, so nothing is guaranteed." for doubt in self._doubts()]
        if self.training_share is None:
            unchecked = "The model keeps no fingerprint of its training rows, so overlap with them was not checked."
            return bool(doubts), [*doubts, unchecked]
        return bool(doubts), doubts

    @cached_property
    def training_share(self) -> float | None:
        """The estimated share of the rows that the model was trained on; None if it keeps no fingerprint."""
        return self._share(self.teacher)

    @cached_property
    def originals(self) -> np.ndarray:
        """For each scored row, the position among them of the row that stands for it: itself, unless it is a copy."""
        return np.arange(self.scored.sum()) if self._shadow is None else self._shadow.originals()

    def _doubts(self) -> Iterator[str]:
        if (share := self.training_share or 0) > 0.5:
            raise ValueError(
                f"About {share:.0%} of these rows are the model's training data, on which its error is too low to "
                "certify. Set hold-out rows aside before fitting."
            )
        if share:
            yield f"At least about {share:.0%} of these rows are the model's training data"
        elif (own := _fingerprint(self.teacher)) and self.codes is not None and own.has_labels(self.codes):
            yield "These are the training labels in their order: the rows seem to be the training data, changed"
        if self.teacher is not self.model and (share := self._share(self.model) or 0):
            yield f"The model was adapted to about {share:.0%} of these rows"
        if _is_random(self.X):
            yield (
                "These rows change each time they are read, which would hide training data among them. "
                "Until they are passed without their random transform they are no hold-out"
            )

    def _share(self, model: object) -> float | None:
        if not isinstance(model, Remembering) or (fingerprint := model.fingerprint_) is None:
            return None
        if not (fingerprint.from_encoder and isinstance(model, Encoded)):
            shadow = Shadow.of(model.encode(self.X))[self.scored]
        elif model.encoder_ is self.model.encoder_ and self._shadow is not None:
            shadow = self._shadow
        else:
            shadow = Shadow.of(model.encoder_.transform(self.X))[self.scored]
        return fingerprint.copied(shadow, None if self.codes is None else self.codes[self.scored])

    @cached_property
    def _shadow(self) -> Shadow | None:
        rows = self.model.encoder_.transform(self.X) if isinstance(self.model, Encoded) else _numbers(self.X)
        return None if rows is None or rows.shape[0] != len(self.scored) else Shadow.of(rows)[self.scored]


def _fingerprint(model: object) -> Fingerprint | None:
    return model.fingerprint_ if isinstance(model, Remembering) else None


def _numbers(X: Any) -> Matrix | None:
    """Numbers that are equal where the cells of `X` are, for a model whose encoding is unknown."""
    if sparse.issparse(X):
        return sparse.csr_array(X)
    if not (hasattr(X, "__array__") or (isinstance(X, list | tuple) and np.ndim(X[0]) < 2)):
        return None
    cells = np.array(X, object) if isinstance(X, list | tuple) else as_array(X)
    if cells.ndim > 2 and cells.dtype.kind in "fiub":
        return cells
    flat = cells.ravel() if cells.dtype.kind in "fiub" else np.array(list(map(str, cells.flat)), object)
    return pd.util.hash_array(flat).reshape(len(cells), -1) / 2.0**64


def _is_random(X: Any) -> bool:
    """Whether `X` is a Dataset that gives another input when an item is read again."""
    if not isinstance(X, Dataset) or isinstance(X, IterableDataset):
        return False

    def read(position: int) -> bytes:
        item = X[position]
        cells = as_array(item[0] if isinstance(item, tuple | list) else item)
        return repr(cells.tolist()).encode() if cells.dtype == object else cells.tobytes()

    positions = np.linspace(0, len(X) - 1, N_REREAD).astype(int).tolist()  # type: ignore[arg-type]
    return any(read(position) != read(position) for position in positions)
