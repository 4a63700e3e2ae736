"""Encoding images: as pixels for a network trained from scratch, or through a pretrained backbone."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from robustgen.core.model import Rows
from robustgen.core.stored import storable
from robustgen.data.backbones import Backbone, choose_backbone
from robustgen.data.datasets import ImageFolder, Items, labels_of
from robustgen.data.frames import as_frame
from robustgen.data.inputs import as_input
from robustgen.data.rows import Encoder, Index, LazyRows, gather, sample_rows
from robustgen.data.scaling import Whole

__all__ = ["ImageEncoder", "ImageFolder", "PhotoEncoder", "fit_image_encoder", "labels_of"]

PHOTO_SIDE = 64
MAX_SIDE = 128
DECODED_BYTES = 1_000_000_000


class ImageRows:
    """Pixels kept in their own type, such as uint8, and turned into scaled floats one batch at a time."""

    def __init__(self, pixels: Rows, centre: float, scale: float) -> None:
        self.pixels, self.centre, self.scale, self.shape = pixels, centre, scale, tuple(pixels.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Tensor | slice, /) -> Tensor:
        return ((self.pixels[index] - self.centre) / self.scale).float()

    @property
    def nbytes(self) -> int:
        """The memory that `to` would take on a device."""
        return len(self) * self.pixels[:1].nbytes

    def to(self, device: torch.device | str) -> ImageRows:
        """The same rows with all pixels on `device`, where indexing them needs nothing from the host."""
        pixels = self.pixels if isinstance(self.pixels, Tensor) else gather(self.pixels)
        return ImageRows(pixels.to(device), self.centre, self.scale)


@storable("image-encoder", "shape layout dtype bits centre scale low high")
class ImageEncoder(Encoder):
    """Images of one size, shaped (channels, height, width), under one affine map to mean 0 and variance 1.

    Attributes
    ----------
    centre, scale : float
        The map is ``(pixel − centre) / scale``.
    low, high : float
        The range of the training pixels.
    bits : {8, 16}
        The depth at which files are read.
    """

    kind = "image"

    def __init__(self, images: Any, rows: np.ndarray, shape: tuple[int, ...], bits: int, seed: int) -> None:
        self.shape, self.bits, first = shape, bits, images[rows[0]]
        self.layout, self.dtype = _layout(first.shape), first.dtype.name
        sample = gather(_pixels(images, shape, sample_rows(rows, 4 * math.prod(shape), seed))).double()
        self.centre, self.scale = sample.mean().item(), sample.std(correction=0).item() or 1.0
        self.low, self.high = _extent(sample.min().item(), sample.max().item())

    def read(self, X: Any) -> ImageRows:
        images = _as_images(X, self.bits)
        unit = _unit(images, self.low, self.high)
        return ImageRows(_pixels(images, self.shape, np.arange(len(images))), self.centre * unit, self.scale * unit)

    def transform(self, X: Any) -> Rows:
        X = as_input(as_frame(X))
        rows = super().transform(X)
        # Training reads each image many times, so decode files only once if they fit.
        decode = isinstance(X, Items) and isinstance(rows, ImageRows) and rows.nbytes < DECODED_BYTES
        return rows.to("cpu") if decode and isinstance(rows, ImageRows) else rows

    def describe(self) -> dict[str, str]:
        return {"X": "images of {} x {} x {}, learned from scratch".format(*self.shape)}

    def inverse(self, encoded: Tensor) -> np.ndarray:
        pixels = (encoded.detach().cpu().double().numpy() * self.scale + self.centre).clip(self.low, self.high)
        pixels = (pixels if "float" in self.dtype else pixels.round()).astype(self.dtype)
        return {"hw": pixels[:, 0], "hwc": np.moveaxis(pixels, 1, -1), "chw": pixels}[self.layout]


@storable("photo-encoder", "backbone bits low high whole shape")
class PhotoEncoder(Encoder):
    """Images as a pretrained network's embeddings, centred and scaled as a whole."""

    kind = "embedding"

    def __init__(self, images: Any, rows: np.ndarray, probe: list[np.ndarray], backbone: Backbone, bits: int) -> None:
        self.backbone, self.bits = backbone, bits
        extremes = min(float(x.min()) for x in probe), max(float(x.max()) for x in probe)
        self.low, self.high = extremes if bits == 16 else _extent(*extremes)  # Few sensors fill 16 bits.
        self.whole = Whole(backbone.embed(self._scaled(images, rows, 1.0), training=True, hold=True))
        self.shape = self.whole.centre.shape

    def read(self, X: Any) -> LazyRows:
        images = _as_images(X, self.bits)
        vectors = self.backbone.embed(self._scaled(images, np.arange(len(images)), _unit(images, self.low, self.high)))
        return LazyRows(vectors.shape, lambda index: self.whole.transform(vectors[index]))

    def describe(self) -> dict[str, str]:
        return {"X": f"images, embedded by {self.backbone.name}"}

    def _scaled(self, images: Any, rows: np.ndarray, unit: float) -> ImageRows:
        pixels = _pixels(images, self.backbone.input_shape, rows)
        return ImageRows(pixels, self.low * unit, (self.high - self.low or 1.0) * unit)


