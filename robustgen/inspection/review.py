"""Checking labels by hand: which rows teach most, and how far the work has come."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from robustgen.core.examples import Examples
from robustgen.tasks.base import Verdict

BY_CHANCE = 0.15  # The share of the draws that any row may get, so that no kind of mistake stays out of sight.
HIDDEN = 0.2  # When choosing rows, this share of the labels is taken to be wrong in ways that are not yet seen.
WIDE = 0.1  # A range of the noise rate that is wider than this is worth narrowing,
BATCH, RARE = 100, 0.1  # and the next this many rows of the queue are worth checking if over this share is wrong.


@dataclass(frozen=True)
class Review:
    """Where the checking of labels stands.

    Attributes
    ----------
    checked, found : how many labels were checked, and how many of those were wrong
    remaining, remaining_range : an estimate of the wrong labels among the others, and its 90% range
    worthwhile : whether more checks would either find wrong labels often, or settle how many there are
    """

    checked: int
    found: int
    remaining: int
    remaining_range: tuple[int, int]
    worthwhile: bool

    @property
    def hit_rate(self) -> float:
        """The share of the checked labels that were wrong; NaN before any check."""
        return self.found / self.checked if self.checked else float("nan")

    @classmethod
    def of(cls, examples: Examples, verdict: Verdict) -> Self:
        checked, n = examples.checked & examples.labelled, examples.labelled.sum()
        found, left = int(verdict.p_wrong[checked].round().sum()), np.sort(verdict.p_wrong[_open(examples)])
        remaining, (low, high) = round(left.sum()), (round(rate * n) - found for rate in verdict.rate_range)
        worthwhile = bool(len(left) and (left[-BATCH:].mean() > RARE or np.ptp(verdict.rate_range) > WIDE))
        return cls(
            int(checked.sum()), found, remaining, (min(max(low, 0), remaining), max(high, remaining)), worthwhile
        )


def order_of_review(examples: Examples, verdict: Verdict, classes: bool, seed: int) -> np.ndarray:
    """The unchecked rows, drawn one by one with chances that follow the doubt about their true label.

    The chances depend on the features and the given labels alone, so what the checks show is unbiased.
    """
    rows = np.flatnonzero(_open(examples))
    doubt = verdict.p_wrong[rows] * (1 - verdict.p_wrong[rows])
    if classes and len(rows):
        given, (n, k) = examples.given[rows], verdict.prior.shape
        joint = verdict.prior[rows] * np.where(given[:, None] == np.arange(k), 1 - HIDDEN, HIDDEN / (k - 1)) + 1e-9
        chances = (verdict.posterior[rows] + joint / joint.sum(1, keepdims=True)) / 2
        doubt = (1 - np.square(chances).sum(1)) * (n / np.bincount(given)[given]) ** 0.25  # Rare labels get more.
    chance = BY_CHANCE + (1 - BY_CHANCE) * doubt * len(rows) / (doubt.sum() + 1e-12)
    return rows[np.argsort(np.random.default_rng([seed, len(rows)]).exponential(size=len(rows)) / chance)]


def _open(examples: Examples) -> np.ndarray:
    return examples.labelled & ~examples.checked & ~examples.trusted
