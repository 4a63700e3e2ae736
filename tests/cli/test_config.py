"""Configs and everything else that is settled before training starts."""

import subprocess
import sys
from pathlib import Path

import pytest

from robustgen.cli import main
from robustgen.cli.config import Data, read_config
from robustgen.cli.loading import load_data

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))
VALID = "task: classify\ndata:\n  name: iris\n"


@pytest.fixture
def refusal(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def refusal(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        (line,) = capsys.readouterr().err.splitlines()
        assert stop.value.code
        assert not Path("run").exists()
        return line

    return refusal


def test_help_imports_nothing_heavy():
    code = "import sys; from robustgen.cli import main; main(['fit', '--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "--corrections" in words
    assert not {"torch", "numpy", "pandas"} & set(words)


def test_a_mistyped_column_is_refused_before_torch_is_imported(tmp_path):
    (tmp_path / "t.csv").write_text("x,kind\n1,a\n2,b\n")
    command = [sys.executable, "-X", "importtime", "-m", "robustgen", "fit", tmp_path / "t.csv", "--label", "kidn"]
    errors = subprocess.run([*command, "--out", tmp_path / "run"], capture_output=True, text=True, check=False).stderr
    assert "Did you mean 'kind'?" in errors
    assert not {"torch", "sklearn", "scipy"} & set(errors.split())


def test_an_infinite_setting_is_saved_as_such(tmp_path):
    (tmp_path / "c.yaml").write_text(VALID + "model: {label_cost: .inf}")
    assert "label_cost: .inf" in read_config(tmp_path / "c.yaml").to_yaml()


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_a_dry_run_prints_a_config_that_means_the_same(path, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["run", str(path), "--dry-run"])
    assert not list(tmp_path.iterdir())
    Path("resolved.yaml").write_text(capsys.readouterr().out, "utf-8")
    assert read_config(Path("resolved.yaml")).to_yaml() == read_config(path).to_yaml()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (VALID + "model:\n  raduis: 1\n", "model: unknown key 'raduis'. Did you mean 'radius'?"),
        (VALID + "seed: 1\nseed: 2\n", "line 5: 'seed' is given twice"),
        (VALID + "  label: no\n", "data.label: YAML reads a bare yes, no"),
        (VALID + "holdout: 20\n", "holdout: Input should be less than 1, not '20'"),
        (VALID + "certify:\n  symmetric_noise: 0.2\n", "add a holdout"),
        ("task: clasify\n", "Did you mean 'classify'?"),
        ("task: !!python/name:os.getcwd\n", "line 1: could not determine a constructor"),
        ("", "needs a line such as 'task: classify'"),
    ],
)
def test_a_wrong_config_gets_one_line(refusal, config, cause):
    Path("c.yaml").write_text(config)
    assert cause in refusal("run", "c.yaml")


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ("ab" * 15, ["--label", "speceis"], "Did you mean 'species'?"),
        ("ab" * 15, [], "--label. The columns are 'x', 'w', 'species'"),
        ("ab" * 15, ["--lable", "species"], "--label"),
        ("ab" * 15, ["--label", "species", "--ignore", "x,w"], "no column left"),
        ("ab" * 15, ["--label", "species", "--weight", "w"], "row 2: the weight must be"),
        ("ab" * 15, ["--label", "species", "--out", "t.csv/run"], "t.csv is not a folder"),
        ("a" * 30, ["--label", "species"], "only one class"),
        (range(30), ["--label", "species"], "an identifier"),
        ("ab" * 15, ["--label", "species", "--kind", "numbers"], "should hold numbers"),
        ("ab" * 15, ["--label", "species,x"], "'a' in column 'species' is not 0 or 1"),
        (
            ["a", "b", "a;b"] * 10,
            ["--label", "species", "--holdout", "0.2", "--symmetric-noise", "0.1"],
            "about classes",
        ),
        ("ab" * 15, ["--label", "species", "--tolerances", "x=1,ww=2"], "Did you mean 'w'?"),
        ("ab" * 15, ["--label", "species", "--tolerances", "x"], "such as age=2"),
        ("ab" * 15, ["--label", "species", "--noise", "20%"], "a rate such as 0.2"),
        ([], ["--label", "species"], "no rows"),
    ],
)
def test_a_wrong_table_gets_one_line(refusal, labels, options, cause):
    Path("t.csv").write_text("x,w,species\n" + "".join(f"{i},-1,{label}\n" for i, label in enumerate(labels)))
    assert cause in refusal("fit", "t.csv", *options)


def test_missing_and_foreign_files(refusal):
    assert "absent.csv: No such file" in refusal("fit", "absent.csv", "--label", "y")
    for name in ("t.xlsx", "t.parquet", "t.csv.gz"):
        Path(name).write_text("x,y\n1,a\n")
        assert name in refusal("fit", name, "--label", "y")
    Path("model.safetensors").write_bytes(b"not a model")
    assert "not a robustgen model" in refusal("predict", "model.safetensors", "t.xlsx")


def test_special_columns_are_not_features(tmp_path):
    (tmp_path / "t.csv").write_text("x,id,who,w,v1,v2\n1,9,p,1,A,a\n2,8,,0,,b\n3,7,p,2,a,b\n4,6,,1,,\n")
    data = load_data(Data(path=tmp_path / "t.csv", ignore="ID", group="who", weight="w", votes="v*"), 0)
    assert list(data.X) == ["x"]
    assert list(data.y) in (["a", "b", tie, None] for tie in "ab")
    assert data.extras["votes"].to_numpy().tolist() == [["a", "a"], [None, "b"], ["a", "b"], [None, None]]
    assert list(data.extras["sample_weight"]) == [1, 0, 2, 1]
    groups = data.extras["groups"]
    assert groups[0] == groups[2]
    assert len(set(groups)) == 3


@pytest.mark.parametrize(("other", "expected"), [(0, [1, 0, None, 1]), (1, [-1, -1, -1, 1])])
def test_minus_one_is_a_gap_in_votes_unless_it_is_a_class(tmp_path, other, expected):
    (tmp_path / "t.csv").write_text(f"x,a,b,c\n1,1,-1,-1\n2,-1,{other},-1\n3,-1,-1,-1\n4,{other},1,1\n")
    assert list(load_data(Data(path=tmp_path / "t.csv", votes="a,b,c"), 0).y) == expected
