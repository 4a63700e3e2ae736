"""The conditional generator of flat rows, which starts as a rough copy of each class."""

from typing import Self

import torch
from torch import Tensor, nn

from robustgen.core.stored import storable
from robustgen.networks.dense import mlp

ROWS_A_PART = 7
MIN_PART = 5  # A mean of fewer rows would give too much of them away in a model file.
CLUSTERING = 5  # Steps of k-means.
AXES = 64  # The noise follows this many directions at most.
HIDDEN = 128


@storable("mixture-generator", "width n_classes n_parts")
class MixtureGenerator(nn.Module):
    """Draws a cluster of the label's class, adds Gaussian noise, and corrects the result with a network.

    A GAN from random weights takes thousands of steps to find the classes, and then drops their small modes. This one
    starts on all of them, and its correction starts at zero.
    """

    means: Tensor
    shares: Tensor
    sizes: Tensor
    axes: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, width: int, n_classes: int, n_parts: int) -> None:
        super().__init__()
        self.noise_size = 1 + min(width, AXES)
        self.layers = mlp(2 * width + n_classes, HIDDEN, HIDDEN, width)
        for weight in self.layers[-1].parameters():
            nn.init.zeros_(weight)
        shapes = {"means": (n_parts, width), "shares": (n_classes, n_parts), "sizes": (n_parts, width)}
        for name, shape in (shapes | {"axes": (self.noise_size - 1, width), "low": (width,), "high": (width,)}).items():
            self.register_buffer(name, torch.zeros(shape))

    @classmethod
    def of(cls, x: Tensor, classes: Tensor, n_classes: int) -> Self:
        """Start from the rows `x` and their class numbers. A class without rows starts from all clusters."""
        parts = [(k, part) for k in classes.unique().tolist() for part in _clusters(x[classes == k])]
        made, scatter = cls(x.shape[1], n_classes, len(parts)), torch.cat([part - part.mean(0) for _, part in parts])
        pooled = scatter.square().mean(0) + 1e-8
        for number, (k, part) in enumerate(parts):
            made.means[number], made.shares[k, number] = part.mean(0), len(part)
            made.sizes[number] = ((part.var(0, correction=0) * len(part) + pooled) / len(part) / pooled).sqrt()
        _, lengths, axes = torch.linalg.svd(scatter, full_matrices=False)
        made.axes[: len(axes)] = (lengths[:, None] * axes / len(x) ** 0.5)[: len(made.axes)]
        made.shares = nn.functional.normalize(made.shares + 1e-6, 1)
        made.low, made.high = x.aminmax(dim=0)
        return made

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(noise.device.type, enabled=False):
            cumulative = (labels @ self.shares).cumsum(1)
            part = (cumulative[:, :-1] < torch.special.ndtr(noise[:, :1]) * cumulative[:, -1:]).sum(1)
            mean, offset = self.means[part], noise[:, 1:] @ self.axes * self.sizes[part]
        return (mean + offset + self.layers(torch.cat([mean, offset, labels], 1))).clamp(self.low, self.high)


def _clusters(x: Tensor) -> list[Tensor]:
    """The rows of each cluster. Those of a cluster that is too small join the nearest other."""
    means = x[: max(1, len(x) // ROWS_A_PART)]
    for _ in range(CLUSTERING):
        members = nn.functional.one_hot(torch.cdist(x, means).argmin(1), len(means)).to(x.dtype)
        members = members[:, members.sum(0) >= min(MIN_PART, int(members.sum(0).max()))]
        means = members.T @ x / members.sum(0)[:, None]
    nearest = torch.cdist(x, means).argmin(1)
    return [x[nearest == number] for number in nearest.unique()]
