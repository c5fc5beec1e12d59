"""Carries the plain infer request from the socket to the engine and back, with no task, future or ASGI scope.

This is only a transport: `Call` does the work in both lanes. Whatever is pipelined, chunked, compressed, large or
back-pressured is left to uvicorn and FastAPI.
"""

import asyncio
from time import monotonic
from typing import Any
from urllib.parse import quote

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from jitney.call import SMALL_BYTES, Call, is_small
from jitney.protocols.oip import OipExchange
from jitney.protocols.wire import Headers, Reply
from jitney.service import Service
from jitney_runtime.request import Cancellable, Result

_FOR_UVICORN = frozenset([b"transfer-encoding", b"content-encoding", b"expect", b"upgrade"])


def protocol_for(service: Service) -> type[asyncio.Protocol]:
    routes: dict[bytes, tuple[str, str | None]] = {}
    for name, entry in service.repository.entries.items():
        path, version = f"/v2/models/{quote(name)}", entry.source.version
        routes[f"{path}/infer".encode()] = (name, None)
        routes[f"{path}/versions/{version}/infer".encode()] = (name, version)
    return type("BoundFastLane", (FastLane,), {"service": service, "routes": routes})


class _Cycle:
    """Stands in for uvicorn's RequestResponseCycle. uvicorn reads and sets the attributes on the class."""

    response_started = False
    response_complete = False
    disconnected = False

    ticket: Cancellable | None = None

    def __init__(self, lane: "FastLane", call: Call, version: str | None, keep_alive: bool) -> None:
        self.lane = lane
        self.call = call
        self.version = version
        self.keep_alive = keep_alive
        self.body = b""

    @property
    def message_event(self) -> asyncio.Event:
        return asyncio.Event()  # uvicorn sets it when the connection is lost, and nothing here waits for that

    def start(self) -> None:
        call, body = self.call, self.body
        self.body = b""
        try:
            call.admit(self.version, len(body))
            self.ticket = call.engine.submit(call.decode(body, OipExchange), self.on_result)
        except Exception as error:
            self.lane.respond(self, call.fail(error))

    def on_result(self, result: Result) -> None:
        call = self.call
        if isinstance(result, Exception):
            self.lane.respond(self, call.fail(result))
        elif not is_small(result):
            self.ticket = self.lane.loop.run_in_executor(None, call.encode, result)  # type: ignore[assignment]
            self.ticket.add_done_callback(self._on_encoded)  # type: ignore[union-attr]
        else:
            try:
                reply = call.succeed(call.encode(result))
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


class FastLane(HttpToolsProtocol):
    service: Service
    routes: dict[bytes, tuple[str, str | None]]
    cycle: Any

    _reading: _Cycle | None = None  # the lane's request whose body is arriving
    _unanswered: _Cycle | None = None  # `cycle` may already be a later, pipelined request
    _last_active = 0.0
    _idle_timer: asyncio.TimerHandle | None = None
    _server_headers: tuple[list[tuple[bytes, bytes]] | None, bytes] = (None, b"")

    def on_message_begin(self) -> None:
        self.url = b""
        self.headers = []
        self.expect_100_continue = False
        self._last_active = monotonic()

    def on_headers_complete(self) -> None:
        route, headers = self.routes.get(self.url), dict(self.headers)
        if route is None or not self._can_take(headers):
            self._hand_to_uvicorn()
            return
        keep_alive = self.parser.should_keep_alive() and self._last_active < self.deadline
        call = Call(self.service, route[0], headers)
        self.cycle = self._reading = self._unanswered = _Cycle(self, call, route[1], keep_alive)

    def _can_take(self, headers: Headers) -> bool:
        return (
            (self.cycle is None or self.cycle.response_complete)
            and int(headers.get(b"content-length", SMALL_BYTES + 1)) <= SMALL_BYTES
            and _FOR_UVICORN.isdisjoint(headers)
            and not self.flow.write_paused
            and self.parser.get_method() == b"POST"
            and self.parser.get_http_version() == "1.1"
        )

    def _hand_to_uvicorn(self) -> None:
        url, headers, expects_continue = self.url, self.headers, self.expect_100_continue
        super().on_message_begin()
        self.url, self.expect_100_continue = url, expects_continue
        self.headers += headers
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._reading is None:
            super().on_body(body)
        else:
            self._reading.body += body

    def on_message_complete(self) -> None:
        cycle, self._reading = self._reading, None
        if cycle is None:
            super().on_message_complete()
        else:
            cycle.start()

    def respond(self, cycle: _Cycle, reply: Reply) -> None:
        cycle.response_started = cycle.response_complete = True
        cycle.ticket = self._unanswered = None
        if self.transport.is_closing():
            return
        if self._server_headers[0] is not self.server_state.default_headers:
            self._server_headers = (self.server_state.default_headers, _lines(self.server_state.default_headers))
        self.transport.write(
            b"%s%s%s%s: %s\r\ncontent-length: %d\r\n%s\r\n%s"
            % (
                STATUS_LINE[reply.status],
                self._server_headers[1],
                _lines(reply.headers),
                *cycle.call.id_header,
                len(reply.body),
                b"" if cycle.keep_alive else b"connection: close\r\n",
                reply.body,
            )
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
        is_busy = not self.cycle.response_complete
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
        self.cycle = self._reading = self._unanswered = None


def _lines(headers: "list[tuple[bytes, bytes]] | tuple[tuple[bytes, bytes], ...]") -> bytes:
    return b"".join([b"%s: %s\r\n" % header for header in headers])
