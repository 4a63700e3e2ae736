"""Generators and critics for tables and images."""

import math
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from robustgen.core.processes import batch_mean, world
from robustgen.core.stored import storable
from robustgen.networks.dense import DenseCritic, beside, mlp

# The `width` of a `ConvGenerator` and the `layers` of a `ConvCritic`. The paper's are Table 6 of Adlam et al. (2019).
NETWORKS = {
    "auto": (16, ((16, 2), (32, 2), (64, 2))),
    "paper": (64, ((64, 1), (64, 2), (128, 1), (128, 2), (512, 1))),
    "paper-deep": (64, ((64, 1), (64, 2), (128, 1), (128, 2), (256, 1), (256, 2), (512, 1))),
}


class WholeBatchNorm(nn.BatchNorm2d):
    """Batch normalisation over the batches of all processes, which `nn.SyncBatchNorm` offers on GPUs only."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or world()[1] == 1:
            return super().forward(x)
        mean = batch_mean(x.float().mean((2, 3)))
        centred = x - mean[:, None, None]
        variance = batch_mean(centred.square().mean((2, 3)))
        count = world()[1] * x[:, 0].numel()
        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt()
        return (centred * scale[:, None, None] + self.bias[:, None, None]).to(x.dtype)


class Generator(nn.Module):
    """Maps noise ``(n, noise_size)``, and label distributions if it has classes, to rows inside a box."""

    low: Tensor
    high: Tensor

    def __init__(self, shape: tuple[int, ...], noise_size: int) -> None:
        super().__init__()
        self.shape, self.noise_size = tuple(shape), noise_size
        self.register_buffer("low", -torch.ones(shape))
        self.register_buffer("high", torch.ones(shape))

    def within(self, low: Tensor, high: Tensor) -> Self:
        """Move the corners of the box from -1 and 1; each is broadcast to the shape of a row."""
        self.low.copy_(low)
        self.high.copy_(high)
        return self

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        free = self.unbounded(beside(noise, labels)).to(self.low.dtype)
        return torch.addcmul((self.low + self.high) / 2, free.tanh(), (self.high - self.low) / 2)

    def unbounded(self, noise: Tensor) -> Tensor:
        raise NotImplementedError


@storable("dense-generator", "shape n_classes noise_size")
class DenseGenerator(Generator):
    """A fully connected generator of rows of the given `shape`."""

    def __init__(self, shape: tuple[int, ...], n_classes: int = 0, noise_size: int = 32) -> None:
        super().__init__(shape, noise_size)
        self.layers = mlp(noise_size + n_classes, 128, 128, math.prod(shape), activation=nn.LeakyReLU)

    def unbounded(self, noise: Tensor) -> Tensor:
        return self.layers(noise).unflatten(1, self.shape)


@storable("mixed-generator", "gates sizes n_classes n_latent")
class MixedGenerator(Generator):
    """A generator of rows that are some values followed by one-hot choices.

    Each choice is drawn from a softmax, whose gradient it is given (the straight-through estimator).

    Parameters
    ----------
    gates : for each value, the slot without which it is 0, counted over all choices; or -1 if there is none
    sizes : the number of slots in each choice
    n_classes, n_latent : int
        The noise has `n_latent` numbers for the network, and one more to draw each choice.
    """

    members: Tensor
    gate_slots: Tensor

    def __init__(self, gates: tuple[int, ...], sizes: tuple[int, ...], n_classes: int = 0, n_latent: int = 32) -> None:
        super().__init__((len(gates) + sum(sizes),), n_latent + len(sizes))
        self.n_latent, self.n_values = n_latent, len(gates)
        self.layers = mlp(n_latent + n_classes, 128, 128, *self.shape, activation=nn.LeakyReLU)
        members = torch.eye(len(sizes)).repeat_interleave(torch.tensor(sizes), 1)
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("gate_slots", torch.tensor(gates, dtype=torch.long) % (sum(sizes) + 1), persistent=False)

    def around(self, mean: Tensor) -> Self:
        """Start with each slot as frequent as it is in the `mean` row."""
        *_, bias = self.layers.parameters()
        bias.data[self.n_values :] = mean[self.n_values :].clamp_min(1e-6).log()
        return self

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        free = self.layers(beside(noise[:, : self.n_latent], labels)).float()
        with torch.autocast(noise.device.type, enabled=False):
            odds = free[:, self.n_values :].clamp(-30, 30).exp()
            chances = odds / (odds @ self.members.T @ self.members)
            slots = chances + (self._choose(chances.detach(), noise[:, self.n_latent :]) - chances).detach()
        low, high = self.low[: self.n_values], self.high[: self.n_values]
        values = low.lerp(high, (2 * free[:, : self.n_values]).sigmoid())
        return torch.cat([values * pad(slots, (0, 1), value=1.0).index_select(1, self.gate_slots), slots], 1)

    def _choose(self, chances: Tensor, noise: Tensor) -> Tensor:
        # Each choice adds 1 to the running sum, so a point in (c, c + 1) falls on a slot of choice c.
        points = torch.special.ndtr(noise).clamp(1e-4, 1 - 1e-4) + torch.arange(noise.shape[1], device=noise.device)
        ends = self.members.sum(1).cumsum(0).long()
        chosen = torch.searchsorted(chances.cumsum(1), points).clamp(pad(ends[:-1], (1, 0)), ends - 1)
        return torch.zeros_like(chances).scatter_(1, chosen, 1.0)


@storable("wave-critic", "shape n_classes n_outputs")
class WaveCritic(DenseCritic):
    """A dense critic that also sees sines of random projections, as a plain one learns fine structure slowly."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, shape: tuple[int, ...], n_classes: int = 0, n_outputs: int = 1) -> None:
        width, n_waves = math.prod(shape), 32
        super().__init__((width + n_waves,), n_classes, n_outputs)
        self.register_buffer("frequencies", 3 * torch.randn(width, n_waves) / math.sqrt(width))
        self.register_buffer("phases", 2 * math.pi * torch.rand(n_waves))

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            waves = torch.addmm(self.phases, x.flatten(1), self.frequencies).sin()
        return super().forward(beside(x, waves), labels)


