"""Reading a target whose columns, or pixels, are in other units than the source's."""

import copy
from typing import Any

import numpy as np
import pandas as pd
import torch

from robustgen.data.images import ImageEncoder
from robustgen.data.rows import Encoder
from robustgen.data.tables import TableEncoder

EDGE = 10  # The distinct values at the end of a column that show how closely they lie there.
TOUCHING = 5  # A gap of up to this many times that spacing is no gap: chance exceeds it less than once in 100.


def has_units(encoder: Encoder) -> bool:
    """Whether `rescaled` has anything to convert."""
    return isinstance(encoder, ImageEncoder) or (isinstance(encoder, TableEncoder) and len(encoder.numeric) > 0)


def rescaled(own: Encoder, X: Any, chosen: torch.Tensor, X_target: Any, others: torch.Tensor) -> Encoder:
    """A copy of `own` under which the target's columns, or its pixels, have the source's location and spread."""
    new = copy.copy(own)
    if isinstance(new, ImageEncoder):
        ends = (np.quantile(own.read(x)[index], [0.005, 0.995]) for x, index in ((X, chosen), (X_target, others)))
        (low, high), (target_low, target_high) = ends
        gain = float((target_high - target_low) / (high - low)) if high > low and target_high > target_low else 1.0
        new.centre, new.scale = new.centre + float(target_low - gain * low) * new.scale, new.scale * gain
    elif isinstance(new, TableEncoder):
        known, unknown = (
            pd.DataFrame(new.raw_numbers(x, i.numpy()), dtype=float) for x, i in ((X, chosen), (X_target, others))
        )
        tailed = known.columns.isin([j for j, _, _ in new.scaler.ranks])
        source, target = _summary(known, tailed), _summary(unknown, tailed)
        cut = np.array([_is_cut(known[j], unknown[j]) for j in known])
        target.loc[cut] = source.loc[cut]
        gain = (target.spread / source.spread).replace([0, np.inf], np.nan).fillna(1.0).to_numpy()
        # Where most rows share one value, such as zero, that value must stay exactly in place.
        anchors = [frame["median"].where(source.peaked & target.peaked, frame["mean"]) for frame in (source, target)]
        new.scaler = scaler = copy.copy(new.scaler)
        scaler.centre = (anchors[1] + gain * (scaler.centre - anchors[0])).fillna(pd.Series(scaler.centre)).to_numpy()
        scaler.scale = scaler.scale * gain
    return new


def _is_cut(first: pd.Series, second: pd.Series) -> bool:
    """Whether one column ends just where the other begins, as when people are divided by age. Units do not do that."""
    below, above = sorted(
        (np.unique(column.dropna()) for column in (first, second)), key=lambda values: values[:1].sum()
    )
    if min(len(below), len(above)) < EDGE / 2:
        return False
    spacing = np.r_[np.diff(below[-EDGE:]), np.diff(above[:EDGE])].mean()
    return bool(0 <= above[0] - below[-1] <= TOUCHING * spacing)


def _summary(table: pd.DataFrame, tailed: np.ndarray) -> pd.DataFrame:
    """Far values would set the mean and the spread of a `tailed` column, so there medians stand in for both."""
    low, high = table.quantile(0.002, interpolation="higher"), table.quantile(0.998, interpolation="lower")
    table = table.clip(low, high, axis=1)
    mean, median = table.mean(), table.median()
    peaked = (table == median).sum() > 0.6 * table.count()
    spread = (table - mean).abs().mean().mask(tailed, (table - median).abs().median())
    return pd.DataFrame({"mean": mean.mask(tailed, median), "median": median, "spread": spread, "peaked": peaked})
