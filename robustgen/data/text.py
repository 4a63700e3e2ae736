"""Encoding free text."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from robustgen.core.stored import storable
from robustgen.data.backbones import Backbone
from robustgen.data.rows import Index
from robustgen.data.scaling import Whole
from robustgen.data.schema import SPACELESS
from robustgen.data.wide import BAG_WIDTH, Bag

TOKEN = re.compile(rf"[{SPACELESS}]|\w+|[^\w\s]")
TEXT_WIDTH = 256  # Of the bag of a text. The finer signal in its terms is left to the views.
AXES, AXIS_SPREAD, AXIS_ROWS = 4, 0.5, 2000  # Beside other columns: how many, how wide, and found from how many rows.
FEWEST_SHARES = 16  # A text that stays wide weighs as much as the other columns together, or as this many.
HASHES = 2**20


@storable("text-column", "backbone weight map axes width note")
class Text:
    """Free text, as a backbone's embedding or, without one, as hashed words and word pairs.

    With `keep_width` the encoding stays wide, for a ready-made network, to which no view can append its scores.
    """

    def __init__(self, column: pd.Series, backbone: Backbone | None, seed: int, keep_width: bool = False) -> None:
        self.backbone, self.weight, self.keep_width, texts = backbone, 1.0, keep_width, strings(column)
        self.axes: np.ndarray | None = None
        parsed = backbone.embed(texts, training=True, hold=True) if backbone else _hashed(texts)
        self.map = Whole(parsed) if backbone else Bag(parsed, seed, BAG_WIDTH if keep_width else TEXT_WIDTH)
        sample = self.map.transform(parsed[:: 1 + len(texts) // AXIS_ROWS])
        self.width = sample.shape[1]
        axes = randomized_svd(sample, min(AXES, *sample.shape), random_state=seed)[2].T
        self._main_axes = axes * AXIS_SPREAD / ((sample @ axes).std() or 1)
        self.note = f"text, embedded by {backbone.name}" if backbone else "text, as hashed words and word pairs"

    def make_room(self, others: int) -> None:
        """Keep only the main axes, as hundreds of columns would drown the `others` of a table. The views see it all."""
        if self.keep_width:
            self.weight = min(1.0, max(others, FEWEST_SHARES) / self.width) ** 0.5
        else:
            self.axes, self.width = self._main_axes, self._main_axes.shape[1]

    def parse(self, values: Iterable[object]) -> Any:
        return self.backbone.embed(strings(values), hold=True) if self.backbone else _hashed(strings(values))

    def encode(self, parsed: Any, index: Index) -> np.ndarray:
        vectors = self.map.transform(parsed[index]) * self.weight
        return vectors if self.axes is None else vectors @ self.axes

    def embedding(self, texts: list[str]) -> np.ndarray:
        """The backbone's centred vectors, whose length is about 1."""
        assert self.backbone
        vectors = self.backbone.embed(texts)
        return self.map.transform(vectors) / vectors.shape[1] ** 0.5


def strings(cells: Iterable[object]) -> list[str]:
    """The cells as texts, of which a missing one is empty."""
    # The round trip replaces half of a character that was cut in two, which neither a hash nor a tokenizer takes.
    return ["" if pd.isna(cell) else str(cell).encode(errors="replace").decode() for cell in cells]


def count_words(texts: list[str]) -> sparse.csr_array:
    """How often each text holds each hashed word, stem and pair of stems, whatever their case."""
    return _hashed(list(map(_composed, texts)))


def count_letters(texts: list[str]) -> sparse.csr_array:
    """How often each text holds each hashed run of three or four characters within a word and its edges."""
    split = [_composed(text).split() for text in texts]
    codes, words = pd.factorize(np.array(list(chain.from_iterable(split)), object))
    starts = np.cumsum([0, *map(len, split)])
    uses = sparse.csr_array((np.ones(len(codes), np.float32), codes, starts), (len(texts), len(words)))
    uses.sum_duplicates()
    # Each distinct word is cut up once. Letters seldom fill all the hashes, and the product's work grows with them.
    runs = _hashed(words, _runs)
    used, columns = np.unique(runs.indices, return_inverse=True)
    counts = uses @ sparse.csr_array((runs.data, columns, runs.indptr), (len(words), len(used)))
    return sparse.csr_array((counts.data, used[counts.indices], counts.indptr), (len(texts), HASHES))


COUNTERS = {"words": count_words, "letters": count_letters}


def _composed(text: str) -> str:
    """One spelling of each accented or full-width letter."""
    return unicodedata.normalize("NFKC", text)


def _terms(text: str) -> list[str]:
    """Words, their first five letters (a stem that needs no knowledge of the language), and pairs of stems."""
    words = TOKEN.findall(text.lower())
    stems = [word[:5] for word in words]
    return [*stems, *(word for word in words if len(word) > 5), *map(" ".join, pairwise(stems))]


def _runs(word: str) -> list[str]:
    word = f" {word} "
    return [word[start : start + size] for size in (3, 4) for start in range(len(word) - size + 1)]


def _hashed(texts: Sequence[str], cut: Callable[[str], list[str]] = _terms) -> sparse.csr_array:
    from sklearn.feature_extraction import FeatureHasher

    if not len(texts):
        return sparse.csr_array((0, HASHES))
    return sparse.csr_array(FeatureHasher(HASHES, input_type="string", alternate_sign=False).transform(map(cut, texts)))
