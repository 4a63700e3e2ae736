"""The transport generators, which are given C's gradient and move real rows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from robustgen.core.random import Random
from robustgen.core.stored import storable

Losses = Callable[[Tensor, Tensor], Tensor]  # C's loss for each row, from the rows and their labels.

DENSE_WIDTH, CONV_WIDTH = 32, 8
LONGEST = 1.25  # In radii. Left free, G would spend all on carrying a few rows into another class.
WIDEST_TURN = 0.7  # Turning further off the gradient never raises the loss: it only dodges the critic.
RESTRAINT_GAIN = 5  # G has few turns, in which a large multiplier must be able to stop it.
FAR = 1e3  # At this distance a linear C is sure of one class, so its gradient no longer depends on the row.
TINY = 1e-20


@storable("gradient-mover", "shape n_classes flips bounded")
class Mover(nn.Module):
    """Moves each row by the radius along C's gradient, and learns to correct that direction and length.

    The corrections start at zero, so an untrained mover plays the best response to a linearised C. The gradient is
    taken at a random probe within the radius, since C could learn to be flat at the rows themselves.

    Parameters
    ----------
    shape : of one row
    n_classes : the width of the labels
    flips : whether labels move too, where that buys more loss than moving the row does
    bounded : False gives a batch's whole budget to one row. That is the true worst case for a linear C.
    """

    def __init__(self, shape: tuple[int, ...], n_classes: int, flips: bool = False, bounded: bool = True) -> None:
        super().__init__()
        self.flips, self.bounded, width = flips, bounded, DENSE_WIDTH if len(shape) == 1 else CONV_WIDTH
        self.context, self.spending = nn.Linear(n_classes + 1, width), _silent(nn.Linear(width, 2))
        self.restraint = nn.Parameter(torch.zeros(()))
        self.inward: nn.Module
        self.outward: nn.Module
        if len(shape) == 1:
            self.inward, self.outward = nn.Linear(2 * shape[0], width), _silent(nn.Linear(width, shape[0]))
        else:  # At half the resolution, which costs little beside the classifier.
            self.inward = nn.Conv2d(2 * shape[0], width, 3, 2, 1)
            self.outward = nn.Sequential(_silent(nn.Conv2d(width, 4 * shape[0], 3, padding=1)), nn.PixelShuffle(2))

    def forward(
        self, x: Tensor, labels: Tensor, losses: Losses, radius: float, label_cost: float, rng: Random
    ) -> tuple[Tensor, Tensor]:
        """The moved rows and labels. Their mean cost is near `radius`, and the ball's `project` holds it there."""
        offset = _along(rng.uniform(len(x)), x) * _unit(rng.normal(*x.shape))
        probe = x + (radius * offset if self.bounded else FAR * _unit(offset))
        at_probe, slope = _gradient(lambda rows: losses(rows, labels), probe)
        steepness, uphill = slope.flatten(1).norm(dim=1), _unit(slope)
        turn, spending = self.corrections(x, labels, uphill, steepness)
        direction = _unit(uphill + turn)
        lengths = radius * LONGEST * (spending[:, 0] - math.log(LONGEST - 1)).sigmoid()
        if self.flips:
            prices = _gradient(lambda soft: losses(x, soft), labels)[1]
            highest, worst = prices.max(1, keepdim=True)
            worth = (highest[:, 0] - (prices * labels).sum(1)) / label_cost
            on_labels = (spending[:, 1] + 2 * (worth.clamp_min(TINY) / (steepness.mean() + TINY)).log()).sigmoid()
            mass, lengths = (lengths * on_labels / label_cost).clamp_max(1), lengths * (1 - on_labels)
            labels = labels.lerp(torch.zeros_like(labels).scatter(1, worst, 1.0), mass[:, None])
        if self.bounded:
            return _worse(x + direction * _along(lengths, x), probe, at_probe, labels, losses), labels
        with torch.no_grad():
            gains = losses(x + lengths.sum() * direction, labels) - losses(x, labels)
        lengths = lengths.sum() * (torch.arange(len(x), device=x.device) == gains.argmax())
        return x + direction * _along(lengths, x), labels

    def effort(self) -> Tensor | float:
        """The share of the projected move that G makes. Within the projection, shorter moves would have no gradient."""
        free = 1 - RESTRAINT_GAIN * self.restraint
        return free.detach().clamp(0, 1) + (free - free.detach())

    @torch.no_grad()
    def constrain(self) -> None:
        """Call after each step, so that `effort` never has far to come back from its limits."""
        self.restraint.clamp_(0, 1 / RESTRAINT_GAIN)

    def corrections(self, x: Tensor, labels: Tensor, uphill: Tensor, steepness: Tensor) -> tuple[Tensor, Tensor]:
        """What to add to the unit vectors `uphill`, and two logits a row: of its length, and of its label's share."""
        root = math.sqrt(x[0].numel())  # So that the entries of a unit vector are as large as those of a row.
        context = self.context(torch.cat([labels, steepness.log1p()[:, None]], 1))
        hidden = (self.inward(torch.cat([x, root * uphill], 1)) + context.view(len(x), -1, *[1] * (x.ndim - 2))).relu()
        turn = self.outward(hidden).to(x.dtype).tanh() * (WIDEST_TURN / root)
        if x.ndim > 2:
            turn, hidden = turn[..., : x.shape[2], : x.shape[3]], hidden.mean((2, 3))
        return turn * self.bounded, self.spending(hidden).to(x.dtype)


