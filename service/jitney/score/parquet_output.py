"""The finished rows as Parquet, with a column for each of an answer's keys."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jitney.score.parquet_input import open_parquet
from jitney.score.rows import encode
from jitney.score.shapes import Shape, Word, apart_from, under
from jitney.score.table_output import Write

ROW_GROUP_BYTES = 2**23
MOST_PIECES = 1024  # of a row group, since each costs memory however few its rows
_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


@contextmanager
def parquet_writer(
    target: Path, keep: dict[str, str], parquet_input: Path | None, shapes: dict[str, Shape]
) -> Iterator[Write]:
    """Kept columns are copied from a `parquet_input`, so that they keep their types."""
    answer = shapes.get("prediction", Shape())
    is_spread = answer.kind is dict
    names = apart_from([*keep.values(), "error"], list(answer.fields) if is_spread else ["prediction"])
    originals = _Originals(parquet_input, list(keep)) if parquet_input and keep else None

    def table_of(rows: list[dict[str, Any]]) -> pa.Table:
        if originals:
            kept = originals.take(len(rows))
        else:
            kept = [_array(shapes.get(name, Shape()), under(name, rows)) for name in keep.values()]
        answers = under("prediction", rows)
        if is_spread:
            arrays = [_array(shape, under(key, answers)) for key, shape in answer.fields.items()]
        else:
            arrays = [_array(answer, answers)]
        errors = pa.array(under("error", rows), pa.string())
        return pa.Table.from_arrays([*kept, *arrays, errors], [*keep.values(), *names, "error"])

    group: list[pa.Table] = []
    nbytes = 0

    def write(rows: list[dict[str, Any]]) -> None:
        nonlocal nbytes
        group.append(table_of(rows))
        nbytes += group[-1].nbytes
        if nbytes >= ROW_GROUP_BYTES or len(group) == MOST_PIECES:
            writer.write_table(pa.concat_tables(group))
            group[:], nbytes = [], 0

    with target.open("wb") as file, pq.ParquetWriter(file, table_of([]).schema) as writer:
        yield write
        if group:
            writer.write_table(pa.concat_tables(group))


class _Originals:
    def __init__(self, path: Path, names: list[str]) -> None:
        file = open_parquet(path)
        self._names = names
        self._batches = file.iter_batches(1024, columns=names, use_threads=False)
        self._held = file.schema_arrow.empty_table().select(names)

    def take(self, count: int) -> list[Any]:
        while self._held.num_rows < count:
            more = pa.Table.from_batches([next(self._batches)]).select(self._names)
            self._held = pa.concat_tables([self._held, more])
        taken, self._held = self._held.slice(0, count), self._held.slice(count)
        return list(taken.columns)


def _array(shape: Shape, values: Sequence[Any]) -> pa.Array:
    return pa.array(values if _is_plain(shape) else [_fitted(shape, each) for each in values], _type(shape))


def _type(shape: Shape) -> pa.DataType:
    if shape.kind is dict:
        return pa.struct({key: _type(each) for key, each in shape.fields.items()})
    if shape.kind is list and shape.item:
        return pa.list_(_type(shape.item))
    return _TYPES.get(shape.kind, pa.string())


def _is_plain(shape: Shape) -> bool:
    """Whether Arrow takes its values as they are."""
    if shape.kind is dict:
        return all(map(_is_plain, shape.fields.values()))
    if shape.kind is list and shape.item:
        return _is_plain(shape.item)
    return shape.kinds.isdisjoint((int, Word)) if shape.kind is float else shape.kind is not object


def _fitted(shape: Shape, value: Any) -> Any:
    kind = shape.kind
    if value is None:
        return None
    if kind is dict:
        return {key: _fitted(shape.fields[key], each) for key, each in value.items()}
    if kind is list and shape.item:
        return [_fitted(shape.item, each) for each in value]
    if kind is object:
        return value if type(value) is str else encode(value).decode()
    return float(value) if kind is float else value
