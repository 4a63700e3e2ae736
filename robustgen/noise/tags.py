"""The noise in tags: each true tag is missed at some rate, and each other tag is added at some rate."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, ndtri, xlogy
from scipy.stats import gamma, rankdata

from robustgen.core.stored import storable
from robustgen.noise.evidence import tempered

EDGE = 0.02  # No view is believed when it puts a chance closer than this share of the tag's own to 0, or to 1.
SPAN = 4.0  # Chances times this are about as wide as logits.
OWN_FIRMNESS = 100.0  # Prior precisions: of a tag's departure from the weights that all tags share,
SLOPE_FIRMNESS = 2.0  # of that departure where there is a single clue,
PAIR_FIRMNESS = 0.15  # and of what one tag says of another.
MAX_CONTEXT = 64  # Only this many of the commonest tags say something of the others.
RATE_FIRMNESS = 2.0  # Likewise, of a tag's departure from the log-odds of the rates that all tags share.
MAX_STEPS, TOLERANCE = 60, 0.005  # A fit ends when a step gains about this many nats.
LEAST = 0.002  # The rate at which tags are taken to be missed without evidence, so that rows are still ranked.
START = (0.05, 0.4)  # The search for the rates starts in this range, since their log-odds move slowly outside it.
EVIDENCE, LEEWAY = 3.0, 0.002  # Nats that noise must add: against chance, and for each given tag, against odd shapes.
BELIEF = (-2.6, 0.35, 11.0, 9.0)  # A prior and the weights of `_belief`, from public and planted tables.
# A tag shows its own rates if predictions explain this share of its variance, or this many checked rows have it.
DISTINCT, ENOUGH_CHECKS = 0.3, 20
SURE = 0.8  # From this belief on, the rates are taken whole. Below it they shrink in proportion.
SUREST, UNLIKELIEST = 0.2, 0.3  # The rows in which a tag's mistakes are counted: a share of its own, and of all.
MIN_BAND = 5
SHAPE_ERROR = 0.2  # The relative error of a rate that comes from taking the clues to be bell-shaped.
CHANCE = 4.0  # Nats that the views must add to the likelihood for the features to count as informative.


class Cells(NamedTuple):
    """The `given` tags, shaped ``(n, n_tags)``, and the `true` ones of the rows that are `checked` or `trusted`."""

    given: np.ndarray
    true: np.ndarray
    checked: np.ndarray
    trusted: np.ndarray
    weights: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """How often each tag is given, kept off 0 and 1."""
        return ((self.weights @ self.given + 0.5) / (self.weights.sum() + 1)).astype(np.float32)

    def likelihoods(self, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chance of what is known of each cell, if it truly has the tag and if not."""
        missed, added = rates.astype(np.float32)
        yes, no = np.where(self.given, 1 - missed, missed), np.where(self.given, added, 1 - added)
        yes[self.trusted], no[self.trusted] = 1, 1
        known = self.checked | self.trusted
        yes[known] *= self.true[known]
        no[known] *= ~self.true[known]
        return yes, no


