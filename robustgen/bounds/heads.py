"""The linear hypotheses of Adlam et al. (2019), read from a model's last layer."""

from typing import Any

import numpy as np
import torch

from robustgen.ball.scored import Scored
from robustgen.core.arrays import as_array
from robustgen.networks.layers import dense, members, traced


def last_layer(scored: Scored) -> tuple[np.ndarray, np.ndarray]:
    """Features ``(n_rows, width)`` and weights ``(width, n_outputs)`` whose product is the network's output.

    A bias is the weight of a constant feature, and the features of averaged members stand side by side.
    """
    features, weights = [], []
    for member in members(scored.network):
        run, parts = traced(member), []
        last = run.graph.output_node().all_input_nodes[0]
        for x in scored.inputs():
            with torch.no_grad():
                run.run(x)
            parts.append(as_array(run.env[last.all_input_nodes[0]]))
        if (layer := dense(run, last)) is None:
            raise ValueError(f"The network must end in a linear layer, not in {last.name}.")
        features.append(np.concatenate(parts))
        weights.append(as_array(layer[0]).T)
        if layer[1] is not None:
            features.append(np.ones((scored.n_rows, 1)))
            weights.append(as_array(layer[1])[None])
    return np.hstack(features), np.vstack(weights) / len(members(scored.network))


def embed(features: Any, X: Any) -> np.ndarray:
    """Rows as flat features: as they are, from a function or torch module, or from a fitted model's last layer."""
    if isinstance(features, torch.nn.Module):
        X = Scored(features, X).outputs
    elif features is not None:
        X = features(X) if callable(features) else last_layer(Scored(features, X))[0]
    X = as_array(X).astype(np.float64)
    if not X.size or not np.isfinite(X).all():
        raise ValueError("Each sample needs at least one row, and finite values only.")
    return X.reshape(len(X), -1)
