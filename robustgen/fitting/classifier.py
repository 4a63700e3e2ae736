"""Building C, and the random changes to its rows that leave their targets alone."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustgen.core.random import Random
from robustgen.data.augment import augment
from robustgen.fitting.recipe import Recipe
from robustgen.fitting.survey import Survey
from robustgen.networks.classifiers import Committee, ConvNet, Members, Ramps, StackedMLP

PHOTO_WARP = 1.5  # Photographs vary in pose far more than scans do,
SCAN_ROWS, SCAN_WARP = (5000, 60_000), (1.0, 0.5)  # and many scans already show what variety there is.
WARPED = 0.8  # The others are only shifted, and stay as sharp as unseen images will be.

Augmenter = Callable[[Tensor, Random], Tensor]


def build_classifier(recipe: Recipe, survey: Survey, n_outputs: int) -> Members:
    """The untrained members."""
    sample, form = survey.sample, survey.examples.form
    if recipe.settings.own_network:
        return Committee(
            [_own(recipe.settings.classifier, sample, n_outputs) for _ in range(recipe.members)], n_outputs
        )
    if form == "image":
        shape = tuple(sample.shape[1:])
        return Committee(
            [ConvNet(shape, n_outputs, recipe.width, recipe.depth) for _ in range(recipe.members)], n_outputs
        )
    ramps = Ramps.where_useful(sample, sample, form == "table")
    return StackedMLP(ramps, (recipe.width,) * recipe.depth, n_outputs, recipe.members)


def augmenter(recipe: Recipe, survey: Survey, share: float) -> Augmenter:
    """What is done to each batch. `share` scales how many of its images are warped."""
    setting, rows = recipe.settings.augment, survey.examples.rows
    if survey.examples.form != "image" or setting is None:
        return lambda x, rng: x
    if callable(setting):
        return lambda x, rng: torch.stack([setting(image) for image in x])
    need = PHOTO_WARP if rows.shape[1] == 3 else float(np.interp(np.log(len(rows)), np.log(SCAN_ROWS), SCAN_WARP))
    return partial(augment, strength=need, share=share * WARPED * min(1, need) ** 2)


def _own(classifier: Any, sample: Tensor, n_outputs: int) -> nn.Module:
    """A copy of the user's module, or what their factory makes."""
    made_for = tuple(sample.shape[1:]), n_outputs
    member = copy.deepcopy(classifier) if isinstance(classifier, nn.Module) else classifier(*made_for)
    try:
        shape = tuple(member.cpu().float().eval()(sample[:2]).shape)
    except (RuntimeError, AttributeError, TypeError) as error:
        raise ValueError(
            f"classifier cannot take encoded rows of shape {made_for[0]}: {error} "
            "A factory, called as classifier(input_shape, n_classes), can build a network that does."
        ) from error
    if shape != (2, n_outputs):
        raise ValueError(f"classifier must return one logit for each of the {n_outputs} classes, got {shape[1:]}.")
    vars(member)["made_for"] = made_for
    return member
