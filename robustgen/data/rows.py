"""What every encoder shares: the interface, rows read on demand, and bounded samples."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustgen.core.examples import Form
from robustgen.core.model import Rows
from robustgen.data.kinds import ColumnType
from robustgen.data.schema import Column

Index = np.ndarray | slice

EAGER_BYTES = 400_000_000
SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 10_000_000
BLOCK_CELLS = 400_000  # A block this small stays in the processor's cache between passes.


class LazyRows:
    """Rows that `read` makes from an index whenever they are asked for.

    `spread` gives the standard deviation of each leading number of those rows, or None if no gap was filled.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        read: Callable[[Index], np.ndarray],
        spread: Callable[[Index], np.ndarray | None] = lambda index: None,
    ) -> None:
        self.shape, self.read, self.spread = shape, read, spread

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Tensor | Index, /) -> Tensor:
        if isinstance(index, slice):
            return torch.from_numpy(self.read(index))
        positions = np.asarray(index.cpu() if isinstance(index, Tensor) else index)
        positions = np.flatnonzero(positions) if positions.dtype == bool else positions
        return torch.from_numpy(self.read(positions.ravel())).reshape(*positions.shape, *self.shape[1:])


class Encoder(ABC):
    """A map, fitted without labels, from a user's rows to the float32 space that networks and the ball work in.

    Attributes
    ----------
    kind : {"table", "image", "embedding"}
    shape : tuple of int
        The shape of one encoded row.
    form : {"table", "vector", "text", "image"}
        As `kind`, but "text" for nothing but text, and otherwise "vector" wherever no single column means much: an
        embedding, or hundreds of numbers.
    schema : mapping of str to Column
        What each column of a table holds. It is empty for other input.
    level_counts : list of int
        The number of levels in each column that has too many for indicators, or whose numbers might be codes.
    """

    kind: str
    shape: tuple[int, ...]
    schema: Mapping[str, Column] = MappingProxyType({})

    @property
    def form(self) -> Form:
        return "vector" if self.kind == "embedding" else "image" if self.kind == "image" else "table"

    @property
    def level_counts(self) -> list[int]:
        return []

    def levels(self, X: Any, chosen: Sequence[int] | None = None) -> np.ndarray:
        """Each row's level in all or `chosen` columns of `level_counts`: -1 if missing, or seen once or never."""
        return np.empty((len(self.read(X)), 0), np.int32)

    def remember(self, types: Mapping[str, ColumnType]) -> None:  # noqa: B027
        """Record how the columns were written in the file that they came from, so that such text is read alike."""

    @abstractmethod
    def read(self, X: Any) -> Rows:
        """Validate `X` and return its rows, to be encoded when they are indexed."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """How each column was understood."""

    def inverse(self, encoded: Tensor) -> Any:
        """Turn encoded rows, such as a generator's, back into the form that the encoder was fitted on."""
        raise ValueError(
            "Text, backbone embeddings and very wide input cannot be rebuilt from their encoded rows. "
            "For images, fit with backbone=None."
        )

    def transform(self, X: Any) -> Rows:
        """Encode `X`: as a tensor if that takes under 400 MB, and otherwise as rows encoded batch by batch."""
        rows = self.read(X)
        return gather(rows) if 4 * math.prod(rows.shape) < EAGER_BYTES else rows


def gather(rows: Rows) -> Tensor:
    """Read all of `rows` into one tensor, with no temporary of that size."""
    size = max(16, min(8192, BLOCK_CELLS // math.prod(rows.shape[1:])))
    first = rows[:size]
    if len(rows) <= size:
        return first
    whole = first.new_empty(rows.shape)
    whole[:size] = first
    for start in range(size, len(rows), size):
        whole[start : start + size] = rows[start : start + size]
    return whole


def sample_rows(candidates: np.ndarray, width: float, seed: int) -> np.ndarray:
    """Choose, in order, as many of `candidates` as statistics need and memory allows at `width` cells a row."""
    size = int(np.clip(SAMPLE_CELLS / max(width, 1), 200, SAMPLE_ROWS))
    if len(candidates) <= size:
        return candidates
    return np.sort(np.random.default_rng(seed).choice(candidates, size, replace=False))


def plain_array(X: Any) -> np.ndarray:
    """A tensor, a masked array or nested lists as an ordinary array."""
    if isinstance(X, Tensor):
        return (X.float() if X.is_floating_point() and X.element_size() < 4 else X).numpy(force=True)
    if isinstance(X, np.ma.MaskedArray):
        return np.where(X.mask, np.nan, X.data)
    if isinstance(X, list | tuple):
        # Left to itself, numpy would turn the numbers beside a string into strings as long as the longest.
        cells = np.array(X, object)
        return cells if any(isinstance(cell, str) for cell in cells.flat) else np.asarray(X)
    return np.asarray(X)
