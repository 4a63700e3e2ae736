"""Several annotators' votes, weighed by how well each does on each class (after Dawid and Skene, 1979)."""

import numpy as np
from scipy import sparse
from scipy.special import softmax


def _ballots(votes: np.ndarray, n_classes: int) -> sparse.csr_array:
    """A matrix with a row for each row of `votes` and a column for each (annotator, class)."""
    row, annotator = np.nonzero(votes >= 0)
    entries = np.ones(len(row), np.float32), (row, annotator * n_classes + votes[row, annotator])
    return sparse.csr_array(entries, shape=(len(votes), votes.shape[1] * n_classes))


def tally(votes: np.ndarray, n_classes: int) -> np.ndarray:
    """The support for each class, shaped ``(n, n_classes)``.

    A vote counts 1, except from a rule that names one class only and fires on so many rows that it says little.
    """
    ballots = _ballots(votes, n_classes)
    counts = ballots.sum(0).reshape(-1, n_classes)
    surprise = np.log((len(votes) + 1) / counts.sum(1).clip(1)) / 2
    worth = np.where((counts > 0).sum(1) == 1, surprise.clip(0.01, 1), 1)
    return ballots @ np.kron(worth[:, None], np.eye(n_classes))


def consensus(votes: np.ndarray, n_classes: int) -> np.ndarray:
    """The class with the most support, ties falling by lot; -1 for a row with no vote."""
    support = tally(votes, n_classes)
    lots = 1e-6 * np.random.default_rng(0).random(support.shape)
    return np.where(support.any(1), (support + lots).argmax(1), -1)


def weigh_votes(votes: np.ndarray, prior: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The posterior of the true classes, shaped ``(n_classes, n)`` like `prior`, and each annotator's accuracy.

    An annotator's confusion matrix is shrunk toward one with their overall accuracy and no favourite mistake.
    """
    k = len(prior)
    ballots, identity, log_prior = _ballots(votes, k), np.eye(k), np.log(prior.T + 1e-30)
    posterior = softmax(log_prior + 2 * tally(votes, k), axis=1)
    for _ in range(10):
        counts = (ballots.T @ (posterior * weights[:, None])).reshape(-1, k, k)  # Annotator, vote, truth.
        right, cast = np.trace(counts, axis1=1, axis2=2), counts.sum((1, 2))
        accuracy = (right + 4 * (right.sum() + 1) / (cast.sum() + 2)) / (cast + 4)
        even = identity * accuracy[:, None, None] + (1 - identity) * (1 - accuracy[:, None, None]) / (k - 1)
        confusion = counts + 2 * k * even
        confusion /= confusion.sum(1, keepdims=True)
        posterior = softmax(log_prior + ballots @ np.log(confusion).reshape(-1, k), axis=1)
    return posterior.T.astype(np.float32), np.where(cast > 0, accuracy, np.nan)
