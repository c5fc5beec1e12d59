"""source -> export -> load and compare -> publish. Nothing appears at the destination unless every step passes."""

import contextlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jitney.convert.comparison import Comparison, compare, read_cases
from jitney.convert.environments import find_uv
from jitney.convert.errors import ConvertError
from jitney.convert.exporting import export
from jitney.convert.origins import check_example, find_model
from jitney_runtime.assembly import LoadOptions
from jitney_runtime.devices.cores import usable_cores
from jitney_runtime.engine import Engine
from jitney_runtime.errors import LoadError
from jitney_runtime.loading import load
from jitney_runtime.repository import hub
from jitney_runtime.repository.catalog import find_sources
from jitney_runtime.repository.foreign import PICKLED, Foreign, Format

# What describes a model of any framework, and is copied from beside it.
_OWN_SIDE_FILES = ("model.yaml", "labels.txt", "tokenizer.json", "tokenizer_config.json", "preprocessor_config.json")


def convert_model(
    source: str, destination: Path, examples: Sequence[Path], packages: Sequence[str], say: Callable[[str], None]
) -> list[str]:
    """The lines of a summary. `say` is told of each step before it starts."""
    destination = destination.expanduser()
    try:
        _check_destination(destination)
        for example in examples:
            check_example(example)
        model = find_model(source)
        find_uv()
        say(f"{source} is {model.format.value}.")
        if model.format in PICKLED:
            say("Opening it runs any code that is pickled in it, with your rights.")
        with _workspace_beside(destination) as workspace:
            export(model, workspace, examples, packages, say)
            if model.owns_folder:
                _copy_side_files(model, workspace / "model")
            say("Loading the result, and comparing its answers with the source's.")
            with contextlib.closing(_load(workspace / "model")) as engine:
                summary = _summary(engine, compare(engine, read_cases(workspace / "cases")))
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


def _copy_side_files(model: Foreign, folder: Path) -> None:
    is_transformers = model.format is Format.TRANSFORMERS
    for name in hub.SIDE_FILES if is_transformers else _OWN_SIDE_FILES:
        # Transformers may rebuild a tokenizer as it loads it, and the exporter has saved the one that it would use.
        is_rebuilt = is_transformers and name == "tokenizer.json" and (folder / name).exists()
        if (model.folder / name).is_file() and not is_rebuilt:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(model.folder / name, folder / name)


def _load(folder: Path) -> Engine:
    try:
        return load(find_sources([folder])[0], LoadOptions("cpu", usable_cores()))
    except LoadError as error:
        reason = str(error).replace(f"{folder}{os.sep}", "")
        raise ConvertError(f"the converted model cannot be served, so nothing was written: {reason}") from error


def _summary(engine: Engine, comparison: Comparison) -> list[str]:
    report = engine.report
    return [
        *(f"in  {spec}" for spec in report.signature.inputs.values()),
        *(f"out {spec}" for spec in report.signature.outputs.values()),
        *([f"task {engine.task.name}: {'; '.join(engine.task.details)}"] if engine.task else []),
        f"batching {report.verdict}: {report.reason}",
        *report.notes,
        str(comparison),
    ]
