import numpy as np
import pytest
from scipy.spatial.distance import cdist

from robustgen.inspection.neighbours import BLOCK_ROWS, crowded


@pytest.mark.parametrize("n", [BLOCK_ROWS - 1, BLOCK_ROWS + 1, 3 * BLOCK_ROWS])
def test_crowded_rows_are_those_that_all_pairs_give(n):
    points = np.random.default_rng(n).normal(size=(n, 8)).astype(np.float32)
    nearest = np.sort(cdist(points, points))[:, 1]
    rows, distances, _ = crowded(points, 1.2, 3, 2)
    assert 0 < len(rows) < n
    np.testing.assert_array_equal(rows, np.flatnonzero(nearest <= 1.2))
    np.testing.assert_allclose(distances[:, 0], nearest[rows], rtol=1e-4)
