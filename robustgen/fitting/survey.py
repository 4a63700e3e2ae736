"""A first look at the data, through the views, before any network is trained."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from robustgen.core.examples import Examples, Form
from robustgen.core.threads import on_one_blas_thread
from robustgen.data.tables import VECTOR_WIDTH
from robustgen.fitting.contrasts import contrasts
from robustgen.fitting.geometry import Geometry, narrowed
from robustgen.tasks.base import Task, Verdict
from robustgen.views.base import Cut, Scorer, View, joined
from robustgen.views.boosting import BOOSTING
from robustgen.views.neighbours import NEIGHBOURS

# Rows from which lengths and quantiles are measured.
SAMPLE = {"table": 4000, "vector": 4000, "text": 4000, "image": 1000}
INTRICATE = (0.06, 0.22)  # The range of the share of what the views explain that the ridge misses.
LUCK = 12  # Over rows times outputs, this is the share of the labels' variance that more views may explain by chance.
# Labels change in steps if boosting has this share less squared error than every smooth view. Wrong labels add to all
# errors alike, so the same share of what boosting explains will do too, unless that is slight beside the error.
JAGGED, SLIGHT = 0.1, 0.03
SCARCE = (2, 15)  # The range of the rows for each weight of a linear model.
FADING = (10_000, 60_000)  # Over this range of rows, the network takes over the choice of the columns that matter.


@dataclass(frozen=True)
class Survey:
    """What the views found.

    Attributes
    ----------
    examples, sample : all rows, and a random few, in the space of the ball
    predictions : each view's, by name
    scorers : what makes the columns that views appended to the rows
    verdict : the task's `glance` at the views, if there are any
    intricacy : from 0, if a sum of the columns' effects explains all that trees do, to 1, if trees explain far more
    cuts : the columns and thresholds at which the labels change in steps, if they do, the largest step first
    contrasts : as columns, directions in which the rows hardly vary and the labels do
    """

    examples: Examples
    sample: Tensor
    geometry: Geometry
    predictions: dict[str, np.ndarray]
    scorers: list[Scorer]
    verdict: Verdict | None
    intricacy: float
    cuts: list[Cut]
    contrasts: Tensor

    @classmethod
    @on_one_blas_thread
    def of(
        cls, examples: Examples, task: Task, views: Sequence[View], seed: int, idle: np.ndarray | None = None
    ) -> Self:
        """`idle` is a mask of the features that are left out of the ball's space."""
        if idle is not None:
            form: Form = "table" if np.sum(~idle) <= VECTOR_WIDTH else examples.form
            examples = replace(examples, rows=narrowed(examples.rows, ~idle), form=form)
        slants = contrasts(examples, task, seed)  # Before any scores, whose slight differences would hold the labels.
        seen, predictions, scorers, cuts = _look(examples, task, views, seed)
        verdict = task.glance(seen, predictions, seed) if predictions else None
        if verdict is not None and (mended := task.mended(examples, verdict)) is not None:
            mended, predictions, scorers, cuts = _look(mended, task, views, seed)
            seen = replace(examples, rows=mended.rows, relevance=mended.relevance)
            verdict = task.glance(seen, predictions, seed)
        examples = seen

        chosen = np.random.default_rng(seed).permutation(len(examples))[: SAMPLE[examples.form]]
        sample, emphasis = examples.rows[torch.from_numpy(chosen)], None
        if verdict is not None:
            power = verdict.informative * np.interp(np.log(len(examples)), np.log(FADING), [0.5, 0.0])
            emphasis = (np.ones(sample.shape[1]) if examples.relevance is None else examples.relevance) ** power
        classes = examples.given[chosen] if task.kind == "classes" else np.full(len(chosen), -1)
        geometry = Geometry.of(sample, classes, emphasis)
        scales = torch.ones(sample.shape[1]) if geometry.scales is None else geometry.scales
        # If no view finds anything, or trees face contrasts, the network may yet find a pattern that is finer still.
        seen_through = verdict is not None and verdict.informative and not slants.numel()
        kept = None if idle is None else np.r_[~idle, np.ones(sum(scorer.width for scorer in scorers), bool)]
        return cls(
            replace(examples, rows=geometry.stretch(examples.rows)),
            geometry.stretch(sample)[:],
            replace(geometry, kept=kept),
            predictions,
            scorers,
            verdict,
            _intricacy(examples, task, predictions) if seen_through else 1.0,
            [(column, at * float(scales[column])) for column, at in cuts],
            pad(slants, (0, 0, 0, len(scales) - len(slants))) / scales[:, None],
        )

    @property
    def scarcity(self) -> float:
        """From 0, if a table has plenty of rows for each column and class, to 1, if it has few."""
        if self.examples.form != "table" or self.verdict is None:
            return 0.0
        columns = self.sample.shape[1] - sum(scorer.width for scorer in self.scorers)  # A score is of one class only.
        cells = columns * max(1, self.verdict.prior.shape[1] - 1) + self.sample.shape[1] - columns
        return float(np.interp(np.log(len(self.examples) / cells), np.log(SCARCE), (1, 0)))

    @property
    def scarce(self) -> bool:
        return self.scarcity > 0.5


