"""What every view is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from robustgen.core.examples import Examples
from robustgen.core.model import Rows
from robustgen.data.rows import Encoder
from robustgen.tasks.base import Task

type Cut = tuple[int, float]


@dataclass(frozen=True)
class Source:
    """The user's `X`, its fitted `encoder`, and the `positions` in `X` of the examples."""

    encoder: Encoder
    X: Any
    positions: np.ndarray


class Scorer(ABC):
    """The part of a view that is stored with the model, because it sees something that the encoded rows lack."""

    width: int

    @abstractmethod
    def columns(self, encoder: Encoder, X: Any) -> np.ndarray:
        """What is appended to the encoded rows of `X`: float32, shaped ``(n, width)``."""


@dataclass(frozen=True)
class Scores:
    """What a view found. No row's label, nor that of any row in its group, has reached its entries.

    Attributes
    ----------
    predictions : by name, predictions of the task's `signal`, in its shape
    relevance : how much each column of the rows matters, if the view can tell
    scorer, columns : a `Scorer`, and its columns for the examples themselves, cross-fitted
    cuts : lists the columns and thresholds at which trees split the rows, the most useful first. That takes a while
    """

    predictions: dict[str, np.ndarray]
    relevance: np.ndarray | None = None
    scorer: Scorer | None = None
    columns: np.ndarray | None = None
    cuts: Callable[[], list[Cut]] | None = None


class View(ABC):
    """A quick model of another kind than the network. To add one, subclass this and list it in `views.VIEWS`."""

    forms: ClassVar[tuple[str, ...]] = ("table", "vector", "text")
    appends: ClassVar[bool] = False  # Whether it may widen the rows, which a ready-made network could not take.

    @classmethod
    def of(cls, source: Source, task: Task) -> Self | None:
        """The view of this input, or None if it has nothing to say of it."""
        return cls() if source.encoder.form in cls.forms else None

    @abstractmethod
    def cross_fit(self, examples: Examples, task: Task, seed: int) -> Scores:
        """Predict every row from the labels of the other groups."""


class Joined:
    """`rows` with `columns` appended, read only when they are asked for."""

    def __init__(self, rows: Rows, columns: Tensor) -> None:
        self.rows, self.columns, self.shape = rows, columns, (len(rows), rows.shape[1] + columns.shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Tensor | slice, /) -> Tensor:
        return torch.cat([self.rows[index], self.columns[index]], -1)


def joined(rows: Rows, columns: np.ndarray) -> Rows:
    """`rows` with `columns` appended. A tensor stays one."""
    whole = Joined(rows, torch.from_numpy(columns))
    return whole[:] if isinstance(rows, Tensor) else whole
