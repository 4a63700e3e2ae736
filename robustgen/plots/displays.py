"""Plots of a fitted model's label noise, in the style of scikit-learn's displays."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from robustgen.estimators.classifier import RobustClassifier
    from robustgen.estimators.robust import RobustEstimator


class _Display:
    """Holds `ax_` and `figure_` once plotted."""

    def _axes(self, ax: Axes | None, **settings: object) -> Axes:
        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        ax.set(**settings)
        return ax


class TransitionMatrixDisplay(_Display):
    """The estimated chance that a row of each true class (rows) was given each label (columns).

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = TransitionMatrixDisplay([[0.9, 0.1], [0.3, 0.7]], ["cat", "dog"]).plot(Figure().subplots())
    >>> [text.get_text() for text in display.ax_.texts]
    ['90%', '10%', '30%', '70%']
    """

    def __init__(self, matrix: ArrayLike, classes: Iterable[object]) -> None:
        self.matrix, self.classes = np.asarray(matrix), list(classes)

    @classmethod
    def from_estimator(cls, model: RobustClassifier, ax: Axes | None = None) -> Self:
        """Plot a fitted model's ``transition_matrix_``."""
        return cls(model.transition_matrix_, model.classes_).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._axes(ax, xlabel="Given label", ylabel="True class (estimated)")
        self.im_ = ax.imshow(self.matrix, cmap="Blues", vmin=0, vmax=1)
        ticks = range(0, len(self.classes), len(self.classes) // 40 + 1)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(ticks, [str(self.classes[tick]) for tick in ticks], parse_math=False)
        if len(self.classes) <= 15:
            for (true, given), share in np.ndenumerate(self.matrix):
                colour = "white" if share > 0.5 else "black"
                ax.text(given, true, f"{share:.0%}", ha="center", va="center", color=colour, fontsize="small")
        return self


class LabelIssuesDisplay(_Display):
    """A histogram of each label's chance of being wrong, from a table such as `find_label_issues` returns."""

    def __init__(self, issues: pd.DataFrame) -> None:
        self.issues = issues[issues["given"].notna()]

    @classmethod
    def from_estimator(cls, model: RobustEstimator, ax: Axes | None = None) -> Self:
        """Plot a fitted model's ``label_issues_``."""
        return cls(model.label_issues_).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._axes(ax, xlabel="Chance that the label is wrong", ylabel="Rows")
        chance, flagged = self.issues["p_wrong"].to_numpy(), self.issues["flagged"].to_numpy(bool)
        groups, names = [chance[~flagged], chance[flagged]], ["not flagged", "flagged"]
        self.counts_ = ax.hist(groups, bins=20, range=(0, 1), stacked=True, log=True, label=names)[0]
        ax.legend()
        return self
