"""How true labels turn into given ones: the accounts that the labels allow, and the chance of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustgen.core.examples import Examples
from robustgen.core.stored import storable
from robustgen.noise import evidence, floors
from robustgen.noise.evidence import Signs
from robustgen.noise.pool import Pool

EM_STEPS = 8  # For an account that is certain. A less likely one gets fewer.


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


@dataclass(frozen=True)
class Account:
    """One way in which the labels may be wrong: the pool of the views under its matrix, and its `chance`."""

    pool: Pool
    chance: float


def explain(views: Sequence[np.ndarray], examples: Examples, plain: Pool) -> list[Account]:
    """The accounts of labelled `examples` that rival `plain`, which has no noise. Each gets of what chance is left."""
    accounts, left = [], 1.0
    for kind, (pool, signs) in candidates(views, examples, plain).items():
        chance = left * evidence.chance_of(kind, signs)
        steps = round(EM_STEPS * chance) if kind == "uneven" else 0
        accounts.append(Account(redirected(pool, views, examples, steps), chance))
        left -= chance
    return accounts


def median_rate(accounts: Sequence[Account], shares: np.ndarray) -> float:
    """The share of wrong labels that is reached with even odds, if the true classes have these `shares`."""
    rates = [(float(1 - shares @ each.pool.matrix.diagonal()), each.chance) for each in accounts]
    return max((rate for rate, _ in rates if sum(p for other, p in rates if other >= rate) >= 1 / 2), default=0.0)


def candidates(views: Sequence[np.ndarray], examples: Examples, plain: Pool) -> dict[str, tuple[Pool, Signs]]:
    """For each kind of noise that is possible, the pool under it and what speaks for it.

    A matrix is counted, not fitted, since the likelihood is nearly flat from no noise up to the floor.
    """
    predicted, k, unsure = plain(views).T, views[0].shape[1], ~examples.trusted
    doubted, given = np.bincount(examples.given, unsure, k) > 0, examples.given[unsure]
    n_doubted = int(doubted.sum())

    def weighed(matrix: np.ndarray, rival: Pool, random: float = 0.0, stubborn: float = 0.0) -> tuple[Pool, Signs]:
        pool = Pool.fit(views, examples, matrix, rival)
        true, gain = pool(views), min((pool.fitness - each.fitness)[unsure].sum() for each in (plain, rival))
        distinct, rate = evidence.explained(true.T), float(true.mean(0) @ (1 - matrix.diagonal()))
        judged = evidence.tempered(max(0, gain - k * (k - 1) / 2)) * (examples.form != "table")
        shared = (1 - 2 / max(2, n_doubted)) * distinct * rate**0.5
        return pool, Signs(1.0, evidence.tempered(gain), judged, shared, stubborn, distinct, rate, random)

    if n_doubted < 2:
        return {"missed": weighed(_missed(predicted, examples.given, doubted), plain)}
    # Classes that are too rare to doubt, such as typing slips, take no part in even noise.
    predicted, matrix = predicted[:, unsure], np.eye(k, dtype=np.float32)
    rate = floors.even_rate(predicted[doubted], doubted.cumsum()[given] - 1)
    matrix[np.ix_(doubted, doubted)] = floors.even_matrix(rate, n_doubted)
    random = (rate / (1 - 1 / n_doubted)) ** 2
    even, uneven = weighed(matrix, plain, random), floors.uneven_matrix(predicted, given, matrix)
    return {"uneven": weighed(uneven, even[0], random, evidence.stubborn(predicted, given)), "even": even}


def redirected(pool: Pool, views: Sequence[np.ndarray], examples: Examples, steps: int) -> Pool:
    """`pool` after `steps` of EM, which learns where mistakes go from all rows, and not from the inner ones alone.

    EM cannot tell how many there are, and left to itself drifts toward none. So they stay at least as many as counted.
    """
    counted, same = pool.matrix, np.eye(len(pool.matrix), dtype=np.float32)
    named = same[examples.given] * (examples.weights * ~examples.trusted)[:, None]
    for _ in range(steps):
        flows = NoiseModel(pool.matrix, 1.0).posterior(pool(views), examples).T @ named + floors.PRIOR_ROWS * counted
        sizes = flows.sum(1)
        change = flows / sizes[:, None] - same
        wrong = floors.LEAST - change.diagonal()
        factor = min(max(1, sizes @ (1 - counted.diagonal()) / (sizes @ wrong)), 1 / wrong.max())
        pool = Pool.fit(views, examples, (same + factor * change).astype(np.float32), pool)
    return pool


def _missed(predicted: np.ndarray, given: np.ndarray, doubted: np.ndarray) -> np.ndarray:
    """If only one label is ever in doubt, the only possible noise is that rows of other classes went under it."""
    matrix, sizes = np.eye(len(doubted), dtype=np.float32), np.bincount(given, minlength=len(doubted))
    for k in np.flatnonzero(~doubted & (floors.BAND * sizes > 1) & doubted.any()):
        share = floors.missed_share(predicted[k], given == k)
        matrix[k, [k, doubted.argmax()]] = 1 - share, share
    return matrix
