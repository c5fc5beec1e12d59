"""A Parquet file's rows, with each value as JSON would spell it."""

import base64
import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jitney.score.rows import BLOCK_BYTES, Block, Input
from jitney_runtime.core.errors import JitneyError

MAX_BLOCK_ROWS = 4096


def open_parquet(path: Path) -> pq.ParquetFile:
    """It reads a page at a time, however large a row group is."""
    return pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False)


class ParquetInput(Input):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            with open_parquet(path) as file:
                schema, about = file.schema_arrow, file.metadata
        except pa.ArrowException as error:
            raise JitneyError(f"cannot read {path} as Parquet: {error}") from error
        self.columns = [name for name in schema.names if not name.startswith("__index_level_")]  # pandas' own
        self.is_table = not any(pa.types.is_nested(field.type) for field in schema)
        self._decimals = {field.name for field in schema if pa.types.is_decimal(field.type)}
        self._count = about.num_rows
        nbytes = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        self._block_rows = min(BLOCK_BYTES * self._count // (nbytes + 1) + 1, MAX_BLOCK_ROWS)

    def blocks(self) -> Iterator[Block]:
        done = 0
        try:
            with open_parquet(self.path) as file:
                for batch in file.iter_batches(self._block_rows, columns=self.columns, use_threads=False):
                    done += batch.num_rows
                    yield Block(list(zip(*map(_values, batch.columns), strict=True)), done / self._count)
        except (pa.ArrowException, OSError) as error:
            raise JitneyError(f"cannot read {self.path} after row {done}: {error}") from error

    def values(self, rows: list[Any], column: str) -> Sequence[Any]:
        return list(map(itemgetter(self.columns.index(column)), rows))

    def kept(self, rows: list[Any], column: str) -> Sequence[Any]:
        values = self.values(rows, column)
        # Most readers of JSON would round a long one.
        return [each if each is None else f"{each:f}" for each in values] if column in self._decimals else values


def _values(array: pa.Array) -> list[Any]:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_temporal(kind):
        array = array.cast(pa.string())
    is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if is_numeric and not array.null_count and np.isfinite(numbers := array.to_numpy()).all():
        return list(numbers.tolist())
    values: list[Any] = array.to_pylist()
    return values if array.type in (pa.string(), pa.large_string()) else list(map(_plain, values))


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    return value if value is None or isinstance(value, int | str | Decimal) else str(value)
