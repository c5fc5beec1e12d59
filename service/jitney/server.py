"""Runs the application: the socket, loading in the background, signals and the drain."""

import gc
import logging
import signal
import socket
import threading
from collections.abc import Callable
from types import FrameType

import uvicorn

from jitney import fast_lane
from jitney.app import build_app
from jitney.service import Service
from jitney_runtime.errors import JitneyError

# Longer than proxies keep an idle connection, so that they never send on one that is closing.
KEEP_ALIVE_SECONDS = 120
BACKLOG = 4096

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        settings = service.settings
        config = uvicorn.Config(
            build_app(service),
            loop="uvloop",
            http=fast_lane.protocol_for(service) if settings.fast_lane else "httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=settings.shutdown_seconds,  # type: ignore[arg-type]
        )
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again afterwards, so the exit status is 0."""
        if sig == signal.SIGTERM:
            # Traffic keeps coming until load balancers have seen readiness fail.
            self.config.timeout_lame_duck = self._service.settings.drain_seconds  # type: ignore[assignment]
        elif self.should_exit:
            self.force_exit = True
        self._service.draining = self.should_exit = True


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=BACKLOG)
    except OSError as error:
        raise JitneyError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from error


def serve(service: Service, listener: socket.socket, on_loaded: Callable[[], None]) -> bool:
    """Serve until a signal, answering health checks while the models load. False if none of them loaded."""
    server = _Server(service)
    nothing_loaded = threading.Event()

    def load() -> None:
        service.repository.load_all()
        # What exists now lives for good. Leaving it out of collections cuts the slowest requests' latency.
        gc.collect()
        gc.freeze()
        gc.set_threshold(50_000, 20, 20)
        try:
            on_loaded()
        finally:
            if not any(entry.engine for entry in service.repository.entries.values()):
                nothing_loaded.set()
                server.should_exit = True

    threading.Thread(target=load, name="jitney-loader", daemon=True).start()
    server.run([listener])
    log.info("stopped")
    return not nothing_loaded.is_set()
