"""A classifier for a domain that has no labels, from one whose labels are partly wrong."""

import copy
import math
import os
import time
import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from robustgen.adaptation.shift import MAX_ROWS, SIGNIFICANT, collapse, measure_shift
from robustgen.adaptation.teacher import Teacher
from robustgen.bounds.transfer import adaptation_bound
from robustgen.core.certificate import Certificate
from robustgen.core.fingerprint import Fingerprint
from robustgen.core.game import Sample
from robustgen.core.model import Rows, chunks
from robustgen.core.random import Random, seeded
from robustgen.core.stored import storable
from robustgen.data.augment import augment
from robustgen.data.encoding import fit_encoder
from robustgen.distances import DISTANCES
from robustgen.engine import Pace, Runtime, train
from robustgen.engine.turns import Draw
from robustgen.estimators.classifier import RobustClassifier
from robustgen.fitting.runtime import runtime_for
from robustgen.games.adda import ADDAGame
from robustgen.generation.population import Population
from robustgen.io.models import Saveable
from robustgen.networks.dense import DenseCritic
from robustgen.tasks.labels import codes_of

MIN_TARGET_ROWS = 10
MAX_TARGET_ROWS = 20_000  # More are subsampled, since finding neighbours takes quadratic time.
MAX_TARGET_CELLS = 250_000_000  # 1 GB.


