"""What a caller hands the engine, and how it hears back."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from msgspec import Struct

from jitney_runtime.core.datatypes import Tensors

Result = Tensors | Exception
OnDone = Callable[[Result], None]


class Interval(NamedTuple):
    name: str
    start: float  # by time.monotonic
    stop: float
    facts: Mapping[str, str | int]


class Request(Struct):  # made several times faster than a dataclass
    inputs: Tensors
    priority: int = 0  # 1 is the highest; 0 means the default
    timeout: float | None = None  # seconds in the queue
    sequence_id: int | str | None = None
    sequence_start: bool = False
    sequence_end: bool = False
    timeline: list[Interval] | None = None  # if set, its waits and runs are added to it


class Cancellable(Protocol):
    def cancel(self) -> None:
        """Drop the request if it has not run. Its `on_done` is never called after this."""


# Queues a request. The flag says that it continues work already admitted, and so is not refused for lack of room.
Enqueue = Callable[[Request, OnDone, bool], Cancellable]
