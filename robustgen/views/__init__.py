"""Quick models of other kinds than the network, each scoring every row without having seen its group."""

from robustgen.tasks.base import Task
from robustgen.views.base import Source, View
from robustgen.views.boosting import Boosting
from robustgen.views.forest import Forest
from robustgen.views.levels import Levels
from robustgen.views.neighbours import Neighbours
from robustgen.views.ridge import Ridge
from robustgen.views.text import Wording

# A view sees the columns that those before it append, and the relevance that they measure.
VIEWS: tuple[type[View], ...] = (Levels, Wording, Forest, Boosting, Ridge, Neighbours)


def views_of(source: Source, task: Task) -> list[View]:
    """The views that have something to say of this input."""
    return [view for kind in VIEWS if (view := kind.of(source, task)) is not None]
