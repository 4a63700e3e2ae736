"""What a user may know about the label noise, and the bound on clean error that each statement buys."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from robustgen.ball.duals import kl_bound


class Evidence(NamedTuple):
    """A hold-out set's outcome. Labels are class numbers, -1 for one that the model does not know."""

    given: np.ndarray
    predicted: np.ndarray
    n_classes: int
    delta: float

    @property
    def errors(self) -> int:
        return int(((self.given != self.predicted) | (self.given < 0)).sum())

    @property
    def noisy_bound(self) -> float:
        """The Clopper-Pearson limit on the error against the given labels."""
        right = len(self.given) - self.errors
        return float(special.betainccinv(self.errors + 1, right, self.delta)) if right else 1.0


class Noise(ABC):
    """An assumption about how true labels became the given ones. Its `str` states it in words."""

    @abstractmethod
    def clean_error(self, evidence: Evidence) -> float:
        """An upper bound on the clean error. It is negative if the evidence contradicts the assumption."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value <= 1:
                raise ValueError(f"{name} must be a share between 0 and 1, got {value}.")


@dataclass(frozen=True, kw_only=True)
class AnyNoise(Noise):
    """Any noise that changes a share of `at_most` of the labels: ``clean ≤ U + η``."""

    at_most: float

    def clean_error(self, evidence: Evidence) -> float:
        return evidence.noisy_bound + self.at_most

    def __str__(self) -> str:
        return f"at most {100 * self.at_most:.4g}% of the population's labels are wrong, in any pattern"


@dataclass(frozen=True, kw_only=True)
class SymmetricNoise(Noise):
    """Noise that is uniform over the other K − 1 classes and blind to the features: ``(U − η)/(1 − ηK/(K − 1))``.

    `at_least` is the share of labels that really change. Overstating it makes the certificate false; 0 is safe.
    """

    at_least: float

    def clean_error(self, evidence: Evidence) -> float:
        chance = 1 - 1 / evidence.n_classes
        if self.at_least >= chance:
            raise ValueError(f"With {evidence.n_classes} classes, at_least must be below {chance:.4g}.")
        # This reaches 1 where the noisy bound reaches chance, so a higher true rate cannot make it false.
        return (evidence.noisy_bound - self.at_least) / (1 - self.at_least / chance)

    def __str__(self) -> str:
        return (
            f"at least {100 * self.at_least:.4g}% of the population's labels are wrong, but fewer than by guessing; "
            "mistakes are independent of the features, and uniform over all of the model's other classes"
        )


@dataclass(frozen=True, kw_only=True)
class MarginNoise(Noise):
    """Noise that may depend on the features, but leaves the true label likeliest by `margin`: ``(U − η)/m``.

    Overstating `at_least` or `margin` makes the certificate false.
    """

    at_least: float
    margin: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.margin == 0:
            raise ValueError("margin must be positive.")

    def clean_error(self, evidence: Evidence) -> float:
        return (evidence.noisy_bound - self.at_least) / self.margin

    def __str__(self) -> str:
        return (
            f"at least {100 * self.at_least:.4g}% of the population's labels are wrong, and on every row the true "
            f"label is likelier than each other label by {self.margin:.4g}"
        )


@dataclass(frozen=True)
class KnownTransition(Noise):
    """Noise with a known, invertible ``matrix[true, given]``, in the order of the model's ``classes_``.

    ``1 − T⁻¹[given, predicted]`` is then an unbiased estimate of a row's clean error.
    """

    matrix: Any

    def __post_init__(self) -> None:
        matrix = np.array(self.matrix, dtype=float)
        square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 1
        if not (square and (matrix >= 0).all() and np.allclose(matrix.sum(1), 1) and np.linalg.cond(matrix) < 1e12):
            raise ValueError("matrix must be square and invertible, and each row must be probabilities that sum to 1.")
        object.__setattr__(self, "matrix", matrix)

    def clean_error(self, evidence: Evidence) -> float:
        if len(self.matrix) != evidence.n_classes or min(evidence.given.min(), evidence.predicted.min()) < 0:
            raise ValueError(f"matrix and the labels must both cover the model's {evidence.n_classes} classes only.")
        table = 1 - np.linalg.inv(self.matrix)
        low, span = table.min(), np.ptp(table)
        mean = np.mean((table[evidence.given, evidence.predicted] - low) / span)
        return low + span * kl_bound(mean, len(evidence.given), evidence.delta)

    def __str__(self) -> str:
        return "labels were changed by exactly the given transition matrix, independently of the features"
