"""What a user may know about the label noise, and the bound on clean error that each statement buys."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from robustgen.ball.duals import kl_bound
from robustgen.bounds.averaging import Averaging
from robustgen.bounds.outcomes import Classified, Outcomes

TOO_RARE = 1e-3  # The chance of wrongly leaving some class out of K, which only loosens the bound.


@dataclass(frozen=True)
class Evidence:
    """A hold-out set's outcomes, how they are averaged, and the chance that a bound from them may fail."""

    outcomes: Outcomes
    averaging: Averaging
    delta: float

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, outcomes=self.outcomes[rows], averaging=self.averaging[rows])

    @property
    def classified(self) -> Classified:
        if self.outcomes.classified is None:
            raise ValueError("That assumption is about classes. For numbers and tags, noise must be AnyNoise.")
        return self.outcomes.classified

    @cached_property
    def noisy_bound(self) -> float:
        """The upper confidence limit on the error against the given labels."""
        return self.averaging.limit(self.outcomes.losses, self.delta)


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
        n_known = evidence.classified.n_classes
        if self.at_least >= 1 - 1 / n_known:
            raise ValueError(f"With {n_known} classes, at_least must be below {1 - 1 / n_known:.4g}.")
        chance = 1 - 1 / self.n_classes(evidence)
        if self.at_least >= chance:
            return 1.0
        # This reaches 1 where the noisy bound reaches chance, so a higher true rate cannot make it false.
        return (evidence.noisy_bound - self.at_least) / (1 - self.at_least / chance)

    def n_classes(self, evidence: Evidence) -> int:
        """K. Such noise gives every class a share η/(K − 1) of the labels or more, so a rarer one is a typo.

        Counting it would make the bound too small, while leaving out a real class only makes it larger.
        """
        if not self.at_least:
            return evidence.classified.n_classes
        given = evidence.classified.given
        counts = np.sort(np.unique(given[given >= 0], return_counts=True)[1])
        while (k := len(counts)) > 2:  # Test the rarest class, the two rarest together, and so on.
            least = self.at_least * np.arange(1, k - 1) / (k - 1)
            too_rare = np.flatnonzero(special.bdtr(counts[:-2].cumsum(), len(given), least) < TOO_RARE / k)
            if not len(too_rare):
                break
            counts = counts[too_rare[-1] + 1 :]
        return max(k, 2)

    def __str__(self) -> str:
        return (
            f"at least {100 * self.at_least:.4g}% of the population's labels are wrong, but fewer than by guessing; "
            "mistakes are independent of the features, and uniform over the other classes"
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
        found, averaging = evidence.classified, evidence.averaging
        if len(self.matrix) != found.n_classes or min(found.given.min(), found.predicted.min()) < 0:
            raise ValueError(f"matrix and the labels must both cover the model's {found.n_classes} classes only.")
        table = 1 - np.linalg.inv(self.matrix)
        low, span = table.min(), np.ptp(table)
        losses = (table[found.given, found.predicted] - low) / span
        if averaging.name:
            return low + span * averaging.limit(losses, evidence.delta)
        return low + span * kl_bound(losses.mean(), len(losses), evidence.delta)

    def __str__(self) -> str:
        return "labels were changed by exactly the given transition matrix, independently of the features"
