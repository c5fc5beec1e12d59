"""Takes the calls that arrive in one turn of the loop through their steps together.

It has only the plain way. A caller that it cannot take, or whose result is unusual, is handed to a `Call`.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from time import monotonic
from typing import Any, Generic, Protocol, TypeVar

from jitney.protocols.bodies import compression
from jitney.protocols.open_inference.oip_request import JSON_LENGTH
from jitney.protocols.templates import Template, learn_request
from jitney.protocols.wire import Decoder, Headers
from jitney.serving import sizes
from jitney.serving.budget import Holding
from jitney.serving.call import Call
from jitney.serving.routes import Route, Target
from jitney.serving.service import Service
from jitney.serving.sizes import SMALL_BYTES
from jitney.telemetry.tracing import ASKS_FOR_TIMING
from jitney_runtime.core.engine import Engine, Ticket
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.footprint import bytes_in
from jitney_runtime.core.request import Result, Stack, StackedAnswers
from jitney_runtime.core.stats import RequestCounts

MAX_TEMPLATES = 8
MAX_KIND_CHARACTERS = 1024
# Learning costs a few decodings, so after each try this many groups, doubling, go by without one.
LONGEST_REST = 1024
# Answers larger than this in all are written on a thread, one at a time.
MAX_ANSWER_BYTES = 4 * SMALL_BYTES
_READ_BY_DECODERS = (JSON_LENGTH, b"content-type", b"accept")

C = TypeVar("C")
C_contra = TypeVar("C_contra", contravariant=True)


class Carrier(Protocol[C_contra]):
    """A transport. Its callers are whatever objects it likes."""

    def open_call(self, caller: C_contra) -> Call:
        """The caller leaves its group, and goes on as this call."""

    def answer(self, callers: Sequence[C_contra], bodies: Sequence[bytes], headers: Any) -> None:
        """Send each caller a 200."""


@dataclass(frozen=True, eq=False)
class Kind:
    """What a group's calls have in common. Equal ones are the same object, which is quick to look up."""

    route: Route
    headers: tuple[tuple[bytes, bytes], ...]  # those that decoders read
    accepted_encodings: bytes | None


_kind = lru_cache(maxsize=4096)(Kind)


def kind_of(service: Service, route: Route, headers: Headers, body_bytes: int) -> Kind | None:
    """None if a call needs something that a group does not do."""
    is_watched = service.logs_access or service.tracer or ASKS_FOR_TIMING in headers
    if is_watched or b"content-encoding" in headers or body_bytes > min(SMALL_BYTES, service.max_body_bytes):
        return None
    read = tuple((name, headers[name]) for name in _READ_BY_DECODERS if name in headers)
    accepted = headers.get(b"accept-encoding")
    # Kinds are remembered, and these are callers' text.
    is_short = len(repr((route.target, read, accepted))) < MAX_KIND_CHARACTERS
    return _kind(route, read, accepted) if is_short else None


class Templates:
    """Those of one decoder, for one kind of call."""

    def __init__(self) -> None:
        self.known: list[Template] = []
        self._rest = self._next_rest = 0

    def learn(self, body: bytes, decoder: Decoder, headers: Headers) -> Template | None:
        if self._rest:
            self._rest -= 1
            return None
        self._rest, self._next_rest = self._next_rest, min(2 * self._next_rest + 1, LONGEST_REST)
        template = learn_request(body, lambda each: decoder.decode(each, headers))
        if template is not None:
            self.known = [template, *self.known[: MAX_TEMPLATES - 1]]
        return template


class Gatherer(Generic[C]):
    """One transport's groups that are still open."""

    def __init__(self, service: Service, carrier: Carrier[C]) -> None:
        self._service, self._carrier = service, carrier
        self._open: dict[Kind, Group[C]] = {}

    def add(self, kind: Kind, caller: C, body: bytes) -> "Group[C]":
        group = self._open.get(kind)
        if group is None:
            group = self._open[kind] = Group(self._service, self._carrier, kind)
            # Once the loop has read whatever else is there already. It never waits for more.
            asyncio.get_running_loop().call_soon(self._close, kind)
        group.callers.append(caller)
        group.bodies.append(body)
        return group

    def _close(self, kind: Kind) -> None:
        self._open.pop(kind).run()


