"""The commands from file to file, on data with planted wrong labels."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import robustgen
from robustgen.cli import main
from robustgen.cli.holdout import hold_out
from robustgen.cli.loading import Loaded
from robustgen.data.cache import cache_path

CLASSES = np.array(["007", "=1+1", "NA"])
FIRST_ROW = 4  # Below a title, an empty row and the header.


def command(*arguments):
    main([str(argument) for argument in arguments])


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def customers(n, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=n)
    columns = {
        "id": [f"c{seed}-{i}" for i in range(n)],
        "size": rng.normal(10 * codes, 1).round(4),
        "shop": np.array(["01", "2", "3"])[codes],
        "kind": CLASSES[codes],
    }
    return pd.DataFrame(columns), codes


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A folder with a European file, in which every tenth label is wrong and one is missing, and a run on it."""
    folder = tmp_path_factory.mktemp("fitted")
    table, codes = customers(300, 0)
    table.loc[::10, "kind"] = CLASSES[(codes[::10] + 1) % 3]
    # At the edge of a class, wrong labels could as well be a rule.
    table.loc[::10, "size"] = ((table["size"][::10] + 10 * codes[::10]) / 2).round(4)
    table.loc[1, "kind"] = ""
    text = "Our customers\n\n" + table.to_csv(sep=";", decimal=",", index=False)
    (folder / "table.csv").write_text(text, "cp1252")
    command("fit", folder / "table.csv", "--label", "Kind", "--holdout", 0.3, "--steps", 150, "--out", folder / "run")
    return folder, table, codes


def test_the_queue_points_to_the_planted_rows(fitted):
    folder, table, codes = fitted
    queue = read(folder / "run/label_issues.csv")
    positions = queue["row"].astype(int).to_numpy() - FIRST_ROW
    assert list(queue["id"]) == list(table["id"][positions])
    assert list(queue["given"].str.lstrip("'")) == list(table["kind"][positions])
    assert list(queue["suggested"].str.lstrip("'")) == list(CLASSES[codes[positions]])
    planted = positions % 10 == 0
    assert planted[: planted.sum()].all()
    assert list(queue["flagged"] == "True") == list(planted)
    assert "=1+1" not in set(queue.to_numpy().ravel())
    assert set(read(folder / "run/held_out_rows.csv")["id"]) == set(table["id"]) - set(queue["id"])
    last = json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert last["flagged"] == planted.sum()


