"""Lipschitz constants of networks, and a classifier built to have a small one."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from robustgen.core.stored import storable
from robustgen.networks.layers import Layer, MaxMin


def class_vectors(chain: list[Layer]) -> Tensor | None:
    """The last layer's weights, one row a class; a single logit is the second of two classes."""
    matrix = chain[-1].matrix if chain else None
    return nn.functional.pad(matrix, (0, 0, 1, 0)) if matrix is not None and len(matrix) == 1 else matrix


def margin_slopes(chains: list[list[Layer]], n_classes: int) -> Tensor:
    """Bounds on the Lipschitz constant of each ``logit[j] − logit[k]``, for the mean of the members' `chains`.

    The largest entry also bounds the Lipschitz constant of the cross-entropy. Both are exact for a linear model.
    """
    total = torch.zeros(n_classes, n_classes, dtype=torch.float64)
    for chain in chains:
        gains, vectors = [layer.gain for layer in chain], class_vectors(chain)
        if vectors is None:
            total += math.sqrt(2) * math.prod(gains)
        else:
            total += math.prod(gains[:-1]) * torch.cdist(vectors, vectors, 2, "donot_use_mm_for_euclid_dist").cpu()
    return total.fill_diagonal_(0) / len(chains)


class _Orthogonal(nn.Module):
    """A dense layer whose singular values all equal `gain`. It keeps no state, so its weights can be averaged."""

    def __init__(self, n_in: int, n_out: int, gain: float) -> None:
        super().__init__()
        self.gain, self.wide = gain, n_in > n_out
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(max(n_in, n_out), min(n_in, n_out))))
        self.bias = nn.Parameter(torch.zeros(n_out))

    def forward(self, x: Tensor) -> Tensor:
        factors = torch.linalg.qr(self.weight)
        basis = factors.Q * (self.gain * factors.R.diagonal().sign())  # The signs make the basis continuous.
        return nn.functional.linear(x, basis.T if self.wide else basis, self.bias)


@storable("lipschitz-classifier", "input_shape n_classes lipschitz hidden")
class LipschitzClassifier(nn.Module):
    """A dense network with ``‖f(x) − f(x')‖₂ ≤ lipschitz · ‖x − x'‖₂``, for certificates that are not vacuous.

    Pass the class, or an instance, as ``RobustClassifier(classifier=...)``.

    Parameters
    ----------
    input_shape : tuple of int
    n_classes : int
    lipschitz : float, default=4
        Smaller values force wider margins, at some cost in accuracy.
    hidden : tuple of int, default=(64, 64)
        Even layer widths.

    Examples
    --------
    >>> network = LipschitzClassifier((5,), 3, lipschitz=2.0)
    >>> x = torch.eye(5)
    >>> bool((network(x) - network(-x)).norm(dim=1).max() <= 2.0 * 2)
    True
    """

    def __init__(
        self, input_shape: tuple[int, ...], n_classes: int, lipschitz: float = 4.0, hidden: tuple[int, ...] = (64, 64)
    ) -> None:
        super().__init__()
        if not 0 < lipschitz < math.inf or any(width % 2 for width in hidden):
            raise ValueError(f"Expected a positive lipschitz and even hidden widths, got {lipschitz} and {hidden}.")
        widths = (math.prod(input_shape), *hidden)
        body = [layer for n_in, n_out in pairwise(widths) for layer in (_Orthogonal(n_in, n_out, 1.0), MaxMin())]
        self.layers = nn.Sequential(nn.Flatten(), *body, _Orthogonal(widths[-1], n_classes, lipschitz))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
