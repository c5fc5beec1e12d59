"""An engine: one loaded version of a model, be it a graph, a graph with a task, or a pipeline."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from msgspec import Struct

from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.limits import BatchLimits
from jitney_runtime.core.request import Request, Result
from jitney_runtime.core.stats import ModelStats

# Is told some places in a group, and their results.
OnDone = Callable[[Sequence[int], Sequence[Result]], None]

log = logging.getLogger(__name__)


class Ticket(Protocol):
    def cancel(self, place: int) -> None:
        """Drop this request of the group, if it has not ended. Nothing more is heard of it."""


class Lease:
    """An engine that has been replaced is closed once nobody holds one of these."""

    __slots__ = ("_held",)

    def __init__(self, held: set["Lease"]) -> None:
        self._held = held
        held.add(self)

    def release(self) -> None:
        self._held.discard(self)


class Snapshot(Struct):
    stats: ModelStats
    fault: str | None = None  # why it will never serve again
    leases: int = 0
    open_sequences: int = 0
    running_batches: int = 0
    queued_requests: int = 0
    held_requests: int = 0  # waiting outside the queue, as a sequence's later steps do
    queued_rows: int = 0
    queued_bytes: int = 0
    limits: Sequence[BatchLimits] = ()  # of each of its queues; they shrink when memory runs out
    is_returning: bool = False  # its process has died, and another is loading it

    @property
    def is_idle(self) -> bool:
        return not (self.leases or self.open_sequences or (self.running_batches and not self.fault))


class Engine(Protocol):
    """Its methods are for the event loop."""

    description: Description

    def check_room(self, priority: int | None = None) -> None:
        """Raise OverloadedError if a request would be refused now. It saves reading one, and promises nothing."""

    def lease(self) -> Lease: ...

    def submit(self, group: Sequence[Request], on_done: OnDone) -> Ticket:
        """Each request ends exactly once, on its own: by `cancel`, or in a call of `on_done`.

        A refusal is a result like any other, and may come before this returns. An item's answer never does.
        """

    def snapshot(self) -> Snapshot: ...

    def close(self) -> None:
        """For its owner. Fails whoever still waits."""


async def infer(engine: Engine, request: Request) -> Sequence[Tensors]:
    """Raises the request's error. Cancelling the call drops the request."""
    future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
    ticket = engine.submit([request], lambda _, results: None if future.done() else future.set_result(results[0]))
    try:
        result = await future
    except asyncio.CancelledError:
        ticket.cancel(0)
        raise
    if isinstance(result, Exception):
        raise result
    return result


class Cancellable(Protocol):
    def cancel(self) -> None: ...


# Starts one request, or raises its refusal. The callback then runs once, later, unless the request is cancelled.
Start = Callable[[Request, Callable[[Result], None]], Cancellable]


class OneByOne:
    """The ticket of a group whose requests each go their own way. Engines build their `submit` on it."""

    __slots__ = ("_on_done", "_running")

    def __init__(self, start: Start, group: Sequence[Request], on_done: OnDone) -> None:
        self._on_done = on_done
        self._running: dict[int, Cancellable] = {}
        for place, request in enumerate(group):
            try:
                self._running[place] = start(request, partial(self._end, place))
            except Exception as error:
                self._end(place, error)

    def cancel(self, place: int) -> None:
        if running := self._running.pop(place, None):
            running.cancel()

    def _end(self, place: int, result: Result) -> None:
        self._running.pop(place, None)
        tell(self._on_done, (place,), (result,))


def tell(on_done: OnDone, places: Sequence[int], results: Sequence[Result]) -> None:
    """One caller's failing callback must not cost the others their answers."""
    try:
        on_done(places, results)
    except Exception:
        log.exception("a request's callback failed")
