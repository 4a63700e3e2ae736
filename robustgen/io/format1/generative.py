"""Upgrades for GANs, mixtures and adapted classifiers."""

from collections.abc import Callable
from typing import Any

UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {}
