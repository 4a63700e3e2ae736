"""What a model file says of itself. Reading it imports neither torch nor scikit-learn."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors

FORMAT = 2


@dataclass(frozen=True)
class Header:
    """The JSON part of a model file. Only `load` compares it with its checksum."""

    path: Path
    format: int
    model: Any
    checksum: str | None

    @property
    def kind(self) -> str:
        """The estimator's tag, such as ``"robust-classifier"``."""
        name = self._estimator()[0]
        if self.format > 1:
            return name
        from robustgen.io import format1  # Its upgrades may import torch.

        return format1.TAGS.get(name, name)

    def get(self, name: str) -> Any:
        """A parameter or fitted attribute, such as ``feature_names_in_``, or None.

        An array of strings comes as a list and an inner object as a dict. What is kept in tensors comes as None.
        """
        return next((_plain(value) for key, value in self._estimator()[1] if key == name), None)

    def _estimator(self) -> tuple[str, list[Any]]:
        match self.model:
            case {"object": [str(name), {"dict": list(fields)}]}:
                return name, fields
        raise ValueError(f"{self.path} is damaged: it holds no estimator.")


def read_header(path: str | os.PathLike[str]) -> Header:
    """The header of a model file, or of the ``model.safetensors`` in a run folder."""
    path = Path(path, "model.safetensors") if os.path.isdir(path) else Path(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stored = json.loads((file.metadata() or {})["robustgen"])
        header = Header(path, int(stored["format"]), stored.get("model"), stored.get("checksum"))
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a robustgen model file, or it is truncated.") from error
    if header.format > FORMAT:
        raise ValueError(
            f"{path} has format {header.format}, newer than this robustgen reads ({FORMAT}). Upgrade robustgen."
        )
    return header


def _plain(node: Any) -> Any:
    match node:
        case list():
            return [_plain(item) for item in node]
        case {"tuple": items}:
            return tuple(_plain(items))
        case {"dict": pairs}:
            return dict(_plain(pairs))
        case {"float": text}:
            return float(text)
        case {"array": [_, _, inner]} | {"object": [_, inner]} | {"index": inner}:
            return _plain(inner)
        case dict():
            return None
    return node
