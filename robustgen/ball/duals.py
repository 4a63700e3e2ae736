"""The worst cases in closed form, and the confidence limit that carries them from a sample to its population."""

import math

import numpy as np
from scipy import optimize, special

# λ·radius, fixed before any data is seen. Above 1 the bound is vacuous.
_SPENDS = np.geomspace(0.001, 0.8, 16)


def check_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise ValueError(f"delta must lie strictly between 0 and 1, got {delta}.")


def kl_bound(mean: float, n: int, delta: float) -> float:
    """An upper confidence limit for the expectation of a loss in [0, 1]: ``max{u : kl(mean‖u) ≤ ln(1/δ)/n}``.

    Examples
    --------
    >>> round(kl_bound(0.24, 2000, 0.05), 6)
    0.26388
    """
    check_delta(delta)

    def excess(u: float) -> float:
        return special.rel_entr(mean, u) + special.rel_entr(1 - mean, 1 - u) + math.log(delta) / n

    top = math.nextafter(1, 0)
    return 1.0 if mean >= top or excess(top) <= 0 else optimize.brentq(excess, mean, top, xtol=1e-14)


def count_bound(wrong: np.ndarray, delta: float) -> float:
    """The Clopper-Pearson upper limit for the chance of an event, from whether it happened in independent trials."""
    check_delta(delta)
    right = len(wrong) - wrong.sum()
    return float(special.betainccinv(wrong.sum() + 1, right, delta)) if right else 1.0


def worst_loss(
    losses: np.ndarray,
    flip_gains: np.ndarray,
    slope: float,
    radius: float,
    label_cost: float,
    weights: np.ndarray | None = None,
) -> tuple[float, float]:
    """``min over λ ≥ slope of λ·radius + mean(loss + (flip_gain − λ·label_cost)₊)``, and that λ."""
    if radius == 0 or label_cost == math.inf:
        return float(np.average(losses, weights=weights) + (radius * slope if radius else 0)), slope
    # At the optimum the rows that are still worth flipping use up the budget.
    kept = 1 - radius / label_cost
    price = np.quantile(flip_gains, kept, method="inverted_cdf", weights=weights) if kept > 0 else 0.0
    multiplier = max(slope, float(price) / label_cost)
    worst = losses + np.maximum(flip_gains - multiplier * label_cost, 0)
    return float(multiplier * radius + np.average(worst, weights=weights)), multiplier


def worst_error(costs: np.ndarray, radius: float) -> float:
    """The share of rows that a mean budget of `radius` can make wrong, cheapest first, the last one in part."""
    spent = np.cumsum(np.sort(costs))
    budget = radius * len(costs)
    whole = int(np.searchsorted(spent, budget, side="right"))
    if whole == len(costs):
        return 1.0
    before = spent[whole - 1] if whole else 0.0
    return float(whole + (budget - before) / (spent[whole] - before)) / len(costs)


def population_error(costs: np.ndarray, radius: float, delta: float) -> float:
    """``min over a fixed grid of λ of λ·radius + kl_bound(mean (1 − λ·cost)₊)``, with δ shared across the grid."""
    check_delta(delta)
    if radius == 0:
        return kl_bound(float(np.mean(costs == 0)), len(costs), delta)
    means = [np.maximum(1 - spend / radius * costs, 0).mean() for spend in _SPENDS]
    return min(1.0, min(_SPENDS + [kl_bound(mean, len(costs), delta / len(_SPENDS)) for mean in means]))


def best_mixture(values: np.ndarray, costs: np.ndarray, radius: float) -> float:
    """The largest mean value when each row splits its mass among its options, at a mean cost of at most `radius`.

    Both arrays are ``(n_rows, n_options)``, and option 0 is free. The result is the value of a feasible plan.
    """

    def plan(price: float) -> tuple[float, float]:
        """The mean value and cost when each row takes its best option at this price of cost."""
        chosen = np.arange(len(values)), (values - price * costs).argmax(1)
        return values[chosen].mean(), costs[chosen].mean()

    greedy, frugal = plan(0.0), (values[:, 0].mean(), 0.0)
    if greedy[1] <= radius:
        return float(greedy[0])
    for _ in range(100):  # The best value is concave in the cost, so each chord's slope finds a better corner.
        price = (greedy[0] - frugal[0]) / (greedy[1] - frugal[1])
        corner = plan(price)
        if not frugal[1] < corner[1] < greedy[1]:
            break
        if corner[1] <= radius:
            frugal = corner
        else:
            greedy = corner
    return float(np.interp(radius, (frugal[1], greedy[1]), (frugal[0], greedy[0])))
