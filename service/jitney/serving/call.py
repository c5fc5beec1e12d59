"""One inference call, from its headers to its reply. Every transport hands its bytes to this one driver.

admit -> receive -> inflate -> find the model -> decode -> submit -> encode -> respond
"""

import asyncio
import logging
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from jitney.protocols.bodies import compression
from jitney.protocols.open_inference.oip import OipDecoder
from jitney.protocols.text_apis.vectors import ForOpenAiSdkError
from jitney.protocols.wire import Decoded, Decoder, Headers, Reply
from jitney.serving import sizes
from jitney.serving.budget import Holding
from jitney.serving.failures import classify, error_reply, message_of
from jitney.serving.routes import Route, Target
from jitney.serving.service import Service
from jitney.serving.sizes import HUGE_BYTES, SMALL_BYTES, UNASKED_BYTES
from jitney.telemetry.tracing import ASKS_FOR_TIMING, with_server_timing
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.engine import Engine, Lease, Ticket
from jitney_runtime.core.errors import (
    InvalidRequestError,
    JitneyError,
    NotFoundError,
    TooLargeError,
    UnknownSequenceError,
    shorten,
)
from jitney_runtime.core.footprint import LITTLE_BYTES, bytes_in
from jitney_runtime.core.request import Interval, Request, Result
from jitney_runtime.core.room import RoomWantedError, room_for
from jitney_runtime.core.stats import RequestCounts
from jitney_runtime.core.threads import Threads, background

HUNG_UP = 499

A = TypeVar("A")
R = TypeVar("R")
E = TypeVar("E", bound=BaseException)

_is_fit_id = re.compile(rb"[\x20-\x7e]{1,128}").fullmatch

log = logging.getLogger(__name__)