@storable("box-mover", "shape n_classes")
class BoxMover(Mover):
    """Moves each feature within its tolerance: at first to the corner that C's gradient points at.

    Attributes
    ----------
    amounts, limits : a feature is ``z / √(1 + (z/limit)²)``, and `z` may be off by its amount
    flags : for each feature, the one that marks it as missing, in which case it stays; or -1
    """

    amounts: Tensor
    limits: Tensor
    flags: Tensor

    def __init__(self, shape: tuple[int, ...], n_classes: int) -> None:
        super().__init__(shape, n_classes)
        self.register_buffer("amounts", torch.zeros(shape))
        self.register_buffer("limits", torch.ones(shape))
        self.register_buffer("flags", torch.full(shape, -1))

    def corners(self, x: Tensor) -> Tensor:
        """The lowest and the highest corner of each row's box, shaped ``(2, *x.shape)``."""
        amounts = self.amounts * ((self.flags < 0) | (x[:, self.flags] == 0))
        plain = x * (1 - (x / self.limits).square()).clamp_min(1e-7).rsqrt()
        ends = torch.stack([plain - amounts, plain + amounts])
        return torch.where(amounts > 0, ends * (1 + (ends / self.limits).square()).rsqrt(), x)

    def forward(
        self, x: Tensor, labels: Tensor, losses: Losses, radius: float, label_cost: float, rng: Random
    ) -> tuple[Tensor, Tensor]:
        low, high = self.corners(x)
        probe = low.lerp(high, rng.uniform(*x.shape))
        at_probe, slope = _gradient(lambda rows: losses(rows, labels), probe)
        steepness, uphill = slope.norm(dim=1), _unit(slope * (high - low))
        turn, _ = self.corrections(x, labels, uphill, steepness)
        # The value is a corner's, while the gradient is that of a soft choice between the two.
        leaning = (uphill + turn).tanh()
        corner = low.lerp(high, (leaning > 0) + (leaning - leaning.detach()) / 2)
        return _worse(corner, probe, at_probe, labels, losses), labels


def _gradient(losses: Callable[[Tensor], Tensor], at: Tensor) -> tuple[Tensor, Tensor]:
    """The `losses`, and their gradient."""
    with torch.enable_grad():
        values = losses(at := at.detach().requires_grad_())
        return values.detach(), torch.autograd.grad(values.sum(), at, materialize_grads=True)[0]


def _worse(moved: Tensor, probe: Tensor, at_probe: Tensor, labels: Tensor, losses: Losses) -> Tensor:
    """Keep the probe where the move helps C. Otherwise C learns to read each row's label from how it was moved."""
    with torch.no_grad():
        helped = losses(moved, labels) < at_probe
    return torch.where(_along(helped, moved), probe, moved)


def _unit(rows: Tensor) -> Tensor:
    return normalize(rows.flatten(1), eps=1e-12).view(rows.shape)


def _along(values: Tensor, rows: Tensor) -> Tensor:
    return values.view(-1, *[1] * (rows.ndim - 1))


def _silent(layer: nn.Module) -> nn.Module:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer
