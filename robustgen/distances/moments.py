"""The discrepancy of Adlam et al. (2019), for linear hypotheses under the squared loss."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustgen.core.game import Sample
from robustgen.core.processes import average
from robustgen.distances.base import Distance


def second_moment(rows: Tensor) -> Tensor:
    """``XᵀX / n``, uncentred, in the precision of `rows`."""
    with torch.autocast(rows.device.type, enabled=False):
        return rows.T @ rows / len(rows)


def _from_moments(difference: Tensor) -> Tensor:
    # The difference of two unit hypotheses fills the ball of radius 2, hence 4 where the paper has 2.
    return 4 * torch.linalg.eigvalsh(difference.double()).abs().max().to(difference.dtype)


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
    value = _from_moments(difference)
    return value.item() if like is None else value.to(torch.promote_types(like.dtype, torch.float32))


class Discrepancy(Distance):
    """The discrepancy between two samples as the critic embeds them.

    It grows with the square of the embedding, so `tanh` bounds that. A constant feature lets it see means.
    """

    width = 16  # The batch estimate is biased upward unless this is well below the batch size.

    def forward(self, real: Sample, fake: Sample) -> Tensor:
        a, b = (torch.nn.functional.pad(s.tanh(), (0, 1), value=1.0) for s in self.scores(real, fake))
        return _from_moments(average(second_moment(a) - second_moment(b))) / a.shape[1]
