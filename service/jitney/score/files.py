"""Which kind of file a path is, by its suffix."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from jitney.score.csv_input import CsvInput
from jitney.score.csv_output import csv_writer
from jitney.score.line_inputs import JsonLines, TextLines
from jitney.score.picture_input import PictureFolder
from jitney.score.rows import Input
from jitney.score.table_output import TableOutput
from jitney.score.unfinished import Unfinished
from jitney_runtime.core.errors import JitneyError, quote, suggest

JSON_LINES, CSV, PARQUET = (".jsonl", ".ndjson"), ".csv", ".parquet"


def open_input(path: Path, keep: Sequence[str]) -> Input:
    source = _open(path, keep)
    for name in keep:
        # An empty file has no columns to lack.
        if name not in source.columns and (source.columns or next(source.blocks(), None)):
            raise JitneyError(f"--keep: {path} has no column {quote(name)}; {suggest(name, source.columns)}")
    return source


def _open(path: Path, keep: Sequence[str]) -> Input:
    suffix = path.suffix.lower()
    if path.is_dir():
        return PictureFolder(path)
    if not path.is_file():
        why = "it is not a plain file, and must be read more than once" if path.exists() else "there is no such file"
        raise JitneyError(f"cannot read {path}: {why}")
    if suffix in JSON_LINES:
        return JsonLines(path, keep)
    if suffix in (CSV, ".tsv"):
        return CsvInput(path, keep)
    if suffix == ".txt":
        return TextLines(path)
    if suffix == PARQUET:
        _require_pyarrow()
        from jitney.score.parquet_input import ParquetInput

        return ParquetInput(path)
    raise JitneyError(f"cannot tell what {path} holds; INPUT is a .jsonl, .csv, .tsv, .parquet or .txt, or a folder")


def check_output(output: Path, input_path: Path) -> None:
    if output.resolve() == input_path.resolve():
        raise JitneyError(f"INPUT and OUTPUT are both {output}; choose another name for the output")
    if output.suffix.lower() not in (*JSON_LINES, CSV, PARQUET):
        raise JitneyError(f"cannot tell what to write in {output}; OUTPUT ends in .jsonl, .csv or .parquet")
    if not output.parent.is_dir():
        raise JitneyError(f"cannot write {output}: there is no folder {output.parent}")
    if output.suffix.lower() == PARQUET:
        _require_pyarrow()


def table_output(
    work: Unfinished, input_path: Path, keep: dict[str, str], ask_headings: Callable[[], Sequence[str]]
) -> TableOutput | None:
    """None for JSON lines, which the finished rows already are."""
    suffix = work.output.suffix.lower()
    if suffix in JSON_LINES:
        return None
    # An earlier attempt may have published it, under a name that has since been changed.
    work.table.unlink(missing_ok=True)
    if suffix == CSV:
        return TableOutput(work.rows, partial(csv_writer, work.table, list(keep.values()), ask_headings))
    from jitney.score.parquet_output import parquet_writer

    is_parquet = input_path.suffix.lower() == PARQUET and input_path.is_file()
    return TableOutput(work.rows, partial(parquet_writer, work.table, keep, input_path if is_parquet else None))


def _require_pyarrow() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise JitneyError(
            "Parquet needs pyarrow; install jitney's parquet extra with `pip install '.[parquet]'`, "
            "or build the image with `--build-arg EXTRAS=parquet`"
        )
