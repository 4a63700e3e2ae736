"""The noise in numbers: a given value is right, another row's, off by a power of ten, a code, or wild."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls
from scipy.stats import beta, rankdata

from robustgen.core.stored import storable
from robustgen.noise.codes import find_codes
from robustgen.noise.scores import NormalScores, quantiles
from robustgen.noise.spread import Spread, hats

FACTORS = np.array([10, 0.1, 100, 0.01, 1000, 0.001])
BELLS, STRAY, WILD, CODE, SLIPS = 0, 1, 2, 3, slice(4, None)  # The causes, as lines of a matrix.
REACHES = (1.0, 2.0, 3.0)  # Each round trusts the ranks farther out, as the gross errors there have been set aside.
WILD_SCALE = 3.0  # Where wild values are densest on the warped scale: ten quartile ranges from the median.
EVIDENCE = 10.0  # Nats that a kind of slip must add to the likelihood.
EVIDENCE_EACH = 0.4  # And for each slipped row. Many faint slips are only a long tail that the scale has missed.
CLEAR, MIN_STRAYS = 0.85, 8  # Swaps need this many clear strays, and as many likely ones on each side.
UNSEEN = 0.004  # Otherwise no higher rate is acted on.
MAX_SWAPS = 0.55  # If most values ignore the features, the features are weak and the values are not wrong.
WEAK = (0.2, 0.33)  # Predictions that explain less than this of the variance leave a spread in which any shape fits.
CHECKS_PRIOR = 3.0  # How many checked strays the guess from the labels alone is worth.
FORESEEN = 2  # The m farthest values are foreseen on the rows of this many times m farthest predictions.
CORNER = 0.2
CODE_SLACK = 2  # A code is taken for a real value once it was confirmed this much oftener than corrected.
MAX_DIGITS = 9  # A value with more was computed and not typed, so its last digit says nothing.
N_PLACES = 40
DIGITS_TRUST = 0.9  # Some slipped values are rounded again.


class Evidence(NamedTuple):
    """Given `values` with their `weights`, and which of them are known to be `right` or `wrong`."""

    values: np.ndarray
    weights: np.ndarray
    right: np.ndarray
    wrong: np.ndarray
    checked: np.ndarray


class Causes(NamedTuple):
    """For each row, the chances that its value is `right`, each of the `slips`, or says nothing: `lost`."""

    right: np.ndarray
    slips: np.ndarray
    lost: np.ndarray


@storable("value-noise", "scale spread rates blame codes code_rates places limits")
@dataclass(eq=False)
class ValueNoise:
    """The distribution of a given value, from a `guess` as `Spread` takes it, but with a value in place of the score.

    Attributes
    ----------
    scale : the normal scores of the true values
    rates : of the causes from `WILD` on
    blame : the share of the strays below, and of those above, that are wrong
    codes, code_rates : the numbers that stand for "unknown", and the rate of each
    places : how often the last digit of a true value is at each decimal place
    limits : the least and the greatest value that is believed
    """

    scale: NormalScores
    spread: Spread
    rates: np.ndarray
    blame: np.ndarray
    codes: np.ndarray
    code_rates: np.ndarray
    places: np.ndarray
    limits: np.ndarray

    def scored(self, guess: np.ndarray) -> np.ndarray:
        return np.c_[self.scale(guess[:, 0].clip(*self.limits)).clip(-4, 4), guess[:, 1]]

    def likelihoods(self, guess: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The chance of each value's cell under each cause, shaped ``(n_causes, n)``."""
        cells, factors = self.scale.cells(values), np.r_[1, FACTORS[self.rates[2:] > 0]][:, None]
        bells, strays = self.spread.likelihoods(self.scored(guess), self.scale(cells[:, None] / factors))
        low, high = self.scale.warp(cells)
        wild = (high - low) * 2 * WILD_SCALE / np.pi * (low / (WILD_SCALE**2 + low**2)) ** 2
        code = (values[:, None] == self.codes) @ self.code_rates / (self.code_rates.sum() or 1)
        place, slips = last_place(values), np.zeros((len(FACTORS), len(values)))
        shifted = np.where(place > 0, (place - np.rint(np.log10(factors[1:]))).clip(1, len(self.places) - 1), 0)
        digits = 1 - DIGITS_TRUST + DIGITS_TRUST * self.places[shifted.astype(int)] / self.places[place]
        slips[self.rates[2:] > 0] = (bells + strays)[1:] * digits * (values != 0)
        return np.vstack([bells[0], strays[0], wild + 1e-200, code, slips])

    def joint(self, likelihoods: np.ndarray, evidence: Evidence) -> np.ndarray:
        """The chance of each cause together with the value, and with what is known of it."""
        joint = likelihoods * np.r_[1 - self.rates.sum(), 1 - self.rates.sum(), self.rates][:, None]
        joint[BELLS] *= ~evidence.wrong
        joint[WILD:] *= ~evidence.right
        joint[STRAY] += 1e-250
        return joint

    def causes(self, guess: np.ndarray, evidence: Evidence) -> Causes:
        """What became of each true value."""
        joint = self.joint(self.likelihoods(guess, evidence.values), evidence)
        chances = joint / joint.sum(0)
        blame = self.blame[(evidence.values > guess[:, 0]).astype(int)]
        blame = np.where(evidence.right | evidence.wrong, evidence.wrong, blame)
        lost = chances[STRAY] * blame + chances[WILD] + chances[CODE]
        return Causes(chances[BELLS] + chances[STRAY] * (1 - blame), chances[SLIPS], lost)

    def refitted(self, guess: np.ndarray, evidence: Evidence) -> Self:
        """The same noise, with the spread of the values around another `guess`."""
        others = self.joint(self.likelihoods(guess, evidence.values), evidence)[WILD:].sum(0) / (1 - self.rates.sum())
        cells = self.scale(self.scale.cells(evidence.values))
        spread = self.spread.fitted(self.scored(guess), cells, others, ~evidence.wrong, evidence.weights)
        return replace(self, spread=spread, blame=(self.blame * self.spread.strays / spread.strays).clip(max=1))

    def interval(self, guess: np.ndarray, level: float) -> np.ndarray:
        """The ends, shaped ``(n, 2)``, between which the true value lies with this chance.

        The spread only says in which cell a value falls. Its place within the cell adds to that, as in Sheppard's
        correction, or a sure prediction of a count would give a range between two counts.
        """
        strays, shares = self.spread.strays * (1 - self.blame), (0.5 - level / 2, 0.5, 0.5 + level / 2)
        scored, half = self.scored(guess), self.scale.half
        low, middle, high = (self.scale.inverse(self.spread.quantile(scored, share, strays)) for share in shares)
        ends = np.c_[middle - np.hypot(middle - low, half), middle + np.hypot(high - middle, half)]
        for limit in self.limits:  # A heap at an end, such as the zeros of a count, is one value and not a range.
            ends[np.abs(np.c_[low, high] - limit) < half] = limit
        return ends.clip(*self.limits)

    def typical(self, guess: np.ndarray) -> np.ndarray:
        """The mean value under the bells, by the three-point rule of Gauss and Hermite."""
        centres, widths, shares = self.spread.bells(self.scored(guess))
        nodes = centres[..., None] + widths[..., None] * np.sqrt(3) * np.array([-1, 0, 1])
        return shares @ (self.scale.inverse(nodes).clip(*self.limits) @ (np.array([1, 4, 1]) / 6))


