"""The report and the displays, on a model whose findings are planted."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from robustgen import plots
from robustgen.cli import main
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
            "alternative": ["$x^$", "<i>", "cat", "cat", "cat"],
        },
        index=[7, 7, 3, 1, 0],
    )
    return SimpleNamespace(
        label_issues_=issues,
        classes_=np.array(["$x^$", "<i>", "cat"]),
        pred_probs_=np.eye(3)[[2, 1, 2, 0, 2]],
        task_=SimpleNamespace(kind="classes"),
        noise_rate_=0.425,
        noise_rate_range_=(0.4, 0.46),
        accuracy_=0.77,
        accuracy_range_=(0.72, 0.83),
        review_=SimpleNamespace(checked=0),
        next_to_review=lambda n: np.array([3, 0, 1, 2]),
        subgroups_=None,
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


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that may load nothing but reports, and raise no error."""
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(("data:", "blob:")) or url.endswith("report.html") for url in requests)


def column(page, number):
    return page.locator(f"#queue tbody tr:visible td:nth-child({number})").all_inner_texts()


def download(page, path):
    with page.expect_download() as started:
        page.click("#download")
    started.value.save_as(path)
    return read(path)


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_report_in_a_browser(model, page, tmp_path):
    plots.write_report(
        model,
        tmp_path / "report.html",
        title=MARKUP,
        content=pd.DataFrame({MARKUP: ["a", MARKUP, "=1+1", "d", "e"], "size": [10, 9, -2.5, -10, 0]}, range(2, 7)),
        images=np.random.default_rng(0).random((5, 3, 8, 8)),
        scores=Scores("the given labels", 200, {"robustgen": 0.8, "plain": 0.75}),
        certificates=[Certificate("error rate", 0.25, "the given labels", delta=0.05, assumptions=("rows are new",))],
        notes=[MARKUP],
        faults=[MARKUP],
    )
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator(".big").all_inner_texts() == ["40% to 46%", "2", "80.0%"]
    quality = page.inner_text("#model")
    for part in ["50.0%", "77.0%", "72% to 83%", "+5.0 points", "25.0%, with 95% confidence", "rows are new"]:
        assert part in quality
    assert page.locator("#matrix tr:last-child td").all_inner_texts() == ["0%", "25%", "75%"]
    assert page.locator("#by-class td:nth-child(3)").all_inner_texts() == ["90.0%", "40.0%", "0.0%"]
    assert page.locator("polyline").first.get_attribute("points") == "0.000,0.000 0.333,0.667 1.000,1.000"
    assert column(page, 1) == ["4", "3", "2", "5"]
    assert column(page, 4) == ["cat", "<i>", "$x^$", "cat"]
    assert column(page, 7)[:2] == ["=1+1", MARKUP]
    page.locator("#queue tbody tr:visible").nth(1).locator("td").first.click()
    assert MARKUP in page.inner_text("#nearest tbody")
    assert page.title() == f"Label report for {MARKUP}"
    assert page.locator("#review b, #faults b, i").count() == 0
    assert page.evaluate("[...document.querySelectorAll('#queue img')].map(image => image.naturalWidth)") == [8] * 4
    page.click("th >> text=size")
    assert column(page, 8) == ["-10.0", "-2.5", "9.0", "10.0"]
    page.click("th >> text=size")
    assert column(page, 1) == ["2", "3", "4", "5"]
    page.fill("#filter", "BOLD")
    assert column(page, 1) == ["3"]
    page.fill("#filter", "")
    page.click("button[data-list=teaching]")
    assert column(page, 1) == ["5", "2", "3", "4"]
    page.keyboard.type("s")
    assert download(page, tmp_path / "c.csv").to_numpy().tolist() == [["5", "$x^$", "cat", "3"]]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_tags_from_the_page_to_a_certificate(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    truth = rng.random((400, 3)) < 0.5
    given = truth & ((np.arange(400) % 10 > 0)[:, None] | [False, True, True])  # Every tenth row misses its first.
    table = pd.DataFrame(8 * truth + rng.normal(size=(400, 3)), columns=[*"xyz"])
    table.assign(tags=["|".join(np.array([*"abc"])[row]) for row in given]).to_csv("t.csv", index=False)
    line = ["fit", "t.csv", "--label", "tags", "--steps", "100", "--holdout", "0.2", "--overwrite"]
    main(line)
    spelled = np.array([";".join(np.array([*"abc"])[row]) or "[]" for row in truth])
    page.goto((tmp_path / "run/report.html").as_uri())
    page.click("button[data-list=doubtful]")
    rows = np.array(column(page, 1)[:3], int) - 2
    assert page.inner_text("#tags tbody td") == "a"
    page.keyboard.type("s1j")  # Take the suggestion, then add the first tag by hand.
    page.locator("#queue input:visible").nth(2).fill(spelled[rows[2]][::-1].upper())
    page.keyboard.press("Enter")
    download(page, tmp_path / "c.csv")
    main([*line, "--corrections", "c.csv"])
    queue = read("run/label_issues.csv").query("corrected != ''")
    assert dict(zip(queue["row"].astype(int) - 2, queue["corrected"], strict=True)) == {i: spelled[i] for i in rows}
    main(["predict", "run", "t.csv"])
    assert (read("predictions.csv")["prediction"] == spelled).mean() > 0.95
    capsys.readouterr()
    main(["certify", "run", "run/held_out_rows.csv", "--json"])
    assert capsys.readouterr().out.strip() == (tmp_path / "run/certificate.json").read_text()


def test_labels_are_checked_in_the_page_and_reach_the_next_fit(page, tmp_path, monkeypatch):
    def fit(*options):
        main(["fit", "t.csv", "--label", "y", "--steps", "60", "--overwrite", *options])
        page.goto((tmp_path / "run/report.html").as_uri())
        page.click("button[data-list=doubtful]")
        return [int(row) - 2 for row in column(page, 1)]

    monkeypatch.chdir(tmp_path)
    names, codes = np.array(["007", "=1+1", 'a, "b"']), np.arange(150) % 3
    given = (codes + (np.arange(150) % 10 == 0)) % 3
    sizes = np.random.default_rng(0).normal(9 * codes).round(4)
    table = pd.DataFrame({"size": sizes, "note": "@" + names[codes], "y": names[given]})
    table.to_csv("t.csv", index=False)
    rows = fit()
    assert sorted(rows[:15]) == list(range(0, 150, 10))
    assert column(page, 3)[:15] == list(names[codes[rows[:15]]])

    nearest = page.locator("#queue tr:visible .near").first.locator(".tag").all_inner_texts()
    assert max(nearest, key=nearest.count) == names[codes[rows[0]]]
    page.click("button[data-list=teaching]")
    teaching = pd.read_csv("run/label_issues.csv").dropna(subset="check_next").sort_values("check_next")
    assert column(page, 1) == [str(row) for row in teaching["row"]]
    page.click("button[data-list=doubtful]")

    page.locator("#queue .take:visible").first.click()
    page.keyboard.type("cskus" + "3")  # Confirm, take the other, go back, unmark, take it again, the third class.
    page.keyboard.type("emouse\n")
    assert page.inner_text("#progress").startswith("4 checked")  # No class is called that.
    page.locator("#queue input:visible").nth(4).fill(" 007")
    page.keyboard.press("Enter")
    marks = [names[codes[rows[0]]], names[given[rows[1]]], names[codes[rows[2]]], names[2], names[0]]
    expected = dict(zip(sizes[rows[:5]], marks, strict=True))
    page.reload()
    assert page.locator("#queue tr.marked").count() == 5
    saved = download(page, tmp_path / "corrections.csv")
    assert not saved.map(lambda cell: cell.startswith(("=", "@"))).any(axis=None)

    def corrected(lines):
        lines = lines[lines["corrected"] != ""]
        return dict(zip(lines["size"].astype(float), lines["corrected"].str.lstrip("'"), strict=True))

    table = table.sort_values(["y", "size"])
    table.to_csv("t.csv", index=False)
    rows = fit("--corrections", "corrections.csv")
    assert corrected(read("run/label_issues.csv")) == corrected(saved) == expected
    assert "Of 5 checked rows" in page.inner_text("#flags")
    assert not set(table["size"].iloc[rows]) & set(expected)  # Checked rows are not offered again.
    page.keyboard.press("c")
    expected[table["size"].iloc[rows[0]]] = table["y"].iloc[rows[0]]
    assert corrected(download(page, tmp_path / "more.csv")) == expected
