"""Finds a CSV file's separator and header. The names and the number of columns that a model takes settle both."""

import contextlib
import enum
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from jitney.protocols.tabular.csv_numbers import is_number
from jitney.protocols.tabular.csv_text import CsvText, Record
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, quote_all

# Only so much of a file is searched for its header.
FIRST_RECORDS = 32
FIRST_CELLS = 2**14
MAX_COLUMNS = 2**14  # as in Excel; a model may have more

_is_index = re.compile(r"\s*+(Unnamed: [0-9]++(\.[0-9]++)?)?").fullmatch
_is_word_for_a_value = re.compile(r"\s*+(true|false|#?n/?a|<na>|nan|null|none|-?inf)?\s*+", re.IGNORECASE).fullmatch
# `jitney predict` knows these refusals by their words.
NEEDS_HEADER, HEADER_ON_LINE = "the CSV needs a header row", "the header on line"
_SAY_WHICH = "say which with `Content-Type: text/csv; header=present` or `header=absent`"


class Header(enum.Enum):
    """What is known of it before the file is read."""

    PRESENT = enum.auto()
    EXPECTED = enum.auto()  # a first row of values is a mistake
    OPTIONAL = enum.auto()
    UNLIKELY = enum.auto()  # a first row that could be either is values
    ABSENT = enum.auto()


class Wanted(NamedTuple):
    names: Sequence[str]  # by position
    texts: Collection[str]  # those that hold no numbers
    ignored: Collection[str] = ()
    named: bool = True


class Opening(NamedTuple):
    separator: str
    last_line: int  # the rows start after this one
    names: list[str] | None  # in the model's spelling; "" for a column that has none
    width: int
    is_padded: bool = False

    @property
    def used_width(self) -> int:
        """Without the empty columns that a spreadsheet leaves at the right."""
        return max((place + 1 for place, name in enumerate(self.names or ()) if name), default=self.width)


def is_value(cell: str) -> bool:
    """Whether it could stand in a column of numbers."""
    return is_number(cell) or bool(_is_word_for_a_value(cell))


