"""Upgrades for the encoders of text and images."""

from collections.abc import Callable
from typing import Any

UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {}
