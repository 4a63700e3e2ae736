"""Bringing the many containers that rows arrive in down to a few."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from scipy import sparse
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset

from robustgen.data.rows import Index, LazyRows

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}


class ImageFolder(Dataset):
    """The images under `root`, in order of path, each labelled by the top folder that it lies in.

    Hidden files and files that are not images are skipped. An image directly in `root` has the label None.

    Attributes
    ----------
    paths : list of Path
    targets : ndarray of object
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        root = Path(root)
        if not root.is_dir():
            raise ValueError(f"{str(root)[:200]!r} is not a folder of images. Pass texts as a list.")
        self.paths: list[Path] = []
        for folder, inner, names in os.walk(root, followlinks=True):
            here = Path(folder).resolve()  # A link to a folder above would repeat its images.
            inner[:] = [n for n in inner if not n.startswith(".") and not here.is_relative_to((here / n).resolve())]
            self.paths += [
                Path(folder, name) for name in names if name[0] != "." and Path(name).suffix.lower() in SUFFIXES
            ]
        if not self.paths:
            raise ValueError(f"{root} holds no images ({', '.join(sorted(SUFFIXES))}).")
        self.paths.sort()
        self.targets = np.array(
            [None if p.parent == root else p.relative_to(root).parts[0] for p in self.paths], object
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Image.Image, str | None]:
        try:
            with Image.open(self.paths[index]) as image:
                image.draft(None, (256, 256))  # A large JPEG decodes many times faster at a fraction of its size.
                return ImageOps.exif_transpose(image), self.targets[index]
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise ValueError(f"Cannot read the image {self.paths[index]}: {error}") from error


def labels_of(dataset: Any) -> np.ndarray:
    """The labels of a Dataset of (input, label) pairs, without decoding any input where they are kept apart."""
    if isinstance(dataset, Subset):
        return labels_of(dataset.dataset)[np.asarray(dataset.indices)]
    if isinstance(dataset, TensorDataset) and len(dataset.tensors) > 1:
        return dataset.tensors[1].numpy(force=True).copy()
    if hasattr(dataset, "targets") and getattr(dataset, "target_transform", None) is None:
        return np.asarray(dataset.targets).copy()
    if not isinstance(first := dataset[0], tuple | list) or len(first) < 2:
        raise ValueError("The Dataset's items are not (input, label) pairs, so pass the labels as y.")
    return np.array([np.asarray(dataset[i][1]) for i in range(len(dataset))])


class Items:
    """The inputs of a Dataset or a list, without their labels, each as a string or an array."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, position: int) -> Any:
        item = self.dataset[int(position)]
        item = item[0] if isinstance(item, tuple | list) else item
        if isinstance(item, Image.Image):
            return _pixels(item)
        return item if isinstance(item, str) else _array(item)

    def take(self, index: Index) -> list[Any]:
        return [self[i] for i in (range(len(self))[index] if isinstance(index, slice) else index)]


def as_input(X: Any) -> Any:
    """Return `X` as an array, a DataFrame, a sparse matrix, `LazyRows` of vectors or `Items` that are images.

    A sequence of strings becomes an object array of one column.
    """
    if isinstance(X, pd.DataFrame | LazyRows | Items) or sparse.issparse(X):
        return X
    if isinstance(X, str | os.PathLike):
        return Items(ImageFolder(X))
    if isinstance(X, IterableDataset):
        raise TypeError("An IterableDataset cannot be read by position. Pass a Dataset with __getitem__ and __len__.")
    if isinstance(X, TensorDataset):
        X = X.tensors[0]
    elif isinstance(X, Dataset) or (isinstance(X, Sequence) and X and _is_picture(X[0])):
        items = Items(X)
        if not len(items):
            raise ValueError("Found a Dataset with 0 sample(s) while a minimum of 1 is required.")
        if isinstance(first := items[0], str):
            X = items.take(slice(None))
        elif first.ndim == 1:
            return LazyRows((len(items), len(first)), lambda index: np.stack(items.take(index)))
        else:
            return items
    array = _array(X)
    return array[:, None] if holds_text(array) else array


def holds_text(X: Any) -> bool:
    """Whether `X` is a flat sequence of strings, some perhaps missing."""
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return flat and pd.api.types.infer_dtype(pd.Series(X, dtype=object).dropna()) == "string"


def _is_picture(item: Any) -> bool:
    return isinstance(item, Image.Image) or getattr(item, "ndim", 0) > 1


def _array(X: Any) -> np.ndarray:
    if isinstance(X, Tensor):
        return (X.float() if X.is_floating_point() and X.element_size() < 4 else X).numpy(force=True)
    if isinstance(X, np.ma.MaskedArray):
        return np.where(X.mask, np.nan, X.data)
    if isinstance(X, list | tuple):
        # Left to itself, numpy would turn the numbers beside a string into strings as long as the longest.
        cells = np.array(X, object)
        return cells if any(isinstance(cell, str) for cell in cells.flat) else np.asarray(X)
    return np.asarray(X)


def _pixels(image: Image.Image) -> np.ndarray:
    """An image of any mode as uint8, shaped (h, w) if it is grey and (h, w, 3) if not."""
    if image.mode.startswith("I;16"):
        return (np.asarray(image) >> 8).astype(np.uint8)  # PIL's own conversion clips at 255.
    if image.mode in ("I", "F"):
        return np.asarray(image, np.float32)
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("L" if grey else "RGB"))
