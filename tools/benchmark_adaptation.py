"""Measures the figures in docs/adaptation.md. Usage: python tools/benchmark_adaptation.py DATA [TASK ...]

DATA holds shift/mnist_usps_16.npz and shift/office_caltech_surf.npz, with arrays X_DOMAIN and y_DOMAIN, and
tables/NAME.npz with X and y. Times are process CPU seconds, so run it on one thread.
"""

import argparse
import itertools
import time
import warnings
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.preprocessing import StandardScaler, normalize

from robustgen import ADDAClassifier, RobustClassifier
from robustgen.data.corruptions import shifted, symmetric_noise

VARIANTS = {"default": {}} | {
    f"plain {name}": {"distance": name, "self_training": False} for name in ("js", "wasserstein", "discrepancy")
}
TASKS = ("mnist-usps", "usps-mnist", "noisy-mnist-usps", "office", "recalibrated")


def pairs(folder, task, seed):
    """Source rows and labels, then target rows and labels."""
    if task == "recalibrated":
        for name in ("spambase", "letter", "dna", "phoneme", "satimage"):
            X, y = (np.load(folder / "tables" / f"{name}.npz")[key] for key in "Xy")
            yield X[:1500], y[:1500], shifted(X[1500:3000].astype(float), 2.0, seed), y[1500:3000], X[1500:3000]
    elif task == "office":
        data = np.load(folder / "shift" / "office_caltech_surf.npz")
        names = ("amazon", "caltech", "dslr", "webcam")
        domains = [(StandardScaler().fit_transform(normalize(data[f"X_{n}"], "l1")), data[f"y_{n}"]) for n in names]
        yield from ((*source, *target, None) for source, target in itertools.permutations(domains, 2))
    else:
        data = np.load(folder / "shift" / "mnist_usps_16.npz")
        (X, y), target = ((data[f"X_{n}"].reshape(-1, 16, 16), data[f"y_{n}"]) for n in task.split("-")[-2:])
        yield X, symmetric_noise(y, 0.3, seed) if "noisy" in task else y, *target, None


def run(options, task, seed):
    fitted = {}

    class Shared(RobustClassifier):
        """Fits each source once, for all its targets and variants."""

        def fit(self, X, y):
            key = X.tobytes()
            fitted[key] = fitted.get(key) or super().fit(X, y)
            vars(self).update(vars(fitted[key]))
            return self

    rows = []
    for X, y, X_target, y_target, unshifted in pairs(options.data, task, seed):
        scores = {}
        for name in options.variants if task in options.compare else ["default"]:
            start = time.process_time()
            model = ADDAClassifier(**VARIANTS[name], source=Shared(), device=options.device, random_state=seed)
            with warnings.catch_warnings(action="ignore"):
                scores[name] = 100 * model.fit(X, y, X_target=X_target).score(X_target, y_target)
            scores.setdefault("seconds", time.process_time() - start)
        scores["source only"] = 100 * model.source_model_.score(X_target, y_target)
        if unshifted is not None:
            scores["without the shift"] = 100 * model.source_model_.score(unshifted, y_target)
        rows.append(scores)
    print(
        f"  {task}, seed {seed}:",
        {name: round(float(np.mean([row[name] for row in rows])), 1) for name in rows[0]},
        flush=True,
    )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS), choices=VARIANTS)
    parser.add_argument("--compare", nargs="*", default=TASKS[:4], help="the tasks that run every variant")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    jobs = list(itertools.product(options.tasks, range(options.seeds)))
    results = Parallel(options.jobs)(delayed(run)(options, *job) for job in jobs)
    for task in options.tasks:
        rows = [row for job, found in zip(jobs, results, strict=True) if job[0] == task for row in found]
        print(task)
        for name in rows[0]:
            values, base = (np.array([row[key] for row in rows]) for key in (name, "source only"))
            least = f"   least gain {(values - base).min():+.1f}" if name in VARIANTS else ""
            print(f"  {name:18} {values.mean():6.1f} ± {values.reshape(options.seeds, -1).mean(1).std():.1f}{least}")
