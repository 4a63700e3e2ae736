"""Certificates for the worst loss and error of a model inside a ball."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from robustgen.ball import attack, duals
from robustgen.ball.overlap import INDEPENDENT, UNSEEN, HoldOut
from robustgen.ball.scored import Scored
from robustgen.core.certificate import Certificate
from robustgen.networks.lipschitz import margin_slopes

_INSIDE = "any distribution within the Wasserstein ball around {}, with the labels as given"
_EXACT = "Exact: the model is linear."


class Adversary:
    """Measures a model on its rows once, and then answers `WassersteinBall`'s two questions for any radius."""

    def __init__(self, model: Any, X: Any, y: Any, label_cost: float, attack: bool = True) -> None:
        self.given, self.scored = (model, X, y), Scored(model, X, y)
        self.label_cost, self.attack = label_cost, attack
        self.slopes = margin_slopes(self.scored.chains, self.scored.logits.shape[1]).numpy()

    def loss(self, radius: float) -> Certificate:
        losses, logits = self.scored.losses, self.scored.logits
        flip_gains = logits[np.arange(len(logits)), self.scored.codes] - logits.min(1)
        value, multiplier = duals.worst_loss(losses, flip_gains, self.slopes.max(), radius, self.label_cost)
        lower = None
        note = "This is above the loss of a uniform guess." if value > math.log(logits.shape[1]) else ""
        if self.scored.is_linear:
            lower, note = value, _EXACT
        elif self.attack:
            values, costs = self._ascent
            if self.label_cost < math.inf:
                values = np.column_stack([values, losses + flip_gains])
                costs = np.column_stack([costs, np.full(len(losses), self.label_cost)])
            lower = duals.best_mixture(values, costs, radius)
        bound = self._result("cross-entropy", value, radius, losses.mean(), multiplier=multiplier)
        return replace(bound, lower=lower, note=note, assumptions=self.scored.loss_assumptions)

    def error(self, radius: float, delta: float | None = None) -> Certificate:
        costs, lower = self._error_costs, None
        value = duals.worst_error(costs, radius) if delta is None else duals.population_error(costs, radius, delta)
        note = "Try a smaller radius, or a LipschitzClassifier, whose bound is nearly tight." if value >= 1 else ""
        bound = replace(self._result("error rate", value, radius, np.mean(costs == 0)), vacuous=value >= 1)
        if delta is not None:
            leaked, notes = HoldOut(*self.given[:2], self.scored.codes, np.ones(len(costs), bool)).doubts()
            overlap = " ".join(notes)
            bound = replace(bound, distribution=_INSIDE.format("the population of the rows"), delta=delta)
            return replace(bound, assumptions=(INDEPENDENT, UNSEEN), estimate=leaked, note=f"{overlap} {note}".strip())
        if self.scored.is_linear:
            lower, note = value, _EXACT
        elif self.attack:
            lower = duals.worst_error(np.minimum(self._boundary_distances, self.label_cost), radius)
        return replace(bound, lower=lower, note=note)

    @cached_property
    def _error_costs(self) -> np.ndarray:
        """At most the cost of making each row wrong. A tie counts as wrong."""
        margins = self.scored.margins
        with np.errstate(divide="ignore", invalid="ignore"):
            distances = np.where(margins > 0, margins / self.slopes[self.scored.codes], 0.0).min(1)
        return np.minimum(distances, self.label_cost)

    @cached_property
    def _boundary_distances(self) -> np.ndarray:
        return attack.boundary_distances(self.scored)

    @cached_property
    def _ascent(self) -> tuple[np.ndarray, np.ndarray]:
        return attack.ascent(self.scored)

    def _result(self, what: str, value: float, radius: float, observed: float, **details: float) -> Certificate:
        return Certificate(
            f"worst-case {what}",
            value,
            _INSIDE.format(f"these {self.scored.n_rows} rows"),
            observed=float(observed),
            radius=radius,
            label_cost=self.label_cost,
            space=self.scored.space,
            details={"lipschitz": self.slopes.max(), **details},
        )
