"""Measures the figures in docs/adaptation.md. Usage: python tools/benchmark_adaptation.py DATA [TASK ...]

DATA holds shift/mnist_usps_16.npz and shift/office_caltech_surf.npz, with arrays X_DOMAIN and y_DOMAIN;
tables/NAME.npz with X and y; domains/NAME.csv.gz with the columns y and domain; and awkward/adult.csv.gz.
Times are process CPU seconds, so run it on one thread.
"""

import argparse
import itertools
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.feature_selection import f_classif
from sklearn.preprocessing import StandardScaler, normalize

from robustgen import ADDAClassifier, RobustClassifier
from robustgen.data.corruptions import shifted, symmetric_noise

VARIANTS = {"default": {}} | {
    f"plain {name}": {"distance": name, "self_training": False} for name in ("js", "wasserstein", "discrepancy")
}
TASKS = ("mnist-usps", "usps-mnist", "noisy-mnist-usps", "office", "domains", "adult", "synthetic")
TABLES = ("spambase", "letter", "dna", "phoneme", "satimage", "magic", "dry_bean")
SOURCES = {
    "bike_season": ["summer"],
    "electricity_time": ["t2"],
    "gas_drift": ["batch1", "batch2"],
    "heart_hospital": ["Cleveland"],
    "student_school": ["GP"],
    "weather_decade": ["t1"],
    "wine_colour": ["white"],
}
HARM = 2  # Points below the source model.


