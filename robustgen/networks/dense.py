"""Fully connected building blocks, and the critic made of them."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from robustgen.core.stored import storable


def mlp(*widths: int, activation: type[nn.Module] = nn.SiLU) -> nn.Sequential:
    """Linear layers of the given widths, input first, with `activation` between them."""
    layers = [layer for n_in, n_out in pairwise(widths) for layer in (nn.Linear(n_in, n_out), activation())]
    return nn.Sequential(*layers[:-1])


def beside(x: Tensor, labels: Tensor | None) -> Tensor:
    """Flat rows with their label distributions appended."""
    return x.flatten(1) if labels is None else torch.cat([x.flatten(1), labels], 1)


@storable("dense-critic", "shape n_classes n_outputs hidden")
class DenseCritic(nn.Module):
    """Scores rows of the given `shape`, with their labels if `n_classes` is not zero."""

    def __init__(
        self, shape: tuple[int, ...], n_classes: int = 0, n_outputs: int = 1, hidden: tuple[int, ...] = (128, 128)
    ) -> None:
        super().__init__()
        self.layers = mlp(math.prod(shape) + n_classes, *hidden, n_outputs, activation=nn.LeakyReLU)

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.layers(beside(x, labels))
