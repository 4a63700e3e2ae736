"""A random forest, scored out of bag."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import torch

from robustgen.core.examples import Examples
from robustgen.tasks.base import Task
from robustgen.views.base import Scores, Source, View

MAX_OUTPUTS = 100  # The search for a split takes time in proportion to the outputs.
N_TREES = 40
BAG, MAX_BAG, MAX_ROWS = 0.4, 4000, 20_000  # Small bags are quick to grow, and leave most trees to score each row.
# Chance gives every column some gain on the rows that a tree was grown on, and many such columns outweigh the rest.
# Gains on up to this many held-out rows are fair but noisy, so they count only where few columns have them.
HELD_ROWS = 1000
SPREAD, FITTED = (0.12, 0.25), (0.05, 1.0)  # Over this range of the columns' share, the first kind gets this say.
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

        def plant(number: int) -> tuple[Any, np.ndarray]:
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

        def grow(number: int) -> tuple[Any, np.ndarray, np.ndarray]:
            (tree, leaves), held = plant(number), np.flatnonzero(~bags[number, examples.groups[known]])[:HELD_ROWS]
            return tree, leaves, _gains(tree.tree_, leaves, x[held], (signal[held] - mean) * weights[held, None])

        def score(start: int) -> np.ndarray:
            block = examples.rows[start : start + BLOCK].numpy()
            outside = ~bags[:, examples.groups[start : start + BLOCK]]
            total = np.tile(0.1 * mean, (len(block), 1))  # A tenth of a tree, for a row that is in every bag.
            for number, (tree, leaves, _) in forest.items():
                total += leaves[tree.tree_.apply(block)] * outside[number, :, None]
            return (total / (0.1 + outside[filled].sum(0)[:, None])).astype(np.float32)

        filled = np.flatnonzero(bags[:, examples.groups[known]].any(1)).tolist()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            forest = dict(zip(filled, pool.map(grow, filled), strict=True))
            scores = np.concatenate(list(pool.map(score, range(0, n, BLOCK))))
        fitted = sum((tree.feature_importances_ for tree, _, _ in forest.values()), np.zeros(width)).clip(0)
        held = sum((gains for _, _, gains in forest.values()), np.zeros(width)).clip(0)
        spread = held.sum() ** 2 / (held @ held * np.count_nonzero(fitted)) if held.any() else 1.0
        share = np.interp(spread, SPREAD, FITTED)
        return Scores({"forest": scores}, share * fitted / (fitted.sum() or 1) + (1 - share) * held / (held.sum() or 1))


def _gains(tree: Any, values: np.ndarray, x: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """What the splits on each column explain of the `residuals` of rows `x` that the tree has not seen."""
    sums, splits = tree.decision_path(x).T @ residuals, np.flatnonzero(tree.children_left >= 0)
    sides = (children[splits] for children in (tree.children_left, tree.children_right))
    gains = sum(((values[side] - values[splits]) * sums[side]).sum(1) for side in sides)
    return np.bincount(tree.feature[splits], gains, x.shape[1])