def synthetic(X, y, seed):
    """Fifteen shifts of one table: of its class shares, of the rows selected, of its units, and damage."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(X))
    X, y = X[order].astype(float), np.unique(y, return_inverse=True)[1][order]
    z, rank = StandardScaler().fit_transform(X), rng.permutation(y.max() + 1)[y] / y.max()
    telling, leading = z[:, np.nanargmax(f_classif(X, y)[0])], z @ np.linalg.eigh(z.T @ z)[1][:, -1]
    blend, other = StandardScaler().fit_transform(z @ rng.normal(size=(z.shape[1], 2))).T
    top = telling >= np.quantile(telling, 0.7) + 1e-9 * (telling == telling.min())
    units, noisy = shifted(X, 2.0, seed), X + 0.5 * X.std(0) * rng.normal(size=X.shape)
    shifts = {
        "none": (X, 1),
        "shares 1:3": (X, 3**-rank),
        "shares 1:10": (X, 10 ** (rank - 1)),
        "half of the classes": (X, rank < 0.5),
        "selected on a telling column": (X, top),
        "selected on the leading axis": (X, leading < np.quantile(leading, 0.3)),
        "softly selected": (X, 1 / (1 + np.exp(-2 * blend))),
        "units, slightly": (shifted(X, 0.5, seed), 1),
        "units": (units, 1),
        "units and shares": (units, 5**-rank),
        "some units, selected": (np.where(np.arange(X.shape[1]) % 3 == 0, units, X), blend > 0),
        "noise": (noisy, 1),
        "noise and shares": (noisy, 5**-rank),
        "gaps and shares": (np.where(rng.random(X.shape) < 0.2, np.nan, X), 3 ** (rank - 1)),
    }
    for name, (rows, chance) in shifts.items():
        kept = 1500 + np.flatnonzero((rng.random(len(X)) < chance)[1500:])[:1000]
        yield name, X[:1500], y[:1500], rows[kept], y[kept]
    source, target = np.flatnonzero(other > -0.4)[:1500], np.flatnonzero(other <= -0.4)[:1000]
    yield "disjoint halves", X[source], y[source], X[target], y[target]


def pairs(folder, task, seed):
    """A group, a name, source rows and labels, then target rows and labels. Each group counts alike in a mean."""
    if task == "synthetic":
        for number, table in enumerate(TABLES):
            data = np.load(folder / "tables" / f"{table}.npz")
            yield from ((name, table, *rest) for name, *rest in synthetic(data["X"], data["y"], 7 * seed + number))
    elif task in ("domains", "adult"):
        for name, sources in SOURCES.items() if task == "domains" else [("adult", ["over 30"])]:
            path = folder / ("domains" if task == "domains" else "awkward") / f"{name}.csv.gz"
            frame = pd.read_csv(path, keep_default_na=False, na_values=[""]).sample(frac=1, random_state=seed)
            y = pd.factorize(frame.pop("y"), sort=True)[0]
            domain = (
                frame.pop("domain") if task == "domains" else frame.age.ge(30).map({True: "over 30", False: "under 30"})
            )
            source = np.flatnonzero(domain.isin(sources))[:3000]
            for target in sorted(set(domain) - set(sources)):
                rows = np.flatnonzero(domain == target)[:2000]
                yield name, target, frame.iloc[source], y[source], frame.iloc[rows], y[rows]
    elif task == "office":
        data = np.load(folder / "shift" / "office_caltech_surf.npz")
        names = ("amazon", "caltech", "dslr", "webcam")
        domains = {n: (StandardScaler().fit_transform(normalize(data[f"X_{n}"], "l1")), data[f"y_{n}"]) for n in names}
        yield from ((a, b, *domains[a], *domains[b]) for a, b in itertools.permutations(names, 2))
    else:
        data = np.load(folder / "shift" / "mnist_usps_16.npz")
        (X, y), target = ((data[f"X_{n}"].reshape(-1, 16, 16), data[f"y_{n}"]) for n in task.split("-")[-2:])
        yield task, "", X, symmetric_noise(y, 0.3, seed) if "noisy" in task else y, *target


def remembering(cache):
    """A source model that is fitted once, for all its targets and variants; with a `cache` folder, for all runs."""
    fitted = {}

    class Shared(RobustClassifier):
        def fit(self, X, y):
            key = joblib.hash((pd.util.hash_pandas_object(pd.DataFrame(np.reshape(X, (len(X), -1)))).to_numpy(), y))
            path = cache and cache / f"{key}-{self.random_state}.joblib"
            if key not in fitted and path and path.exists():
                fitted[key] = joblib.load(path)
            elif key not in fitted:
                fitted[key] = vars(RobustClassifier(**self.get_params()).fit(X, y))
                if path:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    joblib.dump(fitted[key], path)
            vars(self).update(fitted[key])
            return self

    return Shared()


def run(options, task, seed):
    rows, source = [], remembering(options.cache)
    for group, name, X, y, X_target, y_target in pairs(options.data, task, seed):
        scores, start = {}, time.process_time()
        for variant in options.variants:
            model = ADDAClassifier(**VARIANTS[variant], source=source, device=options.device, random_state=seed)
            with warnings.catch_warnings(action="ignore"):
                scores[variant] = 100 * model.fit(X, y, X_target=X_target).score(X_target, y_target)
        scores["source only"] = 100 * model.source_model_.score(X_target, y_target)
        steps = "converted " * model.rescaled_ + "adapted " * model.adapted_
        shown = ", ".join(f"{key} {value:.1f}" for key, value in scores.items())
        print(f"  {group}, {name}, seed {seed}: {shown}; {steps}{time.process_time() - start:.0f} s", flush=True)
        rows.append({"task": task, "group": group, **scores})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--variants", nargs="+", default=["default"], choices=VARIANTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--cache", type=Path, help="a folder of your own that keeps the fitted source models")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    jobs = (joblib.delayed(run)(options, *job) for job in itertools.product(options.tasks, options.seeds))
    for task, rows in pd.concat(joblib.Parallel(options.jobs)(jobs)).groupby("task", sort=False):
        means = rows.groupby("group", sort=False).mean(numeric_only=True)
        print(f"\n{task}\n{means.round(1).to_string()}\nmean: {means.mean().round(1).to_dict()}")
        for variant in options.variants:
            gains = rows[variant] - rows["source only"]
            print(f"{variant}: least gain {gains.min():+.1f}; {(gains < -HARM).sum()} of {len(gains)} lose over {HARM}")
