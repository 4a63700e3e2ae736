"""Folders of images, and torch Datasets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps
from torch.utils.data import Dataset, Subset, TensorDataset

from robustgen.data.rows import Index, plain_array

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}
OTHER_ORDER = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}  # N is native, so little-endian.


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
        with _opened(self.paths[index]) as image:
            image.draft(None, (256, 256))  # A large JPEG decodes many times faster at a fraction of its size.
            return ImageOps.exif_transpose(image), self.targets[index]


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the image {path}: {error}") from error


def _low_bytes(dataset: object, position: int) -> np.ndarray | None:
    """What PIL drops of a folder's file with 16 bits a colour: the bytes that it keeps if told the other byte order."""
    if isinstance(dataset, Subset):
        return _low_bytes(dataset.dataset, dataset.indices[position])
    if not isinstance(dataset, ImageFolder):
        return None
    with _opened(dataset.paths[position]) as image:
        options = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in image.tile]
        if not options or options[0][0] not in OTHER_ORDER:
            return None
        image.tile = [
            tile._replace(args=(OTHER_ORDER[mode], *rest) if rest else OTHER_ORDER[mode])
            for tile, (mode, *rest) in zip(image.tile, options, strict=True)
        ]
        return np.asarray(ImageOps.exif_transpose(image))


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
    """The inputs of a Dataset or a list, without their labels, each as a string or an array.

    PIL images and files of 8 or 16 bits are all brought to `bits`, or with None each keeps its own.
    """

    def __init__(self, dataset: Any, bits: int | None = None) -> None:
        self.dataset, self.bits = dataset, bits

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, position: int) -> Any:
        item = self.dataset[int(position)]
        item = item[0] if isinstance(item, tuple | list) else item
        if not isinstance(item, Image.Image):
            return item if isinstance(item, str) else plain_array(item)
        pixels = _pixels(item)
        if self.bits == 8:
            return (pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels
        if item.mode == "RGB" and (low := _low_bytes(self.dataset, int(position))) is not None:
            return pixels.astype(np.uint16) << 8 | low
        return pixels.astype(np.uint16) * 257 if self.bits and pixels.dtype == np.uint8 else pixels

    def take(self, index: Index) -> list[Any]:
        return [self[i] for i in (range(len(self))[index] if isinstance(index, slice) else index)]


def _pixels(image: Image.Image) -> np.ndarray:
    """An image of any mode as an array, shaped (h, w) if it is grey and (h, w, 3) if not."""
    if image.mode.startswith("I;16"):
        return np.asarray(image, np.uint16)
    if image.mode in ("I", "F"):
        return np.asarray(image, np.float32)
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("L" if grey else "RGB"))
