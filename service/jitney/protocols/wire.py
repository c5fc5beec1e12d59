"""What every wire format takes and gives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.request import Request

Headers = Mapping[bytes, bytes]  # names in lower case
QUERY = b":query"  # the query string travels among them, under a name that no header can have

JSON_TYPE = (b"content-type", b"application/json")
JSON_HEADERS = (JSON_TYPE,)


class Reply(Struct, frozen=True, gc=False):
    status: int
    body: bytes
    headers: tuple[tuple[bytes, bytes], ...] = JSON_HEADERS


class Decoded(Protocol):
    """What one caller wants run, and how it wants the answers."""

    request: Request
    id: str | None

    def encode(self, answers: Sequence[Tensors]) -> Reply: ...


class Decoder(Protocol):
    """Reads one wire format for one model. It may be called on several threads at once."""

    is_slow: bool  # even for a small body, as where it decodes pictures or tokenises

    def decode(self, body: bytes, headers: Headers) -> Decoded: ...


WireFormat = Callable[[Description, Settings], Decoder]
