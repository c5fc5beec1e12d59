"""What every kind of input file offers, and the ways in which its rows may be put to a model."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from jitney.bench.endpoint import Body
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.sources.stamps import stamps_of

BLOCK_BYTES = 2**20
encode = msgspec.json.Encoder(decimal_format="number").encode


class Bad(NamedTuple):
    """Stands for a row that cannot be read, or for the answer to one that the model does not take."""

    error: str
    cells: Sequence[str] = ()  # what could be read of a CSV row, so that it keeps its id


class Block(NamedTuple):
    rows: list[Any]  # in the input's own form, or Bad
    share_read: float  # of the input, at its end


class Form(NamedTuple):
    """What the model is sent of each row."""

    kind: Literal["whole", "table", "record", "list", "value"]
    columns: list[str]


class Input(ABC):
    columns: list[str]
    own_kept: Sequence[str] = ()  # kept without being asked for
    list_columns: frozenset[str] = frozenset()  # whose cells are lists of numbers, written as text
    has_plain_rows = False  # they are already what :predict takes
    is_table = False  # each row has a value in every column, and nothing is nested

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        self._stamps = stamps_of([] if path.is_dir() else [path])

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """From the first row. Each holds about BLOCK_BYTES of the file."""

    @abstractmethod
    def values(self, rows: list[Any], column: str) -> Sequence[Any]:
        """As the model is to see them."""

    def kept(self, rows: list[Any], column: str) -> Sequence[Any]:
        """As the output is to show them. Some of the rows may be Bad."""
        return self.values(rows, column)

    def columns_of(self, row: Any) -> list[str]:
        return self.columns

    def bodies(self, rows: list[Any], form: Form) -> Iterator[Body]:
        """Requests that mean the same. The next is tried if one is refused, so the last words the error."""
        columns = [self.values(rows, name) for name in form.columns]
        if form.kind == "table":
            yield Body(encode({"dataframe_split": {"columns": form.columns, "data": [*zip(*columns, strict=True)]}}))
        elif form.kind == "record":
            yield instances([dict(zip(form.columns, row, strict=True)) for row in zip(*columns, strict=True)])
        else:
            yield instances([*zip(*columns, strict=True)] if form.kind == "list" else columns[0])

    def fingerprint(self) -> str:
        return checksum([self.path])

    def check_unchanged(self) -> None:
        if stamps_of(self._stamps) != self._stamps:
            raise JitneyError(f"{self.path} changed while it was being read")


def instances(rows: Sequence[Any]) -> Body:
    return Body(encode({"instances": rows}))


def checksum(paths: Iterable[Path]) -> str:
    """Of their contents, so that a copy is the same file. It guards against accidents only."""
    size = crc = 0
    for path in paths:
        with path.open("rb") as file:
            while data := file.read(8 * BLOCK_BYTES):
                size, crc = size + len(data), zlib.crc32(data, crc)
    return f"{size}:{crc:08x}"
