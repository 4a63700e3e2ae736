"""The report and the displays, on a model whose findings are planted."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from robustgen import plots
from robustgen.core.certificate import Certificate
from robustgen.plots.report import Scores

MARKUP = "<b>bold</b><script>document.title='ran'</script>"


@pytest.fixture
def model():
    issues = pd.DataFrame(
        {
            "given": ["cat", "cat", "<i>", "$x^$", None],
            "suggested": ["cat", "<i>", "cat", "$x^$", "cat"],
            "p_wrong": [0.1, 0.7, 0.9, 0.0, np.nan],
            "flagged": [False, True, True, False, False],
            "unfamiliar": False,
        },
        index=[7, 7, 3, 1, 0],
    )
    return SimpleNamespace(
        label_issues_=issues,
        classes_=np.array(["$x^$", "<i>", "cat"]),
        pred_probs_=np.eye(3)[[2, 1, 2, 0, 2]],
        noise_rate_=0.425,
        transition_matrix_=np.array([[1, 0, 0], [0, 0.6, 0.4], [0, 0.25, 0.75]]),
        annotator_quality_=pd.Series({"first": 0.9, "second": 0.6}),
        history_=[{"step": step, "seconds": step / 10, "classifier": 1 / step, "critic": 0.0} for step in (1, 2, 4)],
    )


def test_displays_draw_the_models_numbers(model):
    def draw(display):
        shown = display.from_estimator(model, ax=Figure().subplots())
        shown.figure_.draw_without_rendering()  # A label such as $x^$ would fail here if taken for a formula.
        return shown

    np.testing.assert_equal(draw(plots.TransitionMatrixDisplay).im_.get_array().data, model.transition_matrix_)
    assert draw(plots.LabelIssuesDisplay).counts_.sum(axis=1).tolist() == [2, 4]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_report_in_a_browser(model, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    plots.write_report(
        model,
        tmp_path / "report.html",
        title=MARKUP,
        content=pd.DataFrame({MARKUP: ["a", MARKUP, "=1+1", "d", "e"], "size": [10, 9, -2.5, -10, 0]}, range(2, 7)),
        images=np.random.default_rng(0).random((5, 3, 8, 8)),
        scores=Scores("the given labels", 200, {"robustgen": 0.8, "plain": 0.75}),
        certificates=[Certificate("error rate", 0.25, "the given labels", delta=0.05, assumptions=("rows are new",))],
        notes=[MARKUP],
    )
    with playwright.sync_playwright() as driver:
        page, requests, errors = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "report.html").as_uri())

        def column(number):
            return page.locator(f"#queue tbody tr:visible td:nth-child({number})").all_inner_texts()

        assert page.locator(".big").all_inner_texts() == ["42.5%", "2", "80.0%"]
        quality = page.inner_text("#model")
        assert all(part in quality for part in ["50.0%", "+5.0 points", "25.0%, with 95% confidence", "rows are new"])
        assert page.locator("#matrix tr:last-child td").all_inner_texts() == ["0%", "25%", "75%"]
        assert page.locator("#by-class td:nth-child(3)").all_inner_texts() == ["90.0%", "40.0%", "0.0%"]
        assert page.locator("polyline").first.get_attribute("points") == "0.000,0.000 0.333,0.667 1.000,1.000"
        assert column(1) == ["4", "3", "2", "5"]
        assert column(6)[:2] == ["=1+1", MARKUP]
        assert page.title() == f"Label report for {MARKUP}"
        assert page.locator("#queue b, i").count() == 0
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [8] * 4
        page.click("th >> text=size")
        assert column(7) == ["-10.0", "-2.5", "9.0", "10.0"]
        page.click("th >> text=size")
        assert column(1) == ["2", "3", "4", "5"]
        page.fill("#filter", "BOLD")
        assert column(1) == ["3"]
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert not errors
    assert len([url for url in requests if not url.startswith("data:")]) == 1