class Call:
    """A transport calls `admit`, `receive` for each part of the body, and `run`. Any of them may end the call.

    It ends exactly once: in `respond`, or by `abandon`. Until then it keeps its engine open. A reply of more than
    LITTLE_BYTES stays in the budget until the transport has sent it, and calls `abandon`.
    """

    __slots__ = (
        *("_body", "_holding", "_chunks", "_counts", "_decoded", "_decoder", "_engine", "_headers", "_lease"),
        *("_others", "_respond", "_route", "_service", "_started", "_target", "_ticket", "_timeline", "_work"),
        *("_first_error", "_input_bytes", "body_id", "deadline", "error", "id", "on_queued"),
    )

    _decoder: Decoder
    _decoded: Decoded

    def __init__(self, service: Service, route: Route, headers: Headers, respond: Callable[[Reply], None]) -> None:
        self._started = monotonic()
        self._service = service
        self._route = route
        self._headers = headers
        self._respond: Callable[[Reply], None] | None = respond  # None once it has ended
        self._target = route.target if isinstance(route.target, Target) else Target("")
        self._counts = service.unknown_model_counts
        self._engine: Engine | None = None
        self._lease: Lease | None = None
        self._ticket: Ticket | None = None
        self._work: asyncio.Future[Any] | None = None
        self._chunks: list[bytes] = []
        self._holding = Holding(service.budget)
        self._input_bytes = 0
        # These three are for a sequence that a roll-out may have left on another engine.
        self._others: list[Engine] | None = None
        self._body = b""
        self._first_error: Exception | None = None
        self._timeline: list[Interval] | None = [] if service.tracer or ASKS_FOR_TIMING in headers else None
        self.id = given_id(headers) or next(service.request_ids)
        self.body_id: str | None = None
        self.error: Exception | None = None  # that it ended with
        self.deadline = math.inf  # the transport's own, by time.monotonic
        self.on_queued: Callable[[], None] | None = None  # for a stream, whose next request must not overtake this one

    def admit(self, stated_bytes: int = 0) -> bool:
        """Refuses what can be refused without the body, which keeps refusals cheap. False if it has."""
        try:
            if self._target is self._route.target:
                self._choose_engine()
            self._check_size(stated_bytes)
            self._holding.check_body(0)
        except Exception as error:
            self.refuse(error)
        return self._respond is not None

    def receive(self, chunk: bytes) -> bool:
        """False if the call has ended."""
        if self._respond is not None:
            try:
                body_bytes = self._holding.body_bytes + len(chunk)
                self._check_size(body_bytes)
                self._holding.hold_body(body_bytes)
                self._chunks.append(chunk)
            except JitneyError as error:
                self.refuse(error)
        return self._respond is not None

    def run(self, last_chunk: bytes = b"") -> None:
        """The body is complete. A small one that comes whole is never held, since it is decoded at once."""
        if not self._chunks and len(last_chunk) <= min(SMALL_BYTES, self._service.max_body_bytes):
            self._step(bytes, last_chunk, False, self._on_body)
        elif self.receive(last_chunk):
            chunks, self._chunks = self._chunks, []
            self._step(b"".join, chunks, self._holding.body_bytes > HUGE_BYTES, self._on_body)

    def take_over(self, engine: Engine, counts: RequestCounts, decoded: Decoded, started: float) -> None:
        """From a group, which has submitted the request."""
        self._counts, self._decoded, self._started = counts, decoded, started
        self._target = Target(engine.description.name)
        self._use(engine)

    def finish(self, result: Result) -> None:
        if isinstance(result, Exception):
            self.refuse(result)
            return
        nbytes = bytes_in(result)
        if nbytes <= 2 * SMALL_BYTES and len(result) <= 16:
            self._step(self._encode, result, False, self._succeed)
        elif self._keep(self._input_bytes + 2 * nbytes):
            self._step(self._encode, result, True, self._succeed)

    def refuse(self, error: Exception) -> None:
        """End the call with an error, unless it has ended."""
        if respond := self._respond:
            status, outcome, _ = classify(error)
            self._fail(status, outcome, error)
            self.error = _without_frames(error)
            respond(error_reply(status, message_of(error), isinstance(error, ForOpenAiSdkError)))

    def abandon(self) -> None:
        """The caller has gone, or has its reply. Work that has not started is dropped."""
        if self._respond is not None:
            self._fail(HUNG_UP, "cancelled", None)
        elif self._work is None:
            self._holding.release()

    def _keep(self, nbytes: int) -> bool:
        """Counts an answer, or drops it. Never a sequence's: its state has moved on, so it must not be sent again."""
        is_kept = self._holding.try_to_hold(nbytes, by_force=self._decoded.request.sequence_id is not None)
        if not is_kept:
            self.refuse(self._service.budget.refusal())
        return is_kept

    def _choose_engine(self) -> None:
        repository = self._service.repository
        model, version, _ = self._target
        versions = repository.versions(model)
        try:
            entry, engine = versions.for_request(version)
        except NotFoundError as error:
            # The version has been replaced, but its open sequences still finish on it.
            entry = versions.stable
            engine = next(iter(repository.with_sequences(model, version)), None)
            if engine is None:
                raise
            self._first_error = error
        self._counts = entry.requests
        engine = engine or entry.ready_engine()
        engine.check_room()
        self._use(engine)

    def _use(self, engine: Engine) -> None:
        self._decoder = self._service.decoder(engine, self._route.wire_format)
        if self._lease is not None:
            self._lease.release()
        self._engine, self._lease = engine, engine.lease()

    def _check_size(self, body_bytes: int) -> None:
        limit = self._service.max_body_bytes
        if body_bytes > limit:
            raise TooLargeError(f"the body has at least {body_bytes} bytes, and the limit is {limit}")

    def _on_body(self, body: bytes) -> None:
        if encoding := self._headers.get(b"content-encoding"):
            inflate = partial(compression.decompress, encoding=encoding, max_bytes=self._service.max_body_bytes)
            nbytes = sizes.bytes_to_inflate(len(body), self._service.max_body_bytes)
            self._step_with_room(nbytes, inflate, body, self._on_inflated)
        else:
            self._find_model(body)

    def _on_inflated(self, body: bytes) -> None:
        self._holding.hold_body(len(body))
        self._holding.hold(0)
        self._find_model(body)

    def _find_model(self, body: bytes) -> None:
        if isinstance(self._route.target, Target):
            self._start_decoding(body)
        else:
            self._step(self._route.target, body, len(body) > SMALL_BYTES, partial(self._on_target, body))

    def _on_target(self, body: bytes, target: Target) -> None:
        self._target, self.body_id = target, target.body_id
        self._choose_engine()
        self._start_decoding(body)

    def _start_decoding(self, body: bytes) -> None:
        assert self._engine is not None
        if self._engine.description.sequence is not None:
            if self._others is None:
                candidates = self._service.repository.with_sequences(*self._target[:2])
                self._others = [engine for engine in candidates if engine is not self._engine]
            self._body = body
        self._input_bytes = sizes.bytes_to_decode(len(body))
        if self._decoder.is_slow or len(body) > SMALL_BYTES:
            self._step_with_room(self._input_bytes, self._decode, body, self._count_and_submit)
        else:
            self._holding.hold(self._input_bytes)
            self._step(self._decode, body, False, self._submit)

    def _decode(self, body: bytes) -> Decoded:
        if self._timeline is None:
            return self._decoder.decode(body, self._headers)
        return self._timed("decode", self._decoder.decode, body, self._headers)

    def _count_and_submit(self, decoded: Decoded) -> None:
        self._input_bytes = bytes_in(decoded.request.items) + len(self._body)
        self._holding.hold_body(0)
        self._holding.hold(self._input_bytes)
        self._submit(decoded)

    def _submit(self, decoded: Decoded) -> None:
        assert self._engine is not None
        request, self._decoded, self.body_id = decoded.request, decoded, decoded.id
        if self._holding.body_bytes:
            self._holding.hold_body(0)
        request.timeline = self._timeline
        if self.deadline != math.inf:
            request.timeout = min(max(self.deadline - monotonic(), 0), request.timeout or math.inf)
        if request.sequence_start:
            if self._first_error is not None:
                raise self._first_error
            for other in self._others or ():
                other.submit([Request((), sequence_id=request.sequence_id)], lambda places, results: None)
            self._others = None
        engine = self._engine
        ticket = engine.submit([request], self._on_result)
        if self._engine is engine:  # a refusal has neither ended the call nor moved it on
            self._ticket = ticket
            if self.on_queued is not None and not self._others:
                self.on_queued()

    def _on_result(self, _: Sequence[int], results: Sequence[Result]) -> None:
        self._ticket, result = None, results[0]
        if isinstance(result, UnknownSequenceError):
            self._try_next_engine(result)
        else:
            self.finish(result)

    def _try_next_engine(self, error: Exception) -> None:
        """This engine cannot read the request, or does not have its sequence. Another version may."""
        if self._first_error is None or isinstance(self._first_error, UnknownSequenceError):
            self._first_error = error
        if self._others:
            self._step(self._use, self._others.pop(0), False, lambda _: self._start_decoding(self._body))
        else:
            self.refuse(self._first_error)

    def _encode(self, answers: Sequence[Tensors]) -> Reply:
        if self._timeline is None:
            reply = self._decoded.encode(answers)
        else:
            reply = self._timed("encode", self._decoded.encode, answers)
        accepted = self._headers.get(b"accept-encoding")
        if accepted and (encoding := compression.choose_encoding(accepted, len(reply.body))):
            headers = (*reply.headers, (b"content-encoding", encoding))
            return Reply(reply.status, compression.compress(reply.body, encoding), headers)
        return reply

    def _succeed(self, reply: Reply) -> None:
        is_large = len(reply.body) > LITTLE_BYTES
        if is_large and not self._keep(len(reply.body)):
            return
        respond, seconds = self._respond, self._end("success", keeps_memory=is_large)
        assert respond is not None
        self._counts.success_seconds.observe(seconds)
        if self._service.logs_access:
            self._log(reply.status, seconds, None)
        if self._timeline is not None and ASKS_FOR_TIMING in self._headers:
            reply = Reply(reply.status, reply.body, with_server_timing(reply.headers, self._timeline, seconds))
        respond(reply)

    def _step_with_room(self, nbytes: int, work: Callable[[bytes], R], body: bytes, then: Callable[[R], None]) -> None:
        """Slow work on the body, once the budget has room. It starts again if it finds that it needs more."""

        def within_room(body: bytes) -> R | RoomWantedError:
            try:
                with room_for(max(nbytes, UNASKED_BYTES)):
                    return work(body)
            except RoomWantedError as wanted:
                return RoomWantedError(wanted.nbytes)

        def on_result(result: R | RoomWantedError) -> None:
            if isinstance(result, RoomWantedError):
                self._step_with_room(result.nbytes, work, body, then)
            else:
                then(result)

        def on_room(refusal: Exception | None) -> None:
            if refusal:
                self.refuse(refusal)
            else:
                self._step(within_room, body, True, on_result)

        self._holding.hold_body(len(body))
        self._holding.wait_to_hold(nbytes, on_room)

    def _step(self, work: Callable[[A], R], argument: A, is_slow: bool, then: Callable[[R], None]) -> None:
        """Slow work goes to a thread. An error in it, or in what follows, ends the call."""
        try:
            if not is_slow:
                then(work(argument))
                return
            self._work = self._threads().run(self._unless_ended, work, argument)
            self._work.add_done_callback(partial(self._on_work_done, then))
        except Exception as error:
            self._on_error(error)

    def _unless_ended(self, work: Callable[[A], R], argument: A) -> R | None:
        return work(argument) if self._respond is not None else None

    def _on_work_done(self, then: Callable[[R], None], work: "asyncio.Future[Any]") -> None:
        self._work, error = None, work.exception()
        if self._respond is None:
            self._holding.release()
            if error is not None:
                _without_frames(error)
        elif isinstance(error, Exception):
            self._on_error(error)
        else:
            self._step(asyncio.Future.result, work, False, then)

    def _on_error(self, error: Exception) -> None:
        if self._body and self._others and isinstance(error, InvalidRequestError):
            self._try_next_engine(error)
        else:
            self.refuse(error)

    def _threads(self) -> Threads:
        if self._holding.body_bytes > HUGE_BYTES and not (self._engine and self._decoder.is_slow):
            return self._service.huge_body_thread
        return self._service.threads(self._engine) if self._engine else background

    def _timed(self, name: str, work: Callable[..., R], *arguments: Any) -> R:
        assert self._timeline is not None
        started = monotonic()
        try:
            return work(*arguments)
        finally:
            self._timeline.append(Interval(name, started, monotonic(), {}))

    def _fail(self, status: int, outcome: str, error: Exception | None) -> None:
        service, model = self._service, self._target.model
        if self._ticket is not None:
            self._ticket.cancel(0)
        if self._counts is service.unknown_model_counts and model in service.repository.models:
            self._counts = service.repository.entry(model).requests  # it failed before it had a version
        seconds = self._end(outcome, keeps_memory=self._work is not None)  # a thread still has it
        self._counts.failure_seconds.observe(seconds)
        if service.logs_access or service.failure_log.allow():
            self._log(status, seconds, error)

    def _end(self, outcome: str, keeps_memory: bool) -> float:
        ended = monotonic()
        self._counts.by_outcome[outcome] += 1
        if self._lease is not None:
            self._lease.release()
        if not keeps_memory:
            self._holding.release()
        if self._timeline is not None and (tracer := self._service.tracer):
            facts = {"model": shorten(self._target.model), "request_id": self.id.decode()}
            if self._engine:
                facts["version"] = self._engine.description.version
            tracer.record(Interval("infer", self._started, ended, facts), self._timeline, self._headers, outcome)
        # Whoever still holds the call must not keep its tensors, or a replaced model, in memory.
        self._respond = self._engine = self._ticket = self._others = self._first_error = None
        self._chunks, self._body = [], b""
        if self._work is None:
            self._decoded = self._decoder = None  # type: ignore[assignment]
        return ended - self._started

    def _log(self, status: int, seconds: float, error: Exception | None) -> None:
        fields = {
            "request_id": self.id.decode(),
            "id": self.body_id and shorten(self.body_id, 128),
            "model": shorten(self._target.model),
            "status": status,
            "seconds": round(seconds, 6),
            "error": error and message_of(error),
            "failures_not_logged": self._service.failure_log.take_skipped() or None,
        }
        level = logging.WARNING if error else logging.INFO
        if status == 500:
            level = logging.ERROR
        log.log(level, "request", extra=fields, exc_info=None if isinstance(error, JitneyError) else error)


def given_id(headers: Headers) -> bytes | None:
    given = headers.get(b"x-request-id")
    return given if given and _is_fit_id(given) else None


def _without_frames(error: E) -> E:
    """Its frames hold the body, and through the call they hold the error: a cycle that only a collection would free."""
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return error


def count_refusal(service: Service, headers: Headers, error: Exception) -> tuple[Reply, bytes]:
    """For a request that is refused before it is a call, as for its key. Gives the reply and the request's id."""
    replies: list[Reply] = []
    call = Call(service, Route(OipDecoder, Target("")), headers, replies.append)
    call.refuse(error)
    return replies[0], call.id
