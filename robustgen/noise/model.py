"""How true labels turn into given ones: the range that the labels allow, and how far to act on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from robustgen.core.examples import Examples
from robustgen.core.stored import storable
from robustgen.noise.evidence import TELLING_ROWS, Hearts, Plateau, even_noise, explained, missed_share
from robustgen.noise.pool import Pool

COST_OF_A_CELL = 0.7  # Nats that an uneven matrix gains by chance for each kind of mistake that it counts,
COST_OF_A_MATRIX = 5.0  # and the prior log-odds against it.
MISFIT = 3.0  # Beyond these nats, even noise may lose or gain only by how well the pool's form suits it.
APART = (0.4, 0.65)  # Over this range of the explained share of the labels, overlap ceases to pass for noise.
HEAVY = (0.35, 0.5)  # Over this range of its rate, a matrix that fits well is only a form for the grades of a rating.
WORTH_FITTING, SORTING = 0.1, 10  # From this chance on, a matrix gets this many steps of k-means and of EM.
CONVINCING = (0.7, 0.9)  # One right table in six has lesser signs of noise, so those count half, and flag no row.
UNSEEN = 1e-3  # The least chance of noise, which keeps the rows of a clean set in a useful order.
NEGLIGIBLE = 0.02  # An account with this share of that chance is not worth its time.
PRIOR_ROWS = 5  # Each class starts with this many rows' worth of the even rate and destinations.


@storable("label-noise", "matrix belief")
@dataclass(frozen=True, eq=False)
class NoiseModel:
    """With the chance `belief`, labels were changed by ``matrix[true, given]``; otherwise all are right."""

    matrix: np.ndarray
    belief: float

    @property
    def expected(self) -> np.ndarray:
        """The mean of the two matrices."""
        return self.belief * self.matrix + (1 - self.belief) * np.eye(len(self.matrix), dtype=np.float32)

    def posterior(self, prior: np.ndarray, examples: Examples) -> np.ndarray:
        """Bayes' rule on `prior`, shaped ``(n, n_classes)``. A row without a label keeps its prior."""
        posterior = prior + np.float32(1e-9)
        posterior *= np.where(examples.labelled[:, None], self.matrix.T[examples.given], 1)
        belief = np.where(examples.labelled, np.float32(self.belief), np.float32(1))
        posterior *= (belief / posterior.sum(1))[:, None]
        posterior[np.arange(len(prior)), examples.given] += 1 - belief
        return posterior


def even_matrix(rate: float, k: int) -> np.ndarray:
    """Noise that changes this share of the labels, to any other class alike."""
    return np.where(np.eye(k, dtype=bool), 1 - rate, rate / (k - 1)).astype(np.float32)


@dataclass(frozen=True)
class Account:
    """One way in which the labels may be wrong: its `chance`, its `matrix`, and the pool of the views under it."""

    chance: float
    matrix: np.ndarray
    pool: Pool

    @classmethod
    def of(cls, chance: float, matrix: np.ndarray, views: Sequence[np.ndarray], examples: Examples) -> Self:
        return cls(float(chance), matrix, Pool.fit(views, matrix.T[examples.given], examples.weights, matrix))

    def under(self, matrix: np.ndarray, views: Sequence[np.ndarray], examples: Examples) -> Self:
        """The account with a similar `matrix`, whose pool is fitted from this one's."""
        pool = Pool.fit(views, matrix.T[examples.given], examples.weights, matrix, self.pool)
        return replace(self, matrix=matrix, pool=pool)

    def refined(self, views: Sequence[np.ndarray], examples: Examples, even: bool = False) -> Self:
        """The account whose matrix best explains the labels under this one's pool.

        An `even` one keeps its form, and changes only if the classes are apart, as overlap would count into its rate.
        """
        prior, matrix, right = self.pool(views), self.matrix, np.eye(len(self.matrix), dtype=np.float32)
        if even and explained(prior.T) < APART[1]:
            return self
        named = (examples.given[:, None] == np.arange(len(matrix))) * examples.weights[:, None]
        for _ in range(SORTING):
            joint = prior * matrix.T[examples.given]
            flows = (joint / joint.sum(1, keepdims=True)).T @ named + PRIOR_ROWS * self.matrix
            matrix = flows / flows.sum(1, keepdims=True)
            if even:
                found, stated = (flows.sum(1) @ (1 - each.diagonal()) for each in (matrix, self.matrix))
                matrix = right + (self.matrix - right) * (found / stated)
        return self.under(matrix, views, examples)


