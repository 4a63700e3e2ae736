"""The weighted rows that a game imitates or aligns with."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from robustgen.core.game import Sample
from robustgen.core.model import Rows
from robustgen.core.random import Random
from robustgen.data.rows import sample_rows
from robustgen.engine import Runtime
from robustgen.engine.turns import Draw


@dataclass(eq=False)
class Population:
    """Encoded `rows` with their `weights` and, unless `codes` is None, their classes."""

    rows: Rows
    weights: np.ndarray
    codes: np.ndarray | None
    n_classes: int

    def drawn_on(self, runtime: Runtime) -> Draw:
        """Draws a `Sample` in proportion to the weights."""
        placed, cumulative = runtime.place(self.rows), torch.tensor(self.weights.cumsum(), device=runtime.device)
        codes = None if self.codes is None else torch.tensor(self.codes, device=runtime.device)

        def draw(rng: Random, n: int) -> Sample:
            index = rng.weighted(cumulative, n)
            return Sample(placed[index], None if codes is None else one_hot(codes[index], self.n_classes).float())

        return draw

    @cached_property
    def sample(self) -> tuple[Sample, Tensor]:
        """As many rows as statistics need, and the share of the weight that each has."""
        index = sample_rows(np.flatnonzero(self.weights), math.prod(self.rows.shape[1:]) + self.n_classes, 0)
        labels = None if self.codes is None else one_hot(torch.tensor(self.codes[index]), self.n_classes).float()
        shares = torch.tensor(self.weights[index] / self.weights[index].sum()).float()
        return Sample(self.rows[torch.tensor(index)], labels), shares

    @cached_property
    def extent(self) -> Tensor:
        """The least and greatest value of each column, stacked; all pixels share theirs."""
        x = self.sample[0].x
        return torch.stack([end.expand(x.shape[1:]) for end in x.aminmax(dim=0 if x.ndim == 2 else None)])
