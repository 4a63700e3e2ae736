"""Setting rows aside for a certificate."""

import numpy as np
import pandas as pd

from robustgen.cli.loading import Loaded
from robustgen.core.words import few
from robustgen.data.subsets import one_of_each


def hold_out(data: Loaded, share: float | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions to train on, and positions for a certificate: independent rows, so only one of each group."""
    rows = np.arange(len(data.y))
    if not share:
        return rows, rows[:0]
    groups, rng = data.extras.get("groups", rows), np.random.default_rng([seed, 2])
    usable = rows[pd.notna(data.y) & (data.extras.get("sample_weight", 1) > 0)]
    candidates = usable[one_of_each(groups[usable], rng)]
    held = np.sort(rng.choice(candidates, round(share * len(candidates)), replace=False))
    train = rows[~np.isin(groups, groups[held])]
    if not 0 < len(held) < len(candidates):
        raise ValueError(f"A holdout of {share} of {len(candidates)} rows or groups leaves one side empty.")
    data.note(f"Held out {len(rows) - len(train):,} random rows.")
    if "groups" in data.extras:
        data.note(f"They are {len(held):,} whole groups, of which one row each is scored.")
    if unseen := set(data.y[held]) - set(data.y[train]):
        data.note(f"The hold-out took every row of class {few(sorted(unseen))}, which the model will never predict.")
    return train, held
