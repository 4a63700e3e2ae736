"""From out-of-sample views, labels, votes and checks to the probability of each true class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy
from threadpoolctl import ThreadpoolController

from robustgen.core.examples import Examples
from robustgen.noise import checks
from robustgen.noise.model import COST_OF_A_CELL, Account, NoiseModel, even_matrix, explain
from robustgen.noise.pool import Pool
from robustgen.noise.votes import Ballots, weigh_votes

FIT_CELLS, FIT_ROWS = 80_000, (1000, 20_000)  # Rows times classes from which the noise is fitted, within these rows.
LUCK = 8.0  # Nats that the pool may gain on labels that nothing predicts.
ENOUGH = 100  # With fewer rows outside its commonest class, a sample cannot show that a larger set is unpredictable.
SURE = 0.95  # With less belief in noise than this, the range of its rate begins at zero.
Z = 1.645  # Standard errors on either side of a 90% range.
OVERLAP = 0.15  # The share of a counted rate that may still be overlap.


@dataclass(frozen=True)
class Audit:
    """What is found of a training set. Probabilities are shaped ``(n, n_classes)``.

    Attributes
    ----------
    plain, prior : out-of-sample probabilities of the given label, and of the true class
    posterior : the latter, in the light of each row's own label, votes or check
    informative : whether the features predict the labels better than chance
    quality : each annotator's estimated accuracy
    """

    account: Account
    plain: np.ndarray
    prior: np.ndarray
    posterior: np.ndarray
    rate_range: tuple[float, float]
    informative: bool
    quality: np.ndarray | None = None


# Idle BLAS threads spin, and would take the cores from the training steps that follow.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def audit(
    views: Sequence[np.ndarray],
    examples: Examples,
    seed: int,
    known: np.ndarray | None = None,
    earlier: Audit | None = None,
) -> Audit:
    """Pool the `views` and weigh each label. `known` is a noise matrix that the user vouches for.

    After an `earlier` audit the noise stays as that found it, since a view that has learned from its posterior would
    only confirm it.
    """
    k = views[0].shape[1]
    chosen = np.sort(examples.some(int(np.clip(FIT_CELLS // k, *FIT_ROWS)), seed))
    sample, seen = examples.take(chosen), [view[chosen] for view in views]

    def under(noise: NoiseModel, spread: float = 0.0) -> Account:
        return Account(noise, Pool.fit(seen, noise.matrix.T[sample.given], sample.weights, noise.matrix), spread)

    if earlier is not None and earlier.informative:
        plain, account, informative = earlier.plain, under(earlier.account.noise, earlier.account.spread), True
    else:
        right = NoiseModel(even_matrix(0, k), 0.0)
        pool, counts = (
            Pool.fit(seen, right.matrix[sample.given], sample.weights),
            np.bincount(sample.given, sample.weights, k),
        )
        by_chance = xlogy(counts, counts / counts.sum()).sum()
        informative = pool.fitness.sum() > by_chance + min(LUCK, -by_chance / 4)
        informative |= len(sample) < examples.labelled.sum() and counts.sum() - counts.max() < ENOUGH
        if not informative:
            pool = Pool(0 * pool.weights, np.log(counts + 1e-3, dtype=np.float32), None, pool.fitness)
        plain, account = pool(views), Account(right, pool)
        if known is not None:
            account = under(NoiseModel(known, 1.0))
        elif informative:
            account = explain(seen, sample, pool)
        else:  # Nothing speaks against any label, but if one is wrong, it is likelier to be of a rare class.
            account = Account(NoiseModel(even_matrix(0.1, k), 1e-4), pool)

    noise, prior = account.noise, account.pool(views)
    posterior = noise.posterior(prior, examples)
    prior += np.float32(1 - noise.belief) * (plain - prior)
    found = Audit(account, plain, prior, posterior, (0.0, 0.0), bool(informative))
    found = _with_annotators(found, examples)
    if examples.checked.any():
        learned = checks.learn(examples, views, found.prior, found.posterior, noise.expected, seed)
        found = replace(found, prior=learned.prior, posterior=learned.posterior, rate_range=learned.rate_range)
    else:
        found = replace(found, rate_range=_range(found, examples, known is not None))
    return settled(found, examples)


def settled(found: Audit, examples: Examples) -> Audit:
    """`found`, in which checks and trusted labels have the last word."""
    certain, truth = examples.trusted | examples.checked, np.where(examples.checked, examples.checks, examples.given)
    found.posterior[certain] = truth[certain, None] == np.arange(found.posterior.shape[1])
    ballots = _ballots(examples, found.posterior.shape[1])
    if ballots is None:
        return found
    quality = ballots.accuracy(found.posterior * examples.weights[:, None])
    return replace(found, quality=np.where(ballots.counts.any(1), quality, np.nan))


def _ballots(examples: Examples, k: int) -> Ballots | None:
    if examples.votes is not None:
        return Ballots.of_table(examples.votes, k)
    if examples.annotators is None:
        return None
    rows, shape = np.flatnonzero(examples.labelled), (len(examples), examples.annotators.max() + 1, k)
    return Ballots.of(rows, examples.annotators[rows], examples.given[rows], shape)


def _with_annotators(found: Audit, examples: Examples) -> Audit:
    """Give each annotator a noise of their own, if rows have several votes or if that explains the labels better."""
    k = found.prior.shape[1]
    if (ballots := _ballots(examples, k)) is None:
        return found
    items = np.arange(len(examples)) if examples.annotators is None else _items(examples, examples.annotators)
    sizes = np.bincount(items)[items]
    shared = Ballots.of(np.arange(len(items)), 0 * items, items, (len(items), 1, len(items))).matrix
    ballots = replace(ballots, matrix=shared @ (shared.T @ ballots.matrix))
    certain, truth = examples.trusted | examples.checked, np.where(examples.checked, examples.checks, examples.given)
    anchored = np.where(certain[:, None], truth[:, None] == np.arange(k), found.prior)
    posterior, fitness = weigh_votes(ballots, anchored, examples.weights / sizes)
    cast = ballots.matrix.sum(1)
    if cast.max() <= 1 and not ballots.rules.any():
        voted = ballots.tally().argmax(1)
        alike = np.einsum("ik,ki->i", anchored, found.account.noise.expected[:, voted])
        cost = COST_OF_A_CELL * np.count_nonzero(ballots.counts) * (k - 1)
        if fitness < (examples.weights * (cast > 0)) @ np.log(alike + 1e-30) + cost:
            return found
    return replace(found, posterior=np.where(cast[:, None] > 0, posterior, found.posterior))


def _items(examples: Examples, annotators: np.ndarray) -> np.ndarray:
    """A number for each item. Identical rows are one item's annotations, unless someone labelled two of them."""
    copies, n = examples.copies(), len(examples)
    people = np.bincount(np.unique(np.c_[copies, annotators], axis=0)[:, 0], minlength=copies.max() + 1)
    return np.unique(np.where((people == np.bincount(copies))[copies], copies, n + np.arange(n)), return_inverse=True)[
        1
    ]


def _range(found: Audit, examples: Examples, known: bool) -> tuple[float, float]:
    """The rates that the labels alone leave open.

    At most, every label that the features do not predict is wrong. A floor of noise narrows that from both sides.
    """
    given, weights, noise = examples.given, examples.weights * examples.labelled, found.account.noise
    rate = np.average(1 - found.posterior[np.arange(len(given)), given], weights=weights)
    disputed = np.average((found.prior.argmax(1) != given) & ~examples.trusted, weights=weights)
    margin = Z * np.sqrt((max(rate, disputed) + 1 / len(given)) / examples.labelled.sum())
    if known:
        return max(0.0, rate - margin), rate + margin * (rate > 0)
    if noise.belief < SURE:
        return 0.0, min(1.0, max(rate, disputed) + margin)
    low = rate - max(Z * found.account.spread, OVERLAP * rate + margin / 2)
    return max(0.0, low), min(1.0, max(rate, (rate + disputed) / 2) + margin)
