"""Theorem 3 of Guo et al. (2019): the spectrally normalised margin bound."""

import math
from typing import Any

import numpy as np
from scipy import special

from robustgen.ball.duals import check_delta
from robustgen.ball.models import GIVEN_SPACE
from robustgen.ball.overlap import INDEPENDENT, HoldOut
from robustgen.ball.scored import Scored
from robustgen.core.certificate import Certificate
from robustgen.networks.layers import Layer


def log_complexity(spectral: Any, row_norms: Any, data_norm: float, width: int, margin: float) -> float:
    """``ln R``, for ``R = 4B²·ln(2W²)/γ² · Π s_i² · (Σ (b_i/s_i)^(2/3))³``."""
    log_s, log_b = np.log(spectral), np.log(row_norms)
    scale = math.log(4 * math.log(2 * width**2)) + 2 * (math.log(data_norm) - math.log(margin))
    return float(scale + 2 * log_s.sum() + 3 * special.logsumexp(2 / 3 * (log_b - log_s)))


def slack(log_r: float, n: int, log_delta: float) -> float:
    """``2·Rad + 3·√(ln(2/δ)/2n)``, with ``Rad = min(1, 4u·(1 − ln u))`` for ``u = 3√R/n`` below 1, and else 1."""
    log_u = math.log(3 / n) + log_r / 2
    rademacher = min(1.0, 4 * math.exp(log_u) * (1 - log_u)) if log_u < 0 else 1.0
    return 2 * rademacher + 3 * math.sqrt((math.log(2) - log_delta) / (2 * n))


def generalization_bound(
    model: Any, X: Any, y: Any, margin: float = 1.0, delta: float = 0.05, tail: float | None = None
) -> Certificate:
    """Bound a network's error rate from its training rows and the norms of its weights.

    The bound is the mean ramp loss plus `slack`. It is vacuous unless ``n > 110·√R``, which rules out most networks;
    `certify` needs a hold-out set but is far tighter.

    Parameters
    ----------
    model : fitted estimator, or torch module that returns logits
    X, y : rows and their labels, which the network may have been trained on
    margin : float, default=1
        γ, the logit margin at which the ramp loss reaches 0.
    delta : float, default=0.05
    tail : float, optional
        Bound instead the chance that a fresh row's ramp loss reaches `tail`.

    Examples
    --------
    >>> import torch
    >>> generalization_bound(torch.nn.Linear(1, 2), [[1.0], [-1.0]], [0, 1]).status
    'vacuous'
    """
    check_delta(delta)
    if not (0 < margin < math.inf and (tail is None or 0 < tail <= 1)):
        raise ValueError(f"Need a positive margin and a tail in (0, 1], got {margin} and {tail}.")
    scored = Scored(model, X, y)
    ramp = float(np.clip(1 - scored.margins.min(1) / margin, 0, 1).mean())
    log_r, log_prior = _complexity(scored, margin)
    value = min(1.0, (ramp + slack(log_r, scored.n_rows, math.log(delta) + log_prior)) / (tail or 1))
    assumptions = [INDEPENDENT, "the margin and the architecture were chosen before seeing them"]
    estimate, note = False, ""
    if scored.space != GIVEN_SPACE:
        assumptions.append("the features were not encoded or scaled with the help of these rows")
        share = HoldOut(model, X, scored.codes, np.ones(scored.n_rows, bool)).training_share
        estimate = share != 0  # None, for a model without a fingerprint, counts too.
        if estimate:
            note = "The model's encoder may have been fitted on these rows, which the theorem does not cover."
    if value >= 1:
        needed = math.log10(110) + log_r / math.log(100)
        note = f"At this complexity the bound needs over 10^{needed:.1f} rows and a small ramp loss. Use certify."
    return Certificate(
        "error rate on the given labels" if tail is None else f"chance of a ramp loss of at least {tail:g}",
        value,
        "the population of the rows, with its given (noisy) labels",
        observed=ramp,
        delta=delta,
        assumptions=tuple(assumptions),
        estimate=estimate,
        vacuous=value >= 1,
        note=note,
        details={"log_complexity": log_r, "log_prior": log_prior, "margin": margin, "n_rows": scored.n_rows},
    )


def _complexity(scored: Scored, margin: float) -> tuple[float, float]:
    """``ln R`` with each trained norm rounded up to a power of two, and the log of the share of δ that leaves."""
    chains, n_members = scored.chains, len(scored.chains)
    if len({tuple(layer.row_norms is None for layer in chain) for chain in chains}) > 1:
        raise ValueError("The averaged members must have the same sequence of layers.")
    # Offsets act on one constant coordinate that every layer passes on. Whether a network has that coordinate is
    # read from its trained weights, which costs half of δ.
    constant = any(layer.at_zero.any() for chain in chains for layer in chain)
    spectral, row_norms, log_fixed = [], [], 0.0
    # Members are one block-diagonal network: copying the input stretches it as much as averaging shrinks it.
    for block in zip(*chains, strict=True):
        gain = max(_gain(layer) if constant else layer.gain for layer in block)
        if block[0].row_norms is None:
            log_fixed += math.log(gain)
        else:
            spectral.append(gain)
            row_norms.append(sum(layer.row_norms + float(layer.at_zero.abs().sum()) for layer in block))
    if not spectral:
        raise ValueError("The network has no weights.")
    powers = np.ceil(np.log2(np.maximum([spectral, row_norms], 2.0**-30)))
    n_constants = 1 if constant else 0
    squares = sum(float(x.cpu().double().square().sum()) for x in scored.inputs()) + n_constants * scored.n_rows
    width = n_members * (max(layer.width for chain in chains for layer in chain) + n_constants)
    log_r = log_complexity(2 ** powers[0], 2 ** powers[1], math.sqrt(squares) or 1.0, width, margin) + 2 * log_fixed
    return log_r, -float(math.log(2) * (1 + np.abs(powers).sum()) + math.log(3) * powers.size)


def _gain(layer: Layer) -> float:
    """The Lipschitz constant of ``(x, t) ↦ (layer(x) + (t − 1)·layer(0), t)``, which has no offset."""
    return float(np.linalg.norm([[layer.gain, float(layer.at_zero.norm())], [0.0, 1.0]], 2))
