"""The classifier for data whose labels are partly wrong."""

import numbers
import os
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn
from torch.utils.data import Dataset

from robustgen.core.fingerprint import Fingerprint
from robustgen.core.game import Sample
from robustgen.core.model import Rows, Selected, chunks
from robustgen.core.random import Random, seeded
from robustgen.core.stored import storable
from robustgen.data.datasets import ImageFolder, labels_of
from robustgen.data.encoding import fit_encoder
from robustgen.data.inputs import holds_text
from robustgen.data.tables import SparseEncoder, TableEncoder
from robustgen.distances import DISTANCES
from robustgen.engine import Callback
from robustgen.engine.runtime import pick_device
from robustgen.estimators.issues import index_of, issue_table
from robustgen.estimators.targets import Targets, as_labels, codes_of, per_row
from robustgen.fitting.centre import Centre
from robustgen.fitting.outside import fit_on_game, probabilities_of
from robustgen.fitting.recipe import plan
from robustgen.fitting.runtime import runtime_for
from robustgen.fitting.survey import Survey
from robustgen.fitting.training import play
from robustgen.games.robust import generate
from robustgen.io.models import Saveable
from robustgen.networks.movers import Mover
from robustgen.noise.labels import merge_copies
from robustgen.noise.posterior import Audit


