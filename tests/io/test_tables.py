"""Users' files give the same table however they were saved, or a message that names the cause."""

import csv
import gzip
import io
import json
import os
import subprocess
import sys
import threading
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robustgen.data.schema import Schema
from robustgen.io import grids, tables
from robustgen.io.cells import labels, typed, votes
from robustgen.io.tables import Table, is_table, read_chunks, read_table, table_writer, write_table

HEADER = ["city", "code", "joined", "income", "label"]
ROWS = [
    ["Zürich", "007", datetime(2024, 1, 31), 1234.5, "NA"],
    ["São Paulo", "010", datetime(2024, 2, 1), -20.25, "007"],
    ["Paris, TX", "123", datetime(2023, 12, 25), 3.0, "NA"],
    ['The "Big" Apple', "007", datetime(2024, 3, 4), 45678.125, "café"],
]


def text(separator=",", date="%Y-%m-%d", number=str, above="", below="", end="\n"):
    rows = [[city, code, day.strftime(date), number(income), label] for city, code, day, income, label in ROWS]
    csv.writer(out := io.StringIO(), delimiter=separator, lineterminator=end).writerows([HEADER, *rows])
    return above + out.getvalue() + below


def european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", expect=("label",), **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, expect, **options)

    return read


def values(table):
    frame, _ = typed(table, HEADER[:-1])
    return frame.assign(label=labels(table, ["label"])["label"]).to_numpy().tolist()


def column(*cells, separator=","):
    return Table("t.csv", pd.DataFrame({"x": cells}, range(2, len(cells) + 2)), separator=separator)


SAVED_AS = {
    "plain": text(),
    "european": text(";", "%d.%m.%Y", european),
    "american": text(",", "%m/%d/%y", "${:,}".format, end="\r\n"),
    "british": text("|", "%d/%m/%Y", lambda value: f"({-value})" if value < 0 else f"£{value}"),
    "month names": text("\t", "%d %b %Y", "{:.8e}".format, end="\r"),
    "short years": text(";", "%d.%m.%y"),
    "excel dates": text(date="%d-%b-%y"),
    "byte-order mark": text().encode("utf-8-sig"),
    "windows": text(";").encode("cp1252"),
    "excel unicode": text("\t").encode("utf-16"),
    "unmarked utf-16": text("\t").encode("utf-16-le"),
    "decomposed accents": text().replace("ü", "u\u0308"),
    "title": text(above="Customers, by label\n\n"),
    "group headings": text(above="Who,,,Money,\n"),
    "separator line": text(";", above="sep=;\n"),
    "totals and footnote": text(below=",,,,\nTotal,,,46895.375,\nSource: our own records\n"),
    "units": text().replace("label\n", "label\n,,,EUR,\n"),
    "repeated header": text().replace("São", ",".join(HEADER) + "\n\nSão"),
    "header spelling": text().replace("income,label", " Income , LABEL"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_same_table(read, form):
    assert values(read(SAVED_AS[form])) == ROWS


def test_gzip_parquet_and_workbook(read, tmp_path):
    assert values(read(gzip.compress(text("\t").encode()), "table.tsv.GZ")) == ROWS
    assert values(read(pd.DataFrame(ROWS, columns=HEADER).to_parquet(), "table.parquet")) == ROWS
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [["Customers"], [], HEADER, *ROWS]:
        sheet.append([None, *row])
    book.save(tmp_path / "table.xlsx")
    table = read_table(tmp_path / "table.xlsx", ["label"])
    assert values(table) == ROWS
    assert list(table.cells.index) == [4, 5, 6, 7]
    with pytest.raises(ValueError, match="Did you mean 'label'"):
        read_table(tmp_path / "table.xlsx", ["lable"]).find("lable")
    with pytest.raises(ValueError, match="Did you mean 'Data'"):
        read_table(tmp_path / "table.xlsx", sheet="dat")


def test_vectors_in_parquet_become_columns(read):
    table = read(pd.DataFrame({"v": [[1.0, 2.0], [3.0, 4.0]], "tags": [["a"], []]}).to_parquet(), "table.parquet")
    assert table.cells.to_dict("list") == {"v_0": [1, 3], "v_1": [2, 4], "tags": ['["a"]', "[]"]}


def test_punctuation_in_text_is_not_the_separator(read):
    assert list(read("text,label\n" + "a;b;c;d,1\n" * 30).cells) == ["text", "label"]


def test_bare_quotation_marks_in_tab_separated_text_are_kept(read):
    table = read('text\tlabel\n"Yes, he said\ta\nfine\tb\na 5" disk\ta\n')
    assert list(table.cells["text"]) == ['"Yes, he said', "fine", 'a 5" disk']


def test_merged_cells_fill_their_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "label"], [1.234, "a"], [2, None], [3, "b"]]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "table.xlsx")
    table = read_table(tmp_path / "table.xlsx")
    assert list(table.cells["label"]) == ["a", "a", "b"]
    assert list(typed(table, ["x"], {"x": ("number", "comma")})[0]["x"]) == [1.234, 2, 3]


