"""The classifier for data whose labels are partly wrong."""

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from robustgen.core.game import Sample
from robustgen.core.random import Random
from robustgen.core.stored import storable
from robustgen.engine import Callback
from robustgen.estimators.robust import OPTIONAL, STORED, RobustEstimator
from robustgen.fitting.subgroups import decisions, with_subgroups
from robustgen.games.robust import answer
from robustgen.inspection.queue import index_of
from robustgen.inspection.slices import subgroup_table
from robustgen.networks.movers import Mover
from robustgen.tasks.arguments import with_annotators
from robustgen.tasks.classes import Classes
from robustgen.tasks.labels import as_labels
from robustgen.tasks.tags import Tags, are_tags


@storable("robust-classifier", STORED + "classes_ class_shares_ transition_matrix_ annotator_quality_", OPTIONAL)
class RobustClassifier(ClassifierMixin, RobustEstimator):
    """A classifier for tables, images or text that learns from partly wrong labels, and says which they are.

    A generator, a critic and a classifier play the game of Guo et al. (2019) over a Wasserstein ball. Two
    extensions make it resist label noise: the ball is centred on the posterior of the true labels, and the generator
    moves real rows. ``generator="conditional", rectify=False`` is the paper's algorithm.

    Parameters
    ----------
    radius : float or "auto"
        The mean distance by which the generator may move a row, in the space that `encode` returns. 0 removes the
        generator, the critic and the random damage to a table's cells.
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
    tolerances : dict, optional
        How far each named column of numbers may be off, in its own units. The generator then moves those columns
        only, and `ball_` certifies against the same box.
    noise : "auto", "none", float or array
        What you know of the wrong labels: that there are none, their share, or the matrix ``[true, given]``.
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
        Out-of-sample probabilities of the true class. Not saved.
    noise_rate_ : float
        The estimated share of wrong labels.
    noise_rate_range_ : (float, float)
        What the labels and the checks cannot rule out, at 90%.
    accuracy_ : float
        An estimate of the accuracy on true labels, from `pred_probs_`. Not saved.
    accuracy_range_ : (float, float)
        The same from one end of `noise_rate_range_` to the other, with a margin for chance. Not saved.
    review_ : Review
        How many labels were ``checked`` and ``found`` wrong, the ``hit_rate``, how many wrong ones are probably
        ``remaining``, and whether more checks are ``worthwhile``. Not saved.
    transition_matrix_ : ndarray
        The estimated ``P(given j | true k)`` at ``[k, j]``.
    annotator_quality_ : Series or None
        Each annotator's estimated accuracy, if `votes` were given.
    subgroups_ : DataFrame or None
        For each of `subgroups`, estimates of its ``error`` and ``noise_rate``, and of its worst class. Not saved.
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

    accuracy_: float | None
    accuracy_range_: tuple[float, float] | None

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
        tolerances: Mapping[Any, float] | None = None,
        noise: Any = "auto",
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
        self.tolerances = tolerances
        self.noise = noise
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

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        verified: Any = None,
        votes: Any = None,
        callbacks: Sequence[Callback] = (),
        *,
        subgroups: Any = None,
        corrections: Any = None,
        annotator: Any = None,
    ) -> Self:
        """Learn the classifier, the noise and the review queue.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix, images, texts, torch Dataset or folder of images
        y : labels, with None or NaN for unlabelled rows; optional if `X` or `votes` has them. For tags, a table of 0
            and 1 with a column for each, or a list or set of them for each row
        sample_weight : non-negative weights; a row with zero plays no part
        groups : rows that share a value, such as a patient's, are never used to check each other
        verified : mask of the rows whose label is certain
        votes : rows by annotators, with None, NaN or -1 for no vote
        callbacks : called with an `engine.Progress` after each step
        subgroups : each row's part of the population. The worst error over pairs of subgroup and true class is then
            minimised, and `predict_proba` leans accordingly
        corrections : the true label where a person looked, and None or NaN elsewhere. `y` stays as it was given, so
            that the pairs show how mistakes are made
        annotator : who gave each label, or the name of the column that says so; never a feature.
            Copies of a row from different annotators are taken for one item
        """
        X, y = self._given(X, y, optional=votes is not None)
        known = {"groups": groups, "verified": verified, "corrections": corrections}
        if are_tags(y):
            return self._fit_tags(X, y, sample_weight, callbacks, known, (votes, subgroups, annotator))
        task, examples = Classes.read(y, sample_weight, votes, self.class_weight, self.noise, **known)
        people = votes.columns if isinstance(votes, pd.DataFrame) else None
        if annotator is not None:
            X, examples, people = with_annotators(X, examples, annotator)
        if subgroups is not None:
            examples, parts = with_subgroups(examples, task, subgroups)
        verdict = self._fit(X, task, examples, index_of(X, y, votes), callbacks)
        self.classes_, self.class_shares_ = task.classes, examples.shares(task.n_outputs)
        decided = decisions(examples, task, verdict)
        self.subgroups_ = None if subgroups is None else subgroup_table(examples, verdict, decided, parts, task.classes)
        self.pred_probs_ = verdict.prior / verdict.prior.sum(1, keepdims=True, dtype=float)
        self.accuracy_, self.accuracy_range_ = task.accuracy(examples, verdict, decided)
        self.transition_matrix_ = verdict.findings["transition_matrix_"]
        quality = verdict.findings["annotator_quality_"]
        self.annotator_quality_ = None if quality is None else pd.Series(quality, people, name="quality")
        return self

    def _fit_tags(
        self, X: Any, y: Any, sample_weight: Any, callbacks: Sequence[Callback], known: dict[str, Any], others: tuple
    ) -> Self:
        usual = [str(self.noise), self.label_cost, self.generator] == ["auto", "auto", "transport"]
        if not usual or any(value is not None for value in (*others, self.class_weight)):
            raise ValueError(
                "y holds tags, but votes, annotator, subgroups, noise, class_weight, label_cost and the conditional "
                "generator are for one class a row."
            )
        task, examples = Tags.read(y, sample_weight, **known)
        verdict = self._fit(X, task, examples, index_of(X, y), callbacks)
        self.classes_, self.class_shares_, self.pred_probs_ = task.classes, task.shares(examples), verdict.prior
        self.transition_matrix_ = verdict.findings["transition_matrix_"]
        self.annotator_quality_ = self.subgroups_ = self.accuracy_ = self.accuracy_range_ = None
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each true class, shaped ``(n, n_classes)``."""
        return self._predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest true class of each row; for tags, 0 or 1 for each of `classes_`."""
        chances = self.predict_proba(X)
        return (chances > 0.5).astype(int) if self.task_.kind == "tags" else self.classes_[chances.argmax(1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label; for tags, the share of them that get all of theirs right."""
        check_is_fitted(self)
        if self.task_.kind == "tags":
            y, labelled = self.task_.code(y)
        elif not (labelled := pd.notna(y := as_labels(y))).all():
            y = np.array(np.where(labelled, y, self.classes_[0]).tolist())
        if not labelled.any():
            raise ValueError("y has no labels.")
        return super().score(X, y, labelled * (1.0 if sample_weight is None else np.asarray(sample_weight)))

    def sample(self, n: int, X: Any = None, y: Any = None, random_state: int = 0) -> tuple[Any, np.ndarray]:
        """Draw `n` rows and labels from the worst distribution that the generator found, in the form of the input.

        The transport generator moves rows of `X` with labels `y`, each as evenly often as `n` allows.
        """
        check_is_fitted(self)
        if self.task_.kind == "tags":
            raise ValueError("sample draws rows of one class each, and this model has tags.")
        check_scalar(n, "n", numbers.Integral, min_val=1)
        rng, k, rest = Random(random_state), len(self.classes_), torch.zeros(n, self.encoder_.shape[0])
        if self.generator_ is None or isinstance(self.generator_, Mover):
            if X is None or y is None:
                raise ValueError("The transport generator moves real rows: call sample(n, X, y).")
            examples = self._examples(X, y)
            rows, given = examples.rows, torch.from_numpy(examples.given)
            if not len(labelled := torch.nonzero(given >= 0)[:, 0]):
                raise ValueError("y has no labels.")
            order = labelled if n >= len(labelled) else labelled[rng.uniform(len(labelled)).argsort()]
            x, codes = rows[chosen := order[torch.arange(n) % len(order)]], given[chosen]
            rest = self.encoder_.read(X)[chosen] if self.geometry_.kept is not None else rest
        else:
            x, codes = torch.empty(n), rng.weighted(torch.from_numpy(self.class_shares_).double().cumsum(0), n)
        x, labels = answer(
            self.generator_, self.ball_, Sample(x, torch.eye(k)[codes]), self._network, self.task_.loss, rng
        )
        codes = torch.multinomial(labels.clamp_min(0), 1, generator=rng.generator)[:, 0]  # type: ignore[union-attr]
        return self.encoder_.inverse(self.geometry_.restored(x, rest)), self.classes_[codes.numpy()]
