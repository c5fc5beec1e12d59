"""A CSV file of any size as records of text, and where its header is. A broken record costs no other one."""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from jitney.protocols.csv_header import FIRST_RECORDS, Opening
from jitney.protocols.csv_numbers import is_number
from jitney.protocols.csv_text import SEPARATORS
from jitney.score.line_inputs import NOT_TEXT, has_stray_bytes, open_text
from jitney_runtime.core.errors import JitneyError

# So much is read in search of a closing quote.
MAX_CELL_CHARACTERS = 2**24
_declares_separator = re.compile(r'"?sep=([^"\r\n ])"?[,;\t]*\s*', re.IGNORECASE).fullmatch


class Record(NamedTuple):
    line: int  # that it starts on
    cells: list[str]  # none for a blank line
    characters: int
    fault: str | None = None


def records(text: TextIO, separator: str, is_padded: bool = False) -> Iterator[Record]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    again: deque[str] = deque()
    taken: list[str] = []

    def next_line() -> str:
        return again.popleft() if again else text.readline()

    def record_lines() -> Iterator[str]:
        yield taken[0]
        while line := next_line():
            taken.append(line)
            yield line

    number = 1
    while line := next_line():
        count, fault = 1, None
        if '"' not in line:
            cells = [] if line.isspace() and separator not in line else line.rstrip("\r\n").split(separator)
        else:
            taken[:] = [line]
            try:
                cells = next(csv.reader(record_lines(), delimiter=separator, skipinitialspace=is_padded, strict=True))
                count, line = len(taken), "".join(taken)
            except csv.Error:
                # The lines that an open quote swallowed are rows of their own.
                again.extendleft(reversed(taken[1:]))
                cells = line.rstrip("\r\n").split(separator)
                fault = "has a quote that is not closed, or text after a closing quote"
        if has_stray_bytes(line):
            cells, fault = [cell.encode(errors="replace").decode() for cell in cells], NOT_TEXT
        yield Record(number, [cell.strip() for cell in cells] if is_padded else cells, len(line), fault)
        number += count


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
            filled = (each for each in records(text, separator) if any(each.cells))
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
    last_line = header.line + sum(cell.count("\n") for cell in header.cells)
    return Opening(separator, last_line, names, len(names), is_padded)


def _possible_headers(head: list[Record], known: Collection[str]) -> Iterator[int]:
    """The first record, and those with only titles above them, if something shows that they are not rows."""
    widest = 0
    for place, (_, cells, _, _) in enumerate(head):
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
