"""Random changes to a batch of images that leave their classes alone."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from robustgen.core.random import Random


def augment(images: Tensor, rng: Random, strength: float = 1.0, share: float = 1.0) -> Tensor:
    """Turn, stretch, shear and shift each of `images`, shaped ``(n, channels, height, width)``, on its own.

    Colour images are also mirrored half of the time; grey ones, which are often characters, are not. Only `share`
    of the images are warped: the rest are shifted by whole pixels, which keeps them as sharp as unseen ones will be.
    """
    n, channels = images.shape[:2]
    draws = 2 * rng.uniform(n, 8) - 1
    turn, shear, zoom, aspect = (draws[:, :4] * strength * (draws[:, 7:] < 2 * share - 1)).unbind(1)
    across, down = (
        (draws[:, 4 + i] * strength * side / 12).round() * 2 / side for i, side in enumerate(images.shape[:1:-1])
    )
    mirror = draws[:, 6].sign() if channels == 3 else 1.0
    wide, tall = mirror * (1 + 0.1 * zoom + 0.05 * aspect), 1 + 0.1 * zoom - 0.05 * aspect
    entries = [wide, 0.1 * shear - 0.17 * turn, across, 0.17 * turn * mirror, tall, down]
    grid = affine_grid(torch.stack(entries, 1).view(n, 2, 3), list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)
