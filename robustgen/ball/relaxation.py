"""Proved margins of ReLU networks around each row, by linear relaxation, in the manner of CROWN.

Where a unit's input is known to lie in an interval, the unit lies between two lines. Carrying such lines back to the
network's input gives a linear function below each margin, whose least value over a ball or a box has a closed form.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from robustgen.ball.scored import Scored
from robustgen.networks.classifiers import Ramps, StackedMLP

MOST_PRODUCTS = 2e8  # Multiplications for one row. This many take about 5 ms, and the default network needs 1e7.
CELLS = 2**19  # Of the largest array for one batch of rows, which then stays in the processor's cache.
N_RADII = 3  # Tried for each row; more add under a percent to its distance.
FIRST_RADIUS = 0.4  # As a share of the distance that the gradient predicts, near which the proofs tend to end.


@dataclass
class Region:
    """Where rows may move from `centre`: by a length `reach`, ``(n, 1)``, or in a box by a `reach` in each feature."""

    ramps: Ramps
    centre: Tensor
    reach: Tensor
    is_box: bool

    def swing(self, c: Tensor) -> Tensor:
        """At least the change of ``ramps(x) @ c`` in the region. `c` is ``(..., n or 1, ramps.width, k)``."""
        d = self.centre.shape[1]
        slopes = c[..., :d, :]
        if self.ramps.n_ramps:
            middle, slack = self._secants
            slopes = (middle @ c[..., d:, :]).add_(slopes).abs_().add_(slack @ c[..., d:, :].abs())
        if self.is_box:
            return (self.reach[:, None] @ slopes.abs())[..., 0, :]
        return self.reach * slopes.square().sum(-2).sqrt()

    @cached_property
    def _secants(self) -> tuple[Tensor, Tensor]:
        """Each ramp changes by its feature's change times ``middle ± slack``; both are ``(n, features, ramps)``.

        An error in the slope shares the ball's length among the features, where one in the height would give each all.
        """
        weight = self.ramps.weight
        inside = 1 - torch.addmm(self.ramps.bias, self.centre, weight).abs()  # The way to the nearer kink.
        share = inside / (self.reach.expand_as(self.centre) @ weight.abs()).clamp_min(1e-20)
        least, most, gain = share.clamp(0, 1), (1 + share).clamp(0, 1), weight * self.ramps.heights / 2
        return gain * (least + most)[:, None], gain.abs() * (most - least)[:, None]


@dataclass
class Relaxation:
    """The mean of ReLU networks on shared `ramps`. Weights are ``(members, in, out)``, biases ``(members, 1, out)``."""

    ramps: Ramps
    weights: list[Tensor]
    biases: list[Tensor]

    @classmethod
    def of(cls, scored: Scored) -> Self | None:
        """None unless the network is made of dense layers and ReLUs in turn, and is not too large."""
        if isinstance(network := scored.network, StackedMLP):
            ramps, weights, biases = network.ramps, list(network.weights), list(network.biases)
            weights[-1], biases[-1] = weights[-1] * network.scale, biases[-1] * network.scale + network.shift
        else:
            dense = [[layer for layer in chain[::2] if layer.matrix is not None] for chain in scored.chains]
            shapes = {tuple(layer.matrix.shape for layer in layers if layer.matrix is not None) for layers in dense}
            if len(shapes) > 1 or not all(
                len(chain) == 2 * len(layers) - 1 and all(layer.is_relu for layer in chain[1::2])
                for chain, layers in zip(scored.chains, dense, strict=True)
            ):
                return None
            blocks = list(zip(*dense, strict=True))
            weights = [scored.placed(torch.stack([x.matrix.T for x in b if x.matrix is not None])) for b in blocks]
            biases = [scored.placed(torch.stack([layer.at_zero for layer in block])) for block in blocks]
            ramps = Ramps(weights[0].shape[1], 0)
        if weights[-1].shape[2] == 1:  # A single logit is the second of two.
            weights[-1], biases[-1] = (nn.functional.pad(last, (1, 0)) for last in (weights[-1], biases[-1]))
        products = sum(weight.shape[2] * earlier.numel() for n, weight in enumerate(weights) for earlier in weights[:n])
        return cls(ramps, weights, biases) if products <= MOST_PRODUCTS else None

    def margins(self, centre: Tensor, reach: Tensor, codes: Tensor) -> Tensor:
        """At most each row's own logit minus every other, anywhere in ``centre ± reach``; 0 in its own column."""
        at_centre, swing = self._bounds(centre, reach, codes, is_box=True)
        return at_centre - swing

    def distances(self, x: Tensor, codes: Tensor, guess: Tensor) -> Tensor:
        """For rows that are right, a length that no move which makes them wrong can be shorter than."""
        own = nn.functional.one_hot(codes, self.weights[-1].shape[2]).bool()
        logits = self.ramps(x)
        for number, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            logits = (logits.relu() if number else logits) @ weight + bias
        logits = logits.mean(0)
        margins = (logits.gather(1, codes[:, None]) - logits).clamp_min(1e-20)
        proved, radius = torch.zeros_like(guess), FIRST_RADIUS * guess
        power, tried = torch.full_like(guess, 2.0), None
        for _ in range(N_RADII):
            at_centre, swing = self._bounds(x, radius[:, None], codes, is_box=False)
            # The lines hold in the whole ball, so they prove a smaller one even if they fail at its edge.
            held = torch.where(at_centre > 0, at_centre / swing, 0).masked_fill(own, 1).amin(1).clamp_max(1)
            proved = torch.maximum(proved, held * radius)
            # The share of the margin that is used up grows like a power of the radius. Aim just short of all of it.
            used = (1 - (at_centre - swing) / margins).masked_fill(own, 0).amax(1).clamp(1e-3, 1e6)
            if tried is not None:
                power = ((used / tried[1]).log() / (radius / tried[0]).log()).nan_to_num(1).clamp(1, 6)
            tried, radius = (radius, used), radius * (0.98 / used) ** (1 / power)
        return proved

    def _bounds(self, centre: Tensor, reach: Tensor, codes: Tensor, is_box: bool) -> tuple[Tensor, Tensor]:
        """The value at the centre of a function below each margin, and at least its change within the region."""
        members, widest = len(self.weights[0]), max(weight.shape[2] for weight in self.weights)
        size = 1 + CELLS // (members * widest * max(weight.shape[1] for weight in self.weights))
        batches = zip(centre.split(size), reach.split(size), codes.split(size), strict=True)
        found = [self._carry_back(Region(self.ramps, x, far, is_box), own) for x, far, own in batches]
        return torch.cat([value for value, _ in found]), torch.cat([swing for _, swing in found])

    def _carry_back(self, region: Region, codes: Tensor) -> tuple[Tensor, Tensor]:
        features, last, bias = self.ramps(region.centre), self.weights[-1], self.biases[-1].mean(0)[0]
        c = (last[:, :, codes].mT[:, :, None] - last.mT[:, None]) / len(last)  # (members, rows, classes, units)
        value = bias[codes, None] - bias
        for number, (active, slope, gap) in reversed(list(enumerate(self._lines(region, features)))):
            # Units that lower the margin take their chord; those that raise it take the side that they are on.
            harmful = c.clamp_max(0)
            c = harmful * slope[:, :, None] + (c - harmful) * active[:, :, None]
            value = value + (harmful * gap[:, :, None] + c * self.biases[number][:, None]).sum((0, 3))
            c = (c.flatten(1, 2) @ self.weights[number].mT).unflatten(1, c.shape[1:3])
        c = c.sum(0).mT
        return value + (features[:, None] @ c)[:, 0], region.swing(c)

    def _lines(self, region: Region, features: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each hidden layer: which units are on, and `slope` and `gap` with ``0 ≤ relu(z) − slope·z ≤ gap``."""
        lines: list[tuple[Tensor, Tensor, Tensor]] = []
        exact = middle = features
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            exact, middle = exact @ weight + bias, middle @ weight + bias
            c, swing = weight[:, None], torch.zeros_like(middle)
            for earlier, (_, slope, gap) in reversed(list(zip(self.weights, lines, strict=False))):
                swing += (gap[:, :, None] @ c.abs())[:, :, 0] / 2
                c = earlier[:, None] @ (slope[..., None] * c)
            swing += region.swing(c)
            above, below = (middle + swing).clamp_min(0), (swing - middle).clamp_min(0)
            slope = above / (above + below).clamp_min(1e-20)
            lines.append((exact > 0, slope, slope * below))
            exact, middle = exact.relu(), slope * (middle + below / 2)
        return lines
