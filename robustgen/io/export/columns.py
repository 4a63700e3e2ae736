"""A `TableEncoder` as ONNX operations."""

import re

import numpy as np

from robustgen.data.columns import PERIODS, Category, Date
from robustgen.data.scaling import BOUND, FARTHEST, Scaler
from robustgen.data.tables import TableEncoder
from robustgen.io.export.filling import moments
from robustgen.io.export.graph import Graph

# onnxruntime passes each cell of an object array through str(), so this is how gaps reach the graph.
GAPS = ("", "None", "nan", "<NA>")
_DOCS = {
    "number": "A number{}, or NaN.",
    "time": "Seconds, since midnight for a time of day, or NaN.",
    "date": "Seconds since 1970 in UTC, or NaN.",
    "text": "A level, or the empty string.",
}


class Columns:
    """Declares an input for each column that `encoder` needs, or the one input "X" if it was fitted on an array."""

    def __init__(self, graph: Graph, encoder: TableEncoder) -> None:
        self.graph, self.encoder, schema = graph, encoder, encoder.schema
        self.matrix, self.inputs = "", dict[int, str]()
        self.unsure: tuple[str, str] | None = None  # The rows that have filled cells, and the spread of those.
        if not schema.named and all(schema.type_of(j).kind == "number" for j in range(len(schema))):
            self.matrix = graph.input("X", np.float64, [len(schema)], "Numbers, or NaN.")
            return
        for j, name in enumerate(schema.names):
            if schema.needed[j]:
                kind, _, unit, _ = schema.type_of(j)
                doc = _DOCS[kind].format(f" in {unit}" * bool(unit))
                self.inputs[j] = graph.input(str(name), object if kind == "text" else np.float64, [], doc)

    def encoded(self) -> str:
        """What ``encoder.transform`` returns."""
        graph, encoder, blocks = self.graph, self.encoder, []
        if len(encoder.numeric):
            numbers = self._numbers(encoder.numeric.tolist())
            blocks.append(self._filled(self._scaled(numbers, encoder.scaler), numbers))
            if len(encoder.gaps):
                blocks.append(
                    graph.cast(graph.op("IsNaN", graph.op("Gather", numbers, encoder.gaps, axis=1)), np.float32)
                )
        for j, part in encoder.parts:
            if isinstance(part, Date):
                blocks.append(self._date(self._numbers([j]), part))
            elif not isinstance(part, Category):
                raise ValueError(f"Column {encoder.names[j]!r} holds free text, which an ONNX file cannot encode.")
            elif part.width:
                codes = self._codes(j, part.codes, part.missing, part.other)
                blocks.append(graph.op("Gather", np.eye(part.width + 1, part.width, dtype=np.float32), codes))
        if not blocks:
            raise ValueError("This model uses no column, so there is nothing to export.")
        rows = graph.op("Concat", *blocks, axis=1)
        if reduction := encoder.reduction:
            kept, rest = (graph.op("Gather", rows, each, axis=1) for each in (reduction.kept, reduction.rest))
            rows = graph.op("Concat", kept, graph.op("MatMul", rest, reduction.axes.astype(np.float32)), axis=1)
        return rows

    def levels(self, k: int) -> str:
        """Column `k` of what ``encoder.levels`` returns."""
        j, levels = self.encoder.coded[k]
        if isinstance(levels.keys, np.ndarray):
            values = self.graph.cast(self.graph.op("Squeeze", self._numbers([j]), [1]), levels.keys.dtype.type)
            return self.graph.look_up(values, levels.keys, np.arange(len(levels)), -1)
        return self._codes(j, {key: code for code, key in enumerate(levels.keys)}, -1, -1)

    def _numbers(self, columns: list[int]) -> str:
        if self.matrix:
            return self.graph.op("Gather", self.matrix, columns, axis=1)
        return self.graph.op("Concat", *(self.graph.op("Unsqueeze", self.inputs[j], [1]) for j in columns), axis=1)

    def _filled(self, scaled: str, numbers: str) -> str:
        """Only the rows that have a gap with no indicator go through the filler, which costs as much as a network."""
        graph, op = self.graph, self.graph.op
        if not (filler := self.encoder.filler):
            return scaled
        unmarked = ~np.isin(np.arange(len(self.encoder.numeric)), self.encoder.gaps)
        missing = graph.cast(op("And", op("IsNaN", numbers), unmarked), np.float32)
        rows = op("Transpose", op("NonZero", op("ReduceMax", missing, [1], keepdims=0)))
        filled, spread = moments(graph, filler, op("GatherND", scaled, rows), op("GatherND", missing, rows))
        self.unsure = rows, spread
        return op("ScatterND", scaled, rows, filled)

    def _codes(self, j: int, codes: dict[str, int], missing: int, other: int) -> str:
        floats = {f"{key}.0": code for key, code in codes.items() if re.fullmatch(r"-?\d+", key)}
        known = dict.fromkeys(GAPS, missing) | floats | codes
        return self.graph.look_up(self.inputs[j], np.array([*known], object), np.array([*known.values()]), other)

    def _scaled(self, block: str, scaler: Scaler) -> str:
        op, single = self.graph.op, np.float32
        wide = op("Div", op("Sub", block, scaler.centre), scaler.scale)
        wide = op("Where", op("IsNaN", wide), 0.0, wide)
        if scaler.ranks:
            halves = np.eye(len(scaler.scale))[[j for j, _, _ in scaler.ranks]] / 2
            ranks = op("Concat", *(self._rank(wide, *each) for each in scaler.ranks), axis=1)
            wide = op("Add", op("Mul", wide, 1 - halves.sum(0)), op("MatMul", ranks, halves))
        z = op("Clip", self.graph.cast(wide, single), single(-FARTHEST), single(FARTHEST))
        return op("Div", z, op("Sqrt", op("Add", op("Mul", op("Mul", z, z), single(BOUND**-2)), single(1))))

    def _rank(self, block: str, j: int, knots: np.ndarray, ranks: np.ndarray) -> str:
        """What ``np.interp`` gives for column `j`."""
        op = self.graph.op
        climbed = op("Sub", op("Min", op("Max", op("Gather", block, [j], axis=1), knots[:-1]), knots[1:]), knots[:-1])
        return op("Add", op("MatMul", climbed, (np.diff(ranks) / np.diff(knots))[:, None]), ranks[:1])

    def _date(self, seconds: str, date: Date) -> str:
        op = self.graph.op
        within = op("Mod", seconds, PERIODS, fmod=1)
        within = op("Where", op("Less", within, 0.0), op("Add", within, PERIODS), within)  # Before 1970.
        angles, missing = op("Mul", within, 2 * np.pi / PERIODS), self.graph.cast(op("IsNaN", seconds), np.float64)
        return self._scaled(op("Concat", seconds, op("Sin", angles), op("Cos", angles), missing, axis=1), date.scaler)
