"""A first look at the data, with quick models, before any network is trained."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor

from robustgen.core.model import Mapped, Rows
from robustgen.fitting.geometry import Geometry, two_valued
from robustgen.networks.classifiers import Ramps
from robustgen.noise.labels import Labels
from robustgen.noise.model import OVERLAP
from robustgen.noise.posterior import Audit, audit
from robustgen.noise.views import MAX_FOREST_CLASSES, forest_view, ridge_view

WIDE = 256  # More columns than this are pixels or an embedding, rather than separate measurements.


@dataclass(frozen=True)
class Survey:
    """The ground metric, the `rows` and a random `sample` of them in that metric, the views, and their audit."""

    geometry: Geometry
    rows: Rows
    sample: Tensor
    labels: Labels
    views: list[np.ndarray]
    audit: Audit | None

    @classmethod
    def of(cls, encoded: Rows, labels: Labels, seed: int) -> Self:
        chosen = np.random.default_rng(seed).permutation(len(encoded))[:4000]
        sample = encoded[torch.from_numpy(chosen[: 1000 if len(encoded.shape) > 2 else None])]
        if sample.ndim > 2:  # On pixels the quick models are so weak that the network would inherit their mistakes.
            return cls(Geometry.of(sample, labels.given[chosen[:1000]], None), encoded, sample, labels, [], None)
        views, importance = [], np.ones(encoded.shape[1])
        if labels.n_classes <= MAX_FOREST_CLASSES:
            scores, importance = forest_view(encoded, labels, seed)
            views.append(scores)
        features = ramps_for(sample * torch.from_numpy(importance + 1e-6).sqrt(), sample)
        centre = features(sample).mean(0)
        views.append(ridge_view(Mapped(encoded, lambda x: features(x) - centre, features.width), labels, seed))
        found = audit(views, None, labels, encoded, seed)
        # With many rows the network finds the features that matter better than the forest does.
        power = found.informative * np.interp(np.log(len(encoded)), np.log([10_000, 60_000]), [0.5, 0.0])
        geometry = Geometry.of(sample, labels.given[chosen], importance**power)
        return cls(geometry, geometry.stretch(encoded), geometry.stretch(sample)[:], labels, views, found)

    @property
    def overlap(self) -> float:
        """How far the classes are taken to overlap before doubt counts as noise; see `NoisyLikelihood`.

        A wide row, such as a text's embedding, all but determines its class. So does an image, but there the doubt
        is that of a network with much still to learn.
        """
        return 1.0 if self.sample.ndim > 2 else 0.0 if self.sample.shape[1] > WIDE else OVERLAP

    @cached_property
    def doubt(self) -> float:
        """The entropy that is left in the label posterior, as a share of the entropy of the classes."""
        if self.audit is None:
            return 0.0
        posterior = self.audit.posterior[:, :: 1 + len(self.rows) // 4000]
        return float(entr(posterior).sum(0).mean() / entr(self.labels.shares).sum())


def ramps_for(stretched: Tensor, sample: Tensor) -> Ramps:
    """Ramps over the columns of `sample` that matter most. Among hundreds of columns, no single one does."""
    spread = stretched.std(0, correction=0) * ~two_valued(sample)
    n_ramped = min(32, int((spread > 0).sum())) if len(spread) <= WIDE else 0
    return Ramps.over(sample, spread.topk(n_ramped).indices)
