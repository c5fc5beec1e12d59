"""An engine in another process: the borrower's end of a channel, and the lender's."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakSet

from msgspec.structs import replace

from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import Engine, Lease, OnDone, Snapshot, Ticket, tell
from jitney_runtime.core.errors import DeviceError, NotReadyError, OverloadedError, UnknownSequenceError
from jitney_runtime.core.request import Interval, Request, Result, Stack, StackedAnswers
from jitney_runtime.core.stats import ModelStats
from jitney_runtime.remote.backlog import Backlog, bytes_in_group, bytes_in_results, must_cross
from jitney_runtime.remote.channel import Channel, portable

FULL_POLL_SECONDS = 0.005

Timelines = dict[int, list[Interval]]  # by place


class RemoteEngine:
    def __init__(self, borrower: "Borrower", number: int, description: Description) -> None:
        self.description = description
        self.number = number
        self.last = Snapshot(ModelStats())  # as much of it as the lender sends
        self.why_full: str | None = None
        self._borrower = borrower
        self._leases: set[Lease] = set()

    def check_room(self, priority: int | None = None) -> None:
        if self.why_full is not None:
            raise OverloadedError(self.why_full)

    def lease(self) -> Lease:
        return Lease(self._leases)

    def submit(self, group: Sequence[Request], on_done: OnDone) -> Ticket:
        return self._borrower.submit(self.number, group, on_done)

    def snapshot(self) -> Snapshot:
        return replace(self.last, leases=len(self._leases))

    def close(self) -> None:
        """The lender may now close it."""
        self._borrower.channel.send("release", self.number)


class _Sent:
    """A borrower's ticket."""

    __slots__ = ("borrower", "number", "on_done", "open_places", "timelines")

    def __init__(self, borrower: "Borrower", number: int, group: Sequence[Request], on_done: OnDone) -> None:
        self.borrower, self.number, self.on_done = borrower, number, on_done
        self.open_places = set(range(len(group)))
        self.timelines = _timelines(group)

    def cancel(self, place: int) -> None:
        if place in self.open_places:
            self.close([place])
            self.borrower.channel.send("cancel", self.number, place)

    def close(self, places: Sequence[int]) -> None:
        self.open_places.difference_update(places)
        if not self.open_places:
            self.borrower.tickets.pop(self.number, None)

    def fail(self, error: Exception) -> None:
        for place in sorted(self.open_places):
            if place in self.open_places:  # an earlier one's callback may have cancelled it
                self.close([place])
                tell(self.on_done, [place], [error])


class Borrower:
    """A channel's peer. Whoever makes it sets `channel`."""

    channel: Channel

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self.engines: dict[int, RemoteEngine] = {}
        self.tickets: dict[int, _Sent] = {}
        self._numbers = count()

    def submit(self, engine: int, group: Sequence[Request], on_done: OnDone) -> Ticket:
        ticket = _Sent(self, next(self._numbers), group, on_done)
        if self.channel.is_lost:
            ticket.fail(NotReadyError("the model's process has died, and is being restarted"))
        elif not self._backlog.admit(self.channel, bytes_in_group(group), must_cross(group)):
            asyncio.get_running_loop().call_soon(ticket.fail, self._backlog.refusal())
        elif ticket.open_places:
            self.tickets[ticket.number] = ticket
            self.channel.send("submit", ticket.number, engine, group)
        return ticket

    def on_done(self, number: int, places: Sequence[int], results: Sequence[Result], timelines: Timelines) -> None:
        ticket = self.tickets.get(number)
        if ticket is None:
            return
        if not ticket.open_places.issuperset(places):  # a cancellation crossed with this
            kept = [index for index, place in enumerate(places) if place in ticket.open_places]
            places, results = [places[index] for index in kept], [results[index] for index in kept]
        for place, intervals in timelines.items():
            ticket.timelines[place] += intervals
        if places:
            ticket.close(places)
            tell(ticket.on_done, places, results)

    def on_full(self, number: int, why: str | None) -> None:
        if number in self.engines:
            self.engines[number].why_full = why

    def on_lost(self) -> None:
        for engine in self.engines.values():
            engine.why_full = None
        for ticket in list(self.tickets.values()):
            ticket.fail(DeviceError("the model's process died while it held this request; the log has the cause"))


