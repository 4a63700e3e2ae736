"""Finding the features that show no tie to the labels, where so many do that they would drown the others."""

import numpy as np
import torch
from scipy.special import chdtrc, ndtri
from torch import Tensor

from robustgen.core.examples import Examples
from robustgen.core.threads import on_one_blas_thread
from robustgen.engine import Runtime
from robustgen.fitting.probe import relies_on
from robustgen.fitting.whitening import whitening
from robustgen.tasks.base import Task

# Idle features do harm by their variance, which is 1 for a measurement and far less for an indicator. Below this sum,
# or this share of the whole, it is enough that the columns are weighed.
MIN_IDLE, IDLE_SHARE = 5, 1 / 4
RARE = 0.1  # An indicator of less variance does little harm, and has too few rows to show its use.
RELATED = 0.1  # A feature stays if the useful ones explain this share of it, since it measures the same things.
MAX_ROWS, MAX_CELLS = 30_000, 20_000_000  # On more rows a network sorts the columns out, and gains from faint ones.
MAX_OUTPUTS = 100
# Quantiles between bands, which show effects that do not rise throughout: in the tails, or in many waves.
BROAD, FINE = np.array([0.03, 0.2, 0.4, 0.6, 0.8, 0.97]), np.arange(1, 32) / 32
SLIPS = 0.3  # So many idle features may be kept by luck. Each then seems useful even out of sample, and misleads.
PROOF = 0.01  # The chance that labels which nothing predicts pass for having a tie, or a pair does.
FAINT = 3.0  # Standard errors by which idle features together may beat chance. Beyond that, many are of faint use.
PROBED = 20  # With fewer rows than this for each feature, a network finds no pattern that the tests miss.
ROUNDING = 1e-5  # An axis with a smaller share of the variance may be an artefact of float32.
PAIRED = 3  # The directions of the labels in which pairs are tried.


@on_one_blas_thread
def idle_features(examples: Examples, task: Task, runtime: Runtime) -> np.ndarray | None:
    """A mask of the features that say nothing of the labels: alone, beside the useful ones, in pairs or together."""
    n, width = int(examples.labelled.sum()), examples.rows.shape[1]
    affordable = n <= min(MAX_ROWS, MAX_CELLS // width) and task.n_outputs <= MAX_OUTPUTS
    if examples.form not in ("table", "vector") or width <= MIN_IDLE or not affordable:
        return None
    known = examples.some(n, 0)
    x, signal = examples.rows[torch.from_numpy(known)], torch.from_numpy(task.signal(examples.given[known]))
    x, variances = _standard(x), x.var(0, correction=0).numpy()
    signal = _axes((signal - signal.mean(0)) * torch.from_numpy(examples.weights[known, None]))
    chances, level = np.array([_by_slope(x, signal), _by_bands(x, signal, BROAD)]), SLIPS / (4 * width)

    def many(idle: np.ndarray) -> bool:
        return bool(variances @ idle >= max(MIN_IDLE, IDLE_SHARE * variances.sum()))

    if not many((chances.min(0) >= level) & (variances > RARE)):
        return None
    # A feature that says nothing alone may still cancel what is irrelevant in another.
    useful = _axes(x[:, torch.from_numpy(chances.min(0) < level)])
    others, left = (each - useful @ (useful.T @ each) / n for each in (x, signal))
    chances = np.vstack([chances, _by_slope(_standard(others), left := _axes(left)), _by_bands(x, left, FINE)])
    idle = (chances.min(0) >= level) & (variances > RARE) & (others.square().mean(0).numpy() > 1 - RELATED)
    surprise = -np.log((chances[:, idle] - level) / (1 - level) + 1e-12)  # By chance, its mean and variance are 1.
    if not many(idle) or (surprise - 1).sum(1).max() > FAINT * idle.sum() ** 0.5:
        return None
    if examples.checked.any():  # The true labels may follow features that the given ones do not.
        checks = examples.take(np.flatnonzero(examples.checked))
        idle &= _by_slope(_standard(checks.rows[:]), _axes(torch.from_numpy(task.signal(checks.checks)))) >= level
    paired = _in_pairs(x, left[:, -PAIRED:], idle)
    proved, idle = paired.any() or chances.min() < PROOF / chances.size, idle & ~paired
    if not (proved and many(idle)) or (n >= PROBED * width and relies_on(torch.from_numpy(idle), x, signal, runtime)):
        return None
    return idle


def _standard(x: Tensor) -> Tensor:
    return (x - x.mean(0)) / (x.std(0, correction=0) + 1e-6)


def _axes(x: Tensor) -> Tensor:
    """The principal components of `x`, each with variance 1, the leading one last."""
    x = x - x.mean(0)
    return x @ whitening(x, ROUNDING)[0]


def _by_slope(x: Tensor, signal: Tensor) -> np.ndarray:
    """The p-value of each feature's correlations with the `signal`."""
    return chdtrc(max(1, signal.shape[1]), ((x.T @ signal).square().sum(1) / len(x)).double().numpy())


def _by_bands(x: Tensor, signal: Tensor, quantiles: np.ndarray) -> np.ndarray:
    """The p-value of the differences in the `signal` between each feature's bands."""
    cuts = torch.from_numpy(np.quantile(x[:: 1 + len(x) // 1000], (0, *quantiles, 1), 0, method="lower"))
    cuts[0], cuts[-1] = -torch.inf, torch.inf
    counted = torch.cat([torch.ones(len(x), 1), signal], 1).T
    sums = torch.stack([counted @ (x <= cut).float() for cut in cuts]).diff(dim=0).double()
    sizes, spread = sums[:, 0], sums[:, 1:].square().sum(1)
    freedom = ((sizes > 0).sum(0) - 1) * signal.shape[1]
    return chdtrc(freedom.clamp_min(1).numpy(), (spread / sizes.clamp_min(1)).sum(0).numpy())


def _in_pairs(x: Tensor, signal: Tensor, idle: np.ndarray) -> np.ndarray:
    """Which `idle` features have a product with another that is tied to the `signal`, as in an exclusive or."""
    found, squares, tried = np.zeros_like(idle), x.square(), x[:, torch.from_numpy(idle)]
    for direction in signal.T:
        weighted = tried * direction[:, None]
        scores = (x.T @ weighted).abs() / (squares.T @ weighted.square() + 1e-6).sqrt()
        found[idle] |= scores.amax(0).numpy() > -ndtri(PROOF / max(1, scores.numel() * signal.shape[1]))
    return found
