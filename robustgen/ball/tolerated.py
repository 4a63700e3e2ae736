"""Certificates for the worst loss and error when some columns may be off by stated amounts, in their own units."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from scipy import special
from torch import Tensor

from robustgen.ball import attack, duals
from robustgen.ball.models import GIVEN_SPACE, unwrap
from robustgen.ball.scored import Score, row_losses
from robustgen.ball.worst_case import EXACT, Exposed
from robustgen.core.arrays import as_array
from robustgen.core.certificate import Certificate
from robustgen.core.model import Rows

Tolerances = Mapping[Hashable, float]


@runtime_checkable
class Tolerant(Protocol):
    """A model that knows between which corners, shaped like its encoded rows, a row within tolerance must lie."""

    def tolerance_box(self, X: Any, tolerances: Tolerances) -> tuple[Rows, Rows]: ...


class BoxAdversary(Exposed):
    """Lets every row be off by up to its tolerance in each named column at once. The rest stays fixed.

    It answers the same questions as `Adversary`, but a box has no radius, so that argument is ignored.
    """

    def __init__(self, model: Any, X: Any, y: Any, tolerances: Tolerances, attack: bool = True) -> None:
        super().__init__(model, X, y)
        self.tolerances, self.attack = dict(tolerances), attack
        inner, rows, _ = unwrap(model, X)
        if rows is not X or not (isinstance(inner, Tolerant) or self.scored.space == GIVEN_SPACE):
            raise TypeError(f"The columns' own units cannot be followed through {model!r}.")
        self.corners = inner.tolerance_box(X, self.tolerances) if isinstance(inner, Tolerant) else self._amounts(inner)

    def loss(self, radius: float = 0.0) -> Certificate:
        value = float(special.logsumexp(-self._proved_margins, 1).mean())
        exact = self.scored.is_linear and not self.n_departures and self.scored.logits.shape[1] == 2
        lower = value if exact else self._attacked(row_losses).mean() if self._can_attack else None
        bound = self._result("cross-entropy", value, self.scored.losses.mean(), f"these {self.scored.n_rows} rows")
        return self.of_loss(replace(bound, lower=lower, note=EXACT if exact else ""))

    def error(self, radius: float = 0.0, delta: float | None = None) -> Certificate:
        # A row is safe if only its own column, which is 0, is not positive.
        unproved = (~(self._proved_margins > 0)).sum(1) > 1
        rows = f"these {self.scored.n_rows} rows" if delta is None else "the population of the rows"
        bound = self._result("error rate", unproved.mean(), np.mean(self.scored.margins.min(1) <= 0), rows)
        if delta is not None:
            return self.of_population(bound, lambda kept: duals.count_bound(unproved[kept], delta), delta)
        exact = self.scored.is_linear and not self.n_departures
        lower = bound.value if exact else self.attacked_error() if self._can_attack else None
        return replace(bound, lower=lower, vacuous=bool(unproved.all()), note=EXACT if exact else "")

    def attacked_error(self, radius: float = 0.0) -> float:
        """The error that an attack reaches, which is only an estimate from below of the worst case."""
        return float(np.mean(self._attacked(attack.deficit) >= 0))

    @property
    def _can_attack(self) -> bool:
        """The box of a filled cell holds every value that the model averages over, which no tolerance can reach."""
        return self.attack and not self.n_departures

    def _amounts(self, model: Any) -> Tensor:
        """How far each feature may move, for a model that takes the features as they are."""
        names = list(getattr(model, "feature_names_in_", getattr(self.X, "columns", range(self.scored.shape[0]))))
        if unknown := [name for name in self.tolerances if name not in names]:
            raise ValueError(f"tolerances names the column {unknown[0]!r}, which X does not have.")
        amounts = torch.tensor([self.tolerances.get(name, 0.0) for name in names], dtype=torch.float64)
        if len(self.scored.shape) > 1 or not (amounts.isfinite() & (amounts >= 0)).all():
            raise ValueError(f"tolerances must be finite amounts of at least 0, for a table; got {self.tolerances}.")
        return amounts

    def _boxes(self) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Batches of rows, with their labels and their lowest and highest corners."""
        positions, start = torch.from_numpy(np.flatnonzero(self.labelled)), 0
        for x, codes in self.scored.batches():
            if isinstance(self.corners, Tensor):
                low, high = (x + side * self.scored.placed(self.corners) for side in (-1, 1))
            else:
                low, high = (self.scored.placed(corner[positions[start : start + len(x)]]) for corner in self.corners)
            start += len(x)
            yield x, codes, low, high

    @cached_property
    def _proved_margins(self) -> np.ndarray:
        """At most each row's own logit minus every other, anywhere in its box."""
        found = []
        for _, codes, low, high in self._boxes():
            centre, reach = (low + high) / 2, (high - low) / 2
            if self.relaxation is not None:
                found.append(as_array(self.relaxation.margins(centre, reach, codes)))
            else:
                logits = self.scored.forward(centre)
                margins = as_array(logits.gather(1, codes[:, None]) - logits)
                found.append(margins - as_array(reach.norm(dim=1, keepdim=True)) * self.slopes[as_array(codes)])
        return np.concatenate(found)

    def _attacked(self, score: Score) -> np.ndarray:
        return np.concatenate([as_array(attack.in_box(self.scored, score, *box)) for box in self._boxes()])

    def _result(self, what: str, value: float, observed: float, rows: str) -> Certificate:
        amounts = ", ".join(f"column {name!r} off by up to {amount:.4g}" for name, amount in self.tolerances.items())
        moved = f"{rows}, each with {amounts or 'no column off'}, and the other columns and the labels as given"
        return Certificate(f"worst-case {what}", value, moved, observed=float(observed), space="the columns' own units")
