"""What every wire format takes and gives."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from jitney.settings import Settings
from jitney_runtime.datatypes import Tensors
from jitney_runtime.report import Report
from jitney_runtime.request import Request

Headers = Mapping[bytes, bytes]  # names in lower case

JSON_TYPE = (b"content-type", b"application/json")


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: tuple[tuple[bytes, bytes], ...] = (JSON_TYPE,)


class Decoded(Protocol):
    """One caller's request, and how it wants its answer."""

    request: Request
    id: str | None

    def encode(self, outputs: Tensors) -> Reply: ...


class Decoder(Protocol):
    """Reads one wire format for one model. It may be called on several threads at once."""

    def decode(self, body: bytes, headers: Headers) -> Decoded: ...


WireFormat = Callable[[Report, Settings], Decoder]