def fit_image_encoder(images: Any, rows: np.ndarray, backbone: str | None, device: str, seed: int) -> Encoder:
    """Choose between pixels and a backbone from the size and colour of a few of the images."""
    images, few = _as_images(images, None), rows[:: 1 + len(rows) // 50]
    bits = 16 if any(images[i].dtype == np.uint16 for i in few) else 8
    images = _as_images(images, bits)
    probe = [_channels_first(images[i][None])[0] for i in few]
    channels = max(len(image) for image in probe)
    size = np.median([image.shape[1:] for image in probe], axis=0)
    photographs = channels == 3 and size.max() > PHOTO_SIDE
    if (photographs or backbone != "auto") and (model := choose_backbone(backbone, "images", device)):
        return PhotoEncoder(images, rows, probe, model, bits)
    shrink = min(1, (PHOTO_SIDE if photographs else MAX_SIDE) / size.max())
    height, width = (max(1, round(side * shrink)) for side in size)
    if photographs and backbone == "auto" and not Backbone.installed("images"):
        warnings.warn(
            f"These photographs will be shrunk to {height} x {width} and learned from scratch. "
            "A pretrained backbone is usually far more accurate: pip install 'robustgen[images]'.",
            stacklevel=3,
        )
    return ImageEncoder(images, rows, (channels, height, width), bits, seed)


def _as_images(X: Any, bits: int | None) -> Any:
    images = as_input(as_frame(X))
    if isinstance(images, Items):
        return Items(images.dataset, bits)
    if not (len(images.shape) in (3, 4) and images.size and images.dtype.kind in "fiub"):
        raise ValueError(
            f"Expected real-valued images shaped (n, h, w), (n, c, h, w) or (n, h, w, c), got shape {images.shape}."
        )
    return images


def _layout(shape: tuple[int, ...]) -> str:
    if len(shape) not in (2, 3):
        raise ValueError(f"Expected an image with 2 or 3 dimensions, got shape {shape}.")
    return "hw" if len(shape) == 2 else "hwc" if shape[2] <= 4 and shape[2] < shape[0] else "chw"


def _channels_first(batch: np.ndarray) -> np.ndarray:
    layout = _layout(batch.shape[1:])
    return batch[:, None] if layout == "hw" else np.moveaxis(batch, -1, 1) if layout == "hwc" else batch


def _extent(low: float, high: float) -> tuple[float, float]:
    """The conventional pixel range that a sample's extremes suggest, or else the extremes themselves."""
    return (0.0, 1.0) if low >= 0 and high <= 1 else (0.0, 255.0) if low >= 0 and 32 < high <= 255 else (low, high)


def _unit(images: Any, low: float, high: float) -> float:
    """What a training pixel of 1 is in `images`: 255 or 1/255 if they use the other conventional range, else 1."""
    probe = [images[i] for i in range(0, len(images), 1 + len(images) // 8)]
    extent = _extent(min(float(x.min()) for x in probe), max(float(x.max()) for x in probe))
    dark = extent == (0, 1) and probe[0].dtype.kind in "iu"
    return extent[1] / high if {extent, (low, high)} == {(0, 1), (0, 255)} and not dark else 1.0


def _conform(batch: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A copy of `batch` with the given channels and size: uint8 if it was, and otherwise float32."""
    batch = _channels_first(batch)
    pixels = torch.from_numpy(np.array(batch, np.uint8 if batch.dtype == np.uint8 else np.float32, order="C"))
    if pixels.is_floating_point() and not pixels.isfinite().all():
        raise ValueError("Input X contains NaN or infinity, which images may not.")
    if pixels.shape[2:] != shape[1:]:
        pixels = interpolate(pixels, shape[1:], mode="bilinear", antialias=True)
    if (pixels.shape[1], shape[0]) == (3, 1):
        pixels = pixels.float().mean(1, keepdim=True).to(pixels.dtype)
    if pixels.shape[1] not in (1, shape[0]):
        raise ValueError(f"The images have {pixels.shape[1]} channels, but the model takes {shape[0]}.")
    return pixels.expand(-1, *shape).contiguous().numpy()


def _pixels(images: Any, shape: tuple[int, ...], rows: np.ndarray) -> LazyRows:
    def read(index: Index) -> np.ndarray:
        if isinstance(images, Items):  # One at a time, since they may differ in size and be large.
            return np.concatenate([_conform(images[i][None], shape) for i in rows[index]])
        return _conform(images[rows[index]], shape)

    return LazyRows((len(rows), *shape), read)
