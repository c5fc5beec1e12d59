"""Makes a CSV or Parquet file of the finished rows, as they come.

The first rows decide the columns. If later ones need others, as after bad rows at the start, the file is written
again at the end.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any

import msgspec

from jitney.score.rows import BLOCK_BYTES
from jitney.score.shapes import Shape

Write = Callable[[list[dict[str, Any]]], None]
# Is given the shape of each of a row's keys, and starts the file anew.
Writer = Callable[[dict[str, Shape]], AbstractContextManager[Write]]

_read_lines = msgspec.json.Decoder(float_hook=float).decode_lines


class TableOutput:
    def __init__(self, rows_file: Path, writer: Writer) -> None:
        self._rows_file, self._writer = rows_file, writer
        self._shape = Shape({dict}, fields={"error": Shape({str})})
        self._open = ExitStack()
        self._write: Write | None = None
        self._is_stale = False

    def catch_up(self) -> None:
        """With the rows of earlier attempts."""
        for lines in self._saved():
            self.add(lines)

    def add(self, lines: bytes) -> None:
        rows, before = _read_lines(lines), deepcopy(self._shape)
        self._shape.widen(rows)
        if self._write is None:
            self._write = self._open.enter_context(self._writer(self._shape.fields))
        elif self._shape != before:
            self._is_stale = True
        if not self._is_stale:
            self._write(rows)

    def finish(self) -> None:
        self.close()
        if self._is_stale or self._write is None:
            with self._writer(self._shape.fields) as write:
                for lines in self._saved():
                    write(_read_lines(lines))

    def close(self) -> None:
        self._open.close()

    def _saved(self) -> Iterator[bytes]:
        with self._rows_file.open("rb") as file:
            while lines := file.read(BLOCK_BYTES // 4) + file.readline():
                yield lines
