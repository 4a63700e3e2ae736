"""Labels that differ from the out-of-sample prediction: how many of them can be wrong, beyond those that a floor shows.

If the true class is the likeliest one everywhere, every wrong label is disputed. The other disputes are overlap, or the
model's own mistakes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from robustgen.core.examples import Examples
from robustgen.noise.evidence import explained
from robustgen.noise.model import NoiseModel

ROWS = 4000  # From more, the range would be narrower than its assumptions warrant.
LANDMARKS = 500  # Rows from which depth is measured.
DEEP = 0.5  # The share of each class's region that counts as its inside.
SURE = 0.9  # From this belief in noise on, labellers are known to err.
Z = 1.645  # Standard errors on either side of a 90% range.
EVEN_ODDS = 0.5  # Where nothing says whether the model or the labeller errs, this choice loses least at worst.


@dataclass(frozen=True)
class Disputes:
    """Shares of the labels that are open to doubt.

    Attributes
    ----------
    everywhere : those that differ from the prediction
    most : the most that can be wrong
    """

    everywhere: float
    most: float

    @classmethod
    def of(cls, prior: np.ndarray, examples: Examples, seed: int) -> Self:
        """Noise in a table's labels is taken to be no rarer deep inside a class than at its border, where overlap is.

        A label of other content is somebody's judgement, and at worst a guess among the likely classes.
        """
        weights, disputed = examples.weights * examples.labelled, _disputed(prior, examples)
        everywhere = most = float(np.average(disputed, weights=weights))
        if examples.form != "table":
            unlikely = (1 - prior[np.arange(len(prior)), examples.given]) * ~examples.trusted
            most = max(everywhere, float(np.average(unlikely, weights=weights)))
        elif examples.rows.shape[1]:
            rows = examples.some(ROWS, seed)
            rows = rows[_deep(examples.rows[torch.from_numpy(rows)], prior[rows].argmax(1))]
            most = min(everywhere, float(np.average(disputed[rows], weights=weights[rows])))
        return cls(everywhere, most)

    def rate_range(self, rate: float, likely: float, n: int) -> tuple[float, float]:
        """The 90% range of the wrong share of `n` labels, of which floors show `rate`, and at least `likely`."""
        n, most = min(n, ROWS), max(rate, self.most)
        low = min(rate, likely) - margin(max(rate, self.everywhere), n)
        return max(0.0, low), min(1.0, most + margin(most, n))


def margin(share: float, n: float) -> float:
    """Half of the 90% range of a `share` of `n` rows."""
    return Z * float(np.sqrt((share * (1 - share) + 1 / n) / n))


def with_guesses(
    prior: np.ndarray, posterior: np.ndarray, examples: Examples, noise: NoiseModel, rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Both, allowing for labellers who also err on ambiguous rows or follow a rule, which leaves no floor.

    Texts are labelled by people or rules. Other labels may be events, whose disputes are overlap, until a floor shows
    that somebody errs; and then the more distinct the classes, the fewer disputes are overlap. So many labels are taken
    for guesses, which go astray as the `noise` does, that this share of the disputed is wrong. In a table, the doubt
    added to them is at most the `rate` that the floor shows. Elsewhere the views will have learned other such mistakes,
    so the prior is hedged by that doubt.
    """
    if examples.form != "text" and noise.belief < SURE:
        return prior, posterior
    wrong = EVEN_ODDS if examples.form == "text" else min(EVEN_ODDS, explained(prior.T))
    k, rows = prior.shape[1], np.flatnonzero(_disputed(prior, examples))
    astray = noise.matrix * (1 - np.eye(k, dtype=np.float32)) + np.float32(1e-9)
    pattern = 1 + noise.belief * (astray * (k * (k - 1) / astray.sum()) + np.eye(k, dtype=np.float32) - 1)
    guesses = NoiseModel(pattern, 1.0).posterior(prior, examples)
    weights = examples.weights[rows] / (examples.weights @ examples.labelled)
    kept, if_guessed = (weights @ each[rows, examples.given[rows]] for each in (posterior, guesses))
    doubt = np.float32(np.clip(kept - (1 - wrong) * weights.sum(), 0, rate if examples.form == "table" else 1))
    share = np.float32(min(1, doubt / max(kept - if_guessed, 1e-9)))
    return prior + doubt * (examples.form != "table") * (1 / k - prior), posterior + share * (guesses - posterior)


def _disputed(prior: np.ndarray, examples: Examples) -> np.ndarray:
    return (prior.argmax(1) != examples.given) & examples.labelled & ~examples.trusted


def _deep(x: torch.Tensor, predicted: np.ndarray) -> np.ndarray:
    """Which rows are far nearer to one of their own `predicted` class than to one of another.

    How sure the prediction is would not do: it is surest where noise happens to be rarest.
    """
    distances, classes = torch.cdist(x, x[:LANDMARKS]), torch.from_numpy(predicted)
    distances.diagonal().fill_(torch.inf)
    alike = classes[:, None] == classes[:LANDMARKS]
    friend, foe = (distances.masked_fill(other, torch.inf).amin(1) for other in (~alike, alike))
    depths = pd.Series(torch.atan2(foe, friend).numpy()).groupby(predicted)
    return (depths.rank(pct=True, method="first") > 1 - DEEP).to_numpy()
