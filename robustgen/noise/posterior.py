"""The probability of each true label, given a row's features and what it was labelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from robustgen.core.model import Rows, chunks
from robustgen.core.stored import storable
from robustgen.noise.labels import Labels
from robustgen.noise.model import NoiseModel, NoisyLikelihood
from robustgen.noise.views import SPAN
from robustgen.noise.votes import weigh_votes

FIT_CELLS = 300_000  # Rows times classes from which the noise model is fitted, if that leaves 2,000 rows.
FAINT_NOISE = 0.02


@storable
@dataclass(eq=False)
class Auditor:
    """A fitted noise model, with what it needs to judge rows that it was not fitted on.

    Attributes
    ----------
    noise : NoiseModel
    centre, spread : standardise the features on which the noise rate depends; empty if there are none
    doubt : a factor, at most 1, on the odds that each given label is wrong
    """

    noise: NoiseModel
    centre: np.ndarray
    spread: np.ndarray
    doubt: np.ndarray

    def posterior(self, prior: np.ndarray, given: np.ndarray, rows: Rows | None) -> np.ndarray:
        """Bayes' rule on `prior`, shaped ``(n_classes, n)``. A row without a label keeps its prior."""
        tilt = np.zeros(len(given), np.float32)
        if rows is not None and self.noise.slopes.any():
            tilt = np.concatenate([_standard(x, self.centre, self.spread) @ self.noise.slopes for x in chunks(rows)])
        joint = self.noise.likelihood(given, self.noise.rates(tilt))
        joint[:, given < 0] = 1
        joint *= prior + np.float32(1e-9)
        joint[given, np.arange(len(given))] /= np.where(given < 0, 1, self.doubt[given])
        return np.divide(joint, joint.sum(0), out=joint)


def _standard(x: Any, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return ((np.asarray(x) - centre) / spread).clip(-5, 5)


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


def audit(
    views: Sequence[np.ndarray],
    log_probs: np.ndarray | None,
    labels: Labels,
    rows: Rows | None,
    seed: int,
    overlap: float = 0.15,
) -> Audit:
    """Pool out-of-sample `views`, each shaped ``(n_classes, n)``, fit the noise, and find the label posterior.

    `views` are probabilities times `SPAN`; `log_probs` is one more view, precise enough to have its logarithm used.
    If `rows` is a table, the noise rate may depend on its features.
    `overlap` is as for `NoisyLikelihood`.
    """
    given, k, shares = labels.given, labels.n_classes, labels.shares
    rows = rows if rows is not None and len(rows.shape) == 2 else None
    doubted = (given >= 0) & ~labels.trusted
    chosen = np.flatnonzero(doubted if doubted.any() else given >= 0)
    chosen = np.sort(np.random.default_rng(seed).permutation(chosen)[: max(2000, min(20_000, FIT_CELLS // k))])
    x = np.empty((len(chosen), 0), np.float32) if rows is None else rows[torch.from_numpy(chosen)].numpy()
    centre, spread = x.mean(0), x.std(0) + np.float32(1e-6)
    if log_probs is not None:
        views = [*views, SPAN * np.exp(log_probs)]
    if 2 < k <= len(chosen) / 20:
        views = [*views, _unmixed(sum(views[:-1], 2 * views[-1]) / (SPAN * (len(views) + 1)), chosen, given)]
    views = views if log_probs is None else [*views, log_probs]
    sample = np.stack([view.take(chosen, axis=1) for view in views])
    problem = NoisyLikelihood(sample, given[chosen], labels.weights[chosen], _standard(x, centre, spread), overlap)
    mix, bias, noise, informative = problem.fit()
    if informative:
        prior = softmax(sum((weight * view for weight, view in zip(mix, views, strict=True)), bias[:, None]), axis=0)
    else:
        prior = np.repeat(shares[:, None], len(given), axis=1)

    auditor = Auditor(noise, centre, spread, np.ones(k, np.float32))
    posterior = auditor.posterior(prior, given, rows)
    right = posterior[given[doubted], np.flatnonzero(doubted)]
    auditor.doubt = _protect(right, given[doubted], labels.weights[doubted], k)
    if (auditor.doubt < 1).any():
        posterior = auditor.posterior(prior, given, rows)
    annotators = None
    if labels.votes is not None:
        anchored = np.where(labels.trusted, np.arange(k)[:, None] == given, prior)
        weighed, annotators = weigh_votes(labels.votes, anchored, labels.weights)
        posterior = np.where((labels.votes >= 0).any(1), weighed, posterior)
    posterior[:, labels.trusted] = np.arange(k)[:, None] == given[labels.trusted]
    return Audit(labels, auditor, prior, posterior, informative, annotators)


def _unmixed(predicted: np.ndarray, chosen: np.ndarray, given: np.ndarray) -> np.ndarray:
    """A view of how near each row's `predicted` labels lie to each class's mixture of labels, found by k-means.

    If 45% of class 1 is labelled 2, a model of the given labels hardly prefers 1 to 2 there. But a row of class 2
    would be labelled 2 or 3, and never 1.
    """
    k, sample, given = len(predicted), predicted.take(chosen, axis=1), given[chosen]
    n_typical = max(1, int(0.7 * len(chosen) / k))
    typical = given[np.argpartition(-sample, n_typical - 1, axis=1)[:, :n_typical]]
    counts = np.stack([np.bincount(labels, minlength=k) for labels in typical])

    def nearness(counts: np.ndarray, rows: np.ndarray) -> np.ndarray:
        mixtures = ((counts + 1e-3) / (counts + 1e-3).sum(1, keepdims=True)).astype(np.float32)
        return mixtures @ rows - np.square(mixtures).sum(1, keepdims=True) / 2

    for _ in range(6):
        counts = np.bincount(nearness(counts, sample).argmax(0) * k + given, minlength=k * k).reshape(k, k)
    return 2 * SPAN * nearness(counts[linear_sum_assignment(counts, maximize=True)[1].argsort()], predicted)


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
