"""Things about the arguments of a fit that are probably not what the user meant."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from robustgen.core.examples import Examples
from robustgen.inspection.leaks import leaking_columns
from robustgen.tasks.base import Task, Verdict
from robustgen.tasks.classes import Classes

ANNOTATOR = re.compile(
    r"(?i)(^|[\W_])(annotator|annotated.?by|label+er|label+ed.?by|rater|coder|worker.?id|tagger)(.?(id|name))?$"
)
FAINT = 0.05  # A class whose rows get this little more chance of it than other rows do is not told from them.


def remarks(X: Any, task: Task, examples: Examples, verdict: Verdict) -> Iterator[str]:
    """A sentence on each."""
    if not verdict.informative:
        yield "The features predict these labels no better than chance, so no label can be checked."
    labelled = examples.labelled.reshape(-1, *[1] * (examples.given.ndim - 1))
    for name in leaking_columns(X, np.where(labelled, examples.given, np.nan)):
        yield (
            f"Is column {name!r} a copy of the label, or made from it? It gives the label away, and would hide every "
            "wrong one. If so, leave it out."
        )
    for name in X.columns if isinstance(X, pd.DataFrame) else ():
        if ANNOTATOR.search(str(name)):
            yield (
                f"Does column {name!r} name who gave the label? As a feature it hides that person's mistakes: pass it "
                "as annotator= (--annotator) instead."
            )
    if isinstance(task, Classes) and len(task.classes) > 2 and str(task.classes[0]) == "-1":
        chance, named = verdict.prior[:, 0], examples.given == 0
        if named.any() and (len(task.classes) > 3 or chance[named].mean() - chance[~named].mean() < FAINT):
            yield "The label -1 was taken as a class. If it means no label, put None or NaN, or an empty cell, there."
