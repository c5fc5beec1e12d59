import logging
import os
import socket
import sys
from typing import Annotated

from jitney.cli.describe import print_models
from jitney.cli.options import Models, flag, read_settings
from jitney.logs import configure_logging
from jitney.service import Service

log = logging.getLogger(__name__)


def serve(
    models: Models = None,
    host: Annotated[str | None, flag("host")] = None,
    port: Annotated[int | None, flag("port")] = None,
    device: Annotated[str | None, flag("device")] = None,
    threads: Annotated[int | None, flag("threads")] = None,
    drain_seconds: Annotated[float | None, flag("drain_seconds")] = None,
    shutdown_seconds: Annotated[float | None, flag("shutdown_seconds")] = None,
    fast_lane: Annotated[bool | None, flag("fast_lane")] = None,
    access_log: Annotated[bool | None, flag("access_log")] = None,
    max_body_bytes: Annotated[int | None, flag("max_body_bytes")] = None,
    max_json_depth: Annotated[int | None, flag("max_json_depth")] = None,
    max_instances: Annotated[int | None, flag("max_instances")] = None,
    max_picture_megapixels: Annotated[float | None, flag("max_picture_megapixels")] = None,
    max_queue_requests: Annotated[int | None, flag("max_queue_requests")] = None,
    max_queue_rows: Annotated[int | None, flag("max_queue_rows")] = None,
    max_queue_bytes: Annotated[int | None, flag("max_queue_bytes")] = None,
    max_queue_seconds: Annotated[float | None, flag("max_queue_seconds")] = None,
    max_run_seconds: Annotated[float | None, flag("max_run_seconds")] = None,
    memory_reserve_bytes: Annotated[int | None, flag("memory_reserve_bytes")] = None,
    report_folder: Annotated[str | None, flag("report_folder")] = None,
) -> None:
    """Serve models over HTTP. Each option can also be set in the environment: --port as JITNEY_PORT."""
    settings = read_settings(locals())
    from jitney import server  # FastAPI is slow to import, and the other commands do without it

    configure_logging()
    service = Service(models or [], settings)
    listener = server.listen(settings.host, settings.port)
    url = _url(listener)
    log.info("listening", extra={"url": url, "models": list(service.repository.entries)})
    served = server.serve(service, listener, lambda: _announce(service, url))
    if not served:
        print("jitney: no model could be loaded", file=sys.stderr)
    sys.stdout.flush()
    # A thread may still be inside onnxruntime, where the interpreter's own shutdown would abort the process.
    os._exit(0 if served else 1)


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announce(service: Service, url: str) -> None:
    entries = service.repository.entries
    for name, entry in entries.items():
        if entry.engine is None:
            log.error("model unavailable", extra={"model": name, "error": entry.failure})
        else:
            report = entry.engine.report
            log.info("model ready", extra={"model": name, "device": report.device, "batching": report.verdict})
    print_models(entries.values())
    if ready := sum(entry.engine is not None for entry in entries.values()):
        print(f"Serving {ready} of {len(entries)} at {url} (the API is at {url}/docs)", flush=True)
