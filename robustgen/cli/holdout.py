"""Setting rows aside for a certificate, and finding the rows that are not independent of each other."""

import numpy as np
import pandas as pd

from robustgen.cli.loading import Loaded
from robustgen.core.words import few


def related(data: Loaded) -> tuple[np.ndarray, list[str]]:
    """A number for each row, shared by copies, near copies, the rows of one item and those of one named group.

    The notes say what was found.
    """
    from robustgen.inspection.duplicates import related_rows

    groups, item = data.extras.get("groups"), None
    # The column that identifies an item is just the one that a user ignores.
    if groups is None and (ignored := [name for name, role in data.roles.items() if role.startswith("ignored")]):
        groups, item = related_rows(pd.concat([data.X, data.content[ignored]], axis=1))
    codes, column = related_rows(data.X, groups)
    if (item := item or column) is not None:
        return codes, [f"Column {item!r} seems to identify repeated items, whose rows are kept together as a group."]
    if "groups" not in data.extras and (repeats := len(codes) - len(np.unique(codes))):
        return codes, [f"{repeats:,} rows are copies or near copies of others, and are kept with them as a group."]
    return codes, []


def hold_out(data: Loaded, share: float, seed: int) -> tuple[np.ndarray, Loaded]:
    """The positions to train on, and the other rows: a random `share` of the groups of related rows, each whole."""
    groups, notes = related(data)
    for note in notes:
        data.note(note)
    candidates = np.unique(groups[data.usable])
    chosen = np.random.default_rng([seed, 2]).choice(candidates, round(share * len(candidates)), replace=False)
    if not 0 < len(chosen) < len(candidates):
        raise ValueError(f"A holdout of {share} of {len(candidates)} independent rows or groups leaves one side empty.")
    aside = np.isin(groups, chosen)
    whole = f", which are {len(chosen):,} whole groups" if aside.sum() > len(chosen) else ""
    data.note(f"Held out {aside.sum():,} random rows{whole}.")
    if data.labelling.kind != "numbers":
        taken, left = (data.labelling.counts(data.y[rows]).index for rows in (aside, ~aside))
        if len(unseen := taken.difference(left)):
            data.note(f"The hold-out took every row of class {few(unseen)}, which the model will never predict.")
    held = data.at(np.flatnonzero(aside))
    held.extras["groups"] = groups[aside]
    return np.flatnonzero(~aside), held
