"""Error and label noise by part of the population: for named subgroups, and for weak slices that nobody named.

Every figure is an estimate: out-of-sample predictions, scored against the posterior of the true labels.
"""

from operator import eq, gt, le
from typing import Any

import numpy as np
import pandas as pd

from robustgen.core.examples import Examples
from robustgen.data.frames import as_frame
from robustgen.fitting.subgroups import FEW, by_subgroup
from robustgen.tasks.base import Verdict

CUTS = (0.1, 0.25, 0.5, 0.75, 0.9)  # The quantiles at which a column of numbers is cut.
MAX_LEVELS = 20  # Of a category, the commonest.
MAX_ROWS, MAX_CELLS = 20_000, 2_000_000
MIN_ROWS, MIN_SHARE = 30, 0.02  # A smaller slice is an anecdote.
CONFIRMED = 3.0  # Standard errors by which a slice must be worse, on rows that played no part in finding it.


def subgroup_table(
    examples: Examples, verdict: Verdict, decided: np.ndarray, names: pd.Index, classes: np.ndarray
) -> pd.DataFrame:
    """A line for each subgroup, if the rows' classes are `decided` thus."""
    groups = examples.subgroups
    assert groups is not None
    truth, labelled = verdict.posterior * examples.weights[:, None], examples.weights * examples.labelled
    sizes = by_subgroup(groups, truth) + 1e-12
    wrong = by_subgroup(groups, truth * (decided[:, None] != np.arange(len(classes))))
    enough = sizes >= np.minimum(FEW, sizes.max(1, keepdims=True))
    worst = np.where(enough, wrong / sizes, -1).argmax(1)
    table = {
        "rows": np.bincount(groups[examples.weights > 0], minlength=len(names)),
        "error": wrong.sum(1) / sizes.sum(1),
        "noise_rate": by_subgroup(groups, labelled * verdict.p_wrong) / (by_subgroup(groups, labelled) + 1e-12),
        "worst_class": classes[worst],
        "worst_class_error": (wrong / sizes)[np.arange(len(names)), worst],
    }
    return pd.DataFrame(table, names.rename("subgroup")).query("rows > 0")


