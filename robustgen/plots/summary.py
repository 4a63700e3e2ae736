"""The headline findings of a fit, in the words that the report and the command line share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from robustgen.inspection.review import WIDE, Review
from robustgen.inspection.slices import weak_slices

if TYPE_CHECKING:
    from robustgen.estimators.robust import RobustEstimator


@dataclass(frozen=True)
class Scores:
    """Scores on `n_rows` rows that no model was trained on, robustgen's first, and the labels they refer to.

    A score is the share of rows predicted right or, where the labels are numbers, the mean absolute error.
    """

    against: str
    n_rows: int
    accuracy: dict[str, float]


@dataclass(frozen=True)
class Summary:
    """What a fit says of its labels and of itself. All of it is an estimate.

    Attributes
    ----------
    rate, low, high : the share of wrong labels, and its 90% range
    known : False if the features say nothing about the labels
    checks : what the checked labels showed, as sentences
    accuracy, agreement : of a model of classes: with the true labels, and out of sample with the given ones
    accuracy_range : the former, over the range of the wrong share
    annotators : each one's accuracy, lowest first
    """

    kind: str
    rate: float
    low: float
    high: float
    known: bool
    checks: list[str]
    accuracy: float | None = None
    agreement: float | None = None
    accuracy_range: tuple[float, float] | None = None
    annotators: pd.Series | None = None

    @classmethod
    def of(cls, model: RobustEstimator) -> Self:
        """Summarise a model that was fitted in this process, as a saved one has no review queue."""
        known, checks = not model.label_issues_["unfamiliar"].all(), _checks(model.review_)
        noise = model.task_.kind, float(model.noise_rate_), *model.noise_rate_range_, known or bool(checks), checks
        if model.task_.kind != "classes":
            return cls(*noise)
        given = model.label_issues_["given"]
        predicted = model.classes_[np.asarray(model.pred_probs_).argmax(1)]
        agreement = float(np.mean(predicted[given.notna()] == given.dropna().to_numpy(object)))
        people = None if model.annotator_quality_ is None else model.annotator_quality_.dropna().sort_values()
        return cls(*noise, model.accuracy_, agreement, model.accuracy_range_, people)

    @property
    def noun(self) -> str:
        """What a row's label is called."""
        return "value" if self.kind == "numbers" else "label"

    @property
    def wide(self) -> bool:
        """Whether the range is too wide to act on."""
        return self.high - self.low > WIDE

    @property
    def span(self) -> str:
        """The range of the wrong share, in words."""
        return _span(self.low, self.high)

    @property
    def accuracy_span(self) -> str:
        """The same for the accuracy, if there is one."""
        return _span(*self.accuracy_range) if self.accuracy_range else ""

    @property
    def advice(self) -> str:
        """What to do about a wide range."""
        if not self.wide:
            return ""
        cause = "The checks so far leave" if self.checks else f"{self.noun.capitalize()}s alone leave"
        return f"{cause} this range wide. Checking {'more rows' if self.checks else 'a sample'} would settle it."


def parts_of(model: RobustEstimator, X: Any) -> pd.DataFrame:
    """The subgroups that a model of classes was given, or else the weak slices of its training rows, worst first."""
    if model.task_.kind != "classes" or (model.subgroups_ is None and X is None):
        return pd.DataFrame()
    parts = weak_slices(model, X) if model.subgroups_ is None else model.subgroups_
    return parts.sort_values("error", ascending=False)


def _span(*ends: float) -> str:
    """Two shares, to as many digits as the distance between them supports."""
    digits = 0 if ends[1] - ends[0] > 0.03 else 1
    low, high = (f"{share:.{digits}%}" for share in ends)
    return low if low == high else f"{low} to {high}"


def _checks(review: Review) -> list[str]:
    if not review.checked:
        return []
    low, high = review.remaining_range
    return [
        f"Of {review.checked:,} checked rows, {review.found:,} were wrong ({review.hit_rate:.0%}).",
        f"About {review.remaining:,} wrong ones probably remain ({low:,} to {high:,}).",
        "More checking is still worth it." if review.worthwhile else "More checking is no longer worth much.",
    ]
