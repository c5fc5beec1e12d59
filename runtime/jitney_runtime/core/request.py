"""What a caller hands an engine, and what it gets back."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from jitney_runtime.core.datatypes import Tensors

# An answer for each of a request's items, or the first error.
Result = Sequence[Tensors] | Exception


class Interval(NamedTuple):
    name: str
    start: float  # by time.monotonic
    stop: float
    facts: Mapping[str, str | int]


class Request(Struct):  # made several times faster than a dataclass
    items: Sequence[Tensors]  # usually one; a list of texts or pictures has one for each, and they are independent
    priority: int = 0  # 1 is the highest; 0 means the default
    timeout: float | None = None  # seconds in the queue
    sequence_id: int | str | None = None  # with no items, the request only drops this sequence's state
    sequence_start: bool = False
    sequence_end: bool = False
    for_task: bool = False  # the items come from the task's reader, and the answers go to its head
    is_admitted: bool = False  # it continues work already accepted, so it is not refused for lack of room
    timeline: list[Interval] | None = None  # if set, its waits and runs are added before it is answered
