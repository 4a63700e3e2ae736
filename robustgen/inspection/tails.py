"""Putting numbers on a common scale, whatever their tails."""

import numpy as np
from scipy.special import ndtri

OUTER = 0.95  # The share of the values on one side from which its tail is judged. The rest may be outliers.
INNER = ndtri((1 + OUTER) / 2) / 2  # In a normal tail, half as far out.
INNER_SHARE = 0.673  # The share of a normal tail that lies within `INNER`.
FEW = 0.05  # A side with a smaller share of the values that differ from the median may hold only mistakes.
WILD = 0.001  # The share at either end that a standard deviation leaves out.
SAMPLE = 50_000


def standardised(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """`values` in standard deviations from the median of `basis`, whose wildest values count as its last tame ones."""
    centre, basis = _sorted(basis)
    edge = int(WILD * len(basis)) + (len(basis) > 2)
    tame = basis.clip(basis[edge], basis[-1 - edge]) - centre
    return (values - centre) / (tame.std() or (basis - centre).std() or 1.0)


def tempered(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """`values` in normal standard deviations from the median of `basis`, with NaN kept.

    Each side is mapped by ``asinh(c·u) / asinh(c)``, where c brings two of its quantiles to their normal places. That
    is linear for a normal tail and logarithmic for a heavy one, so only what lies beyond the tail stays far out.

    Examples
    --------
    >>> prices = np.random.default_rng(0).lognormal(0, 2, 10_000)
    >>> bool(tempered(prices, prices).max() < 5 < tempered(np.array([1e6]), prices)[0])
    True
    """
    centre, basis = _sorted(basis)
    sides = [centre - basis[basis < centre][::-1], basis[basis > centre] - centre]
    longer, offsets = max(sides, key=len), values - centre
    if not len(longer):
        return np.sign(offsets)
    (low, bend_low), (high, bend_high) = (_shape(side if len(side) > FEW * len(longer) else longer) for side in sides)
    above = offsets > 0
    offsets *= np.where(above, bend_high / high, bend_low / low)
    return np.arcsinh(offsets) * np.where(above, INNER / np.arcsinh(bend_high), INNER / np.arcsinh(bend_low))


def _sorted(basis: np.ndarray) -> tuple[float, np.ndarray]:
    """The median, and a sorted sample without gaps."""
    basis = np.sort(basis[:: 1 + len(basis) // SAMPLE])
    basis = np.zeros(1) if np.isnan(basis[0]) else basis[~np.isnan(basis)]
    return basis[(len(basis) - 1) // 2], basis


def _shape(distances: np.ndarray) -> tuple[float, float]:
    """The unit u and the bend c of one side, from its sorted distances to the centre."""
    inner, outer = (distances[int(share * (len(distances) - 1))] for share in (INNER_SHARE, OUTER))
    ratio = outer / inner * (1 - len(distances) ** -0.5)  # Less its standard error, or chance would bend normal tails.
    # asinh(c·ratio) = 2·asinh(c). For a light tail c is next to 0, and the map linear.
    return inner, float(np.sqrt(max(ratio**2 / 4 - 1, 1e-6)))
