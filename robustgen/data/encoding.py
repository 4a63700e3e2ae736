"""Choosing the encoder for whatever a user passes as X."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from robustgen.data.backbones import choose_backbone
from robustgen.data.datasets import Items
from robustgen.data.frames import as_frame
from robustgen.data.images import fit_image_encoder
from robustgen.data.inputs import as_input, holds_text
from robustgen.data.rows import Encoder
from robustgen.data.tables import SparseEncoder, TableEncoder, as_table
from robustgen.data.wide import MAX_WIDTH


def fit_encoder(
    X: Any,
    *,
    backbone: str | None = "auto",
    present: Any = None,
    device: str | torch.device = "cpu",
    seed: int = 0,
    keep_width: bool = False,
    measured: Collection[str] = (),
) -> Encoder:
    """Pick an encoder for `X` and fit it, without labels, on a bounded sample of the rows.

    Parameters
    ----------
    X : array, DataFrame, sparse matrix, sequence of strings or images, Dataset, or the path of a folder of images
    backbone : str or None
        A timm model for images or a sentence-transformers model for text. "auto" takes a default one for
        photographs and text if its package is installed. None never uses one.
    present : array of bool, shaped (n,), optional
        The rows that may influence the encoder.
    device : str or torch.device
        Where a backbone runs.
    seed : int
    keep_width : bool
        Keep constant and identifier columns of numbers, as zeros, for a network that expects every column.
    measured : collection of str
        The names of columns that have a tolerance, and so are read in their own units.

    Examples
    --------
    >>> table = pd.DataFrame({"id": ["a1", "a2", "a3", "a4"], "age": [30, 41, None, 25], "pet": ["cat", "dog"] * 2})
    >>> encoder = fit_encoder(table)
    >>> encoder.describe()
    {'id': 'identifier, ignored', 'age': 'number, some missing', 'pet': 'category with 2 levels'}
    >>> encoder.transform(table).shape
    torch.Size([4, 4])
    """
    X = as_frame(X)
    data = as_input(X)
    images = isinstance(data, Items) or len(data.shape) > 2
    data = data if images else as_table(data)
    n = len(data) if images else data.shape[0]
    present = np.ones(n, bool) if present is None else np.asarray(present, bool)
    if present.shape != (n,):
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {[n, present.size]}")
    if not len(rows := np.flatnonzero(present)):
        raise ValueError("Found 0 sample(s) with a weight above zero, while a minimum of 1 is required.")
    if images:
        return fit_image_encoder(data, rows, backbone, str(device), seed)
    if sparse.issparse(data) and data.shape[1] > MAX_WIDTH:
        return SparseEncoder(data, rows, seed)
    frame, text = isinstance(X, pd.DataFrame), holds_text(X)
    return TableEncoder(
        data, rows, lambda: choose_backbone(backbone, "text", str(device)), seed, frame, text, keep_width, measured
    )
