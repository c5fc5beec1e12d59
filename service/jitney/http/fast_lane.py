"""Carries plain inference requests from the socket to a group or a call, with no task, future or ASGI scope.

This is only a transport. Whatever is pipelined, chunked, compressed, large or back-pressured is left to FastAPI.
"""

import asyncio
import re
from collections.abc import Sequence
from time import monotonic
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from jitney.http.connection import PIECE_BYTES, Connection
from jitney.protocols.bodies import media
from jitney.protocols.open_inference.oip import OipDecoder
from jitney.protocols.predicting.forms import FormsDecoder
from jitney.protocols.wire import Headers, Reply, WireFormat
from jitney.serving.call import Call, given_id
from jitney.serving.groups import Gatherer, Group, Kind, kind_of
from jitney.serving.routes import Route, Target, invocation_route
from jitney.serving.service import Service
from jitney.serving.sizes import SMALL_BYTES
from jitney_runtime.core.footprint import LITTLE_BYTES

_FOR_UVICORN = frozenset([b"transfer-encoding", b"content-encoding", b"expect"])
# The name is printable ASCII without `"`, `#`, `?` or a slash, even an escaped one. FastAPI gets any other.
_MODEL = rb"/models/((?:(?!%2[fF])[!$-.0->@-~])+)(?:/versions/([0-9]+))?"
_ROUTES: dict[re.Pattern[bytes], WireFormat] = {
    re.compile(b"/v2%s/infer" % _MODEL): OipDecoder,
    re.compile(b"/v1%s:predict" % _MODEL): FormsDecoder,
}
MAX_REMEMBERED_HEADS = 4096
MAX_REMEMBERED_HEAD_BYTES = 1024

_NOTHING = memoryview(b"")

Header = tuple[bytes, bytes]


class _Head(Struct):
    """A request line and headers that the lane takes."""

    route: Route
    headers: Headers
    body_bytes: int
    keep_alive: bool
    request_id: bytes | None
    kind: Kind | None  # of the groups that it may join


class _Cycle(Struct):
    """Stands in for uvicorn's RequestResponseCycle, whose flags uvicorn reads and sets."""

    keep_alive: bool
    head: _Head
    response_complete: bool = False
    response_started: bool = False  # it stays so, since nothing may answer in its place
    disconnected: bool = False

    @property
    def message_event(self) -> asyncio.Event:
        return asyncio.Event()  # uvicorn sets it when the connection is lost, and nothing here waits for that


class _Lanes:
    """What a server's connections share. To a group, it is their carrier."""

    def __init__(self, service: Service) -> None:
        # Clients repeat their headers byte for byte, so those that the parser has accepted once need no second parse.
        self.known_heads: dict[bytes, _Head] = {}
        self.gather = Gatherer(service, self).add
        self._request_ids = service.request_ids

    def open_call(self, caller: "FastLane") -> Call:
        return caller.open_call()

    def answer(self, callers: Sequence["FastLane"], bodies: Sequence[bytes], headers: Sequence[Header]) -> None:
        opening, now = _opening(200, [*headers, *callers[0].server_state.default_headers]), monotonic()
        for lane, body, new_id in zip(callers, bodies, self._request_ids, strict=False):
            lane.write_reply(opening, new_id, body, now)


def fast_lane_for(service: Service) -> type["FastLane"]:
    return type("FastLane", (FastLane,), {"service": service, "_lanes": _Lanes(service)})


