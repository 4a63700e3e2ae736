"""Model files: safetensors, with a JSON header that says how the tensors make up a model."""

import hashlib
import json
import os
from typing import Any

import safetensors.torch
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

import robustgen
from robustgen.core.files import atomic
from robustgen.core.random import seeded
from robustgen.io.header import FORMAT, read_header
from robustgen.io.packing import Reader, Writer


class Saveable:
    """Gives a `storable` estimator its `save` method."""

    _unsaved: tuple[str, ...] = ()  # Parameters that hold code.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which holds no training rows and no code. `load` reads it."""
        check_is_fitted(self)
        writer = Writer()
        header = {"format": FORMAT, "version": robustgen.__version__, "model": writer.pack(self)}
        header["checksum"] = _checksum(header["model"], writer.tensors)
        content = safetensors.torch.save(writer.tensors, {"robustgen": json.dumps(header, allow_nan=False)})
        with atomic(path) as scratch:
            scratch.write_bytes(content)


def load(path: str | os.PathLike[str], classifier: object = None) -> Any:
    """Read a model that `save` wrote, onto the CPU, without running any code from the file.

    Parameters
    ----------
    path : a model file, or a run folder that holds ``model.safetensors``
    classifier : optional
        What the model was given as ``classifier=``, if that had code of your own or of a library other than
        scikit-learn, LightGBM, CatBoost and XGBoost. The file has its weights but not its code.
    """
    header = read_header(path)
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(header.path).items()}
    if (header.format > 1 or header.checksum) and header.checksum != _checksum(header.model, tensors):
        raise ValueError(f"{header.path} is damaged: its content does not match its checksum.")
    try:
        with seeded(0):  # Building a network draws initial weights.
            return Reader(tensors, classifier, header.format).unpack(header.model)
    except (KeyError, TypeError, RuntimeError, AttributeError, IndexError) as error:
        raise ValueError(f"{header.path} is damaged, or does not match the classifier given: {error}") from error


def _checksum(model: object, tensors: dict[str, Tensor]) -> str:
    """Of the content alone, and not of how some version of safetensors lays it out."""
    digest = hashlib.sha256(json.dumps(model).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data if tensor.numel() else b"")
    return digest.hexdigest()
