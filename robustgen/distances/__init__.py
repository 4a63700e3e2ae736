"""Distances between two samples, behind one interface."""

from robustgen.distances.base import Distance
from robustgen.distances.critics import JensenShannon, Wasserstein
from robustgen.distances.moments import Discrepancy, discrepancy, second_moment

DISTANCES: dict[str, type[Distance]] = {"wasserstein": Wasserstein, "js": JensenShannon, "discrepancy": Discrepancy}

__all__ = ["DISTANCES", "Discrepancy", "Distance", "JensenShannon", "Wasserstein", "discrepancy", "second_moment"]
