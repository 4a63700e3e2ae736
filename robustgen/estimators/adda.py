"""A classifier for a domain that has no labels, from one whose labels are partly wrong."""

import copy
import os
import time
import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from robustgen.adaptation.source import probabilities
from robustgen.adaptation.stage import Adapted, Method, adapt
from robustgen.bounds.transfer import adaptation_bound
from robustgen.core.certificate import Certificate
from robustgen.core.fingerprint import Fingerprint
from robustgen.core.model import Rows
from robustgen.core.stored import storable
from robustgen.data.encoding import fit_encoder
from robustgen.distances import DISTANCES
from robustgen.estimators.classifier import RobustClassifier
from robustgen.fitting.runtime import runtime_for
from robustgen.io.models import Saveable
from robustgen.tasks.labels import codes_of

MIN_TARGET_ROWS = 10


@storable(
    "adda-classifier",
    "encoder_ network_ source_model_ classes_ adapted_ rescaled_ fingerprint_ history_",
    optional="file_layout_",
)
@dataclass(eq=False, repr=False)
class ADDAClassifier(Saveable, ClassifierMixin, BaseEstimator):
    """Adversarial discriminative domain adaptation (Tzeng et al., 2017), after a robust fit to the source.

    It fits a `RobustClassifier` to the source, moves a copy of its encoder until a critic cannot tell target features
    from source features, and predicts the target with that copy. It never sees a target label.

    Parameters
    ----------
    distance : {"js", "wasserstein", "discrepancy"}
    self_training : bool
        Our extension: also train on guessed target labels, and align class with class. False is plain ADDA.
    rescale : bool
        Our extension: detect a target in other units, and convert it.
    source : RobustClassifier, optional
        The settings of the first stage. Its device, time, checkpoint and seed are replaced by those given here.
    steps : int or "auto"
        Of the adaptation, and of the first stage unless `source` is given.
    max_time, device, checkpoint, verbose, random_state
        As for `RobustClassifier`, over both stages.

    Attributes
    ----------
    classes_ : ndarray
    source_model_ : RobustClassifier
        The first stage, unchanged. It predicts source rows, and has their ``label_issues_``.
    adapted_ : bool
        False if `network_` is still the source's: nothing showed that it needed to change, or adaptation collapsed.
    rescaled_ : bool
    fingerprint_ : Fingerprint or None
        Of the target rows, if they changed the model, so that a certificate can recognise them.
    encoder_, network_, history_

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> recalibrated = 3 * X[1::2] + 10
    >>> model = ADDAClassifier(steps=100).fit(X[::2], y[::2], X_target=recalibrated)
    >>> model.rescaled_, bool(model.score(recalibrated, y[1::2]) > 0.9)
    (True, True)
    """

    distance: str = "js"
    _: KW_ONLY
    self_training: bool = True
    rescale: bool = True
    source: RobustClassifier | None = None
    steps: int | str = "auto"
    max_time: float | None = None
    device: str = "auto"
    checkpoint: str | os.PathLike[str] | None = None
    verbose: bool | str = "auto"
    random_state: int | np.random.RandomState | None = 0

    def __sklearn_tags__(self) -> Tags:
        return RobustClassifier().__sklearn_tags__()

    @torch.inference_mode(False)
    def fit(self, X: Any, y: ArrayLike | None = None, X_target: Any = None) -> Self:
        """Learn from the labelled source `X`, `y` and the unlabelled `X_target`, which has the same form as `X`."""
        if self.distance not in DISTANCES:
            raise ValueError(f"distance must be one of {[*DISTANCES]}, got {self.distance!r}.")
        if self.steps != "auto":
            check_scalar(self.steps, "steps", Integral, min_val=1)
        source = clone(self.source or RobustClassifier(steps=self.steps))
        if source.classifier is not None:
            raise ValueError("ADDA splits the default network into encoder and head, so source takes no classifier.")
        # A quick encoder checks the target now, so that a mistake in it does not cost the whole first stage.
        if X_target is not None and len(fit_encoder(X, backbone=None).read(X_target)) < MIN_TARGET_ROWS:
            raise ValueError(f"X_target needs at least {MIN_TARGET_ROWS} rows.")
        started, shared = time.perf_counter(), ("device", "checkpoint", "verbose", "random_state")
        source.set_params(max_time=self.max_time and self.max_time / 2, **{key: getattr(self, key) for key in shared})
        source.fit(X, y)
        if X_target is None:
            found = Adapted(
                source.encoder_, source.network_, [], ["No X_target was given, so this is the source model."]
            )
        else:
            given = codes_of(source.label_issues_["given"].to_numpy(), source.classes_)
            runtime = runtime_for(self, source.encoder_.read(X), given, source.encoder_.read(X_target))
            spent = time.perf_counter() - started
            runtime.started, runtime.deadline = runtime.started - spent, runtime.deadline - spent
            steps = None if self.steps == "auto" else int(self.steps)
            found = adapt(source, X, X_target, Method(self.distance, self.self_training, self.rescale, steps), runtime)
        for message in found.warnings:
            warnings.warn(message, stacklevel=3)
        self.source_model_, self.classes_ = source, source.classes_
        self.encoder_, self.network_ = found.encoder, found.network
        self.adapted_, self.rescaled_ = self.network_ is not source.network_, self.encoder_ is not source.encoder_
        changed = self.adapted_ or self.rescaled_
        self.fingerprint_ = Fingerprint.of(self.encoder_.read(X_target), from_encoder=True) if changed else None
        earlier = source.history_[-1]["step"]
        self.history_ = source.history_ + [row | {"step": row["step"] + earlier} for row in found.history]
        return self

    @property
    def n_features_in_(self) -> int:
        return self.source_model_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.source_model_.feature_names_in_

    def encode(self, X: Any) -> Rows:
        """Target rows as `network_` takes them."""
        check_is_fitted(self)
        return self.source_model_.encode(X, self.encoder_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities for target rows. Without target labels, they cannot be calibrated."""
        rows = self.encode(X)
        return probabilities(self.network_, rows, self.encoder_.kind)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each target row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a model of a table as one ONNX file, which reads target rows in their own units."""
        from robustgen.io.export import write_onnx  # It needs an extra.

        check_is_fitted(self)
        source = self.source_model_
        write_onnx(path, self.encoder_, source.scorers_, source.geometry_.stretch, self.network_, source.task_)

    def diagnose(self, X: Any, y: ArrayLike, X_target: Any, y_target: ArrayLike | None = None) -> Certificate:
        """The terms of Theorem 7 of Adlam et al. (2019), in ``details``; see `bounds.adaptation_bound`."""
        check_is_fitted(self)
        of_source = copy.copy(self)
        of_source.encoder_ = self.source_model_.encoder_
        of_source.network_ = self.network_ if self.self_training else self.source_model_.network_
        return adaptation_bound(self, X, y, X_target, y_target, source_model=of_source)
