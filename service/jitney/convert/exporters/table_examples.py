"""--example for a model over a table: CSV, Parquet, or NumPy's arrays by name."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from .features import Column, is_gap
from .samples import Array, Refusal

_PARQUET = (".parquet", ".pq")
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(["", "na", "n/a", "#n/a", "nan", "null", "none"], np.nan)


def read_example(file: Path, cells: Path, columns: Sequence[Column], is_named: bool) -> Array:
    """Rows of objects, in the order of `columns`. A gap is None. A CSV file has been read into `cells`."""
    try:
        table = _read_cells(cells, columns) if cells.exists() else _read(file, columns)
    except (ValueError, OSError) as error:
        raise Refusal(f"cannot read --example {file}: {error}") from error
    names = [column.name for column in columns]
    if not is_named and not set(names) <= set(table.columns):
        if table.shape[1] != len(names):
            raise Refusal(f"--example {file} has {table.shape[1]} columns, and the model takes {len(names)}")
        table.columns = names
    if missing := [name for name in names if name not in table.columns]:
        raise Refusal(f"--example {file} lacks the columns {missing}; it has {list(table.columns)}")
    if table.empty:
        raise Refusal(f"--example {file} has no rows")
    rows = np.empty((len(table), len(columns)), object)
    for position, column in enumerate(columns):
        for number, value in enumerate(table[column.name].tolist()):
            try:
                rows[number, position] = _cell(value, column)
            except (ValueError, TypeError) as error:
                raise Refusal(f'--example {file}, row {number + 1}, column "{column.name}": {error}') from error
    return rows


def fp32_columns(files: Sequence[Path], names: Sequence[str]) -> dict[str, str]:
    """As a signature's types, those of `names` that a Parquet example holds in FP32."""
    types: dict[str, str] = {}
    for file in files:
        # `read_example` says what is wrong with a file.
        with contextlib.suppress(ValueError, OSError):
            held = _read(file, ()).dtypes.items() if file.suffix.lower() in _PARQUET else ()
            types |= {name: "float32" for name, dtype in held if name in names and dtype == np.float32}
    return types


def _read(file: Path, columns: Sequence[Column]) -> Any:
    if file.suffix.lower() in _PARQUET:
        return pandas.read_parquet(file).rename(columns=str)
    with np.load(file) as saved:
        arrays = dict(saved)
    if len(arrays) == 1 and (len(columns) == 1 or columns[0].name not in arrays):
        (whole,) = arrays.values()
        if whole.shape[1:] != (len(columns),) and (whole.ndim, len(columns)) != (1, 1):
            raise ValueError(f"it needs shape [-1, {len(columns)}], got {list(whole.shape)}")
        return pandas.DataFrame(whole, columns=[column.name for column in columns])
    return pandas.DataFrame({name: array.ravel() for name, array in arrays.items()})


def _read_cells(file: Path, columns: Sequence[Column]) -> Any:
    cells = json.loads(file.read_text("utf-8"))
    by_spelling = {_spelling(column.name): column for column in columns}
    by_name, table = {column.name: column for column in columns}, {}
    for name in cells["texts"]:
        column = by_name.get(name) or by_spelling.get(_spelling(name))
        is_own = column is not None and (column.name == name or column.name not in cells["texts"])
        table[column.name if column and is_own else name] = cells[
            "texts" if column and column.kind == "text" else "numbers"
        ][name]
    return pandas.DataFrame(table, dtype=object)


def _spelling(name: str) -> str:
    return name.strip().casefold().replace(" ", "_")


def _cell(value: Any, column: Column) -> Any:
    if isinstance(value, str) and column.kind != "text":
        value = _WORDS.get(value.strip().lower(), value)
    if is_gap(value) or (isinstance(value, str) and not value and not column.words):
        if not column.takes_gaps:
            raise ValueError("it is empty, and the model takes no gap there")
        return None
    if column.kind == "text":
        return str(value)
    try:
        return int(value) if column.kind == "long" else float(value)
    except ValueError:
        raise ValueError(f"{value!r} is not a number") from None
