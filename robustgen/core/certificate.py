"""The one type in which every bound is returned."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Certificate:
    """An upper bound, with everything needed to read it correctly.

    Attributes
    ----------
    value, lower, observed : float
        The upper bound on `quantity` under `distribution`, a value known to be reached, and the plain measurement.
    delta : float or None
        The chance, over the draw of the sample, that the bound fails. None if no chance is involved.
    radius, label_cost, space : float, float, str or None
        The Wasserstein ball, if there is one, and the space in which it is measured.
    assumptions : tuple of str
        What must be true for the bound to hold. The data cannot confirm these.
    estimate, vacuous : bool
        Whether the result guarantees nothing, and whether it says nothing new. `note` gives the reason.

    Examples
    --------
    >>> print(Certificate("error rate", 0.03, "the given labels", observed=0.0, delta=0.05))
    Certificate: error rate <= 0.03 with 95% confidence
      distribution  the given labels
      observed      0
    """

    quantity: str
    value: float
    distribution: str
    lower: float | None = None
    observed: float | None = None
    delta: float | None = None
    radius: float | None = None
    label_cost: float | None = None
    space: str | None = None
    assumptions: tuple[str, ...] = ()
    estimate: bool = False
    vacuous: bool = False
    note: str = ""
    details: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if math.isnan(self.value):
            raise ValueError(f"The bound on the {self.quantity} is NaN; check the model's weights and the data.")
        object.__setattr__(self, "value", float(self.value))
        object.__setattr__(self, "vacuous", bool(self.vacuous or self.value == math.inf))

    @property
    def status(self) -> str:
        """``"certificate"``, ``"estimate"`` or ``"vacuous"``."""
        if self.vacuous:
            return "vacuous"
        return "estimate" if self.estimate else "certificate"

    def to_dict(self) -> dict[str, Any]:
        """The fields and the status as plain values. JSON has no infinity, so that is the string ``"inf"``."""
        text = json.dumps({"status": self.status, **asdict(self)}, default=lambda number: number.item())
        return json.loads(text, parse_constant=lambda name: str(float(name)))

    def to_json(self) -> str:
        """`to_dict` as strict JSON."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __str__(self) -> str:
        confidence = "" if self.delta is None else f" with {100 * (1 - self.delta):.10g}% confidence"
        lines = [
            ("distribution", self.distribution),
            ("observed", None if self.observed is None else f"{self.observed:.4g}"),
            ("at least", None if self.lower is None else f"{self.lower:.4g}"),
            ("radius", None if self.radius is None else f"{self.radius:.4g} in {self.space}"),
            ("label cost", None if self.label_cost is None else f"{self.label_cost:.4g}"),
            *(("assumes", assumption) for assumption in self.assumptions),
            ("note", self.note),
        ]
        head = f"{self.status.capitalize()}: {self.quantity} <= {self.value:.4g}{confidence}"
        return "\n".join([head, *(f"  {name:<13} {text}" for name, text in lines if text)])
