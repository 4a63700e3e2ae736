"""The principal axes of some rows."""

import torch
from torch import Tensor


def whitening(x: Tensor, least: float) -> tuple[Tensor, Tensor]:
    """The axes of the centred rows `x` as columns, scaled to give variance 1, and the variance that each had.

    The leading axis comes last. Those with `least` of the whole variance or less are left out.
    """
    variances, axes = torch.linalg.eigh(x.T @ x / len(x))
    kept = variances > least * variances.sum() + 1e-12
    return axes[:, kept] * variances[kept].rsqrt(), variances[kept]
