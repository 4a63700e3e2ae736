"""The commands and their options."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from robustgen import __version__
from robustgen.cli.output import say

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})

Run = Annotated[Path, Argument(help="A run folder or a model file.")]
Source = Annotated[Path, Argument(help="A table (CSV, xlsx, parquet, JSON...), an .npz file or a folder of images.")]
Label = Annotated[list[str] | None, Option(metavar="COLUMN", help="The column of labels, or one for each tag.")]
Kind = Annotated[str | None, Option(metavar="classes|numbers|tags", help="What the labels are, if not as detected.")]
Unlabelled = Annotated[list[str] | None, Option(metavar="TEXT", help="A label that means none, such as NA or -1.")]
Average = Annotated[str, Option(metavar="rows|groups", help="Bound the error of a row, or count each group once.")]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMNS", help="Columns not to learn from.")]
Backbone = Annotated[str, Option(help="A pretrained model for images or text, or none.")]
Tolerances = Annotated[list[str] | None, Option(metavar="COLUMN=AMOUNT,...", help="How far columns may be off.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as cp1250.")]
Separator = Annotated[str | None, Option(metavar="CHARACTER", help="What separates fields, such as ';' or tab.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")]
Decimal = Annotated[str | None, Option(metavar="point|comma", help="The decimal mark, where 1,234 is ambiguous.")]
Dates = Annotated[str | None, Option(metavar="day-first|month-first", help="Where 01/02/2024 is ambiguous.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the results in a folder that is not empty.")]
Delta = Annotated[float, Option(help="The chance that the certificate is allowed to be false.")]
AtMost = Annotated[float | None, Option(metavar="RATE", help="Assume at most this share of labels is wrong.")]
Symmetric = Annotated[float | None, Option(metavar="RATE", help="You know at least this share was changed at random.")]


def _reading(
    encoding: str | None, separator: str | None, sheet: str | None, decimal: str | None, dates: str | None
) -> dict[str, object]:
    return {"encoding": encoding, "separator": separator, "sheet": sheet, "decimal": decimal, "dates": dates}


def _version(asked: bool) -> None:
    if asked:
        say(f"robustgen {__version__}")
        raise typer.Exit


@app.callback()
def _root(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Train a classifier on labels that are partly wrong, and find the wrong ones."""


@app.command()
def demo(out: Annotated[Path | None, Option(help="Keep the report and the model in this folder.")] = None) -> None:
    """Compare with cleanlab on digits with spoiled labels."""
    from robustgen.cli.config import run_experiment, validated
    from robustgen.cli.experiments import classify

    settings = {"data": {"name": "digits"}, "corrupt": {"rate": 0.3}, "compare": ["plain", "cleanlab"]}
    config = validated(classify.Config, {"task": "classify", "out": out, **settings})
    say("Handwritten digits (Alpaydin and Kaynak), as bundled with scikit-learn.")
    if out:
        return run_experiment(config)
    with tempfile.TemporaryDirectory() as discarded:
        classify.run(config, Path(discarded))
    say("Add --out demo/ to keep the report. On your own data: robustgen fit table.csv --label COLUMN --out run/")


