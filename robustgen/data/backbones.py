"""Pretrained networks that embed images (timm) and text (sentence-transformers)."""

import functools
import hashlib
import importlib.util
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robustgen.core.model import Rows
from robustgen.core.random import seeded
from robustgen.core.stored import storable
from robustgen.data import cache

PACKAGES = {"images": "timm", "text": "sentence_transformers"}
DEFAULTS = {"images": "vit_small_patch14_dinov2.lvd142m", "text": "sentence-transformers/all-MiniLM-L6-v2"}
BATCHES = {"images": 32, "text": 4096}
DINO_SIDE = 168  # DINOv2 takes any size, and its own 518 pixels would cost over ten times as much.
BRIEF_LAYERS = 4  # Of six. The last ones keep the topic, and blur the tone and the form that classes also rest on.
HEAD, TAIL = 360, 140  # Characters: together about the 128 tokens that the default was trained on.
BATCH_TOKENS = 600  # A batch this small stays in a CPU's cache.
HUB_SECONDS = 10  # The Hub client's own default.
HUB_FILES = ("modules.json", "config.json", "model.safetensors")  # Loading a model downloads one of these.


class Loaded(NamedTuple):
    """A model in memory. Its `signature` is its vector of a fixed input."""

    run: Callable[[Any], np.ndarray]
    input_shape: tuple[int, ...]
    signature: np.ndarray
    revision: str | None


@storable("backbone", "name revision medium brief gpu input_shape signature")
class Backbone:
    """A pretrained model, held by name: a model file carries neither its weights nor its code.

    Attributes
    ----------
    revision : the commit of the Hugging Face repository, or None for a folder
    brief : whether only the first layers run, and on no more than the two ends of a long text
    gpu : whether it runs on a GPU wherever there is one
    """

    device = "cuda"  # Which GPU is not stored, since another machine has others.

    def __init__(self, name: str, medium: str, device: str, brief: bool = False) -> None:
        self.name, self.medium, self.brief, self.device, self.gpu = name, medium, brief, device, device != "cpu"
        self.revision: str | None = None
        _, self.input_shape, self.signature, self.revision = self._model

    @staticmethod
    def installed(medium: str) -> bool:
        return importlib.util.find_spec(PACKAGES[medium]) is not None

    def embed(self, inputs: Sequence[str] | Rows, training: bool = False, hold: bool = False) -> np.ndarray:
        """Embed texts, or rows of RGB images in [0, 1] shaped `input_shape`, as float32 (n, width).

        Only `training` inputs are written to the cache. With `hold` the vectors stay in memory until the next call,
        so that the steps of one fit or prediction embed each input once, with or without a cache.
        """
        run, _, signature, _ = self._model
        drift = np.linalg.norm(signature - self.signature) if signature.shape == self.signature.shape else np.inf
        if drift > 0.02 * np.linalg.norm(self.signature):
            raise ValueError(f"The backbone {self.name!r} has other weights than when this model was trained.")
        vectors = np.empty((len(inputs), len(self.signature)), np.float32)
        held = vars(self).pop("_held", {})
        holding: dict[bytes, bytes] = {}
        for start in range(0, len(inputs), size := BATCHES[self.medium]):
            batch = [_ends(x) if self.brief and isinstance(x, str) else x for x in inputs[start : start + size]]
            keys = [self._key(item) for item in batch]
            found = cache.recall([key for key in keys if key not in held]) | {k: held[k] for k in keys if k in held}
            if new := {key: item for key, item in zip(keys, batch, strict=True) if key not in found}:
                found.update(zip(new, map(np.ndarray.tobytes, run(list(new.values()))), strict=True))
            if training:
                cache.remember(found.items())
            vectors[start : start + size] = [np.frombuffer(found[key], np.float32) for key in keys]
            holding |= found if hold else {}
        self._held = holding
        return vectors

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_model", "_held")}

    @functools.cached_property
    def _model(self) -> Loaded:
        if not self.installed(self.medium):
            raise ImportError(f"The backbone {self.name!r} needs: pip install 'robustgen[{self.medium}]'")
        present = self.gpu and (torch.device(self.device).index or 0) < torch.cuda.device_count()
        device = self.device if present else "cpu"
        if self.medium == "images":
            return _load_timm(self.name, self.revision, device)
        return _load_sentences(self.name, self.revision, device, self.brief)

    def _key(self, item: str | Tensor) -> bytes:
        # The signature tells apart different weights under one name, such as a folder that was trained further.
        content = item.encode() if isinstance(item, str) else item.numpy().tobytes()
        return hashlib.sha256(self.name.encode() + self.signature.round(3).tobytes() + content).digest()


