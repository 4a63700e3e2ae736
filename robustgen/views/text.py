"""Ridge regressions on the words, on the letters and on the embedding of each column of free text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from robustgen.core.examples import Examples
from robustgen.core.stored import storable
from robustgen.data.rows import Encoder
from robustgen.data.tables import TableEncoder
from robustgen.data.text import COUNTERS, Text, strings
from robustgen.data.wide import Terms
from robustgen.tasks.base import Task
from robustgen.views.base import Scorer, Scores, Source, View

N_FOLDS = 5
STRENGTHS = 30, 10, 3, 1, 0.3, 0.1  # In rows' worth, as rows have length 1.
MAX_ROWS, MAX_CHARACTERS = 200_000, 30_000_000  # Of the texts that are learned from. All are scored.
MAX_TERMS, MAX_SLOPES = 100_000, 4_000_000  # For one column's words or letters: at most 16 MB of a model file.
EVEN = 0.3  # The share of the emphasis that is spread over all terms, whatever the labels say of them.
PRIOR_ROWS = 2.0  # Rows of average label that each term is credited with, so that a rare one proves little.
LOGITS = 3.0  # Takes a prediction, in units of the spread of the labels, to about the scale of logits.
FAINT = 0.01  # The least scale of a model that fails on held-out rows, of which there may just be too few.
BLOCK = 4096

type Matrix = sparse.csr_array | np.ndarray


@storable("text-model", "column kind terms slopes")
@dataclass(eq=False)
class TextModel:
    """A linear model of one `column`: on the `terms` that its `kind` of `COUNTERS` finds, or else on its embedding."""

    column: int
    kind: str
    terms: Terms | None
    slopes: np.ndarray

    def features(self, part: Text, texts: list[str]) -> Iterator[Matrix]:
        """For one `BLOCK` of the texts at a time."""
        if self.terms is None:
            return iter(_blocks(part.embedding(texts)))
        return map(self.terms.weigh, map(COUNTERS[self.kind], _blocks(texts)))


@storable("text-scorer", "models width")
@dataclass(eq=False)
class TextScorer(Scorer):
    """The predictions of the `models`, side by side."""

    models: list[TextModel]
    width: int

    def columns(self, encoder: Encoder, X: Any) -> np.ndarray:
        texts = _texts(encoder, X)
        scores = ([x @ model.slopes for x in model.features(*texts[model.column])] for model in self.models)
        return np.hstack([np.vstack(blocks) for blocks in scores])


@dataclass(frozen=True)
class Wording(View):
    """`texts` has, for each column of free text, its part of the encoder and its cells."""

    texts: dict[int, tuple[Text, list[str]]]

    @classmethod
    def of(cls, source: Source, task: Task) -> Self | None:
        texts = _texts(source.encoder, source.X).items()
        return cls({j: (part, [cells[i] for i in source.positions]) for j, (part, cells) in texts}) if texts else None

    def cross_fit(self, examples: Examples, task: Task, seed: int) -> Scores:
        folds, known = examples.folds(N_FOLDS, seed), examples.some(MAX_ROWS, seed)
        sizes = np.cumsum([sum(len(texts[i]) for _, texts in self.texts.values()) for i in known])
        known = known[: 1 + sizes.searchsorted(MAX_CHARACTERS)]
        others = np.setdiff1d(np.arange(len(examples)), known)
        signal, weights = task.signal(examples.given[known]), examples.weights[known]
        mean = np.average(signal, 0, weights).astype(np.float32)
        problem = Problem(signal - mean, weights, folds[known])
        gain = np.float32(LOGITS / (np.sqrt(signal.var(0).sum()) or 1))

        found, models = {}, []
        for column, (part, texts) in self.texts.items():
            for kind, count in COUNTERS.items():
                counts = count([texts[i] for i in known])
                terms = Terms(counts, min(MAX_TERMS, MAX_SLOPES // len(mean)))
                scores = found[f"{kind} {column}"] = np.empty((len(examples), len(mean)), np.float32)
                slopes, scores[known] = problem.solve(terms.weigh(counts))
                models.append(model := TextModel(column, kind, terms, gain * slopes.mean(0)))
                for rows, x in zip(_blocks(others), model.features(part, [texts[i] for i in others]), strict=True):
                    scores[rows] = _held_out(x, slopes, folds[rows])
            if part.backbone:
                x = part.embedding(texts)
                slopes = problem.solve(x[known])[0]
                found[f"embedding {column}"] = _held_out(x, slopes, folds)
                models.append(TextModel(column, "embedding", None, gain * slopes.mean(0)))
        predictions = {name: scores + mean for name, scores in found.items()}
        if any(part.keep_width for part, _ in self.texts.values()):  # A ready-made network takes no more columns.
            return Scores(predictions)
        columns = gain * np.hstack(list(found.values()))
        return Scores(predictions, None, TextScorer(models, columns.shape[1]), columns)


@dataclass(frozen=True)
class Problem:
    """Predicting the centred `signal` of each fold from the other folds."""

    signal: np.ndarray
    weights: np.ndarray
    folds: np.ndarray

    def solve(self, x: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """Each fold's slopes, shaped (folds, columns, outputs), and the held-out predictions.

        Both are for the strength whose predictions correlate best with the signal, and are scaled to fit it, so that
        features which say nothing predict next to nothing.
        """
        insides = (np.flatnonzero(self.folds != fold) for fold in range(N_FOLDS))
        fits = [Dual(x[inside], self.signal[inside], self.weights[inside]) for inside in insides]
        best: tuple[float, np.ndarray, np.ndarray] = -1.0, np.empty(0), np.empty(0)
        for strength in STRENGTHS:
            slopes = np.stack([fit.slopes(strength) for fit in fits])
            scores = _held_out(x, slopes, self.folds)
            inner, square = (float(self.weights @ (scores * other).sum(1)) for other in (self.signal, scores))
            scale = max(inner / (square or 1), FAINT)
            if (explained := max(inner, 0) * scale) < best[0]:
                break
            best = explained, scale * slopes, scale * scores
        return best[1:]


class Dual:
    """One weighted ridge regression, solved by conjugate gradients for an unknown on each row."""

    def __init__(self, x: Matrix, signal: np.ndarray, weights: np.ndarray) -> None:
        self.x, self.root = x, np.sqrt(weights)[:, None]
        self.emphasis = _emphasis(x, signal, weights) if isinstance(x, sparse.csr_array) else np.float32(1)
        self.target = signal * self.root
        self.residuals = np.zeros(signal.size, np.float32)

    def slopes(self, strength: float) -> np.ndarray:
        """The slopes under a penalty of ``strength · Σ slope² / emphasis``. Each call starts from the last answer."""

        def system(unknown: np.ndarray) -> np.ndarray:
            return (self.root * (self.x @ self._primal(unknown))).ravel() / np.float32(strength) + unknown

        operator = LinearOperator((self.target.size,) * 2, system, dtype=np.float32)
        self.residuals = cg(operator, self.target.ravel(), self.residuals, rtol=0.02, maxiter=40)[0]
        return self._primal(self.residuals) / np.float32(strength)

    def _primal(self, unknown: np.ndarray) -> np.ndarray:
        return self.emphasis * (self.x.T @ (self.root * unknown.reshape(self.target.shape)))


def _emphasis(x: sparse.csr_array, signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far the rows that hold each term stray from the mean signal: a column, which keeps the rows' mean length."""
    held = sparse.csr_array((np.ones_like(x.data), x.indices, x.indptr), x.shape).T
    shift = np.square(held @ (signal * weights[:, None])).sum(1) / np.square(held @ weights + PRIOR_ROWS)
    mean = np.average(shift[x.indices], weights=x.data**2) if x.nnz else 0
    return (EVEN + (1 - EVEN) * shift / (mean or 1)).astype(np.float32)[:, None]


def _held_out(x: Matrix, slopes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    scores = np.empty((len(folds), slopes.shape[2]), np.float32)
    for fold, each in enumerate(slopes):
        rows = np.flatnonzero(folds == fold)
        scores[rows] = x[rows] @ each
    return scores


def _texts(encoder: Encoder, X: Any) -> dict[int, tuple[Text, list[str]]]:
    if not isinstance(encoder, TableEncoder):
        return {}
    if not (parts := {j: part for j, part in encoder.parts if isinstance(part, Text)}):
        return {}
    table, positions = encoder.locate(X)
    cells = table.iloc if isinstance(table, pd.DataFrame) else table
    return {j: (part, strings(cells[:, j if positions is None else positions[j]])) for j, part in parts.items()}


def _blocks(items: Any) -> list[Any]:
    return [items[start : start + BLOCK] for start in range(0, len(items), BLOCK)]
