"""Runs HTTP and gRPC on one loop, until it is told to drain. A front is this, and so is most of a single process."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import uvicorn

from jitney.http.connection import Connection
from jitney.http.fast_lane import fast_lane_for
from jitney.server.app import build_app
from jitney.server.ports import BACKLOG, grpc_error, in_brackets
from jitney.serving.service import Service
from jitney_runtime.core.threads import tune_interpreter

# Longer than proxies keep an idle connection, so that they never send on one that is closing.
KEEP_ALIVE_SECONDS = 120
# libuv accepts one connection from each descriptor in a turn of the loop, and under load a turn is long.
ACCEPTS_A_TURN = 16


class Transports(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        settings = service.settings
        lane = fast_lane_for(service) if settings.fast_lane else type("Connection", (Connection,), {"service": service})
        config = uvicorn.Config(
            build_app(service),
            http=lane,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=settings.shutdown_seconds,  # type: ignore[arg-type]
            ssl_certfile=settings.tls_cert_file,
            ssl_keyfile=settings.tls_key_file,
        )
        super().__init__(config)
        self._service = service
        self._grpc: Any = None

    async def serve_on(
        self,
        listener: socket.socket,
        grpc_port: int | None,
        on_listening: Callable[[int | None], None],
        shares_grpc_port: bool = False,
    ) -> None:
        """`on_listening` is told gRPC's port."""
        if grpc_port is not None:
            from jitney.rpc import server as grpc_server

            host = in_brackets(listener.getsockname()[0])
            try:
                self._grpc, grpc_port = await grpc_server.start(self._service, f"{host}:{grpc_port}", shares_grpc_port)
            except RuntimeError as error:
                raise grpc_error(host, grpc_port) from error
        self._on_listening = partial(on_listening, grpc_port)
        tune_interpreter()
        await self.serve([listener.dup() for _ in range(ACCEPTS_A_TURN - 1)] + [listener])
        if self._service.tracer:
            self._service.tracer.flush()

    def stop(self, number: int) -> None:
        """As this signal asks."""
        if number == signal.SIGTERM:
            # Traffic keeps coming until load balancers have seen readiness fail.
            self.config.timeout_lame_duck = self._service.settings.drain_seconds  # type: ignore[assignment]
        elif self.should_exit:
            self.force_exit = True
        self._service.draining = self.should_exit = True

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are for whoever runs this. uvicorn's own would raise each again at the end."""
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_listening()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(super().shutdown(sockets), self._stop_grpc())

    async def _stop_grpc(self) -> None:
        if self._grpc is not None:
            await asyncio.sleep(self.config.timeout_lame_duck)
            stopping = asyncio.ensure_future(self._grpc.stop(self._service.settings.shutdown_seconds))
            while not (stopping.done() or self.force_exit):
                await asyncio.wait([stopping], timeout=0.1)
