"""Keep-alive connections that each carry one request at a time.

Bare protocols, because an HTTP client library costs more for each request than a fast server does.
"""

import asyncio
import errno
import time
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from jitney.bench.endpoint import PATIENCE_SECONDS, Body, Endpoint, complaint
from jitney.bench.tally import Tally

RECONNECT_SECONDS = 0.05
CONNECTED_AT_ONCE = 64  # fewer than any usual backlog holds
ACCEPT_SECONDS = 0.0002  # the kernel completes a connection before the server has done its share
MAX_COMPLAINT_BYTES = 4096
OUT_OF_SOCKETS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)


class Pool:
    def __init__(self, endpoint: Endpoint, bodies: Sequence[Body], tally: Tally) -> None:
        self.tally = tally
        self.in_flight = 0
        self.on_done: Callable[[], None] = lambda: None  # after each request, however it ended
        self._endpoint = endpoint
        self._address = endpoint.host
        self._messages = cycle([endpoint.message(body) for body in bodies])
        self._open: set[_Connection] = set()
        self._idle: list[_Connection] = []
        self._connecting: set[asyncio.Task[None]] = set()
        self._started = time.perf_counter()

    async def start(self, connections: int) -> None:
        """Connects before the clock starts. A connection that fails here is tried again, and counted, by `send`."""
        for first in range(0, connections, CONNECTED_AT_ONCE):
            count = min(CONNECTED_AT_ONCE, connections - first)
            attempts = [asyncio.wait_for(self._connect(), PATIENCE_SECONDS) for _ in range(count)]
            outcomes = await asyncio.gather(*attempts, return_exceptions=True)
            if any(isinstance(outcome, Exception) for outcome in outcomes):
                break
            await asyncio.sleep(count * ACCEPT_SECONDS)
        self._idle = list(self._open)
        self._started = time.perf_counter()

    def now(self) -> float:
        return time.perf_counter() - self._started

    def send(self, planned: float) -> None:
        self.in_flight += 1
        if self._idle:
            self._idle.pop().send(next(self._messages), planned)  # the most recently used, as HTTP libraries choose
        else:
            task = asyncio.create_task(self._connect_and_send(next(self._messages), planned))
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)

    async def finish(self, patience: float) -> None:
        """Waits for what is in flight, counts the rest as unanswered, and closes every connection."""
        deadline = self.now() + patience
        while self.in_flight and self.now() < deadline:
            await asyncio.sleep(0.005)
        if self.in_flight:
            self._count_unanswered(f"no reply within {patience:g} s of the end", self.in_flight)
        for task in self._connecting:
            task.cancel()
        for connection in list(self._open):
            connection.abandon()
        await asyncio.gather(*self._connecting, return_exceptions=True)

    def answered(self, connection: "_Connection", planned: float, status: int, refusal: bytes) -> None:
        if status == 200:
            now = self.now()
            self.tally.completed_at.append(now)
            self.tally.latencies.append(now - planned)
        else:
            self.tally.statuses[status] += 1
            if status not in self.tally.reasons:
                self.tally.reasons[status] = complaint(refusal)
        if not connection.transport.is_closing():
            self._idle.append(connection)
        self._done()

    def lost(self, connection: "_Connection", reason: str) -> None:
        self._open.discard(connection)
        if connection.planned is not None:
            self._count_unanswered(reason)
            self._done()
        elif connection in self._idle:
            self._idle.remove(connection)

    async def _connect(self) -> "_Connection":
        tls = self._endpoint.tls
        transport, connection = await asyncio.get_running_loop().create_connection(
            lambda: _Connection(self),
            self._address,
            self._endpoint.port,
            ssl=tls,
            server_hostname=self._endpoint.host if tls else None,
        )
        if transport.is_closing():
            raise ConnectionResetError("the server closed the connection")
        # Later connections skip the look-up of the name, which would count as latency.
        self._address = (transport.get_extra_info("peername") or [self._address])[0]
        self._open.add(connection)
        return connection

    async def _connect_and_send(self, message: bytes, planned: float) -> None:
        try:
            (await self._connect()).send(message, planned)
        except OSError as error:
            await asyncio.sleep(RECONNECT_SECONDS)  # or a closed loop would spin on a server that is down
            if error.errno in OUT_OF_SOCKETS:
                self.tally.unsent += 1
            else:
                self._count_unanswered(str(error))
            self._done()

    def _count_unanswered(self, reason: str, count: int = 1) -> None:
        self.tally.unanswered += count
        self.tally.reasons.setdefault(None, reason)

    def _done(self) -> None:
        self.in_flight -= 1
        self.on_done()


class _Connection(asyncio.Protocol):
    def __init__(self, pool: Pool) -> None:
        self.planned: float | None = None  # when the request in flight was due
        self._pool = pool
        self._parser = HttpResponseParser(self)
        self._refusal = b""
        self._fault = "the server closed the connection"

    def send(self, message: bytes, planned: float) -> None:
        self.planned, self._refusal = planned, b""
        if not self.transport.is_closing():  # if it is, `connection_lost` is about to count the request
            self.transport.write(message)

    def abandon(self) -> None:
        self.planned = None
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._pool.lost(self, str(error or self._fault))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fault = "the reply is not HTTP"
            self.transport.abort()

    def on_body(self, data: bytes) -> None:
        if self._parser.get_status_code() != 200:
            self._refusal = (self._refusal + data)[:MAX_COMPLAINT_BYTES]

    def on_message_complete(self) -> None:
        status, planned = self._parser.get_status_code(), self.planned
        if status < 200 or planned is None:
            return
        self.planned = None
        if not self._parser.should_keep_alive():
            self.transport.abort()
        self._pool.answered(self, planned, status, self._refusal)
