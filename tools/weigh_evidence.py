"""Refit the weights in robustgen/noise/evidence.py, and show what the loss of each sign would cost.

python tools/weigh_evidence.py [--tables FOLDER]

It needs the `benchmarks` extra; see public_tables.py for the data. Each table is taken with right labels, with even
noise and with uneven noise. It is judged from the views of a fit, and from one of them alone, as find_label_issues
would. Made-up labels are added: some judged from their exact chances, which good models come near on many rows, and
those of a slightly biased coin.
"""

import argparse
import warnings
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import public_tables
import torch
from joblib import Parallel, delayed
from scipy.special import softmax

from robustgen import RobustClassifier
from robustgen.core.examples import Examples
from robustgen.data.corruptions import matrix_noise
from robustgen.noise.evidence import WEIGHTS, Signs
from robustgen.noise.floors import LEAST, even_matrix
from robustgen.noise.model import NoiseModel, candidates
from robustgen.noise.pool import Pool
from robustgen.tasks.classes import Classes

KINDS = ("uneven", "even")
RIGHT = 4  # A case with right labels counts this many times, since to invent noise is worse than to miss it.
# What a case of each source counts for. Distinct tables are few here, and a coin's chances must come out nearly exact.
SHARES = {"distinct": 3.0, "unpicked": 1.0, "one view": 0.2, "exact": 0.25, "coin": 8.0}
SCORED = 1000  # Rows of each case.


class Case(NamedTuple):
    """For no noise and each of the `KINDS`: the chance of each row's `true` class, and the `doubt` of its label."""

    share: float
    signs: np.ndarray
    true: np.ndarray
    doubt: np.ndarray
    wrong: np.ndarray


def matrices(k: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    rate, same = rng.uniform(0.1, 0.4), np.eye(k)
    rates = np.full(k, rate) if k > 2 else rng.permutation([rate, rate * rng.uniform(0, 0.5)])
    return same, even_matrix(rng.uniform(0.05, 0.35), k), same + rates[:, None] * (np.roll(same, 1, 1) - same)


def case(source: str, views: list[np.ndarray], given: np.ndarray, truth: np.ndarray) -> Case:
    examples, rows = Examples.of(given, given >= 0), np.resize(np.arange(len(given)), SCORED)
    plain = Pool.fit(views, examples, even_matrix(LEAST, views[0].shape[1]))
    found = candidates(views, examples, plain)
    pools = [plain, *(found[kind][0] for kind in KINDS)]
    priors = [pool(views) for pool in pools]
    posteriors = [
        NoiseModel(pool.matrix, pool is not plain).posterior(prior, examples)
        for pool, prior in zip(pools, priors, strict=True)
    ]
    return Case(
        SHARES[source] * (RIGHT if np.all(given == truth) else 1),
        np.array([found[kind][1] for kind in KINDS]),
        np.array(priors)[:, rows, truth[rows]],
        1 - np.array(posteriors)[:, rows, given[rows]],
        (given != truth)[rows],
    )


def views_of_a_fit(X: Any, given: np.ndarray) -> list[np.ndarray]:
    warnings.simplefilter("ignore")
    with patch.object(Classes, "judge", side_effect=InterruptedError) as judge, suppress(InterruptedError):
        RobustClassifier().fit(X, given)
    return list(judge.call_args.args[1].values())


def table_cases(source: str, X: Any, y: Any, seed: int) -> list[Case]:
    (X, _, truth, _), found = public_tables.split(X, y, seed), []
    for matrix in matrices(truth.max() + 1, np.random.default_rng(seed)):
        views = views_of_a_fit(X, given := matrix_noise(truth, matrix, seed))
        found += [case(source, views, given, truth), case("one view", [views[seed % len(views)]], given, truth)]
    return found


def exact_cases(seed: int) -> list[Case]:
    rng = np.random.default_rng(seed)
    k, n, sharpness = rng.choice([2, 2, 3, 5, 10]), rng.choice([1000, 4000, 20_000]), 0.3 * 20 ** rng.random()
    logits = sharpness * rng.normal(size=(n, k)) + rng.random() * rng.normal(size=k)
    chances, truth = softmax(logits, 1), (logits + rng.gumbel(size=(n, k))).argmax(1)
    return [
        case("exact", [(chances @ matrix).astype("f4")], matrix_noise(truth, matrix, seed), truth)
        for matrix in matrices(k, rng)
    ]


def coin_cases(seed: int) -> list[Case]:
    """Right labels that a feature hardly predicts, which look most like noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4000, 5))
    truth = (0.55 * X[:, 0] > rng.logistic(size=len(X))).astype(int)
    return [case("coin", views_of_a_fit(X, truth), truth, truth)]


def loss(weights: torch.Tensor, cases: Case) -> torch.Tensor:
    """The log loss of the true class plus the Brier score of `p_wrong`, in hundredths."""
    uneven, even = (cases.signs * weights).sum(2).sigmoid().T
    chances = torch.stack([(1 - uneven) * (1 - even), uneven, (1 - uneven) * even], 1)[..., None]
    true, doubt = (chances * cases.true).sum(1), (chances * cases.doubt).sum(1)
    return 100 * ((doubt - cases.wrong).square() - (true + 1e-3).log()).mean(1) @ cases.share / cases.share.sum()


def fitted(start: torch.Tensor, free: torch.Tensor, cases: Case) -> torch.Tensor:
    """The weights with the least loss, of which only the `free` are not zero."""
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def closure() -> torch.Tensor:
        optimiser.zero_grad()
        value = loss(weights * free, cases) + 1e-3 * (weights * cases.signs.std(0)).square().sum()
        value.backward()
        return value

    optimiser.step(closure)
    return weights.detach() * free


def main(folder: Path | None) -> None:
    tables = chain(
        (("distinct", X, y) for _, X, y in public_tables.distinct(folder)),
        (("unpicked", X, y) for _, X, y in public_tables.unpicked(0)),
    )
    jobs = chain(
        (delayed(table_cases)(*table, seed) for seed, table in enumerate(tables)),
        map(delayed(exact_cases), range(240)),
        map(delayed(coin_cases), range(40)),
    )
    cases = Case(*(torch.tensor(np.float32(each)) for each in zip(*chain(*Parallel(-1)(jobs)), strict=True)))
    shipped = torch.tensor([WEIGHTS[kind] for kind in KINDS])
    free = (shipped != 0) & cases.signs.any(0)  # No table has the sign `judged`.
    best = fitted(shipped, free, cases)
    print(
        f"{len(cases.share)} cases. Loss {loss(shipped, cases):.2f} as shipped, and {loss(best, cases):.2f} as fitted."
    )
    print(f"{'':18} shipped  fitted  loss without it, the rest refitted")
    for kind, sign in free.nonzero().tolist():
        fewer = free.index_put((torch.tensor(kind), torch.tensor(sign)), torch.tensor(False))
        cost = loss(fitted(best, fewer, cases), cases) - loss(best, cases)
        print(f"{KINDS[kind]:7}{Signs._fields[sign]:10}{shipped[kind, sign]:9.2f}{best[kind, sign]:8.2f}{cost:+8.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", type=Path)
    warnings.simplefilter("ignore")
    main(parser.parse_args().tables)
