import math

import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional

from robustgen.core.random import seeded
from robustgen.networks.layers import layers
from robustgen.networks.lipschitz import LipschitzClassifier, margin_slopes


class Forward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.conv, self.dense = function, nn.Conv2d(2, 3, 3), nn.Linear(12, 2)

    def forward(self, x):
        return self.function(self, x)


def batch_norm():
    layer = nn.BatchNorm2d(2)
    layer.running_var, layer.running_mean = torch.tensor([0.1, 4.0]), torch.tensor([1.0, -2.0])
    return layer


STEPS = [
    lambda: nn.Conv2d(2, 3, 3, padding=1),
    lambda: nn.Conv2d(2, 4, 3, stride=2, groups=2),
    lambda: nn.Conv2d(2, 1, 2, stride=2, dilation=2),
    lambda: nn.Conv2d(2, 3, (1, 3), padding="same"),
    lambda: nn.MaxPool2d(2),
    lambda: nn.MaxPool2d(3, stride=1, padding=1),
    lambda: nn.AvgPool2d(3, stride=2, padding=1, count_include_pad=False),
    lambda: nn.AdaptiveAvgPool2d(4),
    lambda: nn.LeakyReLU(3.0),
    lambda: nn.GELU("tanh"),
    nn.GELU,
    nn.SiLU,
    nn.ELU,
    nn.Sigmoid,
    batch_norm,
]


@pytest.mark.parametrize("make", STEPS)
def test_each_layer_bounds_its_jacobian(make):
    with seeded(0):
        step, points = make().double().eval(), 2 * torch.randn(4, 1, 2, 6, 6, dtype=torch.float64)
    if isinstance(step, nn.Conv2d):
        step.weight.data.abs_()  # Overlapping windows then add up, which is the worst case.
    (layer,) = layers(step, points[0, 0])
    jacobians = torch.stack([torch.func.jacrev(step)(x).reshape(-1, 72).detach() for x in points])
    largest = torch.linalg.matrix_norm(jacobians, 2).max()
    assert layer.gain / 2 <= largest <= layer.gain + 1e-9
    if layer.row_norms is not None:
        assert jacobians[0].norm(dim=1).sum() <= layer.row_norms + 1e-9


def test_a_handwritten_forward_pass_is_followed():
    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.conv((x - 0.5) / 0.25)), 2)
        x = functional.dropout(x.view(x.size(0), -1), training=self.training)
        return functional.log_softmax(self.dense(x.reshape(x.shape[0], -1)), dim=1)

    network = Forward(forward).eval()
    gains = [layer.gain for layer in layers(network, torch.zeros(2, 6, 6))]
    conv, dense = (torch.linalg.matrix_norm(m.weight.flatten(1), 2).item() for m in (network.conv, network.dense))
    assert gains == approx([1, 4, 3 * conv, 1, 1, dense], rel=1e-5)


@pytest.mark.parametrize(
    ("network", "named"),
    [
        (nn.Sequential(nn.ReLU(), nn.LayerNorm(6)), "LayerNorm.* at '1'"),
        (nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"), "Conv2d"),
        (nn.BatchNorm2d(2, track_running_stats=False), "BatchNorm2d"),
        (Forward(lambda _, x: x + x.relu()), "add"),
        (Forward(lambda _, x: x * x), "mul"),
        (Forward(lambda _, x: 1 / x), "truediv"),
        (Forward(lambda _, x: (x.mul_(9), x.relu())[1]), "relu"),
        (Forward(lambda _, x: functional.dropout(x)), "dropout"),
        (Forward(lambda _, x: x if x.sum() > 0 else -x), "Cannot follow"),
    ],
)
def test_what_cannot_be_bounded_is_named(network, named):
    with seeded(0), pytest.raises(ValueError, match=named):
        layers(network.eval(), torch.zeros(2, 6, 6))


@pytest.mark.parametrize(("shape", "n_classes"), [((3,), 2), ((2, 5, 5), 3), ((4,), 12)])
def test_the_classifier_keeps_its_constant_whatever_its_weights(shape, n_classes):
    with seeded(0):
        network, x = LipschitzClassifier(shape, n_classes, lipschitz=3.0, hidden=(8, 8)), torch.randn(1, *shape)
        for parameter in network.parameters():
            nn.init.normal_(parameter, std=5)
    chain = layers(network, x[0])
    assert math.prod(layer.gain for layer in chain) == approx(3, rel=1e-5)
    jacobian = torch.func.jacrev(network)(x).reshape(n_classes, -1).detach().double()
    assert (torch.cdist(jacobian, jacobian) <= margin_slopes([chain], n_classes) + 1e-5).all()
