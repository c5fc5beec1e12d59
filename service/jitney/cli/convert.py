import signal
import sys
from pathlib import Path
from typing import Annotated

import typer


def convert(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A scikit-learn, XGBoost, LightGBM, MLflow, Paddle, Keras, torch.export or Transformers model: "
            "a file, a folder or hf://ORG/NAME.",
        ),
    ],
    destination: Annotated[Path, typer.Argument(metavar="DEST", help="The model folder to make. It must not exist.")],
    examples: Annotated[
        list[Path] | None,
        typer.Option(
            "--example",
            metavar="FILE",
            help="Compare on these inputs: arrays by name in a .npz file, or a CSV or Parquet table. May be repeated.",
        ),
    ] = None,
    packages: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="REQUIREMENT",
            help="Add a package to the converter's environment, or change a version there. May be repeated.",
        ),
    ] = None,
) -> None:
    """Convert another framework's model to a model folder, and check that its answers are the same."""
    from jitney.convert.conversion import convert_model

    # Ends it as Ctrl-C does, so that the converter is stopped and its files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    summary = convert_model(source, destination, examples or [], packages or [], say=_say)
    print("\n".join(summary))


def _say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
