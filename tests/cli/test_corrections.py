"""Each typed label lands on the row that it was typed for, or the file is refused."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from robustgen.cli.config import Data
from robustgen.cli.corrections import read_corrections
from robustgen.cli.loading import load_data
from robustgen.cli.queue import fingerprints, sheet

N, CHECKED = 60, [3, 4, 17, 30, 59]
RELEASES = pytest.mark.parametrize("lacking", [[], ["fingerprint"]], ids=["today's file", "the first release's"])


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    columns = {
        "size": rng.normal(size=N),
        "code": [f"{i % 7:03}" for i in range(N)],
        "day": pd.date_range("2024-01-13", periods=N).strftime("%Y-%m-%d"),
        "given": rng.choice(["x", "y"], N),  # It must not pass for the queue's own column.
        "y": np.repeat(["a", "b"], N // 2),
    }
    return pd.DataFrame(columns)


def load(table):
    table.to_csv("t.csv", index=False)
    return load_data(Data(path="t.csv", label="y"), 0)


def typed_for(table, checked=CHECKED):
    """The queue of `table`, in which the `checked` rows were given the other label."""
    data = load(table)
    other = np.where(table["y"] == "a", "b", "a")
    return sheet(data, np.where(np.isin(range(len(table)), checked), other, None), fingerprints(data))


def landed(lines, table, **saving):
    """The index in `table` of the rows that get a correction."""
    lines.to_csv("c.csv", index=False, **saving)
    data = load(table)
    corrected = read_corrections([Data(path="c.csv").path], data, fingerprints(data))
    return sorted(table.index[pd.notna(corrected)])


@RELEASES
@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table,
        lambda table: table.sort_values(["y", "size"]),
        lambda table: table.drop(index=[0, 31]),
        lambda table: table.iloc[::-1, ::-1].assign(added=range(N)),
        lambda table: table.assign(size=table["size"].round(9), code=table["code"].astype(int)).iloc[::-1],
        lambda table: table.assign(y=table["y"].mask(table.index == 3, "b")),
    ],
    ids=["same", "sorted within classes", "rows deleted", "columns changed", "saved again", "a label mended"],
)
def test_corrections_follow_their_rows(table, edit, lacking):
    lines = typed_for(table).drop(columns=lacking)
    assert landed(lines, edit(table)) == CHECKED
    assert landed(lines.dropna(subset="corrected"), edit(table)) == CHECKED


@RELEASES
def test_a_spreadsheet_may_respell_the_queue(table, lacking):
    lines = typed_for(table).drop(columns=lacking).sort_values("size")
    lines["day"] = pd.to_datetime(lines["day"]).dt.strftime("%d.%m.%Y")
    lines = lines.astype({"size": float, "code": int}).round(9)
    assert landed(lines.rename(columns=str.upper), table.iloc[::-1], sep=";", decimal=",") == CHECKED


@RELEASES
def test_copies_get_one_correction_each(table, lacking):
    table = pd.concat([table, table.iloc[[3, 3]], table.iloc[[3]].assign(y="b")], ignore_index=True)
    found = landed(typed_for(table, [3, N]).drop(columns=lacking), table.iloc[::-1])
    assert len(found) == 2 and set(found) <= {3, N, N + 1}


@RELEASES
def test_what_cannot_be_placed_is_refused(table, lacking):
    lines = typed_for(table).drop(columns=lacking)
    for spoiled, data, cause in [
        (lines, table.drop(index=17), "line 19: the data no longer has this row"),
        (lines.iloc[[17]], table.drop(index=17), "line 2: the data no longer has this row"),
        (lines, table.assign(size=0.5, code=9, day=""), "written for other data"),
        (lines.assign(given=lines["given"].mask(lines.index == 5, "b")), table, "line 7 has the given label 'b'"),
        (pd.concat([lines, lines.iloc[[3]].assign(corrected="a")]), table, "corrects row 5 in two ways"),
    ]:
        with pytest.raises(ValueError, match=cause):
            landed(spoiled, data)


def test_rows_that_the_copied_columns_do_not_tell_apart(table):
    lines = typed_for(table).drop(columns=["size", "day"])
    assert landed(lines, table.iloc[::-1]) == landed(lines.drop(columns="fingerprint"), table) == CHECKED
    with pytest.raises(ValueError, match="different rows"):
        landed(lines.drop(columns="fingerprint"), table.iloc[::-1])


def test_a_file_made_by_hand_needs_a_row_number_or_a_column_of_the_data(table, capsys):
    lines = typed_for(table).dropna(subset="corrected")
    assert landed(lines[["day", "corrected"]], table.iloc[::-1]) == CHECKED
    assert landed(lines[["row", "corrected"]], table) == CHECKED
    assert "matched by number alone" in capsys.readouterr().out


def test_a_correction_follows_a_renamed_image(tmp_path):
    for number, name in enumerate(["a/1.png", "a/2.png", "b/3.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (2, 2), number).save(tmp_path / name)
    data = load_data(Data(path=tmp_path), 0)
    sheet(data, np.array(["b", None, None]), fingerprints(data)).to_csv(tmp_path / "c.csv", index=False)
    (tmp_path / "a/1.png").rename(tmp_path / "a/4.png")
    (tmp_path / "a/2.png").rename(tmp_path / "a/1.png")
    data = load_data(Data(path=tmp_path), 0)
    assert read_corrections([tmp_path / "c.csv"], data, fingerprints(data)).tolist() == [None, "b", None]
