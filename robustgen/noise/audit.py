"""From out-of-sample views, labels, votes and checks to the probability of each true class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy

from robustgen.core.examples import Examples
from robustgen.core.threads import on_one_blas_thread
from robustgen.noise import annotators, checks
from robustgen.noise.disputes import Disputes, margin, with_guesses
from robustgen.noise.floors import LEAST, even_matrix
from robustgen.noise.model import Account, NoiseModel, explain, median_rate
from robustgen.noise.pool import Pool

FIT_CELLS, FIT_ROWS = 80_000, (1000, 20_000)  # Rows times classes from which the noise is fitted, within these rows.
LUCK = 10.0  # Nats that the pool may gain on labels that nothing predicts.
ENOUGH = 100  # With fewer rows outside its commonest class, a sample cannot show that a larger set is unpredictable.


@dataclass(frozen=True)
class Audit:
    """What is found of a training set. Probabilities are shaped ``(n, n_classes)``.

    Attributes
    ----------
    accounts : the ways in which the labels may be wrong
    plain, prior : out-of-sample probabilities of the given label, and of the true class
    posterior : the latter, in the light of each row's own label, votes or check
    informative : whether the features predict the labels better than chance
    disputes : the labels that differ from the prediction, unless checks say more
    """

    accounts: list[Account]
    plain: np.ndarray
    prior: np.ndarray
    posterior: np.ndarray
    rate_range: tuple[float, float]
    informative: bool
    disputes: Disputes | None = None

    @property
    def noise(self) -> NoiseModel:
        """The accounts as one."""
        matrices = [each.pool.matrix for each in self.accounts]
        chances = [each.chance + 1e-12 for each in self.accounts]
        return NoiseModel(np.average(matrices, 0, chances).astype(np.float32), min(1.0, sum(chances)))


@on_one_blas_thread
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
    sample, seen = replace(examples, weights=examples.worth).take(chosen), [view[chosen] for view in views]

    if earlier is not None and earlier.informative:
        plain, informative = earlier.plain, True
        accounts = [
            replace(each, pool=Pool.fit(seen, sample, each.pool.matrix, each.pool)) for each in earlier.accounts
        ]
    else:
        pool = Pool.fit(seen, sample, even_matrix(LEAST, k))
        informative = _beats_chance(pool, sample, len(sample) < examples.labelled.sum())
        plain = pool(views) if informative else np.tile(sample.shares(k), (len(examples), 1))
        if known is not None:
            accounts = [Account(Pool.fit(seen, sample, known, pool), 1.0)]
        elif informative:
            accounts = explain(seen, sample, pool)
        else:  # Nothing speaks against any label, but the rows can still be put in order.
            accounts = [Account(pool, LEAST)]

    found = Audit(accounts, plain, *_averaged(accounts, plain, views, examples), (0.0, 0.0), informative)
    by_annotator = annotators.told_apart(examples, found.prior, found.posterior, found.noise.expected)
    found = replace(found, posterior=by_annotator)
    if examples.checked.any():
        learned = checks.learn(examples, views, found.prior, found.posterior, found.noise.expected, seed)
        found = replace(found, prior=learned.prior, posterior=learned.posterior, rate_range=learned.rate_range)
    elif known is not None:
        found = replace(found, rate_range=_range_if_known(found, examples))
    else:
        found = _with_disputes(found, examples, earlier.disputes if earlier else None, seed)
    return replace(found, posterior=examples.settle(found.posterior))


def _beats_chance(pool: Pool, sample: Examples, partial: bool) -> bool:
    counts = np.bincount(sample.given, sample.weights)
    by_chance = xlogy(counts, counts / counts.sum()).sum()
    too_few = partial and counts.sum() - counts.max() < ENOUGH
    luck = LUCK * sample.weights.mean()  # A few heavy rows are no reason to give up on the features.
    return bool(too_few or pool.fitness.sum() > by_chance + min(luck, -by_chance / 4))


def _averaged(
    accounts: list[Account], plain: np.ndarray, views: Sequence[np.ndarray], examples: Examples
) -> tuple[np.ndarray, np.ndarray]:
    """The prior and the posterior, as means over the `accounts` and no noise."""
    clean, labelled = np.float32(max(0, 1 - sum(each.chance for each in accounts))), examples.labelled
    prior, posterior = clean * plain, plain * (clean * ~labelled)[:, None]
    posterior[labelled, examples.given[labelled]] = clean
    for account in accounts:
        pooled = account.pool(views)
        prior += np.float32(account.chance) * pooled
        posterior += np.float32(account.chance) * NoiseModel(account.pool.matrix, 1.0).posterior(pooled, examples)
    return prior, posterior


def _with_disputes(found: Audit, examples: Examples, disputes: Disputes | None, seed: int) -> Audit:
    """Add the range that the labels alone leave open, and the mistakes of judgement that no floor shows."""
    noise, prior, posterior, rate = found.noise, found.prior, found.posterior, _rate(found, examples)
    disputes = disputes or Disputes.of(prior, examples, seed)
    rate_range = disputes.rate_range(rate, median_rate(found.accounts, prior.mean(0)), examples.labelled.sum())
    if found.informative and examples.votes is None and examples.annotators is None:
        prior, posterior = with_guesses(prior, posterior, examples, noise, rate)
    return replace(found, prior=prior, posterior=posterior, rate_range=rate_range, disputes=disputes)


def _range_if_known(found: Audit, examples: Examples) -> tuple[float, float]:
    told = float(found.posterior.mean(0) @ (1 - found.noise.matrix.diagonal()))
    low, high = sorted([told, _rate(found, examples)])
    by_chance = margin(high, examples.labelled.sum())
    return max(0.0, low - by_chance), min(1.0, high + by_chance * (told > 0))


def _rate(found: Audit, examples: Examples) -> float:
    right = found.posterior[np.arange(len(examples)), examples.given]
    return float(np.average(1 - right, weights=examples.weights * examples.labelled).clip(0, 1))
