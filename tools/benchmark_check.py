"""check_data beside cleanlab's Datalab, on faults planted in real data. Needs `pip install "cleanlab[datalab]"`.

python tools/benchmark_check.py [--tables FILE...] [--images FILE...] [--texts FILE...] [--seed N]
python tools/benchmark_check.py --scale ROWS

A table is a CSV file with a column y, or an .npz file with X. Images are .npz files with X_train. Texts are .npz files
with text_train and its embeddings X_train; with two or more, each takes its outliers from each other. Datalab
takes only numbers, so it is given standardised and one-hot columns, pixels, or the embeddings, and that is not timed.
"""

import argparse
import contextlib
import io
import resource
import time
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_digits

from robustgen import check_data

ROWS = 4000
SHARE = 0.01  # Of the rows, for each kind of copy and for the outliers.


@dataclass
class Case:
    """The rows, what Datalab is given for them, and which are planted."""

    X: object
    features: np.ndarray
    planted: np.ndarray
    embeddings: np.ndarray | None = None


def features_of(table):
    numbers = table.select_dtypes("number")
    scaled = ((numbers - numbers.mean()) / numbers.std().replace(0, 1)).fillna(0)
    levels = [pd.get_dummies(table[name], dtype=float) for name in table if name not in numbers]
    return np.hstack([scaled, *levels])


def copied(n, count):
    """Rows 0 to `count`, and their copies, which follow the `n` originals."""
    return np.r_[np.arange(n) < count, np.ones(count, bool)]


def table_cases(table, rng):
    table = table.drop_duplicates().sample(frac=1, random_state=rng)[:ROWS].reset_index(drop=True)
    numeric = [name for name in table.select_dtypes("number") if table[name].nunique() > 10]
    table = table.astype(dict.fromkeys(numeric, float))
    n, count, spreads = len(table), max(5, round(SHARE * len(table))), table[numeric].std().to_numpy()

    def case(rows, planted):
        return Case(rows, features_of(rows), planted)

    copies = table[: 3 * count].copy()  # A third are exact, and the others moved by 0.1% and 2% of each spread.
    copies[numeric] += (
        np.repeat([0, 0.001, 0.02], count)[:, None] * spreads * rng.normal(size=(3 * count, len(numeric)))
    )
    yield "copies", case(pd.concat([table, copies], ignore_index=True), copied(n, 3 * count))
    if not numeric:
        return
    first, low, high = np.arange(n) < count, table[numeric].min().to_numpy(), table[numeric].max().to_numpy()
    wild, foreign = table.copy(), table.copy()
    for row, name in enumerate(rng.choice(numeric, count)):
        wild.loc[row, name] = table[name].max() + rng.uniform(1, 10) * (table[name].max() - table[name].min())
    yield "outliers, one wild cell", case(wild, first)
    foreign.loc[first, numeric] = rng.uniform(low, high, (count, len(numeric)))
    yield "outliers, uniform in the range", case(foreign, first)


def image_cases(images, rng):
    images = images[rng.permutation(len(images))[:ROWS]].astype(np.float32)
    n, count, top = len(images), round(SHARE * len(images)), images.max()

    def case(rows, planted):
        return Case(rows, rows.reshape(len(rows), -1), planted)

    exact, noisy, darker = np.split(images[: 3 * count], 3)
    noisy = (noisy + 0.03 * top * rng.normal(size=noisy.shape)).clip(0, top)
    yield "copies", case(np.concatenate([images, exact, noisy, 0.92 * darker], dtype=np.float32), copied(n, 3 * count))
    half, odd = count // 2, images.copy()
    odd[:half], odd[half:count] = top - odd[:half], rng.uniform(0, top, odd[half:count].shape)
    yield "outliers, inverted or noise", case(odd, np.arange(n) < count)


def text_cases(texts, vectors, others, other_vectors, rng):
    from sentence_transformers import SentenceTransformer

    rows = rng.permutation(np.unique(np.char.lower(texts), return_index=True)[1])[:ROWS]
    texts, vectors = texts[rows].tolist(), vectors[rows].astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    n, count = len(texts), round(SHARE * len(texts))

    def without(pieces, glue):
        return glue.join(np.delete(pieces, rng.integers(len(pieces))))

    copies = [text.upper() for text in texts[:count]]
    copies += [without(list(text), "") for text in texts[count : 2 * count]]
    copies += [without(text.split(), " ") for text in texts[2 * count : 3 * count]]
    embedded = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts[: 3 * count] + copies)
    both = np.vstack([embedded[: 3 * count], vectors[3 * count :], embedded[3 * count :]])
    yield "copies", Case(texts + copies, both, copied(n, 3 * count), both)
    chosen = rng.permutation(len(others))[:count]
    vectors[:count] = other_vectors[chosen] / np.linalg.norm(other_vectors[chosen].astype(float), axis=1, keepdims=True)
    yield "outliers, another corpus", Case([*others[chosen], *texts[count:]], vectors, np.arange(n) < count, vectors)