class FastLane(Connection):
    _lanes: _Lanes
    cycle: Any

    _head: _Head | None = None  # of the last request parsed, if the lane took it
    _body_left = 0
    _last_chunk = b""
    _requests_parsed = 0
    # The request that is not answered yet, and where it is. uvicorn's `cycle` may already be a later, pipelined one.
    _unanswered: _Cycle | None = None
    _call: Call | None = None
    _group: "Group[FastLane] | None" = None
    _unsent = _NOTHING  # of a large reply
    _last_active = 0.0
    _idle_timer: asyncio.TimerHandle | None = None

    def data_received(self, data: bytes) -> None:
        self._last_active = monotonic()
        if self.is_mid_request or len(data) > SMALL_BYTES or not self._is_free():
            super().data_received(data)
            return
        head_bytes, blank_line, body = data.partition(b"\r\n\r\n")
        head = self._lanes.known_heads.get(head_bytes)
        if head is not None and blank_line and head.body_bytes == len(body):
            if self.timeout_keep_alive_task is not None or self._upload_timer is not None:
                self._unset_keepalive_if_required()
                self._stop_upload_timer()
            self.cycle = self._unanswered = _Cycle(head.keep_alive and self._last_active < self.deadline, head)
            self._start(head, body)
            return
        self._head, self._requests_parsed = None, 0
        super().data_received(data)
        head, known_heads = self._head, self._lanes.known_heads
        is_one_request = self._requests_parsed == 1 and not self.is_mid_request
        if is_one_request and head and head.body_bytes == len(body) and len(head_bytes) <= MAX_REMEMBERED_HEAD_BYTES:
            if len(known_heads) >= MAX_REMEMBERED_HEADS:
                known_heads.clear()
            known_heads[head_bytes] = head

    def take_request(self) -> bool:
        self._requests_parsed += 1
        url, headers = self.url, dict(self.headers)
        inner_url = url.removeprefix(self.service.settings.root_path.encode())
        if b"/invocations" in (url, inner_url):
            route: Route | None = invocation_route(self.service, headers)
        else:
            route = _find_route(url) or _find_route(inner_url)
        if route is None or not self._can_take(headers):
            self._head = None
            return False
        length, keep_alive = int(headers[b"content-length"]), self.parser.should_keep_alive()
        # A group's templates are of JSON, as these two routes have it.
        may_join = route.wire_format is OipDecoder or (
            route.wire_format is FormsDecoder and media.is_json_both_ways(headers)
        )
        kind = kind_of(self.service, route, headers, length) if may_join else None
        head = self._head = _Head(route, headers, length, keep_alive, given_id(headers), kind)
        self.cycle = self._unanswered = _Cycle(keep_alive and self._last_active < self.deadline, head)
        self._body_left = length
        return True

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
        elif self._unanswered is not None:
            self._body_left -= len(body)
            if not self._body_left:
                self._last_chunk = body
            elif self._call is not None:
                self._call.receive(body)
            elif (call := self.open_call()).admit(self._head.body_bytes):
                call.receive(body)

    def finish_request(self) -> None:
        if self._head is None:
            super().finish_request()
        elif self._unanswered is not None:
            last_chunk, self._last_chunk = self._last_chunk, b""
            if self._call is None:
                self._start(self._head, last_chunk)
            else:
                self._call.run(last_chunk)

    def fail_request(self, error: Exception) -> None:
        if self._head is None:
            super().fail_request(error)
        else:
            (self._call or self.open_call()).refuse(error)

    def _start(self, head: _Head, body: bytes) -> None:
        if head.kind is not None:
            self._group = self._lanes.gather(head.kind, self, body)
        elif (call := self.open_call()).admit(len(body)):
            call.run(body)

    def open_call(self) -> Call:
        assert self._unanswered is not None
        head = self._unanswered.head
        self._group, self._call = None, Call(self.service, head.route, head.headers, self._respond)
        return self._call

    def _respond(self, reply: Reply) -> None:
        assert self._call is not None
        opening = _opening(reply.status, [*reply.headers, *self.server_state.default_headers])
        if len(reply.body) <= LITTLE_BYTES:
            self.write_reply(opening, self._call.id, reply.body, monotonic())
        else:
            assert self._unanswered is not None
            form = _KEEPING if self._unanswered.keep_alive else _CLOSING
            self._unsent = memoryview(reply.body)
            self._write_pieces(form % (opening, self._call.id, len(reply.body), b""))

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unsent:
            self.loop.call_soon(self._write_pieces)

    def _write_pieces(self, head: bytes = b"") -> None:
        """Each waits until the caller has read the last, so the reply is in the budget for as long as it is kept."""
        if self._call is None or not self._unsent or self.transport.is_closing():
            return
        self.transport.write(head)
        while self._unsent and not (self.flow.write_paused or self.transport.is_closing()):
            piece, self._unsent = bytes(self._unsent[:PIECE_BYTES]), self._unsent[PIECE_BYTES:]
            self.transport.write(piece)
        if not self._unsent:
            self._unsent = _NOTHING
            self._call.abandon()
            self._end_reply(monotonic())

    def write_reply(self, opening: bytes, new_id: bytes, body: bytes, now: float) -> None:
        cycle, transport = self._unanswered, self.transport
        assert cycle is not None
        if not transport.is_closing():
            form = _KEEPING if cycle.keep_alive else _CLOSING
            transport.write(form % (opening, cycle.head.request_id or new_id, len(body), body))
        self._end_reply(now)

    def _end_reply(self, now: float) -> None:
        cycle = self._unanswered
        assert cycle is not None
        cycle.response_complete, self._last_active = True, now
        self._unanswered = self._call = self._group = None
        if not cycle.keep_alive or self.transport.is_closing():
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
        if self._group is not None:
            self._group.abandon(self)
        elif self._unanswered is not None:
            (self._call or self.open_call()).abandon()
        super().connection_lost(exc)
        self.cycle = self._unanswered = self._call = None
        self._unsent = _NOTHING


_KEEPING = b"%sx-request-id: %s\r\ncontent-length: %d\r\n\r\n%s"
_CLOSING = b"%sconnection: close\r\nx-request-id: %s\r\ncontent-length: %d\r\n\r\n%s"


def _find_route(url: bytes) -> Route | None:
    for pattern, wire_format in _ROUTES.items():
        if found := pattern.fullmatch(url):
            return Route(wire_format, Target(unquote(found[1]), found[2].decode() if found[2] else None))
    return None


def _opening(status: int, headers: Sequence[Header]) -> bytes:
    return b"".join([STATUS_LINE[status], *[b"%s: %s\r\n" % header for header in headers]])
