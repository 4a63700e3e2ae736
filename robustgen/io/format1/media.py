"""Upgrades for the encoders of text and images."""

from collections.abc import Callable
from typing import Any


def _backbone(fields: dict[str, Any]) -> None:
    fields |= {"revision": None, "brief": False, "gpu": fields.pop("device") != "cpu"}


def _text(fields: dict[str, Any]) -> None:
    fields["axes"] = None


def _images(fields: dict[str, Any]) -> None:
    fields["bits"] = 8  # Files of 16 bits were cut to their high byte.


UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {
    "backbone": _backbone,
    "text-column": _text,
    "image-encoder": _images,
    "photo-encoder": _images,
}
