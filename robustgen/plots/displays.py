"""Plots of a fitted model's label noise and training, in the style of scikit-learn's displays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd


class _Display:
    """Holds `ax_` and `figure_` once plotted."""

    def _axes(self, ax: Any, **settings: Any) -> Any:
        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        ax.set(**settings)
        return ax


class _ModelDisplay(_Display, ABC):
    _reads: tuple[str, ...] = ("label_issues_",)  # The model's attributes that the constructor takes.

    @classmethod
    def from_estimator(cls, model: Any, ax: Any = None) -> Self:
        """Plot a fitted model on `ax`, or on a new figure."""
        return cls(*(getattr(model, name) for name in cls._reads)).plot(ax)

    @abstractmethod
    def plot(self, ax: Any = None) -> Self: ...


def _name_ticks(axis: Any, classes: Sequence[object]) -> None:
    step = len(classes) // 40 + 1
    axis.set_ticks(range(0, len(classes), step), [str(name) for name in classes[::step]], parse_math=False)


class TransitionMatrixDisplay(_ModelDisplay):
    """The estimated chance that a row of each true class (rows) was given each label (columns).

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = TransitionMatrixDisplay([[0.9, 0.1], [0.3, 0.7]], ["cat", "dog"]).plot(Figure().subplots())
    >>> [text.get_text() for text in display.ax_.texts]
    ['90%', '10%', '30%', '70%']
    """

    _reads = ("transition_matrix_", "classes_")

    def __init__(self, matrix: Any, classes: Any) -> None:
        self.matrix, self.classes = np.asarray(matrix), list(classes)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._axes(ax, xlabel="Given label", ylabel="True class (estimated)")
        self.im_ = ax.imshow(self.matrix, cmap="Blues", vmin=0, vmax=1)
        _name_ticks(ax.xaxis, self.classes)
        _name_ticks(ax.yaxis, self.classes)
        for (true, given), share in np.ndenumerate(self.matrix if len(self.classes) <= 15 else np.empty((0, 0))):
            colour = "white" if share > 0.5 else "black"
            ax.text(given, true, f"{share:.0%}", ha="center", va="center", color=colour, fontsize="small")
        return self


def noise_by_class(issues: pd.DataFrame) -> pd.DataFrame:
    """For each given label: its `rows`, the expected share that is `wrong` and the number `flagged`, worst first."""
    by_label = issues.groupby(issues["given"].to_numpy(object), sort=False)
    summary = by_label.agg(rows=("p_wrong", "size"), wrong=("p_wrong", "mean"), flagged=("flagged", "sum"))
    return summary.sort_values("wrong", ascending=False, kind="stable")


class NoiseByClassDisplay(_ModelDisplay):
    """The estimated share of wrong labels among the rows that were given each label.

    Parameters
    ----------
    issues : DataFrame
        A model's ``label_issues_``, or the result of `find_label_issues`.
    """

    def __init__(self, issues: pd.DataFrame) -> None:
        self.summary = noise_by_class(issues)

    def plot(self, ax: Any = None) -> Self:
        """Draw the 30 noisiest labels on `ax`, or on a new figure."""
        ax = self._axes(ax, xlabel="Estimated share of wrong labels (%)", ylabel="Given label")
        worst = self.summary.head(30)[::-1]
        self.bars_ = ax.barh(range(len(worst)), 100 * worst["wrong"])
        _name_ticks(ax.yaxis, list(worst.index))
        return self


class LabelIssuesDisplay(_ModelDisplay):
    """A histogram of each label's chance of being wrong, with the flagged rows apart.

    Parameters
    ----------
    issues : DataFrame
        A model's ``label_issues_``, or the result of `find_label_issues`.
    """

    def __init__(self, issues: pd.DataFrame) -> None:
        self.issues = issues[issues["given"].notna()]

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._axes(ax, xlabel="Chance that the label is wrong", ylabel="Rows")
        chance, flagged = self.issues["p_wrong"].to_numpy(), self.issues["flagged"].to_numpy(bool)
        groups, names = [chance[~flagged], chance[flagged]], ["not flagged", "flagged"]
        self.counts_ = ax.hist(groups, bins=20, range=(0, 1), stacked=True, log=True, label=names)[0]
        ax.legend()
        return self


def loss_curves(history: Sequence[dict[str, float]]) -> dict[str, pd.Series]:
    """Each recorded quantity of a training history, as a series over steps."""
    frame = pd.DataFrame(list(history)).select_dtypes("number").replace([np.inf, -np.inf], np.nan)
    frame = frame.set_index("step") if "step" in frame else frame
    return {name: curve.dropna() for name, curve in frame.items() if name != "seconds" and curve.notna().any()}


class TrainingCurveDisplay(_ModelDisplay):
    """Each player's loss against the step, for any model with a ``history_``."""

    _reads = ("history_",)

    def __init__(self, history: Sequence[dict[str, float]]) -> None:
        self.curves = loss_curves(history)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._axes(ax, xlabel="Step", ylabel="Loss")
        self.lines_ = [ax.plot(curve.index, curve.to_numpy(), label=name)[0] for name, curve in self.curves.items()]
        ax.legend()
        return self