@app.command()
def fit(
    path: Source,
    label: Label = None,
    out: Annotated[Path, Option(metavar="FOLDER", help="Where the results go.")] = Path("run"),
    kind: Kind = None,
    unlabelled: Unlabelled = None,
    ignore: Ignore = None,
    group: Annotated[str | None, Option(metavar="COLUMN", help="Rows that share a value stay together.")] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="Each row's weight.")] = None,
    subgroups: Annotated[str | None, Option(metavar="COLUMN", help="Keep the worst subgroup's error low.")] = None,
    tolerances: Tolerances = None,
    votes: Annotated[list[str] | None, Option(metavar="COLUMNS", help="One column for each annotator.")] = None,
    annotator: Annotated[str | None, Option(metavar="COLUMN", help="Who gave each label.")] = None,
    noise: Annotated[str, Option(metavar="none|RATE|FILE", help="What you know of the wrong labels.")] = "auto",
    corrections: Annotated[list[Path] | None, Option(help="The report's download, or a filled-in queue.")] = None,
    holdout: Annotated[float | None, Option(metavar="SHARE", help="Set rows aside for a certificate.")] = None,
    delta: Delta = 0.05,
    noise_at_most: AtMost = None,
    symmetric_noise: Symmetric = None,
    average: Average = "rows",
    compare: Annotated[list[str] | None, Option(metavar="plain,cleanlab", help="Score these on a hold-out.")] = None,
    backbone: Backbone = "auto",
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "auto",
    steps: Annotated[str, Option(metavar="N", help="How many training steps to take.")] = "auto",
    max_time: Annotated[float | None, Option(metavar="SECONDS", help="Stop training after this long.")] = None,
    checkpoint: Annotated[Path | None, Option(help="Save progress here, and resume from it.")] = None,
    seed: int = 0,
    encoding: Encoding = None,
    separator: Separator = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
    exact_labels: Annotated[bool, Option("--exact-labels", help="Keep 'Cat' and 'cat' apart.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a model, and list the labels to check."""
    from robustgen.cli.config import run_experiment, validated
    from robustgen.cli.experiments.classify import Config

    data = _reading(encoding, separator, sheet, decimal, dates) | {
        "path": path,
        "label": label,
        "kind": kind,
        "unlabelled": unlabelled,
        "ignore": ignore,
        "group": group,
        "weight": weight,
        "subgroups": subgroups,
        "votes": votes,
        "annotator": annotator,
        "corrections": corrections,
        "exact_labels": exact_labels,
    }
    model = {"backbone": backbone, "device": device, "steps": steps, "max_time": max_time, "checkpoint": checkpoint}
    settings = {
        "task": "classify",
        "seed": seed,
        "out": out,
        "data": data,
        "model": model | {"noise": noise, "tolerances": tolerances},
        "holdout": holdout,
        "certify": {
            "delta": delta,
            "noise_at_most": noise_at_most,
            "symmetric_noise": symmetric_noise,
            "average": average,
        },
        "compare": compare and ",".join(compare).split(","),
    }
    run_experiment(validated(Config, settings), overwrite)


@app.command()
def predict(
    run: Run,
    path: Source,
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("predictions.csv"),
    keep: Annotated[list[str] | None, Option(metavar="COLUMNS", help="Copy these columns, or 'row'.")] = None,
    level: Annotated[float, Option(min=0.01, max=0.999, help="For numbers: how often the interval should hold.")] = 0.9,
    encoding: Encoding = None,
    separator: Separator = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file that holds no predictions.")] = False,
) -> None:
    """Write a prediction for each row, with its probabilities or its interval."""
    from robustgen.cli.config import Reading, validated
    from robustgen.cli.predicting import write_predictions

    reading = validated(Reading, _reading(encoding, separator, sheet, decimal, dates))
    write_predictions(run, path, out, reading, keep or [], level, overwrite)


@app.command()
def certify(
    run: Run,
    path: Source,
    label: Label = None,
    delta: Delta = 0.05,
    noise_at_most: AtMost = None,
    symmetric_noise: Symmetric = None,
    average: Average = "rows",
    noise_at_least: Annotated[float | None, Option(metavar="RATE", help="With --margin: at least this.")] = None,
    margin: Annotated[float | None, Option(help="Assume the true label always leads by this chance.")] = None,
    noise_matrix: Annotated[Path | None, Option(help="Assume this known transition matrix (a table).")] = None,
    audited: Annotated[bool, Option("--audited", help="The rows are a random sample with checked labels.")] = False,
    tolerances: Tolerances = None,
    clip: Annotated[float | None, Option(help="For numbers: the most that one row's error counts for.")] = None,
    unlabelled: Unlabelled = None,
    json: Annotated[bool, Option("--json", help="Print the certificate as JSON.")] = False,
    encoding: Encoding = None,
    separator: Separator = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Bound the error, from labelled rows that were not trained on."""
    from robustgen.cli.certifying import Certify, certify_file
    from robustgen.cli.config import Reading, validated

    settings = {
        "delta": delta,
        "noise_at_most": noise_at_most,
        "symmetric_noise": symmetric_noise,
        "noise_at_least": noise_at_least,
        "margin": margin,
        "noise_matrix": noise_matrix,
        "audited": audited,
        "average": average,
        "clip": clip,
        "tolerances": tolerances,
    }
    reading = validated(Reading, _reading(encoding, separator, sheet, decimal, dates) | {"unlabelled": unlabelled})
    certificate = certify_file(run, path, tuple(label or ()), reading, validated(Certify, settings))
    say(certificate.to_json() if json else certificate)


@app.command()
def check(
    path: Source,
    label: Label = None,
    test: Annotated[Path | None, Option(help="Other rows, to search for copies of these and for drift.")] = None,
    out: Annotated[Path | None, Option(help="Write the findings on each row to this CSV file.")] = None,
    kind: Kind = None,
    unlabelled: Unlabelled = None,
    ignore: Ignore = None,
    backbone: Backbone = "auto",
    encoding: Encoding = None,
    separator: Separator = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file that holds no such findings.")] = False,
) -> None:
    """Find copies, outliers, leaks and drift, without training."""
    from robustgen.cli.checking import check_file
    from robustgen.cli.config import Data, validated

    data = {"path": path, "label": label, "kind": kind, "unlabelled": unlabelled, "ignore": ignore}
    source = validated(Data, data | _reading(encoding, separator, sheet, decimal, dates))
    check_file(source, test, backbone, out, overwrite)


@app.command()
def export(
    run: Run,
    out: Annotated[Path, Argument(help="The ONNX file to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a model of a table as one ONNX file."""
    from robustgen.cli.serving import Served

    Served(run).export(out, overwrite)
    say(f"Wrote {out}")


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete them all.")] = False) -> None:
    """Show or clear the cached embeddings of training text and images."""
    from robustgen.data.cache import cache_path, clear_cache

    if clear:
        return say(f"Freed {clear_cache() / 1e6:,.1f} MB.")
    size = cache_path().stat().st_size if cache_path().exists() else 0
    say(f"{size / 1e6:,.1f} MB in {cache_path()}", "ROBUSTGEN_CACHE_MB caps it, and 0 turns it off.")


@app.command("run")
def run_config(
    config: Annotated[Path, Argument(help="A YAML file, such as those in configs/.")],
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Overrides the file's own.")] = None,
    overwrite: Overwrite = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and print the settings, and train nothing.")] = False,
) -> None:
    """Run the experiment that a YAML file describes."""
    from robustgen.cli.config import read_config, run_experiment

    experiment = read_config(config, out)
    if dry_run:
        return say(experiment.to_yaml())
    run_experiment(experiment, overwrite, config)
