"""Theorem 2 of Guo et al. (2019): the worst-case loss is a gradient penalty, up to a remainder."""

import math
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from robustgen.ball.attack import advance
from robustgen.ball.scored import Scored, row_losses, row_norms
from robustgen.core.arrays import as_array
from robustgen.core.certificate import Certificate
from robustgen.networks.lipschitz import class_vectors


def gap_terms(gradients: Any, smoothness: Any, radius: float, alpha: float, beta: float) -> tuple[float, float]:
    """The gradient penalty ``ε·⟦g⟧_α*`` and the remainder ``ε^(1+β)·⟦h⟧_r/(1+β)``, with ``r = α/(α − 1 − β)``."""

    def power_mean(values: Any, inverse_power: float) -> float:
        top = np.max(values)  # Dividing by it keeps high powers finite.
        finite = inverse_power > 0 and 0 < top < math.inf
        return float(top * stats.pmean(np.ravel(values) / top, 1 / inverse_power) if finite else top)

    remainder = radius ** (1 + beta) * power_mean(smoothness, 1 - (1 + beta) / alpha) / (1 + beta)
    return radius * power_mean(gradients, 1 - 1 / alpha), remainder


def robustness_gap(
    model: Any, X: Any, y: Any, radius: float = 0.1, smoothness: Any = None, alpha: float = 2.0, beta: float = 1.0
) -> Certificate:
    """Bound, from both sides, how far the mean cross-entropy can rise within an α-Wasserstein ball.

    With ``g_i = ‖∇ℓ(x_i)‖₂`` the worst rise lies within ``ε·⟦g⟧_α* ± ε^(1+β)·⟦h⟧_r/(1+β)``, where ``⟦·⟧_p`` is
    the power mean over rows. Labels stay fixed. For the larger 1-Wasserstein ball, see `WassersteinBall`.

    Parameters
    ----------
    model : fitted estimator, or torch module that returns logits
    X, y : rows and their labels
    radius : float, default=0.1
        ε, measured at the network's input.
    smoothness : float, array of shape (n_rows,) or None
        h, such that ``‖∇ℓ(x) − ∇ℓ(x_i)‖ ≤ h_i·‖x − x_i‖^β`` for every x. With None it is proved for a linear model
        and sampled for any other, which makes the result an estimate.
    alpha, beta : float, default=2 and 1
        The order of the ball and the exponent above, with ``0 < β ≤ 1`` and ``α ≥ 1 + β``.

    Examples
    --------
    >>> gap = robustness_gap(torch.nn.Identity(), [[0.0]], [1], radius=0.1, smoothness=0.25)
    >>> round(gap.lower, 5), round(gap.value, 5)
    (0.04875, 0.05125)
    """
    if not (0 <= radius < math.inf and 0 < beta <= 1 and alpha >= 1 + beta):
        raise ValueError(f"Need radius >= 0, 0 < beta <= 1 and alpha >= 1 + beta; got {radius}, {beta} and {alpha}.")
    scored = Scored(model, X, y)
    assumptions: tuple[str, ...] = scored.loss_assumptions
    if smoothness is None:
        smoothness = _proved_smoothness(scored, beta)
    else:
        smoothness = as_array(smoothness)
        if smoothness.shape not in ((), (scored.n_rows,)) or not (smoothness >= 0).all():
            raise ValueError("smoothness must be one non-negative number, or one for each row.")
        assumptions += ("the supplied smoothness holds everywhere, not only near the rows",)
    gradients, sampled = [], []
    for x, codes in scored.batches():
        gradient = scored.gradient(row_losses, x, codes)[2]
        gradients.append(as_array(row_norms(gradient)))
        if smoothness is None:
            sampled.append(_sampled_smoothness(scored, x, codes, gradient, radius or 1.0, beta))
    if sampled:
        smoothness = np.concatenate(sampled)
    penalty, remainder = gap_terms(np.concatenate(gradients), smoothness, radius, alpha, beta)
    return Certificate(
        "worst-case rise in cross-entropy",
        penalty + remainder,
        f"any distribution within the {alpha:g}-Wasserstein ball around these {scored.n_rows} rows, labels fixed",
        lower=max(penalty - remainder, 0.0),
        radius=radius,
        space=scored.space,
        assumptions=assumptions,
        estimate=bool(sampled) or not scored.is_softmax,
        note="The smoothness was sampled, not proved, and may be too small." if sampled else scored.loss_note,
        details={"loss": scored.losses.mean(), "gradient_penalty": penalty, "smoothness": np.max(smoothness)},
    )


def _sampled_smoothness(
    scored: Scored, x: Tensor, codes: Tensor, gradient: Tensor, radius: float, beta: float
) -> np.ndarray:
    """How fast each row's gradient changes, at three points along its own direction."""
    rates = []
    for length in (-radius, radius, 4 * radius):
        moved = scored.gradient(row_losses, advance(x, gradient, length), codes)[2]
        rates.append(as_array(row_norms(moved - gradient)) / abs(length) ** beta)
    return np.max(rates, 0)


def _proved_smoothness(scored: Scored, beta: float) -> float | None:
    try:
        vectors = class_vectors(scored.chains[0]) if scored.is_linear else None
    except ValueError:  # A layer with no proved constant.
        return None
    if vectors is None:
        return None
    # The softmax Hessian is at most 1/2, and ignores what all classes share. Two gradients also differ by at most
    # the diameter of the class vectors, which gives the exponents below 1.
    curvature = float(torch.linalg.matrix_norm(vectors - vectors.mean(0), 2)) ** 2 / 2
    return curvature**beta * float(torch.pdist(vectors).max()) ** (1 - beta)
