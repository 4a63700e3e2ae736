"""Torch code on rows of numbers as ONNX operations."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from robustgen.io.export.graph import Graph

# Torch's operations that are one ONNX operator on the same arguments.
_SAME = {
    **{name: name.title() for name in "abs add div exp log mul neg pow relu sigmoid sign sinh sqrt sub tanh".split()},  # noqa: SIM905
    **dict.fromkeys(["matmul", "mm", "bmm"], "MatMul"),
    "maximum": "Max",
    "minimum": "Min",
}
_UNCHANGED = ("to", "dropout", "contiguous", "clone", "detach", "alias", "lift_fresh_copy")
_RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")


class _Call(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor], network: nn.Module) -> None:
        super().__init__()
        self.function, self.network = function, network

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def trace(graph: Graph, function: Callable[[Tensor], Tensor], network: nn.Module, rows: str, width: int) -> str:
    """Apply `function`, whose weights are those of `network`, to float32 `rows`."""
    with torch.no_grad():
        shapes = ({0: torch.export.Dim.DYNAMIC},)
        module = torch.export.export(_Call(function, network), (torch.zeros(2, width),), dynamic_shapes=shapes).module()
    values: dict[fx.Node, str] = {}
    for node in module.graph.nodes:
        if node.op == "output":
            return values[node.all_input_nodes[0]]
        if node.op == "placeholder":
            values[node] = rows
        elif node.op == "get_attr" and node.users:
            values[node] = graph.constant(attrgetter(node.target)(module).float().numpy(force=True))
        elif node.op == "call_function" and isinstance(node.meta.get("val"), Tensor):  # The others check sizes.
            values[node] = _translate(graph, node, module, values)
            if node.target.__name__.partition(".")[0].endswith("_"):  # In place.
                values[node.args[0]] = values[node]
    raise AssertionError("A traced graph ends in its output.")


def _translate(graph: Graph, node: fx.Node, module: nn.Module, values: dict[fx.Node, str]) -> str:
    name, op = node.target.__name__.partition(".")[0].rstrip("_"), graph.op  # type: ignore[union-attr]
    given = node.normalized_arguments(module, normalize_to_only_use_kwargs=True)
    arguments: list[Any] = [*fx.node.map_arg(tuple(given.kwargs.values() if given else node.args), values.get)]
    shape = [size if isinstance(size, int) else -1 for size in node.meta["val"].shape]
    match name, *arguments:
        case (_, x, *_) if name in _UNCHANGED:
            return x
        case (_, x, *_) if name in _RESHAPES:
            return op("Reshape", x, shape)
        case ("add" | "sub", x, y, 1) | (_, x, y) if name in _SAME:
            return op(_SAME[name], x, y if isinstance(y, str) else np.float32(y))
        case _, x if name in _SAME:
            return op(_SAME[name], x)
        case "linear", x, weight, bias:
            product = op("MatMul", x, op("Transpose", weight))
            return op("Add", product, bias) if bias else product
        case "addmm" | "baddbmm", bias, x, weight, 1, 1:
            return op("Add", op("MatMul", x, weight), bias)
        case "hardtanh" | "clamp", x, low, high:
            return op(
                "Clip",
                x,
                *("" if end is None else end if isinstance(end, str) else np.float32(end) for end in (low, high)),
            )
        case "leaky_relu", x, slope:
            return op("LeakyRelu", x, alpha=slope)
        case "gelu", x, approximate:
            return op("Gelu", x, approximate=approximate)
        case "silu", x:
            return op("Mul", x, op("Sigmoid", x))
        case "softmax", x, axis, _:
            return op("Softmax", x, axis=axis)
        case "batch_norm", x, str(weight), str(bias), mean, variance, False, _, epsilon, _:
            return op("BatchNormalization", x, weight, bias, mean, variance, epsilon=epsilon)
        case "layer_norm", x, over, str(weight), bias, epsilon, _:
            return op("LayerNormalization", x, weight, bias or "", axis=-len(over), epsilon=epsilon)
        case "mean" | "sum", x, axes, keep, _:
            return op(f"Reduce{name.title()}", x, list(axes), keepdims=int(keep))
        case "cat", parts, axis:
            return op("Concat", *parts, axis=axis)
        case "stack", parts, axis:
            return op("Concat", *(op("Unsqueeze", part, [axis]) for part in parts), axis=axis)
        case "expand", x, *_:
            return op("Expand", x, [abs(size) for size in shape])
        case "index_select", x, axis, index:
            return op("Gather", x, graph.cast(index, np.int64), axis=axis)
        case "select", x, axis, index:
            return op("Gather", x, index, axis=axis)
        case "slice", x, axis, start, end, step:
            return op("Slice", x, [start or 0], [np.iinfo(np.int64).max if end is None else end], [axis], [step])
    raise ValueError(f"This network uses {node.target}, which cannot be exported.")
