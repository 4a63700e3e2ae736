"""What counts as a gap: in a column of numbers or dates, and among annotators' votes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

# Among categories and labels these may be meant, so there only an empty cell is a gap.
MISSING = frozenset(["", "-", "--", "?", ".", "na", "n/a", "nan", "nat", "null", "none", "#n/a", "<na>"])
ABSTENTIONS = (("NA",), (-1, "-1"))  # As R writes them, and as labelling rules do.


def no_vote(votes: np.ndarray, labels: Iterable[object] = ()) -> np.ndarray:
    """Mark the gaps among `votes`: None, NaN and empty text, or else "NA", or else -1.

    A mark is a class instead if it is among `labels`, or if it has only one rival, as in votes of +1 and -1. If no
    row has a label to tell by, it is also a class when gaps are written another way.

    Examples
    --------
    >>> no_vote(np.array([[0, -1], [1, 1]])).tolist(), no_vote(np.array([[1, -1], [1, 1]])).any().item()
    ([[False, True], [False, False]], False)
    """
    codes, values = pd.factorize(np.asarray(votes).ravel())
    values, named = values.tolist(), {label for label in set(labels) if not pd.isna(label)}
    gaps = np.array([*(value == "" for value in values), True])  # The last stands for None and NaN.
    for marks in ABSTENTIONS:
        found = np.array([*(value in marks for value in values), False])
        others = {*values, *named} - {"", *marks}
        if len(others) > 1 and not named.intersection(marks) and (named or not gaps[codes].any()):
            gaps |= found
    return gaps[codes].reshape(np.shape(votes))
