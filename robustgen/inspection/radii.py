"""What each radius costs on undisturbed rows, and buys on moved ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.model_selection import GroupShuffleSplit

from robustgen.ball.attack import advance, deficit
from robustgen.ball.scored import Scored, row_norms
from robustgen.ball.tolerated import BoxAdversary
from robustgen.data.frames import as_frame
from robustgen.data.subsets import take

HELD_OUT, MAX_ATTACKED = 0.25, 2000
SHARES = (
    0.04,
    0.08,
    0.16,
)  # Of the distance between two rows: the radii that are tried beside 0 and the automatic one.
STEPS = 10
MULTIPLES = (0.0, 0.5, 1.0, 2.0)  # Of the tolerances, if there are any.


def compare_radii(
    estimator: Any, X: Any, y: Any, radii: Sequence[float] | None = None, groups: Any = None, random_state: int = 0
) -> pd.DataFrame:
    """Train at each radius, and attack a held-out quarter of the rows at each.

    The held-out rows are scored against the labels that a first fit on all rows suggests, so that wrong labels do not
    hide the differences. That flatters every model a little, and an attack may miss errors: these are estimates.

    Parameters
    ----------
    estimator : RobustClassifier
        It is cloned. If it has `tolerances`, `radii` are multiples of them.
    X, y, groups : as for `fit`
    radii : by default 0, the automatic radius and three wider ones
    random_state : chooses the held-out rows

    Returns
    -------
    DataFrame
        Error rates, with a line for each radius of training, and a column for each length by which every row may be
        moved. Column 0 is the cost of a radius, and the others are what it buys.
    """
    if radii is not None and not (len(radii) and all(0 <= radius < np.inf for radius in radii)):
        raise ValueError(f"radii must be finite numbers of at least 0, got {radii!r}.")
    X, tolerances = as_frame(X), estimator.tolerances
    first = clone(estimator).set_params(radius="auto").fit(X, y, groups=groups)
    if first.task_.kind != "classes" or first.estimator_ is not None:
        raise ValueError("compare_radii needs one class for each row, and a network to attack.")
    if radii is None:
        wider = [share * first.geometry_.apart for share in SHARES]
        radii = MULTIPLES if tolerances else [float(f"{each:.2g}") for each in (0, first.ball_.radius, *wider)]
    radii, issues = sorted(set(map(float, radii))), first.label_issues_
    related = np.arange(len(issues)) if groups is None else pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
    train, test = next(
        GroupShuffleSplit(1, test_size=HELD_OUT, random_state=random_state).split(related, None, related)
    )
    test = test[issues["given"].notna().to_numpy()[test]]
    test = np.sort(np.random.default_rng(random_state).permutation(test)[:MAX_ATTACKED])
    given, suggested = (issues[name].to_numpy() for name in ("given", "suggested"))
    test = test[pd.Series(suggested[test]).isin(given[train])]  # A class that training lacks tells no radii apart.

    def scaled(multiple: float) -> dict[Any, float]:
        return {name: multiple * amount for name, amount in tolerances.items()}

    X_train, X_test, moves, errors = take(X, train), take(X, test), sorted({0.0, *radii}), []
    for radius in radii:
        settings = (
            {"radius": "auto" if radius else 0, "tolerances": scaled(radius or 1)} if tolerances else {"radius": radius}
        )
        model = clone(estimator).set_params(**settings)
        model.fit(X_train, given[train], groups=None if groups is None else related[train])
        if tolerances:
            errors.append(
                [BoxAdversary(model, X_test, suggested[test], scaled(move)).attacked_error() for move in moves]
            )
        else:
            errors.append(_attacked(Scored(model, X_test, suggested[test]), moves))
    name = "multiple of the tolerances" if tolerances else "radius"
    return pd.DataFrame(errors, pd.Index(radii, name=name), pd.Index(moves, name="move"))


def _attacked(scored: Scored, moves: Sequence[float]) -> list[float]:
    """The share of the rows that projected gradient ascent makes wrong within each of the increasing `moves`."""
    counts = np.zeros(len(moves))
    for start, codes in scored.batches():
        wrong = torch.zeros_like(codes, dtype=torch.bool)
        for k, move in enumerate(moves):
            x = start
            for step in range(1 + STEPS * (move > 0)):
                _, behind, gradient = scored.gradient(deficit, x, codes)
                wrong |= behind >= 0
                offset = advance(x - start, gradient, move / (1 + step) ** 0.5)
                x = start + offset * (move / row_norms(offset).clamp_min(1e-30)).clamp_max(1)
            counts[k] += int(wrong.sum())
    return (counts / scored.n_rows).tolist()
