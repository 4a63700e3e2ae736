"""Plots of the bounds, in the style of scikit-learn's displays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import jensenshannon

from robustgen.ball import WassersteinBall
from robustgen.ball.models import unwrap
from robustgen.ball.tolerated import BoxAdversary, Tolerances
from robustgen.core.certificate import Certificate
from robustgen.distances import discrepancy
from robustgen.plots.displays import _Display


class WorstCaseDisplay(_Display):
    """A certified upper bound and an attack's lower bound against the radius. The truth lies between them.

    Examples
    --------
    >>> import torch
    >>> from matplotlib.figure import Figure
    >>> model = torch.nn.Linear(1, 1, bias=False)
    >>> _ = torch.nn.init.ones_(model.weight)
    >>> X, y, ax = [[2.0], [1.0], [-1.0], [0.5]], [1, 1, 0, 0], Figure().subplots()
    >>> display = WorstCaseDisplay.from_estimator(model, X, y, radii=[0, 0.1, 0.3], ax=ax)
    >>> [round(certificate.value, 2) for certificate in display.certificates]
    [0.25, 0.35, 0.55]
    """

    def __init__(self, certificates: Sequence[Certificate]) -> None:
        self.certificates = list(certificates)

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any,
        radii: Any = None,
        label_cost: float = math.inf,
        quantity: str = "error",
        ax: Any = None,
        tolerances: Tolerances | None = None,
    ) -> Self:
        """Plot the worst-case ``"error"`` or ``"loss"`` around the rows, by default for radii from 0 to 0.2.

        With `tolerances`, which are by default those that the model was fitted with, `radii` are multiples of them,
        from 0 to 2.
        """
        if quantity not in ("error", "loss"):
            raise ValueError(f"quantity must be 'error' or 'loss', got {quantity!r}.")
        tolerances = tolerances or getattr(unwrap(model)[0], "tolerances", None)
        if radii is None:
            radii = np.linspace(0, 2, 9) if tolerances else np.linspace(0, 0.2, 21)
        balls = [WassersteinBall(radius, label_cost) for radius in sorted(radii)]
        if not tolerances:
            worst = getattr(balls[0].adversary(model, X, y), quantity)
            return cls([worst(ball.radius) for ball in balls]).plot(ax)
        found = []
        for ball in balls:
            box = BoxAdversary(model, X, y, {name: ball.radius * amount for name, amount in tolerances.items()})
            found.append(replace(getattr(box, quantity)(), radius=ball.radius, space="multiples of the tolerances"))
        return cls(found).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        first = self.certificates[0]
        ax = self._axes(ax, xlabel=f"Radius in {first.space}", ylabel=first.quantity.capitalize())
        radii, upper, lower = np.array([(c.radius, c.value, c.lower) for c in self.certificates], dtype=float).T
        proved = not any(certificate.estimate for certificate in self.certificates)
        (self.upper_,) = ax.plot(radii, upper, label=f"{'Certified' if proved else 'Estimated'} upper bound")
        (self.lower_,) = ax.plot(radii, lower, "--", color=self.upper_.get_color(), label="Reached by an attack")
        ax.fill_between(radii, lower, upper, alpha=0.15, color=self.upper_.get_color())
        ax.legend()
        return self


class ContinuityDisplay(_Display):
    """Three distances between the data and a generator as its parameter moves (Theorem 2 of Adlam et al., 2019).

    The discrepancy and the Wasserstein distance change continuously. The Jensen-Shannon divergence between the
    samples jumps to ln 2 as soon as they share no row, and so gives no gradient.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = ContinuityDisplay.from_generator([[0.0]], lambda t: [[t]], [0, 0.1], ax=Figure().subplots())
    >>> {name: values.round(3).tolist() for name, values in display.curves.items()}
    {'Discrepancy': [0.0, 0.04], 'Wasserstein': [0.0, 0.1], 'Jensen-Shannon': [0.0, 0.693]}
    """

    def __init__(self, parameters: Any, curves: dict[str, np.ndarray]) -> None:
        self.parameters, self.curves = parameters, curves

    @classmethod
    def from_generator(cls, real: Any, generate: Callable[[float], Any], parameters: Any, ax: Any = None) -> Self:
        """Compare `real` with ``generate(parameter)``, which should reuse the same noise for every parameter."""
        real, rows = np.asarray(real), []
        for fake in (np.asarray(generate(parameter)) for parameter in parameters):
            atoms = np.unique(np.concatenate([real, fake]), axis=0, return_inverse=True)[1].ravel()
            counts = [np.bincount(part, minlength=len(atoms)) for part in np.split(atoms, [len(real)])]
            transport = WassersteinBall(0).distance(real, np.zeros(len(real)), fake, np.zeros(len(fake)))
            rows.append((discrepancy(real, fake), transport, jensenshannon(*counts) ** 2))
        curves = dict(zip(("Discrepancy", "Wasserstein", "Jensen-Shannon"), np.transpose(rows), strict=True))
        return cls(parameters, curves).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._axes(ax, xlabel="Generator parameter", ylabel="Distance from the data")
        self.lines_ = [ax.plot(self.parameters, values, ".-", label=name)[0] for name, values in self.curves.items()]
        ax.legend()
        return self
