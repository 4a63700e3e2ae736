"""Upgrades for the classifier's players and its geometry."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from robustgen.core.random import Random
from robustgen.core.stored import storable
from robustgen.networks.movers import Losses, Mover

NOISE_SIZE = 4


@storable("mover", "shape n_classes flips bounded")
class BlindMover(Mover):
    """The transport generator of format 1, which never saw C's gradient. It lets those models `sample` as they did."""

    reach: Tensor

    def __init__(self, shape: tuple[int, ...], n_classes: int, flips: bool, bounded: bool) -> None:
        nn.Module.__init__(self)
        width = 32 if len(shape) == 1 else 8
        self.register_buffer("reach", torch.ones(shape))
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.context = nn.Linear(n_classes + NOISE_SIZE, width)
        self.flip = nn.Linear(width, n_classes + 1) if flips else None
        self.length = None if bounded else nn.Linear(width, 1)
        if len(shape) == 1:
            self.inward, self.outward = nn.Linear(shape[0], width), nn.Linear(width, shape[0])
        else:
            self.inward = nn.Conv2d(shape[0], width, 3, 2, 1)
            self.outward = nn.Sequential(nn.Conv2d(width, 4 * shape[0], 3, padding=1), nn.PixelShuffle(2))

    def effort(self) -> float:
        return 1.0

    def forward(
        self, x: Tensor, labels: Tensor, losses: Losses, radius: float, label_cost: float, rng: Random
    ) -> tuple[Tensor, Tensor]:
        context = self.context(torch.cat([labels, rng.normal(len(x), NOISE_SIZE)], 1))
        hidden = self.inward(x).add(context.view(len(x), -1, *[1] * (x.ndim - 2)), alpha=4).relu()
        push = self.outward(hidden)
        if self.length is not None:
            move = nn.functional.normalize(push) * self.length(hidden).clamp(-8, 8).exp()
        else:
            move = nn.functional.hardtanh(push if x.ndim == 2 else push[..., : x.shape[2], : x.shape[3]]) * self.reach
        moved = torch.addcmul(x, move, (6 * self.gain).sigmoid())
        if self.flip is None:
            return moved, labels
        scores = self.flip(hidden if x.ndim == 2 else hidden.mean((2, 3)))
        return moved, labels.lerp(scores[:, 1:].softmax(1), (scores[:, :1] - math.log(20)).sigmoid())


def _ball(fields: dict[str, Any]) -> None:
    fields["tolerances"] = None


UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {"ball": _ball}
