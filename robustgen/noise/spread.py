"""How the normal score of a right value is spread around a prediction of it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import ndtr
from torch import Tensor

from robustgen.core.stored import storable

N_KNOTS = 6
SHIFTS, WIDTHS, ODDS = (0.0, 0.0), (-0.2, 0.5), (0.0, -1.5)  # The bells at the start. Widths and odds are logarithms.
SMOOTH = 8.0  # Penalty on the squared difference between neighbouring knots, in nats.
STRAY_COST = 10.0  # Nats for each unit of the strays' rates, so that what the bells can explain is left to them.
MAX_STRAYS = 0.9
ITERATIONS = 25


def hats(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The basis of the functions that are linear between `knots`, shaped ``(n, len(knots))``."""
    return np.column_stack([np.interp(x, knots, one) for one in np.eye(len(knots))])


def normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """``Φ(high) − Φ(low)``, mirrored into the tail in which it keeps its precision."""
    mirror = torch.where(low + high > 0, 0.5**0.5, -(0.5**0.5))
    return ((low * mirror).erfc() - (high * mirror).erfc()).abs() / 2


@storable("spread", "knots unit parameters")
@dataclass(eq=False)
class Spread:
    """A mixture of bells whose place and width vary with the row, and of *strays*: values that follow the marginal
    distribution, at one rate below the prediction and at another above it.

    A row is described by a `guess` shaped ``(n, 2)``: the predicted score, and the logarithm of its predicted error.
    """

    knots: np.ndarray
    unit: float
    parameters: np.ndarray

    @classmethod
    def around(cls, guess: np.ndarray, scores: np.ndarray) -> Self:
        """A start for `fitted`."""
        knots = np.unique(np.quantile(guess[:, 0], np.linspace(0.02, 0.98, N_KNOTS)))
        unit = 1.2 * float(np.median(np.abs(scores - guess[:, 0]))) + 0.01
        return cls(knots, unit, np.r_[-3.0, -3.0, SHIFTS, WIDTHS, ODDS, 0.0, np.zeros(2 * len(knots))])

    @property
    def strays(self) -> np.ndarray:
        """The rates below and above."""
        return MAX_STRAYS / (1 + np.exp(-self.parameters[:2]))

    def fitted(
        self, guess: np.ndarray, cells: np.ndarray, others: np.ndarray, allowed: np.ndarray, weights: np.ndarray
    ) -> Self:
        """Maximise the likelihood of `cells`, to which `others` adds that of all other causes. Where a row is not
        `allowed` to lie under the bells, it is a stray."""
        rows, outside = _Rows(self.knots, guess, cells), torch.from_numpy(others + 1e-300)
        mask, worth, total = torch.from_numpy(allowed), torch.from_numpy(weights), weights.sum()

        def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            theta = torch.tensor(parameters, requires_grad=True)
            bells, strays = self._likelihoods(theta, rows)
            curves = theta[-2 * len(self.knots) :].view(2, -1)
            penalty = SMOOTH * curves.diff().square().sum() / 2 + theta[2:].square().sum() / 2
            value = penalty + STRAY_COST * theta[:2].sigmoid().sum() - worth @ (bells * mask + strays + outside).log()
            return value.item() / total, torch.autograd.grad(value, theta)[0].numpy() / total

        # Rare strays have a faint gradient, so their steps are stretched.
        stretch = np.r_[6.0, 6.0, np.ones(len(self.parameters) - 2)]

        def stretched(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = cost(point * stretch)
            return value, gradient * stretch

        with torch.inference_mode(False), torch.enable_grad():
            options = {"maxiter": ITERATIONS, "ftol": 1e-6}
            found = minimize(stretched, self.parameters / stretch, jac=True, method="L-BFGS-B", options=options)
        return replace(self, parameters=found.x * stretch)

    def likelihoods(self, guess: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chance of each of `cells`, shaped ``(2, ..., n)``, under the bells and as a stray."""
        bells, strays = self._likelihoods(torch.tensor(self.parameters), _Rows(self.knots, guess, cells))
        return bells.numpy(), strays.numpy()

    def bells(self, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their centres and widths, shaped ``(n, n_bells)``, and their shares."""
        rows = _Rows(self.knots, guess, np.zeros((2, 1)))
        centres, widths, shares = self._bells(torch.tensor(self.parameters), rows)
        return centres.T.numpy(), widths.T.numpy(), shares.numpy()

    def quantile(self, guess: np.ndarray, share: float, strays: np.ndarray) -> np.ndarray:
        """The score below which this `share` of each row's values lie, if `strays` are the rates of right strays."""
        centres, widths, shares = self.bells(guess)
        split, low, high = ndtr(guess[:, 0]), np.full(len(guess), -6.0), np.full(len(guess), 6.0)
        rest = 1 - self.strays[0] * split - self.strays[1] * (1 - split)
        wanted = share * (rest + strays[0] * split + strays[1] * (1 - split))
        for _ in range(24):
            middle = (low + high) / 2
            rank = ndtr(middle)
            mass = rest * (ndtr((middle[:, None] - centres) / widths) @ shares)
            short = mass + strays[0] * np.minimum(rank, split) + strays[1] * (rank - split).clip(0) < wanted
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return (low + high) / 2

    def _bells(self, theta: Tensor, rows: "_Rows") -> tuple[Tensor, Tensor, Tensor]:
        shifts, widths, odds = theta[2 : 2 + 3 * len(ODDS)].view(3, -1, 1)
        place, size = theta[-2 * len(self.knots) :].view(2, -1) @ rows.basis
        width = self.unit * (size + theta[2 + 3 * len(ODDS)] * rows.error).exp()
        return rows.score + self.unit * place + width * shifts, width * widths.exp(), odds[:, 0].softmax(0)

    def _likelihoods(self, theta: Tensor, rows: "_Rows") -> tuple[Tensor, Tensor]:
        centres, widths, shares = self._bells(theta, rows)
        low, high = (rows.cells.unsqueeze(-2) - centres) / widths
        below, above = MAX_STRAYS * theta[:2].sigmoid()
        rest = 1 - below * rows.split - above * (1 - rows.split)
        return rest * (shares @ normal_mass(low, high)), rows.marginal * torch.where(rows.above, above, below)


class _Rows:
    """What does not change while the parameters do."""

    def __init__(self, knots: np.ndarray, guess: np.ndarray, cells: np.ndarray) -> None:
        self.score, self.error = torch.tensor(guess.T)
        self.basis, self.cells = torch.from_numpy(hats(guess[:, 0], knots).T), torch.from_numpy(cells)
        self.split, self.marginal = torch.special.ndtr(self.score), normal_mass(*self.cells)
        self.above = self.cells.mean(0) > self.score