def choose_backbone(backbone: str | None, medium: str, device: str) -> Backbone | None:
    """The model that `backbone` names. With "auto", the default one if it is installed and can be fetched."""
    if backbone != "auto":
        return None if backbone is None else Backbone(os.fspath(backbone), medium, device)
    try:
        return Backbone(DEFAULTS[medium], medium, device, medium == "text") if Backbone.installed(medium) else None
    except OSError as error:
        warnings.warn(f"Going on without a backbone, as {DEFAULTS[medium]} could not be loaded: {error}", stacklevel=2)
        return None


def _ends(text: str) -> str:
    return text if len(text) <= HEAD + TAIL else f"{text[:HEAD]} {text[-TAIL:]}"


def _from_hub[T](repos: list[str], revision: str | None, load: Callable[[str | None, bool], T]) -> tuple[T, str | None]:
    """Call ``load(revision, local_files_only)``, and return the model and its commit. One of `repos` is its home.

    A downloaded model needs no network. For any other the Hub is asked once first, as the loaders retry for a minute.
    """
    import huggingface_hub as hub

    def downloaded() -> str | None:
        paths = (hub.try_to_load_from_cache(repo, name, revision=revision) for repo in repos for name in HUB_FILES)
        return next((Path(path).parent.name for path in paths if isinstance(path, str)), None)

    if commit := downloaded():
        with suppress(OSError):  # The download may have been interrupted.
            return load(commit, True), commit
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repos[0], "config.json", revision=revision), timeout=HUB_SECONDS)
    except Exception as error:  # The classes are those of whichever HTTP client the installed version uses.
        if getattr(getattr(error, "response", None), "status_code", None) not in (401, 403, 404):
            raise OSError(f"{repos[0]} is not downloaded, and the Hugging Face Hub gave no answer: {error}") from error
    return load(revision, False), downloaded()


@functools.lru_cache(2)
def _load_timm(name: str, revision: str | None, device: str) -> Loaded:
    import timm

    size = {"img_size": DINO_SIDE} if "dinov2" in name else {}
    source, _, home = name.rpartition(":")
    if not source:
        home = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or ""
    repo, _, asked = home.partition("@")

    def load(commit: str | None, local: bool) -> torch.nn.Module:
        pinned = f"{repo}@{commit}"
        options = {"pretrained_cfg_overlay": {"hf_hub_id": pinned}} if commit and not source else {}
        with seeded(0):  # Building a model draws initial weights from the global generator.
            which = f"{source}:{pinned}" if commit and source else name
            return timm.create_model(which, pretrained=True, num_classes=0, **size, **options).eval().to(device)

    on_hub = repo and source in ("", "hf-hub", "hf_hub")
    model, revision = _from_hub([repo], revision or asked or None, load) if on_hub else (load(None, True), None)
    config = timm.data.resolve_model_data_config(model)
    mean, std = (torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std"))

    @torch.no_grad()
    def run(images: Sequence[Tensor] | Tensor) -> np.ndarray:
        return model((torch.stack(list(images)).to(device) - mean) / std).float().cpu().numpy()

    shape = (3, DINO_SIDE, DINO_SIDE) if size else tuple(config["input_size"])
    return Loaded(run, shape, run(torch.linspace(0, 1, int(np.prod(shape))).reshape(1, *shape))[0], revision)


@functools.lru_cache(2)
def _load_sentences(name: str, revision: str | None, device: str, brief: bool) -> Loaded:
    def load(commit: str | None, local: bool) -> Any:
        from sentence_transformers import SentenceTransformer

        with seeded(0):
            return SentenceTransformer(
                name, device=device, revision=commit, local_files_only=local, trust_remote_code=False
            )

    repos = [name] if "/" in name else [f"sentence-transformers/{name}", name]
    model, revision = (load(None, False), None) if os.path.isdir(name) else _from_hub(repos, revision, load)
    if brief:
        del model[0].auto_model.encoder.layer[BRIEF_LAYERS:]

    def encode(texts: list[str], **options: int) -> np.ndarray:
        return model.encode(texts, show_progress_bar=False, **options).astype(np.float32)

    def unpadded(texts: list[str]) -> np.ndarray:
        """The library batches texts by their characters, and a CPU then spends a third of its time on padding."""
        lengths = np.array([len(ids) for ids in model.tokenizer(texts, truncation=True)["input_ids"]])
        order = np.argsort(lengths, kind="stable")
        batches = np.split(order, 1 + np.flatnonzero(np.diff(lengths[order].cumsum() // BATCH_TOKENS)))
        vectors = [encode([texts[i] for i in batch], batch_size=len(batch)) for batch in batches]
        return np.concatenate(vectors)[order.argsort()]

    run = unpadded if brief and device == "cpu" else encode
    return Loaded(run, (), run(["The same words give the same vector."])[0], revision)
