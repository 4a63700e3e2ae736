"""Certificates for the worst loss and error of a model inside a ball."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from robustgen.ball import attack, duals
from robustgen.ball.scored import Scored, check_holdout
from robustgen.core.certificate import Certificate
from robustgen.networks.lipschitz import margin_slopes

HOLDOUT = "the rows are an i.i.d. sample that played no part in training, stopping or tuning"


class Adversary:
    """Measures a model on its rows once, and then answers for any radius.

    `WassersteinBall.worst_case_loss` and `worst_case_error` describe the arguments and the results.
    """

    def __init__(self, model: Any, X: Any, y: Any, label_cost: float, attack: bool = True, space: str = "") -> None:
        self.given, self.scored = (model, X, y), Scored(model, X, y)
        self.label_cost, self.attack, self.space = label_cost, attack, space or self.scored.space
        self.slopes = margin_slopes(self.scored.chains, self.scored.logits.shape[1]).numpy()

    def loss(self, radius: float) -> Certificate:
        losses, margins = self.scored.losses, self.scored.margins
        flip_gains = np.where(margins < np.inf, margins, 0).max(1)
        value, multiplier = duals.worst_loss(
            losses, flip_gains, self.slopes.max(), radius, self.label_cost, np.ones(len(losses))
        )
        lower, note = (value, "Exact: the model is linear.") if self.scored.is_linear else (None, "")
        if lower is None and self.attack:
            values, costs = self._ascent
            if self.label_cost < math.inf:
                values = np.column_stack([values, losses + flip_gains])
                costs = np.column_stack([costs, np.full(len(losses), self.label_cost)])
            lower = duals.best_mixture(values, costs, radius)
        if not note and value > math.log(len(self.slopes)):
            note = "This is above the loss of a uniform guess."
        details = {"lipschitz": self.slopes.max(), "multiplier": multiplier}
        return self._result("cross-entropy", value, radius, lower, losses.mean(), note=note, details=details)

    def error(self, radius: float, delta: float | None = None) -> Certificate:
        costs = self._error_costs
        observed, details = float(np.mean(costs == 0)), {"lipschitz": self.slopes.max()}
        if delta is not None:
            duals.check_delta(delta)
            note, value = check_holdout(*self.given), duals.population_error(costs, radius, delta)
            more = {"delta": delta, "assumptions": (HOLDOUT,), "note": note, "details": details}
            return self._result("error rate", value, radius, None, observed, vacuous=value >= 1, **more)
        value = duals.worst_error(costs, radius)
        lower, note = (value, "Exact: the model is linear.") if self.scored.is_linear else (None, "")
        if lower is None and self.attack:
            lower = duals.worst_error(np.minimum(self._boundary_distances, self.label_cost), radius)
        if not note and value >= 1:
            note = "Try a smaller radius, or a LipschitzClassifier, whose Lipschitz bound is nearly tight."
        return self._result(
            "error rate", value, radius, lower, observed, vacuous=value >= 1, note=note, details=details
        )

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

    def _result(
        self, what: str, value: float, radius: float, lower: float | None, observed: float, **more: Any
    ) -> Certificate:
        centre = "the population of the rows" if "delta" in more else f"these {self.scored.n_rows} rows"
        return Certificate(
            f"worst-case {what}",
            value,
            f"any distribution within the Wasserstein ball around {centre}, with the labels as given",
            lower=lower,
            observed=float(observed),
            radius=radius,
            label_cost=self.label_cost,
            space=self.space,
            **more,
        )
