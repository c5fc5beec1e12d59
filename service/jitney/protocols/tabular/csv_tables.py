"""A CSV file's rows as a model's inputs, a piece at a time."""

import codecs
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from jitney.protocols.json_text.json_body import check_strings
from jitney.protocols.tabular import tables
from jitney.protocols.tabular.csv_header import HEADER_ON_LINE, Header, HeaderFinder, Opening, Wanted, is_value
from jitney.protocols.tabular.csv_numbers import Numbers
from jitney.protocols.tabular.csv_text import CsvText, Record
from jitney.settings import Settings
from jitney_runtime.core.datatypes import BYTES, Tensors
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, quote
from jitney_runtime.core.room import require_room
from jitney_runtime.core.table import Table

# A cell takes far more memory as a Python object than in a file or an array.
PIECE_CELLS = 2**17
CELL_BYTES = 80
MAX_EMPTY_ROWS = 2**16


class Sheet(NamedTuple):
    tensors: Tensors
    has_header: bool


class _Piece(NamedTuple):
    first_row: int
    lines: list[int]
    columns: list[Sequence[str]]  # those that have names, or all if none has

    def row_name(self, row: int) -> str:
        return f"row {self.first_row + row} (line {self.lines[row]})"

    def cell_name(self, column: str, row: int) -> str:
        return f"{self.row_name(row)}, column {quote(column)}"


