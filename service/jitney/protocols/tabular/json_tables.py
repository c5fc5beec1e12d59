"""A table as JSON spells it: rows, columns by name, or pandas' `split`. It reads any case, and words each error."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from jitney.protocols.json_text.json_body import MAX_ENTRIES, opens_with, read_items, read_part
from jitney.protocols.json_text.json_outline import PIECE_BYTES, count_marks, outline_of
from jitney.protocols.tabular import tables
from jitney.protocols.tabular.table_reader import Form
from jitney.protocols.tabular.tables import RowName
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError, quote, shorten
from jitney_runtime.core.table import Column, Table


class _Split(msgspec.Struct, forbid_unknown_fields=True):
    data: msgspec.Raw
    columns: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    index: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


def form_of(key: str, text: Any) -> Form:
    if key == "dataframe_split":
        return Form.SPLIT
    return Form.COLUMNS if key == "inputs" and opens_with(text, b"{") else Form.ROWS


def read_table(text: msgspec.Raw, form: Form, name: str, table: Table, max_rows: int) -> Tensors:
    """`name` is the key that `text` is under."""
    if form is Form.COLUMNS:
        return _read_columns(text, table, max_rows)
    if form is Form.SPLIT:
        split = read_part(text, _Split, f'{{"columns": [...], "data": [[...]]}} for {name}')
        names = None
        if len(split.columns) and not opens_with(split.columns, b"null"):
            listed = read_items(split.columns, "columns", MAX_ENTRIES)
            names = [str(read_part(each, str | int, "a column's name")) for each in listed]
        return _read_lists(read_items(split.data, "data", max_rows), table, names)
    items = read_items(text, name, max_rows)
    if items and opens_with(items[0], b"{") and not _is_base64(items[0], table):
        return _read_records(items, table, takes_any_names=name == "dataframe_records")
    return _read_lists(items, table, None)


def _is_base64(item: msgspec.Raw, table: Table) -> bool:
    return "b64" not in table.known and bytes(memoryview(item)[1:64]).lstrip().startswith(b'"b64"')


def _read_lists(items: list[msgspec.Raw], table: Table, names: Sequence[str] | None) -> Tensors:
    pieces = []
    for values, row_name in _pieces(items, table):
        rows = [_as_list(value, table, partial(row_name, row)) for row, value in enumerate(values)]
        pieces.append(tables.read_rows(table, names, rows, row_name=row_name))
        names = names or tables.own_names(table, None, len(rows[0]))  # or a later piece could have another width
    return tables.joined(pieces) if pieces else tables.read_rows(table, names, [])


def _as_list(value: Any, table: Table, row_name: Callable[[], str]) -> Any:
    if type(value) is list:
        return value
    if type(value) is dict and value.keys() != {"b64"}:
        return _as_list_in_record(value, table, row_name)
    if len(table.names) > 1:
        raise InvalidRequestError(
            f"{row_name()} is one value, and the model takes {len(table.names)} columns; give a record or a list"
        )
    return [value]


def _as_list_in_record(value: dict[str, Any], table: Table, row_name: Callable[[], str]) -> Any:
    """A row of the only input may be keyed by that input's name."""
    if len(value) != 1 or value.keys() != table.inputs.keys():
        raise InvalidRequestError(f"{row_name()} is a record, where a list of its values was expected")
    (inner,) = value.values()
    return inner if type(inner) is list else [inner]


def _read_records(items: list[msgspec.Raw], table: Table, takes_any_names: bool) -> Tensors:
    pieces: list[Tensors] = []
    first: dict[str, Any] = {}
    for values, row_name in _pieces(items, table):
        records = [_as_record(value, table, partial(row_name, row)) for row, value in enumerate(values)]
        if not pieces:
            first = records[0]
        # Outside a data frame, the order of a record's keys means nothing.
        by_position = takes_any_names and not table.named and table.known.isdisjoint(first)
        pieces.append(tables.read_records(table, records, row_name=row_name, keys=list(first) if by_position else None))
    return tables.joined(pieces)