class _Running:
    """A borrower's ticket, as the lender holds it."""

    __slots__ = ("lease", "must_cross", "open_places", "ticket", "timelines")
    ticket: Ticket

    def __init__(self, engine: Engine, group: Sequence[Request]) -> None:
        self.lease = engine.lease()
        self.must_cross = must_cross(group)
        self.open_places = set(range(len(group)))
        self.timelines = _timelines(group)
        for intervals in self.timelines.values():
            intervals.clear()  # the borrower has these already


class Lender:
    """A channel's peer. Whoever makes it sets `channel`. A borrower that dies keeps no lease and no ticket."""

    channel: Channel

    def __init__(self, find: Callable[[int], Engine | None], backlog: Backlog) -> None:
        """`find` gives an engine by its number, for one that is no longer held for the borrower."""
        self._find, self._backlog = find, backlog
        self._held: dict[int, tuple[Engine, Lease]] = {}
        self._running: dict[int, _Running] = {}
        self._told_full: WeakSet[Engine] = WeakSet()

    def hold(self, number: int, engine: Engine) -> None:
        """Keeps the engine open until the borrower releases it."""
        self._held[number] = engine, engine.lease()

    def note_work(self) -> None:
        """Called before anything that changes an engine's snapshot is told."""

    def on_release(self, number: int) -> None:
        if number in self._held:
            self._held.pop(number)[1].release()

    def on_submit(self, ticket: int, number: int, group: Sequence[Request]) -> None:
        self.note_work()
        engine = self._held[number][0] if number in self._held else self._find(number)
        if engine is None:  # it had been replaced, and was kept only for its sequences
            error = UnknownSequenceError("the sequence is unknown: the version that it ran on has been replaced")
            self.channel.send("done", ticket, range(len(group)), [error] * len(group), {})
            return
        running = self._running[ticket] = _Running(engine, group)
        running.ticket = engine.submit(group, partial(self._on_done, ticket, number, engine))
        self._tell_room(number, engine)

    def on_cancel(self, ticket: int, place: int) -> None:
        self.note_work()
        if running := self._running.get(ticket):
            running.ticket.cancel(place)
            self._close(ticket, [place])

    def on_lost(self) -> None:
        for ticket, running in list(self._running.items()):
            for place in list(running.open_places):
                self.on_cancel(ticket, place)
        for number in list(self._held):
            self.on_release(number)

    def _on_done(self, ticket: int, number: int, engine: Engine, places: Sequence[int], results: Any) -> None:
        self.note_work()
        running = self._running[ticket]
        timelines = running.timelines
        if not self._backlog.admit(self.channel, bytes_in_results(results), running.must_cross):
            results = [self._backlog.refusal()] * len(places)
        elif type(results) is not StackedAnswers:
            results = [portable(each) if isinstance(each, Exception) else each for each in results]
        if self._told_full:
            self._tell_room(number, engine)
        own = {place: timelines[place] for place in places if place in timelines} if timelines else {}
        self.channel.send("done", ticket, list(places), results, own)
        self._close(ticket, places)

    def _close(self, ticket: int, places: Sequence[int]) -> None:
        running = self._running[ticket]
        running.open_places.difference_update(places)
        if not running.open_places:
            self._running.pop(ticket).lease.release()

    def _tell_room(self, number: int, engine: Engine) -> None:
        """A borrower that knows the queue to be full refuses requests without reading them."""
        try:
            engine.check_room()
        except OverloadedError as error:
            if engine not in self._told_full:
                self._told_full.add(engine)
                self.channel.send("full", number, str(error))
                self._poll_room(number, engine)
        else:
            if self._told_full and engine in self._told_full:
                self._told_full.discard(engine)
                self.channel.send("full", number, None)

    def _poll_room(self, number: int, engine: Engine) -> None:
        """Other borrowers' requests make room too, and this one does not hear of those."""

        def look() -> None:
            if engine in self._told_full and not self.channel.is_lost:
                self._tell_room(number, engine)
                self._poll_room(number, engine)

        asyncio.get_running_loop().call_later(FULL_POLL_SECONDS, look)


def _timelines(group: Sequence[Request]) -> Timelines:
    if type(group) is Stack:
        return {}
    return {place: request.timeline for place, request in enumerate(group) if request.timeline is not None}
