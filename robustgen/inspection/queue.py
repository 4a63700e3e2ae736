"""The review queue: which labels are probably wrong, and what they should be."""

from typing import Any

import numpy as np
import pandas as pd

from robustgen.core.examples import Examples
from robustgen.tasks.base import Task

FLAG_ABOVE = 0.35  # Below a half, since a missed wrong label costs more than a look at a right one.


def index_of(*candidates: Any) -> pd.Index | None:
    """The index of the first of the user's inputs that has one."""
    return next((each.index for each in candidates if isinstance(each, pd.DataFrame | pd.Series)), None)


def issue_table(
    task: Task,
    examples: Examples,
    posterior: np.ndarray,
    p_wrong: np.ndarray,
    index: pd.Index | None,
    unfamiliar: np.ndarray | None = None,
    flagged: np.ndarray | None = None,
) -> pd.DataFrame:
    """One line for each row."""
    unfamiliar = np.zeros(len(examples), bool) if unfamiliar is None else unfamiliar
    p_wrong = np.where(unfamiliar & ~examples.checked, p_wrong.clip(0, FLAG_ABOVE), p_wrong)  # Models guess there.
    flagged = (p_wrong > FLAG_ABOVE if flagged is None else flagged) & examples.labelled
    described = task.describe(examples, posterior, flagged)
    columns = {name: described.pop(name) for name in ("given", "suggested")}
    return pd.DataFrame(columns | {"p_wrong": p_wrong, "flagged": flagged, "unfamiliar": unfamiliar} | described, index)