def explain(views: Sequence[np.ndarray], examples: Examples, plain: Pool) -> list[Account]:
    """The accounts of labelled `examples` that rival `plain`, which has no noise.

    Noise may be even, or differ between classes. Its matrix is first counted where predictions are surest,
    since the likelihood is nearly flat from no noise up to that count.
    """
    predicted, k = plain(views).T, views[0].shape[1]
    sizes = np.bincount(examples.given, minlength=k)
    doubted = np.bincount(examples.given, ~examples.trusted, k) > 0
    if doubted.sum() < 2:
        matrix, chance = _positive_and_unlabelled(predicted, examples.given, doubted, sizes)
        return [Account.of(chance, matrix, views, examples)]

    predicted, given = predicted[:, ~examples.trusted], examples.given[~examples.trusted]
    # Classes that are too rare to doubt, such as typing slips, take no part in even noise.
    floor, hearts = even_noise(predicted[doubted], doubted.cumsum()[given] - 1), Hearts.of(predicted, given)
    even, others = np.eye(k, dtype=np.float32), doubted.sum() - 1
    even[np.ix_(doubted, doubted)] = even_matrix(others * floor.height, others + 1)
    uneven = _counted(hearts, others * floor.height)
    accounts = [Account(0, even, plain).under(even, views, examples)]
    accounts.append(accounts[0].under(uneven, views, examples))
    overlap = float(np.interp(explained(predicted), APART, (1, 0)))
    worth = min(1, TELLING_ROWS / len(given)) ** overlap
    gains = [worth * np.sum((each.pool.fitness - plain.fitness)[~examples.trusted]) for each in accounts]
    credible = float(np.interp(np.average(1 - uneven.diagonal(), weights=sizes), HEAVY, (1, 0)))
    chances = _chances(floor, hearts, overlap, gains[0], credible * gains[1])

    if chances[0] > WORTH_FITTING:
        accounts[0] = accounts[0].refined(views, examples, even=True)
    if chances[1] > WORTH_FITTING:
        if k > 2:
            accounts[1] = accounts[1].under(_by_mixtures(predicted, given, uneven), views, examples)
        accounts[1] = accounts[1].refined(views, examples)
    credit = np.interp(sum(chances), CONVINCING, (0.5, 1))
    weighed = zip(accounts, chances, strict=True)
    return [replace(each, chance=credit * chance) for each, chance in weighed if chance > NEGLIGIBLE * sum(chances)]


def _chances(floor: Plateau, hearts: Hearts, overlap: float, by_even: float, by_uneven: float) -> tuple[float, float]:
    """Of even and of uneven noise, which gain these nats over none, where classes `overlap` from 0 to 1.

    Three signs of noise are tried in turn: that it runs one way, a floor under all labels, and one in each region.
    """
    by_uneven -= COST_OF_A_CELL * np.count_nonzero(hearts.mistakes)
    likely = by_uneven - max(0.0, by_even) - COST_OF_A_MATRIX
    one_way = expit(max(likely + hearts.reach * overlap, hearts.one_way()))
    flat = (1 - one_way) * max(UNSEEN, expit(floor.odds + np.clip(by_even, -MISFIT, MISFIT)))
    stepped = (1 - one_way - flat) * expit(hearts.flat + hearts.reach)
    return flat, one_way + stepped


def _counted(hearts: Hearts, rate: float) -> np.ndarray:
    """The labels in each class's heart as a matrix, shrunk toward even noise of this `rate`."""
    k, mistakes = len(hearts.sizes), hearts.mistakes
    rates = (hearts.sizes * np.nan_to_num(hearts.rates) + PRIOR_ROWS * rate) / (hearts.sizes + PRIOR_ROWS)
    destinations = mistakes + PRIOR_ROWS * even_matrix(1, k)
    return (destinations * (rates / destinations.sum(1))[:, None] + np.diag(1 - rates)).astype(np.float32)


def _by_mixtures(predicted: np.ndarray, given: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The matrix counted again, in regions that k-means finds among the `predicted` mixtures of labels.

    If 45% of class 1 is labelled 2, its likeliest label is nearly a coin toss. But a row of class 2 would be labelled
    2 or 3, and never 1.
    """
    k, start = len(matrix), matrix
    for _ in range(SORTING):
        nearest = (matrix @ predicted - np.square(matrix).sum(1, keepdims=True) / 2).argmax(0)
        counts = np.bincount(nearest * k + given, minlength=k * k).reshape(k, k) + PRIOR_ROWS * start
        matrix = counts / counts.sum(1, keepdims=True)
    return matrix[linear_sum_assignment(matrix, maximize=True)[1].argsort()].astype(np.float32)


def _positive_and_unlabelled(
    predicted: np.ndarray, given: np.ndarray, doubted: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, float]:
    """If only one label is ever in doubt, the only possible noise is that rows of other classes went under it."""
    matrix, odds = np.eye(len(sizes), dtype=np.float32), -np.inf
    for k in np.flatnonzero(~doubted & (sizes > PRIOR_ROWS) & doubted.any()):
        missed = missed_share(predicted[k], given == k)
        matrix[k, [k, doubted.argmax()]] = 1 - missed.height, missed.height
        odds = max(odds, missed.odds)
    return matrix, float(expit(odds))
