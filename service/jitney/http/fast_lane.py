"""Carries the plain infer request from the socket to the engine and back, with no task, future or ASGI scope.

This is only a transport: `Call` does the work in both lanes. Whatever is pipelined, chunked, compressed, large or
back-pressured is left to uvicorn and FastAPI.
"""

import asyncio
import re
from time import monotonic
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from jitney.http.connection import Connection
from jitney.protocols.oip import OipDecoder
from jitney.protocols.wire import JSON_HEADERS, Headers, Reply
from jitney.serving.call import SMALL_BYTES, Call, is_small
from jitney.serving.timed_call import call_class
from jitney_runtime.core.errors import OverloadedError
from jitney_runtime.core.request import Cancellable, Result

_FOR_UVICORN = frozenset([b"transfer-encoding", b"content-encoding", b"expect"])
# The name is printable ASCII without `"`, `#`, `?` or a slash, even an escaped one. FastAPI gets any other.
_match_route = re.compile(rb"/v2/models/((?:(?!%2[fF])[!$-.0->@-~])+)(?:/versions/([0-9]+))?/infer").fullmatch
MAX_REMEMBERED_HEADS = 4096
MAX_REMEMBERED_HEAD_BYTES = 1024


class _Head(Struct):
    """A request line and headers that the lane takes."""

    model: str
    version: str | None
    headers: Headers
    body_bytes: int
    keep_alive: bool
    call_class: type[Call]


class _Cycle(Struct):
    """Stands in for uvicorn's RequestResponseCycle, whose flags uvicorn reads and sets."""

    lane: "FastLane"
    call: Call
    keep_alive: bool
    response_complete: bool = False
    response_started: bool = False  # it stays so, since a reply is written all at once
    disconnected: bool = False
    ticket: "Cancellable | asyncio.Future[Reply] | None" = None

    @property
    def message_event(self) -> asyncio.Event:
        return asyncio.Event()  # uvicorn sets it when the connection is lost, and nothing here waits for that

    def start(self, head: _Head, body: bytes) -> None:
        call = self.call
        try:
            call.admit(head.version, OipDecoder)
            call.check_size(len(body))
            decoded = call.decode(body)
            if decoded.engine.sequences is not None and call.follow_sequence():
                decoded = call.decode(body)
            self.ticket = decoded.engine.submit(decoded.requests[0], self.on_result)
        except Exception as error:
            self.lane.respond(self, call.fail(error))

    def on_result(self, result: Result) -> None:
        call = self.call
        if isinstance(result, Exception):
            self.lane.respond(self, call.fail(result))
        elif not is_small(answers := [result]):
            self.ticket = call.off_the_loop(call.encode, answers)
            self.ticket.add_done_callback(self._on_encoded)
        else:
            try:
                reply = call.succeed(call.encode(answers))
            except Exception as error:
                reply = call.fail(error)
            self.lane.respond(self, reply)

    def _on_encoded(self, encoded: "asyncio.Future[Reply]") -> None:
        if not self.disconnected:
            error = encoded.exception()
            reply = self.call.fail(error) if isinstance(error, Exception) else self.call.succeed(encoded.result())
            self.lane.respond(self, reply)

    def abandon(self) -> None:
        self.disconnected = True
        if self.ticket is not None:
            self.ticket.cancel()
        self.call.abandon()


