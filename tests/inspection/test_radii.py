import numpy as np
import pytest
from matplotlib.figure import Figure

from robustgen import RobustClassifier
from robustgen.inspection.radii import compare_radii
from robustgen.plots.radii import RadiusDisplay


@pytest.fixture(scope="module")
def fragile():
    """One column decides every row, by a hair for most. The other is a little worse, by a wide margin."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    sign = 2 * y - 1
    return np.c_[
        sign * np.where(rng.random(600) < 0.25, 1, 0.1) * rng.uniform(1, 2, 600), 1.5 * sign + rng.normal(size=600)
    ], y


def test_a_wider_radius_buys_accuracy_on_moved_rows(digits):
    X, y = digits[0][:700], digits[2][:700]
    display = RadiusDisplay.from_estimator(RobustClassifier(steps=60), X, y, [2, 0], ax=Figure().subplots())
    errors = display.errors
    assert errors.index.tolist() == errors.columns.tolist() == [0, 2]
    assert errors[0].max() < 0.12 and errors.loc[2, 0] < errors.loc[2, 2] < errors.loc[0, 2] - 0.04
    assert [line.get_ydata().tolist() for line in display.lines_] == errors.to_numpy().tolist()


def test_with_tolerances_the_radii_are_their_multiples(fragile):
    errors = compare_radii(RobustClassifier(tolerances={0: 0.25}, steps=100), *fragile, [0, 2], np.arange(600) // 3)
    assert errors.loc[0, 0] < errors.loc[2, 0] and errors.loc[2, 2] < 0.3 and errors.loc[0, 2] > 0.6


def test_a_bad_radius_is_refused_before_any_fit(fragile):
    with pytest.raises(ValueError, match="radii must be"):
        compare_radii(RobustClassifier(), *fragile, [0.1, -1])
