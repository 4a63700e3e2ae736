"""A `Filler` as ONNX operations."""

from collections.abc import Callable

import numpy as np

from robustgen.data.filling import GUESSES, SOLVING, Filler, guesses
from robustgen.data.scaling import BOUND
from robustgen.io.export.graph import Graph


def moments(graph: Graph, filler: Filler, rows: str, missing: str) -> tuple[str, str]:
    """What `Filler.fill` makes of scaled `rows`, and returns. `missing` is 1 for a gap, where `rows` has 0."""
    op, one, tiny = graph.op, np.float32(1), np.float32(1e-12)

    def dot(a: str, b: str | np.ndarray) -> str:
        return op("ReduceSum", op("Mul", a, b), [2])

    def over_parts(values: str) -> str:
        return op("Mul", op("ReduceSum", op("Mul", shares, values), [0], keepdims=0), missing)

    precisions, diagonal = graph.constant(filler.precisions), filler.precisions.diagonal(0, 1, 2)[:, None]
    gap = op("Mul", op("Sub", rows, filler.means), op("Sub", one, missing))
    pull, step, last = op("MatMul", gap, precisions), graph.constant(0 * one), graph.constant(one)
    for _ in range(SOLVING):
        descent = op("Div", op("Mul", pull, missing), -diagonal)
        size = op("Neg", dot(descent, pull))
        step, last = op("Add", descent, op("Mul", op("Div", size, last), step)), op("Add", size, tiny)
        bent = op("MatMul", step, precisions)
        length = op("Div", size, op("Add", dot(step, bent), tiny))
        gap, pull = op("Add", gap, op("Mul", length, step)), op("Add", pull, op("Mul", length, bent))
    fit = op("Sub", op("Sub", filler.offsets[:, None], dot(gap, pull)), dot(missing, np.log(diagonal)))
    shares, answers = op("Softmax", op("Mul", fit, one / 2), axis=0), op("Add", filler.means, gap)
    mean = over_parts(answers)
    apart = op("Sub", answers, mean)
    spread = op("Sqrt", over_parts(op("Add", op("Mul", apart, apart), 1 / diagonal)))
    return op("Clip", op("Add", rows, mean), -BOUND * one, BOUND * one), op("Min", spread, BOUND * one)


def mean_over_guesses(
    graph: Graph,
    predict: Callable[[str], str],
    rows: str,
    unsure: str,
    spread: str,
    numbers: int,
    width: int,
    outputs: int,
) -> str:
    """Predict `rows`; for those at the positions `unsure`, the mean over guesses at their leading `numbers`."""
    op = graph.op
    offsets = op("Pad", op("Mul", guesses(numbers)[:, None], spread), [0, 0, 0, 0, 0, width - numbers])
    tried = op("Reshape", op("Add", op("GatherND", rows, unsure), offsets), [-1, width])
    found, n = predict(op("Concat", rows, tried, axis=0)), op("Shape", rows, end=1)  # The network is stored once.
    each = op("Reshape", op("Slice", found, n, op("Shape", found, end=1)), [GUESSES, -1, outputs])
    return op("ScatterND", op("Slice", found, [0], n), unsure, op("ReduceMean", each, [0], keepdims=0))
