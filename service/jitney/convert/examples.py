"""Checks each --example before a framework is installed, and reads a CSV file as the server would."""

import json
from collections.abc import Sequence
from pathlib import Path

from jitney.convert import ConvertError
from jitney.convert.exporting import EXPORTERS
from jitney.convert.origins import check_example
from jitney.protocols.tabular.csv_tables import read_cells
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.sources.foreign import Foreign

_CSV = (".csv", ".tsv", ".txt")
_PARQUET = (".parquet", ".pq")


def check_examples(examples: Sequence[Path]) -> None:
    for path in examples:
        if path.suffix.lower() not in _CSV + _PARQUET:
            check_example(path)
        elif not path.is_file():
            raise ConvertError(f"cannot read --example {path}: it is not a file")


def prepare_examples(model: Foreign, examples: Sequence[Path], workspace: Path) -> None:
    """Leaves each CSV file's cells where `exporters/table_examples.py` looks for them."""
    for number, path in enumerate(examples):
        if path.suffix.lower() in _CSV + _PARQUET and EXPORTERS[model.format][0] != "scikit-learn":
            raise ConvertError(f"--example {path} is a table, and this model takes tensors; save them with numpy.savez")
        if path.suffix.lower() in _CSV:
            try:
                # As written, and with decimal commas as points. Only the model knows which columns are text.
                numbers = read_cells(path.read_bytes())
                texts = read_cells(path.read_bytes(), texts=numbers)
            except InvalidRequestError as error:
                raise ConvertError(f"cannot read --example {path}: {error}") from error
            (workspace / f"example-{number}.json").write_text(json.dumps({"texts": texts, "numbers": numbers}), "utf-8")
