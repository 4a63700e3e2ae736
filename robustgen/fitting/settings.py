"""What the user chose, checked. The robust estimators describe each setting."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, Self

from sklearn.base import BaseEstimator
from torch import nn

from robustgen.ball.tolerated import Tolerances
from robustgen.data.rows import Encoder
from robustgen.distances import DISTANCES
from robustgen.fitting.tolerances import Box, check_amounts

Auto = Literal["auto"]


@dataclass(frozen=True)
class Settings:
    radius: float | Auto = "auto"
    label_cost: float | Auto = "auto"
    distance: str = "wasserstein"
    generator: str = "transport"
    multiplier: float | Auto = "auto"
    rectify: bool = True
    classifier: Any = None  # The user's own, of any library.
    mixup: bool = True
    augment: Callable[..., Any] | Auto | None = "auto"
    steps: int | Auto = "auto"
    tolerances: Tolerances | None = None
    box: Box | None = None  # The tolerances as the encoder sees them; see `measured_by`.

    @classmethod
    def of(cls, estimator: BaseEstimator) -> Self:
        """Those among the parameters of `estimator`."""
        chosen = estimator.get_params(deep=False)
        return cls(**{field.name: chosen[field.name] for field in fields(cls) if field.name in chosen})

    def __post_init__(self) -> None:
        for name, options in {"distance": (*DISTANCES, "transport"), "generator": ("transport", "conditional")}.items():
            if getattr(self, name) not in options:
                raise ValueError(f"{name} must be one of {options}, got {getattr(self, name)!r}.")
        for name, least in {"radius": 0, "label_cost": 0, "multiplier": 0, "steps": 1}.items():
            value = getattr(self, name)
            if value != "auto" and not (isinstance(value, Integral if least else Real) and float(value) >= least):
                raise ValueError(f"{name} must be 'auto' or a number of at least {least}, got {value!r}.")
        if (self.generator, self.distance) == ("conditional", "transport"):
            raise ValueError("The conditional generator moves no rows, so it needs a distance with a critic.")
        if not (self.augment is None or callable(self.augment) or self.augment == "auto"):
            raise ValueError(f"augment must be 'auto', None or a transform, got {self.augment!r}.")
        if not (self.classifier is None or self.own_network or self.outside):
            raise ValueError(f"classifier must be a torch module, a factory or an estimator, got {self.classifier!r}.")
        if self.tolerances is not None:
            check_amounts(self.tolerances)
            if self.generator != "transport" or self.label_cost not in ("auto", math.inf):
                raise ValueError("tolerances need the transport generator, and keep labels fixed: drop label_cost.")

    def measured_by(self, encoder: Encoder) -> Self:
        """These settings with their `box`."""
        return self if self.tolerances is None else replace(self, box=Box.of(encoder, self.tolerances))

    @property
    def measured(self) -> set[str]:
        """The names of the columns that may be off."""
        return {str(name) for name, amount in (self.tolerances or {}).items() if amount}

    @property
    def ready_made(self) -> bool:
        """Whether C is a module that the user has built, and so takes rows of a fixed width."""
        return isinstance(self.classifier, nn.Module)

    @property
    def screened(self) -> bool:
        """Whether idle features may be left out. A ready-made module and a box each expect all of them."""
        return self.tolerances is None and not self.ready_made

    @property
    def outside(self) -> bool:
        """Whether a scikit-learn estimator is to serve the predictions."""
        return hasattr(self.classifier, "fit")

    @property
    def own_network(self) -> bool:
        """Whether C is the user's torch module, or made by their factory."""
        return callable(self.classifier) and not self.outside
