"""The closed list of classes that a model file may name."""

import functools
import inspect
from typing import Any, TypeVar

from torch import nn

T = TypeVar("T", bound=type)

STORABLE: dict[str, type] = {}


def storable(cls: T) -> T:
    """Let instances of `cls` be written to model files, under the class's name.

    A torch module is stored as its constructor's arguments and its ``state_dict``; any other object as its
    attributes. Both are part of the file format, so renaming either needs a migration.
    """
    STORABLE[cls.__name__] = cls
    if issubclass(cls, nn.Module):
        construct = cls.__init__

        @functools.wraps(construct)
        def remember(self: nn.Module, *args: Any, **kwargs: Any) -> None:
            construct(self, *args, **kwargs)
            given = inspect.signature(construct).bind(self, *args, **kwargs)
            given.apply_defaults()
            vars(self)["arguments"] = dict(list(given.arguments.items())[1:])

        cls.__init__ = remember  # type: ignore[method-assign]
    return cls
