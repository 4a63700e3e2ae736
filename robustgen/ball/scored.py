"""One view of "a model and its labelled rows", whatever kind of model it is."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special
from sklearn.utils.validation import check_array, validate_data
from torch import Tensor, nn

from robustgen.networks.layers import Layer, layers, members

GIVEN_SPACE = "the features as given"
INDEPENDENT = "the rows are independent draws from one population: none is a copy of another, or shares its group"
UNSEEN = "neither the rows nor their groups played a part in training, stopping or tuning"


def as_array(values: Any) -> np.ndarray:
    """`values` in NumPy, also from a tensor that has a gradient or is on another device."""
    if isinstance(values, Tensor):
        return (values.double() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)


def class_codes(classes: Any, labels: Any) -> np.ndarray:
    """The position of each label in `classes`, or -1."""
    position = {label: code for code, label in enumerate(as_array(classes).tolist())}
    codes, distinct = pd.factorize(as_array(labels))
    return np.array([*(position.get(label, -1) for label in distinct.tolist()), -1])[codes]


def unwrap(model: Any, X: Any = None) -> tuple[Any, Any, str]:
    """Look inside searches and pipelines: the final model, its input, and the name of its feature space."""
    space = GIVEN_SPACE
    while not isinstance(model, nn.Module):
        if hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif hasattr(model, "named_steps"):
            if len(model) > 1 and X is not None:
                X, space = model[:-1].transform(X), "the output of the pipeline's transformers"
            model = model[-1]
        else:
            break
    if hasattr(model, "encoder_"):
        space = model.ball_.space if hasattr(model, "ball_") else "the model's encoded features"
    return model, X, space


def training_share(model: Any, X: Any, y: Any) -> float | None:
    """The estimated share of these rows that `model` was trained on; None if it keeps no fingerprint."""
    model, X, _ = unwrap(model, X)
    if getattr(model, "fingerprint_", None) is None:
        return None
    return model.fingerprint_.copied(model.encode(X), class_codes(model.classes_, y))


def check_holdout(model: Any, X: Any, y: Any) -> tuple[bool, str]:
    """Refuse rows that are mostly training data. Otherwise say whether some are, with a note for the reader."""
    share = training_share(model, X, y)
    if share is None:
        return False, "The model keeps no fingerprint of its training rows, so overlap with them was not checked."
    if share > 0.5:
        raise ValueError(
            f"About {share:.0%} of these rows are the model's training data, on which its error is too low to "
            "certify. Set hold-out rows aside before fitting."
        )
    if share:
        return True, f"About {share:.0%} of these rows are the model's training data, so nothing is guaranteed."
    return False, ""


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
        self.rows: Any = model.encode(X) if ours else _checked(model, X)
        self.n_rows, self.shape = self.rows.shape[0], tuple(self.rows.shape[1:])
        if not self.n_rows:
            raise ValueError("X has no rows.")
        network = _network(model)
        weight = next(network.parameters(), torch.empty(0, dtype=torch.float64))
        self.device, self.dtype = weight.device, torch.promote_types(weight.dtype, torch.float32)
        self.network = copy.deepcopy(network).to(self.dtype).eval().requires_grad_(False)

    @cached_property
    def codes(self) -> np.ndarray:
        classes = np.arange(self.logits.shape[1]) if self.classes is None else self.classes
        y = as_array(self.y)
        if y.shape != (self.n_rows,):
            raise ValueError(f"Expected one label for each of {self.n_rows} rows, got shape {y.shape}.")
        codes = class_codes(classes, y)
        if (codes < 0).any():
            raise ValueError(f"The label {y[codes < 0].tolist()[0]!r} is not among the model's classes {classes}.")
        return codes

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
        """The layers of each member."""
        example = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
        return [layers(member, example) for member in members(self.network)]

    @property
    def is_linear(self) -> bool:
        steps = [layer for chain in self.chains for layer in chain]
        return len(steps) == 1 and steps[0].matrix is not None

    def forward(self, x: Tensor) -> Tensor:
        return _two_sided(self.network(x.clone()))  # The first layer may work in place.

    def inputs(self) -> Iterator[Tensor]:
        size = min(2048, 1 + 2**18 // math.prod(self.shape))
        for start in range(0, self.n_rows, size):
            part = self.rows[start : start + size]
            part = part.toarray() if sparse.issparse(part) else part
            yield torch.tensor(as_array(part), dtype=self.dtype, device=self.device)

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        start = 0
        for x in self.inputs():
            yield x, torch.tensor(self.codes[start : start + len(x)], device=self.device)
            start += len(x)

    def gradient(self, score: Any, x: Tensor, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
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


def _network(model: Any) -> nn.Module:
    if isinstance(model, nn.Module):
        return model
    if isinstance(getattr(model, "network_", None), nn.Module):
        return model.network_
    if not all(hasattr(model, name) for name in ("coef_", "intercept_", "classes_")):
        raise TypeError(f"This bound needs a torch module, or a fitted network or linear model; got {model!r}.")
    if hasattr(model, "decision_function_shape") and len(model.classes_) > 2:
        raise TypeError(f"{model!r} votes between pairs of classes, so its coefficients do not give logits.")
    coef = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    weight = torch.tensor(np.atleast_2d(coef), dtype=torch.float64)
    network = nn.Linear(weight.shape[1], len(weight), device="meta")
    network.weight = nn.Parameter(weight)
    network.bias = nn.Parameter(torch.tensor(model.intercept_ + np.zeros(len(weight))))
    return network
