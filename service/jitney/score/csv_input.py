"""A CSV file's rows. A model of tables gets them as CSV, or as JSON that is quicker to read and means the same."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import repeat
from json.encoder import encode_basestring
from pathlib import Path
from typing import Any

import msgspec

from jitney.bench.endpoint import Body
from jitney.protocols.tabular.csv_header import Opening
from jitney.score.csv_records import Record, Records, find_header
from jitney.score.line_inputs import has_stray_bytes, open_text, share_read
from jitney.score.rows import BLOCK_BYTES, Bad, Block, Form, Input, encode
from jitney_runtime.core.errors import JitneyError, quote, quote_all

_is_unnamed = re.compile(r"(Unnamed: [0-9]++(\.[0-9]++)?)?").fullmatch  # such as pandas' index
_is_json_number = re.compile(r"-?(0|[1-9][0-9]*+)(\.[0-9]++)?([eE][-+]?[0-9]++)?").fullmatch
_is_like_a_list = re.compile(r"\[[-+0-9.eE, \[\]]*+").fullmatch
# 1,234 could be a thousand, so it tells nothing.
_is_surely_a_fraction = re.compile(r"[-+]?(?![1-9][0-9]{0,2}[.,][0-9]{3}$)[0-9]++([.,])[0-9]++").fullmatch
ROWS_THAT_TELL = 1000
SENT_HEADER_LINE = 2  # of a request, below the line that declares the separator
PIECE_CELLS = 8192  # that stay in the processor's cache


class CsvInput(Input):
    is_table = True

    def __init__(self, path: Path, keep: Collection[str]) -> None:
        super().__init__(path)
        self._opening = opening = find_header(path, keep) or Opening(",", 0, [], 0)
        names = opening.names or []
        self._places = {name: place for place, name in enumerate(names) if name in keep or not _is_unnamed(name)}
        self.columns = list(self._places)
        if repeated := [name for name, count in Counter(names).items() if count > 1 and name in self._places]:
            raise JitneyError(f"{path}: column {quote(repeated[0])} is given more than once")
        if opening.last_line > 1:
            self.notes.append(f"The header is on line {opening.last_line}: {quote_all(self.columns)}")
        rows = next(self.blocks(), Block([], 1)).rows[:ROWS_THAT_TELL]
        first = [self._cells(row) for row in rows if type(row) is not Bad]
        self._has_decimal_commas = _has_decimal_commas(first, opening.separator)
        self._numeric = {name for name in self.columns if self._is_numeric(self.kept(first, name))}
        self.list_columns = frozenset(name for name in self.columns if _are_mostly_lists(self.kept(first, name)))
        self._tries = self._misses = 0

    def blocks(self) -> Iterator[Block]:
        """A row is its cells, or its line if that only needs splitting, which is far quicker for many at once."""
        opening = self._opening
        empty_rows, ends_blank = 0, False  # they are held back, since spreadsheets leave some at the end
        with open_text(self.path, "") as text:
            records = Records(text, opening.separator, opening.is_padded)
            header = next((each for each in records if each.line >= opening.last_line), None)
            while header and (lines := records.next_lines(BLOCK_BYTES)):
                if not empty_rows and (plain := self._plain(lines)):
                    records.line += len(lines)
                    yield Block(plain, share_read(text))
                    continue
                rows: list[Any] = []
                for record in records.starting_in(lines):
                    if any(record.cells):
                        rows += repeat([""] * opening.width, empty_rows)
                        rows.append(self._checked(record))
                        empty_rows = 0
                    elif record.cells or opening.width == 1:
                        empty_rows, ends_blank = empty_rows + 1, not record.cells
                if rows:
                    yield Block(rows, share_read(text))
        if empty_rows and not ends_blank and not self._is_from_a_spreadsheet():
            yield Block([[""] * opening.width] * empty_rows, 1)

    def _plain(self, lines: list[str]) -> list[str] | None:
        opening, whole = self._opening, "".join(lines)
        if '"' in whole or has_stray_bytes(whole) or opening.is_padded or not 1 < opening.width == opening.used_width:
            return None
        rows = list(map(str.rstrip, lines, repeat("\r\n")))
        is_even = set(map(str.count, rows, repeat(opening.separator))) == {opening.width - 1}
        return rows if is_even and opening.separator * (opening.width - 1) not in rows else None

    def _is_from_a_spreadsheet(self) -> bool:
        """pandas' files have neither mark, and their empty rows are rows of gaps."""
        with open_text(self.path, "") as text:
            return text.encoding != "utf-8" or text.readline().endswith("\r\n")

    def _checked(self, record: Record) -> list[str] | Bad:
        line, cells, fault = record
        width, used = self._opening.width, self._opening.used_width
        if not fault and not used <= len(cells) <= width:
            fault = f"has {len(cells)} cells, and the header has {width}"
        if not fault and (stray := "".join(cells[used:]).strip()):
            fault = f"has {quote(stray)} in a column with no name"
        return Bad(f"line {line} {fault}", cells) if fault else cells

    def kept(self, rows: list[Any], column: str) -> Sequence[Any]:
        place, separator = self._places[column], self._opening.separator
        if set(map(type, rows)) == {str}:
            return [row.split(separator, place + 1)[place] for row in rows]
        return [cells[place] if place < len(cells) else None for cells in map(self._cells, rows)]

    def _cells(self, row: str | list[str] | Bad) -> Sequence[str]:
        if isinstance(row, str):
            return row.split(self._opening.separator)
        return row.cells if isinstance(row, Bad) else row

    def _columns(self, rows: list[Any], names: list[str]) -> list[Sequence[str]]:
        if set(map(type, rows)) != {str}:
            by_place = list(zip(*map(self._cells, rows), strict=False))
            return [by_place[self._places[name]] if rows else () for name in names]
        separator, width = self._opening.separator, self._opening.width
        cells = separator.join(rows).split(separator)
        return [cells[self._places[name] :: width] for name in names]

    def values(self, rows: list[Any], column: str) -> Sequence[Any]:
        """For a model that takes no table, and so cannot say which columns hold numbers."""
        cells = self.kept(rows, column)
        if column in self.list_columns:
            return [msgspec.Raw(cell) if _is_list_of_numbers(cell) else cell or None for cell in cells]
        if column not in self._numeric:
            return cells
        numbers = map(self._with_points, cells)
        pairs = zip(cells, numbers, strict=True)
        return [msgspec.Raw(number) if _is_json_number(number) else cell or None for cell, number in pairs]

    def bodies(self, rows: list[Any], form: Form) -> Iterator[Body]:
        if form.kind != "table":
            yield from super().bodies(rows, form)
            return
        if rows and 2 * self._misses <= self._tries + 8:
            self._tries += 1
            yield self._as_json(form.columns, rows)
            self._misses += 1
        yield self._as_csv(form.columns, self._columns(rows, form.columns), "; header=present" if rows else "")

    def _as_csv(self, names: list[str], columns: Sequence[Sequence[str]], options: str) -> Body:
        """Its separator tells the server the whole file's decimal mark, which a few rows may not show."""
        separator = ";" if self._has_decimal_commas else ","
        text = io.StringIO()
        text.write(f"sep={separator}\n")
        writer = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerows([names, *zip(*columns, strict=True)])
        return Body(text.getvalue().encode(), content_type=f"text/csv{options}")

    def _as_json(self, names: list[str], rows: list[Any]) -> Body:
        """It guesses which columns hold numbers. The server refuses a number for a text, and a text for a number."""
        pieces, step = [], max(PIECE_CELLS // self._opening.width, 32)
        for start in range(0, len(rows), step):
            columns = map(self._json_cells, self._columns(rows[start : start + step], names))
            pieces.append("],[".join(map(",".join, zip(*columns, strict=True))).encode())
        return Body(b'{"dataframe_split":{"columns":%b,"data":[[%b]]}}' % (encode(names), b"],[".join(pieces)))

    def _json_cells(self, cells: Sequence[str]) -> Sequence[str]:
        mark = "," if self._has_decimal_commas else "."
        starts_numeric = not cells[0] or _is_json_number(self._with_points(cells[0]))
        if starts_numeric and not "".join(cells).encode().translate(None, f"0123456789+-eE{mark}".encode()):
            numbers = cells if mark == "." else " ".join(cells).replace(",", ".").split(" ")
            return numbers if all(numbers) else [number or "null" for number in numbers]
        if all(cells):
            return list(map(encode_basestring, cells))
        return [encode_basestring(cell) if cell else "null" for cell in cells]

    def _is_numeric(self, cells: Sequence[str]) -> bool:
        return any(cells) and all(_is_json_number(self._with_points(cell)) for cell in cells if cell)

    def _with_points(self, cell: str) -> str:
        """In a file of decimal commas, a cell with a point becomes no number."""
        return cell.replace(".", "?").replace(",", ".") if self._has_decimal_commas else cell


def _are_mostly_lists(cells: Sequence[str]) -> bool:
    return 2 * sum(map(_is_list_of_numbers, cells)) > sum(map(bool, cells))


def _is_list_of_numbers(cell: str) -> bool:
    """As pandas writes a column of vectors."""
    if not _is_like_a_list(cell):
        return False
    try:
        msgspec.json.decode(cell, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _has_decimal_commas(rows: list[Sequence[str]], separator: str) -> bool:
    marks = Counter(match[1] for row in rows for cell in row if (match := _is_surely_a_fraction(cell)))
    return separator == ";" if marks[","] == marks["."] else marks[","] > marks["."]
