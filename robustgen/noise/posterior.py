"""The probability of each true label, given a row's features and what it was labelled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from robustgen.core.model import Rows, chunks
from robustgen.core.stored import storable
from robustgen.noise.labels import Labels
from robustgen.noise.model import OVERLAP, NoiseModel, NoisyLikelihood
from robustgen.noise.regions import MIN_REGION, label_mixtures, nearness
from robustgen.noise.votes import weigh_votes

FIT_CELLS = 110_000  # Rows times classes from which the noise model is fitted, within 1,000 to 20,000 rows.
FAINT_NOISE = 0.02
SPAN = 6.0
FEW_PER_CLASS = 30  # With fewer rows a class, doubt shows how little the views have learned, and is no sign of noise.


@storable("auditor", "noise doubt")
@dataclass(eq=False)
class Auditor:
    """A fitted noise model, with what it needs to judge rows that it was not fitted on.

    Attributes
    ----------
    noise : NoiseModel
    doubt : a factor, at most 1, on the odds that each given label is wrong
    """

    noise: NoiseModel
    doubt: np.ndarray

    def posterior(self, prior: np.ndarray, given: np.ndarray, rows: Rows | None) -> np.ndarray:
        """Bayes' rule on `prior`, shaped ``(n_classes, n)``. A row without a label keeps its prior."""
        k, posterior = len(prior), np.empty_like(prior)
        tilt = None
        if rows is not None and self.noise.slopes.any():
            tilt = np.concatenate([x @ torch.from_numpy(self.noise.slopes) for x in chunks(rows)])
        table = self._likelihood(np.arange(-1, k), np.zeros(k + 1, np.float32))
        for part in _blocks(len(given), k):
            joint = table.take(given[part] + 1, axis=1) if tilt is None else self._likelihood(given[part], tilt[part])
            joint *= prior[:, part] + np.float32(1e-9)
            np.divide(joint, joint.sum(0), out=posterior[:, part])
        return posterior

    def _likelihood(self, given: np.ndarray, tilt: np.ndarray) -> np.ndarray:
        likelihood = self.noise.likelihood(given, self.noise.rates(tilt))
        likelihood[given, np.arange(len(given))] /= self.doubt[given]
        likelihood[:, given < 0] = 1
        return likelihood


