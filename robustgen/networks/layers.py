"""Reading a network as a chain of layers, each with proved norms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from robustgen.core.model import Averaged

_RESHAPES = {"identity", "flatten", "unflatten", "view", "reshape", "contiguous", "squeeze", "unsqueeze"}
_SLOPES = {"relu": 1.0, "relu6": 1.0, "tanh": 1.0, "maxmin": 1.0, "sigmoid": 0.25, "silu": 1.0999, "gelu": 1.1290}
_RESCALINGS = {"batchnorm", "add", "sub", "mul", "truediv"}


@dataclass
class Layer:
    """One step of a network, ``x ↦ σ(x)`` or ``x ↦ A·x + b``."""

    gain: float  # At least the step's Euclidean Lipschitz constant.
    width: int  # The larger of its input and output sizes.
    at_zero: Tensor  # Its output for a zero input, which is b.
    row_norms: float | None = None  # The sum of the lengths of A's rows; None if the step has no weights.
    matrix: Tensor | None = None  # A itself, for a dense layer.
    is_relu: bool = False


class MaxMin(nn.Module):
    """Sorts features in pairs. Unlike ReLU it keeps gradient norms, so depth costs no Lipschitz budget."""

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat([torch.maximum(first, second), torch.minimum(first, second)], -1)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, MaxMin) or super().is_leaf_module(module, name)


def members(network: nn.Module) -> list[nn.Module]:
    """The networks whose logits `network` averages, or itself alone."""
    return [member.eval() for member in network.unstack()] if isinstance(network, Averaged) else [network]


def traced(network: nn.Module) -> fx.Interpreter:
    """An interpreter of the network's forward pass, whose `env` keeps every intermediate value of a `run`."""
    root = nn.Sequential(network)
    try:
        graph = _Tracer().trace(root)
    except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
        raise ValueError(f"Cannot follow the forward pass of {type(network).__name__}: {error}") from error
    return fx.Interpreter(root, garbage_collect_values=False, graph=graph)


