"""Upgrades for the encoders of tables."""

from collections.abc import Callable
from typing import Any


def _table(fields: dict[str, Any]) -> None:
    fields["coded"] = []


UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {"table-encoder": _table}
