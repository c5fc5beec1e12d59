"""Runs the application: the sockets, loading in the background, signals and the drain."""

import asyncio
import gc
import importlib.util
import ipaddress
import logging
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import uvicorn

from jitney.http.connection import Connection
from jitney.http.fast_lane import FastLane
from jitney.server.app import build_app
from jitney.serving.keys import Keys
from jitney.serving.service import Service
from jitney.settings import Settings
from jitney_runtime.core.errors import JitneyError

# Longer than proxies keep an idle connection, so that they never send on one that is closing.
KEEP_ALIVE_SECONDS = 120
BACKLOG = 4096
# libuv accepts one connection from each descriptor in a turn of the loop, and under load a turn is long.
ACCEPTS_A_TURN = 16

log = logging.getLogger(__name__)


def serve(service: Service, on_loaded: Callable[[str], None]) -> bool:
    """Serve until a signal, answering health checks while the models load. False if none of them loaded."""
    settings = service.settings
    if settings.grpc_port is not None and importlib.util.find_spec("grpc_health") is None:
        raise JitneyError("--grpc-port needs the grpc extra: run `pip install '.[grpc]'` in jitney's checkout")
    _check_certificate(settings)
    server = _Server(service, _listen(settings.host, settings.port), on_loaded)
    # What exists now lives for good. Leaving it out of collections cuts the slowest requests' latency.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    # The loop gives up the GIL at every read, and waits this long for it while a thread decodes. The default is 5 ms.
    sys.setswitchinterval(0.001)
    server.run([server.listener.dup() for _ in range(ACCEPTS_A_TURN - 1)] + [server.listener])
    if service.tracer:
        service.tracer.flush()
    log.info("stopped")
    return not server.nothing_loaded


class _Server(uvicorn.Server):
    def __init__(self, service: Service, listener: socket.socket, on_loaded: Callable[[str], None]) -> None:
        settings = service.settings
        lane = FastLane if settings.fast_lane else Connection
        config = uvicorn.Config(
            build_app(service),
            loop="uvloop",
            http=type(lane.__name__, (lane,), {"service": service, "known_heads": {}}),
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
        self.listener = listener
        self.nothing_loaded = False
        self._service = service
        self._on_loaded = on_loaded
        self._grpc: Any = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        service, (address, port) = self._service, self.listener.getsockname()[:2]
        host, grpc_port = f"[{address}]" if ":" in address else address, None
        if service.settings.grpc_port is not None:
            from jitney.rpc import server as grpc_server

            self._grpc, grpc_port = await grpc_server.start(service, host)
        url = f"{'https' if self.config.is_ssl else 'http'}://{host}:{port}"
        self._loading = asyncio.create_task(self._load(url))
        await super().startup(sockets)
        log.info("listening", extra={"url": url, "grpc_port": grpc_port, "models": list(service.repository.models)})
        warn_if_open(address, service.keys)

    async def _load(self, url: str) -> None:
        service = self._service
        try:
            await service.repository.start()
            self._on_loaded(url)
        except Exception:
            log.exception("starting failed unexpectedly")
        service.repository.keep_watch()
        is_waiting = service.settings.watch or (service.settings.models_may_come and not service.repository.models)
        if not service.repository.engines and not is_waiting:
            self.nothing_loaded = self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(super().shutdown(sockets), self._stop_grpc())

    async def _stop_grpc(self) -> None:
        if self._grpc is not None:
            await asyncio.sleep(self.config.timeout_lame_duck)
            stopping = asyncio.ensure_future(self._grpc.stop(self._service.settings.shutdown_seconds))
            while not (stopping.done() or self.force_exit):
                await asyncio.wait([stopping], timeout=0.1)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again afterwards, so the exit status is 0."""
        if sig == signal.SIGTERM:
            # Traffic keeps coming until load balancers have seen readiness fail.
            self.config.timeout_lame_duck = self._service.settings.drain_seconds  # type: ignore[assignment]
        elif self.should_exit:
            self.force_exit = True
        self._service.draining = self.should_exit = True


def warn_if_open(address: str, keys: Keys) -> None:
    if not keys.are_required and not ipaddress.ip_address(address).is_loopback:
        log.warning("anyone who can reach this address can use the models; set --api-key", extra={"host": address})


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=BACKLOG)
    except OSError as error:
        raise JitneyError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from error


def _check_certificate(settings: Settings) -> None:
    certificate, key = settings.tls_cert_file, settings.tls_key_file
    if (certificate is None) != (key is None):
        raise JitneyError("TLS needs both --tls-cert-file and --tls-key-file")
    try:
        if certificate is not None:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise JitneyError(
            f"cannot use {certificate} and {key} for TLS ({error.strerror}): "
            "they must be a certificate and its key, in PEM, with no password"
        ) from error
