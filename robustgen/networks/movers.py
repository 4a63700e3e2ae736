"""The transport generator, which proposes a move for each real row."""

import math

import torch
from torch import Tensor, nn

from robustgen.core.random import Random
from robustgen.core.stored import storable

N_MASKS = 512  # Drawing a fresh mask for every row would take a quarter of a step.


@storable("mover", "shape n_classes flips bounded")
class Mover(nn.Module):
    """``x' = x + gain · (mask · (donor − x) + push)``, with a learned gain, and a push that a small network makes
    from the row, its label and noise. If `flips`, labels move too.

    The first term moves along the data: a few features, drawn at random, take another row's values. The push is
    bounded feature by feature, or the whole budget would go to carrying a few rows into another class. Against a
    linear classifier that is the true worst case, so without `bounded` G also sets each row's length.
    """

    reach: Tensor

    def __init__(self, shape: tuple[int, ...], n_classes: int, flips: bool = False, bounded: bool = True) -> None:
        super().__init__()
        self.noise_size, width = 4, 32 if len(shape) == 1 else 8
        self.masks: Tensor | None = None
        self.register_buffer("reach", torch.ones(shape))
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.context = nn.Linear(n_classes + self.noise_size, width)
        self.flip = nn.Linear(width, n_classes + 1) if flips else None
        self.length = None if bounded else nn.Linear(width, 1)
        self.inward: nn.Module
        self.outward: nn.Module
        if len(shape) == 1:
            self.inward, self.outward = nn.Linear(shape[0], width), nn.Linear(width, shape[0])
        else:  # At half the resolution, which costs little beside the classifier.
            self.inward = nn.Conv2d(shape[0], width, 3, 2, 1)
            self.outward = nn.Sequential(nn.Conv2d(width, 4 * shape[0], 3, padding=1), nn.PixelShuffle(2))

    def aim(self, swap: float, reach: Tensor) -> None:
        """Set the chance that a feature is swapped, and the largest push of each feature."""
        self.reach.copy_(reach)
        draws = Random(0).uniform(N_MASKS, *reach.shape) if swap else None
        self.masks = None if draws is None else (draws < swap).to(self.reach)

    def forward(self, x: Tensor, labels: Tensor, rng: Random) -> tuple[Tensor, Tensor]:
        n = len(x)
        context = self.context(torch.cat([labels, rng.normal(n, self.noise_size)], 1))
        hidden = self.inward(x).add(context.view(n, -1, *[1] * (x.ndim - 2)), alpha=4).relu_()
        push = self.outward(hidden).to(x.dtype)
        if self.length is not None:
            move = nn.functional.normalize(push) * self.length(hidden).to(x.dtype).clamp(-8, 8).exp()
        else:
            move = nn.functional.hardtanh(push if x.ndim == 2 else push[..., : x.shape[2], : x.shape[3]]) * self.reach
        if self.masks is not None:
            donors = x.index_select(0, (torch.arange(n, device=x.device) ^ 1).clamp_max(n - 1))
            move = torch.addcmul(move, donors - x, self.masks.index_select(0, rng.integers(N_MASKS, n)))
        moved = torch.addcmul(x, move, (6 * self.gain).sigmoid())
        if self.flip is None:
            return moved, labels
        scores = self.flip(hidden if x.ndim == 2 else hidden.mean((2, 3))).to(labels.dtype)
        return moved, labels.lerp(scores[:, 1:].softmax(1), (scores[:, :1] - math.log(20)).sigmoid())
