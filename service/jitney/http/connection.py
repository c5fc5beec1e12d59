"""uvicorn's HTTP connection, with the limits on slow and endless requests that it leaves to us."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from jitney.serving.failures import error_reply
from jitney.serving.service import Service

MAX_HEAD_BYTES = 2**16


class Connection(HttpToolsProtocol):
    service: Service

    is_mid_request = False  # the parser holds part of one
    _head_bytes: int | None = None  # so far, while a request's headers are incomplete
    _upload_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_upload_timer()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        elif not self.is_mid_request:
            self._head_bytes = len(data)
            self._stop_upload_timer()  # it was timing the silence before the first request
        self._unset_keepalive_if_required()
        self._parse(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES:
            self._refuse(431, f"the headers are over the limit of {MAX_HEAD_BYTES} bytes")
        elif self._upload_timer is None and (self.is_mid_request or self._head_bytes is not None):
            self._start_upload_timer()

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                self._refuse(400, "the request is not valid HTTP/1.1")
                return
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client and `curl --http2` offer HTTP/2, and the parser then skips the body. So start again.
                if self.parser.get_method() == b"CONNECT":
                    self._refuse(400, "this server is not a proxy")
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
            self.url, self.expect_100_continue = url, expects_continue
            self.headers += headers
            super().on_headers_complete()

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

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_upload_timer()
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
            self._refuse(408, f"the request did not arrive within the limit of {limit:g} s")
        else:
            self.transport.close()

    def _refuse(self, status: int, message: str) -> None:
        if not self.transport.is_closing():
            body = error_reply(status, message).body
            head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
            self.transport.write(STATUS_LINE[status] + head + body)
            self.transport.close()
