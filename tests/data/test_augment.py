"""The default augmentation keeps the classes apart."""

import numpy as np
import pytest
import torch

from robustgen.core.random import Random
from robustgen.data.augment import Augmentation


def shapes(y, rng):
    """At a random place: a wedge pointing left (0) or right (1), a bar (2) or a post (3)."""
    images = rng.normal(0, 0.2, (len(y), 3, 14, 14)).astype(np.float32)
    wedge = np.abs(np.arange(-2, 3))[:, None] <= np.arange(5) // 2
    bar = np.ones((5, 5)) * (np.arange(5) == 2)[:, None]
    for image, k, (top, left) in zip(images, y, rng.integers(10, size=(len(y), 2)), strict=True):
        image[:, top : top + 5, left : left + 5] += 2 * [wedge, wedge[:, ::-1], bar, bar.T][k]
    return torch.from_numpy(images)


@pytest.mark.parametrize(("kinds", "mirror"), [([0, 1], False), ([0, 1, 2, 3], False), ([2, 3], True)])
def test_only_classes_that_face_no_way_are_mirrored(kinds, mirror):
    rng = np.random.default_rng(0)
    truth = rng.choice(kinds, 240)
    given = np.where(rng.random(240) < 0.3, rng.choice([-1, *kinds], 240), truth)
    assert Augmentation.of(shapes(truth, rng), given, 0) == Augmentation(1.5, mirror)


def test_classes_that_differ_by_a_pixels_shift_are_not_moved():
    y, images = np.arange(200) % 4, 0.1 * Random(0).normal(200, 1, 24, 24)
    images[np.arange(200), 0, 10 + y] += 1
    assert torch.allclose(Augmentation.of(images, y, 0)(images, Random(0)), images, atol=1e-4)


@pytest.mark.parametrize("given", [None, np.array([-1, -1]), np.array([0, 1]), np.array([0, -1])])
def test_blank_images_and_too_few_labels_change_nothing(given):
    assert Augmentation.of(torch.zeros(2, 3, 1, 1), given, 0).strength == 1.5