def test_rows_keep_their_spreadsheet_numbers(read):
    table = read('Title\nnote,label\n"two\nlines",a\n\nx,b\n')
    assert table.cells["note"].to_dict() == {3: "two\nlines", 5: "x"}
    assert {"Set aside row 1: above the header.", "Set aside row 4: empty."} <= set(table.notes)


def test_data_is_not_mistaken_for_furniture(read):
    table = read("firm,size,label\nEsso,small,a\nTotal,3,b\nBP,4,a\nTotal,5,\n")
    assert len(table.cells) == 4
    assert list(read("price\n1.5\n\n2\n", expect=["price"]).cells["price"]) == ["1.5", "", "2"]


def test_encoding_is_stated_and_can_be_overridden(read):
    content = ("x,label\n" + "1.5,tak\n" * 50 + "2.5,żółty\n").encode("cp1250")
    assert "That is a guess; --encoding" in read(content).notes[0]
    assert read(content, encoding="cp1250").cells["label"].iloc[-1] == "żółty"
    with pytest.raises(ValueError, match="cannot be read as utf-8"):
        read(content, encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("x,label\n", "no rows"),
        ("x,x,label\n1,2,a\n", "two columns named 'x'"),
        ("x,label\n1,a\n2,b\n3,5,a\n", "row 4 has 3 fields"),
        ('x,label\n1,"a\n2,b\n', "quotation mark"),
    ],
)
def test_broken_files_name_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


@pytest.mark.parametrize(("limit", "unit"), [("BYTES", "bytes"), ("CELLS", "cells"), ("COLUMNS", "columns")])
def test_limits_are_named(read, monkeypatch, limit, unit):
    monkeypatch.setattr(grids, f"MAX_{limit}", 200 if limit == "BYTES" else 4)
    with pytest.raises(ValueError, match=rf"past the limit of \d+ {unit}"):
        read(gzip.compress(b"a,b,c,d,label\n" * 1000), "table.csv.gz")


@pytest.mark.parametrize(
    ("cells", "separator", "option", "spelling", "first"),
    [
        (["1,234", "12"], "\t", "--decimal", "comma", 1.234),
        (["1.234", "12"], ";", "--decimal", "comma", 1234),
        (["01/02/2024", "03/04/2024"], ",", "--dates", "month-first", datetime(2024, 1, 2)),
    ],
)
def test_ambiguous_values_are_not_guessed(cells, separator, option, spelling, first):
    table = column(*cells, separator=separator)
    with pytest.raises(ValueError, match=f"row 2: '{cells[0]}'.*two ways.*{option}"):
        typed(table, ["x"])
    assert typed(table, ["x"], spellings=[spelling])[0]["x"].iloc[0] == first


