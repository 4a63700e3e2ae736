"""What the robust classifier and regressor share."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn
from torch.utils.data import Dataset

from robustgen.ball.tolerated import Tolerances
from robustgen.core.examples import Examples
from robustgen.core.fingerprint import Fingerprint
from robustgen.core.model import Rows, chunks
from robustgen.data.datasets import ImageFolder, labels_of
from robustgen.data.encoding import fit_encoder
from robustgen.data.frames import as_frame
from robustgen.data.inputs import holds_text
from robustgen.data.rows import Encoder, LazyRows
from robustgen.data.tables import SparseEncoder, TableEncoder
from robustgen.engine import Callback
from robustgen.engine.runtime import pick_device
from robustgen.fitting.outside import outputs_of
from robustgen.fitting.recipe import recipe_for
from robustgen.fitting.runtime import runtime_for
from robustgen.fitting.settings import Settings
from robustgen.fitting.stages import Result, fit
from robustgen.fitting.tolerances import Box
from robustgen.inspection.queue import index_of, issue_table
from robustgen.inspection.remarks import remarks
from robustgen.inspection.review import Review, order_of_review
from robustgen.io.models import Saveable
from robustgen.tasks.base import Task, Verdict
from robustgen.views import views_of
from robustgen.views.base import Source, joined

# The attributes that a model file holds of every robust estimator.
STORED = (
    "task_ encoder_ scorers_ geometry_ noise_ ball_ generator_ _network estimator_ fingerprint_ noise_rate_ "
    "noise_rate_range_ history_ "
)
OPTIONAL = "n_features_in_ feature_names_in_ file_layout_"
BATCH = {"table": 2048, "vector": 2048, "text": 2048, "image": 128}  # Rows that are predicted at a time.


class RobustEstimator(Saveable, BaseEstimator):
    """A subclass declares its parameters, reads its task and examples in `fit`, and hands them to `_fit`."""

    _unsaved = ("augment",)
    backbone: str | None
    device: str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "history_" in vars(self)

    @property
    def network_(self) -> nn.Module:
        if self.estimator_ is not None:
            raise AttributeError("This model predicts with a scikit-learn classifier, `estimator_`, not a network.")
        return self._network

    def encode(self, X: Any, encoder: Encoder | None = None) -> Rows:
        """`X` in the space of the ball, as `network_` takes it. `encoder` stands in for `encoder_`."""
        check_is_fitted(self)
        encoder = encoder or self.encoder_
        return self._in_the_ball(encoder.transform(X), encoder, X)

    def tolerance_box(self, X: Any, tolerances: Tolerances) -> tuple[Tensor, Tensor]:
        """The lowest and highest that `encode` can return for rows that are off from `X` by up to `tolerances`."""
        check_is_fitted(self)
        x = self._scored(self.encoder_.transform(X), self.encoder_, X)[:]
        low, high = Box.of(self.encoder_, tolerances).corners(X, x, self.scorers_)
        return self.geometry_.stretch(low)[:], self.geometry_.stretch(high)[:]

    def find_label_issues(self, X: Any, y: Any) -> pd.DataFrame:
        """The review queue, like `label_issues_`, for rows that the model was not trained on."""
        examples = self._examples(X, y)
        _, posterior, p_wrong = self._judge(examples)
        unfamiliar = self.geometry_.unfamiliar(examples.rows)
        return issue_table(self.task_, examples, posterior, p_wrong, index_of(X, y), unfamiliar)

    def next_to_review(self, n: int = 100) -> np.ndarray:
        """The positions of `n` unchecked rows whose true labels would teach most. Pass those as ``corrections``.

        They are drawn with enough chance for unbiased estimates. To find only errors, sort `label_issues_`.
        """
        check_is_fitted(self)
        check_scalar(n, "n", Integral, min_val=0)
        if "_to_review" not in vars(self):
            raise ValueError("A model file holds no training rows, so only a model that was just fitted can pick some.")
        return self._to_review[:n].copy()

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a model of a table as one ONNX file, encoder included, that needs only onnxruntime to serve."""
        from robustgen.io.export import write_onnx  # It needs an extra.

        check_is_fitted(self)
        if self.estimator_ is not None:
            raise ValueError("Only a network can be exported, and this model has a scikit-learn classifier.")
        write_onnx(path, self.encoder_, self.scorers_, self.geometry_.stretch, self.network_, self.task_, guessing=True)

    def _given(self, X: Any, y: Any, optional: bool = False) -> tuple[Any, Any]:
        """`X` and `y`, of which a folder or a Dataset holds both."""
        X = ImageFolder(X) if isinstance(X, str | os.PathLike) else as_frame(X)
        y = labels_of(X) if y is None and not optional and isinstance(X, Dataset) else y
        if y is None and not optional:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return X, y

    @torch.inference_mode(False)
    def _fit(
        self, X: Any, task: Task, everything: Examples, index: pd.Index | None, callbacks: Sequence[Callback]
    ) -> Verdict:
        """Fit on the examples whose weight is above zero, and keep the result. The verdict is on all of them."""
        settings, present, device = Settings.of(self), everything.weights > 0, pick_device(self.device)
        keep_width = settings.ready_made
        encoder = fit_encoder(
            X, backbone=self.backbone, present=present, device=device, keep_width=keep_width, measured=settings.measured
        )
        settings = settings.measured_by(encoder)
        everything = replace(everything, rows=encoder.transform(X), form=encoder.form)
        source = Source(encoder, X, np.flatnonzero(present))
        examples = (everything if present.all() else everything.take(source.positions)).with_copies_grouped()
        runtime = runtime_for(self, *(value for value in vars(examples).values() if not isinstance(value, str)))
        recipe = recipe_for(settings, examples.form, examples.rows.shape, task.n_outputs, device.type == "cuda")
        views = [view for view in views_of(source, task) if not (keep_width and view.appends)]
        result = fit(examples, task, views, recipe, runtime, callbacks)

        self.__dict__.pop("history_", None)  # Until here, an interrupted refit leaves the earlier model whole.
        self._keep(task, encoder, result, X)
        codes = examples.given if task.kind == "classes" else None
        self.fingerprint_ = Fingerprint.of(examples.rows, codes, from_encoder=True)
        verdict, unfamiliar = self._with_absent_rows(result, everything, X)
        for remark in remarks(X, task, everything, verdict):
            warnings.warn(remark, stacklevel=4)
        self.review_ = Review.of(everything, verdict)
        self._to_review = order_of_review(everything, verdict, task.kind == "classes", runtime.seed_for("review"))
        self.label_issues_ = issue_table(task, everything, verdict.posterior, verdict.p_wrong, index, unfamiliar)
        self.history_ = result.history
        return verdict

    def _keep(self, task: Task, encoder: Encoder, result: Result, X: Any) -> None:
        game, survey, verdict = result.game, result.survey, result.verdict
        self.task_, self.encoder_, self.scorers_, self.geometry_ = task, encoder, survey.scorers, survey.geometry
        self.ball_, self.generator_, self._network = game.ball, game.generator, game.classifier
        self.noise_, self.noise_rate_, self.noise_rate_range_ = verdict.noise, verdict.rate, verdict.rate_range
        self.estimator_ = result.outside
        for name in OPTIONAL.split():
            self.__dict__.pop(name, None)
        if isinstance(encoder, TableEncoder | SparseEncoder) and not (isinstance(X, Dataset) or holds_text(X)):
            validate_data(self, X, skip_check_array=True)

    def _with_absent_rows(self, result: Result, everything: Examples, X: Any) -> tuple[Verdict, np.ndarray]:
        """The verdict on all rows, and the unfamiliar ones. Those of weight zero are judged like new rows."""
        verdict, present = result.verdict, everything.weights > 0
        unfamiliar = self.geometry_.unfamiliar(result.survey.examples.rows) | (not verdict.informative)
        if present.all():
            return verdict, unfamiliar
        absent = replace(everything, rows=self._in_the_ball(everything.rows, self.encoder_, X))
        absent, order = absent.take(np.flatnonzero(~present)), np.argsort(~present, kind="stable").argsort()
        found = verdict.prior, verdict.posterior, verdict.p_wrong, unfamiliar
        judged = *self._judge(absent), self.geometry_.unfamiliar(absent.rows)
        prior, posterior, p_wrong, unfamiliar = (
            np.concatenate(pair)[order] for pair in zip(found, judged, strict=True)
        )
        return replace(verdict, prior=prior, posterior=posterior, p_wrong=p_wrong), unfamiliar

    def _scored(self, rows: Rows, encoder: Encoder, X: Any) -> Rows:
        for scorer in self.scorers_:
            rows = joined(rows, scorer.columns(encoder, X))
        return rows

    def _in_the_ball(self, rows: Rows, encoder: Encoder, X: Any) -> Rows:
        return self.geometry_.stretch(self._scored(rows, encoder, X))

    def _examples(self, X: Any, y: Any) -> Examples:
        rows = self.encode(X)
        examples = Examples.of(*self.task_.code(y), rows, self.encoder_.form)
        if len(examples) != len(rows):
            raise ValueError(f"y must have one entry for each of the {len(rows)} samples, got {len(examples)}.")
        return examples

    def _judge(self, examples: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The prior, the posterior and `p_wrong` of rows outside the training set."""
        prior = self._predictions(examples.rows, neutral=True)
        return prior, *self.task_.judge_new(self.noise_, examples, prior)

    def _predict(self, X: Any) -> np.ndarray:
        """The predicted targets of the user's rows, shaped ``(n, n_outputs)``."""
        check_is_fitted(self)
        read = self.encoder_.read(X)
        return self._predictions(self._in_the_ball(read, self.encoder_, X), read=read)

    @torch.no_grad()
    def _predictions(self, rows: Rows, neutral: bool = False, read: Rows | None = None) -> np.ndarray:
        """Where the encoder, which `read` the rows, has filled gaps, the answer is a mean over their likely values."""

        def answer(x: Tensor) -> Tensor:
            outputs = (
                self._network(x)
                if self.estimator_ is None
                else outputs_of(self.estimator_, x, self.task_, self._network)
            )
            return self.task_.link(self.task_.neutral(outputs) if neutral else outputs)

        result, size = np.zeros((len(rows), self.task_.n_outputs), np.float32), BATCH[self.encoder_.form]
        for start, x in zip(range(0, len(rows), size), chunks(rows, size), strict=True):
            predicted = answer(x)
            if isinstance(read, LazyRows) and (spread := read.spread(slice(start, start + size))) is not None:
                unsure, guesses = self.geometry_.guesses(x, spread)
                predicted[unsure] = torch.stack([answer(guess) for guess in guesses]).mean(0)
            result[start : start + size] = predicted.numpy()
        return result
