"""The notebooks and the manual's examples run."""

import inspect
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import robustgen
from robustgen import RobustClassifier
from robustgen.data.corruptions import symmetric_noise

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    """The cells assert what their prose claims. They run in this process, since a kernel would import all anew."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {}
    for cell in json.loads(path.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), path.name, "exec"), names)
    assert plt.get_fignums()
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.stem
)
def test_examples(page, digits, tmp_path, monkeypatch):
    """A page's examples run in order, given some noisy digits and a model fitted on them."""
    monkeypatch.chdir(tmp_path)
    X, X_new, truth, y_new = (part[:size] for part, size in zip(digits, [250, 210] * 2, strict=True))
    y, y_holdout = symmetric_noise(truth, 0.2), symmetric_noise(y_new, 0.2)
    names = {"X": X, "y": y, "X_new": X_new, "y_new": y_new, "X_holdout": X_new, "y_holdout": y_holdout}
    names |= {"model": RobustClassifier(steps=40).fit(X, y), "checked_labels": y_new[:200]}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_dotted_names_resolve(page):
    roots = "|".join(name for name in robustgen.__all__ if inspect.ismodule(getattr(robustgen, name)))
    for name in re.findall(rf"`(?:robustgen\.|(?=(?:{roots})\.))([\w.]*\w)", page.read_text()):
        if not name.endswith((".npz", ".csv")):
            assert pkgutil.resolve_name(f"robustgen.{name}")


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, robustgen.cli; assert not {'torch', 'sklearn', 'pandas'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