def test_new_rows_are_typed_as_the_training_rows_were(read):
    _, types = typed(read(SAVED_AS["european"].replace("31.01.", "31/01/")), HEADER[:-1])
    new = read("income;joined;code;city\n1.234;01/02/2024;123;7\n", expect=types)
    assert typed(new, types, types)[0].to_numpy().tolist() == [["7", "123", datetime(2024, 2, 1), 1234]]
    # A file that shows its own spelling is believed over the training file.
    new = read("income,joined,code,city\n1234.5,02/13/2024,1,x\n1.234,02/01/2024,1,x\n", expect=types)
    assert typed(new, types, types)[0].to_numpy().tolist()[1][2:] == [datetime(2024, 2, 1), 1.234]
    with pytest.raises(ValueError, match="should hold numbers, but has 'lots' in row 2"):
        typed(column("lots"), ["x"], {"x": ("number", None)})


def test_stray_cells_are_reported():
    table = column(*["1.5", "50%"] * 10, "n/a", "about 3")
    np.testing.assert_equal(typed(table, ["x"])[0]["x"].to_numpy()[-4:], [1.5, 0.5, np.nan, np.nan])
    assert "'about 3' in row 23" in table.notes[0]
    table = column(*["31/01/2024"] * 20, "01/31/2024")
    assert typed(table, ["x"])[0]["x"].isna().sum() == 1


def test_label_spellings():
    table = column("Cat", "cat", "cat", "CAT.", "", "007", "7", "NA")
    assert list(labels(table, ["x"])["x"]) == ["cat"] * 4 + [None, "007", "7", "NA"]
    assert "'cat', 'CAT.', 'Cat' as 'cat'" in table.notes[0]
    assert labels(table, ["x"], exact=True)["x"].nunique() == 6
    assert list(labels(column("-1", "1", "1.0", ""), ["x"])["x"]) == [-1, 1, 1, None]
    assert list(labels(column("7", "DOG", "fox"), ["x"], ["007", "dog"])["x"]) == ["007", "dog", "fox"]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.text("=+-@'\",;1a.é<", min_size=1, max_size=5), min_size=1, max_size=2))