def clues_of(views: np.ndarray, shares: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """What the pool weighs, shaped ``(n_clues, n, n_tags)``: each view as log-odds, the log-odds of their mean once the
    `rates` are undone, and each view as a chance. All are less those of the tag's `shares`."""
    undone = (views.mean(0, keepdims=True) - rates[1]) / (1 - rates.sum(0)).clip(EDGE)
    chances = np.concatenate([views, undone], dtype=np.float32)
    odds = logit(chances.clip(0, 1) * (1 - 2 * EDGE) + 2 * EDGE * shares) - logit(shares)
    return np.concatenate([odds, SPAN * (views - shares)], dtype=np.float32)


@storable("tag-logits", "weights pairs bias")
@dataclass(eq=False)
class Logits:
    """``Σ weights · clues + context @ pairs + bias``, with clues shaped ``(n_clues, n, n_tags)``."""

    weights: np.ndarray
    pairs: np.ndarray
    bias: np.ndarray

    def __call__(self, clues: np.ndarray, context: np.ndarray | None = None) -> np.ndarray:
        logits = np.einsum("cnt,ct->nt", clues, self.weights) + self.bias
        return logits if context is None else logits + context @ self.pairs


@storable("tag-noise", "rates shares logits")
@dataclass(eq=False)
class TagNoise:
    """The `rates` at which each tag is missed and added, shaped ``(2, n_tags)``, and the `logits` of a true tag from
    its prediction and from the row's other tags, since tags go together or rule each other out."""

    rates: np.ndarray
    shares: np.ndarray
    logits: Logits

    def posterior(self, prior: np.ndarray, cells: Cells) -> np.ndarray:
        """The chance of each true tag."""
        clues, context, _ = _company(prior, cells.given, self.shares)
        chance, (yes, no) = expit(self.logits(clues, context).clip(-15, 15)), cells.likelihoods(self.rates)
        return chance * yes / (chance * yes + (1 - chance) * no)


def _company(prior: np.ndarray, given: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Clues and a context for `Logits` that leave out each cell's own label, and which pairs may have a weight.

    Beside the prediction, the clues are whether the row has no other tag, how many it has, and how many it should.
    """
    others, usual = given.sum(1, keepdims=True) - given, shares.sum() - shares
    clues = [
        logit(prior.clip(1e-6, 1 - 1e-6)) - logit(shares),
        (others == 0) - np.exp(-usual),
        (others - usual) / np.sqrt(1 + usual),
        (prior.sum(1, keepdims=True) - prior - usual) / np.sqrt(1 + usual),
    ]
    common = np.argsort(-shares, kind="stable")[:MAX_CONTEXT]
    context = np.hstack([(each - shares)[:, common] for each in (given, prior)])
    return (
        np.array(clues, np.float32),
        context.astype(np.float32),
        np.tile(common, 2)[:, None] != np.arange(len(shares)),
    )


class Fit(NamedTuple):
    logits: Logits
    rates: np.ndarray
    cost: float


def _fit(
    clues: np.ndarray,
    context: np.ndarray,
    pairs: np.ndarray,
    usual: np.ndarray,
    cells: Cells,
    rates: np.ndarray,
    free: bool = False,
) -> Fit:
    """The likeliest logits near the `usual` weights of the clues, under `rates` or, if they are `free`, with them."""
    (n_clues, n, k), weights, shares = clues.shape, cells.weights[:, None].astype(np.float32), cells.shares
    units, judged = _units(shares), weights * ~cells.trusted[:, None]
    information = n * shares * (1 - shares) / 2
    # For each block of parameters: where it starts, the precision of its prior, and about that of its likelihood.
    blocks = [
        (np.zeros(2), 0.01, information.sum() / 20),
        (np.zeros((2, k)), RATE_FIRMNESS, information / 20),
        (usual, 1.0, information.sum()),
        (np.zeros((n_clues, k)), OWN_FIRMNESS if n_clues > 1 else SLOPE_FIRMNESS, information),
        (np.zeros(pairs.shape), PAIR_FIRMNESS, np.outer(context.var(0), information)),
        (logit(shares), 0.05, information),
    ]
    start, firmness, curvature = np.hstack([np.reshape(np.broadcast_arrays(*block), (3, -1)) for block in blocks])
    steps, ends = (curvature + firmness) ** -0.5, np.cumsum([block[0].size for block in blocks[:-1]])
    fixed = None if free else cells.likelihoods(rates)

    def unpack(lean: np.ndarray) -> tuple[Logits, np.ndarray]:
        both, each, shared, own, paired, bias = np.split((start + lean).astype(np.float32), ends)
        logits = Logits(shared[:, None] + own.reshape(-1, k), paired.reshape(pairs.shape) * pairs, bias)
        return logits, units * expit((logit(rates / units) + both[:, None] + each.reshape(2, k)).clip(-12, 3))

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits, now = unpack(lean := point * steps)
        chance, (yes, no) = expit(logits(clues, context).clip(-15, 15)), fixed or cells.likelihoods(now)
        evidence = chance * yes + (1 - chance) * no
        posterior, by_rate = chance * yes / evidence, np.zeros((2, k))
        slopes = (chance - posterior) * weights
        by_weight = np.einsum("cnt,nt->ct", clues, slopes)
        if free:
            kept, true, given = (judged[:, 0] @ each for each in (posterior * cells.given, posterior, cells.given))
            errors, trials = np.array([true - kept, given - kept]), np.array([true, judged.sum() - true])
            by_rate = (trials * now - errors) * (1 - now / units) / (1 - now)
        parts = by_rate.sum(1), by_rate, by_weight.sum(1), by_weight, context.T @ slopes * pairs, slopes.sum(0)
        value = firmness @ lean**2 / 2 - weights[:, 0] @ np.log(evidence).sum(1, dtype=float)
        return value, (np.concatenate(parts, None) + firmness * lean) * steps

    options = {"maxiter": MAX_STEPS, "ftol": TOLERANCE / (1 + information.sum()), "maxcor": 6}
    found = minimize(cost, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return Fit(*unpack(found.x * steps), found.fun)


def _units(shares: np.ndarray) -> np.ndarray:
    """What the rates are shares of. A rare tag is added by mistake as seldom as it is used."""
    return np.stack([np.ones_like(shares), (shares / (1 - shares)).clip(max=0.5)])


class Account(NamedTuple):
    """The fits under some rates: each cell's `logits` in its row's company, and the `cost` of both fits in nats."""

    noise: TagNoise
    pool: Fit
    logits: np.ndarray
    cost: float


class Found(NamedTuple):
    """The `noise`, the `pool` of the views, and the lowest and the highest rates that the evidence allows."""

    noise: TagNoise
    pool: Logits
    extremes: tuple[np.ndarray, np.ndarray]
    informative: bool


def fit_tags(views: np.ndarray, cells: Cells, earlier: Found | None = None, search: bool = True) -> Found:
    """Pool the `views`, shaped ``(n_views, n, n_tags)``, and find the noise, as far as there is evidence of any.

    After an `earlier` fit the rates stay as that found them, since a view that has learned from it would confirm them.
    Without a `search`, the tags are taken as right.
    """
    (n_views, n, k), shares = views.shape, cells.shares
    least, usual = LEAST * _units(shares), np.repeat([1 / n_views, 0], [n_views, n_views + 1])

    def under(rates: np.ndarray) -> Account:
        clues = clues_of(views, shares, rates)
        pool = _fit(clues, *_no_context(n, k), usual, cells, rates)
        company = _company(expit(pool.logits(clues)), cells.given, shares)
        joint = _fit(*company, np.eye(len(company[0]))[0], cells, rates)
        return Account(TagNoise(rates, shares, joint.logits), pool, joint.logits(*company[:2]), pool.cost + joint.cost)

    if earlier is not None and earlier.informative:
        account = under(earlier.noise.rates)
        return earlier._replace(noise=account.noise, pool=account.pool.logits)
    plain = under(least)
    blind = -cells.weights.sum() * (xlogy(shares, shares) + xlogy(1 - shares, 1 - shares)).sum()
    informative = bool(blind - plain.pool.cost > CHANCE * cells.weights.mean() or cells.checked.any())
    rates, highest, gain = _rates(plain.logits, cells) if search else (least, least, 0.0)
    if gain < EVIDENCE or not informative:
        return Found(plain.noise, plain.pool.logits, (1e-6 * least, highest), informative)
    margin = min(1, SHAPE_ERROR + np.sqrt(1.35 / gain))  # 90%, for a parabola.
    highest = np.maximum(rates * (1 + margin), highest).clip(max=0.95)
    rates = np.maximum(_borne_out(rates, plain.logits, cells), least)
    account = under(rates)
    belief = _belief(plain, account)
    if belief < SURE:
        account = under(np.maximum(belief / SURE * rates, least))
    lowest = rates * (1 - margin) * (belief > 1 / 2) + 1e-9
    return Found(account.noise, account.pool.logits, (lowest, highest), informative)


def _belief(plain: Account, noisy: Account) -> float:
    """The chance of the `noisy` account, since the chances of events level off too.

    For it speak the nats that it gains, the share of the unexplained variance that it takes over, and the missed share
    of the tags that would be distinct.
    """
    before, after = _explained(plain.logits), _explained(noisy.logits)
    taken, missed = np.mean((after - before) / (1 + EDGE - before)), np.mean(noisy.noise.rates[0] * after)
    return float(expit(np.dot(BELIEF, [1, tempered(plain.cost - noisy.cost), taken, missed])))


def _borne_out(rates: np.ndarray, logits: np.ndarray, cells: Cells) -> np.ndarray:
    """A tag whose `logits` hardly vary is never certain, so it levels off at any height and its `rates` come out too
    high. Unless checks show its own, it gets no more than other tags show; and where none shows any, all rates fade."""
    shown = _explained(logits) / DISTINCT + cells.true[cells.checked].sum(0) / ENOUGH_CHECKS
    units = _units(cells.shares)
    shared = units * np.average(rates / units, 1, shown**2 + 1e-12)[:, None]
    return np.minimum(rates, shared + (rates - shared) * shown.clip(max=1)) * min(1, shown.max())


def _explained(logits: np.ndarray) -> np.ndarray:
    """The share of each tag's variance that its `logits` account for."""
    chances = expit(logits)
    return chances.var(0) / (chances.mean(0) * (1 - chances.mean(0)) + 1e-9)


def _rates(logits: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray, float]:
    """The rates, a ceiling on them, and the evidence for them in nats, from out-of-sample `logits` of the given tags.

    A right tag gets ever more certain as its rank rises, while missed tags make it level off below 1, and added ones
    above 0. Only ranks are used, since the logits themselves have learned to level off too.
    """
    (n, k), units = logits.shape, _units(cells.shares)
    ranks = ((rankdata(logits, axis=0) - 0.5) / n).astype(np.float32)
    bands = np.stack([ranks > 1 - (SUREST * cells.shares).clip(MIN_BAND / n), ranks < UNLIKELIEST])
    sizes, mistakes = bands.sum(1), (bands & [~cells.given, cells.given]).sum(1)

    def shaped(clue: np.ndarray, rates: np.ndarray, free: bool = False) -> Fit:
        clue = (clue - clue.mean(0)) / (clue.std(0) + 1e-6)
        return _fit((clue * np.mean(clue * logits, 0))[None], *_no_context(n, k), np.ones(1), cells, rates, free)

    def allowed(rates: np.ndarray) -> np.ndarray:
        """The factor on `rates` at which they explain all mistakes in the bands."""
        seen, expected = (each.sum(1, keepdims=True) for each in (mistakes, rates * sizes))
        return (seen + np.sqrt(seen) + 1) / (expected + 1e-9)

    noisy = shaped(ndtri(ranks), units * allowed(units).clip(*START), free=True)
    gain = min(shaped(clue, LEAST * units).cost for clue in (ndtri(ranks), ranks)) - noisy.cost
    highest = np.minimum(gamma.ppf(0.95, mistakes + 1) / sizes.clip(1), units * allowed(units).clip(max=0.9))
    return noisy.rates * allowed(noisy.rates).clip(max=1), highest, gain - LEEWAY * cells.given.sum()


def _no_context(n: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((n, 0), np.float32), np.zeros((0, k), bool)
