"""Reads and answers many bodies at once, where each is a table of the same few rows.

Unlike a template of fixed text, it takes columns in any order, texts and gaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from jitney.protocols.json_text import rows
from jitney.protocols.tabular.table_reader import Form, TableReader
from jitney.protocols.wire import JSON_HEADERS, Decoded
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.request import Stack


class ListTemplate(Protocol):
    """A template that needs no probe, since it reads rows as its decoder does."""

    decoded: Decoded
    headers: tuple[tuple[bytes, bytes]]

    def read(self, bodies: Sequence[bytes]) -> tuple[Stack, bytes]: ...

    def reply_for(self, answers: Tensors) -> "ListTemplate | None": ...

    def write(self, answers: Tensors) -> list[bytes]: ...


@dataclass
class TableTemplate:
    reader: TableReader
    form: Form
    key: bytes
    rows: int
    decoded: Decoded  # it encodes the reply to any body that fits
    writes_alike: bool | None = None  # as `decoded` does; known after the first answer

    headers = JSON_HEADERS

    def read(self, bodies: Sequence[bytes]) -> tuple[Stack, bytes]:
        tensors, fits = self.reader.read_stack(bodies, self.form, self.key, self.rows)
        return Stack(tensors or {}, fits.count(1)), fits

    def reply_for(self, answers: Tensors) -> "TableTemplate | None":
        if self.writes_alike is None:
            reply = self.decoded.encode([{name: each[0] for name, each in answers.items()}])
            written = self.write({name: each[:1] for name, each in answers.items()})
            self.writes_alike = ([reply.body], reply.headers) == (written, self.headers)
        return self if self.writes_alike else None

    def write(self, answers: Tensors) -> list[bytes]:
        step = self.rows
        texts = rows.row_texts(
            {name: each.reshape(len(each) * step, *each.shape[2:]) for name, each in answers.items()}
        )
        if step > 1:
            texts = [b",".join(texts[start : start + step]) for start in range(0, len(texts), step)]
        return list(map(b'{"predictions":[%s]}'.__mod__, texts))