def dense(run: fx.Interpreter, node: fx.Node) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias of `node`, if it is a dense layer."""
    if _kind(run, node) != "linear":
        return None
    options = _options(run, node, "weight", "bias")
    return options["weight"], options.get("bias")


@torch.no_grad()
def layers(network: nn.Module, example: Tensor) -> list[Layer]:
    """The steps that `network`, in evaluation mode, applies to one `example` row; reshapes are left out.

    A branch, or an operation with no proved Lipschitz constant, is refused by name.
    """
    run = traced(network)
    run.run(example[None].clone())
    previous, *nodes, output = run.graph.nodes
    chain, found = {previous}, []
    for node in nodes:
        sources = chain.intersection(node.all_input_nodes)
        if not sources or _kind(run, node) in ("size", "dim") or node.args[1:] == ("shape",):
            continue
        name = f"{run.fetch_attr(node.target)} at '{node.target[2:]}'" if node.op == "call_module" else node.name
        if sources != {previous} or node.args[:1] != (previous,) or previous in (*node.args[1:], *node.kwargs.values()):
            raise ValueError(f"Cannot bound the layer {name}: the network is not a single chain there.")
        # A final log-softmax changes no difference between logits.
        if not (node is nodes[-1] and _kind(run, node) == "logsoftmax" and _options(run, node, "dim")["dim"] != 0):
            found += _measure(run, node, previous, name)
        if len(found) > 1 and found[-1].matrix is not None and found[-2].matrix is not None:
            # Dense layers in a row are one layer, whose norm is less than the product of theirs.
            first, second, offset = found[-2].matrix, found[-1].matrix, found[-1].at_zero
            found[-2:] = [_dense_layer(second @ first, found[-2].at_zero @ second.T + offset)]
        chain.add(previous := node)
    if output.args != (previous,):
        raise ValueError(f"{type(network).__name__} must return one tensor of logits.")
    return found


def _kind(run: fx.Interpreter, node: fx.Node) -> str:
    """One name for the module, function and method forms of an operation, whatever its dimension."""
    if node.op == "call_module":
        name = type(run.fetch_attr(str(node.target))).__name__.removeprefix("Parametrized")
    else:
        name = getattr(node.target, "__name__", str(node.target))
    name = name.lower().replace("_", "")
    return name[:-2] if name.endswith(("1d", "2d", "3d")) else name


def _options(run: fx.Interpreter, node: fx.Node, *positional: str) -> dict[str, Any]:
    if node.op == "call_module":
        module = run.fetch_attr(str(node.target))
        return vars(module) | {name: getattr(module, name) for name in positional}
    args, kwargs = run.fetch_args_kwargs_from_env(node)
    return dict(zip(positional, args[1:], strict=False)) | kwargs


def _measure(run: fx.Interpreter, node: fx.Node, source: fx.Node, name: str) -> list[Layer]:
    kind, options, x, y = _kind(run, node), _options(run, node), run.env[source], run.env[node]
    if kind in _RESHAPES or (kind == "dropout" and not options.get("training", True)):
        return []

    def step(value: Tensor) -> Any:
        args, kwargs = run.fetch_args_kwargs_from_env(node)
        return getattr(run, node.op)(node.target, (value.clone(), *args[1:]), kwargs)

    gain = rows = None
    if kind in _SLOPES:
        gain = _SLOPES[kind]
    elif kind in ("leakyrelu", "elu"):
        gain = max(1.0, abs(options.get("negative_slope", options.get("alpha", 1.0))))
    elif (weights := dense(run, node)) and x.ndim == 2:
        return [_dense_layer(weights[0].detach().double(), step(torch.zeros_like(x)).double())]
    elif kind == "conv" and options.get("padding_mode") == "zeros":
        # The layer unfolds its input into patches and multiplies each by the flattened kernel.
        kernel = _options(run, node, "weight")["weight"].double().flatten(1)
        gain = _spectral(kernel) * _overlap(options, x)
        rows = float(kernel.norm(dim=1).sum()) * y[0, 0].numel()
    elif kind == "maxpool" and isinstance(y, Tensor):
        gain = _overlap(_options(run, node, "kernel_size", "stride", "padding", "dilation"), x)
    elif kind in ("avgpool", "adaptiveavgpool", "mean"):
        # Schur's test: a non-negative matrix has norm at most sqrt(largest row sum * largest column sum).
        row_sums, column_sums = torch.autograd.functional.vjp(step, torch.ones_like(x), torch.ones_like(y))
        gain = float(row_sums.max() * column_sums.max()) ** 0.5
    elif kind in _RESCALINGS and x.shape == y.shape and options.get("track_running_stats", True):
        slopes = torch.autograd.functional.vjp(step, torch.ones_like(x), torch.ones_like(y))[1].abs()
        gain, rows = float(slopes.max()), float(slopes.sum())
    if gain is None:
        raise ValueError(f"Cannot bound the layer {name}: it has no proved Lipschitz constant here.")
    return [Layer(gain, max(x.numel(), y.numel()), step(torch.zeros_like(x)).double(), rows, is_relu=kind == "relu")]


def _dense_layer(matrix: Tensor, bias: Tensor) -> Layer:
    return Layer(_spectral(matrix), max(matrix.shape), bias, float(matrix.norm(dim=1).sum()), matrix)


def _spectral(matrix: Tensor) -> float:
    # A full decomposition: power iteration stops short of the norm, which would make a certificate false.
    return float(torch.linalg.matrix_norm(matrix, 2))


def _overlap(options: dict[str, Any], x: Tensor) -> float:
    """The square root of the most windows that one input can fall in."""
    size = np.broadcast_to(options["kernel_size"], x.ndim - 2)
    stride = np.array(options.get("stride") or size)
    return math.sqrt(np.where(np.equal(options.get("dilation", 1), 1), np.ceil(size / stride), size).prod())
