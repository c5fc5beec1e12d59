"""Open-loop load: requests leave on a schedule, however slowly they are answered.

Plain sockets, because asyncio's streams cost too much of one core to overload a fast server.
"""

import socket
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import cycle
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector

import numpy as np
from httptools import HttpResponseParser

from benchmarks.servers import HOST

MAX_CONNECTIONS = 12_000
MAX_LATE_SECONDS = 0.05
DRAIN_SECONDS = 30


@dataclass
class OpenLoop:
    """Times are in seconds. A latency counts from the planned send time, so a stalled sender hides no delay."""

    latencies: list[float] = field(default_factory=list)  # of the 200s
    completed_at: list[float] = field(default_factory=list)
    sent_late_by: list[float] = field(default_factory=list)
    refused: int = 0  # 503s
    other_statuses: int = 0
    socket_errors: int = 0
    unsent: int = 0  # for want of a connection

    def count(self, status: int, planned: float, answered: float) -> None:
        if status == 200:
            self.completed_at.append(answered)
            self.latencies.append(answered - planned)
        elif status == 503:
            self.refused += 1
        else:
            self.other_statuses += 1

    def completed_per_second(self, seconds: float) -> float:
        """Leaves out the backlog that is answered after the load has stopped."""
        return sum(moment <= seconds for moment in self.completed_at) / seconds

    def generator_limit(self) -> str:
        """Why the planned load was not offered, or "" if it was."""
        if self.unsent:
            return f"{self.unsent} requests found no free connection"
        if (late := np.percentile(self.sent_late_by, 99)) > MAX_LATE_SECONDS:
            return f"1% of requests left over {late * 1e3:.0f} ms late"
        return ""


def poisson_schedule(per_second: float, seconds: float) -> list[float]:
    return sorted(np.random.default_rng(0).uniform(0, seconds, round(per_second * seconds)).tolist())


def run(
    port: int, path: str, bodies: list[bytes], schedule: Sequence[float], max_connections: int = MAX_CONNECTIONS
) -> OpenLoop:
    head = f"POST {path} HTTP/1.1\r\nHost: {HOST}:{port}\r\nContent-Type: application/json\r\n".encode()
    messages = [b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body) for body in bodies]
    with closing(Generator(port, max_connections)) as generator:
        for planned, message in zip(schedule, cycle(messages)):
            generator.poll(0)
            while (wait := planned - generator.now()) > 0:
                generator.poll(wait)
            generator.send(message, planned)
        deadline = generator.now() + DRAIN_SECONDS
        while generator.busy and (wait := deadline - generator.now()) > 0:
            generator.poll(wait)
        generator.tally.socket_errors += len(generator.busy)
        return generator.tally


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.socket()
        self.socket.setblocking(False)
        self.socket.connect_ex((HOST, port))
        self.parser = HttpResponseParser(self)
        self.outgoing = b""
        self.status = 0

    def on_message_complete(self) -> None:
        self.status = self.parser.get_status_code()


class Generator:
    """Keep-alive connections that carry one request at a time."""

    def __init__(self, port: int, max_connections: int) -> None:
        self.port, self.max_connections = port, max_connections
        self.selector = DefaultSelector()
        self.idle: list[Connection] = []
        self.busy: dict[Connection, float] = {}  # -> planned send time
        self.tally = OpenLoop()
        self.started = time.perf_counter()

    def now(self) -> float:
        return time.perf_counter() - self.started

    def send(self, message: bytes, planned: float) -> None:
        if len(self.busy) >= self.max_connections:
            self.tally.unsent += 1
            return
        if self.idle:
            connection = self.idle.pop()  # the most recently used, as HTTP libraries' pools choose
        else:
            connection = Connection(self.port)
            self.selector.register(connection.socket, EVENT_READ, connection)
        self.tally.sent_late_by.append(self.now() - planned)
        self.busy[connection] = planned
        connection.outgoing, connection.status = message, 0
        self.advance(connection, EVENT_WRITE)

    def poll(self, seconds: float) -> None:
        for key, events in self.selector.select(seconds):
            self.advance(key.data, events)

    def advance(self, connection: Connection, events: int) -> None:
        try:
            with suppress(BlockingIOError):
                if events & EVENT_READ:
                    self.receive(connection)
                else:
                    connection.outgoing = connection.outgoing[connection.socket.send(connection.outgoing) :]
        except OSError:
            self.drop(connection)
        else:
            self.selector.modify(connection.socket, EVENT_WRITE if connection.outgoing else EVENT_READ, connection)

    def receive(self, connection: Connection) -> None:
        if not (data := connection.socket.recv(65536)):
            raise ConnectionResetError
        connection.parser.feed_data(data)
        if connection.status:
            self.tally.count(connection.status, self.busy.pop(connection), self.now())
            self.idle.append(connection)

    def drop(self, connection: Connection) -> None:
        self.selector.unregister(connection.socket)
        connection.socket.close()
        if self.busy.pop(connection, None) is None:
            self.idle.remove(connection)
        else:
            self.tally.socket_errors += 1

    def close(self) -> None:
        self.selector.close()
        for connection in [*self.idle, *self.busy]:
            connection.socket.close()
