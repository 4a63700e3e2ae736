"""Time each command in a fresh process: python tools/time_cli.py [TABLE LABEL]

Without a table it uses scikit-learn's digits. The targets are 0.5 s for --help and 60 s for the demo.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(*arguments: object) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "robustgen", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"robustgen {arguments[0]} failed")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{arguments[0]:<8} {wall:6.2f} s wall {cpu:6.2f} s CPU {usage.ru_maxrss / 1024:6.0f} MB")


def main() -> None:
    measure("--help")
    measure("demo")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        table, label = sys.argv[1:] or (folder / "digits.csv", "target")
        if not sys.argv[1:]:
            from sklearn.datasets import load_digits

            load_digits(as_frame=True).frame.to_csv(table, index=False)
        measure("fit", table, "--label", label, "--holdout", 0.2, "--out", folder / "run")
        measure("predict", folder / "run", table, "--out", folder / "predictions.csv")
        measure("certify", folder / "run", folder / "run/held_out_rows.csv")


if __name__ == "__main__":
    main()
