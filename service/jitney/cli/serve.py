import os
import sys
from typing import Any

from jitney.cli.describe import print_models
from jitney.cli.options import Models, read_settings, with_flags
from jitney.server.models import open_keeper
from jitney.serving.service import Service
from jitney.settings import Settings
from jitney.telemetry.logs import configure_logging


@with_flags(Settings.model_fields)
def serve(models: Models = None, **flags: Any) -> None:
    """Serve models over HTTP and gRPC. Each option can also be set in the environment: --port as JITNEY_PORT."""
    settings = read_settings(flags)
    from jitney.server import run  # FastAPI is slow to import, and the other commands do without it

    configure_logging()
    service = Service(open_keeper(models or [], settings), settings)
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
    if ready or service.settings.models_may_come:
        print(f"Serving {ready} of {len(entries)} at {url} (the API is at {url}/docs)", flush=True)
