"""Non-linear features under which two samples can be compared."""

import numpy as np
from scipy.spatial.distance import pdist


class FourierFeatures:
    """Random Fourier features of a blend of Gaussian kernels. Every row maps to a vector of length exactly 1.

    The bandwidths run from the tenth percentile of the distances between `rows` up to their median. `width` is even.
    """

    def __init__(self, rows: np.ndarray, width: int, rng: np.random.Generator) -> None:
        distances = pdist(rows)
        near, typical = np.quantile(distances[distances > 0], [0.1, 0.5]) if distances.any() else (1.0, 1.0)
        self.frequencies = rng.normal(size=(rows.shape[1], width // 2)) / np.geomspace(near, typical, width // 2)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        angles = rows @ self.frequencies
        return np.hstack([np.cos(angles), np.sin(angles)]) / np.sqrt(angles.shape[1])
