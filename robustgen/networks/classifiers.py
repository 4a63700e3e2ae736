"""Classifiers made of members, each of which can be kept blind to one fold of the data."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from robustgen.core.stored import storable

MAX_RAMPED = 32  # Columns. More would cost more than the rest of the first layer.
MAX_STEPS, STEP_WIDTH, STEP_HEIGHT = 24, 0.05, 0.5  # Steep ramps. Half of one's run and rise, in standard deviations.
# No steep ramp has this share of the rows within this many deviations, as a heap of zeros would be: a slight error of
# measurement would carry them all across.
CROWDED, NEAR = 0.5, 0.3
SLANT = 3.0  # Half of the run and rise of a ramp across several columns, in deviations. It is straight for most rows.


def two_valued(sample: Tensor) -> Tensor:
    """Which columns are indicators or constant."""
    return ((sample == sample.amin(0)) | (sample == sample.amax(0))).all(0)


class Members(nn.Module):
    """Networks whose mean logits, times `scale` plus `shift`, are the prediction."""

    scale: Tensor
    shift: Tensor

    def __init__(self, size: int, n_classes: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("shift", torch.zeros(n_classes))

    def embed(self, x: Tensor) -> Tensor:
        """The part that all members share. It has no trained weights, and mixup mixes its output."""
        return x

    def dealt(self, embedded: Tensor) -> Tensor:
        """The raw logits of row r from member ``r % size``, shaped ``(n, n_classes)``."""
        raise NotImplementedError

    def member(self, number: int) -> nn.Module:
        """One member as an ordinary module that gives raw logits."""
        raise NotImplementedError

    def first(self, size: int) -> Self:
        """A network of only the first `size` members."""
        raise NotImplementedError

    def calibrate(self, scale: float, shift: Tensor | float) -> None:
        self.scale.fill_(scale)
        self.shift.copy_(torch.as_tensor(shift))

    def unstack(self) -> list[nn.Module]:
        last = nn.Linear(len(self.shift), len(self.shift), device="meta")
        last.weight, last.bias = nn.Parameter(self.scale.expand_as(self.shift).diag()), nn.Parameter(self.shift.clone())
        return [nn.Sequential(self.member(number), last) for number in range(self.size)]


@storable("ramps", "n_features n_ramps")
class Ramps(nn.Module):
    """Appends clipped linear ramps, mostly of single features. With them a network learns thresholds as a tree does."""

    weight: Tensor
    bias: Tensor
    heights: Tensor

    def __init__(self, n_features: int, n_ramps: int) -> None:
        super().__init__()
        self.n_ramps, self.width = n_ramps, n_features + n_ramps
        self.register_buffer("weight", torch.zeros(n_features, n_ramps))
        self.register_buffer("bias", torch.zeros(n_ramps))
        self.register_buffer("heights", torch.ones(n_ramps))

    @classmethod
    def where_useful(cls, sample: Tensor, stretched: Tensor, separate: bool) -> Self:
        """Ramps over the columns of `sample` that are widest when `stretched`, if they are `separate` measurements."""
        spread = stretched.std(0, correction=0) * ~two_valued(sample)
        return cls.over(sample, spread.topk(min(MAX_RAMPED, int((spread > 0).sum())) * separate).indices)

    @classmethod
    def over(cls, sample: Tensor, columns: Tensor) -> Self:
        """Ramps at the quantiles of the given columns of `sample`."""
        n_knots = max(3, min(6, 96 // max(1, len(columns))))
        ramps, chosen = cls(sample.shape[1], len(columns) * n_knots), sample[:, columns]
        if len(columns):
            spreads = chosen.std(0).repeat(n_knots)
            knots = chosen.quantile((torch.arange(n_knots) + 0.5) / n_knots, dim=0).flatten()
            slopes = n_knots / 2 / spreads
            ramps.weight[columns.repeat(n_knots), torch.arange(len(knots))] = slopes
            ramps.bias, ramps.heights = -knots * slopes, spreads / n_knots**0.5
        return ramps

    def with_steps(self, sample: Tensor, cuts: Sequence[tuple[int, float]]) -> Self:
        """These ramps and steep ones at the first `cuts`, each a column of `sample` and a threshold.

        Where no row has a value near the threshold, as between two counts, the ramp spans the whole gap.
        """
        indicators = two_valued(sample).tolist()
        if not (cuts := [cut for cut in cuts if not indicators[cut[0]]][:MAX_STEPS]):
            return self
        columns, thresholds = map(torch.tensor, zip(*cuts, strict=True))
        values = sample[:, columns]
        below = values.where(values <= thresholds, values.amin(0)).amax(0)
        above = values.where(values > thresholds, values.amax(0)).amin(0)
        knots, spreads = (below + above) / 2, values.std(0)
        slopes = 1 / torch.maximum(STEP_WIDTH * spreads, above - knots)
        kept = ((values - knots).abs() < NEAR * spreads).float().mean(0) < CROWDED
        weight = nn.functional.one_hot(columns, sample.shape[1]).T * slopes
        return self._with(weight[:, kept], -(knots * slopes)[kept], STEP_HEIGHT * spreads[kept])

    def with_slants(self, sample: Tensor, directions: Tensor) -> Self:
        """These ramps and one across each of the `directions`, along which `sample` has variance 1."""
        weight = directions / SLANT
        return self._with(weight, -sample.mean(0) @ weight, torch.full(weight.shape[1:], SLANT))

    def _with(self, weight: Tensor, bias: Tensor, heights: Tensor) -> Self:
        ramps = type(self)(len(weight), self.n_ramps + len(bias))
        ramps.weight = torch.cat([self.weight, weight], 1)
        ramps.bias, ramps.heights = torch.cat([self.bias, bias]), torch.cat([self.heights, heights])
        return ramps

    def forward(self, x: Tensor) -> Tensor:
        if not self.n_ramps:
            return x
        ramps = nn.functional.hardtanh(torch.addmm(self.bias, x, self.weight), inplace=True)
        return torch.cat([x.to(ramps.dtype), ramps * self.heights.to(ramps.dtype)], 1)

    def as_hinges(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """``A, a, B, b`` with ``self(x) = relu(x·A + a)·B + b``."""
        ones, slopes = torch.ones_like(self.weight[:, 0]), self.weight.norm(dim=0)
        A = torch.cat([ones.diag(), self.weight / slopes, -ones.diag(), self.weight / slopes], 1)
        a = torch.cat([0 * ones, (self.bias + 1) / slopes, 0 * ones, (self.bias - 1) / slopes])
        gains = torch.cat([ones, slopes * self.heights]).diag()
        return A, a, torch.cat([gains, -gains]), torch.cat([0 * ones, -self.heights])


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[0], weight.shape[1], device="meta")
    layer.weight, layer.bias = nn.Parameter(weight.detach().T.clone()), nn.Parameter(bias.detach().flatten().clone())
    return layer


@storable("stacked-mlp", "ramps hidden n_classes size")
class StackedMLP(Members):
    """ReLU networks on `ramps`, stacked so that one batched product runs a layer of them all."""

    def __init__(self, ramps: Ramps, hidden: tuple[int, ...], n_classes: int, size: int) -> None:
        super().__init__(size, n_classes)
        self.ramps, self.hidden = ramps, hidden
        shapes = list(pairwise([ramps.width, *hidden, n_classes]))
        self.weights = nn.ParameterList((2 * torch.rand(size, a, b) - 1) / a**0.5 for a, b in shapes)
        self.biases = nn.ParameterList((2 * torch.rand(size, 1, b) - 1) / a**0.5 for a, b in shapes)

    def embed(self, x: Tensor) -> Tensor:
        return self.ramps(x)

    def _layers(self, h: Tensor, part: slice) -> Tensor:
        layers = list(zip(self.weights, self.biases, strict=True))
        for weight, bias in layers[part]:
            h = torch.baddbmm(bias, h, weight)
            h = h if weight is layers[-1][0] else h.relu_()
        return h

    def dealt(self, embedded: Tensor) -> Tensor:
        return (
            self._layers(embedded.unflatten(0, (-1, self.size)).transpose(0, 1), slice(None))
            .transpose(0, 1)
            .flatten(0, 1)
        )

    def features(self, x: Tensor) -> Tensor:
        """The last hidden layers of all members, side by side."""
        return self._layers(self.ramps(x).expand(self.size, -1, -1), slice(-1)).transpose(0, 1).flatten(1)

    def head(self, features: Tensor) -> Tensor:
        weight, bias = self.weights[-1].flatten(0, 1) / self.size, self.biases[-1].mean(0)
        return torch.addmm(bias, features, weight) * self.scale + self.shift

    def forward(self, x: Tensor) -> Tensor:
        logits = self._layers(self.ramps(x).expand(self.size, -1, -1), slice(None))
        # Added in order, since `mean` would round a row by its place in the batch.
        total = sum((logits[member] for member in range(1, self.size)), logits[0])
        return total / self.size * self.scale + self.shift

    def member(self, number: int) -> nn.Sequential:
        layers = [_linear(weight[number], bias[number]) for weight, bias in zip(self.weights, self.biases, strict=True)]
        return nn.Sequential(self.ramps, *[step for layer in layers for step in (layer, nn.ReLU())][:-1])

    def unstack(self) -> list[nn.Module]:
        """The members as plain chains of dense layers and ReLUs, with the ramps and the scale folded in."""
        chains: list[nn.Module] = []
        for number in range(self.size):
            layers = [(weight[number], bias[number]) for weight, bias in zip(self.weights, self.biases, strict=True)]
            layers[-1] = layers[-1][0] * self.scale, layers[-1][1] * self.scale + self.shift
            if self.ramps.n_ramps:
                A, a, B, b = self.ramps.as_hinges()
                layers[:1] = (A, a), (B @ layers[0][0], b @ layers[0][0] + layers[0][1])
            chains.append(nn.Sequential(*[step for layer in layers for step in (_linear(*layer), nn.ReLU())][:-1]))
        return chains

    def first(self, size: int) -> Self:
        kept = copy.deepcopy(self)
        kept.size = vars(kept)["arguments"]["size"] = size
        kept.weights, kept.biases = (
            nn.ParameterList(p.detach()[:size].clone() for p in ps) for ps in (self.weights, self.biases)
        )
        return kept


@storable("committee", "modules n_classes")
class Committee(Members):
    """Separate modules as members: convolutional networks, or copies of a user's own."""

    def __init__(self, modules: Sequence[nn.Module], n_classes: int) -> None:
        super().__init__(len(modules), n_classes)
        self.members = nn.ModuleList(modules)

    def dealt(self, embedded: Tensor) -> Tensor:
        logits = [member(embedded[number :: self.size].contiguous()) for number, member in enumerate(self.members)]
        return torch.stack(logits, 1).flatten(0, 1)

    def features(self, x: Tensor) -> Tensor:
        """What the first member, a `ConvNet`, feeds its last layer."""
        return self.members[0].body(x)  # type: ignore[operator]

    def head(self, features: Tensor) -> Tensor:
        return self.members[0].last(features) * self.scale + self.shift  # type: ignore[operator]

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members]).mean(0) * self.scale + self.shift

    def member(self, number: int) -> nn.Module:
        return self.members[number]

    def first(self, size: int) -> Self:
        return type(self)(list(self.members[:size]), len(self.shift)).to(self.shift.device)


@storable("conv-net", "shape n_classes width depth")
class ConvNet(nn.Module):
    """Blocks of 3 x 3 convolutions with batch normalisation, halving the image and doubling `width` between them."""

    def __init__(self, shape: tuple[int, ...], n_classes: int, width: int = 16, depth: int = 1) -> None:
        super().__init__()
        channels, side, self.body = shape[0], min(shape[1:]), nn.Sequential()
        for block in range(max(3, (side // 3).bit_length() - 1)):
            for layer in range(depth + (block > 0)):
                n_out = width * 2 ** min(block, 3)
                pool = [nn.MaxPool2d(2, ceil_mode=True)] * (layer == 0 and side >= 8)
                convolution = nn.Conv2d(channels, n_out, 3, padding=1, bias=False)
                self.body.extend([convolution, *pool, nn.BatchNorm2d(n_out), nn.ReLU(inplace=True)])
                channels, side = n_out, -(-side // 2) if pool else side
        self.body.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
        self.last = nn.Linear(channels, n_classes)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.body(x))
