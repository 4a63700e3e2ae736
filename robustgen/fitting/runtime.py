"""From an estimator's parameters to the engine's surroundings."""

import hashlib
import os
import re
import sys

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

import robustgen
from robustgen.core.model import Rows
from robustgen.core.processes import world
from robustgen.engine import Runtime

_NO_EFFECT = ("checkpoint", "verbose", "device")  # The runtime adds the kind of device that it resolves.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # In the repr of a function, and different in every process.


def runtime_for(estimator: BaseEstimator, *data: Rows | np.ndarray | None) -> Runtime:
    """The runtime for fitting `estimator` on `data`: encoded rows, tensors, numeric arrays or None."""
    seed = int(check_random_state(estimator.random_state).randint(2**31))
    needs_key = estimator.checkpoint is not None or world()[1] > 1 or "WORLD_SIZE" in os.environ
    key = _key(estimator, data) if needs_key else ""
    return Runtime(seed, estimator.device, estimator.max_time, estimator.checkpoint, key, estimator.verbose)


def _key(estimator: BaseEstimator, data: tuple[Rows | np.ndarray | None, ...]) -> str:
    """A digest of the settings and the data; of data read in batches, 100,000 evenly spaced rows.

    It knows a factory or a transform only by name. The engine's `Checkpoint` tells them apart by what they do.
    """
    settings = {name: value for name, value in estimator.get_params(deep=False).items() if name not in _NO_EFFECT}
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        described = repr((robustgen.__version__, type(estimator).__name__, settings))
    digest = hashlib.sha256(_ADDRESS.sub("", described).encode())
    for module in settings.values():
        for weight in module.parameters() if isinstance(module, torch.nn.Module) else ():
            digest.update(weight.detach().float().cpu().numpy().tobytes())
    for rows in data:
        if rows is not None:
            digest.update(repr(tuple(rows.shape)).encode())
            stride = 1 if isinstance(rows, np.ndarray | torch.Tensor) else len(rows) // 100_000 + 1
            for index in torch.arange(0, len(rows), stride).split(4096):
                part = rows[index.numpy()] if isinstance(rows, np.ndarray) else rows[index].cpu().numpy()
                digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()
