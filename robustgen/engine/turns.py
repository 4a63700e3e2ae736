"""One player's move: its optimiser, its averaged weights and, on a GPU, its recorded graph."""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from robustgen.core.game import Player
from robustgen.core.processes import average, world
from robustgen.core.random import Random
from robustgen.engine.orthogonal import evened, suits
from robustgen.engine.runtime import Runtime

Draw = Callable[[Random, int], Any]

WARM_MOVES = 3  # Before a move is recorded, these let the libraries allocate and pick their kernels.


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
    opposed : the player faces the others on every `opposed`-th move; a recorded graph does on all
    orthogonal : if not 0, large matrices take `evened` steps instead, at this factor on the rate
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
    opposed: int = 1
    orthogonal: float = 0.0

    def rate_at(self, done: float) -> float:
        rise = 0.05 + done / self.warmup if self.warmup else 1.0
        return self.rate * min(1.0, rise, (1 - done) / self.cooldown if self.cooldown else 1.0)


class Turn:
    """The state with which one player moves."""

    def __init__(self, player: Player, pace: Pace, draw: Draw, rng: Random, runtime: Runtime, record: bool) -> None:
        self.player, self.pace, self.draw, self.rng, self.runtime = player, pace, draw, rng, runtime
        self.processes = world()[1]
        self.weights: list[Tensor] = [weight for weight in player.module.parameters() if weight.requires_grad]
        self.averaged = copy.deepcopy(player.module).eval().requires_grad_(False) if pace.average else player.module
        self.pairs = [
            [value for value in module.state_dict().values() if value.is_floating_point()]
            for module in (self.averaged, player.module)
        ]
        self.moments = [[torch.zeros_like(weight) for weight in self.weights] for _ in range(2)]
        # A graph replays fixed addresses, so every number that changes between moves lives in a tensor.
        self.rate, self.share, self.loss, *self.counts = (
            torch.zeros((), dtype=torch.float32, device=runtime.device) for _ in range(3 + len(self.weights))
        )
        self.evened = [bool(pace.orthogonal) and suits(weight) for weight in self.weights]
        self.moves, self.opposed = 0, 1 if record else pace.opposed
        self.eager_moves = WARM_MOVES if record else math.inf
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, done: float) -> None:
        self.rate.fill_(self.pace.rate_at(done))
        for _ in range(self.pace.repeats):
            self.moves += 1
            if self.pace.average:
                self.share.fill_(1 / max(1, self.moves * self.pace.average))
            if self.eager_moves == 0:
                self.graph = self._capture()
            self.eager_moves -= 1
            (self._move if self.graph is None else self.graph.replay)()

    def slopes(self, reduced_precision: bool = True) -> tuple[Tensor, list[Tensor]]:
        """This process's loss on a new batch, and the gradient over all processes."""
        batch = self.draw(self.rng, math.ceil(self.pace.batch_size / self.processes))
        with self.runtime.autocast(reduced_precision):
            rests = self.player.unopposed if self.moves % self.opposed else None
            loss = (rests or self.player.loss)(batch, self.rng)
        slopes = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        if self.processes > 1:
            flat = average(torch.cat([slope.flatten() for slope in slopes]))
            slopes = tuple(
                part.view_as(w) for part, w in zip(flat.split([s.numel() for s in slopes]), slopes, strict=True)
            )
        # The fused optimiser pairs values by their order in memory, so the layouts must match.
        return loss.detach(), [
            slope if slope.stride() == weight.stride() else torch.empty_like(weight).copy_(slope)
            for slope, weight in zip(slopes, self.weights, strict=True)
        ]

    def state(self) -> list[Tensor]:
        """The tensors that a checkpoint must hold, besides the game's."""
        return [self.loss, *self.counts, *self.moments[0], *self.moments[1], *self.pairs[0]]

    def _move(self) -> None:
        loss, slopes = self.slopes()
        with torch.no_grad():
            self.loss.copy_(loss)
            self._descend(slopes)
            if self.player.constrain is not None:
                self.player.constrain()
            if self.pace.average:
                for mean, value in zip(*self.pairs, strict=True):
                    mean.lerp_(value, self.share)

    def _descend(self, slopes: list[Tensor]) -> None:
        pace, lists = self.pace, (self.weights, slopes, *self.moments, self.counts)
        weights, plain, means, squares, counts = (
            [value for value, even in zip(values, self.evened, strict=True) if not even] for values in lists
        )
        # The function, because making a torch.optim.AdamW imports the compiler, which takes as long as a small fit.
        adamw(
            weights,
            plain,
            means,
            squares,
            [],
            counts,
            fused=True,
            lr=self.rate,
            beta1=pace.betas[0],
            beta2=pace.betas[1],
            weight_decay=pace.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        for weight, slope, mean in compress(zip(self.weights, slopes, self.moments[0], strict=True), self.evened):
            ahead = slope.lerp_(mean.lerp_(slope, 1 - pace.betas[0]), pace.betas[0])
            step = evened(ahead.bfloat16() if self.runtime.bfloat16 else ahead).to(weight.dtype)
            weight.mul_(1 - pace.weight_decay * self.rate).addcmul_(step, self.rate, value=-pace.orthogonal)

    def _capture(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.14":  # From then on, a capture finds the generators by itself.
            graph.register_generator_state(self.rng.generator)
        with torch.cuda.graph(graph, stream=_capture_stream(self.runtime.device)):
            self._move()
        return graph


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """torch's own is made once, on whichever GPU captures first. Each stream keeps a workspace, hence the cache."""
    return torch.cuda.Stream(device)
