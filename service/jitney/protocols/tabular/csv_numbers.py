"""Respells a CSV file's numbers, whose decimal mark may be a point or a comma, as Python spells them."""

import re
from collections.abc import Callable, Sequence

from jitney_runtime.core.errors import InvalidRequestError, quote

_is_number = re.compile(r"[+-]?(?:[0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:[eE][+-]?[0-9]++)?").fullmatch
# 1,234.5 and 1.234.567 can mean only one thing.
_is_grouped = re.compile(
    r"[+-]?[1-9][0-9]{0,2}([.,' \xa0\u202f])[0-9]{3}(?:\1[0-9]{3})*+(?:(?!\1)[.,][0-9]++)?"
).fullmatch
_may_be_thousands = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch
_is_plain = re.compile(r"[0-9.,eE+-]*+").fullmatch
_OTHER = {".": ",", ",": "."}


def is_number(cell: str) -> bool:
    text = cell.strip()
    return bool(_is_number(text) or _is_grouped(text))


class Numbers:
    """One file's. 1,234 is taken for a fraction, and `check` refuses it unless the rest of the file bears that out."""

    def __init__(self, separator: str) -> None:
        self._usual_mark = "," if separator == ";" else "."
        self._sure_marks: set[str] = set()
        self._doubts: dict[str, tuple[str, str]] = {}  # by mark: the first such cell's place, and its text

    def respelled(self, cells: Sequence[str], place: Callable[[int], str]) -> Sequence[str]:
        """A cell that is no number stays as it is."""
        joined = "".join(cells)
        if _is_plain(joined) and "," not in joined and ("." not in joined or self._tell_nothing_of_points(cells)):
            return cells
        return [self._respelled(cell, place, row) for row, cell in enumerate(cells)]

    def check(self) -> None:
        for mark, (place, cell) in self._doubts.items():
            if _OTHER[mark] in self._sure_marks or mark not in (*self._sure_marks, self._usual_mark):
                raise InvalidRequestError(
                    f"{place}: {quote(cell)} is ambiguous, since {quote(mark)} may be a decimal mark or a thousands "
                    f"separator in this file; write {cell.replace(mark, '')} or {cell}0"
                )

    def _tell_nothing_of_points(self, cells: Sequence[str]) -> bool:
        is_settled = "." in self._sure_marks and self._usual_mark == "."
        return is_settled and ("." in self._doubts or not any(map(_may_be_thousands, cells)))

    def _respelled(self, cell: str, place: Callable[[int], str], row: int) -> str:
        text = cell.strip()
        if not _is_number(text):
            grouped = _is_grouped(text)
            if not grouped:
                return cell
            text = text.replace(grouped[1], "")
            if grouped[1] in _OTHER:
                self._sure_marks.add(_OTHER[grouped[1]])
        if "." in text or "," in text:
            mark = "." if "." in text else ","
            if not _may_be_thousands(text):
                self._sure_marks.add(mark)
            elif mark not in self._doubts:
                self._doubts[mark] = place(row), text
        return text.replace(",", ".")
