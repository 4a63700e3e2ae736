"""Gradient-boosted trees from LightGBM, one model for each fold."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from robustgen.core.examples import Examples
from robustgen.tasks.base import Task
from robustgen.views.base import Cut, Scores, Source, View

if TYPE_CHECKING:
    from lightgbm import Booster

BOOSTING = "boosting"
N_FOLDS = 4
MAX_ROWS, MAX_CELLS = 100_000, 4_000_000
MAX_OUTPUTS = 8  # Each output takes trees of its own. Beyond this, the forest gives more for the time.
MAX_TREES = 240  # For one fold, over all outputs.
STRIDE, PROGRESS = 10, 1e-3  # Growing stops when this many rounds take less than this share off the held-out loss.
RATE = 0.12  # For one output. With more there are fewer rounds, which take longer steps.
SETTINGS = {"num_leaves": 10, "feature_fraction": 0.5, "min_data_in_leaf": 10, "lambda_l2": 5, "max_bin": 63}
QUIET = {"verbose": -1, "force_col_wise": True, "deterministic": True}
BLOCK = 65_536


class Boosting(View):
    forms = ("table",)

    @classmethod
    def of(cls, source: Source, task: Task) -> Self | None:
        return super().of(source, task) if task.kind == "numbers" or task.n_outputs <= MAX_OUTPUTS else None

    def cross_fit(self, examples: Examples, task: Task, seed: int) -> Scores:
        (n, width), folds = examples.rows.shape, examples.folds(N_FOLDS, seed)
        known = np.sort(examples.some(min(MAX_ROWS, MAX_CELLS // width), seed))
        if len(np.unique(folds[known])) < N_FOLDS:
            return Scores({})
        x, signal = examples.rows[torch.from_numpy(known)].numpy(), task.signal(examples.given[known])
        objective: dict[str, Any] = {"objective": "l2" if task.kind == "numbers" else "binary"}
        labels = list(np.ascontiguousarray(signal.T))
        if task.kind == "classes":
            labels = [signal.argmax(1)]
            objective = objective if task.n_outputs == 2 else {"objective": "multiclass", "num_class": task.n_outputs}
        threads = max(1, torch.get_num_threads() // N_FOLDS)  # They do better with a fold each than within one tree.
        settings = SETTINGS | QUIET | objective | {"num_threads": threads, "seed": seed // 2}
        grown = [_grow(x, y, examples.weights[known], folds[known], settings) for y in labels]
        scores = np.empty((n, objective.get("num_class", len(labels))), np.float32)
        scoring = torch.get_num_threads() if n > BLOCK else 1
        for fold in range(N_FOLDS):
            for part in torch.from_numpy(np.flatnonzero(folds == fold)).split(BLOCK):
                x = examples.rows[part].numpy()
                scores[part] = np.column_stack([models[fold].predict(x, num_threads=scoring) for models in grown])
        scores = np.c_[1 - scores, scores] if scores.shape[1] < signal.shape[1] else scores
        return Scores({BOOSTING: scores}, cuts=lambda: _cuts([model for models in grown for model in models]))


def _cuts(models: list[Booster]) -> list[Cut]:
    gains = defaultdict[Cut, float](float)
    nodes = [tree["tree_structure"] for model in models for tree in model.dump_model()["tree_info"]]
    while nodes:
        if "threshold" in (node := nodes.pop()):
            gains[node["split_feature"], node["threshold"]] += node["split_gain"]
            nodes += node["left_child"], node["right_child"]
    return sorted(gains, key=gains.__getitem__, reverse=True)


def _grow(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, folds: np.ndarray, settings: dict[str, Any]
) -> list[Booster]:
    """A model for each fold, which has not seen it. All stop together, so no fold's labels tune its own model."""
    from lightgbm import Booster, Dataset

    trees = settings.get("num_class", 1)
    settings = settings | {"learning_rate": RATE * trees**0.4}
    data, models = Dataset(x, y, weight=weights, params=settings).construct(), []
    for fold in range(N_FOLDS):
        inside, outside = (data.subset(np.flatnonzero(rows).tolist()) for rows in (folds != fold, folds == fold))
        models.append(Booster(settings | {"seed": settings["seed"] + fold}, inside).add_valid(outside, "held out"))

    def hush() -> None:  # Each thread has a log level of its own. Reading parameters sets it, and the thread count.
        Dataset(x[:2, :1], params=settings).construct()

    def advance(model: Booster) -> float:
        for _ in range(STRIDE):
            model.update()
        return model.eval_valid()[0][2]

    best = np.inf
    with ThreadPoolExecutor(torch.get_num_threads() // settings["num_threads"], initializer=hush) as pool:
        for _ in range(max(3, MAX_TREES // (STRIDE * trees))):
            if (loss := sum(pool.map(advance, models))) > best * (1 - PROGRESS):
                break
            best = loss
    return models
