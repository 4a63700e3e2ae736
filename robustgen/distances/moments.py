"""The discrepancy of Adlam et al. (2019), for linear hypotheses under the squared loss."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softsign

from robustgen.core.game import Sample
from robustgen.core.processes import average
from robustgen.core.random import Random
from robustgen.distances.base import Distance


def second_moment(rows: Tensor) -> Tensor:
    """``XᵀX / n``, uncentred, in the precision of `rows`."""
    with torch.autocast(rows.device.type, enabled=False):
        return rows.T @ rows / len(rows)


def discrepancy(A: Any, B: Any) -> Any:
    """The discrepancy ``4·‖AᵀA/m − BᵀB/n‖₂`` between two samples.

    It is the most by which the squared gap between two linear functions of unit norm can differ between the
    samples. It sees second moments only: append a constant column to make it see means too.

    Parameters
    ----------
    A, B : arrays or tensors of shapes ``(m, ...)`` and ``(n, ...)``

    Returns
    -------
    float, or a differentiable tensor if either sample is a tensor

    Examples
    --------
    >>> round(discrepancy([[1, 0], [0, 1]], [[2, 0], [1, 1]]), 6)
    8.472136
    """
    like = next((sample for sample in (A, B) if isinstance(sample, Tensor)), None)
    a, b = (s if isinstance(s, Tensor) else torch.tensor(np.array(s, dtype=float)) for s in (A, B))
    if not (a.ndim and b.ndim and a.numel() and b.numel()) or a[0].numel() != b[0].numel():
        raise ValueError(f"Need two non-empty samples of one width, got shapes {tuple(a.shape)} and {tuple(b.shape)}.")
    a, b = (s.reshape(len(s), -1).to("cpu" if like is None else like.device, torch.float64) for s in (a, b))
    difference = second_moment(a) - second_moment(b)
    if not difference.isfinite().all():
        raise ValueError("The samples contain NaN or infinity.")
    # The difference of two unit hypotheses fills the ball of radius 2, hence 4 where the paper has 2.
    value = 4 * torch.linalg.eigvalsh(difference).abs().max()
    return value.item() if like is None else value.to(torch.promote_types(like.dtype, torch.float32))


class Discrepancy(Distance):
    """The discrepancy between two samples as the critic embeds them, over the number of features.

    It grows with the square of the embedding, so `softsign` bounds that. A constant feature lets it see means.
    """

    width = 16  # The batch estimate is biased upward unless this is well below the batch size.

    def forward(self, real: Sample, fake: Sample) -> Tensor:
        return _extremes(*self.scores(real, fake)).max()

    def critic_loss(self, real: Sample, fake: Sample, rng: Random) -> Tensor:
        # The critic raises only the end of the spectrum at which generated rows have the larger squares. Given the
        # choice it often takes the other, maps them to 0, where a square is flat, and teaches the generator nothing.
        # It also gains by pushing features to their bounds, from which the first term lets them return.
        of_real, of_fake = self.scores(real, fake)
        return 1e-4 * of_real.square().mean() - _extremes(of_real, of_fake)[0]


def _extremes(of_real: Tensor, of_fake: Tensor) -> Tensor:
    """The largest eigenvalues of ``Σ_fake − Σ_real`` and of its negative, scaled as `Discrepancy` is."""
    a, b = (pad(softsign(scores), (0, 1), value=1.0) for scores in (of_real, of_fake))
    difference = average(second_moment(b) - second_moment(a)).double()
    both = torch.stack([difference, -difference])
    # A high power projects onto the leading eigenvector, and unlike an eigensolver it never stalls a GPU.
    power = both.detach() + (difference.detach().norm() + 1e-30) * torch.eye(a.shape[1], device=a.device)
    for _ in range(3):
        power = _unit_trace(power).matrix_power(32)
    return (4 * (_unit_trace(power) * both).sum((1, 2)) / a.shape[1]).to(a.dtype)


def _unit_trace(matrices: Tensor) -> Tensor:
    return matrices / matrices.diagonal(0, 1, 2).sum(1)[:, None, None]
