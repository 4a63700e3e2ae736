"""The regressor for data whose targets are partly wrong."""

import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_scalar

from robustgen.core.stored import storable
from robustgen.engine import Callback
from robustgen.estimators.robust import OPTIONAL, STORED, RobustEstimator
from robustgen.inspection.queue import index_of
from robustgen.noise.values import ValueNoise
from robustgen.tasks.numbers import VALUE, Numbers

CLIP_SHARES = (0.05, 0.95)


@storable("robust-regressor", STORED + "error_clip_", OPTIONAL)
class RobustRegressor(RegressorMixin, RobustEstimator):
    """A regressor for tables, images or text that learns from partly wrong targets, and says which they are.

    It plays the game of `RobustClassifier` around the posterior of the true values. A wrong value may be another
    row's, have a slipped decimal point, be a code for "unknown" such as 0 or 999, or lie far beyond all others. The
    spread of the right ones may be skewed and may vary with the row.

    Parameters
    ----------
    classifier : optional
        A factory ``(input_shape, n_outputs) -> module``, a torch module with three outputs, or a scikit-learn
        regressor, which is fitted on the mended targets. It is copied, not modified.
    others
        As for `RobustClassifier`.

    Attributes
    ----------
    label_issues_ : DataFrame
        For each training row: ``given``, ``suggested``, ``p_wrong``, ``flagged`` and ``unfamiliar``. Not saved.
    noise_rate_ : float
        The estimated share of wrong targets.
    noise_rate_range_ : (float, float)
        The shares that the data cannot rule out.
    error_clip_ : float
        The most that one row's error counts for in `bounds.certify`: the range of the middle 90% of the targets.
    history_ : list of dicts

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(1, 2, (600, 2))
    >>> truth = 40 * X[:, 0] + 10 * X[:, 1]
    >>> y = np.where(np.arange(600) % 10 == 0, 10 * truth, truth)
    >>> model = RobustRegressor().fit(X, y)
    >>> bool(model.score(X, truth) > 0.99), round(model.noise_rate_, 1)
    (True, 0.1)
    """

    task_: Numbers
    noise_: ValueNoise

    def __init__(
        self,
        radius: float | str = "auto",
        *,
        tolerances: Mapping[Any, float] | None = None,
        distance: str = "wasserstein",
        multiplier: float | str = "auto",
        rectify: bool = True,
        classifier: Any = None,
        backbone: str | None = "auto",
        augment: Any = "auto",
        steps: int | str = "auto",
        max_time: float | None = None,
        device: str = "auto",
        checkpoint: str | os.PathLike[str] | None = None,
        verbose: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.radius = radius
        self.tolerances = tolerances
        self.distance = distance
        self.multiplier = multiplier
        self.rectify = rectify
        self.classifier = classifier
        self.backbone = backbone
        self.augment = augment
        self.steps = steps
        self.max_time = max_time
        self.device = device
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        verified: Any = None,
        corrections: Any = None,
        callbacks: Sequence[Callback] = (),
    ) -> Self:
        """Learn the regressor, the noise and the review queue.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix, images, texts or torch Dataset
        y : numbers, with None or NaN for unlabelled rows
        sample_weight : non-negative weights; a row with zero plays no part
        groups : rows that share a value, such as a patient's, are never used to check each other
        verified : mask of the rows whose target is certain
        corrections : the true value where a person looked, else None or NaN; `y` stays as it was given
        callbacks : called with an `engine.Progress` after each step
        """
        X, y = self._given(X, y)
        task, examples = Numbers.read(y, sample_weight, groups=groups, verified=verified, corrections=corrections)
        verdict = self._fit(X, task, examples, index_of(X, y), callbacks)
        values = task.value(verdict.posterior[examples.weights > 0, VALUE].astype(float))
        self.error_clip_ = float(np.ptp(np.quantile(values, CLIP_SHARES)) or np.ptp(values) or 1)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean of each row's true value."""
        return self._means(self._predict(X))

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """The lower and upper end, shaped ``(n, 2)``, of a range that holds each row's true value with chance `level`.

        It is an estimate from out-of-sample errors, and no certificate.
        """
        check_scalar(level, "level", Real, min_val=0, max_val=1, include_boundaries="neither")
        return self.noise_.interval(self.task_.guess(self._predict(X)), level)

    def _means(self, predicted: np.ndarray) -> np.ndarray:
        return self.task_.value(predicted[:, VALUE].astype(float))
