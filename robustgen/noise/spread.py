"""How the normal score of a right value is spread around a prediction of it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, ndtr, softmax

from robustgen.core.stored import storable

N_KNOTS = 6
SHIFTS, WIDTHS, ODDS = (0.0, 0.0), (-0.2, 0.5), (0.7, -0.7)  # The bells at the start. Widths and odds are logarithms.
FIRMNESS = (10.0, 30.0, 5.0)  # The prior precision of each. A bell left free would grow to swallow the strays.
SMOOTH = 8.0  # Penalty on the squared difference between neighbouring knots, in nats.
STRAY_COST = 10.0  # Nats for each unit of the strays' rates, so that what the bells can explain is left to them.
MAX_STRAYS = 0.9
ITERATIONS, TOLERANCE = 30, 0.02  # A fit ends when a step gains about this many nats.
STRETCH = 6.0  # Rare strays have a faint gradient, so their steps are longer.


def hats(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The basis of the functions that are linear between `knots`, shaped ``(n, len(knots))``."""
    return np.column_stack([np.interp(x, knots, one) for one in np.eye(len(knots))])


def normal_mass(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """``Φ(high) − Φ(low)``, mirrored into the tail in which it keeps its precision."""
    mirror = np.where(low + high > 0, -1.0, 1.0)
    return np.abs(ndtr(high * mirror) - ndtr(low * mirror))


@storable("spread", "knots unit parameters")
@dataclass(eq=False)
class Spread:
    """A mixture of bells whose place and width vary with the row, and of *strays*: values that follow the marginal
    distribution, at one rate below the prediction and at another above it.

    A row is described by a `guess` shaped ``(n, 2)``: the predicted score, and the logarithm of its predicted error.

    Attributes
    ----------
    knots : the predicted scores between which the place and the log width are linear
    unit : a usual width
    parameters : the strays' log-odds; each bell's shift, log width and log-odds; the power of the predicted error in
        the width; and the place and the log width at each knot
    """

    knots: np.ndarray
    unit: float
    parameters: np.ndarray

    @classmethod
    def around(cls, guess: np.ndarray, scores: np.ndarray) -> Self:
        """A start for `fitted`."""
        knots = np.unique(np.quantile(guess[:, 0], np.linspace(0.02, 0.98, N_KNOTS)))
        misses: np.ndarray = abs(scores - guess[:, 0])
        unit = 1.2 * float(np.median(misses)) + 0.01
        return cls(knots, unit, np.r_[-3.0, -3.0, SHIFTS, WIDTHS, ODDS, 0.0, np.zeros(2 * len(knots))])

    @property
    def strays(self) -> np.ndarray:
        """The rates below and above."""
        return MAX_STRAYS * expit(self.parameters[:2])

    @property
    def _shapes(self) -> np.ndarray:
        return self.parameters[2 : -1 - 2 * len(self.knots)].reshape(3, -1, 1)

    @property
    def _curves(self) -> np.ndarray:
        return self.parameters[-2 * len(self.knots) :].reshape(2, -1)

    def bells(self, guess: np.ndarray, basis: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their centres and widths, shaped ``(n_bells, n)``, and their shares."""
        place, size = self._curves @ (hats(guess[:, 0], self.knots) if basis is None else basis).T
        (shifts, widths, odds), power = self._shapes, self.parameters[-1 - 2 * len(self.knots)]
        widths = self.unit * np.exp(widths.clip(-8, 8)) * np.exp((size + power * guess[:, 1]).clip(-8, 8))
        return guess[:, 0] + self.unit * place + widths * shifts, widths, softmax(odds[:, 0])

    def likelihoods(self, guess: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chance of each of `cells`, shaped ``(2, ..., n)``, under the bells and as a stray."""
        centres, widths, shares = self.bells(guess)
        bells = shares @ normal_mass(*(cells[..., None, :] - centres) / widths)
        strays = normal_mass(*cells) * self.strays[(cells.mean(0) > guess[:, 0]).astype(int)]
        return bells * (1 - self.strays @ _sides(guess)), strays

    def fitted(
        self, guess: np.ndarray, cells: np.ndarray, others: np.ndarray, allowed: np.ndarray, weights: np.ndarray
    ) -> Self:
        """Maximise the likelihood of `cells`, to which `others` adds that of all other causes. A row that is not
        `allowed` to lie under the bells is a stray."""
        basis, sides, above = hats(guess[:, 0], self.knots), _sides(guess), cells.mean(0) > guess[:, 0]
        marginal = normal_mass(*cells) * np.stack([~above, above])
        usual = np.r_[0, 0, SHIFTS, WIDTHS, ODDS, np.zeros(1 + self._curves.size)]
        firmness = np.r_[0, 0, np.repeat(FIRMNESS, len(ODDS)), np.ones(1 + self._curves.size)]
        steps = np.r_[STRETCH, STRETCH, np.ones(len(self.parameters) - 2)] / np.sqrt(weights.sum() + 20)

        def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
            now = replace(self, parameters=point * steps)
            (centres, widths, shares), strays = now.bells(guess, basis), now.strays
            ends = (cells[:, None] - centres) / widths
            masses, rest = normal_mass(*ends) * shares[:, None] * allowed, 1 - strays @ sides
            total = rest * masses.sum(0) + strays @ marginal + others + 1e-250

            pull = weights / total  # The gain in nats from a unit of likelihood.
            heights = (
                np.exp(-np.minimum(ends**2 / 2, 300)) * shares[:, None] * (pull * rest * allowed / (2 * np.pi) ** 0.5)
            )
            by_shift = heights[0] - heights[1]
            by_width = ends[0] * heights[0] - ends[1] * heights[1] + by_shift * now._shapes[0]
            by_odds, by_size = masses @ (pull * rest), by_width.sum(0)
            by_strays = (marginal - sides * masses.sum(0)) @ pull - STRAY_COST
            by_curves = np.stack([self.unit * (by_shift / widths).sum(0), by_size]) @ basis
            bends, lean = np.diff(now._curves), now.parameters - usual
            slopes = (
                by_strays * strays * (1 - strays / MAX_STRAYS),
                [by_shift.sum(1), by_width.sum(1), by_odds - shares * by_odds.sum()],
                by_size @ guess[:, 1],
                by_curves + SMOOTH * np.diff(bends, prepend=0, append=0),
            )
            penalty = STRAY_COST * strays.sum() + (SMOOTH * np.sum(bends**2) + firmness @ lean**2) / 2
            return penalty - weights @ np.log(total), (firmness * lean - np.concatenate(slopes, None)) * steps

        value = abs(cost(self.parameters / steps)[0]) + 1
        options = {"maxiter": ITERATIONS, "ftol": TOLERANCE / value}
        found = minimize(cost, self.parameters / steps, jac=True, method="L-BFGS-B", options=options)
        return replace(self, parameters=found.x * steps)

    def quantile(self, guess: np.ndarray, share: float, strays: np.ndarray) -> np.ndarray:
        """The score below which this `share` of each row's values lie, if `strays` are the rates of right strays."""
        (centres, widths, shares), sides = self.bells(guess), _sides(guess)
        rest, low, high = 1 - self.strays @ sides, np.full(len(guess), -6.0), np.full(len(guess), 6.0)
        for _ in range(24):
            rank = ndtr(middle := (low + high) / 2)
            mass = rest * (shares @ ndtr((middle - centres) / widths))
            below, above = np.minimum(rank, sides[0]), (rank - sides[0]).clip(0)
            mass += strays @ [below, above]
            short = mass < share * (rest + strays @ sides)
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return (low + high) / 2


def _sides(guess: np.ndarray) -> np.ndarray:
    """The shares of all values that lie below and above each prediction."""
    return ndtr(np.stack([guess[:, 0], -guess[:, 0]]))