def last_place(values: np.ndarray) -> np.ndarray:
    """The decimal place of each value's last digit, numbered from 1, with units in the middle. 0 if there is none."""
    size = np.abs(np.where(values == 0, 1, values))
    top = np.floor(np.log10(size.clip(1e-200))).astype(int)
    digits, place = size / 10.0**top, np.zeros(len(values), int)
    for count in reversed(range(MAX_DIGITS)):
        whole = np.abs(digits - digits.round(count)) < 1e-13
        place = np.where(whole, (N_PLACES // 2 + top - count).clip(1, N_PLACES - 1), place)
    return place


def _places(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How often each place is the last. All count alike if values are rounded to so many digits and not to a place,
    since the last place then only repeats their size."""
    place, size = last_place(values), np.floor(np.log10(np.abs(values).clip(1e-200)))
    typed = weights * (place > 0) * (values != 0) + 1e-12
    fixed = np.ptp(quantiles(place, [0.25, 0.75], typed)) <= np.ptp(quantiles(size - place, [0.25, 0.75], typed))
    return np.bincount(place, weights * fixed, N_PLACES) + 1


@dataclass(frozen=True)
class Pool:
    """A rising linear blend of some views."""

    slopes: np.ndarray
    offset: float

    @classmethod
    def of(cls, views: np.ndarray, target: np.ndarray, weights: np.ndarray) -> Self:
        """Least squares, for `views` shaped ``(n, n_views)``."""
        centre, mean, root = np.average(views, 0, weights), np.average(target, 0, weights), np.sqrt(weights)
        slopes = nnls((views - centre) * root[:, None], (target - mean) * root)[0]
        return cls(slopes, mean - centre @ slopes)

    def __call__(self, views: np.ndarray) -> np.ndarray:
        return views @ self.slopes + self.offset


class Fitted(NamedTuple):
    noise: ValueNoise
    pool: Pool
    doubt: float  # The relative standard error of the rate of rows from elsewhere, or 1 if none were found.


def fit_noise(views: np.ndarray, errors: np.ndarray, signal: NormalScores, evidence: Evidence) -> Fitted:
    """Fit the noise and a pool of the `views`, which predict the `signal` of the values with these log `errors`."""
    values, weights = evidence.values, evidence.weights
    scores = signal.middle(values)
    pool = Pool.of(views, scores, weights)
    codes = {
        code: rate
        for code, rate in find_codes(values, pool(views), scores).items()
        if evidence.right[values == code].sum() <= evidence.wrong[values == code].sum() + CODE_SLACK
    }
    sound = np.ones(len(values))  # The chance that a value is a true one, if perhaps another row's.
    for code, rate in codes.items():
        sound[values == code] = 1 - rate / np.mean(values == code)
    rates, worth, noise = np.r_[0.01, sum(codes.values()), np.full(len(FACTORS), 0.002)], weights * sound, None
    floor = np.r_[0.5 / (len(values) + 100), np.zeros(len(rates) - 1)]

    for reach in REACHES:
        pool = Pool.of(views, scores, worth + 1e-12)
        predicted = pool(views)
        guess = np.c_[signal.inverse(predicted), errors]
        believed = values[sound >= min(0.5, sound.max())]
        scale = NormalScores.of(values, weights * sound + 1e-12, reach)
        places = _places(values, weights * sound)
        limits = np.array([believed.min(), believed.max()])
        spread = noise.spread if noise else Spread.around(np.c_[scale(guess[:, 0]), errors], scale.middle(values))
        coded, shares = np.array([[*codes], [*codes.values()]])
        noise = ValueNoise(scale, spread, rates, np.zeros(2), coded, shares, places, limits)

        noise = noise.refitted(guess, evidence)
        likelihoods = noise.likelihoods(guess, values)
        for step in range(12):
            joint = noise.joint(likelihoods, evidence)
            chances = joint / joint.sum(0)
            noise.rates = np.maximum(np.average(chances[WILD:], 1, weights), floor)
            noise.rates *= min(1, 0.9 / noise.rates.sum())
            if step == 7:
                gains = -np.log1p(-chances[SLIPS].clip(max=0.999)) @ weights - noise.rates[2:] * weights.sum()
                noise.rates[2:] *= gains > EVIDENCE + EVIDENCE_EACH * noise.rates[2:] * weights.sum()
        rates, sound = noise.rates, chances[:WILD].sum(0)
        sound[_foreseen(values, predicted, sound < 0.5) & ~evidence.wrong] = 1
        _, widths, shares = noise.spread.bells(noise.scored(guess))
        worth = weights * chances[BELLS] / (shares @ widths)

    assert noise is not None
    believed = values[sound >= min(0.5, sound.max())]
    telling = float(np.interp(_explained(predicted, scores, weights * sound), WEAK, (0, 1)))
    blame, doubt = _blame(noise.spread.strays, chances[STRAY], values > guess[:, 0], evidence, telling)
    return Fitted(replace(noise, blame=blame, limits=np.array([believed.min(), believed.max()])), pool, doubt)


def _foreseen(values: np.ndarray, predicted: np.ndarray, doubted: np.ndarray) -> np.ndarray:
    """The `doubted` values beyond all others, if most were `predicted` to be far out. An error would strike any row."""
    found = np.zeros(len(values), bool)
    for sign in (1, -1):
        beyond = sign * values > np.max(sign * values[~doubted], initial=-np.inf)
        met = beyond & (rankdata(-sign * predicted) <= FORESEEN * beyond.sum())
        if met.sum() > max(1, beyond.sum() / 2) and FORESEEN * beyond.mean() < CORNER:
            found |= met
    return found


def _explained(predicted: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    (spread, together), (_, whole) = np.cov(predicted, scores, aweights=weights + 1e-12, ddof=0)
    return float(together**2 / (spread * whole + 1e-12))


def _blame(
    rates: np.ndarray, stray: np.ndarray, above: np.ndarray, evidence: Evidence, telling: float
) -> tuple[np.ndarray, float]:
    """The share of the strays on each side that are wrong, and the relative error of that.

    Another row's value is as apt to stray down as up. What one side has over the other is a skew of the true values.
    Strays count only as far as the predictions are `telling`, from 0 to 1.
    """
    likely = np.bincount(above, stray > 0.5, 2).min()
    found = min(likely, np.sum(stray > CLEAR)) >= MIN_STRAYS and rates.min() < MAX_SWAPS
    belief, error = found * telling, max(1, likely) ** -0.5
    least, most = min(rates.min(), UNSEEN) / rates, np.minimum(1, rates.min() * (1 + 2 * error) / rates)
    blame = least + belief * (most - least)
    wrong, checked = (np.bincount(above, stray * rows, 2) for rows in (evidence.wrong, evidence.checked))
    return (CHECKS_PRIOR * blame + wrong) / (CHECKS_PRIOR + checked), float(1 + belief * (error - 1))


def swap_ceiling(predicted: np.ndarray, values: np.ndarray) -> float:
    """A 95% upper limit on the share of values that ignore their row, which needs no model of the rest.

    Among the rows predicted lowest, they alone would put that share of `CORNER` among the highest values.
    """
    limits = [1.0]
    for sign in (1, -1):
        rows = sign * predicted <= np.quantile(sign * predicted, CORNER)
        far = sign * values >= np.quantile(sign * values, 1 - CORNER)
        hits = np.sum(rows & far)
        limits.append(beta.ppf(0.975, hits + 1, rows.sum() - hits + 1e-9) / far.mean())
    return float(min(limits))


def mean_values(
    noise: ValueNoise, guess: np.ndarray, other: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The mean true value of each row: the model's and an `other` estimate, pooled and levelled on `values`."""
    views = np.c_[noise.typical(guess), other]
    pooled = Pool.of(views, values, weights)(views)
    basis = hats(noise.scored(guess)[:, 0], noise.spread.knots)
    gram = (basis.T * weights) @ basis + np.eye(basis.shape[1])
    return (pooled + basis @ np.linalg.solve(gram, basis.T @ (weights * (values - pooled)))).clip(*noise.limits)
