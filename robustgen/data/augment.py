"""Random changes to a batch of images, and the test of which of them leave the classes alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, affine_grid, conv2d, grid_sample, normalize, one_hot

from robustgen.core.model import Rows
from robustgen.core.random import Random

TRIED_ROWS = 2000
TRIED_CLASSES = 100  # The commonest; the others would have too few of those rows to show anything.
SIDE, FILTERS, AXES, FOLDS = 32, 32, 24, 4  # Of the quick model.
HANDED = 5.0  # Standard errors. Chance alone gives a class this much about once in 10,000.
SIGNIFICANT = 3.0  # In standard errors of a correlation.
BLURRED = 0.25  # The share of a difference between classes that harmless warps may hide from so weak a model.


def augment(images: Tensor, rng: Random, strength: float = 1.0, share: float = 1.0, mirror: bool = False) -> Tensor:
    """Turn, stretch, shear and shift each of `images`, shaped ``(n, channels, height, width)``, on its own.

    With `mirror`, half of them are also mirrored. Only `share` of the images are warped: the rest are shifted by
    whole pixels, which keeps them as sharp as unseen ones will be.
    """
    n = len(images)
    draws = 2 * rng.uniform(n, 8) - 1
    turn, shear, zoom, aspect = (draws[:, :4] * strength * (draws[:, 7:] < 2 * share - 1)).unbind(1)
    across, down = (
        (draws[:, 4 + i] * strength * side / 12).round() * 2 / side for i, side in enumerate(images.shape[:1:-1])
    )
    sign = draws[:, 6].sign() if mirror else 1.0
    wide, tall = sign * (1 + 0.1 * zoom + 0.05 * aspect), 1 + 0.1 * zoom - 0.05 * aspect
    entries = [wide, 0.1 * shear - 0.17 * turn, across, 0.17 * turn * sign, tall, down]
    grid = affine_grid(torch.stack(entries, 1).view(n, 2, 3), list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


@dataclass(frozen=True)
class Augmentation:
    """The default augmentation: `augment`, as far as the classes of one data set bear it."""

    strength: float
    mirror: bool

    @classmethod
    def of(cls, images: Rows, given: np.ndarray | None, seed: int) -> Self:
        """Leave out the mirroring if some class faces one way, and the warps if they make two classes alike.

        `given` has a class for each image, or -1. It is None for other targets, whose images are never mirrored.
        """
        colour = images.shape[1] == 3  # Grey images are often characters, whose mirror images never occur.
        # Photographs vary in pose far more than scans do, and many scans already show what variety there is.
        strength = 1.5 if colour else float(np.interp(np.log(len(images)), np.log([5000, 60_000]), [1.0, 0.5]))
        if given is None or not (given >= 0).any():
            return cls(strength, False)
        common = np.argsort(-np.bincount(given[given >= 0]), kind="stable")[:TRIED_CLASSES]
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(np.isin(given, common)))[:TRIED_ROWS]
        labels = one_hot(torch.from_numpy(np.unique(given[rows], return_inverse=True)[1])).float()
        rng = Random(seed)
        filters = rng.normal(FILTERS, images.shape[1], 5, 5)
        filters -= filters.mean((2, 3), keepdim=True)  # They answer to edges and not to brightness.

        def features(change: Callable[[Tensor], Tensor]) -> Tensor:
            return torch.cat([_features(change(images[i].cpu()), filters) for i in torch.from_numpy(rows).split(100)])

        plain, warped = features(lambda x: x), features(lambda x: augment(x, rng, strength))
        before, counts = _separation(plain, plain, labels), labels.sum(0)
        bearable = BLURRED * before + SIGNIFICANT / (counts + counts[:, None]).sqrt()
        harmed = (before - _separation(warped, plain, labels) > bearable).any()
        mirror = colour and _handedness(plain - features(lambda x: x.flip(3)), labels) < HANDED
        return cls(0.0 if harmed else strength, mirror)

    def __call__(self, images: Tensor, rng: Random, warps: float = 1.0) -> Tensor:
        """Augment a batch, warping `warps` times the usual share of it."""
        return augment(images, rng, self.strength, warps * 0.8 * min(1, self.strength) ** 2, self.mirror)


def _features(images: Tensor, filters: Tensor) -> Tensor:
    """What the filters find anywhere in each image (two numbers each), then in each ninth; and its pixels."""
    small = adaptive_avg_pool2d(images, (min(SIDE, images.shape[2]), min(SIDE, images.shape[3])))
    found = conv2d(small, filters, padding=2).relu_()
    places = adaptive_avg_pool2d(found, 3), adaptive_avg_pool2d(small.mean(1), SIDE // 2)
    return torch.cat([found.amax((2, 3)), found.std((2, 3), correction=0), *(each.flatten(1) for each in places)], 1)


def _handedness(changes: Tensor, labels: Tensor) -> float:
    """The evidence, in standard errors, that some class faces one way, from what mirroring `changes` in each row.

    If a class is as likely mirrored as not, each of its changes is as likely as its negative. The inner products of
    the changes of its rows then sum to 0 on average, with a variance that their squares give.
    """
    found = []
    for block in changes.tensor_split([2 * FILTERS], 1):
        axes = torch.linalg.svd(block / (block.square().mean(0).sqrt() + 1e-4), full_matrices=False).U
        whitened = normalize(axes[:, : min(AXES, len(block) // 3)]) * (block.abs().amax(1, keepdim=True) > 1e-4)
        products = (whitened @ whitened.T).fill_diagonal_(0)
        sums, squares = ((labels * (each @ labels)).sum(0) for each in (products, products.square()))
        found += [(sums / (2 * squares + 1e-9).sqrt()).max(), sums.sum() / (2 * squares.sum() + 1e-9).sqrt()]
    return float(max(found))


def _separation(trained_on: Tensor, plain: Tensor, labels: Tensor) -> Tensor:
    """How well a cross-fitted ridge model tells each two classes apart on the `plain` features of their rows.

    Entry (a, b) is the correlation between being labelled a rather than b and the difference of the two scores, or 0.
    Wrong labels shrink it alike whatever the model is `trained_on`.
    """
    centre, scale = trained_on.mean(0), trained_on.std(0, correction=0) + 1e-3
    x, folds, scores = (trained_on - centre) / scale, torch.arange(len(plain)) % FOLDS, torch.zeros_like(labels)
    for held in (folds == fold for fold in range(FOLDS)):
        system = x[~held].T @ x[~held] + 0.1 * x.shape[1] * torch.eye(x.shape[1])
        slopes = torch.linalg.solve(system, x[~held].T @ (labels - labels.mean(0))[~held])
        scores[held] = (plain[held] - centre) / scale @ slopes
    margins, counts = (scores * labels).sum(1, keepdim=True) - scores, labels.sum(0)[:, None]
    sums, squares, both = labels.T @ margins, labels.T @ margins**2, counts + counts.T
    variance = (squares + squares.T) / both - ((sums - sums.T) / both) ** 2
    gap = sums / counts + (sums / counts).T
    return (gap * (counts * counts.T).sqrt() / both / variance.clamp_min(1e-12).sqrt()).clamp(0, 1)
