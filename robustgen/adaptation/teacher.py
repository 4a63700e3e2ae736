"""Guessed labels for the target rows: predictions, spread among neighbours and balanced between the classes."""

from itertools import takewhile
from typing import cast

import numpy as np
import torch
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from torch import Tensor, nn

from robustgen.adaptation.shift import Shift
from robustgen.core.model import Rows
from robustgen.engine import Progress, Runtime
from robustgen.games.adda import Split

NEIGHBOURS = 6
# Among so many columns, with so few rows for each, a linear model often carries over better than a network.
WIDE, ROWS_PER_COLUMN = 100, 10
SPREADS = (0.5, 0.8, 0.99)  # The share of a row's label that comes from its neighbours.
ROUNDS = np.linspace(0.15, 0.9, 15)  # When images are relabelled. Before the first, only the source teaches.


class Teacher(nn.Module):
    """Holds the guesses. As a callback, it renews them from the network's own features and predictions."""

    labels: Tensor
    rounds: Tensor

    def __init__(self, rows: Rows, shift: Shift, runtime: Runtime) -> None:
        super().__init__()
        self.rows, self.shift, self.runtime, self.n_classes = rows, shift, runtime, len(shift.usual)
        self.register_buffer("labels", torch.zeros(len(rows), self.n_classes, device=runtime.device))
        self.register_buffer("rounds", torch.zeros((), dtype=torch.long))

    def __call__(self, progress: Progress) -> None:
        if (due := int((progress.done >= ROUNDS).sum())) > self.rounds:
            self.rounds.fill_(due)
            outputs = self.runtime.evaluate(_Reading(progress.averaged["encoder"]), self.rows).numpy()
            logits, features = np.split(outputs, [self.n_classes], axis=1)
            probs = softmax(logits, 1)
            self._teach(probs, self.shift.shares(probs), _graph(_directions(features)), SPREADS[1])

    def from_table(
        self, target: Tensor, probs: np.ndarray, source: Tensor, held: np.ndarray, given: np.ndarray
    ) -> None:
        """Guess once, from the network's `probs` and the rows themselves.

        Neighbours and a linear model help on some tables and mislead on others. Each is used only as far as it does
        no harm on the `source` rows, whose out-of-sample probabilities are `held`.
        """
        known, rows, truth = _directions(source.numpy()), _directions(target.numpy()), np.eye(self.n_classes)[given]
        shares, wanted, graph = truth.mean(0), self.shift.shares(probs), _graph(known)
        pooled = _pooled(cross_val_predict(Ridge(2.0), known, truth, cv=min(5, len(known))), held)
        # The margin is one standard error or so on a small source, and two points on a large one.
        enough = np.mean(held.argmax(1) == given) - max(0.02, 0.5 / len(given) ** 0.5)

        def is_harmless(guesses: np.ndarray) -> bool:
            return np.mean(guesses.argmax(1) == given) >= enough

        if known.shape[1] > max(WIDE, len(known) / ROWS_PER_COLUMN) and is_harmless(pooled):
            held, probs = pooled, _pooled(Ridge(2.0).fit(known, truth).predict(rows), probs)
        harmless = takewhile(lambda spread: is_harmless(_spread(held, graph, spread, shares)), SPREADS)
        self._teach(probs, wanted, _graph(rows), max(harmless, default=0.0))

    def _teach(self, probs: np.ndarray, shares: np.ndarray, graph: sparse.csr_array, spread: float) -> None:
        sharp = _spread(probs, graph, spread, shares) ** 3
        self.labels.copy_(torch.from_numpy(sharp / sharp.sum(1, keepdims=True)))


class _Reading(nn.Module):
    """A network's logits and features, side by side."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = cast(Split, network)

    def forward(self, x: Tensor) -> Tensor:
        features = self.network.features(x)
        return torch.cat([self.network.head(features), features], 1)


def _directions(rows: np.ndarray) -> np.ndarray:
    """Unit vectors. The constant makes their angles follow distances in few dimensions, and cosines in many."""
    centred = rows - rows.mean(0)
    padded = np.pad(centred / (centred.std() or 1), ((0, 0), (0, 1)), constant_values=4)
    return padded / np.linalg.norm(padded, axis=1, keepdims=True)


def _graph(directions: np.ndarray) -> sparse.csr_array:
    """The transition matrix of a walk between near neighbours."""
    z, n = torch.from_numpy(directions), len(directions)
    k = min(NEIGHBOURS + 1, n)  # The nearest is the row itself.
    # In many dimensions a few rows are near to all others. Each is handicapped by half of its own closeness.
    handicap = torch.cat([(part @ z.T).topk(k).values[:, -1] for part in z.split(512)]) / 2
    nearest = torch.cat([(part @ z.T - handicap).topk(k).indices for part in z.split(512)]).numpy().ravel()
    start = np.arange(n).repeat(k)
    links = sparse.csr_array((np.where(start == nearest, 0, 1) + 1e-6, (start, nearest)), (n, n))
    links = links + links.T
    return sparse.diags_array(1 / links.sum(1)) @ links


def _spread(probs: np.ndarray, graph: sparse.csr_array, spread: float, shares: np.ndarray) -> np.ndarray:
    """Label propagation with class mass normalisation (Zhu, Ghahramani and Lafferty, 2003)."""
    labels = probs = probs.astype(float) + 1e-30
    for _ in range(round(4 / (1 - spread))):
        labels = (1 - spread) * probs + spread * (graph @ labels)
    labels = labels * (shares + 1e-9) / labels.mean(0)
    return labels / labels.sum(1, keepdims=True)


def _pooled(linear: np.ndarray, probs: np.ndarray) -> np.ndarray:
    return softmax(linear / (linear.std() or 1) + 0.3 * np.log(probs + 1e-12), 1)
