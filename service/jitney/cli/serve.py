import os
import sys
from typing import Annotated

from jitney.cli.describe import print_models
from jitney.cli.options import Models, Set, flag, read_settings
from jitney.serving.service import Service
from jitney.telemetry.logs import configure_logging


def serve(
    models: Models = None,
    host: Annotated[str | None, flag("host")] = None,
    port: Annotated[int | None, flag("port")] = None,
    grpc_port: Annotated[int | None, flag("grpc_port")] = None,
    api_key: Annotated[str | None, flag("api_key")] = None,
    api_key_file: Annotated[str | None, flag("api_key_file")] = None,
    admin_key: Annotated[str | None, flag("admin_key")] = None,
    admin_key_file: Annotated[str | None, flag("admin_key_file")] = None,
    tls_cert_file: Annotated[str | None, flag("tls_cert_file")] = None,
    tls_key_file: Annotated[str | None, flag("tls_key_file")] = None,
    watch: Annotated[bool | None, flag("watch")] = None,
    watch_seconds: Annotated[float | None, flag("watch_seconds")] = None,
    cache_folder: Annotated[str | None, flag("cache_folder")] = None,
    otlp_endpoint: Annotated[str | None, flag("otlp_endpoint")] = None,
    triton_metrics: Annotated[bool | None, flag("triton_metrics")] = None,
    device: Annotated[str | None, flag("device")] = None,
    threads: Annotated[int | None, flag("threads")] = None,
    set: Set = None,
    drain_seconds: Annotated[float | None, flag("drain_seconds")] = None,
    shutdown_seconds: Annotated[float | None, flag("shutdown_seconds")] = None,
    fast_lane: Annotated[bool | None, flag("fast_lane")] = None,
    access_log: Annotated[bool | None, flag("access_log")] = None,
    max_body_bytes: Annotated[int | None, flag("max_body_bytes")] = None,
    max_total_body_bytes: Annotated[int | None, flag("max_total_body_bytes")] = None,
    max_upload_seconds: Annotated[float | None, flag("max_upload_seconds")] = None,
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
    """Serve models over HTTP and gRPC. Each option can also be set in the environment: --port as JITNEY_PORT."""
    settings = read_settings(locals())
    from jitney.server import run  # FastAPI is slow to import, and the other commands do without it

    configure_logging()
    service = Service(models or [], settings)
    served = run.serve(service, lambda url: _announce(service, url))
    if not served:
        print("jitney: no model could be loaded", file=sys.stderr)
    sys.stdout.flush()
    # A thread may still be inside onnxruntime, where the interpreter's own shutdown would abort the process.
    os._exit(0 if served else 1)


def _announce(service: Service, url: str) -> None:
    entries, ready = service.repository.entries, len(service.repository.engines)
    if entries:
        print_models(entries)
    if ready or service.models_may_come:
        print(f"Serving {ready} of {len(entries)} at {url} (the API is at {url}/docs)", flush=True)
