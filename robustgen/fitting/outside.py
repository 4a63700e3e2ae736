"""A scikit-learn classifier as the one that serves the predictions."""

from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from robustgen.core.game import Sample
from robustgen.core.random import Random
from robustgen.fitting.centre import Centre
from robustgen.games.robust import RobustGame, answer
from robustgen.tasks.base import Task


def fit_on_game(estimator: Any, centre: Centre, game: RobustGame) -> Any:
    """Fit a clone of `estimator` on the rectified rows and on the generator's answer to them."""
    seed = centre.runtime.seed_for("estimator")
    rng, parts = Random(seed), [Sample(centre.survey.examples.rows[:], centre.targets.cpu())]
    if game.generator is not None:
        parts.append(answer(game.generator, game.ball, parts[0], game.classifier, game.loss, rng))
    rows, labels = (torch.cat(column) for column in zip(*parts, strict=True))
    confidence, likeliest = labels.max(1)
    worth = centre.weights.repeat(len(parts)) * confidence / len(parts)
    if centre.task.class_weights is not None:
        worth *= centre.task.class_weights[likeliest]
    if game.tilts is not None:
        worth *= game.tilts.repeat(len(parts), 1).gather(1, likeliest[:, None])[:, 0]
    x, codes, weights = (each[worth > 0].numpy() for each in (rows.flatten(1), likeliest, worth))

    estimator = clone(estimator)
    unseeded = [
        name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
    ]
    estimator.set_params(**dict.fromkeys(unseeded, seed))
    if has_fit_parameter(estimator, "sample_weight"):
        return estimator.fit(x, codes, sample_weight=weights)
    chosen = np.repeat(np.arange(len(x)), (weights / np.median(weights) + rng.uniform(len(x)).numpy()).astype(int))
    return estimator.fit(x[chosen], codes[chosen])


def outputs_of(estimator: Any, rows: Tensor, task: Task) -> Tensor:
    """The estimator's log-probabilities, with a column for every class. One that only predicts is taken as sure."""
    x, result = rows.flatten(1).numpy(), np.zeros((len(rows), task.n_outputs))
    if hasattr(estimator, "predict_proba"):
        result[:, estimator.classes_] = estimator.predict_proba(x)
    else:
        result[np.arange(len(x)), estimator.predict(x)] = 1
    return torch.from_numpy(result).log()
