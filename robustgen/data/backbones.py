"""Pretrained networks that embed images (timm) and text (sentence-transformers), with a cache on disk."""

import functools
import hashlib
import importlib.util
import os
import sqlite3
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustgen.core.random import seeded
from robustgen.core.stored import storable

PACKAGES = {"images": "timm", "text": "sentence_transformers"}
DEFAULTS = {"images": "vit_small_patch14_dinov2.lvd142m", "text": "sentence-transformers/all-MiniLM-L6-v2"}
BATCHES = {"images": 32, "text": 1024}
DINO_SIDE = 168  # DINOv2 takes any size, and its own 518 pixels would cost over ten times as much.
FEWEST_CACHED = 16  # A service that predicts row by row must not fill the disk.

Run = Callable[[Any], np.ndarray]
Loaded = tuple[Run, tuple[int, ...], np.ndarray]  # With its input's shape, and its signature: a fixed input's vector.


@storable("backbone", "name medium device input_shape signature")
class Backbone:
    """A pretrained model, held by name: a model file carries neither its weights nor its code."""

    def __init__(self, name: str, medium: str, device: str) -> None:
        self.name, self.medium, self.device = name, medium, device
        _, self.input_shape, self.signature = self._load()

    @staticmethod
    def installed(medium: str) -> bool:
        return importlib.util.find_spec(PACKAGES[medium]) is not None

    def embed(self, inputs: Any) -> np.ndarray:
        """Embed a list of texts, or rows of RGB images in [0, 1] shaped `input_shape`, as float32 (n, width)."""
        run, _, signature = self._load()
        drift = np.linalg.norm(signature - self.signature) if signature.shape == self.signature.shape else np.inf
        if drift > 0.02 * np.linalg.norm(self.signature):
            raise ValueError(f"The backbone {self.name!r} has other weights than when this model was trained.")
        vectors = np.empty((len(inputs), len(self.signature)), np.float32)
        for start in range(0, len(inputs), size := BATCHES[self.medium]):
            batch = inputs[start : start + size]
            vectors[start : start + size] = run(batch) if len(inputs) < FEWEST_CACHED else self._cached(run, batch)
        return vectors

    def _load(self) -> Loaded:
        if not self.installed(self.medium):
            raise ImportError(f"The backbone {self.name!r} needs: pip install 'robustgen[{self.medium}]'")
        device = self.device if torch.accelerator.is_available() else "cpu"
        return (_load_timm if self.medium == "images" else _load_sentences)(self.name, device)

    def _cached(self, run: Run, batch: Any) -> np.ndarray:
        """Embed only what the cache lacks. Entries are single inputs, so folds and reordered rows share them."""
        # The signature tells apart different weights under one name, such as a folder that was trained further.
        model = self.name.encode() + self.signature.round(3).tobytes()
        contents = (x.encode(errors="surrogatepass") if isinstance(x, str) else x.numpy().tobytes() for x in batch)
        keys = [hashlib.sha256(model + content).digest() for content in contents]
        found: dict[bytes, bytes] = {}
        with suppress(OSError, sqlite3.Error), closing(_open_cache()) as cache:  # Without a cache it is only slower.
            found.update(cache.execute(f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(keys))})", keys))
        if new := {key: item for key, item in zip(keys, batch, strict=True) if key not in found}:
            fresh = [(key, vector.tobytes()) for key, vector in zip(new, run(list(new.values())), strict=True)]
            found.update(fresh)
            with suppress(OSError, sqlite3.Error), closing(_open_cache()) as cache, cache:
                cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", fresh)
        return np.stack([np.frombuffer(found[key], np.float32) for key in keys])


def choose_backbone(backbone: str | None, medium: str, device: str) -> Backbone | None:
    """The model that `backbone` names. With "auto", the default one if it is installed and can be fetched."""
    if backbone != "auto":
        return None if backbone is None else Backbone(os.fspath(backbone), medium, device)
    try:
        return Backbone(DEFAULTS[medium], medium, device) if Backbone.installed(medium) else None
    except OSError as error:
        warnings.warn(f"Going on without a backbone, as {DEFAULTS[medium]} could not be loaded: {error}", stacklevel=2)
        return None


def _open_cache() -> sqlite3.Connection:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("ROBUSTGEN_CACHE") or home / "robustgen") / "embeddings.sqlite"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.touch(0o600)  # Much of a text can be recovered from its embedding.
    cache = sqlite3.connect(path, timeout=30)
    cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    return cache


@functools.lru_cache(2)
def _load_timm(name: str, device: str) -> Loaded:
    import timm

    size = {"img_size": DINO_SIDE} if "dinov2" in name else {}
    with seeded(0):  # Building a model draws initial weights from the global generator.
        model = timm.create_model(name, pretrained=True, num_classes=0, **size).eval().to(device)
    config = timm.data.resolve_model_data_config(model)
    mean, std = (torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std"))

    @torch.no_grad()
    def run(images: Any) -> np.ndarray:
        return model((torch.stack(list(images)).to(device) - mean) / std).float().cpu().numpy()

    shape = (3, DINO_SIDE, DINO_SIDE) if size else tuple(config["input_size"])
    return run, shape, run(torch.linspace(0, 1, int(np.prod(shape))).reshape(1, *shape))[0]


@functools.lru_cache(2)
def _load_sentences(name: str, device: str) -> Loaded:
    from sentence_transformers import SentenceTransformer

    with seeded(0):
        model = SentenceTransformer(name, device=device, trust_remote_code=False)

    def run(texts: list[str]) -> np.ndarray:
        return model.encode(texts, show_progress_bar=False).astype(np.float32)

    return run, (), run(["The same words give the same vector."])[0]