class Group(Generic[C]):
    def __init__(self, service: Service, carrier: Carrier[C], kind: Kind) -> None:
        self.started = monotonic()
        self._service, self.carrier, self.kind = service, carrier, kind
        self.callers: list[C] = []  # these two until it runs
        self.bodies: list[bytes] = []
        self._flights: list[_Flight[C]] = []

    def abandon(self, caller: C) -> None:
        """The caller has gone."""
        if caller in self.callers:
            del self.bodies[self.callers.index(caller)]
            self.callers.remove(caller)
            self.carrier.open_call(caller).abandon()
        for flight in self._flights:
            flight.abandon(caller)

    def run(self) -> None:
        callers, bodies, self.callers, self.bodies = self.callers, self.bodies, [], []
        try:
            if len(callers) > 1:
                callers, bodies = self._submit_those_that_fit(callers, bodies)
        except JitneyError:
            pass  # each call will meet it for itself
        for caller, body in zip(callers, bodies, strict=True):
            call = self.carrier.open_call(caller)
            if call.admit(len(body)):
                call.run(body)

    def _submit_those_that_fit(self, callers: list[C], bodies: list[bytes]) -> tuple[list[C], list[bytes]]:
        """Gives the rest."""
        service, route, headers = self._service, self.kind.route, self.kind.headers
        assert isinstance(route.target, Target)
        versions = service.repository.versions(route.target.model)
        entry, engine = versions.for_request(route.target.version)
        is_shared_out = versions.canary_share and route.target.version is None
        if engine is None or is_shared_out or not engine.description.takes_stacks:
            return callers, bodies
        engine.check_room()
        decoder = service.decoder(engine, route.wire_format)
        if decoder.is_slow or service.budget.body_bytes() > service.budget.body_limit:
            return callers, bodies
        templates: Templates = service.kept_for(engine, (route.wire_format, headers), Templates)
        for known in [*templates.known, None]:
            template = known or templates.learn(bodies[0], decoder, dict(headers))
            if template is None:
                break
            stack, fits = template.read(bodies)
            if stack.size:
                holding = Holding(service.budget)
                if not holding.try_to_hold(bytes_in([stack.tensors]) + stack.size * sizes.CALL_BYTES):
                    break
                flight = _Flight(self, engine, entry.requests, template, list(compress(callers, fits)), holding)
                self._flights.append(flight)
                flight.submit(stack)
            if stack.size == len(bodies):
                return [], []
            others = [not each for each in fits]
            callers, bodies = list(compress(callers, others)), list(compress(bodies, others))
        return callers, bodies


class _Flight(Generic[C]):
    """Those of a group's callers that were submitted as one stack."""

    def __init__(
        self,
        group: Group[C],
        engine: Engine,
        counts: RequestCounts,
        template: Template,
        callers: list[C],
        holding: Holding,
    ) -> None:
        self._carrier = group.carrier
        self._started = group.started
        self._accepted = group.kind.accepted_encodings
        self._engine, self._counts, self._template = engine, counts, template
        self._callers: list[Any] = callers  # None for one that has left
        self._unanswered = len(callers)
        self._lease, self._holding = engine.lease(), holding
        self._ticket: Ticket | None = None  # dropped at the end, since it refers back to this

    def submit(self, stack: Stack) -> None:
        ticket = self._engine.submit(stack, self._on_done)
        self._ticket = ticket if self._unanswered else None

    def abandon(self, caller: C) -> None:
        if self._ticket is not None and caller in self._callers:
            place = self._callers.index(caller)
            self._ticket.cancel(place)
            self._hand_over(place).abandon()

    def _on_done(self, places: Sequence[int], results: Sequence[Result]) -> None:
        if not (isinstance(results, StackedAnswers) and self._answer_together(places, results)):
            for place, result in zip(places, results, strict=True):
                if self._callers[place] is not None:
                    self._hand_over(place).finish(result)

    def _answer_together(self, places: Sequence[int], answers: StackedAnswers) -> bool:
        if sum([each.nbytes for each in answers.tensors.values()]) > MAX_ANSWER_BYTES:
            return False
        template = self._template.reply_for(answers.tensors)
        bodies = template and template.write(answers.tensors)
        if not template or not bodies:
            return False
        if self._accepted and compression.choose_encoding(self._accepted, max(map(len, bodies))):
            return False
        everyone = self._callers
        if len(places) == len(everyone):
            callers, self._callers = everyone, []
        else:
            callers = [everyone[place] for place in places]
            for place in places:
                everyone[place] = None
        self._counts.by_outcome["success"] += len(callers)
        self._counts.success_seconds.observe(monotonic() - self._started, len(callers))
        self._count_off(len(callers))
        self._carrier.answer(callers, bodies, template.headers)
        return True

    def _hand_over(self, place: int) -> Call:
        caller, self._callers[place] = self._callers[place], None
        call = self._carrier.open_call(caller)
        call.take_over(self._engine, self._counts, self._template.decoded, self._started)
        self._count_off(1)
        return call

    def _count_off(self, callers: int) -> None:
        self._unanswered -= callers
        if not self._unanswered:
            self._lease.release()
            self._holding.release()
            self._ticket = None
