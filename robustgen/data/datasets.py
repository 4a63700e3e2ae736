"""Folders of images, and torch Datasets."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch.utils.data import Dataset, Subset, TensorDataset

from robustgen.data.rows import Index, plain_array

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
        return item if isinstance(item, str) else plain_array(item)

    def take(self, index: Index) -> list[Any]:
        return [self[i] for i in (range(len(self))[index] if isinstance(index, slice) else index)]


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
