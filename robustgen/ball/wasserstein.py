"""The ball itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robustgen.ball import transport
from robustgen.ball.tolerated import BoxAdversary, Tolerances
from robustgen.ball.worst_case import Adversary
from robustgen.core.certificate import Certificate
from robustgen.core.stored import storable


@storable("ball", "radius label_cost space tolerances")
@dataclass
class WassersteinBall:
    """All distributions within 1-Wasserstein distance `radius` of a sample.

    The ground cost is ``‖x' − x‖₂ + label_cost · 1[y' ≠ y]``.

    Parameters
    ----------
    radius : float
        The mean cost that an adversary may spend on a row.
    label_cost : float, default=inf
        The cost of changing a label. Infinity keeps labels fixed.
    space : str
        The space in which lengths are measured, in words.
    tolerances : mapping, optional
        How far each named column may be off, in its own units. Worst cases are then over every row's box, with the
        other columns and the labels fixed, and `radius` plays no part in them.

    Examples
    --------
    >>> ball = WassersteinBall(radius=1.0, label_cost=2.0)
    >>> ball.distance([[0.0, 0.0]], ["cat"], [[3.0, 4.0]], ["dog"])
    7.0
    >>> model = torch.nn.Linear(1, 1, bias=False)
    >>> _ = torch.nn.init.ones_(model.weight)
    >>> ball, X, y = WassersteinBall(0.1, 0.5), [[2.0], [1.0], [-1.0], [0.5]], [1, 1, 0, 0]
    >>> round(ball.worst_case_loss(model, X, y).value, 6), ball.worst_case_error(model, X, y).value
    (0.831882, 0.45)
    """

    radius: float
    label_cost: float = math.inf
    space: str = "the network's input space"
    tolerances: Tolerances | None = None

    def __post_init__(self) -> None:
        self.radius, self.label_cost = float(self.radius), float(self.label_cost)
        if not 0 <= self.radius < math.inf:
            raise ValueError(f"radius must be finite and at least 0, got {self.radius}.")
        if not self.label_cost > 0:
            raise ValueError(f"label_cost must be positive (inf keeps labels fixed), got {self.label_cost}.")

    def cost(self, x: Tensor, labels: Tensor, x_moved: Tensor, labels_moved: Tensor) -> Tensor:
        """Each row's cost ``‖x' − x‖₂ + label_cost · TV(labels', labels)``, whose mean is at least the distance.

        `labels` holds class probabilities, shaped ``(*rows, n_classes)``; `x` is ``(*rows, ...)``; the result is
        ``rows``.
        """
        cost = torch.linalg.vector_norm((x_moved - x).flatten(labels.ndim - 1), dim=-1)
        if labels_moved is labels:
            return cost
        changed = torch.linalg.vector_norm(labels_moved - labels, 1, dim=-1)
        if self.label_cost == math.inf:
            return cost.masked_fill(changed > 0, math.inf)
        return cost.add(changed, alpha=self.label_cost / 2)

    def project(
        self,
        x: Tensor,
        labels: Tensor,
        x_moved: Tensor,
        labels_moved: Tensor,
        mean: Callable[[Tensor], Tensor] = torch.mean,
    ) -> tuple[Tensor, Tensor]:
        """Scale a move back, by one factor for all rows, until its mean `cost` is at most the radius.

        The result is differentiable. `mean` reduces the rows' costs to a scalar; processes that share a batch pass
        one that averages over all of it.
        """
        if self.label_cost == math.inf:
            labels_moved = labels
        spent = mean(self.cost(x, labels, x_moved, labels_moved))
        scale = self.radius / spent.clamp_min(self.radius or 1.0)
        if labels_moved is not labels:
            labels = torch.addcmul(labels, labels_moved - labels, scale)
        return torch.addcmul(x, x_moved - x, scale), labels

    def distance(self, X: Any, y: Any, X_other: Any, y_other: Any) -> float:
        """The exact distance between two labelled samples, by optimal transport.

        Labels are ``(n,)`` classes or ``(n, n_classes)`` probabilities; beside probabilities, classes are column
        numbers. Each (row, class) pair with mass is one atom, and the two atom counts may multiply to 50 million.
        """
        return transport.distance(X, y, X_other, y_other, self.label_cost)

    def worst_case_loss(self, model: Any, X: Any, y: Any, attack: bool = True) -> Certificate:
        """Bound the mean cross-entropy of `model` over the ball around the rows ``(X, y)``.

        The bound is ``min over λ ≥ L of λ·radius + mean_i max_y (ℓ(x_i, y) − λ·label_cost·1[y ≠ y_i])``, where L
        bounds the loss's Lipschitz constant. It is exact for a linear model.

        Parameters
        ----------
        model : fitted estimator, or torch module that returns logits
            The radius is measured where its network's input lies: after an estimator's encoder.
        X, y : rows and their labels (class numbers for a torch module)
        attack : bool, default=True
            Search for a bad distribution inside the ball, and report its loss as ``lower``.
        """
        return self.adversary(model, X, y, attack).loss(self.radius)

    def worst_case_error(
        self, model: Any, X: Any, y: Any, attack: bool = True, delta: float | None = None
    ) -> Certificate:
        """Bound the error rate of `model` over the ball, by spending the radius on the rows cheapest to make wrong.

        For ReLU networks, what each row costs is bounded by linear relaxation. The arguments are those of
        `worst_case_loss`. With `delta`, the rows must be held out, and the ball lies around their population; the
        bound then holds with probability ``1 − delta``.
        """
        return self.adversary(model, X, y, attack).error(self.radius, delta)

    def adversary(self, model: Any, X: Any, y: Any, attack: bool = True) -> Adversary | BoxAdversary:
        """An object whose ``loss(radius)`` and ``error(radius)`` share their work across radii."""
        if self.tolerances is not None:
            return BoxAdversary(model, X, y, self.tolerances, attack)
        return Adversary(model, X, y, self.label_cost, attack)
