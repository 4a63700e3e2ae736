"""What a run may replace, and what an interruption leaves."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from robustgen.cli.folder import CONFIG, MODEL, QUEUE, RunFolder
from robustgen.cli.output import say

FIRST_RELEASE = Path(__file__).parents[1] / "io/format1/run"
NAMES = (CONFIG, MODEL, "report.html")
BLANK, TYPED = "row,corrected\n2,\n", "row,corrected\n2,NA\n"


def contents(folder):
    return {entry.name: entry.read_text("latin-1") for entry in folder.glob("[!.]*")}


def run(out, files, **settings):
    with RunFolder(out, **{"overwrite": True, "writes": list(files), **settings}).staged() as folder:
        for name, text in files.items():
            (folder / name).write_text(text)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError(28, os.strerror(28))])
def test_a_failed_run_leaves_the_earlier_one_and_a_good_one_leaves_none_of_it(tmp_path, failure):
    run(tmp_path, {CONFIG: "old", "certificate.json": "old"})
    (tmp_path / "notes.txt").write_text("mine")
    earlier = contents(tmp_path)
    with pytest.raises(FileExistsError, match="--overwrite"):
        run(tmp_path, {}, overwrite=False)
    with pytest.raises((KeyboardInterrupt, OSError)), RunFolder(tmp_path, overwrite=True).staged() as folder:
        (folder / CONFIG).write_text("ha")
        assert contents(tmp_path) == earlier  # A kill at this point runs no clean-up.
        raise failure
    assert contents(tmp_path) == earlier
    run(tmp_path, {CONFIG: "new"})
    assert contents(tmp_path) == {CONFIG: "new", "notes.txt": "mine"}


def test_a_disk_that_fills_on_the_second_file_leaves_the_earlier_run(tmp_path, monkeypatch):
    def copy(source, target):
        target.write_text("ha")
        if source.name != CONFIG:
            raise OSError(28, os.strerror(28))

    run(tmp_path, earlier := dict.fromkeys(NAMES, "old"))
    monkeypatch.setattr(shutil, "copyfile", copy)
    with pytest.raises(OSError, match="No space"):
        run(tmp_path, dict.fromkeys(NAMES, "new"))
    assert contents(tmp_path) == earlier


@pytest.mark.parametrize("stop", range(11))
def test_results_belong_to_the_model_beside_them_after_every_rename(tmp_path, monkeypatch, stop):
    def replace(source, target):
        os.replace(source, target)
        now = contents(tmp_path)  # What a kill would leave.
        assert set(now.values()) == {now[MODEL]}
        if next(renames) == stop:
            raise KeyboardInterrupt

    run(tmp_path, earlier := dict.fromkeys([*NAMES, "certificate.json"], "old"))
    renames = itertools.count()
    monkeypatch.setattr(Path, "replace", replace)
    try:
        run(tmp_path, dict.fromkeys(NAMES, "new"))
    except KeyboardInterrupt:
        assert contents(tmp_path) in (earlier, dict.fromkeys(NAMES, "new"))
    else:
        assert next(renames) == stop  # Every earlier rename has had its turn.
    run(tmp_path, dict.fromkeys(NAMES, "new"))


@pytest.mark.parametrize("name", [CONFIG, QUEUE, "report.html"])
def test_a_file_of_the_users_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("task: classify\n")
    with pytest.raises(FileExistsError, match="not as robustgen wrote it"):
        RunFolder(tmp_path, True, [name]).staged().__enter__()  # Before any training.
    run(tmp_path, {MODEL: "new"})
    assert contents(tmp_path) == {name: "task: classify\n", MODEL: "new"}


def test_inputs_are_neither_replaced_nor_removed(tmp_path):
    run(tmp_path, {CONFIG: "old", "held_out_rows.csv": "rows"})
    inputs = [tmp_path / "held_out_rows.csv"]
    with pytest.raises(FileExistsError, match="an input of this run"):
        run(tmp_path, {"held_out_rows.csv": "fewer"}, inputs=inputs)
    (tmp_path / CONFIG).write_text("# edited")
    run(tmp_path, {CONFIG: "new"}, inputs=inputs, config=tmp_path / CONFIG)
    assert contents(tmp_path) == {CONFIG: "# edited", "held_out_rows.csv": "rows"}


def test_a_queue_with_typed_or_carried_corrections_is_kept(tmp_path, capsys):
    run(tmp_path, {QUEUE: BLANK})
    run(tmp_path, {QUEUE: BLANK})
    assert contents(tmp_path) == {QUEUE: BLANK}
    (tmp_path / QUEUE).write_text("row;corrected\n2;a\n")
    run(tmp_path, {QUEUE: TYPED})
    run(tmp_path, {MODEL: "a GAN"})
    kept = {"label_issues.kept-1.csv": "row;corrected\n2;a\n", "label_issues.kept-2.csv": TYPED}
    assert contents(tmp_path) == {MODEL: "a GAN", **kept}
    assert "label_issues.kept-2.csv" in capsys.readouterr().out


def test_a_folder_of_the_first_release_can_be_overwritten(tmp_path):
    out = shutil.copytree(FIRST_RELEASE, tmp_path / "run")
    queue = contents(out)[QUEUE]
    run(out, new := dict.fromkeys([*NAMES, QUEUE], "new"))
    assert contents(out) == new | {"label_issues.kept-1.csv": queue}


def test_two_runs_at_once_do_not_overwrite_each_other(tmp_path):
    with pytest.raises(FileExistsError, match="Another run"), RunFolder(tmp_path).staged() as slow:
        (slow / CONFIG).write_text("slow")
        run(tmp_path, {CONFIG: "quick"}, overwrite=False)
    assert contents(tmp_path) == {CONFIG: "quick"}


def test_only_rank_zero_writes_and_prints(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RANK", "1")
    run(tmp_path / "run", {CONFIG: "x"})
    say("Done.")
    assert not list(tmp_path.iterdir())
    assert capsys.readouterr().out == ""
