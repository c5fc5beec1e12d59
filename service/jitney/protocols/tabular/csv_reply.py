"""A JSON reply's rows as CSV, so that both hold the same digits, for every model and task."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from jitney.protocols.json_text.json_body import opens_with
from jitney.protocols.json_text.json_outline import count_marks, outline_of
from jitney_runtime.core.errors import InvalidRequestError

MAX_COLUMNS = 2**14  # as in Excel
MAX_ROWS = 2**20

# A spreadsheet that expects another separator also starts a cell after a semicolon, a tab or a line's end.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"\xa0]*+[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r\n])")
_is_number = re.compile(r"-(?:[0-9]++(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?|Infinity)").fullmatch

Path = tuple[str, ...]  # the keys and positions that lead to a cell


class _Number(str):
    """As the JSON spells it."""

    __slots__ = ()


_read_row = json.JSONDecoder(parse_float=_Number, parse_int=_Number).decode


def write_csv(document: bytes, name: str, labels: Mapping[str, Sequence[str]], has_header: bool) -> bytes:
    """`document` has one key, with a list of rows or with lists by name. `name` is for a row that has no names."""
    written = io.BytesIO()
    text = io.TextIOWrapper(written, "utf-8", newline="")
    writer = csv.writer(text)
    first = None
    for row in _rows(document):
        runs = list(_runs(row if isinstance(row, dict) else {name: row}, ()))
        shape = [(path, len(cells)) for path, cells in runs]
        if first is None:
            first = shape
            if has_header:
                writer.writerow([as_text(_heading(path, labels)) for path in _paths(shape)])
        elif shape != first and _paths(shape) != _paths(first):
            raise _no_table("its rows differ in shape")
        writer.writerow([cell for _, cells in runs for cell in cells])
    if first is None and has_header:
        writer.writerow([as_text(name)])
    text.flush()
    return written.getvalue()


def _rows(document: bytes) -> Iterator[Any]:
    (answer,) = msgspec.json.decode(document, type=dict[str, msgspec.Raw]).values()
    is_by_name = opens_with(answer, b"{")
    parts = msgspec.json.decode(answer, type=dict[str, msgspec.Raw]) if is_by_name else {"": answer}
    columns = [_items(part) for part in parts.values()]
    if len(set(map(len, columns))) > 1:
        raise _no_table("its outputs differ in length")
    for texts in zip(*columns, strict=True):
        if sum(map(len, texts)) > 2 * MAX_COLUMNS:
            commas = sum(outline_of(bytes(text)).count(b",") for text in texts)
            if commas >= MAX_COLUMNS:
                raise _no_table(f"a row has more than {MAX_COLUMNS} values")
        values = [_read_row(bytes(text).decode()) for text in texts]
        yield dict(zip(parts, values, strict=True)) if is_by_name else values[0]


def _items(text: msgspec.Raw) -> list[msgspec.Raw]:
    if not opens_with(text, b"["):
        return [text]
    if len(text) > 2 * MAX_ROWS and count_marks(outline_of(bytes(text)), b",", 1) >= MAX_ROWS:
        raise _no_table(f"it has more than {MAX_ROWS} rows")
    return msgspec.json.decode(text, type=list[msgspec.Raw])


def _runs(value: Any, path: Path) -> Iterator[tuple[Path, list[str]]]:
    """A row's cells. A list of numbers stays together, since most cells are in one."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _runs(each, (*path, key))
    elif isinstance(value, list) and set(map(type, value)) <= {_Number}:
        yield path, value
    elif isinstance(value, list):
        for place, each in enumerate(value):
            yield from _runs(each, (*path, str(place)) if len(value) > 1 else path)
    elif isinstance(value, str):
        yield path, [value if isinstance(value, _Number) else as_text(value)]
    else:
        yield path, ["" if value is None else str(value).lower()]


def _paths(shape: list[tuple[Path, int]]) -> list[Path]:
    return [(*path, str(place)) if count > 1 else path for path, count in shape for place in range(count)]


def _heading(path: Path, labels: Mapping[str, Sequence[str]]) -> str:
    known = labels.get(path[0], ())
    if len(path) == 2 and path[1].isdecimal() and int(path[1]) < len(known):
        return f"{path[0]}_{known[int(path[1])] or path[1]}"
    return "_".join(path)


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running it."""
    return cell if _is_number(cell) else _FORMULA.sub("'", cell)


def _no_table(why: str) -> InvalidRequestError:
    return InvalidRequestError(f"the answer cannot be written as CSV, since {why}; send `Accept: application/json`")
