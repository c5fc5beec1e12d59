"""source -> export -> load and compare -> publish. Nothing appears at the destination unless every step passes."""

import contextlib
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jitney.convert import ConvertError
from jitney.convert.comparison import Comparison, compare, read_cases
from jitney.convert.environments import find_uv
from jitney.convert.examples import check_examples, prepare_examples
from jitney.convert.exporting import export
from jitney.convert.origins import find_model
from jitney.convert.side_files import add_side_files
from jitney.convert.table_comparison import compare_table
from jitney.convert.task_comparison import compare_task, should_embed_pictures
from jitney_runtime.config.options import Options
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import LoadError, quote_all
from jitney_runtime.core.table import Table
from jitney_runtime.loading.load import load
from jitney_runtime.repository.catalog import find_sources
from jitney_runtime.sources.foreign import PICKLED


def convert_model(
    source: str, destination: Path, examples: Sequence[Path], packages: Sequence[str], say: Callable[[str], None]
) -> list[str]:
    """The lines of a summary. `say` is told of each step before it starts."""
    destination = destination.expanduser()
    try:
        _check_destination(destination)
        check_examples(examples)
        model = find_model(source)
        find_uv()
        say(f"{source} is {model.format.value}.")
        if model.format in PICKLED:
            say("Opening it runs any code that is pickled in it, with your rights.")
        with _workspace_beside(destination) as workspace:
            prepare_examples(model, examples, workspace)
            export(model, workspace, examples, packages, say)
            add_side_files(model, workspace / "model", say)
            say("Loading the result, and comparing its answers with the source's.")
            with contextlib.closing(_load_with_task(workspace)) as engine:
                summary = _summary(engine, _compare(engine, workspace))
                summary += compare_task(engine, workspace / "answers.json")
            _check_destination(destination)
            destination.parent.mkdir(parents=True, exist_ok=True)
            # Atomic, and it fails on a file or a folder with anything in it, should one have just appeared.
            (workspace / "model").rename(destination)
    except OSError as error:
        raise ConvertError(f"cannot convert {source} to {destination}: {error}") from error
    files = ", ".join(sorted(entry.name for entry in destination.iterdir()))
    serve = shlex.join(["jitney", "serve", str(destination.absolute())])
    return [f"Wrote {destination}: {files}", *(f"  {line}" for line in summary), f"Serve it with: {serve}"]


def _check_destination(destination: Path) -> None:
    if os.path.lexists(destination):
        raise ConvertError(f"{destination} already exists; remove it, or name a new folder")
    if destination.suffix.lower() == ".onnx":
        raise ConvertError(f"{destination}: DEST is a folder, which will hold model.onnx; leave out .onnx")


@contextlib.contextmanager
def _workspace_beside(destination: Path) -> Iterator[Path]:
    """On the same file system, so that a rename can publish it, and hidden, so that no server loads it early."""
    parent = next(folder for folder in destination.absolute().parents if folder.exists())
    if not parent.is_dir():
        raise ConvertError(f"cannot make {destination}: {parent} is not a folder")
    with tempfile.TemporaryDirectory(prefix=".jitney-convert-", dir=parent) as name:
        yield Path(name)


def _load_with_task(workspace: Path) -> Engine:
    folder = workspace / "model"
    engine = _load(folder)
    if not should_embed_pictures(engine, workspace / "answers.json"):
        return engine
    engine.close()
    (folder / "model.yaml").write_text("task: embed-image\n")
    return _load(folder)


def _load(folder: Path) -> Engine:
    try:
        return load(find_sources([folder])[0], Options(device="cpu"))
    except LoadError as error:
        reason = str(error).replace(f"{folder}{os.sep}", "")
        raise ConvertError(f"the converted model cannot be served, so nothing was written: {reason}") from error


def _compare(engine: Engine, workspace: Path) -> Comparison:
    if (table := workspace / "table.json").exists():
        return compare_table(engine, table)
    return compare(engine, read_cases(workspace / "cases"))


def _summary(engine: Engine, comparison: Comparison) -> list[str]:
    description = engine.description
    return [
        *(f"in  {spec}" for spec in description.signature.inputs.values()),
        *(f"out {spec}" for spec in description.signature.outputs.values()),
        *_describe_table(description.table),
        *([f"task {description.task.name}: {'; '.join(description.task.details)}"] if description.task else []),
        f"batching {description.verdict}: {description.reason}",
        *(
            f"unknown in {file}, so not applied: {', '.join(names)}"
            for file, names in description.unknown_fields.items()
        ),
        *description.notes,
        str(comparison),
    ]


def _describe_table(table: Table | None) -> list[str]:
    if table is None or not table.is_stated:
        return []
    with_gaps = [column.name for column in table.columns if column.missing is not None]
    lists = {"columns": table.names if table.named else [], "may be null": with_gaps, "ignored": table.ignored}
    return [f"{title} {quote_all(names)}" for title, names in lists.items() if names]
