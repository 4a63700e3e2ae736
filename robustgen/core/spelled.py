"""Labels as they are written in a cell."""

import pandas as pd


def spelled(label: object) -> str:
    """A class, a number or a list of tags as text. No label is an empty cell.

    Examples
    --------
    >>> [spelled(label) for label in ("cat", 2.0, ("a", "b"), (), None)]
    ['cat', '2', 'a;b', '[]', '']
    """
    if isinstance(label, list | tuple):
        return ";".join(sorted(map(str, label))) or "[]"
    if pd.isna(label):
        return ""
    return f"{label:.15g}" if isinstance(label, float) else str(label)
