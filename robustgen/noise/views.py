"""Quick models of other kinds than the network, each scoring every row without having seen its group."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from robustgen.core.model import Rows, chunks
from robustgen.noise.labels import Labels

SPAN = 6.0  # A view's scores are probabilities times this, which makes them about as wide as logits.
MAX_FOREST_CLASSES = 100  # The search for a split takes time in proportion to the classes.


def forest_view(rows: Rows, labels: Labels, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Out-of-bag scores of a random forest, shaped ``(n_classes, n)``, and the importance of each feature."""
    from sklearn.tree import DecisionTreeClassifier

    rng, (n, width) = np.random.default_rng(seed), rows.shape
    known = rng.permutation(np.flatnonzero(labels.given >= 0))[:20_000]
    x = rows[torch.from_numpy(known)].numpy()
    share = min(0.4, 4000 / len(known))
    n_trees = 44
    bags = rng.random((n_trees, labels.groups.max() + 1), np.float32) < share
    leaf = int(np.clip(len(known) * share // (10 * labels.n_classes), 1, 5))

    def grow(number: int) -> tuple[DecisionTreeClassifier, np.ndarray]:
        inside = np.flatnonzero(bags[number, labels.groups[known]])
        tree = DecisionTreeClassifier(
            min_samples_leaf=leaf,
            max_features=min(width, int(np.clip(width // 3, 2, 8))),
            random_state=number + seed // 2,
        )
        tree.fit(x[inside], labels.given[known[inside]], labels.weights[known[inside]], check_input=False)
        leaves = np.zeros((tree.tree_.node_count, labels.n_classes), np.float32)
        leaves[:, tree.classes_] = tree.tree_.value[:, 0]
        return tree, leaves

    def score(start: int) -> np.ndarray:
        block, groups = rows[start : start + 2048].numpy(), labels.groups[start : start + 2048]
        total, outside = np.tile(0.1 * shares, (len(block), 1)), ~bags[:, groups]
        for number, (tree, leaves) in forest.items():
            total += leaves[tree.tree_.apply(block)] * outside[number, :, None]
        return (total / total.sum(1, keepdims=True)).T

    shares, filled = labels.shares, np.flatnonzero(bags[:, labels.groups[known]].any(1)).tolist()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        forest = dict(zip(filled, pool.map(grow, filled), strict=True))
        scores = np.concatenate(list(pool.map(score, range(0, n, 2048))), axis=1)
    return SPAN * scores, sum((tree.feature_importances_ for tree, _ in forest.values()), np.zeros(width))


def ridge_view(features: Rows, labels: Labels, seed: int, n_folds: int = 5) -> np.ndarray:
    """Cross-fitted scores of a ridge regression on the one-hot labels, shaped ``(n_classes, n)``."""
    folds = torch.from_numpy(labels.folds(n_folds, seed))
    known = np.random.default_rng(seed).permutation(np.flatnonzero(labels.given >= 0))[:20_000]
    shares = torch.from_numpy(labels.shares)

    def moments(chosen: np.ndarray) -> tuple[Tensor, Tensor]:
        root = torch.from_numpy(labels.weights[chosen, None]).sqrt()
        x = features[torch.from_numpy(chosen)] * root
        target = torch.nn.functional.one_hot(torch.from_numpy(labels.given[chosen]), labels.n_classes) - shares
        return x.T @ x, x.T @ (target * root)

    grams, crosses = map(
        torch.stack, zip(*(moments(known[folds.numpy()[known] == f]) for f in range(n_folds)), strict=True)
    )
    gram, cross = grams.sum(0), crosses.sum(0)
    ridge = gram.diagonal().mean() / len(known) + 1e-6
    best = torch.inf, torch.zeros_like(crosses)
    for strength in 10.0 ** np.arange(4.5, -0.1, -0.75):
        system = gram - grams
        system.diagonal(0, 1, 2).add_(ridge * strength)
        factor, failed = torch.linalg.cholesky_ex(system)
        slopes = torch.cholesky_solve(cross - crosses, factor)
        error = float((slopes * (grams @ slopes - 2 * crosses)).sum())  # On the held-out folds, up to a constant.
        if failed.any() or not error < best[0]:
            break
        best = error, slopes
    scores = torch.empty(len(features), labels.n_classes)
    for block, fold, out in zip(chunks(features), folds.split(4096), scores.split(4096), strict=True):
        for f in range(n_folds):
            out[fold == f] = block[fold == f] @ best[1][f]
    return SPAN * (scores + shares).T.contiguous().numpy()
