"""The schema of model files: the closed list of what they may hold."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True)
class Schema:
    """How one class is stored; see `storable`."""

    tag: str
    cls: type
    fields: tuple[str, ...]
    optional: tuple[str, ...]


BY_TAG: dict[str, Schema] = {}
BY_CLASS: dict[type, Schema] = {}


def storable[T: type](tag: str, fields: str, optional: str = "") -> Callable[[T], T]:
    """Let model files hold instances of a class. The tag and the fields are the format, and its name and home are not.

    Parameters
    ----------
    tag : what files call the class
    fields : names, separated by spaces, all of which a file must have and no others
        Of a torch module they are the constructor's arguments, which are stored with its ``state_dict``. Of an
        estimator they are the fitted attributes, which are stored with its parameters. Otherwise they are attributes.
    optional : attributes that an instance need not have
    """

    def register(cls: T) -> T:
        BY_TAG[tag] = BY_CLASS[cls] = Schema(tag, cls, tuple(fields.split()), tuple(optional.split()))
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

    return register
