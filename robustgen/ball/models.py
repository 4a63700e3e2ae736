"""Finding, in whatever a user passes as a model, the network that makes its predictions."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special
from sklearn.base import BaseEstimator, is_regressor
from torch import nn

from robustgen.core.arrays import as_array, class_codes
from robustgen.core.model import Encoded, Tasked, Trained

GIVEN_SPACE = "the features as given"
N_PROBED = 64  # Rows at which coefficients are compared with the model's own answers.
PRECISION = 1e-4  # Of those answers, as a share of the largest score. Many libraries predict in float32.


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
    return model, X, _encoded_space(model) if isinstance(model, Encoded) else space


def _encoded_space(model: Encoded) -> str:
    notes = dict.fromkeys(model.encoder_.describe().values())
    if model.encoder_.kind == "embedding":
        return f"the embedding that encode returns ({'; '.join(notes)})"
    space = model.ball_.space if isinstance(model, Trained) else "the model's encoded features"
    embedded = "; ".join(note for note in notes if "embedded by" in note)
    return f"{space}, beside an embedding ({embedded})" if embedded else space


def network_of(model: Any) -> nn.Module:
    """The module that gives the logits of `model`. For a linear model from another library, see `check_linear`."""
    if isinstance(model, nn.Module):
        return model
    tags = isinstance(model, Tasked) and model.task_.kind == "tags"
    if tags or (isinstance(model, BaseEstimator) and is_regressor(model)):
        raise TypeError(f"This bound needs one class a row. bounds.certify bounds the error of {model!r}.")
    if isinstance(network := getattr(model, "network_", None), nn.Module):
        return network
    if not all(hasattr(model, name) for name in ("coef_", "intercept_", "classes_", "predict")):
        raise TypeError(f"This bound needs a torch module, or a fitted network or linear model; got {model!r}.")
    if hasattr(model, "decision_function_shape") and len(model.classes_) > 2:
        raise TypeError(f"{model!r} votes between pairs of classes, so its coefficients do not give logits.")
    coef = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    weight = torch.tensor(np.atleast_2d(coef), dtype=torch.float64)
    if max(len(weight), 2) != len(model.classes_):
        raise TypeError(f"{model!r} does not have one row of coef_ for each class, so they do not give logits.")
    network = nn.Linear(weight.shape[1], len(weight), device="meta")
    network.weight = nn.Parameter(weight)
    network.bias = nn.Parameter(torch.tensor(model.intercept_ + np.zeros(len(weight))))
    return network


def check_linear(model: Any, network: nn.Linear, rows: np.ndarray | sparse.csr_array) -> bool:
    """Refuse a model that does not predict as `network` does; say whether its probabilities may be the softmax.

    Agreement on the rows says little about the boundary, so they are also moved to just either side of it.
    """
    weight, bias = as_array(network.weight), as_array(network.bias)
    if len(weight) == 1:
        weight, bias = np.vstack([0 * weight, weight]), np.r_[0, bias]
    x = rows[:: 1 + rows.shape[0] // N_PROBED]
    x = np.asarray(x.toarray() if isinstance(x, sparse.sparray | sparse.spmatrix) else x, float)
    logits = x @ weight.T + bias
    close = PRECISION * max(1.0, (np.abs(x) @ np.abs(weight).T + np.abs(bias)).max())
    second, first = logits.argsort(1)[:, -2:].T
    normal, margin = weight[first] - weight[second], np.ptp(np.sort(logits)[:, -2:], axis=1)
    toward = -normal / np.maximum(np.square(normal).sum(1, keepdims=True), 1e-300)
    probes = np.vstack([x, *(x + toward * (margin[:, None] + side * close) for side in (-2, 2))])
    logits = probes @ weight.T + bias
    given = pd.DataFrame(probes, columns=model.feature_names_in_) if hasattr(model, "feature_names_in_") else probes
    chosen = class_codes(model.classes_, model.predict(given))
    if (chosen < 0).any() or (logits[np.arange(len(probes)), chosen] < logits.max(1) - close).any():
        raise TypeError(
            f"{model!r} does not predict the class with the largest X @ coef_.T + intercept_, so a worst case of "
            "those scores would be about another model. bounds.certify needs only predict."
        )
    if not hasattr(model, "predict_proba"):
        return True
    return bool(np.allclose(model.predict_proba(given), special.softmax(logits, 1), atol=close))
