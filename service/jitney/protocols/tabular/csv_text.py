"""CSV bytes as records of text, within limits. Python's csv module does the parsing."""

import csv
import encodings.aliases
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, quote

SEPARATORS = ",;\t|"
# The parser holds the GIL for a whole record, and each of its characters may be a cell.
MAX_RECORD_CHARACTERS = 2**21
MAX_BLANK_LINES = 2**12  # beyond two for each record


# Python's other codecs, such as punycode, are not character sets, and some take quadratic time.
_is_charset = re.compile(
    r"utf_(8|8_sig|(16|32)(_[bl]e)?)|ascii|latin_1|iso8859_\d\d?|cp\d{3,4}|mac_roman|koi8_[ru]|shift_jis"
    r"|euc_(jp|kr)|gb(k|2312|18030)|big5"
).fullmatch
_declares_separator = re.compile(r'"?sep=([^"\r\n ])"?[,;\t]*\s*', re.IGNORECASE).fullmatch


class Record(NamedTuple):
    line: int  # that it starts on
    cells: list[str]
    follows_blank: bool


class CsvText:
    def __init__(self, data: bytes, charset: str | None = None) -> None:
        self._data, self._charset = data, charset or "UTF-8"
        spelled = encodings.normalize_encoding(self._charset[:40].lower())
        self._codec = encodings.aliases.aliases.get(spelled, spelled)
        if not _is_charset(self._codec):
            raise self._unknown_charset()
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InvalidRequestError("this is a workbook or an archive, not CSV; save the sheet as CSV UTF-8")
        declared = _declares_separator(next(self._lines(), "")[:4096])
        self._separator = declared[1] if declared else None

    def likely_separators(self) -> list[str]:
        if self._separator:
            return [self._separator]
        return [each for each in SEPARATORS if each == "," or self._data.find(each.encode(), 0, 2**16) >= 0]

    def records(self, separator: str, is_padded: bool = False) -> Iterator[Record]:
        """Blank lines are left out. `is_padded`: spaces follow the separators, and are no part of the cells."""
        start, characters, is_blank = 2 if self._separator else 1, 0, False

        def counted(lines: Iterator[str]) -> Iterator[str]:
            nonlocal characters, is_blank
            for line in lines:
                is_blank = not characters and not line.strip(" \r\n")
                characters += len(line)
                if characters > MAX_RECORD_CHARACTERS:
                    raise TooLargeError(f"line {start} is longer than the limit of {MAX_RECORD_CHARACTERS} characters")
                yield line

        skipped, blank_lines, follows_blank = start - 1, 0, False
        lines = counted(islice(self._lines(), skipped, None))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_padded, strict=True)
        try:
            for cells in reader:
                if not is_blank:
                    blank_lines -= 2
                    yield Record(start, [cell.strip() for cell in cells] if is_padded else cells, follows_blank)
                elif (blank_lines := blank_lines + 1) > MAX_BLANK_LINES:
                    raise TooLargeError(f"the CSV has over {MAX_BLANK_LINES} blank lines by line {start}; remove them")
                start, characters, follows_blank = skipped + reader.line_num + 1, 0, is_blank
        except csv.Error as error:
            if "field limit" in str(error):
                raise TooLargeError(
                    f"line {start} has a cell of over {csv.field_size_limit()} characters, or a quote that is not "
                    "closed; send longer texts as JSON"
                ) from None
            raise InvalidRequestError(
                f"line {start} has a quote that is not closed, or text after a closing quote; "
                "a quote inside a quoted cell is written twice"
            ) from None

    def _lines(self) -> Iterator[str]:
        """Decoded as they are needed, so the whole text is never held."""
        try:
            text = io.TextIOWrapper(io.BytesIO(self._data), self._codec, newline="")
        except LookupError:
            raise self._unknown_charset() from None
        try:
            line = text.readline(MAX_RECORD_CHARACTERS + 2).removeprefix("\ufeff")
            while line:
                if "\0" in line:
                    raise self._wrong_charset()
                yield line
                line = text.readline(MAX_RECORD_CHARACTERS + 2)
        except UnicodeError:
            raise self._wrong_charset() from None

    def _unknown_charset(self) -> InvalidRequestError:
        return InvalidRequestError(f"unknown charset {quote(self._charset)}; save the file as CSV UTF-8")

    def _wrong_charset(self) -> InvalidRequestError:
        return InvalidRequestError(
            f"the CSV is not {self._charset} text; save it as CSV UTF-8, or name its encoding in the request, "
            "as in `Content-Type: text/csv; charset=windows-1252` or `charset=utf-16`"
        )