def test_written_cells_are_inert_and_come_back(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    cells = [*cells, "=1+1", "-1.5", "'=x"]
    write_table(pd.DataFrame({"=name": cells, "n": -1}), path)
    written = [row[0] for row in csv.reader(io.StringIO(path.read_text("utf-8-sig")))]
    assert written[0] == "'=name"
    assert written[-3:] == ["'=1+1", "-1.5", "''=x"]
    assert all(cell[0] not in "=@" and (cell[0] not in "+-" or set(cell[1:]) <= set("1.,5")) for cell in written)
    assert list(read_table(path, ["n"], separator=",").cells["=name"]) == cells


def clean():
    return pd.DataFrame(ROWS, columns=HEADER)


WRITERS = {
    "t.csv.zip": lambda path: clean().to_csv(path, index=False),
    "t.csv.bz2": lambda path: clean().to_csv(path, index=False),
    "t.tsv.xz": lambda path: clean().to_csv(path, index=False, sep="\t"),
    "t.jsonl.gz": lambda path: clean().to_json(path, orient="records", lines=True, date_format="iso"),
    "lines.json": lambda path: clean().to_json(path, orient="records", lines=True, date_format="iso"),
    **{
        f"{orient}.json": lambda path, orient=orient: clean().to_json(path, orient=orient, date_format="iso", indent=1)
        for orient in ("records", "columns", "split", "index")
    },
    "wrapped.json": lambda path: path.write_text(json.dumps({"n": 4, "rows": clean().to_dict("records")}, default=str)),
    "array.jsonl": lambda path: clean().to_json(path, orient="records", date_format="iso"),
    "t.feather": lambda path: clean().to_feather(path),
    "t.parquet.gz": lambda path: path.write_bytes(gzip.compress(clean().to_parquet())),
    "folder": lambda path: clean().assign(part=[0, 0, 1, 1]).to_parquet(path, partition_cols=["part"]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_table_whole_or_in_chunks(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert is_table(tmp_path / name) and values(whole := read_table(tmp_path / name, ["label"])) == ROWS
    chunks = [chunk.cells for chunk in read_chunks(tmp_path / name, ["label"])]
    assert pd.concat(chunks).to_dict() == whole.cells.to_dict()


@pytest.mark.parametrize(
    "suffix", ["zip", "csv.bz2", "csv.xz", "csv.gz", "parquet", "feather", "xlsx", "json", "jsonl"]
)
def test_a_file_of_another_format_is_named(read, suffix):
    with pytest.raises(ValueError, match=rf"t\.{suffix}.* (is damaged|is not JSON)"):
        read(text(), f"t.{suffix}")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[text().encode()], daemon=True).start()
    assert values(read_table(pipe)) == ROWS


def test_chunks_add_up_to_the_table_and_share_its_spellings(read, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 600)
    monkeypatch.setattr(grids, "PIECE_CELLS", 600)
    lines = ["13/01/2024,a,0", *(f"01/02/2024,{'é' if n > 900 else 'b'},{n}" for n in range(1, 1000))]
    lines[500] += "\nday,label,n"
    whole = read("\n".join(["Title", "day,label,n", *lines, "Source: our records", *[",,"] * 900]))
    chunks = list(read_chunks(tmp_path / "table.csv", ["label"]))
    assert len(chunks) > 2 and len(whole.cells) == 1000
    pd.testing.assert_frame_equal(pd.concat([chunk.cells for chunk in chunks]), whole.cells)
    assert [typed(chunk, ["day"])[0]["day"].iloc[-1].month for chunk in chunks] == [2] * len(chunks)
    with table_writer(tmp_path / "parts.csv") as write:
        for chunk in chunks:
            write(chunk.cells)
    write_table(whole.cells, tmp_path / "whole.csv")
    assert (tmp_path / "parts.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert (tmp_path / "parts.csv").read_bytes().startswith(b"\xef\xbb\xbfday,")


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), table_writer(tmp_path / "out.csv") as write:
        write(clean())
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("position", [0, 2])
def test_late_quotation_marks_in_tab_separated_text_lose_no_rows(read, position):
    def frame(*cells):
        table = pd.DataFrame({"n": "1", "label": ["a"] * 100})
        table.insert(position, "text", ["words"] * (100 - len(cells)) + list(cells))
        return table

    bare, quoted = frame('"so he said', "more", 'a pipe of 12"'), frame("two\nlines", 'say "hi"')
    for table, quoting in [(bare, csv.QUOTE_NONE), (quoted, csv.QUOTE_MINIMAL), (quoted, csv.QUOTE_ALL)]:
        content = table.to_csv(sep="\t", index=False, quoting=quoting, quotechar=None if table is bare else '"')
        assert read(content).cells["text"].tolist() == table["text"].tolist()


def test_a_late_accent_decides_the_encoding(read):
    for encoding in ["utf-8", "cp1252"]:
        assert (
            read(("x,label\n" + "1.5,tea\n" * 40_000 + "2,São Paulo\n").encode(encoding)).cells.iat[-1, 1]
            == "São Paulo"
        )


def test_a_declared_category_of_digits_stays_one(read):
    table = read(pd.DataFrame({"zip": pd.Categorical(["10", "20"] * 3)}).to_parquet(), "table.parquet")
    assert Schema(typed(table, ["zip"])[0])["zip"].role == "category"


DAY = 86_400
AS_TYPED = [
    (["70.3 kg", "1,200.5 kg", "500g", "2"], "number", [70.3, 1200.5, 0.5, 2]),
    (["12.50 EUR", "€3", "USD 1,000.25", "(4 €)"], "number", [12.5, 3, 1000.25, -4]),
    (["12,50 €", "1.200,5 €"], "number", [12.5, 1200.5]),
    (["19,582", "12"], "number", [19582, 12]),
    (["1 year", "2 Years", "6 months"], "number", [1, 2, 0.5]),
    (["1.5k", "2M", "800"], "number", [1500, 2e6, 800]),
    (["-3.5°C", "20 °C", "n/a"], "number", [-3.5, 20, np.nan]),
    (["TRUE", "false"], "number", [1, 0]),
    (["14:35", "2:35 PM", "00:00:30", "12 am"], "time", [52500, 52500, 30, 0]),
    (["1970-02", "Jan 1970", "02/1970", "Q1 1970", "Feb-70"], "date", [31 * DAY, 0, 31 * DAY, 0, 31 * DAY]),
    (["13/1/1970", "2/1/70 01:00", "January 2, 1970"], "date", [12 * DAY, DAY + 3600, DAY]),
    (["1970-01-02T01:00:00+01:00", "1970-01-01"], "date", [DAY, 0]),
    (["12A", "3B", "14C"], "text", None),
    (["5 kg", "3 km"], "text", None),
    (["1.2.10", "1.3.11"], "text", None),
    (["007", "12"], "text", None),
    (["0", "1", "2"] * 10 + ["3+"] * 2, "text", None),
]


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize(("cells", "kind", "expected"), AS_TYPED)
def test_files_and_frames_are_typed_alike(cells, kind, expected, copies):
    frame, types = typed(column(*cells * copies), ["x"])
    raw = pd.DataFrame({"x": cells * copies})
    assert types["x"].kind == Schema(raw)["x"].type.kind == Schema(frame)["x"].type.kind == kind
    for each in (frame, raw) if expected else ():
        np.testing.assert_allclose(Schema(each).read(0, each["x"]), expected * copies)


def test_a_spreadsheet_may_save_labels_in_its_own_way():
    classes = ["+1", "0.50", "1e3", "25%", "2024-03", "09:30"]
    saved = column("1", "0,5", "1,00E+03", "0.25", "Mar-24", "9:30:00 AM")
    assert list(labels(saved, ["x"], classes)["x"]) == classes
    assert list(labels(column("TRUE", "7"), ["x"], [True, "07", "007"])["x"]) == [True, "7"]


def test_lists_are_not_classes():
    assert list(labels(column('["caf\\u00e9"]', "['dog']", "[]", "[other]"), ["x"])["x"]) == [
        "café",
        "dog",
        None,
        "[other]",
    ]
    assert list(labels(column("[12]", "[3]"), ["x"])["x"]) == [12, 3]
    with pytest.raises(ValueError, match=r"row 3.*multi-label"):
        labels(column('["cat"]', '["cat", "dog"]'), ["x"])


def test_marks_for_no_label():
    assert list(labels(column("1", "NA", "0"), ["x"])["x"]) == [1, None, 0]
    table = column("EU", "NA", "ASIA")
    assert list(labels(table, ["x"])["x"]) == ["EU", "NA", "ASIA"] and "--unlabelled=NA" in table.notes[0]
    assert list(labels(column("-1", "0", "1"), ["x"], missing=["-1"])["x"]) == [None, 0, 1]


@pytest.mark.parametrize(
    ("cast", "expected"),
    [
        (["cat", "NA", "dog"], ["cat", None, "dog"]),
        (["0", "-1", "1"], [0, None, 1]),
        (["1", "-1", "1"], [1, -1, 1]),
        (["1", "-1", "NA"], [1, -1, None]),
        (["1", "-1", "0", ""], [1, -1, 0, None]),
    ],
)
def test_gaps_among_votes(cast, expected):
    assert list(votes(column(*cast), None, ["x"])["x"]) == expected


def test_reading_needs_no_heavy_import():
    code = "import sys, robustgen.io.cells, robustgen.io.tables; assert not {'torch', 'sklearn'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_records_may_nest_lack_keys_and_hold_half_an_emoji(read):
    records = [{"who": {"age": 3}, "text": "so good \ud83d", "label": [1]}, {"text": "fine", "label": [2]}]
    table = read("\n".join(map(json.dumps, records)), "table.jsonl")
    assert list(table.text("who.age")) == ["3", ""] and list(table.text("text")) == ["so good ?", "fine"]
    assert list(labels(table, ["label"])["label"]) == [1, 2]