class HeaderFinder:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._known = {*wanted.names, *wanted.ignored}
        counts = Counter(map(_loosely, self._known))
        self._by_loose_name = {_loosely(name): name for name in self._known if counts[_loosely(name)] == 1}
        self._needed = [name for name in wanted.names if name not in wanted.ignored]
        self._widths = {len(wanted.names), len(self._needed)}
        # A name such as "1" would be found among the values too.
        self._telling = {name for name in self._needed if not is_value(name)}

    def find(self, text: CsvText, header: Header) -> Opening:
        heads: dict[str, list[Record]] = {}
        for separator in text.likely_separators():
            first = self._first_records(text, separator, 1)
            if not first:
                continue
            if header is not Header.ABSENT and self._telling and self._telling.issubset(first[0].cells):
                return self._at_header(separator, first, 0)
            heads[separator] = self._first_records(text, separator, FIRST_RECORDS)
        if not heads:
            # Reading it again brings up whatever was wrong.
            for line, cells, _ in text.records(text.likely_separators()[0]):
                raise TooLargeError(f"line {line} has {len(cells)} cells, and the limit is {MAX_COLUMNS}")
            raise InvalidRequestError("the CSV is empty")
        if header is Header.ABSENT:
            return self._by_shape(heads, header)
        return self._by_names(heads, header) or self._by_shape(heads, header)

    def _first_records(self, text: CsvText, separator: str, count: int) -> list[Record]:
        records: list[Record] = []
        cells_left = FIRST_CELLS
        # With the wrong separator, a good file is malformed.
        with contextlib.suppress(InvalidRequestError):
            for record in text.records(separator):
                if len(record.cells) > MAX_COLUMNS + len(self._known):
                    break
                records.append(record)
                cells_left -= len(record.cells) + sum(map(len, record.cells)) // 64
                if len(records) == count or (cells_left < 0 and len(records) > 1):
                    break
        return records

    def _own_name(self, cell: str) -> str:
        if cell in self._known:
            return cell
        # A quote that follows a space is not one to the parser.
        name = cell.strip().strip('"')
        return name if name in self._known else self._by_loose_name.get(_loosely(name), name)

    def _by_names(self, heads: dict[str, list[Record]], header: Header) -> Opening | None:
        if not self._telling:
            return None
        most, separator, place = 0, "", 0
        for each, records in heads.items():
            for index, (_, cells, _) in enumerate(records):
                if (found := len(self._telling.intersection(map(self._own_name, cells)))) > most:
                    most, separator, place = found, each, index
        is_expected = header in (Header.PRESENT, Header.EXPECTED)
        # In a file with no header, one text may happen to be a column's name.
        is_sure = 2 * most > len(self._telling) and (is_expected or most > 1 or place == 0)
        if is_sure or (most and is_expected and place == 0):
            return self._at_header(separator, heads[separator], place)
        return None

    def _by_shape(self, heads: dict[str, list[Record]], header: Header) -> Opening:
        starts = {each: 0 if header is Header.ABSENT else self._after_titles(heads[each]) for each in heads}

        def fitness(separator: str) -> tuple[bool, bool, bool, bool]:
            first, *rest = [cells for _, cells, _ in heads[separator][starts[separator] :]]
            widths = {len(first), len(_without_index(first)), len(_filled(first))}
            fits = not self._widths.isdisjoint(widths)
            is_even = all(len(cells) == len(first) for cells in rest)
            return fits and is_even and len(first) > 1, fits and separator == ",", is_even and len(first) > 1, fits

        separator = max(heads, key=fitness)
        records, start = heads[separator], starts[separator]
        if start or self._starts_with_header(records, header):
            return self._at_header(separator, records, start)
        cells = records[0].cells
        return Opening(separator, 0, None, len(cells), len(cells) > 1 and all(cell[:1] == " " for cell in cells[1:]))

    def _after_titles(self, records: list[Record]) -> int:
        """Where a full row of words has only shorter ones above it, and numbers are to follow."""
        if self._wanted.names and set(self._wanted.texts) >= set(self._wanted.names):
            return 0
        width = len(self._needed) or max(len(_filled(cells)) for _, cells, _ in records)
        for place, (_, cells, _) in enumerate(records):
            filled = _filled(cells)
            if len(filled) >= width:
                return place if _are_positions(filled) or not any(map(is_value, filled)) else 0
            if any(map(is_number, filled)):
                break
        return 0

    def _starts_with_header(self, records: list[Record], header: Header) -> bool:
        if header in (Header.PRESENT, Header.ABSENT):
            return header is Header.PRESENT
        wanted, (line, cells, _) = self._wanted, records[0]
        named = _without_index(cells)
        if _are_positions(named):
            has_index = len(named) < len(cells) and len(cells) not in self._widths
            if header is Header.EXPECTED or has_index:
                return True
            if header is Header.UNLIKELY or len(records) == 1 or (wanted.named and self._telling):
                return False
            # pandas writes a float's point even where it is whole, so above such rows these are its default names.
            if all("." in cell or not cell for _, row, _ in records[1:] for cell in row):
                return True
            raise InvalidRequestError(f"line {line} ({quote_all(cells)}) may be a header or a row; {_SAY_WHICH}")
        if wanted.named and self._needed and set(named) >= set(self._needed):
            return True
        names = wanted.names if len(cells) == len(wanted.names) else self._needed
        numeric = cells
        if len(cells) == len(names):
            numeric = [cell for name, cell in zip(names, cells, strict=True) if name not in wanted.texts]
        if any(map(is_number, numeric)) or (numeric and all(map(is_value, numeric))):
            if header is Header.EXPECTED:
                raise InvalidRequestError(
                    f"{NEEDS_HEADER}, and line {line} holds values ({quote_all(cells)}); add the "
                    "columns' names, or send `Content-Type: text/csv; header=absent`"
                )
            return False
        if numeric or header is Header.EXPECTED or not self._telling.isdisjoint(map(self._own_name, cells)):
            return True
        if header is Header.UNLIKELY or (wanted.named and len(names) > 1):
            return False
        raise InvalidRequestError(f"line {line} ({quote_all(cells)}) may be a header or a row; {_SAY_WHICH}")

    def _at_header(self, separator: str, records: list[Record], place: int) -> Opening:
        line, cells, _ = records[place]
        width = len(_filled(cells))
        for above, title, _ in records[:place]:
            filled = _filled(title)
            is_words = not any(map(is_number, filled)) and (len(filled) < width or width <= 2)
            if 2 * len(filled) > width and not is_words:
                raise InvalidRequestError(f"line {above} looks like a row, but the header is below it, on line {line}")
        names = [self._own_name(cell) for cell in cells]
        names = ["" if name not in self._known and _is_index(name) else name for name in names]
        is_padded = len(cells) > 1 and all(cell[:1] == " " and cell not in self._known for cell in cells[1:])
        return Opening(separator, line, names, len(cells), is_padded)


def _loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name[:256]).casefold().replace("_", " ").split()) + name[256:]


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def _without_index(cells: list[str]) -> list[str]:
    return cells[1:] if len(cells) > 1 and _is_index(cells[0]) else cells


def _are_positions(cells: list[str]) -> bool:
    """pandas' names for the columns of an array."""
    return {cell.strip() for cell in cells} == set(map(str, range(len(cells))))
