"""Run the tests with the oldest versions that setup.cfg allows.

python tools/lower_bounds.py [--keep PACKAGE...] [--folder FOLDER] [-- PYTEST ARGUMENTS]

Run it with the oldest supported Python. It makes a virtual environment of its own and installs each dependency at its
lower bound. With --keep, such as "--keep torch torchvision", it lays the others over the present environment instead,
which is left unchanged: that saves gigabytes, but says nothing of the packages that were kept.
"""

import argparse
import configparser
import os
import subprocess
import sys
import venv
import zlib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def oldest() -> dict[str, str]:
    """The lower bound of each dependency, and of each in the test extra that has one."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    lines = config["options"]["install_requires"] + config["options.extras_require"]["test"]
    requirements = [Requirement(line) for line in lines.splitlines() if line.strip()]
    return {each.name: bound.version for each in requirements for bound in each.specifier if bound.operator == ">="}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", nargs="+", default=[], metavar="PACKAGE")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "lower-bounds")
    parser.add_argument("tests", nargs="*", metavar="PYTEST ARGUMENTS")
    arguments = parser.parse_args()
    pins = [f"{name}=={version}" for name, version in oldest().items() if name not in arguments.keep]
    print(*pins, flush=True)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if arguments.keep:
        # A folder for each set of pins, since pip would leave the files of an earlier version in it.
        overlay = arguments.folder.resolve() / f"overlay-{zlib.crc32(' '.join(pins).encode()):08x}"
        python, environment["PYTHONPATH"] = sys.executable, os.pathsep.join([str(overlay), str(ROOT)])
        install = [] if overlay.exists() else ["--target", str(overlay), *pins]
    else:
        venv.create(folder := arguments.folder.resolve() / "venv", with_pip=True)
        python = str(folder / ("Scripts" if os.name == "nt" else "bin") / "python")
        install = ["--editable", f"{ROOT}[test]", *pins]
    if install and (failed := subprocess.call([python, "-m", "pip", "install", "--quiet", *install])):
        return failed
    return subprocess.call([python, "-m", "pytest", "-q", *arguments.tests], cwd=ROOT, env=environment)


if __name__ == "__main__":
    sys.exit(main())
