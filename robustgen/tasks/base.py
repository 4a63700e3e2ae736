"""What a fit needs to know of a kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from torch import Tensor

from robustgen.core.examples import Examples

NETWORK = "network"  # The name under which the members' out-of-sample predictions join the views'.


@dataclass(frozen=True)
class Verdict:
    """What the evidence says of some examples. Arrays are shaped ``(n, n_outputs)``, apart from `p_wrong`.

    Attributes
    ----------
    prior : the prediction of each true target from the features alone, without its own label
    posterior : the same, in the light of the label, the votes or the check
    teaching : the share of what C learns of a row that should be its `prior`, and not its `posterior`
    p_wrong : the chance that the given label is wrong, shaped ``(n,)``
    rate, rate_range : the share of wrong labels, and what the evidence cannot rule out at 90%
    noise : the fitted noise model, which is stored, and which `Task.judge_new` gets back
    informative : whether the features predict the labels better than chance
    findings : anything else, such as a transition matrix, by the name of the estimator's attribute
    """

    prior: np.ndarray
    posterior: np.ndarray
    teaching: float
    p_wrong: np.ndarray
    rate: float
    rate_range: tuple[float, float]
    noise: Any
    informative: bool = True
    findings: dict[str, Any] = field(default_factory=dict)

    def toward(self, other: Self, share: float) -> Self:
        """This verdict, with that `share` of the `other` one's opinion of the labels."""

        def blend(name: str) -> Any:
            return np.add(own := getattr(self, name), np.subtract(getattr(other, name), own) * share)

        low, high = blend("rate_range").tolist()
        blended = {"posterior": blend("posterior"), "p_wrong": blend("p_wrong"), "rate": float(blend("rate"))}
        return replace(self, **blended, rate_range=(low, high))


class Task(ABC):
    """A kind of target, fitted to the labels at hand. It is stored with the model.

    A label has three forms: the user's *values*; their *code*, an array with a row for each; and *targets*, a vector
    of `n_outputs` for each row, of which a weighted mean is a valid target again.
    """

    # What a view predicts: the chances of exclusive classes, of independent tags, or the mean of numbers.
    kind: ClassVar[Literal["classes", "tags", "numbers"]]
    class_weights: Tensor | None = None  # Factors on the targets in the loss.
    effort: ClassVar[float] = 1.0  # Factors on the recipe's steps for flat rows,
    mixing: ClassVar[float] = 1.0  # and on its mixup.
    # Whether the members learn only the posterior. A lesson that holds other rows' predictions echoes their own fold.
    patient: ClassVar[bool] = False

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The width of the targets, and of the network's output."""

    @abstractmethod
    def code(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Check the user's values, and return their code and which rows have a label."""

    @abstractmethod
    def targets(self, given: np.ndarray) -> np.ndarray:
        """Coded labels, taken at their word, as float32 targets. Those of unlabelled rows are finite."""

    def signal(self, given: np.ndarray) -> np.ndarray:
        """What the views should predict of coded labels, shaped ``(n, width)``."""
        return self.targets(given)

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, shaped ``(n,)``."""

    @abstractmethod
    def link(self, outputs: Tensor) -> Tensor:
        """The network's outputs as predicted targets."""

    def neutral(self, outputs: Tensor) -> Tensor:
        """The outputs without any lean that the user asked for, as by class weights."""
        return outputs

    @abstractmethod
    def judge(self, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        """Pool out-of-sample `views`, fit the noise, and weigh each label.

        The quick views predict the `signal`. The one called `NETWORK`, if present, predicts the true targets.
        """

    def glance(self, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        """As much of `judge` as `mended` and `start` need, before there is a network."""
        return self.judge(examples, views, seed)

    def rejudge(self, earlier: Verdict, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        """The same, once the network has learned from an `earlier` verdict."""
        return self.judge(examples, views, seed)

    @abstractmethod
    def judge_new(self, noise: Any, examples: Examples, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior and `p_wrong` of rows that played no part in fitting `noise` or in predicting `prior`."""

    def teachable(self, examples: Examples) -> np.ndarray:
        """How far, from 0 to 1, each row's lesson may be a prediction in place of its own label."""
        return (~(examples.trusted | examples.checked)).astype(np.float32)

    def mended(self, examples: Examples, verdict: Verdict) -> Examples | None:
        """Better examples for the views to look at a second time, if the `verdict` on their first look gives any."""
        return None

    def start(self, examples: Examples, verdict: Verdict | None) -> np.ndarray:
        """What the members learn until they are first judged. `verdict` is on the views, if there are any."""
        return self.targets(examples.given)

    def revise(self, verdict: Verdict, examples: Examples, predicted: np.ndarray) -> Verdict:
        """The verdict in the light of a better model, which has however seen every label."""
        return verdict

    def calibrate(self, outputs: Tensor, verdict: Verdict, examples: Examples) -> tuple[float, Tensor | float]:
        """The scale and shift that turn the finished network's `outputs` on the examples into its predictions."""
        return 1.0, 0.0

    @abstractmethod
    def describe(self, examples: Examples, posterior: np.ndarray, flagged: np.ndarray) -> dict[str, Any]:
        """The queue's columns in the user's values: at least ``given`` and ``suggested``."""
