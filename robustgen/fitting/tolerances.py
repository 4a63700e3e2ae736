"""Tolerances in the columns' own units, followed through the encoder into the space of the ball."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from robustgen.ball.tolerated import Tolerances
from robustgen.data.rows import Encoder
from robustgen.data.scaling import BOUND
from robustgen.data.tables import TableEncoder
from robustgen.networks.movers import BoxMover
from robustgen.views.base import Scorer
from robustgen.views.levels import LevelScores

FILLED = 3 * BOUND  # No guess at a filled cell lies farther out than this.


def check_amounts(tolerances: Tolerances) -> None:
    """Refuse anything but a mapping to finite amounts."""
    if not isinstance(tolerances, Mapping):
        raise ValueError(f"tolerances must map columns to amounts, such as {{'age': 2}}; got {tolerances!r}.")
    for name, amount in tolerances.items():
        if not (isinstance(amount, Real) and 0 <= float(amount) < math.inf):
            raise ValueError(f"The tolerance of column {name!r} must be a finite number of at least 0, got {amount!r}.")


@dataclass(frozen=True)
class Box:
    """How far each of the `encoder`'s numbers may be off, in its own units."""

    encoder: TableEncoder
    amounts: np.ndarray

    @classmethod
    def of(cls, encoder: Encoder, tolerances: Tolerances) -> Self:
        """Look the columns up by name, or by position if the table had no names."""
        check_amounts(tolerances)
        if not isinstance(encoder, TableEncoder) or encoder.reduction is not None:
            raise ValueError("tolerances need a table that is narrow enough for each column to be encoded by itself.")
        amounts, positions = np.zeros(encoder.n_columns), {str(name): j for j, name in enumerate(encoder.names)}
        for name, amount in tolerances.items():
            if (j := positions.get(str(name))) is None:
                raise ValueError(f"tolerances names the column {name!r}, which is not among {encoder.names[:20]}.")
            if amount and (role := encoder.schema.roles[j]) in ("category", "date", "text"):
                raise ValueError(f"tolerances are for columns of numbers, but {name!r} was read as a {role}.")
            amounts[j] = amount
        return cls(encoder, amounts[encoder.numeric])

    def diagonal(self, scales: Tensor | None) -> float:
        """The longest move in the space of the ball, whose `scales` stretch the encoded features."""
        reach = self._reach.clamp_max(2 * BOUND)
        return float((reach if scales is None else reach * scales[: len(reach)]).norm())

    def mover(self, shape: tuple[int, ...], n_outputs: int, scales: Tensor | None) -> BoxMover:
        """A generator that stays in this box."""
        mover, width, gaps = BoxMover(shape, n_outputs), len(self.amounts), torch.from_numpy(self.encoder.gaps)
        scales = torch.ones(shape) if scales is None else scales
        mover.amounts[:width], mover.limits[:] = self._reach * scales[:width], BOUND * scales
        mover.flags[gaps] = width + torch.arange(len(gaps))
        return mover

    def corners(self, X: Any, x: Tensor, scorers: Sequence[Scorer]) -> tuple[Tensor, Tensor]:
        """What encloses all encodings of the rows `X` within tolerance. `x` is their own, and the `scorers`'."""
        encoder, width = self.encoder, len(self.amounts)
        coded = [encoder.coded[k][0] for scorer in scorers if isinstance(scorer, LevelScores) for k in scorer.used]
        if names := [encoder.names[j] for j in coded if j in self._columns]:
            raise ValueError(f"This model reads {names[0]!r} as a code. Pass tolerances to it and fit it again.")
        raw, corners = encoder.raw_numbers(X, np.arange(len(x))), (x.clone(), x.clone())
        filled, moving = np.isnan(raw), ~np.isnan(raw) & (self.amounts > 0)
        filled[:, encoder.gaps] = False  # Any other missing cell follows those that move, and is guessed at.
        for side, corner in zip((-1, 1), corners, strict=True):
            ends = torch.from_numpy(encoder.scaler.transform(raw + side * self.amounts))
            ends[torch.from_numpy(filled)] = side * FILLED
            corner[:, :width] = torch.where(torch.from_numpy(moving | filled), ends, x[:, :width])
        return corners

    @property
    def _columns(self) -> np.ndarray:
        return self.encoder.numeric[self.amounts > 0]

    @property
    def _reach(self) -> Tensor:
        """The amounts in units of the columns' scales, which the squash can only shrink."""
        return torch.from_numpy(np.minimum(self.amounts / self.encoder.scaler.scale, 1e6)).float()
