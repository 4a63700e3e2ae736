"""Any number of tags for each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from torch import Tensor, nn

from robustgen.core.arrays import as_array, class_codes
from robustgen.core.examples import Examples
from robustgen.core.stored import storable
from robustgen.core.threads import on_one_blas_thread
from robustgen.noise.tags import Cells, Found, TagNoise, clues_of, fit_tags
from robustgen.tasks.arguments import examples_of, weights_of
from robustgen.tasks.base import Task, Verdict

COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
MAX_TAGS, MAX_CELLS = 2000, 200_000_000  # Several arrays of rows by tags are held at once.
FIT_CELLS = 400_000  # The noise model is fitted on a sample of about this size.
TEACHING = 0.6  # The share of a row's lesson that is the pooled prediction, and not its own tags.
DOUBTFUL = 0.5  # A tag is named if it is at least this share as doubtful as the row's worst.


@storable("tags", "classes")
@dataclass(eq=False)
class Tags(Task):
    """Labels are coded as rows of 0 and 1, with a column for each of `classes`, and targets are each tag's chance."""

    kind: ClassVar[Literal["tags"]] = "tags"

    classes: np.ndarray

    @classmethod
    def read(cls, y: Any, sample_weight: Any, **per_row: Any) -> tuple[Self, Examples]:
        """Find the tags, and check the arguments of `fit`. `per_row` is for `examples_of`."""
        weights = weights_of(sample_weight, y.shape[0] if sparse.issparse(y) else len(y))
        if (table := _table(y)) is not None:
            names = np.asarray(y.columns) if isinstance(y, pd.DataFrame) else np.arange(table.shape[1])
        else:
            checks = per_row.get("corrections")
            checks = [] if checks is None or _table(checks) is not None else _lists(checks)
            names = _names([*(tags for tags, weight in zip(_lists(y), weights, strict=True) if weight), *checks])
        if not 0 < len(names) <= MAX_TAGS or len(names) * len(weights) > MAX_CELLS:
            raise ValueError(
                f"Found {len(names):,} tags for {len(weights):,} rows; there must be from 1 to {MAX_TAGS:,}, and at "
                f"most {MAX_CELLS:,} pairs of a row and a tag."
            )
        if len(set(names.tolist())) < len(names):
            raise ValueError("Two columns of y have the same name.")
        task = cls(names)
        if table is None:  # A row of weight zero may have tags that no other has.
            known = set(names.tolist())
            y = pd.Series([tags and [tag for tag in tags if tag in known] for tags in _lists(y)], dtype=object)
        examples = examples_of(task, y, weights, **per_row)
        if (count := np.sum(examples.labelled & (weights > 0))) < 2:
            raise ValueError(f"Found {count} sample(s) with tags while a minimum of 2 is required.")
        return task, examples

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def code(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        if (table := _table(y)) is None:
            return self._code_lists(_lists(y))
        if table.shape[1] != self.n_outputs:
            raise ValueError(f"Expected a column for each of the {self.n_outputs} tags, got {table.shape[1]}.")
        if isinstance(y, pd.DataFrame) and self.classes.tolist() != list(range(self.n_outputs)):
            if (order := class_codes(np.asarray(y.columns), self.classes)).min() < 0:
                raise ValueError(f"There is no column for the tag {self.classes[order < 0].tolist()[0]!r}.")
            table = table[:, order]
        table = table.toarray() if sparse.issparse(table) else table
        gaps = pd.isna(table)
        table, labelled = np.where(gaps, 0, table), ~gaps.all(1)
        if not ((table == 0) | (table == 1)).all():
            raise ValueError(
                "A y of several columns must hold tags as 0 and 1. For other targets, fit a model to each."
            )
        if gaps[labelled].any():
            raise ValueError(
                "A row of y has gaps beside its tags. Put 0 for a tag that was not given, or blank the row."
            )
        return table.astype(np.int8), labelled

    def _code_lists(self, lists: list[list[Any] | None]) -> tuple[np.ndarray, np.ndarray]:
        flat = np.fromiter(chain.from_iterable(tags or () for tags in lists), object)
        columns, given = class_codes(self.classes, flat), np.zeros((len(lists), self.n_outputs), np.int8)
        if (columns < 0).any():
            raise ValueError(f"The tag {flat[columns < 0][0]!r} is not among the tags {self.classes.tolist()[:20]}.")
        given[np.repeat(np.arange(len(lists)), [len(tags or ()) for tags in lists]), columns] = 1
        return given, np.array([tags is not None for tags in lists], bool)

    def targets(self, given: np.ndarray) -> np.ndarray:
        return given.astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none").sum(1)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def shares(self, examples: Examples) -> np.ndarray:
        """How often each tag is given."""
        return np.average(examples.given, 0, examples.weights * examples.labelled).astype(np.float32)

    def judge(self, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        return self._verdict(examples, views, seed, None)

    def glance(self, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        return self._verdict(examples, views, seed, None, search=False)

    def rejudge(self, earlier: Verdict, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        return self._verdict(examples, views, seed, earlier.findings["found"])

    @on_one_blas_thread
    def _verdict(
        self, examples: Examples, views: Mapping[str, np.ndarray], seed: int, earlier: Found | None, search: bool = True
    ) -> Verdict:
        rows = examples.some(max(4000, FIT_CELLS // self.n_outputs), seed)
        cells = Cells(*(each[rows] for each in _cells(examples)))
        chances = np.array(list(views.values()), np.float32)
        found = fit_tags(chances[:, rows], cells, earlier, search)
        prior = expit(found.pool(clues_of(chances, cells.shares, found.noise.rates)))
        posterior, p_wrong = self.judge_new(found.noise, examples, prior)
        rate = float(np.average(p_wrong, weights=examples.weights * examples.labelled))
        low, high = (self._rate(replace(found.noise, rates=rates), examples, prior) for rates in found.extremes)
        missed, added = found.noise.rates
        matrices = np.stack([1 - added, added, missed, 1 - missed], 1).reshape(-1, 2, 2).astype(float)
        findings = {"transition_matrix_": matrices, "found": found}
        chance = 1.64 * np.sqrt((rate * (1 - rate) + 1 / len(rows)) / len(rows))
        rate_range = float(max(0, min(low, rate) - chance)), float(min(1, max(high, rate) + chance))
        return Verdict(prior, posterior, TEACHING, p_wrong, rate, rate_range, found.noise, found.informative, findings)

    def _rate(self, noise: TagNoise, examples: Examples, prior: np.ndarray) -> float:
        return float(
            np.average(self.judge_new(noise, examples, prior)[1], weights=examples.weights * examples.labelled)
        )

    def judge_new(self, noise: TagNoise, examples: Examples, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        posterior = noise.posterior(prior, _cells(examples))
        posterior = np.where((examples.labelled | examples.checked)[:, None], posterior, prior)
        right = np.prod(1 - np.abs(posterior - examples.given), 1, dtype=float)
        return posterior, (1 - right).clip(0, 1) * examples.labelled

    def describe(self, examples: Examples, posterior: np.ndarray, flagged: np.ndarray) -> dict[str, Any]:
        doubts = np.abs(posterior - examples.given) * flagged[:, None]
        worst = doubts.max(1, keepdims=True)
        named = (doubts > 0) & (doubts >= np.minimum(0.5, DOUBTFUL * worst))
        changed = (doubts > 0) & ((doubts > 0.5) | (doubts == worst))  # A flagged row has at least one change.
        suggested = np.where(examples.labelled[:, None], examples.given ^ changed, posterior > 0.5)
        given = self._tuples(examples.given)
        given[~examples.labelled] = None
        return {"given": given, "suggested": self._tuples(suggested), "doubtful": self._tuples(doubts * named)}

    def _tuples(self, strengths: np.ndarray) -> np.ndarray:
        """For each row, the tags whose strength is above zero, the strongest first."""
        rows, columns = np.nonzero(strengths)
        names = self.classes[columns[np.lexsort([-strengths[rows, columns].astype(float), rows])]].tolist()
        ends = np.bincount(rows, minlength=len(strengths)).cumsum().tolist()
        return np.fromiter((tuple(names[a:b]) for a, b in zip([0, *ends], ends, strict=False)), object)


def are_tags(y: Any) -> bool:
    """Whether `y` has several columns, or collections in place of labels. A column vector is one class a row."""
    if isinstance(y, Sequence | pd.Series) or (isinstance(y, np.ndarray) and y.dtype == object and y.ndim == 1):
        column = isinstance(y, Sequence) and all(isinstance(row, list) and len(row) == 1 for row in y)
        return not column and any(isinstance(row, COLLECTIONS) for row in y)
    return y is not None and len(shape := getattr(y, "shape", None) or np.asarray(y).shape) == 2 and shape[1] > 1


def _table(y: Any) -> Any:
    """`y` as a dense or sparse matrix, or None if it is lists of tags. Equally long lists of 0 and 1 are a matrix."""
    if sparse.issparse(y):
        return sparse.csr_array(y)
    if not isinstance(y, Sequence | pd.Series) and (array := as_array(y)).ndim == 2:
        return array
    rows = [row for row in y if isinstance(row, COLLECTIONS)]
    ordered = all(isinstance(row, list | tuple | np.ndarray) for row in rows)
    if not ordered or len({len(row) for row in rows}) != 1 or len(rows[0]) < 2:
        return None
    if not all(pd.isna(cell) or cell in (0, 1) for row in rows for cell in row):
        return None
    return np.array([list(row) if isinstance(row, COLLECTIONS) else [None] * len(rows[0]) for row in y], object)


def _lists(y: Any) -> list[list[Any] | None]:
    """Each row's tags, or None. A lone value is one tag."""
    return [list(row) if isinstance(row, COLLECTIONS) else None if pd.isna(row) or row == "" else [row] for row in y]


def _names(lists: list[list[Any] | None]) -> np.ndarray:
    try:
        names = sorted(set(chain.from_iterable(tags or () for tags in lists)))
    except TypeError as error:
        raise ValueError("Unknown label type: the tags mix text with numbers, gaps or other objects.") from error
    if any(isinstance(name, float) and not name.is_integer() for name in names):
        raise ValueError("Unknown label type: tags must be names or whole numbers, or a table of 0 and 1.")
    return np.array(names)


def _cells(examples: Examples) -> Cells:
    truth = np.where(examples.checked[:, None], examples.checks, examples.given)
    return Cells(examples.given > 0, truth > 0, examples.checked, examples.trusted, examples.worth)
