"""A CSV file of any size as records of text, and where its header is. A broken record costs no other one."""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from jitney.protocols.tabular.csv_header import FIRST_RECORDS, Opening
from jitney.protocols.tabular.csv_numbers import is_number
from jitney.protocols.tabular.csv_text import SEPARATORS
from jitney.score.line_inputs import NOT_TEXT, has_stray_bytes, open_text
from jitney_runtime.core.errors import JitneyError

# So much is read in search of a closing quote.
MAX_CELL_CHARACTERS = 2**24
_declares_separator = re.compile(r'"?sep=([^"\r\n ])"?[,;\t]*\s*', re.IGNORECASE).fullmatch


class Record(NamedTuple):
    line: int  # that it starts on
    cells: list[str]  # none for a blank line
    fault: str | None = None


class Records:
    def __init__(self, text: TextIO, separator: str, is_padded: bool = False) -> None:
        csv.field_size_limit(MAX_CELL_CHARACTERS)
        self._text, self._separator, self._is_padded = text, separator, is_padded
        self._ahead: deque[str] = deque()
        self.line = 1

    def __iter__(self) -> Iterator[Record]:
        return map(self._record, iter(self._next_line, ""))

    def next_lines(self, characters: int) -> list[str]:
        lines = [*self._ahead, *self._text.readlines(characters)]
        self._ahead.clear()
        return lines

    def starting_in(self, lines: list[str]) -> Iterator[Record]:
        """`lines` are from `next_lines`. The last record may go on past them."""
        self._ahead.extend(lines)
        while self._ahead:
            yield self._record(self._ahead.popleft())

    def _next_line(self) -> str:
        return self._ahead.popleft() if self._ahead else self._text.readline()

    def _record(self, first: str) -> Record:
        lines, fault = [first], None
        if '"' not in first:
            cells = [] if first.isspace() and self._separator not in first else self._split(first)
        else:
            reader = csv.reader(
                self._read_on(lines), delimiter=self._separator, skipinitialspace=self._is_padded, strict=True
            )
            try:
                cells = next(reader)
            except csv.Error:
                # The lines that an open quote swallowed are rows of their own.
                self._ahead.extendleft(reversed(lines[1:]))
                lines, cells = [first], self._split(first)
                fault = "has a quote that is not closed, or text after a closing quote"
        if any(map(has_stray_bytes, lines)):
            cells, fault = [cell.encode(errors="replace").decode() for cell in cells], NOT_TEXT
        self.line += len(lines)
        return Record(self.line - len(lines), [cell.strip() for cell in cells] if self._is_padded else cells, fault)

    def _split(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self._separator)

    def _read_on(self, lines: list[str]) -> Iterator[str]:
        yield lines[0]
        while line := self._next_line():
            lines.append(line)
            yield line


def find_header(path: Path, known: Collection[str]) -> Opening | None:
    """`known` are names that it must hold. None if the file is empty."""
    with open_text(path, "") as text:
        first = text.readline(4096)
    if first.startswith("PK\x03\x04") or "\0" in first:
        raise JitneyError(f"{path} is a workbook or another binary file, not CSV; save the sheet as CSV UTF-8")
    declared = _declares_separator(first)
    found = []
    for separator in declared[1] if declared else SEPARATORS:
        with open_text(path, "") as text:
            filled = (each for each in Records(text, separator) if any(each.cells))
            head = list(islice(filled, 1 if declared else 0, FIRST_RECORDS))
        for place in _possible_headers(head, known):
            names, below = head[place].cells, head[place + 1 :]
            alike = sum(len(each.cells) == len(names) for each in below) if len(names) > 1 else 0
            is_even = len(names) > 1 and 2 * alike >= len(below) and not head[place].fault
            fitness = (set(known) <= {name.strip() for name in names}, is_even, is_even and len(_filled(names)))
            found.append((fitness, separator, head[place]))
    if not found:
        return None
    _, separator, header = max(found, key=lambda each: each[0])
    if header.fault:
        raise JitneyError(f"{path}: the header on line {header.line} {header.fault}")
    is_padded = len(header.cells) > 1 and all(cell[:1] == " " for cell in header.cells[1:])
    names = [cell.strip().strip('"') if is_padded else cell.strip() for cell in header.cells]
    return Opening(separator, header.line, names, len(names), is_padded)


def _possible_headers(head: list[Record], known: Collection[str]) -> Iterator[int]:
    """The first record, and those with only titles above them, if something shows that they are not rows."""
    widest = 0
    for place, (_, cells, _) in enumerate(head):
        filled = _filled(cells)
        if not place:
            yield place
        elif len(filled) > widest and not any(map(is_number, filled)):
            has_numbers_below = any(is_number(cell) for each in head[place + 1 : place + 2] for cell in each.cells)
            is_below_padded_title = len(head[0].cells) == len(cells)
            if has_numbers_below or is_below_padded_title or (known and set(known) <= set(filled)):
                yield place
        if any(map(is_number, filled)):
            return
        widest = max(widest, len(filled))


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]
