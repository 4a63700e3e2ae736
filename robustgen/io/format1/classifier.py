"""Upgrades for the robust classifier and its noise model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from robustgen.core.examples import Examples
from robustgen.core.model import chunks
from robustgen.core.stored import BY_TAG, storable


@storable("noise-model", "odds slopes destinations")
@dataclass(eq=False)
class Rates:
    """Class k is wrong at the rate ``(1 − 1/K)·sigmoid(odds[k] + slopes·x)``, as j with ``destinations[k, j]``."""

    odds: np.ndarray
    slopes: np.ndarray
    destinations: np.ndarray


@storable("auditor", "noise doubt")
@dataclass(eq=False)
class Auditor:
    """Format 1's noise, which no matrix can express. `doubt` is a factor on the odds that each label is wrong."""

    noise: Rates
    doubt: np.ndarray

    def posterior(self, prior: np.ndarray, examples: Examples) -> np.ndarray:
        noise, given, own = self.noise, examples.given, (np.arange(len(prior)), examples.given)
        tilt = np.zeros(len(prior))
        if noise.slopes.any():
            tilt = np.concatenate([x @ torch.from_numpy(noise.slopes) for x in chunks(examples.rows)])
        rates = (1 - 1 / len(noise.odds)) * expit(noise.odds + tilt[:, None]) + 1e-7
        joint = rates * noise.destinations.T[given]
        joint[own] = (1 - rates[own]) / self.doubt[given]
        joint = np.where(examples.labelled[:, None], joint, 1) * (prior + 1e-9)
        return joint / joint.sum(1, keepdims=True)


def _classifier(fields: dict[str, Any]) -> None:
    if "history_" in fields:
        offset = fields.pop("_offset")
        fields["task_"] = BY_TAG["classes"].cls(fields["classes_"], offset.exp() if offset.any() else None)
        fields |= {"scorers_": [], "noise_": fields.pop("auditor_"), "noise_rate_range_": (0.0, 1.0)}


UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {"robust-classifier": _classifier}
