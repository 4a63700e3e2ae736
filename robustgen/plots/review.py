"""The part of the report in which labels are checked: which rows it offers, and what it shows of each."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from robustgen.core.spelled import spelled
from robustgen.data.datasets import Items

MAX_QUEUE, MAX_COLUMNS, MAX_LETTERS = 500, 30, 3000
MIN_QUEUE = 20  # With fewer flags, the next most doubtful rows still show what the queue is for.
NEIGHBOURS = 3
TEACHING = 100  # About as many rows as a person checks in one sitting.
PROSE_LETTERS = 30  # Longer than most names and codes.


@dataclass(frozen=True)
class Queue:
    """The rows that a report offers for checking.

    Attributes
    ----------
    issues : the model's ``label_issues_``, indexed by position
    content, images : what to show of each training row
    sheet : the lines of a corrections file: the training rows in their order, then any others
    unchecked : positions of the rows whose label is still open, those that would teach a refit most first
    """

    issues: pd.DataFrame
    content: pd.DataFrame
    images: Any
    sheet: pd.DataFrame
    unchecked: np.ndarray

    @property
    def teaching(self) -> np.ndarray:
        """The positions of the rows that teach most, in order."""
        return self.unchecked[:TEACHING]

    @cached_property
    def open(self) -> pd.DataFrame:
        """The issues of the rows that have a label which nobody has checked."""
        return self.issues.iloc[np.sort(self.unchecked)]

    @cached_property
    def doubtful(self) -> np.ndarray:
        """The positions of the most doubtful rows, in order."""
        size = np.clip(self.open["flagged"].sum(), MIN_QUEUE, MAX_QUEUE)
        return self.open.sort_values(["flagged", "p_wrong"], ascending=False).index[:size].to_numpy()

    @cached_property
    def offered(self) -> np.ndarray:
        """The positions of the rows in either list."""
        return pd.unique(np.r_[self.doubtful, self.teaching]).astype(int)

    def rows(self, nearest: np.ndarray) -> dict[int, dict[str, Any]]:
        """What is shown of the `offered` rows and of those `nearest` to each, by position."""
        positions = pd.unique(np.r_[self.offered, nearest.ravel()]).astype(int)
        cells = self.content.iloc[positions, :MAX_COLUMNS].astype(object)
        cells = cells.where(cells.notna(), "").to_numpy()
        issues = self.issues.iloc[positions].fillna({"p_wrong": 0}).round({"p_wrong": 4})
        issues["name"] = [str(name) for name in self.content.index[positions]]
        issues["checked"] = self.sheet["corrected"].to_numpy()[positions]
        near, rows = dict(zip(self.offered.tolist(), nearest.tolist(), strict=True)), {}
        for position, shown, issue in zip(positions.tolist(), cells, issues.to_dict("records"), strict=True):
            other = issue.get("alternative", issue["suggested"])
            rows[position] = {
                "name": issue["name"],
                "given": spelled(issue["given"]),
                "checked": spelled(issue["checked"]),
                "other": f"{other:.7g}" if "alternative" not in issue and isinstance(other, float) else spelled(other),
                "p_wrong": issue["p_wrong"],
                "flagged": bool(issue["flagged"]),
                "unfamiliar": bool(issue.get("unfamiliar")),
                "near": near.get(position, []),
                "cells": [_clipped(str(cell)) for cell in shown],
                "picture": None if self.images is None else _thumbnail(self.images[position]),
            }
        return rows

    def download(self) -> dict[str, Any]:
        """What the page needs to write a corrections file, which also holds the corrections made before."""
        positions = np.union1d(self.offered, np.flatnonzero(self.sheet["corrected"].notna()))
        lines = self.sheet.iloc[positions].astype(object).map(spelled)
        n_own = self.sheet.columns.get_loc("corrected") + 2  # Up to the fingerprint or the position.
        # The data's cells only help to find a row that was edited, which is not worth a page of long texts.
        short = lines.map(len).max().fillna(0) <= MAX_LETTERS
        lines = lines.loc[:, short.to_numpy() | (np.arange(len(short)) < n_own)]
        # Marks in the browser belong to these rows and labels, whichever fit or hold-out the page is of.
        identity = self.sheet.iloc[:, :n_own].drop(columns="corrected").astype(str)
        return {
            "data": f"{pd.util.hash_pandas_object(identity, index=False).to_numpy().sum():x}",
            "headings": [str(name) for name in lines],
            "own": n_own,
            "lines": dict(zip(positions.tolist(), lines.to_numpy().tolist(), strict=True)),
        }


def prose_column(rows: dict[int, dict[str, Any]]) -> int | None:
    """The column with the longest texts, if it holds sentences. A reviewer needs that one beside the label."""
    lengths = pd.DataFrame([[len(cell) for cell in row["cells"]] for row in rows.values()])
    return int(lengths.mean().argmax()) if (lengths.mean() > PROSE_LETTERS).any() else None


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_LETTERS else f"{text[: MAX_LETTERS // 2]} […] {text[-MAX_LETTERS // 2 :]}"


def _thumbnail(image: Any) -> str:
    pixels = Items([image])[0]
    pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 and pixels.shape[0] <= min(4, pixels.shape[2]) else pixels
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(float) - pixels.min()
        pixels = (255 * pixels / (pixels.max() or 1)).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).convert("RGB")
    image.thumbnail((96, 96))
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
