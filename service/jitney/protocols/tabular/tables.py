"""A table's cells, as Python values, into a model's inputs. Every format that has rows and columns ends here."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from jitney.protocols.json_text.json_tensors import convert_values, text_in
from jitney_runtime.core.datatypes import BOOL, BYTES, Array, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError, quote, quote_all, shorten, suggest
from jitney_runtime.core.table import Column, Table

RowName = Callable[[int], str]
# `jitney predict` knows these refusals by their words.
NO_TABLE, UNKNOWN_COLUMN = "takes no table", "unknown column"

# In a column of numbers, as pandas, R and spreadsheets write them.
_WORDS: dict[str, Any] = dict.fromkeys(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
_WORDS |= {"true": True, "false": False, "inf": math.inf, "-inf": -math.inf}
_is_integer = re.compile(r"[-+]?[0-9]{1,40}").fullmatch
_is_number = re.compile(r"[-+]?([0-9]++\.?[0-9]*+|\.[0-9]++)([eE][-+]?[0-9]++)?").fullmatch
# Python's `float` takes more than this, such as 1_000 and other scripts' digits.
_has_only_numbers = re.compile(r"[-+0-9.eE]*+").fullmatch


class GapError(InvalidRequestError):
    """A value is missing where the model needs one."""


def numbered(row: int) -> str:
    return f"row {row}"


def table_for(description: Description) -> Table:
    if description.table is None:
        inputs = shorten("; ".join(map(str, description.signature.required)), 300)
        raise InvalidRequestError(
            f"model {quote(description.name)} {NO_TABLE}, since its inputs are not columns ({inputs}); "
            "send JSON with `instances` or `inputs`"
        )
    return description.table


def own_names(table: Table, names: Sequence[str] | None, width: int) -> Sequence[str]:
    """The table's name for each of a caller's `width` columns."""
    if names is not None:
        names = list(map(table.own_name, names))
        _check_each_is_once(names)
    if names is not None and (table.named or table.known.issuperset(names)):
        check_names(table, names)
        return names
    order = table.order if width == len(table.order) else table.names
    if width != len(order):
        listed = f" ({quote_all(table.order or order)})" if table.named else ""
        raise InvalidRequestError(f"the model takes {len(table.order or order)} columns{listed}, got {width}")
    # A frame made from an array has its positions for names, and keeps them when its columns are moved.
    if names is not None and set(names) == set(map(str, range(width))):
        return [order[int(name)] for name in names]
    if names is not None and not table.known.isdisjoint(names):
        check_names(table, names)
    return order


def _check_each_is_once(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise InvalidRequestError(f"column {quote(Counter(names).most_common(1)[0][0])} is given more than once")


def check_names(table: Table, names: Sequence[str]) -> None:
    _check_each_is_once(names)
    given = set(names)
    missing = [name for name in table.names if name not in given]
    for name in names:
        if name not in table.known and (missing or not (table.takes_others and table.named)):
            raise InvalidRequestError(f"{UNKNOWN_COLUMN} {quote(name)}; {suggest(name, missing or table.names)}")
    if missing:
        raise InvalidRequestError(f"missing column {quote_all(missing)}")


def read_columns(
    table: Table,
    names: Sequence[str] | None,
    columns: Sequence[Sequence[Any]],
    *,
    as_text: bool = False,
    row_name: RowName = numbered,
) -> Tensors:
    """With no `names`, columns go by position. `as_text` is for formats such as CSV, whose every cell is a text."""
    by_name = dict(zip(own_names(table, names, len(columns)), columns, strict=True))
    first = table.names[0]
    rows = len(by_name[first])
    for name, cells in by_name.items():
        if len(cells) != rows:
            raise InvalidRequestError(f"column {quote(name)} has {len(cells)} rows, and {quote(first)} has {rows}")
    tensors = {name: np.empty(table.shape(name, rows), spec.datatype.dtype) for name, spec in table.inputs.items()}
    for column in table.columns if rows else ():
        cells = _from_text(by_name[column.name], column) if as_text else by_name[column.name]
        tensors[column.input].reshape(rows, -1)[:, column.index or 0] = read_cells(table, column, cells, row_name)
    return tensors


def read_cells(table: Table, column: Column, cells: Sequence[Any], row_name: RowName) -> Array:
    values = _read_plain(cells, column)
    if values is None:
        values = _read_any(cells, column, table.is_stated, row_name)
    if (row := column.first_unknown(values)) is not None:
        given, known = (shorten(msgspec.json.encode(each).decode(), 200) for each in (cells[row], column.categories))
        raise InvalidRequestError(
            f"{row_name(row)}, column {quote(column.name)}: the model was not fitted on {given}; it takes {known}"
        )
    return values


def read_rows(
    table: Table,
    names: Sequence[str] | None,
    rows: Sequence[Sequence[Any]],
    *,
    as_text: bool = False,
    row_name: RowName = numbered,
) -> Tensors:
    if names is None:
        try:
            names = own_names(table, None, len(rows[0])) if rows else table.names
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{row_name(0)}: {error}") from None
    for place, row in enumerate(rows):
        if len(row) != len(names):
            raise InvalidRequestError(f"{row_name(place)} has {len(row)} values, and there are {len(names)} columns")
    columns = list(zip(*rows, strict=True)) if rows else [()] * len(names)
    return read_columns(table, names, columns, as_text=as_text, row_name=row_name)


def read_records(
    table: Table,
    records: Sequence[Mapping[str, Any]],
    *,
    keys: Sequence[str] | None = None,
    as_text: bool = False,
    row_name: RowName = numbered,
) -> Tensors:
    """With `keys`, every record has just those, and they are taken as a header is.

    A key that is left out is an error, not a gap: it is more often a mistake.
    """
    for place, record in enumerate(records):
        if place and record.keys() == records[place - 1].keys():
            continue
        try:
            if keys is None:
                check_names(table, list(record))
            elif record.keys() != set(keys):
                raise InvalidRequestError("its columns are not those of the first row")
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{row_name(place)}: {error}") from None
    names = table.names if keys is None else keys
    columns = [[record[name] for record in records] for name in names]
    return read_columns(table, names, columns, as_text=as_text, row_name=row_name)


def joined(pieces: Sequence[Tensors]) -> Tensors:
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _from_text(cells: Sequence[str], column: Column) -> Sequence[Any]:
    if column.datatype is BYTES:
        return [cell or None for cell in cells]
    if column.datatype.is_float and _has_only_numbers("".join(cells)):
        try:
            numbers = list(map(float, cells))
            if math.isfinite(sum(numbers)):
                return numbers
        except ValueError:
            pass  # such as a gap
    return list(map(_number_in, cells))


def _number_in(cell: str) -> Any:
    """The text itself if it is none, for an error to show."""
    text = cell.strip()
    if _is_integer(text):
        return int(text)
    if _is_number(text):
        return number if math.isfinite(number := float(text)) else cell
    return _WORDS.get(text.lower(), cell)


def _read_plain(cells: Sequence[Any], column: Column) -> Array | None:
    """All at once, if each cell is an ordinary one of the column's own kind."""
    datatype, kinds = column.datatype, set(map(type, cells))
    if datatype is BYTES or datatype is BOOL:
        return np.array(cells, datatype.dtype) if kinds == {str if datatype is BYTES else bool} else None
    if not kinds <= ({int, bool, float} if datatype.is_float else {int, bool}):
        return None
    try:
        if datatype.is_integer:
            limits = np.iinfo(datatype.dtype)
            return np.array(cells, datatype.dtype) if limits.min <= min(cells) and max(cells) <= limits.max else None
        with np.errstate(over="ignore"):
            values = np.array(cells, np.float64).astype(datatype.dtype)
    except OverflowError:
        return None
    return values if np.isfinite(values).all() else None


