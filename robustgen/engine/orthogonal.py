"""Steps of like length in every direction of a weight matrix, as the Muon optimiser takes (Jordan et al., 2024).

AdamW moves mostly along the few directions in which the inputs vary most, and so is slow to learn fine detail.
``torch.optim.Muon`` takes neither stacks of matrices nor a rate that a CUDA graph can change.
"""

import torch
from torch import Tensor

MIN_SIDE = 32  # A narrower matrix has too few directions to gain by it.
TINY = 1e-18  # Its square is still a float32.
SIZE = 0.2  # The root mean square of a step, which is about that of AdamW's.
# Odd polynomials which, in turn, lift every singular value above a tenth of the largest to about 1. More rounds would
# lift the smaller ones too, and with them the noise of the labels.
FIRST, SECOND = (4.08, -6.89, 2.93), (3.2, -4.0, 1.7)


def suits(weight: Tensor) -> bool:
    """Whether `weight` is a large enough matrix, or a stack of them."""
    return weight.ndim in (2, 3) and min(weight.shape[-2:]) >= MIN_SIDE


def evened(slope: Tensor) -> Tensor:
    """`slope` with the same singular vectors, more even singular values, and entries of about `SIZE`."""
    x, tall = slope.reshape(-1, *slope.shape[-2:]), slope.shape[-2] > slope.shape[-1]

    def squared(x: Tensor) -> Tensor:
        return x.mT @ x if tall else x @ x.mT

    def lifted(x: Tensor, gram: Tensor, a: float, b: float, c: float) -> Tensor:
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        return torch.baddbmm(x, *((x, factor) if tall else (factor, x)), beta=a)

    largest = _length(gram := squared(x))  # At least the square of the largest singular value.
    x = lifted(x * largest.rsqrt(), gram.div_(largest), *FIRST)
    x = lifted(x, squared(x), *SECOND)
    return x.mul_(SIZE * x[0].numel() ** 0.5 / _length(x)).view(slope.shape)


def _length(matrices: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + TINY
