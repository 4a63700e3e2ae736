"""Certificates for the worst loss and error of a model inside a ball."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from robustgen.ball import attack, duals
from robustgen.ball.models import unwrap
from robustgen.ball.overlap import INDEPENDENT, UNSEEN, HoldOut
from robustgen.ball.relaxation import Relaxation
from robustgen.ball.scored import Scored, row_norms
from robustgen.core.arrays import as_array
from robustgen.core.certificate import Certificate
from robustgen.core.model import Encoded
from robustgen.networks.lipschitz import margin_slopes

EXACT = "Exact: the model is linear."
ROUNDING = 1e-3  # Probabilities that differ by more did not come from the same network and row.
_INSIDE = "any distribution within the Wasserstein ball around {}, with the labels as given"


class Exposed:
    """A model and those of its rows that have a label: what the worst cases over a ball and over a box share."""

    def __init__(self, model: Any, X: Any, y: Any) -> None:
        self.model, self.X, everything = model, X, Scored(model, X, y)
        self.labelled = ~pd.isna(everything.labels)
        if not self.labelled.any():
            raise ValueError("No row has a label.")
        self.scored = everything if self.labelled.all() else everything.only(self.labelled)

    @cached_property
    def slopes(self) -> np.ndarray:
        """At least the Lipschitz constant of each difference of two logits."""
        return margin_slopes(self.scored.chains, self.scored.logits.shape[1]).numpy()

    @cached_property
    def relaxation(self) -> Relaxation | None:
        return Relaxation.of(self.scored)

    @cached_property
    def n_departures(self) -> int:
        """On how many rows the model answers otherwise than its network, as it does where it filled in a cell."""
        inner = unwrap(self.model)[0]
        if not (isinstance(inner, Encoded) and inner.encoder_.kind == "table"):
            return 0
        gaps = self.model.predict_proba(self.X)[self.labelled] - special.softmax(self.scored.logits, 1)
        return int((np.abs(gaps).max(1) > ROUNDING).sum())

    def of_loss(self, bound: Certificate) -> Certificate:
        """`bound` with what is assumed of a model's probabilities."""
        scored = self.scored
        note = scored.loss_note or bound.note
        return replace(bound, assumptions=scored.loss_assumptions, estimate=not scored.is_softmax, note=note)

    def of_population(self, bound: Certificate, limit: Callable[[np.ndarray], float], delta: float) -> Certificate:
        """`bound` for the population of the rows, where `limit` gives it from those in a mask."""
        codes = np.full(len(self.labelled), -1)
        codes[self.labelled] = self.scored.codes
        holdout = HoldOut(self.model, self.X, codes, self.labelled)
        estimate, notes = holdout.doubts()
        own = holdout.originals == np.arange(self.scored.n_rows)
        value = max(limit(own), limit(np.ones_like(own)))
        bound = replace(bound, value=value, vacuous=value >= 1, delta=delta, assumptions=(INDEPENDENT, UNSEEN))
        return replace(bound, estimate=estimate, note=" ".join(notes))


class Adversary(Exposed):
    """Measures a model on its rows once, and then answers `WassersteinBall`'s two questions for any radius."""

    def __init__(self, model: Any, X: Any, y: Any, label_cost: float, attack: bool = True) -> None:
        super().__init__(model, X, y)
        self.label_cost, self.attack = label_cost, attack

    def loss(self, radius: float) -> Certificate:
        losses, logits = self.scored.losses, self.scored.logits
        flip_gains = logits[np.arange(len(logits)), self.scored.codes] - logits.min(1)
        value, multiplier = duals.worst_loss(losses, flip_gains, self.slopes.max(), radius, self.label_cost)
        lower = None
        note = "This is above the loss of a uniform guess." if value > math.log(logits.shape[1]) else ""
        if self.scored.is_linear:
            lower, note = value, EXACT
        elif self.attack:
            values, costs = self._ascent
            if self.label_cost < math.inf:
                values = np.column_stack([values, losses + flip_gains])
                costs = np.column_stack([costs, np.full(len(losses), self.label_cost)])
            lower = duals.best_mixture(values, costs, radius)
        bound = self._result("cross-entropy", value, radius, losses.mean(), multiplier=multiplier)
        return self._of_network(self.of_loss(replace(bound, lower=lower, note=note)))

    def error(self, radius: float, delta: float | None = None) -> Certificate:
        costs = np.minimum(self._proved_distances if radius else self._lipschitz_distances, self.label_cost)
        bound = self._result("error rate", duals.worst_error(costs, radius), radius, np.mean(costs == 0))
        if delta is not None:
            bound = replace(bound, distribution=_INSIDE.format("the population of the rows"))
            bound = self.of_population(bound, lambda rows: duals.population_error(costs[rows], radius, delta), delta)
        elif self.scored.is_linear:
            bound = replace(bound, lower=bound.value, note=EXACT)
        elif self.attack:
            bound = replace(bound, lower=self.attacked_error(radius))
        if bound.value >= 1:
            hint = "" if self.scored.is_linear else "Try a smaller radius, or a LipschitzClassifier."
            bound = replace(bound, vacuous=True, note=f"{bound.note} {hint}".strip())
        return self._of_network(bound)

    def attacked_error(self, radius: float) -> float:
        """The error that an attack reaches. It is quick, and only an estimate from below of the worst case."""
        return duals.worst_error(np.minimum(self._boundary_distances, self.label_cost), radius)

    @cached_property
    def _lipschitz_distances(self) -> np.ndarray:
        """At most each row's distance from being wrong. A tie counts as wrong."""
        margins = self.scored.margins
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(margins > 0, margins / self.slopes[self.scored.codes], 0.0).min(1)

    @cached_property
    def _proved_distances(self) -> np.ndarray:
        """The same, but larger where a relaxation proves more."""
        distances = self._lipschitz_distances.copy()
        open_ = (distances > 0) & (distances < self.label_cost)
        if self.scored.is_linear or self.relaxation is None or not open_.any():
            return distances
        part, found = self.scored.only(open_), []
        for x, codes in part.batches():
            _, deficit, gradient = part.gradient(attack.deficit, x, codes)
            guess = -deficit / row_norms(gradient).flatten().clamp_min(1e-6)
            found.append(as_array(self.relaxation.distances(x.flatten(1), codes, guess)))
        known, proved = distances[open_], np.concatenate(found)
        distances[open_] = np.fmax(known, proved)
        return distances

    @cached_property
    def _boundary_distances(self) -> np.ndarray:
        return attack.boundary_distances(self.scored)

    @cached_property
    def _ascent(self) -> tuple[np.ndarray, np.ndarray]:
        return attack.ascent(self.scored)

    def _of_network(self, bound: Certificate) -> Certificate:
        if not self.n_departures:
            return bound
        note = (
            f"On {self.n_departures} rows the model does not answer as its network does at the encoded row, as where "
            "it averages over likely values of a missing cell. The bound is proved for the network only."
        )
        return replace(bound, estimate=True, note=f"{bound.note} {note}".strip())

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