def _sampled(examples: Examples, task: Task, views: Iterable[np.ndarray]) -> list[np.ndarray]:
    """The signal of some labelled rows, then each view's prediction of it."""
    rows = examples.some(SAMPLE["table"], 0)
    return [task.signal(examples.given[rows]), *(view[rows] for view in views)]


def _intricacy(examples: Examples, task: Task, predictions: dict[str, np.ndarray]) -> float:
    # Neighbours add to a ridge even on smooth tables, by averaging other noise.
    predictions = {name: values for name, values in predictions.items() if name != NEIGHBOURS}
    if "ridge" not in predictions or len(predictions) == 1:
        return float(examples.form != "text")  # The scores of its views are all that a text needs.
    signal, *views = ((each - each.mean(0)).ravel() for each in _sampled(examples, task, predictions.values()))

    def explained(views: list[np.ndarray]) -> float:
        columns = np.column_stack(views)
        return float(np.square(columns @ np.linalg.lstsq(columns, signal)[0]).sum() / (signal @ signal + 1e-12))

    everything, additive = explained(views), explained([views[list(predictions).index("ridge")]])
    return float(np.interp((everything - additive - LUCK / signal.size) / (everything + 1e-9), INTRICATE, (0, 1)))


def _jagged(examples: Examples, task: Task, predictions: dict[str, np.ndarray]) -> bool:
    if task.kind != "classes":  # Boosting beats a ridge at nearly any numbers, smooth or not.
        return False
    rivals = (predictions[name] for name in (BOOSTING, "ridge", NEIGHBOURS) if name in predictions)
    signal, *views = _sampled(examples, task, rivals)
    trees, *smooth = (np.square(view - signal).sum() for view in views)
    left, explained = min(smooth), np.square(signal - signal.mean(0)).sum() - trees
    return bool(left - trees > np.clip(JAGGED * explained, SLIGHT * left, JAGGED * left))


def _look(
    examples: Examples, task: Task, views: Sequence[View], seed: int
) -> tuple[Examples, dict[str, np.ndarray], list[Scorer], list[Cut]]:
    """The examples with the columns and the relevance that the views add, and the rest of what they found."""
    predictions: dict[str, np.ndarray] = {}
    scorers, cuts = [], None
    for view in views:
        found = view.cross_fit(examples, task, seed)
        predictions, cuts = predictions | found.predictions, found.cuts or cuts
        if found.scorer is not None and found.columns is not None:
            scorers.append(found.scorer)
            examples = replace(examples, rows=joined(examples.rows, found.columns), relevance=None)
        if found.relevance is not None:
            examples = replace(examples, relevance=found.relevance)
    return examples, predictions, scorers, cuts() if cuts and _jagged(examples, task, predictions) else []
