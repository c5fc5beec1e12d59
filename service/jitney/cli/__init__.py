"""The command line, one file a command."""

import sys
from typing import Annotated

import typer

from jitney import __version__
from jitney.cli import bench, convert, doctor, inspect, predict, serve
from jitney_runtime.core.errors import JitneyError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(serve.serve)
app.command()(inspect.inspect)
app.command()(predict.predict)
app.command()(bench.bench)
app.command()(convert.convert)
app.command()(doctor.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jitney {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A fast ONNX model server that batches requests without changing their answers."""


def main() -> None:
    try:
        app(prog_name="jitney")
    except JitneyError as error:
        sys.exit(f"jitney: {error}")
