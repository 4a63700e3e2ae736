"""Classifiers, relabelling queues and bounds for data whose labels are partly wrong."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0.dev0"

# Names resolve on first use, so that `robustgen --help` does not wait for torch.
_HOMES = {
    "ADDAClassifier": "estimators.adda",
    "AdaGAN": "estimators.ensembles",
    "Certificate": "core.certificate",
    "GAN": "estimators.gan",
    "RobustClassifier": "estimators.classifier",
    "RobustLogisticRegression": "estimators.linear",
    "RobustRegressor": "estimators.regressor",
    "WassersteinBall": "ball",
    "check_data": "inspection.check",
    "compare_radii": "inspection.radii",
    "discrepancy": "distances",
    "edgan": "estimators.ensembles",
    "find_label_issues": "estimators.issues",
    "load": "io.models",
    "weak_slices": "inspection.slices",
}
_MODULES = ("bounds", "data", "engine", "ensembles", "plots")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