@storable(
    "adda-classifier", "encoder_ network_ source_model_ classes_ adapted_ rescaled_ history_", optional="file_layout_"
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
        Our extension: detect a target in other units, and convert it. Turn this off if the target is a selection of
        the same population, such as older patients, which can look the same as an offset.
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
        False if `network_` is still the source's: adaptation collapsed, or no shift was left to adapt to.
    rescaled_ : bool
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
    random_state: Any = 0

    def __sklearn_tags__(self) -> Tags:
        return RobustClassifier().__sklearn_tags__()

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any = None, X_target: Any = None) -> Self:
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
        history: list[dict[str, Any]] = []
        if X_target is None:
            warnings.warn("No X_target was given, so this is the source model.", stacklevel=3)
            self.encoder_, self.network_ = source.encoder_, source.network_
        else:
            self.encoder_, self.network_, history = self._adapt(source, X, X_target, time.perf_counter() - started)
        self.source_model_, self.classes_ = source, source.classes_
        self.adapted_, self.rescaled_ = self.network_ is not source.network_, self.encoder_ is not source.encoder_
        self.history_ = source.history_ + [row | {"step": row["step"] + source.history_[-1]["step"]} for row in history]
        return self

    @property
    def n_features_in_(self) -> int:
        return self.source_model_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.source_model_.feature_names_in_

    @property
    def fingerprint_(self) -> Fingerprint | None:
        """Lets a certificate refuse the source's rows, which a conversion of units would disguise."""
        return None if self.rescaled_ else self.source_model_.fingerprint_

    def encode(self, X: Any) -> Rows:
        """Target rows as `network_` takes them."""
        check_is_fitted(self)
        return self.source_model_.geometry_.stretch(self.encoder_.transform(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities for target rows. Without target labels, they cannot be calibrated."""
        rows = self.encode(X)
        with torch.no_grad():
            parts = [self.network_(x).softmax(1) for x in chunks(rows, 2048 if len(rows.shape) == 2 else 128)]
        return torch.cat(parts).numpy()

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each target row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def diagnose(self, X: Any, y: Any, X_target: Any, y_target: Any = None) -> Certificate:
        """The terms of Theorem 7 of Adlam et al. (2019), in ``details``; see `bounds.adaptation_bound`."""
        check_is_fitted(self)
        of_source = copy.copy(self)
        of_source.encoder_ = self.source_model_.encoder_
        of_source.network_ = self.network_ if self.self_training else self.source_model_.network_
        return adaptation_bound(self, X, y, X_target, y_target, source_model=of_source)

    def _adapt(self, source: RobustClassifier, X: Any, X_target: Any, spent: float) -> tuple[Any, Any, list[Any]]:
        """The encoder, the network and the history of the second stage."""
        rows, network = source.encode(X), source.network_
        codes = codes_of(source.label_issues_["suggested"].to_numpy(), source.classes_)
        runtime = runtime_for(self, rows, codes, source.encoder_.read(X_target))
        runtime.started, runtime.deadline = runtime.started - spent, runtime.deadline - spent
        encoder, shares, misfit, _ = measure_shift(source, X, codes, X_target, self.rescale, runtime.seed_for("shift"))
        if encoder is not source.encoder_:
            message = "X_target seems to be in other units than X, so it is converted. rescale=False prevents that."
            warnings.warn(message, stacklevel=4)

        rng, everything = np.random.default_rng(runtime.seed_for("rows")), encoder.read(X_target)
        capacity = min(MAX_TARGET_ROWS, MAX_TARGET_CELLS // math.prod(encoder.shape))
        plain = everything[torch.tensor(rng.permutation(len(everything))[:capacity])]
        target, game = source.geometry_.stretch(plain), self._game(network, rows[:1], len(shares), runtime)
        before = runtime.evaluate(game.source, target).softmax(1).numpy()
        # Source rows count in the target's class shares; otherwise alignment would have to mix classes.
        weights = shares[codes] / np.bincount(codes)[codes]
        usual_confidence = np.average(source.pred_probs_.max(1), weights=weights)
        if self.self_training and misfit < SIGNIFICANT and before.max(1).mean() > usual_confidence - 0.03:
            return encoder, network, []  # Nothing is left to adapt to, and guessed labels could only harm.
        teacher = Teacher(target, shares, runtime) if self.self_training else None
        if teacher is not None and plain.ndim == 2:
            given = codes_of(source.label_issues_["given"].to_numpy(), source.classes_)
            some = rng.permutation(np.flatnonzero(given >= 0))[:MAX_ROWS]
            known = source.encoder_.read(X)[torch.tensor(some)]
            teacher.from_table(plain, before, known, source.pred_probs_[some], given[some])

        draw_source = Population(rows, weights, codes if self.self_training else None, len(shares)).drawn_on(runtime)
        try:
            history = self._play(game, draw_source, runtime.holds(rows), target, teacher, runtime)
            problem = collapse(runtime.evaluate(game.target, target).argmax(1).numpy(), before.argmax(1), shares)
        except FloatingPointError:
            history, problem = [], "its loss diverged"
        if not problem:
            return encoder, game.target.cpu(), history
        also = collapse(before.argmax(1), before.argmax(1), shares)
        message = f"Adaptation failed: {problem}. The source's network is used instead"
        warnings.warn(message + (f", although {also}." if also else "."), stacklevel=4)
        return encoder, network, history

    def _game(self, network: Any, example: Tensor, n_classes: int, runtime: Runtime) -> ADDAGame:
        kind, shape = DISTANCES[self.distance], network.features(example).shape[1:]
        with seeded(runtime.seed_for("networks")):
            critic = DenseCritic(shape, n_classes if self.self_training else 0, kind.width)
        return ADDAGame(network, kind(critic)).to(runtime.device)

    def _play(
        self, game: ADDAGame, draw_source: Draw, static: bool, target: Rows, teacher: Teacher | None, runtime: Runtime
    ) -> list[dict[str, Any]]:
        images, placed = len(target.shape) > 2, runtime.place(target)

        def draw(rng: Random, n: int) -> list[Sample]:
            source, index = draw_source(rng, n), rng.integers(len(placed), n)
            pair = [source, Sample(placed[index], None if teacher is None else teacher.labels[index])]
            if images and self.self_training:
                return [Sample(_retoned(augment(x, rng, 2.0), rng), labels) for x, labels in pair]
            return pair

        if self.self_training:
            pace = Pace(5e-3 if images else 2e-3, 64, weight_decay=0.05, warmup=0.05, cooldown=0.5, average=0.05)
            steps = round((2000 if images else 400) * math.sqrt(max(len(target), 500) / 2000))
        else:
            # The other distances keep pulling after the domains overlap, which tears a convolutional encoder.
            rate = 2e-5 if images and self.distance != "js" else 1e-4
            pace, steps = Pace(rate, 64, (0.5, 0.99), warmup=0.05, cooldown=0.5, average=0.05), 500
        paces = {"critic": Pace(1e-3, 64, (0.5, 0.99), every=4 if self.self_training else 1), "encoder": pace}
        hooks = [teacher] if teacher is not None and images else []
        steps, static = steps if self.steps == "auto" else int(self.steps), static and runtime.holds(target)
        return train(game, draw, paces, steps, runtime, stage="adapt", callbacks=hooks, time_share=0.95, static=static)


def _retoned(images: Tensor, rng: Random) -> Tensor:
    """Each image under a random gamma curve. Domains often differ in exposure, or in the weight of strokes."""
    low, high = images.amin((1, 2, 3), keepdim=True), images.amax((1, 2, 3), keepdim=True)
    gamma = (1.4 * rng.uniform(len(images), 1, 1, 1) - 0.7).exp()
    return low.lerp(high, ((images - low) / (high - low + 1e-6)) ** gamma)
