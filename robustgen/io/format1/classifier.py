"""Upgrades for the robust classifier and its noise model."""

from collections.abc import Callable
from typing import Any

from robustgen.core.stored import BY_TAG


def _classifier(fields: dict[str, Any]) -> None:
    if "history_" in fields:
        offset = fields.pop("_offset")
        fields["task_"] = BY_TAG["classes"].cls(fields["classes_"], offset.exp() if offset.any() else None)
        fields |= {"scorers_": [], "noise_": fields.pop("auditor_"), "noise_rate_range_": (0.0, 1.0)}


UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {"robust-classifier": _classifier}
