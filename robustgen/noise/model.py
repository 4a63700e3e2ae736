"""How true labels turn into given ones, estimated from out-of-sample predictions alone."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax, xlogy

from robustgen.core.stored import storable
from robustgen.noise.regions import one_way_anchors

BOLDNESS = 0.12
OVERLAP = 0.13
TAILS = 4.0


@storable("noise-model", "odds slopes destinations")
@dataclass(eq=False)
class NoiseModel:
    """A row of true class k is mislabelled at the rate ``(1 − 1/K) · sigmoid(odds[k] + slopes · x)``, where x is
    its features, and then gets label j with probability ``destinations[k, j]``.
    """

    odds: np.ndarray
    slopes: np.ndarray
    destinations: np.ndarray

    def rates(self, tilt: np.ndarray) -> np.ndarray:
        """Each class's rate, shaped ``(K, n)``, for rows whose ``slopes · x`` is `tilt`."""
        return np.float32(1 - 1 / len(self.odds)) * expit(self.odds[:, None] + tilt) + np.float32(1e-7)

    def likelihood(self, given: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """``P(given | true k)``, shaped ``(K, n)``."""
        own = given, np.arange(len(given))
        likelihood = rates * self.destinations.take(given, axis=1)
        likelihood[own] = 1 - rates[own]
        return likelihood


class NoisyLikelihood:
    """The penalised likelihood of the given labels, when ``P(true | x) = softmax(Σ weight · view + bias)``.

    Predictions saturate where the true class is certain, and the disagreement left there is the noise. The priors
    favour one rate for all classes and rows, so that class overlap is not mistaken for lopsided noise.

    Parameters
    ----------
    views : out-of-sample scores, shaped ``(n_views, K, n)``
    given, weights : shaped ``(n,)``
    x : features on which the rate may depend, shaped ``(n, d)``
    overlap : the mean Gini impurity of ``P(true | x)`` above which doubt is more likely to be noise
    """

    def __init__(
        self, views: np.ndarray, given: np.ndarray, weights: np.ndarray, x: np.ndarray, overlap: float
    ) -> None:
        self.views, self.given, self.weights, self.overlap = views, given, weights, overlap
        self.centre = x.mean(0)
        self.z = x - self.centre
        # No row lies more than five spreads out, or a rare value would get a rate of its own.
        self.spread = np.maximum(self.z.std(0), np.abs(self.z).max(0) / 5) + np.float32(0.01)
        self.z /= self.spread
        n_views, self.k, _ = views.shape
        # Only mistakes that seem to occur get a parameter, so there are never more of them than rows.
        guesses = views.sum(0).argmax(0)
        self.pairs, counts = np.unique((guesses * self.k + given)[guesses != given], return_counts=True)
        d = x.shape[1]
        blocks = [  # Size, prior precision, and a step length that evens out the curvature.
            (n_views, 0.01, 1.0),
            (self.k, 1.0, 1.0),
            (1, 0.0, 1.0),
            (self.k, 4.0, 1.0),
            (len(self.pairs), 0.5, 2 * self.k**0.5),
            (d, 100.0 * max(1, d / 100) ** 2, 0.5),
        ]
        sizes, precisions, steps = zip(*blocks, strict=True)
        self.cuts = np.cumsum(sizes[:-1])
        self.precisions, self.steps = np.repeat(precisions, sizes), np.repeat(steps, sizes)
        self.start = np.repeat([1.0 / n_views, 0, 0, 0, 0, 0], sizes)
        # From uniform destinations, noise that has one destination a class would be fitted as no noise at all.
        self.start[self.cuts[3] : self.cuts[4]] = np.log1p(counts) / steps[4]
        self.start[self.cuts[1]] = logit(np.clip(np.mean(guesses != given), 0.05, 0.45))
        self.possible: np.ndarray | bool = True  # The true classes that each row may have.
        self.own = given, np.arange(len(given))
        self.cells = (np.arange(self.k)[:, None] * self.k + given).ravel()

    def unpack(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, NoiseModel]:
        mix, bias, shared, odds, preferences, slopes = np.split((point * self.steps).astype(np.float32), self.cuts)
        scores = np.zeros((self.k, self.k), np.float32)
        scores.flat[self.pairs] = preferences
        np.fill_diagonal(scores, -np.inf)
        return mix, bias, NoiseModel(shared + odds, slopes, softmax(scores, axis=1))

    def fitness(self, point: np.ndarray, boldness: float = 0.0) -> tuple[float, np.ndarray]:
        """The log-likelihood, less `boldness` times the squared impurity beyond `overlap`, and its gradient."""
        mix, bias, noise = self.unpack(point)
        logits = np.tensordot(mix, self.views, 1) + bias[:, None]
        logits -= logits.max(0)
        prior = np.exp(np.maximum(logits, -30))
        prior /= prior.sum(0)
        tilt = self.z @ noise.slopes if noise.slopes.any() else np.zeros(1, np.float32)
        rates = np.broadcast_to(noise.rates(tilt), prior.shape)
        posterior = prior * noise.likelihood(self.given, rates) * self.possible
        evidence = posterior.sum(0)
        posterior *= self.weights / evidence
        doubt = 1 - np.square(prior).sum(0)
        excess = max(0.0, float(np.average(doubt, weights=self.weights)) - self.overlap)
        value = float(self.weights @ (np.log(evidence).astype(float) - boldness * excess**2))

        by_logit = posterior - prior * (self.weights * (1 - 4 * boldness * excess * (prior - 1 + doubt)))
        by_odds = posterior.copy()
        by_odds[self.own] *= rates[self.own] / (rates[self.own] - 1)
        by_odds *= 1 - rates / np.float32(1 - 1 / self.k)
        flows = np.bincount(self.cells, posterior.ravel(), self.k**2).reshape(self.k, self.k)
        np.fill_diagonal(flows, 0)
        by_preference = (flows - flows.sum(1, keepdims=True) * noise.destinations).flat[self.pairs]
        by_view, by_slope = np.tensordot(self.views, by_logit, 2), by_odds.sum(0) @ self.z
        return value, np.r_[by_view, by_logit.sum(1), by_odds.sum(), by_odds.sum(1), by_preference, by_slope]

    def __call__(self, point: np.ndarray, boldness: float) -> tuple[float, np.ndarray]:
        """The loss for each row, priors included, and its gradient."""
        value, gradient = self.fitness(point, boldness)
        theta, n = point * self.steps, len(self.given)
        spread = 1 + self.precisions * theta**2 / TAILS  # Heavy tails let one class be far noisier than the rest.
        pull = self.precisions * theta / spread
        return (TAILS / 2 * np.log(spread).sum() - value) / n, (pull - gradient) * self.steps / n

    def maximise(self, start: np.ndarray, boldness: float, tilting: bool) -> np.ndarray:
        bounds = np.tile([-30.0, 30.0], (len(start), 1))
        bounds[: self.cuts[0], 0] = 0
        bounds[self.cuts[-1] :] *= tilting
        options = {"maxiter": 25, "ftol": 1e-6 if boldness else 1e-5}
        return minimize(self, start, (boldness,), "L-BFGS-B", True, bounds=bounds, options=options).x

    def fit(self, sceptical: bool = False) -> tuple[np.ndarray, np.ndarray, NoiseModel, bool]:
        """The views' weights, the bias and the noise model that explain the given labels best, and whether they
        explain them better than chance. If not, nothing can be said against any label, and the noise is nil.
        `sceptical` asks for more evidence, since one look at these labels has already found none.

        Doubtful predictions with little noise explain labels almost as well as sharp ones with more, and imperfect
        views tip the balance to the first. So where a cautious fit finds noise, a second leans toward sharpness and
        lets the rate vary with the features. On clean labels either would pass overlap off as noise.
        """
        point = self.maximise(self.start, 0.0, False)
        mix, bias, noise = self.unpack(point)
        counts = np.bincount(self.given, self.weights)
        by_chance = xlogy(counts, counts / counts.sum()).sum()
        # The free parameters alone can gain about this much.
        luck = min((3 + 2 * self.k) * (2 if sceptical else 1), -by_chance / 4)
        if self.fitness(point)[0] < by_chance + luck:
            return mix, bias, replace(noise, odds=np.full(self.k, -30, np.float32)), False
        # The surest predictions cannot be wrong by overlap, so their disagreement shows noise that the fit missed.
        prior = softmax(np.tensordot(mix, self.views, 1) + bias[:, None], axis=0)
        surest = np.argsort(prior.max(0))[-max(20, len(self.given) // 5) :]
        disputed = np.average(prior.argmax(0)[surest] != self.given[surest], weights=self.weights[surest])
        fitted = np.average(noise.rates(np.zeros(1))[self.given, 0], weights=self.weights)
        found = max(fitted, disputed - 0.01)
        boldness = BOLDNESS * min(1, found / 0.03)
        # Noise in one class leaves the surest predictions, which are of other classes, undisputed.
        anchors = one_way_anchors(prior, self.given) if disputed < 0.05 else np.array([-1])
        self.possible = (anchors < 0) | (anchors == np.arange(self.k)[:, None])
        if found > 0.03 or anchors.max() >= 0:  # A rate that has fallen to zero has no gradient to come back by.
            point[self.cuts[1] :] = self.start[self.cuts[1] :]
        mix, bias, noise = self.unpack(self.maximise(point, boldness, tilting=found > 0.08))
        slopes = noise.slopes / self.spread
        return mix, bias, replace(noise, odds=noise.odds - slopes @ self.centre, slopes=slopes), True
