"""One view of "a model and its labelled rows", whatever kind of model it is."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse, special
from sklearn.utils.validation import check_array, validate_data
from torch import Tensor, nn

from robustgen.ball.models import check_linear, network_of, unwrap
from robustgen.core.arrays import as_array, class_codes, label_array
from robustgen.core.model import Selected
from robustgen.networks.layers import Layer, layers, members

Score = Callable[[Tensor, Tensor], Tensor]  # Of each row, from its logits and its class number.


class Scored:
    """A frozen copy of a model's network, with rows in its input space and labels as class numbers.

    `model` is a torch module that returns logits (one logit means two classes), a fitted robustgen estimator, a
    linear scikit-learn classifier, or a pipeline or search that ends in one of those.
    """

    @torch.inference_mode(False)
    def __init__(self, model: Any, X: Any, y: Any = None) -> None:
        model, X, self.space = unwrap(model, X)
        self.classes, self.y = getattr(model, "classes_", None), y
        ours = self.classes is not None and hasattr(model, "encode")
        self.loss_assumptions = () if ours else ("the model's probabilities are the softmax of its scores",)
        network = network_of(model)
        self.rows: Any = model.encode(X) if ours else _checked(model, X)
        self.n_rows, self.shape = self.rows.shape[0], tuple(self.rows.shape[1:])
        if not self.n_rows:
            raise ValueError("X has no rows.")
        self.is_softmax = True
        if isinstance(network, nn.Linear) and not ours and network is not model:
            self.is_softmax = check_linear(model, network, self.rows)
        weight = next(network.parameters(), torch.empty(0, dtype=torch.float64))
        self.device, self.dtype = weight.device, torch.promote_types(weight.dtype, torch.float32)
        self.network = copy.deepcopy(network).to(self.dtype).eval().requires_grad_(False)

    @property
    def loss_note(self) -> str:
        return "" if self.is_softmax else "The model's probabilities are not that softmax, so this is not its own loss."

    def only(self, kept: np.ndarray) -> Self:
        """The same model on the rows in the mask `kept`."""
        part, positions = object.__new__(type(self)), np.flatnonzero(kept)
        vars(part).update({name: value for name, value in vars(self).items() if not hasattr(type(self), name)})
        held = isinstance(self.rows, np.ndarray) or sparse.issparse(self.rows)
        part.rows = self.rows[positions] if held else Selected(self.rows, torch.from_numpy(positions))
        part.y, part.n_rows = self.labels[positions], len(positions)
        return part

    @cached_property
    def labels(self) -> np.ndarray:
        if (y := label_array(self.y)).shape != (self.n_rows,):
            raise ValueError(f"Expected one label for each of {self.n_rows} rows, got shape {y.shape}.")
        return y

    @cached_property
    def codes(self) -> np.ndarray:
        classes = np.arange(self.logits.shape[1]) if self.classes is None else self.classes
        codes = class_codes(classes, y := self.labels)
        if (codes < 0).any():
            raise ValueError(f"The label {y[codes < 0].tolist()[0]!r} is not among the model's classes {classes}.")
        return codes

    @property
    def outputs(self) -> np.ndarray:
        """What the network returns, whatever it means."""
        return np.concatenate([as_array(self.network(x)) for x in self.inputs()])

    @cached_property
    def logits(self) -> np.ndarray:
        if sparse.issparse(self.rows) and type(self.network) is nn.Linear:
            bias = 0.0 if self.network.bias is None else as_array(self.network.bias)
            logits = as_array(_two_sided(torch.tensor(self.rows @ as_array(self.network.weight).T + bias)))
        else:
            logits = np.concatenate([as_array(self.forward(x)) for x in self.inputs()])
        if not np.isfinite(logits).all():
            raise ValueError("The model's output has NaN or infinite values; check its weights and X.")
        if self.classes is None and _is_one_sigmoid(self.network, next(self.inputs())[:2]):
            # Read as a logit, a probability always votes for class 1, so the bound would be about another classifier.
            raise ValueError("The module returns a probability, not a logit. Pass it without its final sigmoid.")
        return logits

    @cached_property
    def margins(self) -> np.ndarray:
        """Each row's own logit minus every other; infinite in the label's own column."""
        own = np.arange(self.n_rows), self.codes
        margins = self.logits[own][:, None] - self.logits
        margins[own] = np.inf
        return margins

    @cached_property
    def losses(self) -> np.ndarray:
        return special.logsumexp(self.logits, 1) - self.logits[np.arange(self.n_rows), self.codes]

    @cached_property
    def chains(self) -> list[list[Layer]]:
        """The layers of each member, on the CPU, since their norms need float64."""
        example = torch.zeros(self.shape, dtype=self.dtype)
        return [layers(member, example) for member in members(copy.deepcopy(self.network).cpu())]

    @property
    def is_linear(self) -> bool:
        steps = [layer for chain in self.chains for layer in chain]
        return len(steps) == 1 and steps[0].matrix is not None

    def forward(self, x: Tensor) -> Tensor:
        return _two_sided(self.network(x.clone()))  # The first layer may work in place.

    def placed(self, values: Tensor) -> Tensor:
        """`values` in the network's precision and on its device."""
        return values.to(self.dtype).to(self.device)

    def inputs(self) -> Iterator[Tensor]:
        size = min(2048, 1 + 2**18 // math.prod(self.shape))
        for start in range(0, self.n_rows, size):
            part = self.rows[start : start + size]
            part = part.toarray() if sparse.issparse(part) else part
            yield self.placed(torch.tensor(as_array(part)))

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        start = 0
        for x in self.inputs():
            yield x, torch.tensor(self.codes[start : start + len(x)], device=self.device)
            start += len(x)

    def gradient(self, score: Score, x: Tensor, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits at `x`, each row's ``score(logits, codes)`` and its gradient in that row."""
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            logits = self.forward(x)
            scores = score(logits, codes)
            return logits.detach(), scores.detach(), torch.autograd.grad(scores.sum(), x)[0]


def row_norms(x: Tensor) -> Tensor:
    """Each row's Euclidean length, shaped to broadcast against `x`."""
    return torch.linalg.vector_norm(x, dim=tuple(range(1, x.ndim)), keepdim=True)


def row_losses(logits: Tensor, codes: Tensor) -> Tensor:
    """Each row's cross-entropy."""
    return nn.functional.cross_entropy(logits, codes, reduction="none")


def _two_sided(logits: Tensor) -> Tensor:
    logits = logits.reshape(len(logits), -1)
    return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


@torch.inference_mode(False)
@torch.enable_grad()
def _is_one_sigmoid(network: nn.Module, x: Tensor) -> bool:
    """Whether the network has a single output, whose last step apart from reshaping is a sigmoid."""
    output = network(x.clone().requires_grad_().clone())
    step = output.grad_fn
    while step is not None and step.name().startswith(("View", "UnsafeView", "Reshape", "Squeeze", "Select")):
        step = step.next_functions[0][0]
    return output.numel() == len(x) and step is not None and step.name().startswith("Sigmoid")


def _checked(model: Any, X: Any) -> Any:
    X = as_array(X) if isinstance(X, Tensor) else X
    if hasattr(model, "n_features_in_"):
        return validate_data(model, X, accept_sparse="csr", reset=False)
    return check_array(X, accept_sparse="csr", allow_nd=True)