def _blocks(n: int, width: int) -> list[slice]:
    """Runs of rows small enough to stay in the processor's cache."""
    size = max(256, 60_000 // width)
    return [slice(start, start + size) for start in range(0, n, size)]


@dataclass(eq=False)
class Audit:
    """What the views say about the rows of a training set. Probabilities are shaped ``(n_classes, n)``.

    Attributes
    ----------
    prior : out-of-sample probabilities of the true class
    posterior : the same, in the light of each row's own label or votes
    informative : whether the features predict the labels better than chance
    annotators : each annotator's estimated accuracy
    """

    labels: Labels
    auditor: Auditor
    prior: np.ndarray
    posterior: np.ndarray
    informative: bool
    annotators: np.ndarray | None = None

    def flows(self, given: np.ndarray) -> np.ndarray:
        """The estimated share of the labelled rows with each true class (row) and `given` label (column)."""
        k = self.labels.n_classes
        flows = np.array([np.bincount(given + 1, chance * self.labels.weights, k + 1)[1:] for chance in self.posterior])
        return flows / flows.sum()

    def revised(self, predicted: np.ndarray) -> "Audit":
        """The same noise, with a better model's `predicted` probabilities of images in place of the prior.

        They are held to this audit's class shares. Otherwise a model that learns from its own posterior would hand a
        hard class over to its neighbours, round by round.
        """
        weights = self.labels.weights
        shares, predicted = self.posterior @ weights + 1e-3, predicted + np.float32(1e-9)
        for _ in range(5):
            predicted *= (shares / (predicted @ weights))[:, None]
            predicted /= predicted.sum(0)
        posterior = self.auditor.posterior(predicted, self.labels.given, None)
        return _conclude(self.labels, self.auditor, self.prior, posterior, self.informative)


# Idle BLAS threads spin, and would take the cores from the training steps that follow.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def audit(
    views: Sequence[np.ndarray],
    log_probs: np.ndarray | None,
    labels: Labels,
    rows: Rows | None,
    seed: int,
    overlap: float = OVERLAP,
    sceptical: bool = False,
) -> Audit:
    """Pool out-of-sample `views`, each shaped ``(n_classes, n)``, fit the noise, and find the label posterior.

    `views` are probabilities times `SPAN`; `log_probs` is one more view, precise enough to have its logarithm used.
    If `rows` is a table, the noise rate may depend on its features.
    `overlap` and `sceptical` are as for `NoisyLikelihood`.
    """
    given, k, shares = labels.given, labels.n_classes, labels.shares
    rows = rows if rows is not None and len(rows.shape) == 2 else None
    doubted = np.flatnonzero((given >= 0) & ~labels.trusted)
    usable = doubted if len(doubted) else np.flatnonzero(given >= 0)
    size = min(len(usable), int(np.clip(FIT_CELLS // k, 1000, 20_000)))
    chosen = np.sort(np.random.default_rng(seed).choice(usable, size, replace=False))
    x = np.empty((size, 0), np.float32) if rows is None else rows[torch.from_numpy(chosen)].numpy()

    def views_of(part: slice | np.ndarray, mixtures: np.ndarray | None) -> list[np.ndarray]:
        logs = [] if log_probs is None else [log_probs[:, part]]
        plain = [view[:, part] for view in views] + [SPAN * np.exp(view) for view in logs]
        return plain + logs + ([] if mixtures is None else [2 * SPAN * nearness(mixtures, _mean(plain))])

    mixtures = None
    if 2 < k <= size / MIN_REGION:
        mixtures = label_mixtures(_mean(views_of(chosen, None)[: len(views) + 1]), given[chosen])
    sample = np.array(views_of(chosen, mixtures), order="C")
    overlap = overlap if len(usable) >= FEW_PER_CLASS * k else 1.0
    problem = NoisyLikelihood(sample, given[chosen], labels.weights[chosen], x, overlap)
    mix, bias, noise, informative = problem.fit(sceptical)
    prior = np.empty((k, len(given)), np.float32)
    for part in _blocks(len(given), k):
        logits = bias[:, None] + sum(weight * view for weight, view in zip(mix, views_of(part, mixtures), strict=True))
        prior[:, part] = softmax(logits, axis=0) if informative else shares[:, None]
    # A sample with next to nothing of the rarer classes cannot show that they are unpredictable.
    informative = informative or (size < len(usable) and size - np.bincount(given[chosen]).max() < 100)

    auditor = Auditor(noise, np.ones(k, np.float32))
    posterior = auditor.posterior(prior, given, rows)
    doubted = doubted[:: 1 + len(doubted) // 200_000]
    auditor.doubt = _protect(posterior[given[doubted], doubted], given[doubted], labels.weights[doubted], k)
    if (auditor.doubt < 1).any():
        posterior = auditor.posterior(prior, given, rows)
    return _conclude(labels, auditor, prior, posterior, informative)


def _conclude(labels: Labels, auditor: Auditor, prior: np.ndarray, posterior: np.ndarray, informative: bool) -> Audit:
    """Let votes and trusted labels overrule the `posterior`."""
    annotators, classes = None, np.arange(labels.n_classes)[:, None]
    if labels.votes is not None:
        anchored = np.where(labels.trusted, classes == labels.given, prior)
        weighed, annotators = weigh_votes(labels.votes, anchored, labels.weights)
        posterior = np.where((labels.votes >= 0).any(1), weighed, posterior)
    posterior[:, labels.trusted] = classes == labels.given[labels.trusted]
    return Audit(labels, auditor, prior, posterior, informative, annotators)


def _mean(views: list[np.ndarray]) -> np.ndarray:
    """The views' mean probabilities, in which the last and best counts twice."""
    return sum(views, views[-1]) / np.float32(SPAN * (len(views) + 1))


def _protect(right: np.ndarray, given: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """Scale down the doubt in any class of which too much would be called noise, given how little there is overall.

    A rare class that is hard to predict looks just like a trickle of noise from the common ones.
    """
    doubt, wrong, sizes = np.ones(k, np.float32), 1 - right.astype(float), np.bincount(given, weights, k)
    allowed = sizes * -np.expm1(-(weights @ wrong) / max(sizes.sum(), 1e-9) / FAINT_NOISE)
    for _ in range(30):
        odds = wrong * doubt[given]
        over = np.bincount(given, weights * odds / (odds + right + 1e-30), k) > allowed + 1e-3
        if not over.any():
            break
        doubt[over] /= 2
    return doubt