def _as_record(value: Any, table: Table, row_name: Callable[[], str]) -> dict[str, Any]:
    """By column, though it be keyed by input, or have a cell in a list of its own."""
    if type(value) is list and len(table.inputs) == 1:
        value = dict.fromkeys(table.inputs, value)
    if type(value) is not dict:
        raise InvalidRequestError(f"{row_name()} is not a record, as the first row is")
    if table.known.issuperset(value) and list not in map(type, value.values()):
        return value
    record: dict[str, Any] = {}
    for given_key, given in value.items():
        key, cells = table.own_name(given_key), given if type(given) is list else [given]
        columns = table.by_input.get(key, ())
        if (key in table.known and (len(cells) == 1 or len(cells) != len(columns))) or not columns:
            found = {key: cells[0] if len(cells) == 1 else given}
        elif len(cells) == len(columns):
            found = {column.name: cell for column, cell in zip(columns, cells, strict=True)}
        else:
            raise InvalidRequestError(f"{row_name()}: input {quote(key)} has {len(columns)} columns, got {len(cells)}")
        if twice := found.keys() & record.keys():
            raise InvalidRequestError(f"{row_name()}: column {quote(min(twice))} is given more than once")
        record |= found
    return record


def _read_columns(text: msgspec.Raw, table: Table, max_rows: int) -> Tensors:
    """Each key is a column's name or an input's. One value, in no list, is a column of one row."""
    as_sent: dict[str, msgspec.Raw] = read_part(text, dict[str, msgspec.Raw], "columns")
    given = {table.own_name(key): value for key, value in as_sent.items()}
    by_key = {key: table.by_name.get(key, ()) if key in table.known else table.by_input.get(key, ()) for key in given}
    names = [name for key in map(table.own_name, as_sent) for name in {each.name for each in by_key[key]} or [key]]
    tables.check_names(table, names)
    arrays: dict[tuple[str, int], Array] = {}
    lengths: dict[str, int] = {}
    for key, columns in by_key.items():
        items = read_items(given[key], quote(key), max_rows) if opens_with(given[key], b"[") else [given[key]]
        first, rows = next(iter(lengths.items()), (key, len(items)))
        if len(items) != rows:
            raise InvalidRequestError(f"column {quote(key)} has {len(items)} rows, and {quote(first)} has {rows}")
        lengths[key] = rows
        if columns and rows:
            found = _read_under_key(items, key, columns, table)
            arrays |= {(each.input, each.index or 0): values for each, values in zip(columns, found, strict=True)}
    if not arrays:
        return tables.read_rows(table, None, [])
    return {
        name: np.stack([arrays[name, index] for index in range(len(columns))], 1).reshape(table.shape(name, -1))
        for name, columns in table.by_input.items()
    }


def _read_under_key(items: list[msgspec.Raw], key: str, columns: Sequence[Column], table: Table) -> list[Array]:
    pieces: list[list[Array]] = [[] for _ in columns]
    for values, row_name in _pieces(items, table):
        if key in table.known and set(map(type, values)).isdisjoint((list, dict)):
            by_name: dict[str, Sequence[Any]] = {key: values}
        elif key not in table.known and all(type(row) is list and len(row) == len(columns) for row in values):
            by_name = {each.name: cells for each, cells in zip(columns, zip(*values, strict=True), strict=True)}
        else:
            records = [_as_record({key: value}, table, partial(row_name, row)) for row, value in enumerate(values)]
            by_name = {each.name: [record.get(each.name, [record]) for record in records] for each in columns}
        for column, own in zip(columns, pieces, strict=True):
            own.append(tables.read_cells(table, column, by_name[column.name], row_name))
    return list(map(np.concatenate, pieces))


def _pieces(items: list[msgspec.Raw], table: Table) -> Iterator[tuple[list[Any], RowName]]:
    """The items as Python values, a few at a time: they take far more memory than their text, and hold the GIL."""
    start = nbytes = 0
    for stop, item in enumerate(items, start=1):
        if len(item) > PIECE_BYTES:
            values = count_marks(outline_of(bytes(item)), b",[{", len(item))
            if values > MAX_ENTRIES + 2 * len(table.known):
                raise InvalidRequestError(f"row {stop - 1} has {values} values, for {len(table.names)} columns")
        nbytes += len(item)
        if nbytes >= PIECE_BYTES or stop == len(items):
            yield _parse(b"[%s]" % b",".join(items[start:stop])), partial(_row_name, start)
            start, nbytes = stop, 0


def _row_name(first: int, row: int) -> str:
    return tables.numbered(first + row)


def _parse(text: bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            # Only Python's own reader takes the bare NaN that its writer makes.
            return json.loads(text.decode(), parse_float=_finite_or_raw)
    except ValueError as error:
        raise InvalidRequestError(f"the rows are not JSON in UTF-8: {shorten(str(error), 200)}") from error


def _finite_or_raw(number: str) -> float | msgspec.Raw:
    """No column takes the latter, so the error will say where it is."""
    return value if math.isfinite(value := float(number)) else msgspec.Raw(number.encode())
