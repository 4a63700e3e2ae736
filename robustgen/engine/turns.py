"""One player's move: its optimiser, its averaged weights and, on a GPU, its recorded graph."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robustgen.core.game import Player
from robustgen.core.processes import average, world
from robustgen.core.random import Random
from robustgen.engine.runtime import Runtime

Draw = Callable[[Random, int], Any]


@dataclass(frozen=True)
class Pace:
    """How one player learns, by AdamW.

    Parameters
    ----------
    rate, betas, weight_decay : the optimiser's settings
    batch_size : rows in a batch, over all processes
    every, repeats : the player moves `repeats` times on every `every`-th step
    warmup, cooldown : the shares of the run over which the rate rises from zero, and falls back to it
    average : the share of the steps so far over which weights are averaged; the average is what training leaves
    """

    rate: float = 1e-3
    batch_size: int = 256
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.0
    every: int = 1
    repeats: int = 1
    warmup: float = 0.0
    cooldown: float = 0.0
    average: float = 0.0

    def rate_at(self, done: float) -> float:
        rise = 0.05 + done / self.warmup if self.warmup else 1.0
        return self.rate * min(1.0, rise, (1 - done) / self.cooldown if self.cooldown else 1.0)


class Turn:
    """The state with which one player moves."""

    def __init__(self, player: Player, pace: Pace, draw: Draw, rng: Random, runtime: Runtime, record: bool) -> None:
        self.player, self.pace, self.draw, self.rng, self.runtime = player, pace, draw, rng, runtime
        self.weights: list[Tensor] = [weight for weight in player.module.parameters() if weight.requires_grad]
        self.averaged = copy.deepcopy(player.module).eval().requires_grad_(False) if pace.average else player.module
        self.pairs = [
            [value for value in module.state_dict().values() if value.is_floating_point()]
            for module in (self.averaged, player.module)
        ]
        self.moments = [[torch.zeros_like(weight) for weight in self.weights] for _ in range(2)]
        self.count, self.rate, self.loss = torch.zeros(3, device=runtime.device)
        self.record, self.moves = record, 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, done: float) -> None:
        self.rate.fill_(self.pace.rate_at(done))
        for _ in range(self.pace.repeats):
            if self.record and self.moves == 3:  # The first moves let the libraries allocate and pick kernels.
                self.graph = torch.cuda.CUDAGraph()
                self.graph.register_generator_state(self.rng.generator)
                with torch.cuda.graph(self.graph):
                    self._move()
            (self._move if self.graph is None else self.graph.replay)()
            self.moves += 1

    def _move(self) -> None:
        batch = self.draw(self.rng, math.ceil(self.pace.batch_size / world()[1]))
        with self.runtime.autocast():
            loss = self.player.loss(batch, self.rng)
        slopes = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        if world()[1] > 1:
            flat = average(torch.cat([slope.flatten() for slope in slopes]))
            slopes = tuple(
                part.view_as(w) for part, w in zip(flat.split([s.numel() for s in slopes]), slopes, strict=True)
            )
        with torch.no_grad():
            self.loss.copy_(loss)
            self._descend(slopes)
            if self.player.constrain is not None:
                self.player.constrain()
            if self.pace.average:
                share = (self.count * self.pace.average).clamp_min(1).reciprocal()
                for mean, value in zip(*self.pairs, strict=True):
                    mean.lerp_(value, share)

    def _descend(self, slopes: tuple[Tensor, ...]) -> None:
        # This is the kernel behind torch.optim.AdamW(fused=True), whose first use spends a second importing the
        # compiler: longer than a small fit. The kernel pairs values by memory order, so layouts must match.
        aligned = [
            slope if slope.stride() == weight.stride() else torch.empty_like(weight).copy_(slope)
            for slope, weight in zip(slopes, self.weights, strict=True)
        ]
        self.count += 1
        torch._fused_adamw_(
            self.weights,
            aligned,
            self.moments[0],
            self.moments[1],
            [],
            [self.count] * len(aligned),
            lr=self.rate,
            beta1=self.pace.betas[0],
            beta2=self.pace.betas[1],
            weight_decay=self.pace.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> list[Tensor]:
        """The tensors that a checkpoint must hold, besides the game's."""
        return [self.count, self.loss, *self.moments[0], *self.moments[1], *self.pairs[0]]