class CsvReader:
    """For one model. It may be called on several threads at once."""

    def __init__(self, table: Table, settings: Settings) -> None:
        self._table, self._settings = table, settings
        texts = [column.name for column in table.columns if column.datatype is BYTES]
        self._text_columns = len(texts)
        self._numeric = set(table.names).difference(texts)
        wanted = Wanted(table.order or table.names, {*texts, *table.ignored}, set(table.ignored), table.named)
        self._finder = HeaderFinder(wanted)
        self._takes_empty_rows = all(column.missing is not None for column in table.columns)
        self._row_bytes = sum(column.datatype.dtype.itemsize for column in table.columns)

    def read(self, data: bytes, charset: str | None = None, header: Header = Header.EXPECTED) -> Sheet:
        table, limit = self._table, self._settings.max_instances
        text = CsvText(data, charset)
        opening = self._finder.find(text, header)
        given = None if opening.names is None else [name for name in opening.names if name]
        try:
            names = tables.own_names(table, given, opening.width if given is None else len(given))
        except InvalidRequestError as error:
            is_one_line = b"\n" not in data and b"\r" not in data and opening.width > len(table.known)
            advice = " (the body is one line; curl keeps line ends with --data-binary)" if is_one_line else ""
            where = "the CSV has no header" if given is None else f"{HEADER_ON_LINE} {opening.last_line}"
            raise InvalidRequestError(f"{where}: {error}{advice}") from None
        require_room(self._bytes_to_read(len(data), opening.used_width))
        numbers, read = Numbers(opening.separator), []
        # Excel leaves empty rows at the end. From pandas, whose files have neither mark, they are the caller's rows.
        may_be_padded = data.startswith(codecs.BOM_UTF8) or b"\r" in data
        for piece in _pieces(_rows(text, opening, self._takes_empty_rows, limit, may_be_padded), opening):
            check_strings((piece.first_row + len(piece.lines)) * self._text_columns, self._settings.max_strings)
            columns = [
                numbers.respelled(cells, partial(piece.cell_name, name)) if name in self._numeric else cells
                for name, cells in zip(names, piece.columns, strict=True)
            ]
            try:
                read.append(tables.read_columns(table, names, columns, as_text=True, row_name=piece.row_name))
            except InvalidRequestError:
                numbers.check()  # 1,200 in a column of integers
                raise
        numbers.check()
        return Sheet(tables.joined(read) if read else tables.read_rows(table, names, []), given is not None)

    def _bytes_to_read(self, body_bytes: int, width: int) -> int:
        """The arrays and their join, the texts, and one piece."""
        rows = min(self._settings.max_instances, body_bytes // width + 1)
        texts = min(rows * self._text_columns, self._settings.max_strings)
        characters = 4 * body_bytes if texts else body_bytes
        return 2 * rows * self._row_bytes + characters + CELL_BYTES * (texts + min(rows * width, PIECE_CELLS))


def read_cells(data: bytes, names: Sequence[str] = (), texts: Collection[str] | None = None) -> dict[str, list[str]]:
    """Every named column of a file, with no limit on its rows. `names` are those to expect, if any are known.

    A column of numbers gets decimal points, unless it is among `texts`.
    """
    text = CsvText(data)
    opening = HeaderFinder(Wanted(names, texts or (), named=bool(names))).find(text, Header.EXPECTED)
    given = [name for name in opening.names or () if name]
    if repeated := [name for name in given if given.count(name) > 1]:
        raise InvalidRequestError(f"column {quote(repeated[0])} is given more than once")
    rows = list(_rows(text, opening, False, len(data), True))
    if not rows:
        return {name: [] for name in given}
    piece, numbers, found = _piece(0, rows, opening), Numbers(opening.separator), {}
    for name, cells in zip(given, piece.columns, strict=True):
        is_numeric = name not in (texts or ()) and all(map(is_value, cells))
        found[name] = list(numbers.respelled(cells, partial(piece.cell_name, name)) if is_numeric else cells)
    numbers.check()
    return found


def _rows(text: CsvText, opening: Opening, takes_empty_rows: bool, limit: int, may_be_padded: bool) -> Iterator[Record]:
    """Each has the used width."""
    names, width, used = opening.names, opening.width, opening.used_width
    count = 0
    # pandas writes a row of gaps as separators alone, and Excel a blank row. It is left out only if the model
    # cannot take it, and only at the end, where no row after it would get another's answer.
    empty: list[int] = []
    for line, cells, follows_blank in text.records(opening.separator, opening.is_padded):
        if line <= opening.last_line:
            continue
        if len(cells) > 1 and not any(cells) and not takes_empty_rows:
            if len(empty) == MAX_EMPTY_ROWS:
                raise TooLargeError(f"the CSV has more than the limit of {MAX_EMPTY_ROWS} empty rows")
            empty.append(line)
            continue
        if count + len(empty) >= limit:
            raise TooLargeError(f"the CSV has more than the limit of {limit} rows; send it in parts")
        if empty:
            yield from (Record(each, [""] * used, False) for each in empty)
            empty, count = [], count + len(empty)
        if follows_blank and width == 1 and takes_empty_rows:
            raise InvalidRequestError(
                f'a blank line above line {line} may be a missing value, in a file of one column; write "" for one, '
                "or remove the line"
            )
        if not used <= len(cells) <= width:
            advice = f"quote a cell that holds {quote(opening.separator)}" if len(cells) > width else "keep empty cells"
            raise InvalidRequestError(
                f"row {count} (line {line}) has {len(cells)} cells, and the {'header' if names else 'first row'} "
                f"has {width}; {advice}"
            )
        if stray := "".join(cells[used:]).strip():
            raise InvalidRequestError(f"row {count} (line {line}) has {quote(stray)} in a column with no name")
        count += 1
        yield Record(line, cells[:used], follows_blank)
    if empty and not (count and may_be_padded):
        yield Record(empty[0], [""] * used, False)


def _pieces(rows: Iterator[Record], opening: Opening) -> Iterator[_Piece]:
    first_row, size = 0, max(PIECE_CELLS // (opening.used_width + 2), 1)
    while some := list(islice(rows, size)):
        yield _piece(first_row, some, opening)
        first_row += len(some)


def _piece(first_row: int, rows: list[Record], opening: Opening) -> _Piece:
    columns = zip(*[row.cells for row in rows], strict=True)
    piece, names = _Piece(first_row, [row.line for row in rows], []), opening.names
    for place, cells in enumerate(columns):
        if names is None or names[place]:
            piece.columns.append(cells)
        elif piece.columns and any(cells):  # those before the first name are pandas' index
            row = next(row for row, cell in enumerate(cells) if cell)
            raise InvalidRequestError(f"{piece.row_name(row)} has {quote(cells[row])} in a column with no name")
    return piece