def ours(case):
    rows = check_data(case.X, backbone=None, embeddings=case.embeddings).rows
    return {"copies": rows["duplicate_group"] >= 0, "outliers": rows["outlier"]}


def datalab(case):
    from cleanlab import Datalab

    with contextlib.redirect_stdout(io.StringIO()):
        lab = Datalab({"row": np.arange(len(case.features))}, verbosity=0)
        lab.find_issues(features=case.features, issue_types={"near_duplicate": {}, "outlier": {}})
    return {"copies": lab.issues["is_near_duplicate_issue"], "outliers": lab.issues["is_outlier_issue"]}


def measure(method, kind, case):
    started = time.process_time()
    flagged = np.asarray(method(case)[kind.split(",")[0]])
    seconds, hits = time.process_time() - started, (flagged & case.planted).sum()
    return {"precision": hits / max(1, flagged.sum()), "recall": hits / case.planted.sum(), "seconds": seconds}


def drift_alarms(table, rng):
    """Random halves of 1,000 rows, as they are and with one column of the second shifted by 0.3 of its spread."""
    from cleanlab import Datalab

    for shift in [0, 0.3] * 3:
        rows = table.sample(min(1000, len(table)), random_state=rng).reset_index(drop=True)
        name, half = rng.choice(rows.select_dtypes("number").columns), len(rows) // 2
        rows[name] = rows[name] + shift * rows[name].std() * (rows.index >= half)
        with contextlib.redirect_stdout(io.StringIO()):
            lab = Datalab({"row": np.arange(len(rows))}, verbosity=0)
            lab.find_issues(features=features_of(rows), issue_types={"non_iid": {}})
        found = check_data(rows[:half], X_test=rows[half:])
        yield {"shift": shift, "ours": found.drifted, "datalab": lab.issues["is_non_iid_issue"].any()}


def read_tables(paths):
    return {"breast_cancer": load_breast_cancer(as_frame=True).data} | {
        path.name: pd.DataFrame(np.load(path)["X"]) if path.suffix == ".npz" else pd.read_csv(path).drop(columns="y")
        for path in paths
    }


def cases(arguments, tables):
    rng = np.random.default_rng(arguments.seed)
    images = {"digits": load_digits().images} | {path.name: np.load(path)["X_train"] for path in arguments.images}
    texts = [(path.name, (file := np.load(path))["text_train"], file["X_train"]) for path in arguments.texts]
    yield from (("tables", name, *each) for name, table in tables.items() for each in table_cases(table, rng))
    yield from (("images", name, *each) for name, pixels in images.items() for each in image_cases(pixels, rng))
    for (name, *own), (source, *other) in permutations(texts, 2):
        yield from (("texts", f"{name}, {source}", *each) for each in text_cases(*own, *other, rng))


def compare(arguments):
    results, tables, rng = [], read_tables(arguments.tables), np.random.default_rng(arguments.seed)
    for number, (form, name, kind, case) in enumerate(cases(arguments, tables)):
        for method in ours, datalab:
            if number == 0:
                method(case)  # Imports are not timed.
            results.append({"form": form, "kind": kind, "data": name, "method": method.__name__})
            results[-1] |= measure(method, kind, case)
    table = pd.DataFrame(results).set_index(["form", "kind", "data", "method"]).unstack()
    means = table.groupby(["form", "kind"]).mean()
    means["seconds", "ratio"] = means["seconds", "ours"] / means["seconds", "datalab"]
    alarms = pd.DataFrame([alarm for each in tables.values() for alarm in drift_alarms(each, rng)])
    for part in table, means, alarms.groupby("shift").agg(["sum", "count"]):
        print(part.round(2).to_string(), end="\n\n")


def scale(n):
    """Fifty normal columns: with no clusters, the hardest case for the search. One row in 1,000 is a near copy."""
    rng, count = np.random.default_rng(0), n // 1000
    X = rng.normal(size=(n, 50))
    X[-count:] = X[:count] + 0.02 * rng.normal(size=(count, 50))
    started = time.process_time()
    rows = check_data(X, X[:, 0] + X[:, 1] > 0).rows
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    found = rows["duplicate_group"].to_numpy() >= 0
    print(f"{seconds:.0f} CPU seconds, {peak:.2f} GB with the data; {found[-count:].sum()} of {count} copies found")
    print(f"Falsely flagged: {found[count:-count].sum()} as copies, {rows['outlier'].sum()} as outliers")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option in "--tables", "--images", "--texts":
        parser.add_argument(option, type=Path, nargs="+", default=[])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=int)
    arguments = parser.parse_args()
    scale(arguments.scale) if arguments.scale else compare(arguments)
