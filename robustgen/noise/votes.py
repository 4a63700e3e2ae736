"""Several annotators' votes, weighed by how well each does on each class (after Dawid and Skene, 1979)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

PRIOR_VOTES = 4  # An annotator starts with this many votes of the usual accuracy,
PRIOR_CONFUSION = 2  # and for each class with this many times n_classes of their own, with no favourite mistake.
BY_CHANCE = 1e-3  # An annotator who names one class only is a rule, unless that is likelier than this by chance.
TRUST = 2.0  # The log-odds that a vote is worth before anything is known of who cast it.
ROUNDS = 15


@dataclass(frozen=True)
class Ballots:
    """A `matrix` with a line for each row, and a column for each (annotator, class)."""

    matrix: sparse.csr_array
    n_classes: int

    @classmethod
    def of(cls, rows: np.ndarray, annotators: np.ndarray, votes: np.ndarray, shape: tuple[int, int, int]) -> Self:
        """From each vote's row, annotator and class; `shape` counts those three."""
        entries = np.ones(len(rows), np.float32), (rows, annotators * shape[2] + votes)
        return cls(sparse.csr_array(entries, shape=(shape[0], shape[1] * shape[2])), shape[2])

    @classmethod
    def of_table(cls, votes: np.ndarray, n_classes: int) -> Self:
        """From rows by annotators, with -1 for no vote."""
        rows, annotators = np.nonzero(votes >= 0)
        return cls.of(rows, annotators, votes[rows, annotators], (len(votes), votes.shape[1], n_classes))

    @property
    def counts(self) -> np.ndarray:
        """How often each annotator named each class."""
        return self.matrix.sum(0).reshape(-1, self.n_classes)

    @property
    def rules(self) -> np.ndarray:
        """Which annotators either name one class or abstain."""
        counts = self.counts
        chance = (counts.sum(0) / counts.sum().clip(1))[counts.argmax(1)] ** counts.sum(1)
        return ((counts > 0).sum(1) == 1) & (chance < BY_CHANCE)

    def tally(self) -> np.ndarray:
        """The support for each class. A vote counts 1, except from a rule that fires so often that it says little."""
        surprise = np.log((self.matrix.shape[0] + 1) / self.counts.sum(1).clip(1)) / 2
        worth = np.where((self.counts > 0).sum(1) == 1, surprise.clip(0.01, 1), 1)
        return self.matrix @ np.kron(worth[:, None], np.eye(self.n_classes))

    def tables(self, posterior: np.ndarray) -> np.ndarray:
        """The expected number of votes by annotator, vote and true class."""
        return (self.matrix.T @ posterior).reshape(-1, self.n_classes, self.n_classes)

    def accuracy(self, posterior: np.ndarray) -> np.ndarray:
        """The share of each annotator's votes that are right, shrunk toward that of all."""
        tables = self.tables(posterior)
        right, cast = np.trace(tables, axis1=1, axis2=2), tables.sum((1, 2))
        return (right + PRIOR_VOTES * (right.sum() + 1) / (cast.sum() + 2)) / (cast + PRIOR_VOTES)


def consensus(votes: np.ndarray, n_classes: int) -> np.ndarray:
    """The class with the most support, ties falling by lot; -1 for a row with no vote."""
    support = Ballots.of_table(votes, n_classes).tally()
    lots = 1e-6 * np.random.default_rng(0).random(support.shape)
    return np.where(support.any(1), (support + lots).argmax(1), -1)


def weigh_votes(ballots: Ballots, prior: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The posterior of the true classes, shaped like `prior`, and the log-likelihood of the votes.

    A rule's outcomes are to fire or not, so its silence counts against its class.
    """
    k, rules, log_prior = ballots.n_classes, ballots.rules, np.log(prior + 1e-30)
    identity, named, joint = np.eye(k), ballots.counts.argmax(1)[rules], log_prior + TRUST * ballots.tally()
    for _ in range(ROUNDS):
        weighted = np.exp(joint - logsumexp(joint, 1, keepdims=True)) * weights[:, None]
        tables, accuracy = ballots.tables(weighted), ballots.accuracy(weighted)[:, None, None]
        even = identity * accuracy + (1 - identity) * (1 - accuracy) / (k - 1)
        confusion = tables + PRIOR_CONFUSION * k * even
        logs = np.log(confusion / confusion.sum(1, keepdims=True))
        fired = (tables[rules, named] + PRIOR_VOTES * even[rules, named]) / (weighted.sum(0) + 2 * PRIOR_VOTES)
        logs[rules, named] = np.log(fired) - np.log1p(-fired)
        joint = log_prior + ballots.matrix @ logs.reshape(-1, k) + np.log1p(-fired).sum(0)
    evidence = logsumexp(joint, 1, keepdims=True)
    return np.exp(joint - evidence).astype(np.float32), float(weights @ evidence[:, 0])
