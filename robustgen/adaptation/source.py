"""What adaptation may know of the first stage."""

from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import nn

from robustgen.core.model import Rows, chunks
from robustgen.data.rows import Encoder


class SourceModel(Protocol):
    """A classifier that has just been fitted, and still has its training rows' out-of-sample probabilities."""

    encoder_: Encoder
    classes_: np.ndarray
    pred_probs_: np.ndarray
    label_issues_: pd.DataFrame

    @property
    def network_(self) -> nn.Module: ...

    def encode(self, X: Any, encoder: Encoder | None = None) -> Rows: ...


@torch.no_grad()
def probabilities(network: nn.Module, rows: Rows, kind: str) -> np.ndarray:
    """The class probabilities of encoded `rows` of this `kind`."""
    return torch.cat([network(x).softmax(1) for x in chunks(rows, 128 if kind == "image" else 2048)]).numpy()
