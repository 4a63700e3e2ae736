"""Reading, encoding and corrupting tables, images and text."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """The modules that the manual names load on first use, since some of them import torch."""
    if name in ("cache", "corruptions", "encoding", "images", "sources"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