def test_predict_matches_columns_by_name_and_types_them_as_in_training(fitted, tmp_path, capsys):
    table, codes = customers(60, 1)
    new = table[codes > 0].assign(extra=1)[["shop", "extra", "size"]]  # No 01 is left to show that shop is text.
    new.rename(columns=str.upper).to_csv(tmp_path / "new.csv", index=False)
    command("predict", fitted[0] / "run", tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--keep", "row")
    result = read(tmp_path / "out.csv")
    assert list(result) == ["prediction", "p_007", "p_=1+1", "p_NA", "row"]
    assert list(result["prediction"].str.lstrip("'")) == list(CLASSES[codes[codes > 0]])
    expected = robustgen.load(fitted[0] / "run").predict_proba(new)
    np.testing.assert_allclose(result.iloc[:, 1:4].astype(float), expected, atol=1e-6)

    new[["shop"]].to_csv(tmp_path / "short.csv", index=False)
    for source, out, cause in [("short.csv", "out.csv", "no column 'size'"), ("new.csv", "short.csv", "--overwrite")]:
        with pytest.raises(SystemExit):
            command("predict", fitted[0] / "run", tmp_path / source, "--out", tmp_path / out)
        assert cause in capsys.readouterr().err
    assert read(tmp_path / "out.csv").equals(result)


def test_certificates(fitted, tmp_path, capsys):
    run = fitted[0] / "run"

    def certify(path, *options):
        command("certify", run, path, "--json", *options)
        return json.loads(capsys.readouterr().out)["value"]

    held = read(run / "held_out_rows.csv")["id"]
    wrong = held.str.endswith("0").sum()
    bound = stats.beta.ppf(0.95, wrong + 1, len(held) - wrong)
    assert json.loads((run / "certificate.json").read_text())["value"] == pytest.approx(bound)
    assert certify(run / "held_out_rows.csv") == pytest.approx(bound)
    assert certify(run / "held_out_rows.csv", "--noise-at-most", 0.1) == pytest.approx(bound + 0.1)
    assert certify(run / "held_out_rows.csv", "--symmetric-noise", 0.02) == pytest.approx((bound - 0.02) / 0.97)
    assert certify(run / "held_out_rows.csv", "--margin", 0.5) == pytest.approx(2 * bound)
    pd.DataFrame(np.eye(3), CLASSES, CLASSES).iloc[::-1].to_csv(tmp_path / "matrix.csv")
    assert bound <= certify(run / "held_out_rows.csv", "--noise-matrix", tmp_path / "matrix.csv") < bound + 0.05
    customers(100, 2)[0].to_csv(tmp_path / "audit.csv", index=False)
    assert certify(tmp_path / "audit.csv", "--audited") == pytest.approx(1 - 0.05**0.01)
    with pytest.raises(SystemExit):
        certify(fitted[0] / "table.csv")
    assert "train" in capsys.readouterr().err


def test_corrections_are_verified_and_carried_forward(fitted, tmp_path, capsys):
    def refit(queue):
        queue.to_csv(tmp_path / "fixed.csv", sep=";", index=False)
        options = ["--corrections", tmp_path / "fixed.csv", "--steps", 20, "--out", tmp_path / "run"]
        command("fit", fitted[0] / "table.csv", "--label", "kind", *options)

    queue = read(fitted[0] / "run/label_issues.csv").replace("007", "7")  # As a spreadsheet saves it.
    for spoiled, cause in [
        (queue, "nothing in its 'corrected'"),
        (queue.assign(corrected="N/A"), "Did you mean 'NA'?"),
        (queue.assign(corrected="=1+1", given="NA"), "but the data has"),
    ]:
        with pytest.raises(SystemExit):
            refit(spoiled)
        assert cause in capsys.readouterr().err
    against = queue.index[(queue["given"] == "NA") & (queue["suggested"] == "NA")][0]
    queue.loc[against, "corrected"] = "7"  # A verified label stands even where the features disagree.
    refit(queue)
    row = read(tmp_path / "run/label_issues.csv").set_index("row").loc[queue["row"][against]]
    assert list(row[["given", "corrected", "suggested", "flagged"]]) == ["NA", "007", "007", "False"]


def loaded(X, y, **more):
    return Loaded(pd.DataFrame(X), y, pd.DataFrame(index=range(len(y))), **more)


def test_a_holdout_takes_whole_groups():
    groups, X = np.arange(200) // 4, np.random.default_rng(0).normal(size=(200, 5))
    train, held = hold_out(loaded(X, np.where(np.arange(200) % 4, "a", None), extras={"groups": groups}), 0.2, 0)
    assert (len(train), len(held.y), len(set(held.extras["groups"]))) == (160, 40, 10)
    assert not set(groups[train]) & set(groups[held.content.index])


def test_a_holdout_keeps_copies_and_near_copies_together():
    X = np.random.default_rng(0).normal(size=(100, 8))
    train, held = hold_out(loaded(np.vstack([X, X, X.round(2)]), np.tile(np.arange(100) % 2, 3)), 0.2, 0)
    assert len(held.y) == 60
    assert not set(train % 100) & set(held.content.index % 100)


def test_a_holdout_does_not_erase_a_class_silently():
    data = loaded(np.random.default_rng(0).normal(size=(10, 5)), np.array([*"aaaaabbbbc"]))
    train, _ = hold_out(data, 0.8, 0)
    erased = sorted({*"abc"} - set(data.y[train]))
    assert f"every row of class {', '.join(erased)}, which" in data.notes[-1]


@pytest.mark.parametrize("names", [["TRUE", "FALSE"], ["1", "2"], ["-1", "1"], ["<b>", "né"]])
def test_labels_come_back_as_typed_with_weights_groups_and_votes(tmp_path, names):
    table, codes = customers(120, 4)
    y = np.array(names)[codes % 2]
    table = table.assign(kind=y, w=np.arange(120) % 3, who=np.arange(120) // 2, a=y, b=np.where(codes, y, ""))
    table.to_csv(tmp_path / "t.csv", index=False)
    options = ["--label", "kind", "--weight", "w", "--group", "who", "--votes", "a,b", "--steps", 40]
    command("fit", tmp_path / "t.csv", *options, "--out", tmp_path / "run")
    table.assign(shop=table["shop"].mask(table.index == 0, "unseen")).to_csv(tmp_path / "new.csv", index=False)
    command("predict", tmp_path / "run", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    queue = read(tmp_path / "run/label_issues.csv")
    assert list(queue["given"]) == list(queue["suggested"]) == list(y[queue["row"].astype(int) - 2])
    assert list(read(tmp_path / "out.csv")["prediction"][1:]) == list(y[1:])


def test_the_queue_of_an_npz_file_has_all_its_rows_under_their_own_numbers(tmp_path, blobs):
    X, y, truth = blobs
    np.savez(tmp_path / "data.npz", X=X, y=y)
    command("fit", tmp_path / "data.npz", "--steps", 40, "--out", tmp_path / "run")
    command("predict", tmp_path / "run", tmp_path / "data.npz", "--out", tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "run/label_issues.csv").sort_values("row")["given"]) == list(y)
    assert (pd.read_csv(tmp_path / "out.csv")["prediction"] == truth).mean() > 0.97


def test_certificates_follow_the_groups_and_weights_of_training(tmp_path, capsys):
    for name, seed in [("who", 5), ("WHO", 6)]:
        table = customers(300, seed)[0].assign(**{name: np.arange(300) // 3}, w=np.arange(300) % 3 + 1)
        table.to_csv(tmp_path / f"{seed}.csv", index=False)
    options = ["--label", "kind", "--group", "who", "--weight", "w", "--holdout", 0.3, "--steps", 40]
    command("fit", tmp_path / "5.csv", *options, "--out", tmp_path / "run")

    def certify(path, *options):
        capsys.readouterr()
        command("certify", tmp_path / "run", path, "--json", *options)
        return json.loads(capsys.readouterr().out)

    assert certify(tmp_path / "run/held_out_rows.csv") == json.loads((tmp_path / "run/certificate.json").read_text())
    assert certify(tmp_path / "6.csv")["value"] == pytest.approx(1 - 0.05 ** (1 / 100), rel=0.01)
    table.loc[2, "kind"] = "NA" if table["kind"][2] != "NA" else "007"
    table.to_csv(tmp_path / "6.csv", index=False)
    assert certify(tmp_path / "6.csv")["observed"] == pytest.approx(3 / 600)
    assert "group" in certify(tmp_path / "6.csv", "--average", "groups")["quantity"]


def test_predict_streams_and_keeps_the_order(fitted, tmp_path, monkeypatch):
    table, codes = customers(700, 7)
    table.to_csv(tmp_path / "new.csv", index=False)
    sizes, predict = [], robustgen.RobustClassifier.predict_proba
    monkeypatch.setattr("robustgen.io.tables.CHUNK_CELLS", 800)
    monkeypatch.setattr(robustgen.RobustClassifier, "predict_proba", lambda m, X: sizes.append(len(X)) or predict(m, X))
    command("predict", fitted[0] / "run", tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--keep", "id")
    result = read(tmp_path / "out.csv")
    assert len(sizes) > 1
    assert list(result["id"]) == list(table["id"])
    assert list(result["prediction"].str.lstrip("'")) == list(CLASSES[codes])


def test_predict_refuses_a_wrong_column_before_torch_is_imported(fitted, tmp_path):
    (tmp_path / "t.csv").write_text("sise,shop\n1,2\n")
    line = [sys.executable, "-X", "importtime", "-m", "robustgen", "predict", fitted[0] / "run", "t.csv"]
    errors = subprocess.run(line, capture_output=True, text=True, check=False, cwd=tmp_path).stderr
    assert "no column 'size'" in errors
    assert not {"torch", "sklearn", "scipy"} & set(errors.split())
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_check_names_the_planted_rows(tmp_path, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 6)).round(4), columns=[*"abcdef"]).assign(y=np.arange(400) % 2)
    table.iloc[11, :6], table.iloc[20, 3] = table.iloc[10, :6], 60
    table[:300].to_csv(tmp_path / "t.csv", index=False)
    pd.concat([table[300:], table[5:6]]).drop(columns="y").to_csv(tmp_path / "test.csv", index=False, sep=";")
    line = ["check", tmp_path / "t.csv", "--label", "y", "--test", tmp_path / "test.csv", "--out"]
    command(*line, tmp_path / "out.csv")
    said = capsys.readouterr().out
    assert all(part in said for part in ["rows (12, 13).", "others, such as rows 22.", "test rows 102."])
    rows = read(tmp_path / "out.csv")
    assert list(rows["row"][rows["conflict"] == "True"]) == ["12", "13"]
    assert rows[rows["leaked"] == "True"][["checked set", "row", "copy_of"]].values.tolist() == [["test", "102", "7"]]
    with pytest.raises(SystemExit):
        command(*line, tmp_path / "test.csv", "--overwrite")
    assert "is an input" in capsys.readouterr().err


def test_numbers_from_fit_to_certificate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    size = rng.uniform(1, 9, 400)
    truth = (50 + 10 * size + rng.normal(size=400)).round(2)
    price = np.where(np.arange(400) % 20 == 0, 10 * truth, truth)
    pd.DataFrame({"size": size, "price": [f"{each:.2f} EUR" for each in price]}).to_csv("t.csv", index=False)
    line = ["fit", "t.csv", "--label", "price", "--steps", 150, "--holdout", 0.25, "--overwrite"]
    command(*line)
    assert "this is a regression. --kind classes" in capsys.readouterr().out
    queue = pd.read_csv("run/label_issues.csv")
    slipped = (queue["row"] - 2) % 20 == 0
    assert slipped[: slipped.sum()].all()
    command("certify", "run", "run/held_out_rows.csv", "--json")
    assert json.loads(capsys.readouterr().out) == json.loads((tmp_path / "run/certificate.json").read_text())

    queue.loc[:4, "corrected"] = truth[queue["row"][:5] - 2]
    queue.to_csv("run/label_issues.csv", index=False, sep=";", decimal=",")
    command(*line, "--corrections", "run/label_issues.csv")
    again = pd.read_csv("run/label_issues.csv").dropna(subset="corrected")
    assert dict(again[["row", "corrected"]].to_numpy()) == dict(queue[["row", "corrected"]][:5].to_numpy())
    command("predict", "run", "t.csv", "--level", 0.8)
    result = pd.read_csv("predictions.csv")
    assert (result["prediction"] - truth).abs().mean() < 3
    assert 0.65 < ((result["low"] < truth) & (truth < result["high"])).mean() < 0.95


def test_subgroups_and_tolerances(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    y, site = rng.integers(2, size=900), np.where(np.arange(900) % 3, "clear", "blurred")
    dose = 100 * y + rng.normal(size=900) * np.where(site == "clear", 10, 100)
    pd.DataFrame({"Dose, mg": dose, "site": site, "y": y}).to_csv("t.csv", index=False)
    command("fit", "t.csv", "--label", "y", "--steps", 60, "--out", "plain")
    assert re.search(r"weakest slices.*\n.*\n.*site = blurred", capsys.readouterr().out)
    options = ["--subgroups", "site", "--tolerances", "dose, mg=15", "--holdout", 0.3, "--steps", 60]
    command("fit", "t.csv", "--label", "y", *options)
    assert re.search(r"weakest subgroups.*\n.*\n.*blurred\n.*clear", capsys.readouterr().out)
    assert "<td>blurred</td>" in (tmp_path / "run/report.html").read_text("utf-8")
    model, held = robustgen.load("run"), pd.read_csv("run/held_out_rows.csv")
    assert model.tolerances == {"Dose, mg": 15}
    wrong = [model.predict(held.assign(**{"Dose, mg": held["Dose, mg"] + by})) != held["y"] for by in (-15, 0, 15)]
    bound = json.loads((tmp_path / "run/certificate_tolerances.json").read_text())["value"]
    assert np.any(wrong, 0).mean() < bound < np.any(wrong, 0).mean() + 0.15
    command("certify", "run", "run/held_out_rows.csv", "--tolerances", "Dose, mg=15", "--json")
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx(bound)


def test_annotators_and_known_noise(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table, codes = customers(450, 9)
    who = np.array(["ann", "bob", "cy"])[np.arange(450) % 3]
    given = np.where((who == "bob") & (codes < 2), 1 - codes, codes)
    table.assign(kind=CLASSES[given], who=who).to_csv("t.csv", index=False)
    line = ["fit", "t.csv", "--label", "kind", "--steps", 40, "--overwrite"]
    command(*line, "--annotator", "who")
    assert "lowest first: bob" in capsys.readouterr().out
    queue = pd.read_csv("run/label_issues.csv").sort_values("row")
    assert list(queue["flagged"]) == list(given != codes)

    matrix = pd.DataFrame([[0.7, 0.3, 0], [0.35, 0.65, 0], [0, 0, 1]], CLASSES, CLASSES)
    matrix.iloc[::-1, ::-1].to_csv("matrix.csv")
    command(*line, "--ignore", "who", "--noise", "matrix.csv")
    np.testing.assert_allclose(robustgen.load("run").noise, matrix)
    command("run", "run/config.yaml", "--dry-run")
    assert str(tmp_path / "matrix.csv") in capsys.readouterr().out
    command(*line, "--ignore", "who", "--noise", "none")
    assert not pd.read_csv("run/label_issues.csv")["flagged"].any()


def test_an_exported_model_answers_as_predict_does(fitted, tmp_path, capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    command("export", fitted[0] / "run", tmp_path / "m.onnx")
    table, codes = customers(30, 8)
    columns = {"size": table["size"].to_numpy(), "shop": table["shop"].to_numpy(object)}
    assert list(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, columns)[0]) == list(CLASSES[codes])
    with pytest.raises(SystemExit):
        command("export", fitted[0] / "run", tmp_path / "m.onnx")
    assert "--overwrite" in capsys.readouterr().err


def test_the_cache_is_shown_and_cleared(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ROBUSTGEN_CACHE", str(tmp_path))
    cache_path().write_bytes(bytes(1_500_000))
    command("cache")
    assert f"1.5 MB in {cache_path()}" in capsys.readouterr().out
    command("cache", "--clear")
    assert not list(tmp_path.iterdir())


def test_a_folder_of_images(tmp_path):
    rng = np.random.default_rng(0)
    for name, level in [("dark", 40), ("light", 200)]:
        (tmp_path / "photos" / name).mkdir(parents=True)
        for i in range(15):
            pixels = rng.integers(level - 30, level + 30, (8, 8), np.uint8)
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{i}.png")
    command("fit", tmp_path / "photos", "--steps", 30, "--out", tmp_path / "run")
    command("predict", tmp_path / "run", tmp_path / "photos", "--out", tmp_path / "out.csv")
    for table, column in [
        (read(tmp_path / "run/label_issues.csv"), "given"),
        (read(tmp_path / "out.csv"), "prediction"),
    ]:
        assert list(table[column]) == [file.split("/")[0] for file in table["file"]]
    assert (tmp_path / "run/report.html").read_text("utf-8").count('<img src="data:image/jpeg') >= 20


def test_the_demo_beats_plain_training(capsys):
    command("demo")
    scores = {name: float(score) for score, name in re.findall(r"(\d+\.\d)%  (.+)", capsys.readouterr().out)}
    assert [name.split()[0] for name in scores] == ["robustgen", "the"] + ["cleanlab"] * 3
    assert scores["robustgen"] > max(94, scores["the same network, trained plainly"])


def test_a_saved_config_repeats_the_run(tmp_path):
    (tmp_path / "c.yaml").write_text("task: classify\ndata: {name: wine}\ncorrupt: {rate: 0.2}\nmodel: {steps: 30}\n")
    command("run", tmp_path / "c.yaml", "--out", tmp_path / "a")
    command("run", tmp_path / "a/config.yaml", "--out", tmp_path / "b")
    assert read(tmp_path / "a/label_issues.csv").equals(read(tmp_path / "b/label_issues.csv"))


def test_a_model_saved_from_python_reads_files(tmp_path):
    table, codes = customers(90, 3)
    robustgen.RobustClassifier(steps=60).fit(table[["shop"]], codes).save(tmp_path / "model.safetensors")
    (tmp_path / "new.csv").write_text("shop\n3\n01\n")
    command("predict", tmp_path, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert list(read(tmp_path / "out.csv")["prediction"]) == ["2", "0"]


def test_unrelated_labels_are_not_called_clean(tmp_path, capsys):
    table, _ = customers(300, 0)
    table.assign(kind=np.random.default_rng(1).permutation(table.kind)).to_csv(tmp_path / "t.csv", index=False)
    command("fit", tmp_path / "t.csv", "--label", "kind", "--out", tmp_path / "run")
    assert "The share of wrong labels is unknown" in capsys.readouterr().out
    assert "looks wrong, at" not in (tmp_path / "run" / "report.html").read_text("utf-8")
