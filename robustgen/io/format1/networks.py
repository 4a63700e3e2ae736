"""Upgrades for the classifier's players and its geometry."""

from collections.abc import Callable
from typing import Any

UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {}
