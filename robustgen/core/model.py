"""What the layers below the estimators may know of a fitted model and of its data."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
from scipy import sparse
from torch import Tensor, nn


class Rows(Protocol):
    """Encoded rows, read by index. A tensor is one; so is a reader over data too large to hold."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: Tensor | slice, /) -> Tensor: ...


type Matrix = Rows | np.ndarray | sparse.csr_array


@runtime_checkable
class Fitted(Protocol):
    """A fitted classifier: `encode` maps inputs to the space of the ball, and `network_` maps that to logits."""

    classes_: np.ndarray

    @property
    def network_(self) -> nn.Module: ...

    def encode(self, X: Any) -> Rows: ...

    def predict(self, X: Any) -> np.ndarray: ...


class Encoding(Protocol):
    """A map from a user's rows to numbers, fitted without labels."""

    kind: str

    def transform(self, X: Any) -> Rows: ...

    def describe(self) -> dict[str, str]: ...


@runtime_checkable
class Encoded(Protocol):
    """A fitted model that reads its input through an encoder of its own."""

    @property
    def encoder_(self) -> Encoding: ...


class Ball(Protocol):
    """A set of distributions around a sample. `space` says in words where its lengths are measured."""

    space: str


@runtime_checkable
class Trained(Protocol):
    """A model that was trained over a ball."""

    @property
    def ball_(self) -> Ball: ...


class Targeted(Protocol):
    """What a model predicts: ``"classes"``, ``"numbers"`` or ``"tags"``."""

    @property
    def kind(self) -> str: ...


@runtime_checkable
class Tasked(Protocol):
    """A fitted model that names its kind of target."""

    @property
    def task_(self) -> Targeted: ...


@runtime_checkable
class Averaged(Protocol):
    """A network whose logits are the mean of its members' logits."""

    def unstack(self) -> list[nn.Module]:
        """The members, as ordinary torch modules."""


class Mapped:
    """`rows` seen through a function that treats each row apart, and keeps its shape unless `width` is given."""

    def __init__(self, rows: Rows, function: Callable[[Tensor], Tensor], width: int | None = None) -> None:
        self.rows, self.function, self.shape = rows, function, rows.shape if width is None else (len(rows), width)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Tensor | slice, /) -> Tensor:
        return self.function(self.rows[index])


class Selected:
    """The rows at `positions`, read only when they are asked for."""

    def __init__(self, rows: Rows, positions: Tensor) -> None:
        self.rows, self.positions, self.shape = rows, positions, (len(positions), *rows.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Tensor | slice, /) -> Tensor:
        return self.rows[self.positions[index.to(self.positions.device) if isinstance(index, Tensor) else index]]


def chunks(rows: Rows, size: int = 4096) -> Iterator[Tensor]:
    """Read `rows` in order, at most `size` at a time."""
    return (rows[start : start + size] for start in range(0, len(rows), size))