@storable("conv-generator", "shape n_classes noise_size width")
class ConvGenerator(Generator):
    """A dense layer, three doubling deconvolutions and a convolution, for images ``(channels, height, width)``."""

    def __init__(self, shape: tuple[int, ...], n_classes: int = 0, noise_size: int = 128, width: int = 16) -> None:
        super().__init__(shape, noise_size)
        self.sizes = [(math.ceil(shape[1] / shrink), math.ceil(shape[2] / shrink)) for shrink in (8, 4, 2, 1)]
        self.dense = nn.Linear(noise_size + n_classes, 8 * width * math.prod(self.sizes[0]))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(n_in, n_out, 4, 2, 1, bias=False), WholeBatchNorm(n_out), nn.ReLU())
            for n_in, n_out in pairwise([8 * width, 4 * width, 2 * width, width])
        )
        self.last = nn.Conv2d(width, shape[0], 3, padding=1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.no_grad():  # One label among many noise coordinates would go unheard for a long time.
            self.dense.weight[:, noise_size:] *= math.sqrt(noise_size)

    def unbounded(self, noise: Tensor) -> Tensor:
        x = self.dense(noise).view(len(noise), *self.sizes[0], -1).permute(0, 3, 1, 2)
        for block, (height, width) in zip(self.blocks, self.sizes[1:], strict=True):
            x = block(x)[..., :height, :width]
        return self.last(x)


@storable("conv-critic", "shape n_classes n_outputs layers batch_norm")
class ConvCritic(nn.Module):
    """Scores images ``(channels, height, width)``, with their labels if `n_classes` is not zero.

    `layers` gives each convolution's channels and stride. A gradient penalty needs ``batch_norm=False``.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        n_classes: int = 0,
        n_outputs: int = 1,
        layers: tuple[tuple[int, int], ...] = NETWORKS["auto"][1],
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        channels, height, width = shape
        self.layers = nn.Sequential()
        for n_out, stride in layers:
            stride = min(stride, height, width)
            self.layers.append(nn.Conv2d(channels, n_out, 2 + stride, stride, 1, bias=not batch_norm))
            self.layers.extend([WholeBatchNorm(n_out), nn.ReLU()] if batch_norm else [nn.LeakyReLU(0.2)])
            channels, height, width = n_out, height // stride, width // stride
        self.gains = nn.Linear(n_classes, channels * height * width, bias=False) if n_classes else None
        self.dense = nn.Linear(channels * height * width, n_outputs)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        features = self.layers(x).permute(0, 2, 3, 1).flatten(1)
        if self.gains is not None:  # With one output, this is the projection critic of Miyato and Koyama (2018).
            features = features * (1 + 4 * self.gains(labels))
        return self.dense(features)
