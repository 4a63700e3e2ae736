"""The ground metric, and the lengths in it from which the radius and the mixup follow."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from robustgen.core.model import Mapped, Rows, chunks
from robustgen.core.stored import storable
from robustgen.data.filling import guesses
from robustgen.networks.classifiers import two_valued

MIN_FOR_MEAN = 10  # A mean of fewer rows would give too much of them away in a model file.
PUSH, FARTHEST = 0.03, 3.0  # The automatic radius is this share of the distance between neighbours, up to a limit.
GAP = 1.25  # A row this many times as far out as the one before it is no longer part of a tail.


@storable("geometry", "scales near apart means fence", optional="kept")
@dataclass(eq=False)
class Geometry:
    """Lengths in the space of the ball.

    Attributes
    ----------
    kept : a mask of the encoded features that are part of that space; None for all
    scales : what each of those is multiplied by; None for images
    near, apart : the mean distance from a row to its nearest neighbour, and to any other row
    means, fence : a row farther than `fence` from every one of `means` belongs to no class
    """

    scales: Tensor | None
    near: float
    apart: float
    means: Tensor
    fence: float
    kept: np.ndarray | None = None

    @classmethod
    def of(cls, sample: Tensor, given: np.ndarray, emphasis: np.ndarray | None) -> Self:
        """Measure a random `sample` of the encoded rows, stretching each feature by its `emphasis`."""
        scales = None
        if emphasis is not None:
            spread = sample.std(0, correction=0)
            scales = torch.from_numpy(emphasis / (emphasis.mean() or 1)).float().clamp_min(0.03)
            scales = scales * (1 + two_valued(sample))
            scales = (
                scales * ((spread > 0).sum().clamp_min(1) / (scales * spread).square().sum().clamp_min(1e-6)).sqrt()
            )
            sample = sample * scales
        flat = sample.flatten(1)
        distances = torch.cdist(flat[:256], flat)
        apart = float(distances.mean()) or 1.0
        near = float(distances.masked_fill(distances < 1e-2 * apart, torch.inf).amin(1).clamp_max(apart).mean())
        classes = np.flatnonzero(np.bincount(given + 1)[1:] >= MIN_FOR_MEAN)
        means = torch.stack([flat.mean(0), *(flat[torch.from_numpy(given == k)].mean(0) for k in classes)])
        return cls(scales, near, apart, means, _fence(torch.cdist(flat, means).amin(1).numpy(), apart))

    @property
    def push(self) -> float:
        """The automatic radius."""
        return PUSH * min(self.near, FARTHEST)

    def stretch(self, rows: Rows) -> Rows:
        """Encoded `rows` in the space of the ball."""
        rows = rows if self.kept is None else narrowed(rows, self.kept)
        if (scales := self.scales) is None:
            return rows
        return rows * scales if isinstance(rows, Tensor) else Mapped(rows, scales.mul)

    def restored(self, x: Tensor, rest: Tensor) -> Tensor:
        """The inverse of `stretch`, for as many leading features as `rest` has. That supplies those not `kept`."""
        x = x if self.scales is None else x / self.scales
        if self.kept is None:
            return x[:, : rest.shape[1]]
        kept = torch.from_numpy(self.kept[: rest.shape[1]])
        return rest.masked_scatter(kept, x[:, : int(kept.sum())])

    def guesses(self, x: Tensor, spread: np.ndarray) -> tuple[Tensor, Tensor]:
        """Which of the stretched rows `x` have filled cells, and likely values of those: ``(guesses, rows, width)``.

        `spread` holds the standard deviations of the leading features, before they were stretched.
        """
        rows, width = np.flatnonzero(spread.any(1)), spread.shape[1]
        others = (x.shape[1] if self.kept is None else len(self.kept)) - width
        offsets = pad(torch.from_numpy(guesses(width)[:, None] * spread[rows]), (0, others))
        return (index := torch.from_numpy(rows)), x[index] + self.stretch(offsets)[:]

    def unfamiliar(self, rows: Rows) -> np.ndarray:
        """Which of the stretched `rows` are unlike every class."""
        return torch.cat([torch.cdist(x.flatten(1), self.means).amin(1) > self.fence for x in chunks(rows)]).numpy()


def narrowed(rows: Rows, kept: np.ndarray) -> Rows:
    """The features of `rows` in a mask. A tensor stays one."""
    positions = torch.from_numpy(np.flatnonzero(kept))
    chosen = partial(torch.index_select, dim=-1, index=positions)
    return chosen(rows) if isinstance(rows, Tensor) else Mapped(rows, chosen, len(positions))


def _fence(distances: np.ndarray, least: float) -> float:
    """Far beyond most of the `distances`, and further on along any tail of them until it has a gap."""
    typical, upper = np.quantile(distances, [0.5, 0.8])
    ordered = np.sort(distances)
    fences = np.maximum(GAP * ordered, max(2.5 * typical, typical + 6 * (upper - typical), least))
    return float(fences[np.argmax(np.r_[ordered[1:], np.inf] > fences)])
