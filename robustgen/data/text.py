"""Encoding free text."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from robustgen.core.stored import storable
from robustgen.data.backbones import Backbone
from robustgen.data.rows import Index
from robustgen.data.scaling import Whole
from robustgen.data.wide import Bag

SPACELESS = "\u0e00-\u0e7f\u3040-\u9fff"  # Thai, Japanese and Chinese, where each character counts as a word.
WORD = re.compile(rf"[{SPACELESS}]|\S+")
TOKEN = re.compile(rf"[{SPACELESS}]|\w+|[^\w\s]")


@storable("text-column", "backbone weight map width note")
class Text:
    """Free text, as a backbone's embedding or, without one, as hashed words and word pairs."""

    def __init__(self, column: pd.Series, backbone: Backbone | None, seed: int) -> None:
        self.backbone, self.weight = backbone, 1.0
        parsed = self.parse(column)
        self.map = Whole(parsed) if backbone else Bag(parsed, seed)
        self.width = self.map.transform(parsed[:1]).shape[1]
        self.note = f"text, embedded by {backbone.name}" if backbone else "text, as hashed words and word pairs"

    def parse(self, values: Any) -> Any:
        from sklearn.feature_extraction.text import HashingVectorizer

        texts = ["" if pd.isna(cell) else str(cell) for cell in values]
        if self.backbone:
            return self.backbone.embed(texts)
        hasher = HashingVectorizer(analyzer=_terms, alternate_sign=False, norm=None)
        return sparse.csr_array(hasher.transform(texts))

    def encode(self, parsed: Any, index: Index) -> np.ndarray:
        return self.map.transform(parsed[index]) * self.weight


def _terms(text: str) -> list[str]:
    """Words, their first five letters (a stem that needs no knowledge of the language), and pairs of stems."""
    words = TOKEN.findall(text.lower())
    stems = [word[:5] for word in words]
    return [*stems, *(word for word in words if len(word) > 5), *map(" ".join, pairwise(stems))]