def _read_any(cells: Sequence[Any], column: Column, is_stated: bool, row_name: RowName) -> Array:
    try:
        return convert_values([_value_of(cell, column, is_stated) for cell in cells], column.datatype)
    except InvalidRequestError as error:
        if len(cells) == 1:
            raise type(error)(f"{row_name(0)}, column {quote(column.name)}: {error}") from None
    # Halving finds the first cell at fault.
    half = len(cells) // 2
    first = _read_any(cells[:half], column, is_stated, row_name)
    return np.concatenate([first, _read_any(cells[half:], column, is_stated, lambda row: row_name(half + row))])


def _value_of(cell: Any, column: Column, is_stated: bool) -> Any:
    datatype, kind = column.datatype, type(cell)
    is_nan = math.isnan(cell) if kind is float else kind is str and datatype is not BYTES and cell.lower() == "nan"
    # Where the graph does not say which columns take gaps, NaN is a number like any other.
    if cell is None or (is_nan and (is_stated or not datatype.is_float)):
        if column.missing is not None:
            return bool(column.missing) if datatype is BOOL else column.missing
        advice = "takes none in this column" if is_stated else "does not say that it takes one; convert it again if so"
        raise GapError(f"the value is missing, and the model {advice}")
    if datatype is BOOL:
        return bool(cell) if kind in (int, float) and cell in (0, 1) else cell
    if datatype is BYTES:
        if kind in (int, float, bool):
            raise InvalidRequestError(f"the model takes text here, got {shorten(str(cell).lower())}; put it in quotes")
        return text_in(cell)
    return int(cell) if kind is bool else cell