class FastLane(Connection):
    # Clients repeat their headers byte for byte, so those that the parser has accepted once need no second parse.
    known_heads: dict[bytes, _Head]
    cycle: Any

    _head: _Head | None = None  # of the last request parsed, if the lane took it
    _body = b""
    _requests_parsed = 0
    _unanswered: _Cycle | None = None  # `cycle` may already be a later, pipelined request
    _last_active = 0.0
    _idle_timer: asyncio.TimerHandle | None = None
    # For a 200 in JSON, with the server's headers that it was made from. uvicorn replaces those every second.
    _usual_opening: tuple[list[tuple[bytes, bytes]] | None, bytes] = (None, b"")

    def data_received(self, data: bytes) -> None:
        self._last_active = monotonic()
        if self.is_mid_request or len(data) > SMALL_BYTES or not self._is_free():
            super().data_received(data)
            return
        head_bytes, blank_line, body = data.partition(b"\r\n\r\n")
        head = self.known_heads.get(head_bytes)
        if head is not None and blank_line and head.body_bytes == len(body):
            if self.timeout_keep_alive_task is not None or self._upload_timer is not None:
                self._unset_keepalive_if_required()
                self._stop_upload_timer()
            self._begin(head).start(head, body)
            return
        self._head, self._requests_parsed = None, 0
        super().data_received(data)
        head = self._head
        is_one_request = self._requests_parsed == 1 and not self.is_mid_request
        if is_one_request and head and head.body_bytes == len(body) and len(head_bytes) <= MAX_REMEMBERED_HEAD_BYTES:
            if len(self.known_heads) >= MAX_REMEMBERED_HEADS:
                self.known_heads.clear()
            self.known_heads[head_bytes] = head

    def take_request(self) -> bool:
        self._requests_parsed += 1
        route, headers = _match_route(self.url), dict(self.headers)
        if route is None or not self._can_take(headers):
            self._head = None
            return False
        model, version = unquote(route[1]), (route[2] and route[2].decode()) or None
        length, keep_alive = int(headers[b"content-length"]), self.parser.should_keep_alive()
        self._head = _Head(model, version, headers, length, keep_alive, call_class(self.service, headers))
        self._begin(self._head)
        return True

    def _begin(self, head: _Head) -> _Cycle:
        call = head.call_class(self.service, head.headers, head.model)
        cycle = self.cycle = self._unanswered = _Cycle(
            self, call, head.keep_alive and self._last_active < self.deadline
        )
        return cycle

    def _is_free(self) -> bool:
        return (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused

    def _can_take(self, headers: Headers) -> bool:
        return (
            self._is_free()
            and int(headers.get(b"content-length", SMALL_BYTES + 1)) <= SMALL_BYTES
            and _FOR_UVICORN.isdisjoint(headers)
            and self.parser.get_method() == b"POST"
            and self.parser.get_http_version() == "1.1"
            and self.service.keys.allow(headers.get(b"authorization"))
        )

    def on_body(self, body: bytes) -> None:
        if self._head is None:
            super().on_body(body)
        elif not self.cycle.response_complete:
            self._body += body
            try:
                if len(self._body) < self._head.body_bytes:
                    self.cycle.call.hold_body(len(self._body))
            except OverloadedError as error:
                self._body = b""
                self.respond(self.cycle, self.cycle.call.fail(error))

    def finish_request(self) -> None:
        if self._head is None:
            super().finish_request()
        elif not self.cycle.response_complete:
            body, self._body = self._body, b""
            self.cycle.call.release_body()
            self.cycle.start(self._head, body)

    def respond(self, cycle: _Cycle, reply: Reply) -> None:
        cycle.response_complete = True
        request_id = cycle.call.id
        cycle.ticket = self._unanswered = None
        del cycle.call  # an idle connection must not keep a replaced model in memory
        if self.transport.is_closing():
            return
        server_headers = self.server_state.default_headers
        if reply.headers is JSON_HEADERS and reply.status == 200 and cycle.keep_alive:
            if self._usual_opening[0] is not server_headers:
                self._usual_opening = (server_headers, _opening(reply, server_headers, keep_alive=True))
            opening = self._usual_opening[1]
        else:
            opening = _opening(reply, server_headers, cycle.keep_alive)
        self.transport.write(
            b"%s%s\r\ncontent-length: %d\r\n\r\n%s" % (opening, request_id, len(reply.body), reply.body)
        )
        self._last_active = monotonic()
        if not cycle.keep_alive:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()
        elif self._idle_timer is None:
            self._idle_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def _close_if_idle(self) -> None:
        """One timer that looks back, where uvicorn would set and cancel one for every request."""
        is_busy = self.is_mid_request or not self.cycle.response_complete
        left = self.timeout_keep_alive - (0 if is_busy else monotonic() - self._last_active)
        if left > 0:
            self._idle_timer = self.loop.call_later(left, self._close_if_idle)
        else:
            self.transport.close()

    def on_response_complete(self) -> None:
        self._last_active = monotonic()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        if self._unanswered is not None:
            self._unanswered.abandon()
        super().connection_lost(exc)
        self.cycle = self._unanswered = None


def _opening(reply: Reply, server_headers: list[tuple[bytes, bytes]], keep_alive: bool) -> bytes:
    """A reply's first lines, up to its request id."""
    headers = [*reply.headers, *server_headers, *[(b"connection", b"close")] * (not keep_alive)]
    return b"".join([STATUS_LINE[reply.status], *[b"%s: %s\r\n" % header for header in headers], b"x-request-id: "])
