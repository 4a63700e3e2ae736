"""Upgrades for the encoders of tables."""

from collections.abc import Callable
from typing import Any

from robustgen.data.columns import Date
from robustgen.data.kinds import FORMAT_1, IGNORED, ColumnType
from robustgen.data.schema import Schema


def _table(fields: dict[str, Any]) -> None:
    """Gather the schema, whose roles format 1 kept only as the first word of each note."""
    fields["schema"] = schema = object.__new__(Schema)
    schema.frame, schema.names = fields.pop("frame"), fields.pop("names")
    schema.dtypes, schema.notes = fields.pop("types"), fields.pop("notes")
    schema.roles = [note.split()[0].rstrip(",") for note in schema.notes]
    numeric, lenient, parts = set(fields["numeric"].tolist()), fields.pop("lenient"), dict(fields["parts"])
    schema.needed = [role not in IGNORED or j in numeric for j, role in enumerate(schema.roles)]
    schema.written = {}
    for j in (j for j, kind in enumerate(schema.dtypes) if kind not in "fiub"):
        if isinstance(part := parts.get(j), Date):
            schema.written[j] = ColumnType("date", FORMAT_1, lenient=vars(part).pop("lenient"))
        else:
            schema.written[j] = ColumnType("number" if j in numeric else "text", FORMAT_1, lenient=j in lenient)
    fields["coded"], fields["filler"] = [], None
    del fields["n_columns"], fields["named"]


UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = {"table-encoder": _table}
