"""Writing a model of a table as one ONNX file, which needs only an ONNX runtime to serve."""

import json
import os
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor, nn

import robustgen
from robustgen.core.files import atomic
from robustgen.core.model import Rows
from robustgen.data.rows import Encoder
from robustgen.data.tables import TableEncoder
from robustgen.io.export.columns import Columns
from robustgen.io.export.filling import mean_over_guesses
from robustgen.io.export.graph import Graph
from robustgen.io.export.tracing import trace
from robustgen.tasks.base import Task
from robustgen.tasks.classes import Classes
from robustgen.tasks.numbers import VALUE, Numbers
from robustgen.tasks.tags import Tags
from robustgen.views.base import Scorer
from robustgen.views.levels import LevelScores


def write_onnx(
    path: str | os.PathLike[str],
    encoder: Encoder,
    scorers: Sequence[Scorer],
    stretch: Callable[[Tensor], Rows],
    network: nn.Module,
    task: Task,
    guessing: bool = False,
) -> None:
    """Write the path from a user's columns to predictions: `encoder` and `scorers`, `stretch`, `network` and `task`.

    If `guessing`, a row with filled cells gets the mean prediction over their likely values.
    """
    if not isinstance(encoder, TableEncoder):
        raise ValueError("Only a model of a table can be exported, and not one of images or of a wide sparse matrix.")
    graph = Graph()
    columns = Columns(graph, encoder)
    blocks = [columns.encoded()]
    for scorer in scorers:
        if not isinstance(scorer, LevelScores):
            raise ValueError(f"This model has a {type(scorer).__name__}, which an ONNX file cannot hold.")
        pairs = zip(scorer.used, scorer.tables, strict=True)
        blocks += [graph.op("Gather", table.astype(np.float32), columns.levels(k)) for k, table in pairs]
    rows, width = graph.op("Concat", *blocks, axis=1), encoder.shape[0] + sum(scorer.width for scorer in scorers)

    def predict(rows: str) -> str:
        return trace(graph, lambda x: task.link(network(stretch(x)[:])), network, rows, width)

    if guessing and columns.unsure:
        found = mean_over_guesses(graph, predict, rows, *columns.unsure, len(encoder.numeric), width, task.n_outputs)
    else:
        found = predict(rows)
    model = graph.model({"robustgen": robustgen.__version__} | _outputs(graph, task, found))
    with atomic(path) as scratch:
        scratch.write_bytes(model.SerializeToString())


def _outputs(graph: Graph, task: Task, found: str) -> dict[str, str]:
    """Declare the outputs for the predicted targets `found`, and return the metadata that explains them."""
    if isinstance(task, Numbers):
        value = graph.cast(graph.op("Gather", found, VALUE, axis=1), np.float64)
        value = graph.op("Add", graph.op("Mul", value, float(task.unit)), float(task.centre))
        graph.output("prediction", value, float, [])
        return {}
    assert isinstance(task, Classes | Tags)
    names = np.array(task.classes.tolist())
    names = names if names.dtype.kind in "bif" else np.array([str(name) for name in task.classes], object)
    if isinstance(task, Tags):
        held = graph.cast(graph.op("Greater", found, np.float32(0.5)), np.int64)
        graph.output("prediction", held, np.int64, [task.n_outputs])
    else:
        best = graph.op("ArgMax", found, axis=1, keepdims=0)
        graph.output("prediction", graph.op("Gather", names, best), names.dtype, [])
    graph.output("probabilities", found, np.float32, [task.n_outputs])
    return {"classes": json.dumps(names.tolist())}
