"""Turning a model into JSON and tensors, and back, by the schema of `core.stored`."""

import copy
import inspect
import math
import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

import robustgen
from robustgen.core.stored import BY_CLASS, BY_TAG, Schema
from robustgen.io import foreign, format1


def _parameters(cls: type) -> dict[str, Any]:
    """The default of each parameter of an estimator; nothing for another class."""
    listed = inspect.signature(cls).parameters if issubclass(cls, BaseEstimator) else {}
    return {name: parameter.default for name, parameter in listed.items()}


class Writer:
    """Turns a value into JSON, in which every object is ``{kind: content}``, and collects its tensors."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.seen: dict[Any, tuple[str, Tensor]] = {}  # A nested module's weights are met twice but stored once.

    def pack(self, value: object) -> Any:
        match value:
            case np.generic() if not isinstance(value, np.datetime64):
                return self.pack(value.item())
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.pack(item) for item in value]
            case tuple():
                return {"tuple": self.pack(list(value))}
            case dict():
                return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
            case os.PathLike() | torch.device():
                return str(value)
            case np.random.RandomState():
                return None
            case pd.Timestamp() | np.datetime64():
                return {"time": pd.Timestamp(value).isoformat()}
            case Tensor():
                identity = value.data_ptr(), value.shape, value.stride(), value.dtype
                name, _ = self.seen.setdefault(identity, (str(len(self.seen)), value))
                self.tensors[name] = value.detach().cpu().contiguous().clone()
                return {"tensor": name}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"numbers": self.pack(torch.tensor(value.copy()))}
            case np.ndarray():
                return {"array": [value.dtype.str, value.shape, self.pack(list(value.ravel()))]}
            case pd.Index():
                return {"index": self.pack(value.to_numpy())}
            case pd.Series():
                return {"series": self.pack([value.to_numpy(), value.index, value.name])}
        return self._pack_object(value)

    def _pack_object(self, value: object) -> Any:
        cls = value if isinstance(value, type) else type(value)
        if schema := BY_CLASS.get(cls):
            if value is cls:
                return {"class": schema.tag}
            if isinstance(value, nn.Module):
                arguments = {name: vars(value)["arguments"][name] for name in schema.fields}
                return {"module": [schema.tag, self.pack(arguments), self.pack(dict(value.state_dict()))]}
            defaults = _parameters(cls)
            held = vars(value) | {name: defaults[name] for name in getattr(cls, "_unsaved", ())}
            kept = {name: held[name] for name in (*defaults, *schema.fields, *schema.optional) if name in held}
            _check_fields(schema, kept)
            return {"object": [schema.tag, self.pack(kept)]}
        if isinstance(value, nn.Module):
            return {"own_module": self.pack([getattr(value, "made_for", None), dict(value.state_dict())])}
        if foreign.is_estimator(value):
            return {"skops": self.pack(np.frombuffer(foreign.dumps(value), np.uint8))}
        if callable(value):
            return {"own_factory": None}
        raise TypeError(f"A model file cannot hold a {cls.__name__}.")


class Reader:
    """The inverse of `Writer`. It builds only `storable` classes and what the caller supplied."""

    def __init__(self, tensors: dict[str, Tensor], classifier: object, version: int) -> None:
        self.tensors, self.classifier, self.old = tensors, classifier, version == 1

    def unpack(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.unpack(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        content = self.unpack(content)
        readers: dict[str, Callable[[Any], object]] = {
            "float": float,
            "tuple": tuple,
            "dict": dict,
            "time": pd.Timestamp,
            "tensor": self.tensors.__getitem__,
            "numbers": Tensor.numpy,
            "array": lambda parts: np.array(parts[2], dtype=parts[0]).reshape(parts[1]),
            "index": pd.Index,
            "series": lambda parts: pd.Series(parts[0], parts[1], name=parts[2]),
            "class": lambda name: self._schema(name).cls,
            "module": lambda parts: self._module(*parts),
            "object": lambda parts: self._object(*parts),
            "own_factory": lambda _: self._own(),
            "own_module": lambda parts: self._own_module(*parts),
            "skops": lambda numbers: foreign.loads(numbers.tobytes(), self.classifier),
        }
        return readers[kind](content)

    def _schema(self, name: str) -> Schema:
        tag = format1.TAGS[name] if self.old else name
        for home in robustgen._HOMES.values():  # A class is listed once its module is imported.
            if tag not in BY_TAG:
                import_module(f"robustgen.{home}")
        return BY_TAG[tag]

    def _upgraded(self, schema: Schema, fields: dict[str, Any]) -> dict[str, Any]:
        if self.old:
            fields = _parameters(schema.cls) | fields
            format1.UPGRADES.get(schema.tag, lambda _: None)(fields)
        return fields

    def _module(self, name: str, arguments: dict[str, Any], state: dict[str, Tensor]) -> nn.Module:
        schema = self._schema(name)
        arguments = self._upgraded(schema, arguments | {"state": state})
        state = arguments.pop("state")
        _check_fields(schema, arguments)
        return _filled(schema.cls(**arguments), state)

    def _object(self, name: str, fields: dict[str, Any]) -> object:
        schema = self._schema(name)
        fields = self._upgraded(schema, fields)
        # Format 1 also kept whatever attributes a user had added.
        _check_fields(schema, fields, extra=self.old)
        instance: object = object.__new__(schema.cls)
        vars(instance).update(fields)
        return instance

    def _own(self) -> Any:
        if self.classifier is None:
            raise ValueError("This model uses a network of your own: call load(path, classifier=...) with it.")
        return self.classifier

    def _own_module(self, made_for: Any, state: dict[str, Tensor]) -> nn.Module:
        own = self._own()
        module = copy.deepcopy(own).cpu() if isinstance(own, nn.Module) else own(*made_for)
        module.made_for = made_for
        return _filled(module, state)


def _check_fields(schema: Schema, fields: dict[str, Any], extra: bool = False) -> None:
    parameters = set(_parameters(schema.cls))
    unfitted = parameters and not set(schema.fields) & set(fields)  # An estimator that is the setting of another.
    needed = parameters if unfitted else parameters | set(schema.fields)
    if missing := needed - set(fields):
        raise KeyError(f"a {schema.tag} lacks {sorted(missing)}")
    if not extra and (unknown := set(fields) - needed - set(schema.optional)):
        raise KeyError(f"a {schema.tag} has no {sorted(unknown)}")


def _filled(module: nn.Module, state: dict[str, Tensor]) -> nn.Module:
    module.load_state_dict(state)
    return module.eval()
