"""A scikit-learn estimator as the one that serves the predictions."""

from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor, nn

from robustgen.core.game import Sample
from robustgen.core.random import Random
from robustgen.fitting.centre import Centre
from robustgen.games.robust import RobustGame, answer
from robustgen.tasks.base import Task


def fit_on_game(estimator: Any, centre: Centre, game: RobustGame) -> Any:
    """Fit a clone of `estimator` on the rectified rows and on the generator's answer to them; for tags, one each."""
    seed = centre.runtime.seed_for("estimator")
    rng, parts = Random(seed), [Sample(centre.survey.examples.rows[:], centre.targets.cpu())]
    if game.generator is not None:
        parts.append(answer(game.generator, game.ball, parts[0], game.classifier, game.loss, rng))
    rows, labels = (torch.cat(column) for column in zip(*parts, strict=True))
    x, worth = rows.flatten(1), centre.weights.repeat(len(parts)) / len(parts)
    if centre.task.kind == "numbers":
        return _fitted(estimator, x, labels[:, 0], worth, seed)
    if centre.task.kind == "tags":  # Each row is there with the tag and without, weighted by its chance.
        x, has = x.repeat(2, 1), (torch.arange(2 * len(x)) < len(x)).long()
        chances = torch.cat([labels, 1 - labels]).clamp_min(1e-6) * worth.repeat(2)[:, None]
        return [_fitted(estimator, x, has, weights, seed) for weights in chances.T]
    confidence, likeliest = labels.max(1)
    if centre.task.class_weights is not None:
        confidence *= centre.task.class_weights[likeliest]
    if game.tilts is not None:
        confidence *= game.tilts.repeat(len(parts), 1).gather(1, likeliest[:, None])[:, 0]
    return _fitted(estimator, x, likeliest, worth * confidence, seed)


def _fitted(estimator: Any, rows: Tensor, labels: Tensor, worth: Tensor, seed: int) -> Any:
    x, y, weights = (each[worth > 0].numpy() for each in (rows, labels, worth))
    estimator = clone(estimator)
    unseeded = [
        name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
    ]
    estimator.set_params(**dict.fromkeys(unseeded, seed))
    if has_fit_parameter(estimator, "sample_weight"):
        return estimator.fit(x, y, sample_weight=weights)
    copies = weights / np.median(weights) + Random(seed).uniform(len(x)).numpy()
    chosen = np.repeat(np.arange(len(x)), copies.astype(int))
    return estimator.fit(x[chosen], y[chosen])


def outputs_of(estimator: Any, rows: Tensor, task: Task, network: nn.Module) -> Tensor:
    """The estimator's predictions in the form of the `network`'s outputs. A number's spread stays the network's."""
    x = rows.flatten(1).numpy()
    if task.kind == "numbers":
        return torch.cat([torch.tensor(estimator.predict(x), dtype=torch.float32).view(-1, 1), network(rows)[:, 1:]], 1)
    if task.kind == "tags":
        return torch.cat([_log_chances(each, x, 2).diff() for each in estimator], 1)
    return _log_chances(estimator, x, task.n_outputs)


def _log_chances(estimator: Any, x: np.ndarray, n_classes: int) -> Tensor:
    """A column for every class. An estimator that only predicts is taken as sure."""
    result = np.zeros((len(x), n_classes))
    if hasattr(estimator, "predict_proba"):
        result[:, estimator.classes_] = estimator.predict_proba(x)
    else:
        result[np.arange(len(x)), estimator.predict(x)] = 1
    return torch.from_numpy(result).log()
