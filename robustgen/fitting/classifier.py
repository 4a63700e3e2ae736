"""Building C, and the random changes to its rows that leave their targets alone."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from robustgen.core.examples import Examples
from robustgen.core.random import Random
from robustgen.data.augment import Augmentation
from robustgen.fitting.recipe import Recipe
from robustgen.fitting.survey import Survey
from robustgen.networks.classifiers import Committee, ConvNet, Members, Ramps, StackedMLP
from robustgen.tasks.base import Task

Augmenter = Callable[[Tensor, Random, float], Tensor]  # The last argument scales how many images are warped.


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
    ramps = Ramps.where_useful(sample, sample, form == "table").with_steps(sample, survey.cuts)
    ramps = ramps.with_slants(sample, survey.contrasts)
    return StackedMLP(ramps, (recipe.width,) * recipe.depth, n_outputs, recipe.members)


def augmenter(recipe: Recipe, examples: Examples, task: Task, seed: int) -> Augmenter:
    """What is done to each batch."""
    setting = recipe.settings.augment
    if examples.form != "image" or setting is None:
        return lambda x, rng, warps: x
    if callable(setting):
        return lambda x, rng, warps: torch.stack([setting(image) for image in x])
    return Augmentation.of(examples.rows, examples.given if task.kind == "classes" else None, seed)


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