def weak_slices(model: Any, X: Any, n_slices: int = 5) -> pd.DataFrame:
    """Slices of the training table, named by one or two conditions, on which `model` errs more than on the rest.

    Slices are found on half of the rows, and listed only if the other half confirms them, so there may be none.

    Parameters
    ----------
    model : a `RobustClassifier`, fitted in this process
    X : the table that it was fitted on
    n_slices : the most to list. Each is sought among the rows that those before it leave out

    Returns
    -------
    DataFrame
        ``rows``, ``error`` and ``noise_rate`` of each slice, by its name.
    """
    errors, p_wrong = _errors(model), model.label_issues_["p_wrong"].to_numpy()
    X, found = as_frame(X), {}
    tabular = isinstance(X, pd.DataFrame | np.ndarray) and X.ndim == 2 and model.encoder_.form == "table"
    if tabular and len(X) != len(errors):
        raise ValueError(f"X must be the {len(errors)} rows that the model was fitted on, got {len(X)}.")
    if tabular:
        table, positions = model.encoder_.locate(X)
        table = pd.DataFrame(table) if positions is None else table.iloc[:, positions]
        sample = np.random.default_rng(0).permutation(len(table))[: min(MAX_ROWS, MAX_CELLS // table.shape[1])]
        columns = _columns(table, model.encoder_.schema)
        conditions = [each for name, cells in columns.items() for each in _conditions(name, cells[sample])]
        holds = np.array([_holds(columns, each, sample) for each in conditions]).reshape(-1, len(sample))
        for chosen in _search(holds, errors[sample], n_slices):
            inside = np.all([_holds(columns, conditions[k], slice(None)) for k in chosen], 0)
            name = " and ".join(_in_words(*conditions[k]) for k in chosen)
            found[name] = int(inside.sum()), errors[inside].mean(), p_wrong[inside].mean()
    return pd.DataFrame(list(found.values()), pd.Index(list(found), name="slice"), ["rows", "error", "noise_rate"])


def _errors(model: Any) -> np.ndarray:
    """The chance that each training row's out-of-sample prediction is not its true class."""
    if "label_issues_" not in vars(model) or model.task_.kind != "classes":
        raise ValueError("weak_slices needs a classifier of one class a row that was fitted here, rather than loaded.")
    prior, p_wrong = model.pred_probs_, model.label_issues_["p_wrong"].to_numpy()
    given, labelled = model.task_.code(model.label_issues_["given"].to_numpy())
    others = (1 - prior[np.arange(len(prior)), given]).clip(1e-12)
    errors = np.where(prior.argmax(1) == given, p_wrong, 1 - p_wrong * (prior.max(1) / others).clip(0, 1))
    return np.where(labelled, errors, 1 - prior.max(1))


Condition = tuple[str, str, Any]  # A column's name, a relation and a value.


def _columns(table: pd.DataFrame, schema: Any) -> dict[str, np.ndarray]:
    """The numbers as floats and the categories as text, by name."""
    columns = {}
    for j, (name, role) in enumerate(zip(schema.names, schema.roles, strict=True)):
        label = str(name) if schema.named else f"column {name}"
        if role == "number":
            columns[label] = np.asarray(schema.read(j, table.iloc[:, j]), float)
        elif role == "category":
            columns[label] = table.iloc[:, j].astype("string").fillna("missing").to_numpy(object)
    return columns


def _conditions(name: str, cells: np.ndarray) -> list[Condition]:
    if cells.dtype == object:
        return [(name, "=", level) for level in pd.Series(cells).value_counts().index[:MAX_LEVELS]]
    known = cells[~np.isnan(cells)]
    cuts = dict.fromkeys(np.quantile(known, CUTS, method="lower").tolist() if len(known) else [])
    return [(name, "is", "missing"), *((name, relation, cut) for cut in cuts for relation in ("<=", ">"))]


def _holds(columns: dict[str, np.ndarray], condition: Condition, rows: np.ndarray | slice) -> np.ndarray:
    name, relation, value = condition
    cells = columns[name][rows]
    return np.isnan(cells) if relation == "is" else {"=": eq, "<=": le, ">": gt}[relation](cells, value)


def _in_words(name: str, relation: str, value: Any) -> str:
    return f"{name} {relation} {value:.6g}" if isinstance(value, float) else f"{name} {relation} {value}"


def _search(holds: np.ndarray, errors: np.ndarray, n_slices: int) -> list[list[int]]:
    """Lists of one or two of the conditions, for which `holds` has a line each."""
    seeking, left = np.arange(len(errors)) % 2 == 0, np.ones(len(errors), bool)
    least, found = max(MIN_ROWS, MIN_SHARE * len(errors)) / 2, []
    for _ in range(n_slices * bool(len(holds))):
        scores = _excess(holds, errors, seeking & left, least)
        chosen = [int(scores.argmax())]
        narrowed = _excess(holds & holds[chosen[0]], errors, seeking & left, least)
        if narrowed.max() > scores.max() + 1:  # A second condition must earn its place.
            chosen.append(int(narrowed.argmax()))
        inside = np.logical_and.reduce(holds[chosen])
        if _excess(inside[None], errors, ~seeking & left, least)[0] < CONFIRMED:
            break
        found.append(chosen)
        left &= ~inside
    return found


def _excess(slices: np.ndarray, errors: np.ndarray, among: np.ndarray, least: float) -> np.ndarray:
    """By how many standard errors each slice is worse than the other rows `among`; 0 if either side is too small."""
    slices, errors, n = slices[:, among], errors[among], among.sum()
    sizes = slices.sum(1)
    if n < 2 * least:
        return np.zeros(len(slices))
    # The variance of a coin, which no error between 0 and 1 exceeds.
    spread = np.sqrt(sizes * (1 - sizes / n) * errors.mean() * (1 - errors.mean())) + 1e-9
    return np.where(
        np.minimum(sizes, n - sizes) >= least, slices @ (errors - errors.mean()).astype(np.float32) / spread, 0
    )