@storable(
    "robust-classifier",
    "classes_ encoder_ geometry_ auditor_ ball_ generator_ _network class_shares_ _offset fingerprint_ estimator_ "
    "noise_rate_ transition_matrix_ annotator_quality_ history_",
    optional="n_features_in_ feature_names_in_ file_layout_",
)
class RobustClassifier(Saveable, ClassifierMixin, BaseEstimator):
    """A classifier for tables, images or text that learns from partly wrong labels, and says which they are.

    A generator, a critic and a classifier play the game of Guo et al. (2019) over a Wasserstein ball. Two
    extensions make it resist label noise: the ball is centred on the posterior of the true labels, and the generator
    moves real rows. ``generator="conditional", rectify=False`` is the paper's algorithm.

    Parameters
    ----------
    radius : float or "auto"
        The mean distance by which the generator may move a row, in the space that `encode` returns. 0 removes the
        generator and the critic and changes nothing else.
    label_cost : float or "auto"
        What the generator pays to change a label; infinity, which "auto" chooses, keeps labels fixed.
    distance : {"wasserstein", "js", "discrepancy", "transport"}
        What the critic measures. "transport" is the mean cost of the moves, and needs no critic.
    generator : {"transport", "conditional"}
        Move real rows, or synthesise rows from noise. Only `multiplier` holds the second near the data.
    multiplier : float or "auto"
        λ, the weight of the distance in the generator's loss.
    rectify : bool
        Train on the label posterior instead of the given labels.
    classifier : optional
        A torch module that returns logits, a factory ``(input_shape, n_classes) -> module``, or a scikit-learn
        classifier. It is copied, not modified.
    backbone : str or None
        A pretrained timm or sentence-transformers model. "auto" takes one for photographs and text if its package
        is installed.
    mixup : bool
        Train on blends of two rows and of their labels.
    augment : "auto", None or callable
        For images learned from scratch: random affine warps, nothing, or a torchvision transform of one standardised
        float image ``(channels, height, width)``. Not saved.
    class_weight : dict or "balanced", optional
    steps : int or "auto"
    max_time : float, optional
        Seconds after which training ends; the schedule is compressed to fit.
    device : str
    checkpoint : path, optional
        A folder from which the same fit resumes after an interruption.
    verbose : bool or "auto"
        Show a progress bar; "auto" does so on a terminal.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : ndarray
    label_issues_ : DataFrame
        For each training row: ``given``, ``suggested``, ``p_wrong``, ``flagged``, and ``unfamiliar`` if it resembles
        no class. Not saved.
    pred_probs_ : ndarray of shape (n, n_classes)
        Out-of-sample probabilities of the true class, from early in training. Not saved.
    noise_rate_ : float
        The estimated share of wrong labels.
    transition_matrix_ : ndarray
        The estimated ``P(given j | true k)`` at ``[k, j]``.
    annotator_quality_ : Series or None
        Each annotator's estimated accuracy, if `votes` were given.
    ball_ : WassersteinBall
    network_ : torch module
        Maps the rows that `encode` returns to logits.
    history_ : list of dicts

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, truth = make_blobs(600, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)
    >>> y = np.where(np.arange(600) % 4 == 0, (truth + 1) % 3, truth)
    >>> model = RobustClassifier().fit(X, y)
    >>> bool(model.score(X, truth) > 0.98), round(model.noise_rate_, 1) in (0.2, 0.3)
    (True, True)
    """

    _unsaved = ("augment",)

    def __init__(
        self,
        radius: float | str = "auto",
        label_cost: float | str = "auto",
        distance: str = "wasserstein",
        generator: str = "transport",
        multiplier: float | str = "auto",
        rectify: bool = True,
        classifier: Any = None,
        *,
        backbone: str | None = "auto",
        mixup: bool = True,
        augment: Any = "auto",
        class_weight: dict[Any, float] | str | None = None,
        steps: int | str = "auto",
        max_time: float | None = None,
        device: str = "auto",
        checkpoint: str | os.PathLike[str] | None = None,
        verbose: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.radius = radius
        self.label_cost = label_cost
        self.distance = distance
        self.generator = generator
        self.multiplier = multiplier
        self.rectify = rectify
        self.classifier = classifier
        self.backbone = backbone
        self.mixup = mixup
        self.augment = augment
        self.class_weight = class_weight
        self.steps = steps
        self.max_time = max_time
        self.device = device
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    @torch.inference_mode(False)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        verified: Any = None,
        votes: Any = None,
        callbacks: Sequence[Callback] = (),
    ) -> Self:
        """Learn the classifier, the noise and the review queue.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix, images, texts, torch Dataset or folder of images
        y : labels, with None or NaN for unlabelled rows; optional if `X` or `votes` has them
        sample_weight : non-negative weights; a row with zero plays no part
        groups : rows that share a value, such as a patient's, are never used to check each other
        verified : mask of the rows whose label is certain
        votes : rows by annotators, with None, NaN or -1 for no vote
        callbacks : called with an `engine.Progress` after each step
        """
        self._check_settings()
        X = ImageFolder(X) if isinstance(X, str | os.PathLike) else X
        y = labels_of(X) if y is None and votes is None and isinstance(X, Dataset) else y
        targets = Targets.check(y, sample_weight, groups, verified, votes)
        encoder = fit_encoder(
            X,
            backbone=self.backbone,
            present=targets.present,
            device=pick_device(self.device),
            keep_width=isinstance(self.classifier, nn.Module),
        )
        everything = rows = encoder.transform(X)
        if not targets.present.all():
            kept = torch.from_numpy(np.flatnonzero(targets.present))
            rows = rows[kept] if isinstance(rows, Tensor) else Selected(rows, kept)
        labels = targets.labels(merge_copies(rows, targets.groups))
        class_weights = self._class_weights(targets)
        runtime = runtime_for(self, rows, labels.given, labels.weights, labels.trusted, labels.groups, labels.votes)

        survey = Survey.of(rows, labels, runtime.seed_for("survey"))
        rows, geometry = survey.rows, survey.geometry
        with seeded(runtime.seed_for("networks")):
            recipe = plan(self, survey, class_weights, runtime.device.type == "cuda")
        centre = Centre(survey, recipe, self.rectify, runtime)
        static = runtime.holds(rows) and not recipe.foreign
        found, history = play(recipe, centre, static, callbacks)

        self.__dict__.pop("history_", None)  # Until here, an interrupted refit leaves the earlier model whole.
        self.classes_, self.encoder_, self.geometry_, self.auditor_ = targets.classes, encoder, geometry, found.auditor
        self._record_columns(X)
        self.ball_, self.generator_, self._network = recipe.game.ball, recipe.game.generator, recipe.game.classifier
        self.class_shares_, self._offset = labels.shares, centre.offset
        self.fingerprint_ = Fingerprint.of(rows, targets.given[targets.present])
        self.estimator_ = fit_on_game(self.classifier, centre, recipe.game) if hasattr(self.classifier, "fit") else None
        self._record_audit(found, targets, rows, everything, index_of(X, y, votes), getattr(votes, "columns", None))
        self.history_ = history
        return self

    @property
    def network_(self) -> nn.Module:
        if self.estimator_ is not None:
            raise AttributeError("This model predicts with a scikit-learn classifier, `estimator_`, not a network.")
        return self._network

    def encode(self, X: Any) -> Rows:
        """`X` in the space of the ball, as `network_` takes it."""
        check_is_fitted(self)
        return self.geometry_.stretch(self.encoder_.transform(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each true class, shaped ``(n, n_classes)``."""
        check_is_fitted(self)
        return self._probabilities(self.geometry_.stretch(self.encoder_.read(X)))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest true class of each row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def find_label_issues(self, X: Any, y: Any) -> pd.DataFrame:
        """The review queue, like `label_issues_`, for rows that the model was not trained on."""
        rows = self.encode(X)
        values = per_row(as_labels(y), len(rows), "y")
        given = codes_of(values, self.classes_)
        _, posterior, unfamiliar = self._judge(rows, given)
        return issue_table(values, given, posterior, self.classes_, index_of(X, y), unfamiliar)

    def sample(self, n: int, X: Any = None, y: Any = None, random_state: int = 0) -> tuple[Any, np.ndarray]:
        """Draw `n` rows and labels from the worst distribution that the generator found, in the form of the input.

        The transport generator moves rows of `X` with labels `y`, each as evenly often as `n` allows.
        """
        check_is_fitted(self)
        check_scalar(n, "n", numbers.Integral, min_val=1)
        rng, k = Random(random_state), len(self.classes_)
        if self.generator_ is None or isinstance(self.generator_, Mover):
            if X is None or y is None:
                raise ValueError("The transport generator moves real rows: call sample(n, X, y).")
            rows = self.encode(X)
            given = torch.from_numpy(codes_of(per_row(as_labels(y), len(rows), "y"), self.classes_))
            if not len(labelled := torch.nonzero(given >= 0)[:, 0]):
                raise ValueError("y has no labels.")
            order = labelled if n >= len(labelled) else labelled[rng.uniform(len(labelled)).argsort()]
            x, codes = rows[chosen := order[torch.arange(n) % len(order)]], given[chosen]
        else:
            x, codes = torch.empty(n), rng.weighted(torch.from_numpy(self.class_shares_).double().cumsum(0), n)
        with torch.no_grad():
            x, labels = generate(self.generator_, self.ball_, Sample(x, nn.functional.one_hot(codes, k).float()), rng)
        codes = torch.multinomial(labels.clamp_min(0), 1, generator=rng.generator)[:, 0]  # type: ignore[union-attr]
        scales = self.geometry_.scales
        return self.encoder_.inverse(x if scales is None else x / scales), self.classes_[codes.numpy()]

    def _check_settings(self) -> None:
        for name, options in {"distance": (*DISTANCES, "transport"), "generator": ("transport", "conditional")}.items():
            if getattr(self, name) not in options:
                raise ValueError(f"{name} must be one of {options}, got {getattr(self, name)!r}.")
        for name, least in {"radius": 0, "label_cost": 0, "multiplier": 0, "steps": 1}.items():
            value = getattr(self, name)
            if value != "auto" and not (
                isinstance(value, numbers.Integral if least else numbers.Real) and float(value) >= least
            ):
                raise ValueError(f"{name} must be 'auto' or a number of at least {least}, got {value!r}.")
        if (self.generator, self.distance) == ("conditional", "transport"):
            raise ValueError("The conditional generator moves no rows, so it needs a distance with a critic.")
        if not (self.augment is None or callable(self.augment) or self.augment == "auto"):
            raise ValueError(f"augment must be 'auto', None or a transform, got {self.augment!r}.")
        if not (self.classifier is None or callable(self.classifier) or hasattr(self.classifier, "fit")):
            raise ValueError(f"classifier must be a torch module, a factory or an estimator, got {self.classifier!r}.")

    def _class_weights(self, targets: Targets) -> Tensor | None:
        if self.class_weight is None:
            return None
        known, k = targets.present & (targets.given >= 0), len(targets.classes)
        totals = np.bincount(targets.given[known], targets.weights[known], k).clip(1e-12)
        weights = 1 / totals
        if self.class_weight != "balanced":
            weights = compute_class_weight(self.class_weight, classes=targets.classes, y=targets.classes)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(f"class_weight must be finite, non-negative and not all zero, got {self.class_weight}.")
        return torch.tensor(weights * totals.sum() / (weights @ totals), dtype=torch.float32).clamp_min(1e-12)

    def _record_columns(self, X: Any) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if isinstance(self.encoder_, TableEncoder | SparseEncoder) and not (isinstance(X, Dataset) or holds_text(X)):
            validate_data(self, X, skip_check_array=True)

    def _record_audit(
        self, found: Audit, targets: Targets, rows: Rows, everything: Rows, index: Any, annotators: Any
    ) -> None:
        if not found.informative:
            warnings.warn(
                "The features predict these labels no better than chance, so no label can be checked.", stacklevel=3
            )
        flows = found.flows(targets.given[targets.present]) + 1e-12 * np.eye(len(self.classes_))
        self.noise_rate_ = max(0.0, float(1 - flows.trace()))
        self.transition_matrix_ = flows / flows.sum(1, keepdims=True)
        self.annotator_quality_ = (
            None if found.annotators is None else pd.Series(found.annotators, annotators, name="quality")
        )
        prior, posterior = found.prior, found.posterior
        unfamiliar = self.geometry_.unfamiliar(rows) | (not found.informative)
        if len(absent := np.flatnonzero(~targets.present)):
            judged = self._judge(
                self.geometry_.stretch(Selected(everything, torch.from_numpy(absent))), targets.given[absent]
            )
            order = np.r_[np.flatnonzero(targets.present), absent].argsort()
            prior, posterior, unfamiliar = (
                np.concatenate(parts, axis=-1)[..., order]
                for parts in zip((prior, posterior, unfamiliar), judged, strict=True)
            )
            posterior[:, targets.verified] = np.arange(len(self.classes_))[:, None] == targets.given[targets.verified]
        self.pred_probs_ = prior.T / prior.sum(0, dtype=float)[:, None]
        self.label_issues_ = issue_table(targets.values, targets.given, posterior, self.classes_, index, unfamiliar)

    def _judge(self, rows: Rows, given: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The prior, the posterior and the unfamiliar rows, for rows outside the training set."""
        prior = self._probabilities(rows).T / self._offset.exp().numpy()[:, None]
        prior /= prior.sum(0)
        return prior, self.auditor_.posterior(prior, given, rows), self.geometry_.unfamiliar(rows)

    def _probabilities(self, rows: Rows) -> np.ndarray:
        result = np.zeros((len(rows), len(self.classes_)), np.float32)
        size = 2048 if len(rows.shape) == 2 else 128
        for start, x in zip(range(0, len(rows), size), chunks(rows, size), strict=True):
            out = result[start : start + size]
            if self.estimator_ is None:
                with torch.no_grad():
                    out[:] = self._network(x).softmax(1).numpy()
            else:
                out[:] = probabilities_of(self.estimator_, x, len(self.classes_))
        return result
