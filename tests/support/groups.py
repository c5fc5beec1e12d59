"""A server on the test's own event loop, which turns only when told. What is sent in between arrives together."""

import asyncio
import contextlib
import select
import socket
import threading
import time

import grpc
import uvicorn
import uvloop

from jitney.rpc import server as grpc_server
from jitney.server.transports import Transports
from jitney.serving.service import Service
from jitney.settings import Settings
from jitney_runtime.core.request import Stack
from tests.support.engines import loaded
from tests.support.servers import Connection


class SteppedServer:
    def __init__(self, service, runner, port, channel):
        self.service, self.run, self.loop, self._port = service, runner.run, runner.get_loop(), port
        self.stacks = []  # the size of each that an engine was given
        self._infer = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
        self._connections, self._calls_opened = [], 0
        service.request_ids = map(self._noting_call, service.request_ids)
        for engine in service.repository.engines:
            engine.submit = self._noting_stacks(engine.submit)

    def _noting_call(self, request_id):
        self._calls_opened += 1
        return request_id

    def _noting_stacks(self, submit):
        def noting(group, on_done):
            if type(group) is Stack:
                self.stacks.append(len(group))
            return submit(group, on_done)

        return noting

    def engine(self, model):
        return self.service.repository.versions(model).for_request(None)[1]

    def outcomes(self, model):
        return dict(self.service.repository.entry(model).requests.by_outcome)

    def until(self, condition):
        async def turn():
            async with asyncio.timeout(30):
                while not condition():
                    await asyncio.sleep(0.001)

        self.run(turn())

    def connect(self, count):
        """Connections that the server has already accepted."""
        opened = [Connection(self._port) for _ in range(count)]
        self._connections += opened
        self.receive([each.send(b"GET /v2/health/live HTTP/1.1\r\nHost: test\r\n\r\n") for each in opened])
        return opened

    def send(self, requests, connections=None):
        connections = connections or self.connect(len(requests))
        return [connection.send(request) for connection, request in zip(connections, requests, strict=False)]

    def receive(self, connections):
        waiting = select.poll()
        for connection in connections:
            waiting.register(connection.socket, select.POLLIN)
        self.until(lambda: len(waiting.poll(0)) == len(connections))
        return [connection.receive() for connection in connections]

    def start_grpc(self, messages, **options):
        """gRPC opens one call in a turn, so the messages are held back until every call is open."""
        opened, go = self._calls_opened + len(messages), threading.Event()

        def held(message):
            go.wait(30)
            yield message

        calls = [self._infer.future(held(message), **options) for message in messages]
        self.until(lambda: self._calls_opened >= opened)
        go.set()
        if len(calls) > 1:
            time.sleep(0.03)  # gRPC's own threads carry them
        return calls

    def call_grpc(self, messages):
        calls = self.start_grpc(messages)
        self.until(lambda: all(call.done() for call in calls))
        return [
            (call.code().name, call.details(), call.trailing_metadata(), None if call.exception() else call.result())
            for call in calls
        ]

    def hang_up(self):
        while self._connections:
            self._connections.pop().close()


@contextlib.contextmanager
def stepped_server(folder, settings=None, **options):
    repository = loaded(folder, **options)
    service = Service(repository, settings or Settings())
    http = uvicorn.Server(Transports(service).config)
    http.capture_signals = contextlib.nullcontext
    with (
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        socket.create_server(("127.0.0.1", 0)) as socket_,
    ):
        serving = runner.get_loop().create_task(http.serve([socket_]))
        rpc, grpc_port = runner.run(grpc_server.start(service, "127.0.0.1:0", False))
        with grpc.insecure_channel(f"127.0.0.1:{grpc_port}") as channel:
            server = SteppedServer(service, runner, socket_.getsockname()[1], channel)
            try:
                yield server
            finally:
                server.hang_up()
                http.should_exit = http.force_exit = True
                runner.run(rpc.stop(None))
                server.until(serving.done)
                for engine in repository.engines:
                    engine.close()
