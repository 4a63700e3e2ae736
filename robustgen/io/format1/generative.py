"""Upgrades for GANs, mixtures and adapted classifiers."""

from collections.abc import Callable
from typing import Any


def _gan(fields: dict[str, Any]) -> None:
    if "judge_" in fields:  # Otherwise it is the unfitted pattern of an AdaGAN.
        fields["tilt_"] = None


def _adda(fields: dict[str, Any]) -> None:
    fields["fingerprint_"] = None


UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {"gan": _gan, "adda-classifier": _adda}
