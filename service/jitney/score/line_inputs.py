"""Files with a row on each line: JSON lines, and text."""

import io
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from jitney.bench.endpoint import Body
from jitney.protocols.json_text.json_body import BARE_WORDS, read_part
from jitney.score.rows import BLOCK_BYTES, Bad, Block, Form, Input, encode, instances
from jitney_runtime.core.errors import InvalidRequestError, JitneyError, quote

BLOCKS_THAT_TELL = 16  # which keys the records have
NOT_TEXT = "is not UTF-8 text; save the file as UTF-8"
# What `open_text` leaves of a byte that is not UTF-8.
_find_stray_byte = re.compile("[\udc80-\udcff]").search
_read_value = msgspec.json.Decoder(msgspec.Raw).decode
_read_record = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)


@contextmanager
def open_text(path: Path, newline: str | None) -> Iterator[io.TextIOWrapper]:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        try:
            yield io.TextIOWrapper(file, encoding, "surrogateescape", newline)
        except UnicodeDecodeError as error:
            raise JitneyError(f"{path} is not {encoding} text, as its start suggests; save it as UTF-8") from error


def share_read(text: io.TextIOWrapper) -> float:
    return os.lseek(text.fileno(), 0, os.SEEK_CUR) / max(os.fstat(text.fileno()).st_size, 1)


def has_stray_bytes(text: str) -> bool:
    return not text.isascii() and bool(_find_stray_byte(text))


def _line_blocks(path: Path) -> Iterator[tuple[int, list[str], float]]:
    """The first line's number, the lines, and the share of the file that has been read."""
    with open_text(path, "") as text:
        start = text.read(BLOCK_BYTES)
    # Old Macs end lines with CR. Among other ends, one is part of its line.
    first, line_end = 1, "\r" if "\r" in start[:-1] and "\n" not in start else "\n"
    with open_text(path, line_end) as text:
        while lines := text.readlines(BLOCK_BYTES):
            yield first, lines, share_read(text)
            first += len(lines)


class TextLines(Input):
    """A blank line is a row too, so that line N of the output is about line N of the input."""

    has_plain_rows = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.columns = ["text"]

    def blocks(self) -> Iterator[Block]:
        for first, lines, share in _line_blocks(self.path):
            rows = [
                Bad(f"line {number} {NOT_TEXT}") if has_stray_bytes(line) else line.rstrip("\r\n")
                for number, line in enumerate(lines, first)
            ]
            yield Block(rows, share)

    def values(self, rows: list[Any], column: str) -> Sequence[Any]:
        return [None if type(row) is Bad else row for row in rows]


class JsonLines(Input):
    """A row stays the text that it was, so its numbers reach the model digit for digit."""

    def __init__(self, path: Path, keep: Collection[str]) -> None:
        super().__init__(path)
        seen: dict[str, None] = {}
        for rows, _ in islice(self.blocks(), BLOCKS_THAT_TELL):
            seen |= dict.fromkeys(name for row in rows for name in self.columns_of(row))
            if seen.keys() >= set(keep):
                break
        self.columns = list(seen)

    def blocks(self) -> Iterator[Block]:
        for first, lines, share in _line_blocks(self.path):
            try:
                rows: list[Any] = list(map(_read_value, lines))
            except _UNREADABLE:
                rows = [_row(line, number) for number, line in enumerate(lines, first) if line.strip()]
            if rows:
                yield Block(rows, share)

    def columns_of(self, row: Any) -> list[str]:
        return list(_record(row) or ())

    def values(self, rows: list[Any], column: str) -> Sequence[Any]:
        try:
            return [row if (record := _record(row)) is None else record[column] for row in rows]
        except KeyError:
            raise InvalidRequestError(f"missing column {quote(column)}") from None

    def kept(self, rows: list[Any], column: str) -> Sequence[Any]:
        try:
            return [each.field0 for each in _decoder_of((column,), False).decode(encode(rows))]
        except _UNREADABLE:
            return [_strict((_record(row) or {}).get(column)) for row in rows]

    def bodies(self, rows: list[Any], form: Form) -> Iterator[Body]:
        """The columns of a "whole" form are those to leave out, since rows need not have the same keys."""
        if form.kind != "whole":
            return super().bodies(rows, form)
        return iter([instances(self._without(rows, form.columns) if form.columns else rows)])

    def _without(self, rows: list[Any], names: list[str]) -> list[Any]:
        """Records that have the first one's keys, in any order, are quicker to read as structures."""
        keys = tuple(self.columns_of(rows[0]))
        try:
            records: list[Any] = _decoder_of(keys, True).decode(encode(rows))
        except _UNREADABLE:
            return [_without(row, names) for row in rows]
        for field in (f"field{keys.index(name)}" for name in names if name in keys):
            for record in records:
                setattr(record, field, msgspec.UNSET)
        return records


def _row(line: str, number: int) -> msgspec.Raw | Bad:
    if has_stray_bytes(line):
        return Bad(f"line {number} {NOT_TEXT}")
    text = line.strip().removeprefix("\ufeff")  # files that were joined keep their marks
    try:
        json.loads(text)  # it takes the bare NaN that Python writes, as the server does
    except _UNREADABLE as error:
        cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        return Bad(f"line {number} is not one JSON value: {cause}")
    return msgspec.Raw(text.encode())


def _record(row: Any) -> dict[str, msgspec.Raw] | None:
    if type(row) is Bad:
        return None
    try:
        return _read_record(row)
    except msgspec.ValidationError:
        return None
    except _UNREADABLE:
        pass
    try:
        record: dict[str, msgspec.Raw] = read_part(row, dict[str, msgspec.Raw], "a record")
    except (InvalidRequestError, RecursionError):
        return None
    return record


def _without(row: msgspec.Raw, names: list[str]) -> Any:
    if (record := _record(row)) is None:
        return row
    for name in names:
        record.pop(name, None)
    return record


def _strict(value: msgspec.Raw | None) -> msgspec.Raw | None:
    """A bare NaN is not JSON, so it is written as the server writes it."""
    if value is None or not any(word in bytes(value) for word in BARE_WORDS):
        return value
    return msgspec.Raw(json.dumps(json.loads(bytes(value), parse_constant=str)).encode())


@lru_cache(maxsize=256)
def _decoder_of(keys: tuple[str, ...], has_no_others: bool) -> msgspec.json.Decoder[Any]:
    names = {f"field{place}": key for place, key in enumerate(keys)}
    fields = [(name, msgspec.Raw) for name in names]
    kind = msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=has_no_others, gc=False)
    return msgspec.json.Decoder(list[kind])  # type: ignore[valid-type]
