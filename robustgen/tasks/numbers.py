"""One number for each row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from sklearn.utils import column_or_1d
from torch import Tensor

from robustgen.core.arrays import label_array
from robustgen.core.examples import Examples
from robustgen.core.stored import storable
from robustgen.core.threads import on_one_blas_thread
from robustgen.noise.codes import find_codes
from robustgen.noise.scores import NormalScores
from robustgen.noise.values import FACTORS, Causes, Evidence, Pool, ValueNoise, fit_noise, mean_values, swap_ceiling
from robustgen.tasks.arguments import examples_of, weights_of
from robustgen.tasks.base import NETWORK, Task, Verdict

VALUE, SCORE, ERROR = range(3)  # The columns of the targets.
LOSS_WEIGHTS = (1.0, 0.5, 0.05)
USUAL_ERROR, LEAST_ERROR = 0.3, 0.003  # Of a normal score.
LARGEST = 1e100
MAX_ROWS = 10_000  # The noise model has some thirty parameters, which more rows hardly move.
WINSOR = 0.05
KEEN, TRUST = 1.5, (0.2, 0.85)  # Models also share errors, so their disagreement understates them; and the limits.
OWN_ERROR = 0.7  # The served mean of four members keeps this share of one member's departure from the pool.
MEND_FROM = 0.01  # With fewer wrong values, the views would learn no more from a second look.
CHANCE = 2.5  # Standard errors by which predictions must beat chance.


@storable("numbers", "scale centre unit")
@dataclass(eq=False)
class Numbers(Task):
    """Labels are coded as floats, or NaN. A target has three parts: the value, less `centre` and in units of `unit`;
    its normal score on `scale`; and how far that score lies from its out-of-sample prediction."""

    kind: ClassVar[Literal["numbers"]] = "numbers"
    effort: ClassVar[float] = 2.0
    mixing: ClassVar[float] = 0.0
    patient: ClassVar[bool] = True

    scale: NormalScores
    centre: float
    unit: float

    @classmethod
    def read(cls, y: Any, sample_weight: Any, **per_row: Any) -> tuple[Self, Examples]:
        """Find the scale of the values, and check the arguments of `fit`. `per_row` is for `examples_of`."""
        values = as_numbers(y)
        weights = weights_of(sample_weight, len(values))
        known = ~np.isnan(values) & (weights > 0)
        if known.sum() < 2:
            raise ValueError(f"Found {known.sum()} sample(s) with a target while a minimum of 2 is required.")
        sound = values[known][~np.isin(values[known], [*find_codes(values[known])])]
        tame = sound.clip(*np.quantile(sound, [WINSOR, 1 - WINSOR]))
        scale = NormalScores.of(values[known], np.ones(known.sum()))
        unit = tame.std() if np.ptp(tame) else sound.std() if np.ptp(sound) else scale.half
        task = cls(scale, float(tame.mean()), float(unit))
        return task, examples_of(task, values, weights, **per_row)

    @property
    def n_outputs(self) -> int:
        return 3

    def code(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        values = as_numbers(y)
        return values, ~np.isnan(values)

    def value(self, standard: Any) -> Any:
        """The first column of the targets, as an array or a tensor, in the user's units."""
        return standard * self.unit + self.centre

    def signal(self, given: np.ndarray) -> np.ndarray:
        return self.scale.middle(np.nan_to_num(given, nan=self.centre)).astype(np.float32)[:, None]

    def targets(self, given: np.ndarray) -> np.ndarray:
        standard = np.nan_to_num((given - self.centre) / self.unit).clip(-1e6, 1e6)  # Its square must fit a float32.
        return np.c_[standard, self.signal(given), np.full(len(given), USUAL_ERROR)].astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Squared errors, and for the size of the error the deviance of a gamma, which is free of its scale."""
        value, score = (outputs[:, :ERROR] - targets[:, :ERROR]).square().T
        ratio = targets[:, ERROR].clamp_min(1e-6) / self.link(outputs)[:, ERROR]
        return (
            LOSS_WEIGHTS[VALUE] * value + LOSS_WEIGHTS[SCORE] * score + LOSS_WEIGHTS[ERROR] * (ratio - ratio.log() - 1)
        )

    def link(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs[:, :ERROR], LEAST_ERROR + USUAL_ERROR * outputs[:, ERROR:].clamp(max=5).exp()], 1)

    def guess(self, predicted: np.ndarray) -> np.ndarray:
        """Predicted targets as the noise model takes them."""
        predicted = predicted.astype(float)
        return np.c_[self.scale.inverse(predicted[:, SCORE]), np.log(predicted[:, ERROR] / USUAL_ERROR)]

    def start(self, examples: Examples, verdict: Verdict | None) -> np.ndarray:
        """One slipped decimal would swamp a squared error, so gross errors go before the first step."""
        return (verdict or self.judge(examples, {}, 0)).posterior

    def mended(self, examples: Examples, verdict: Verdict) -> Examples | None:
        """Wrong values are weighted down and not replaced, as a prediction would carry other rows' labels with it."""
        if verdict.rate < MEND_FROM and not examples.checked.any():
            return None
        weights = examples.weights * np.where(examples.checked, 1, 1 - verdict.p_wrong).clip(1e-3)
        given, labelled = (
            np.where(examples.checked, examples.checks, examples.given),
            examples.labelled | examples.checked,
        )
        return replace(examples, given=given, labelled=labelled, weights=(weights / weights.mean()).astype(np.float32))

    @on_one_blas_thread
    def judge(self, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        n, rows, evidence = len(examples), examples.some(MAX_ROWS, seed), self._evidence(examples)
        network = views.get(NETWORK, self.targets(np.full(n, self.centre))).astype(float)
        quick = [view for name, view in views.items() if name != NETWORK]
        means = self.value(network[:, VALUE])
        scores = np.column_stack([*quick, network[:, SCORE], self.scale(means).clip(-4, 4)])
        errors = self.guess(network)[:, 1]
        sample = Evidence(*(column[rows] for column in evidence))
        noise, pool, doubt = fit_noise(scores[rows], errors[rows], self.scale, sample)

        prior = np.c_[means, pool(scores), network[:, ERROR]]
        guess = self.guess(prior)
        causes = noise.causes(guess, evidence)
        worth = evidence.weights * causes.right * examples.labelled + 1e-12
        means = mean_values(noise, guess, means, evidence.values.clip(*noise.limits), worth)
        prior[:, VALUE] = (means - self.centre) / self.unit
        if NETWORK not in views:
            _, widths, shares = noise.spread.bells(noise.scored(guess))
            prior[:, ERROR] = np.sqrt(2 / np.pi) * shares @ widths  # The mean distance from a bell's centre.
        posterior, p_wrong = self._posterior(examples, prior, causes)

        trust = TRUST[0]
        if NETWORK in views and quick:
            rivals = self.value(network[:, :1]), self.scale.inverse(np.column_stack(quick)).clip(*noise.limits)
            trust = _trust(rivals, means, evidence.values.clip(*noise.limits), worth)
        if NETWORK in views:  # New rows are judged by the network alone.
            served = self.guess(prior + OWN_ERROR * (network - prior))
            noise = noise.refitted(served[rows], sample)

        varied = np.ptp(prior[rows, SCORE]) > 0 and np.ptp(sample.values) > 0
        informative = varied and spearmanr(prior[rows, SCORE], sample.values)[0] > CHANCE / np.sqrt(len(rows))
        rate = float(np.average(p_wrong[examples.labelled], weights=examples.weights[examples.labelled]))
        rate_range = self._rate_range(rate, noise, doubt, prior[rows, SCORE], sample.values)
        prior, posterior, teaching = prior.astype(np.float32), posterior.astype(np.float32), (1 - trust) * bool(quick)
        return Verdict(prior, posterior, teaching, p_wrong, rate, rate_range, noise, bool(informative))

    def judge_new(self, noise: ValueNoise, examples: Examples, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._posterior(examples, prior, noise.causes(self.guess(prior), self._evidence(examples)))

    def describe(self, examples: Examples, posterior: np.ndarray, flagged: np.ndarray) -> dict[str, Any]:
        suggested = np.where(
            flagged | ~examples.labelled, self.value(posterior[:, VALUE].astype(float)), examples.given
        )
        return {"given": examples.given, "suggested": np.where(examples.checked, examples.checks, suggested)}

    def _evidence(self, examples: Examples) -> Evidence:
        checked = examples.checked & examples.labelled
        same = np.isclose(examples.checks, examples.given, rtol=1e-9, atol=0)
        values = np.where(examples.labelled, examples.given, self.centre)
        return Evidence(
            values, examples.weights.astype(float), examples.trusted | checked & same, checked & ~same, checked
        )

    def _posterior(self, examples: Examples, prior: np.ndarray, causes: Causes) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the true targets, and the chance that each given value is wrong."""

        def at(values: np.ndarray) -> np.ndarray:
            targets = self.targets(values)
            errors = targets[:, SCORE] - prior[:, SCORE]
            return np.c_[targets[:, :ERROR], abs(errors)]

        posterior = causes.right[:, None] * at(examples.given) + causes.lost[:, None] * prior
        for factor, chance in zip(FACTORS, causes.slips, strict=True):
            posterior += chance[:, None] * at(examples.given / factor) if chance.any() else 0
        posterior = np.where(examples.labelled[:, None], posterior, prior)
        posterior = np.where(examples.checked[:, None], at(examples.checks), posterior)
        return posterior, (causes.lost + causes.slips.sum(0)).round(12) * examples.labelled

    def _rate_range(
        self, rate: float, noise: ValueNoise, doubt: float, predicted: np.ndarray, values: np.ndarray
    ) -> tuple[float, float]:
        gross = min(rate, float(noise.rates.sum()))
        margin = 1.64 * np.sqrt((gross + 1 / len(values)) / len(values))
        low = gross - margin + (rate - gross) * max(0, 1 - 2 * doubt)
        high = max(rate + margin, gross + margin + swap_ceiling(predicted, values))
        return max(0.0, float(low)), min(1.0, float(high))


def _trust(rivals: tuple[np.ndarray, np.ndarray], pooled: np.ndarray, values: np.ndarray, weights: np.ndarray) -> float:
    """The share of a row's lesson that is its own value, and not the `pooled` prediction.

    What two kinds of model disagree on can be learned from the value. The rest of its residual is noise.
    """
    one, other = (Pool.of(views, values, weights)(views) for views in rivals)
    return float(np.clip(KEEN * (weights @ (one - other) ** 2) / (weights @ (values - pooled) ** 2 + 1e-300), *TRUST))


def as_numbers(y: Any) -> np.ndarray:
    """`y` as a flat array of floats, with NaN where it has None, NaN or an empty string."""
    array = label_array(y)
    if array.ndim > 1 and array.shape[1:] != (1,):
        raise ValueError(f"y should be a 1d array of one number a row, got shape {array.shape}. Fit a model for each.")
    array = column_or_1d(array, warn=True) if array.ndim != 1 else array
    if array.dtype.kind in "cmM":
        raise ValueError("Complex data not supported." if array.dtype.kind == "c" else "y holds times; give numbers.")
    try:
        values = np.where(pd.isna(array), np.nan, array).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers: {error}. For classes, use RobustClassifier.") from error
    if (np.abs(values) > LARGEST).any():
        raise ValueError(f"y contains infinity or a value beyond ±{LARGEST:g}. Use NaN where the value is unknown.")
    return values
