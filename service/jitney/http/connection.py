"""uvicorn's HTTP connection, with the limits on slow and endless requests and readers that it leaves to us."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import httptools
from starlette.requests import Request
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from jitney.serving.call import count_refusal
from jitney.serving.failures import LongHeadersError, SlowUploadError, classify, error_reply
from jitney.serving.service import Service
from jitney_runtime.core.errors import InvalidRequestError

MAX_HEAD_BYTES = 2**16
PIECE_BYTES = 2**18  # of a large reply
_REFUSAL = "jitney_refusal"


def refusal_of(request: Request) -> Exception | None:
    """What the connection itself has answered, when a route sees only that the caller has gone."""
    refusal: Exception | None = request.scope.get("state", {}).get(_REFUSAL)
    return refusal


class _CycleTransport(NamedTuple):
    """All that uvicorn's cycle uses of a transport."""

    write: Callable[[bytes], None]
    is_closing: Callable[[], bool]
    close: Callable[[], None]


class Connection(HttpToolsProtocol):
    service: Service

    is_mid_request = False  # the parser holds part of one
    _head_bytes: int | None = None  # so far, while a request's headers are incomplete
    _upload_timer: asyncio.TimerHandle | None = None
    _is_lingering = False  # the last reply has gone, and whatever still arrives is thrown away
    _stall_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_upload_timer()

    def data_received(self, data: bytes) -> None:
        if self._is_lingering:
            return
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        elif not self.is_mid_request:
            self._head_bytes = len(data)
            self._stop_upload_timer()  # it was timing the silence before the first request
        self._unset_keepalive_if_required()
        self._parse(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES:
            self._refuse(LongHeadersError(f"the headers are over the limit of {MAX_HEAD_BYTES} bytes"))
        elif self._upload_timer is None and (self.is_mid_request or self._head_bytes is not None):
            self._start_upload_timer()

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                self._refuse(InvalidRequestError("the request is not valid HTTP/1.1"))
                return
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client and `curl --http2` offer HTTP/2, and the parser then skips the body. So start again.
                if self.parser.get_method() == b"CONNECT":
                    self._refuse(InvalidRequestError("this server is not a proxy"))
                    return
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)

    def _head_without_upgrade(self) -> bytes:
        first = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([first, *(b"%s: %s" % each for each in self.headers if each[0] != b"upgrade"), b"", b""])

    def on_message_begin(self) -> None:
        self.url = b""
        self.headers = []
        self.expect_100_continue = False
        self.is_mid_request = True
        self._head_bytes = self._head_bytes or 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if not self.parser.should_upgrade() and not self.take_request():
            url, headers, expects_continue = self.url, self.headers, self.expect_100_continue
            super().on_message_begin()
            # HTTP/1.0 has no interim replies.
            self.url = url
            self.expect_100_continue = expects_continue and self.parser.get_http_version() != "1.0"
            self.headers += headers
            super().on_headers_complete()
            if expects_continue or not self.cycle.keep_alive:
                close = partial(self._close_after_reply, self.scope)
                self.cycle.transport = _CycleTransport(self.transport.write, self.transport.is_closing, close)  # type: ignore[assignment]

    def _close_after_reply(self, scope: object) -> None:
        """To close under a body that is still arriving would reset the connection, and lose the caller the reply."""
        if scope is self.scope and self._is_in_body() and self.transport.can_write_eof():
            self._is_lingering = True  # until the caller closes, or the upload's time is up
            self.transport.write_eof()
        else:
            self.transport.close()

    def _is_in_body(self) -> bool:
        return self.is_mid_request and self._head_bytes is None

    def take_request(self) -> bool:
        """True if the request whose headers have just been read is not for FastAPI."""
        return False

    def on_message_complete(self) -> None:
        self.is_mid_request = False
        self._stop_upload_timer()
        if not self.parser.should_upgrade():
            self.finish_request()

    def finish_request(self) -> None:
        if self.cycle.response_complete and not self.pipeline:
            self.on_response_complete()  # it was refused early, and the rest of its body stopped the idle timer
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        # Not `close`, which would wait for the caller to read.
        self._stall_timer = self.loop.call_later(self.service.settings.max_upload_seconds, self.transport.abort)

    def resume_writing(self) -> None:
        self._stop_stall_timer()
        super().resume_writing()

    def _stop_stall_timer(self) -> None:
        if self._stall_timer is not None:
            self._stall_timer.cancel()
            self._stall_timer = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_upload_timer()
        self._stop_stall_timer()
        super().connection_lost(exc)

    def _start_upload_timer(self) -> None:
        self._upload_timer = self.loop.call_later(self.service.settings.max_upload_seconds, self._on_slow_upload)

    def _stop_upload_timer(self) -> None:
        if self._upload_timer is not None:
            self._upload_timer.cancel()
            self._upload_timer = None

    def _on_slow_upload(self) -> None:
        is_answering = self.cycle is not None and not self.cycle.response_complete
        if self.pipeline or (is_answering and (self._head_bytes is not None or not self.is_mid_request)):
            self._start_upload_timer()  # it is behind an earlier request, so the wait is ours
        elif self.is_mid_request and (is_answering or self._head_bytes is not None):
            limit = self.service.settings.max_upload_seconds
            self._refuse(SlowUploadError(f"the request did not arrive within the limit of {limit:g} s"))
        else:
            self.transport.close()

    def _refuse(self, error: Exception) -> None:
        if self.transport.is_closing():
            return
        status = classify(error).status
        body = error_reply(status, str(error)).body
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
        self.transport.write(STATUS_LINE[status] + head + body)
        self.transport.close()
        if self._is_in_body() and self.cycle is not None and not (self.cycle.response_complete or self.pipeline):
            self.fail_request(error)
        else:
            count_refusal(self.service, dict(self.headers or ()), error)

    def fail_request(self, error: Exception) -> None:
        """The request whose body was being read has been answered with this. Its call counts and logs it."""
        self.scope["state"][_REFUSAL] = error
