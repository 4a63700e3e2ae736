"""Experiment files: the sections that every task shares, and the table of tasks.

A task is a module with a ``Config``, which extends `Experiment`, and ``run(config, folder)``, which writes its
results into `folder`. It imports torch inside ``run``, so that a config is checked at once.
"""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    StrictBool,
    ValidationError,
    model_validator,
)

from robustgen.cli.folder import CONFIG, MODEL, RunFolder
from robustgen.cli.output import say
from robustgen.core.words import nearest

TASKS = ("classify", "gan", "edgan", "adda")  # The modules of robustgen.cli.experiments.
MAX_BYTES = 1_000_000

# Absolute, so that the config saved with a run can be run again from any folder.
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def _pairs(given: object) -> object:
    """Options such as ``age=2,income=500`` as a mapping."""
    if not isinstance(given, list):
        return given
    pairs = [part.rpartition("=") for each in given for part in re.split(r"(?<=[\d.]),(?=.*=)", str(each))]
    if odd := [amount for name, _, amount in pairs if not name]:
        raise ValueError(f"write a column and an amount, such as age=2, not {odd[0]!r}.")
    return {name.strip(): amount for name, _, amount in pairs} or None


Tolerances = Annotated[dict[str, NonNegativeFloat] | None, BeforeValidator(_pairs)]


class Section(BaseModel, extra="forbid", coerce_numbers_to_str=True, validate_default=True):
    """A group of settings. An unknown key is refused with the nearest known one, and an empty key is the default."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {nearest(key, cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


class Reading(Section):
    """Overrides for what is otherwise detected in a file."""

    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    exact_labels: bool = False
    unlabelled: Annotated[tuple[str, ...], OneOrMore] = ()  # Cells that stand for no label.


class Data(Reading):
    """A data set by `name`, or the `path` of a table, a folder of images or an .npz file."""

    name: str | None = None
    path: Location | None = None
    # A table's column, or one for each tag, or an array's key in the .npz file or in `label_file`.
    label: Annotated[tuple[str, ...], OneOrMore] = ()
    kind: Literal["classes", "numbers", "tags"] | None = None
    ignore: Annotated[tuple[str, ...], OneOrMore] = ()
    group: str | None = None
    weight: str | None = None
    subgroups: str | None = None
    annotator: str | None = None
    votes: StrictBool | Annotated[tuple[str, ...], OneOrMore] = ()  # Columns, or true for a data set's own votes.
    corrections: Annotated[tuple[Location, ...], OneOrMore] = ()
    root: Location = Path("datasets")
    download: bool = False
    label_file: Location | None = None
    test_size: float = Field(default=0.25, gt=0, lt=1)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise ValueError("give either name (a data set) or path (a file or folder).")
        return self


class Training(Section):
    """The arguments that every estimator passes to the engine. A task's ``model`` section extends this."""

    steps: Annotated[int, Field(gt=0)] | Literal["auto"] = "auto"
    max_time: float | None = Field(default=None, gt=0)
    device: str = "auto"
    checkpoint: Location | None = None


class Experiment(Section):
    """The keys that every config has."""

    writes: ClassVar[tuple[str, ...]] = ()  # The task's own files, beside the model, its metrics and its config.

    task: str
    seed: int = Field(default=0, ge=0, lt=2**32)
    out: Location = Path("run")

    def folder(self, overwrite: bool, source: Path | None) -> RunFolder:
        """The folder of this run, which was read from the file `source`."""
        sections = [section for _, section in self]
        inputs = [path for each in sections if isinstance(each, Data) for path in (each.path, each.label_file) if path]
        checkpoint = next((each.checkpoint for each in sections if isinstance(each, Training)), None)
        names = (MODEL, CONFIG, "metrics.jsonl", *self.writes)
        return RunFolder(self.out, overwrite, names, inputs, source, checkpoint)

    def to_yaml(self) -> str:
        """Every setting that has a value, defaults included."""
        return yaml.safe_dump(self.model_dump(mode="json", exclude_none=True), sort_keys=False, allow_unicode=True)


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def validated[S: Section](section: type[S], settings: Mapping[str, object], source: str = "") -> S:
    """Build a section, or raise one line on the first setting that is wrong."""
    try:
        return section.model_validate(settings)
    except ValidationError as failure:
        error = failure.errors()[0]
        # After the keys, pydantic names the member of a union that it tried.
        keys = [key for key in error["loc"] if isinstance(key, str) and key.isidentifier() and key != "bool"]
        problem = error["msg"].removeprefix("Value error, ")
        if error["type"] not in ("missing", "value_error"):
            problem += f", not {str(error['input'])[:60]!r}."
        if error["type"] == "string_type" and isinstance(error["input"], bool):
            problem = "YAML reads a bare yes, no, on, off, true or false as a truth value. Put it in quotation marks."
        raise ValueError(": ".join(filter(None, [source, ".".join(keys), problem]))) from None


def read_config(path: Path, out: Path | None = None) -> Experiment:
    """Read and check an experiment file. Results go to `out`, or the file's own ``out``, or ``runs/NAME``."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path.name} is past the limit of {MAX_BYTES:,} bytes for a config.")
    try:
        settings = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise ValueError(f"{path.name}, line {line}: {problem}.") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{path.name} is not UTF-8 text: {error}") from None
    if not isinstance(settings, dict) or "task" not in settings:
        raise ValueError(f"{path.name} needs a line such as 'task: classify'. The tasks are {', '.join(TASKS)}.")
    if (task := str(settings["task"])) not in TASKS:
        raise ValueError(f"{path.name}: unknown task {task!r}. {nearest(task, TASKS)}")
    settings["out"] = out or settings.get("out") or Path("runs", path.stem)
    return validated(import_module(f"robustgen.cli.experiments.{task}").Config, settings, path.name)


def run_experiment(config: Experiment, overwrite: bool = False, source: Path | None = None) -> None:
    """Run a task into its folder, beside the settings that reproduce it."""
    with config.folder(overwrite, source).staged() as folder:
        import_module(f"robustgen.cli.experiments.{config.task}").run(config, folder)
        (folder / CONFIG).write_text(config.to_yaml(), "utf-8")
        written = sorted(entry.name for entry in folder.iterdir())
    say(f"Wrote {', '.join(written)} in {config.out}")
