"""Upgrades for the robust classifier and its noise model."""

from collections.abc import Callable
from typing import Any

UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {}
