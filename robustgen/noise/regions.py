"""Where each true class lies, judged by predictions of the given labels. Those are shaped ``(n_classes, n)``."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

MIN_REGION = 20  # With fewer rows a class, a region's labels say too little.


def label_mixtures(predicted: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The mixture of labels that each true class gets, by k-means on the `predicted` probabilities of the labels.

    If 45% of class 1 is labelled 2, a model of the given labels hardly prefers 1 to 2 there. But a row of class 2
    would be labelled 2 or 3, and never 1, so nearness to each mixture tells the classes apart.
    """
    k, n = predicted.shape
    n_typical = max(1, int(0.7 * n / k))
    typical = given[np.argpartition(-predicted, n_typical - 1, axis=1)[:, :n_typical]]
    counts = np.stack([np.bincount(labels, minlength=k) for labels in typical]) + 1e-3
    for _ in range(6):
        nearest = nearness(counts / counts.sum(1, keepdims=True), predicted).argmax(0)
        counts = np.bincount(nearest * k + given, minlength=k * k).reshape(k, k) + 1e-3
    counts = counts[linear_sum_assignment(counts, maximize=True)[1].argsort()]
    return (counts / counts.sum(1, keepdims=True)).astype(np.float32)


def nearness(mixtures: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Minus half the squared distance from each mixture to each row's prediction, up to a constant for the row."""
    return mixtures @ predicted - np.square(mixtures).sum(1, keepdims=True) / 2


def one_way_anchors(predicted: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The true class of each row in the heart of a class that has one-way noise, and -1 for the other rows.

    Overlap runs both ways and fades with distance. So if label j is commoner in the surer half of class c's region
    than label c is anywhere in j's, beyond chance, then rows of c were mislabelled j.
    """
    k, n = predicted.shape
    if n < MIN_REGION * k:
        return np.full(n, -1)
    regions = nearness(label_mixtures(predicted, given), predicted).argmax(0)
    sure = pd.Series(predicted[regions, np.arange(n)]).groupby(regions).rank(pct=True).to_numpy() > 0.5
    everywhere, heart = (np.bincount(regions * k + given, rows, k * k).reshape(k, k) for rows in (None, sure))
    sizes = everywhere.sum(1)
    onward = (heart - 2 * np.sqrt(heart)) / heart.sum(1, keepdims=True).clip(1)
    back = (everywhere.T + 2) / (np.minimum.outer(sizes, sizes) + 2)
    lopsided = (onward > back + 0.03).any(1, where=~np.eye(k, dtype=bool))
    return np.where(sure & lopsided[regions], regions, -1)
