"""A random forest, scored out of bag."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import torch

from robustgen.core.examples import Examples
from robustgen.tasks.base import Task
from robustgen.views.base import Scores, Source, View

MAX_OUTPUTS = 100  # The search for a split takes time in proportion to the outputs.
N_TREES = 44
BAG, MAX_BAG, MAX_ROWS = 0.4, 4000, 20_000  # Small bags are quick to grow, and leave most trees to score each row.
BLOCK = 2048


class Forest(View):
    @classmethod
    def of(cls, source: Source, task: Task) -> Self | None:
        return super().of(source, task) if task.n_outputs <= MAX_OUTPUTS else None

    def cross_fit(self, examples: Examples, task: Task, seed: int) -> Scores:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        (n, width), known = examples.rows.shape, examples.some(MAX_ROWS, seed)
        x, signal = examples.rows[torch.from_numpy(known)].numpy(), task.signal(examples.given[known])
        weights, mean = examples.weights[known], np.average(signal, 0, examples.weights[known])
        share = min(BAG, MAX_BAG / len(known))
        bags = np.random.default_rng(seed).random((N_TREES, examples.groups.max() + 1), np.float32) < share
        settings = {
            "min_samples_leaf": int(np.clip(len(known) * share // (10 * signal.shape[1]), 1, 5)),
            "max_features": min(width, int(np.clip(width // 3, 2, 8))),
        }

        def grow(number: int) -> tuple[Any, np.ndarray]:
            inside, state = np.flatnonzero(bags[number, examples.groups[known]]), number + seed // 2
            if task.kind != "classes":
                tree = DecisionTreeRegressor(**settings, random_state=state)
                tree.fit(x[inside], signal[inside], weights[inside], check_input=False)
                return tree, tree.tree_.value[:, :, 0].astype(np.float32)
            tree = DecisionTreeClassifier(**settings, random_state=state)
            tree.fit(x[inside], examples.given[known[inside]], weights[inside], check_input=False)
            leaves = np.zeros((tree.tree_.node_count, signal.shape[1]), np.float32)
            leaves[:, tree.classes_] = tree.tree_.value[:, 0]
            return tree, leaves

        def score(start: int) -> np.ndarray:
            block = examples.rows[start : start + BLOCK].numpy()
            outside = ~bags[:, examples.groups[start : start + BLOCK]]
            total = np.tile(0.1 * mean, (len(block), 1))  # A tenth of a tree, for a row that is in every bag.
            for number, (tree, leaves) in forest.items():
                total += leaves[tree.tree_.apply(block)] * outside[number, :, None]
            return (total / (0.1 + outside[filled].sum(0)[:, None])).astype(np.float32)

        filled = np.flatnonzero(bags[:, examples.groups[known]].any(1)).tolist()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            forest = dict(zip(filled, pool.map(grow, filled), strict=True))
            scores = np.concatenate(list(pool.map(score, range(0, n, BLOCK))))
        gains = sum((tree.feature_importances_ for tree, _ in forest.values()), np.zeros(width))
        return Scores({"forest": scores}, gains.clip(0))  # Rounding can leave a gain just below zero.
