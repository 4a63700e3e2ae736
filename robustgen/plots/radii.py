"""The plot from which a radius is chosen."""

from collections.abc import Sequence
from typing import Any, Self

import pandas as pd

from robustgen.inspection.radii import compare_radii
from robustgen.plots.displays import _Display


class RadiusDisplay(_Display):
    """The error against the length of an attack, with a line for each radius of training.

    Read a radius's cost at the left edge, and choose the lowest line at the move that you expect.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> errors = pd.DataFrame([[0.10, 0.40], [0.12, 0.20]], pd.Index([0.0, 0.5], name="radius"), [0.0, 0.5])
    >>> [line.get_label() for line in RadiusDisplay(errors).plot(Figure().subplots()).lines_]
    ['0', '0.5']
    """

    def __init__(self, errors: pd.DataFrame) -> None:
        self.errors = errors

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, radii: Sequence[float] | None = None, groups: Any = None, ax: Any = None
    ) -> Self:
        """Run `compare_radii`, whose table is kept as `errors`, and plot it."""
        return cls(compare_radii(estimator, X, y, radii, groups)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        unit = self.errors.index.name
        ax = self._axes(ax, xlabel=f"Move of every row, as a {unit}", ylabel="Estimated error under attack")
        self.lines_ = [ax.plot(row.index, row, ".-", label=f"{size:g}")[0] for size, row in self.errors.iterrows()]
        ax.legend(title=f"Trained at {unit}")
        return self
