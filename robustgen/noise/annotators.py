"""Using what is known of who gave each label."""

from dataclasses import replace

import numpy as np

from robustgen.core.examples import Examples
from robustgen.noise.votes import Ballots, weigh_votes

COST_OF_A_CELL = 0.7  # Nats that a matrix gains by chance for each of its free numbers.


def quality(examples: Examples, posterior: np.ndarray) -> np.ndarray | None:
    """Each annotator's estimated accuracy, if annotators are known."""
    if (ballots := _ballots(examples, posterior.shape[1])) is None:
        return None
    return np.where(ballots.counts.any(1), ballots.accuracy(posterior * examples.weights[:, None]), np.nan)


def told_apart(examples: Examples, prior: np.ndarray, posterior: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`posterior` with a noise for each annotator, if rows have several votes or that beats one `matrix` for all."""
    k = prior.shape[1]
    if (ballots := _ballots(examples, k)) is None:
        return posterior
    items = np.arange(len(examples)) if examples.annotators is None else _items(examples, examples.annotators)
    sizes = np.bincount(items)[items]
    shared = Ballots.of(np.arange(len(items)), 0 * items, items, (len(items), 1, len(items))).matrix
    ballots = replace(ballots, matrix=shared @ (shared.T @ ballots.matrix))
    anchored = examples.settle(prior.copy())
    weighed, fitness = weigh_votes(ballots, anchored, examples.weights / sizes)
    cast = ballots.matrix.sum(1)
    if cast.max() <= 1 and not ballots.rules.any():
        voted = ballots.tally().argmax(1)
        alike = np.einsum("ik,ki->i", anchored, matrix[:, voted])
        cost = COST_OF_A_CELL * np.count_nonzero(ballots.counts) * (k - 1)
        if fitness < (examples.weights * (cast > 0)) @ np.log(alike + 1e-30) + cost:
            return posterior
    return np.where(cast[:, None] > 0, weighed, posterior)


def _ballots(examples: Examples, k: int) -> Ballots | None:
    if examples.votes is not None:
        return Ballots.of_table(examples.votes, k)
    if examples.annotators is None:
        return None
    rows, shape = np.flatnonzero(examples.labelled), (len(examples), examples.annotators.max() + 1, k)
    return Ballots.of(rows, examples.annotators[rows], examples.given[rows], shape)


def _items(examples: Examples, annotators: np.ndarray) -> np.ndarray:
    """A number for each item. Copies of a record are one item's annotations, unless someone labelled two of them.

    Rows that are alike by chance are in different groups, and their labels may rightly differ. In a table some chance
    likeness goes unnoticed, so there most rows must have copies.
    """
    copies, n = np.unique(np.c_[examples.copies(), examples.groups], return_inverse=True, axis=0)[1], len(examples)
    people = np.bincount(np.unique(np.c_[copies, annotators], axis=0)[:, 0], minlength=copies.max() + 1)
    shared = ((people > 1) & (people == np.bincount(copies)))[copies]
    items = np.where(shared & (examples.form != "table" or shared.mean() > 1 / 2), copies, n + np.arange(n))
    return np.unique(items, return_inverse=True)[1]
