"""Time every public feature at three sizes, each in a process of its own, with the memory that it adds at its peak.

python tools/time_features.py [--rows 150 1500 15000] [--columns 20] [FEATURE ...]
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
import timeit
import warnings
from functools import cached_property
from pathlib import Path

import robustgen as rg


class Bench:
    """Synthetic data with 10 classes and 30% noise. Each `time_` method prepares a job and returns it."""

    def __init__(self, n, width, folder):
        import numpy as np

        from robustgen.data.corruptions import symmetric_noise

        rng, self.folder = np.random.default_rng(0), Path(folder)
        self.truth = rng.integers(0, 10, n + 1000)
        X = rng.standard_normal((n + 1000, width), np.float32)
        X[:, :10] += 3 * np.eye(10, dtype="f4")[self.truth]
        y = symmetric_noise(self.truth, 0.3)
        self.X, self.y, self.X_held, self.y_held = X[:n], y[:n], X[n:], y[n:]

    @cached_property
    def model(self):
        """A model of the right size, trained briefly."""
        return rg.RobustClassifier(steps=20).fit(self.X, self.y)

    @cached_property
    def probabilities(self):
        from scipy.special import softmax

        return 0.7 * softmax(3.0 * self.X[:, :10].astype(float), axis=1) + 0.03

    def time_fit(self):
        model = rg.RobustClassifier()
        return lambda: print(f"[{model.fit(self.X, self.y).score(self.X_held, self.truth[-1000:]):.1%}]", end=" ")

    def time_fit_with_corrections(self):
        import numpy as np

        checked = np.where(np.arange(len(self.y)) < min(300, len(self.y) // 5), self.truth[: len(self.y)], np.nan)
        return lambda model=rg.RobustClassifier(): model.fit(self.X, self.y, corrections=checked)  # noqa: B008

    def time_fit_numbers(self):
        return lambda model=rg.RobustRegressor(): model.fit(self.X, self.y + self.X[:, -1])  # noqa: B008

    def time_fit_tags(self):
        return lambda model=rg.RobustClassifier(): model.fit(self.X, self.X[:, :10] + self.X[:, -10:] > 1.5)  # noqa: B008

    def time_check_data(self):
        return lambda check=rg.check_data: check(self.X, self.y, self.X_held)

    def time_compare_radii(self):
        return lambda compare=rg.compare_radii: compare(rg.RobustClassifier(), self.X, self.y)

    def time_export(self):
        return lambda model=self.model: model.export(self.folder / "model.onnx")

    def time_predict_one(self):
        return lambda model=self.model: model.predict(self.X[:1])

    def time_predict(self):
        return lambda model=self.model: model.predict(self.X)

    def time_save(self):
        return lambda model=self.model: model.save(self.folder / "model.safetensors")

    def time_load(self):
        self.time_save()()
        return lambda: rg.load(self.folder)

    def time_issues_of_new_rows(self):
        return lambda model=self.model: model.find_label_issues(self.X, self.y)

    def time_issues_from_probabilities(self):
        return lambda find=rg.find_label_issues, p=self.probabilities: find(self.y, pred_probs=p)

    def time_the_same_by_cleanlab(self):
        from cleanlab.filter import find_label_issues

        return lambda p=self.probabilities: find_label_issues(self.y, p, n_jobs=1)

    def time_certify(self):
        return lambda model=self.model, bounds=rg.bounds: bounds.certify(model, self.X[:, ::-1], self.y)

    def time_robustness_gap(self):
        return lambda model=self.model, bounds=rg.bounds: bounds.robustness_gap(model, self.X, self.y, 0.1)

    def time_generalization_bound(self):
        return lambda model=self.model, bounds=rg.bounds: bounds.generalization_bound(model, self.X, self.y)

    def time_worst_case_error(self):
        return lambda model=self.model: rg.WassersteinBall(0.05).worst_case_error(model, self.X, self.y)

    def time_worst_case_loss(self):
        return lambda model=self.model: rg.WassersteinBall(0.05).worst_case_loss(model, self.X, self.y)

    def time_discrepancy_bound(self):
        unit = self.X / (self.X**2).sum(1, keepdims=True) ** 0.5 * 0.99
        return lambda bounds=rg.bounds: bounds.discrepancy_bound(unit, -unit, max_norm=1.0)

    def time_logistic_regression(self):
        return lambda model=rg.RobustLogisticRegression(): model.fit(self.X, self.y)  # noqa: B008

    def time_gan(self):
        return lambda gan=rg.GAN: gan().fit(self.X)

    def time_edgan(self):
        return lambda edgan=rg.edgan: edgan(self.X, [self.X + shift for shift in (-0.5, 0.2, 1)])

    def time_adda(self):
        return lambda adda=rg.ADDAClassifier: adda().fit(self.X, self.y, X_target=self.X + 0.5)


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def measure(feature, n, width):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        job = getattr(Bench(n, width, folder), f"time_{feature}")()
        seen, done = [resident()], threading.Event()

        def watch():
            while not done.wait(0.01):
                seen.append(resident())

        threading.Thread(target=watch).start()
        seconds = timeit.timeit(job, number=1)
        done.set()
        if seconds < 0.3 and feature != "fit":
            seconds = min(timeit.repeat(job, number=1, repeat=5))
        print(f"{seconds:9.4f} s {max(seen) - seen[0]:5.0f} MB", end=" | ", flush=True)


def command(*arguments):
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return f"{time.perf_counter() - started:.2f} s, {usage.ru_maxrss / 1024:.0f} MB in all"


def commands(sizes, width):
    cli = "-m", "robustgen"
    print("import", command("-c", "import robustgen"))
    print("import RobustClassifier", command("-c", "from robustgen import RobustClassifier"))
    print("robustgen --help", command(*cli, "--help"))
    print("robustgen demo", command(*cli, "demo"))
    for n in sizes:
        with tempfile.TemporaryDirectory() as folder:
            table, run, again = (Path(folder, name) for name in ("table.csv", "run", "again"))
            make = f"import pandas; b = Bench({n}, {width}, ''); pandas.DataFrame(b.X).add_prefix('x').assign(y=b.y)"
            command("-c", f"import runpy; Bench = runpy.run_path({__file__!r})['Bench']; {make}.to_csv({str(table)!r})")
            print(
                f"robustgen fit, {n:,} rows",
                command(*cli, "fit", table, "--label", "y", "--holdout", 0.2, "--out", run),
            )
            print("  predict", command(*cli, "predict", run, table, "--out", run / "predictions.csv"))
            print("  certify", command(*cli, "certify", run, run / "held_out_rows.csv"))
            print("  export", command(*cli, "export", run, run / "model.onnx"))
            print("  check", command(*cli, "check", table, "--label", "y"))
            print("  run", command(*cli, "run", run / "config.yaml", "--out", again), flush=True)


if __name__ == "__main__":
    features = [name.removeprefix("time_") for name in vars(Bench) if name.startswith("time_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=["commands", *features], help=" ".join(["commands", *features]))
    parser.add_argument("--rows", type=int, nargs="+", default=[150, 1500, 15_000])
    parser.add_argument("--columns", type=int, default=20)
    arguments = parser.parse_args()
    for feature in arguments.features:
        if feature == "commands":
            commands(arguments.rows, arguments.columns)
            continue
        rg.ADDAClassifier, rg.bounds  # noqa: B018  Imported once, here, for all the forked processes.
        print(f"{feature:28}", end="", flush=True)
        for n in arguments.rows:
            process = multiprocessing.get_context("fork").Process(target=measure, args=(feature, n, arguments.columns))
            process.start()
            process.join()
        print(flush=True)
