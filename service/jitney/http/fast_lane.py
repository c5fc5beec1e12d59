"""Carries the plain infer request from the socket to the engine and back, with no task, future or ASGI scope.

This is only a transport: `Call` does the work in both lanes. Whatever is pipelined, chunked, compressed, large or
back-pressured is left to uvicorn and FastAPI.
"""

import asyncio
import re
from functools import partial
from time import monotonic
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from jitney.http.connection import Connection
from jitney.protocols.oip import OipDecoder
from jitney.protocols.wire import JSON_HEADERS, Headers, Reply
from jitney.serving.call import SMALL_BYTES, Call, Route, Target

_FOR_UVICORN = frozenset([b"transfer-encoding", b"content-encoding", b"expect"])
# The name is printable ASCII without `"`, `#`, `?` or a slash, even an escaped one. FastAPI gets any other.
_match_route = re.compile(rb"/v2/models/((?:(?!%2[fF])[!$-.0->@-~])+)(?:/versions/([0-9]+))?/infer").fullmatch
MAX_REMEMBERED_HEADS = 4096
MAX_REMEMBERED_HEAD_BYTES = 1024


class _Head(Struct):
    """A request line and headers that the lane takes."""

    route: Route
    headers: Headers
    body_bytes: int
    keep_alive: bool


class _Cycle(Struct):
    """Stands in for uvicorn's RequestResponseCycle, whose flags uvicorn reads and sets."""

    keep_alive: bool
    response_complete: bool = False
    response_started: bool = False  # it stays so, since a reply is written all at once
    disconnected: bool = False

    @property
    def message_event(self) -> asyncio.Event:
        return asyncio.Event()  # uvicorn sets it when the connection is lost, and nothing here waits for that


class FastLane(Connection):
    # Clients repeat their headers byte for byte, so those that the parser has accepted once need no second parse.
    known_heads: dict[bytes, _Head]
    cycle: Any

    _head: _Head | None = None  # of the last request parsed, if the lane took it
    _body_left = 0
    _last_chunk = b""
    _requests_parsed = 0
    _call: Call | None = None  # unanswered; `cycle` may already be a later, pipelined request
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
            call = self._begin(head)
            if call.admit(head.body_bytes):
                call.run(body)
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
        self._head = _Head(Route(OipDecoder, Target(model, version)), headers, length, keep_alive)
        self._body_left = length
        self._begin(self._head).admit(length)
        return True

    def _begin(self, head: _Head) -> Call:
        cycle = self.cycle = _Cycle(head.keep_alive and self._last_active < self.deadline)
        call = self._call = Call(self.service, head.route, head.headers, partial(self._respond, cycle))
        return call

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
        elif self._call is not None:
            self._body_left -= len(body)
            if self._body_left:
                self._call.receive(body)
            else:
                self._last_chunk = body

    def finish_request(self) -> None:
        if self._head is None:
            super().finish_request()
        elif self._call is not None:
            last_chunk, self._last_chunk = self._last_chunk, b""
            self._call.run(last_chunk)

    def _respond(self, cycle: _Cycle, reply: Reply) -> None:
        assert self._call is not None
        request_id, self._call, cycle.response_complete = self._call.id, None, True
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
        if self._call is not None:
            self._call.abandon()
        super().connection_lost(exc)
        self.cycle = self._call = None


def _opening(reply: Reply, server_headers: list[tuple[bytes, bytes]], keep_alive: bool) -> bytes:
    """A reply's first lines, up to its request id."""
    headers = [*reply.headers, *server_headers]
    if not keep_alive:
        headers.append((b"connection", b"close"))
    return b"".join([STATUS_LINE[reply.status], *[b"%s: %s\r\n" % header for header in headers], b"x-request-id: "])
