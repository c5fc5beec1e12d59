import logging
import os
import sys
from typing import Any

import uvloop

from jitney.cli.describe import announce
from jitney.cli.options import Models, read_settings, with_flags
from jitney.server.family.sizing import count_fronts
from jitney.settings import Settings
from jitney.telemetry.logs import configure_logging
from jitney.telemetry.outlets import drain_outlets, open_outlets
from jitney_runtime.core import family

log = logging.getLogger(__name__)


@with_flags(Settings.model_fields)
def serve(models: Models = None, **flags: Any) -> None:
    """Serve models over HTTP and gRPC. Each option can also be set in the environment: --port as JITNEY_PORT."""
    settings = read_settings(flags)
    open_outlets()
    configure_logging()
    family.join(os.getpid())
    uvloop.run(_serve(models or [], settings))


async def _serve(models: list[str], settings: Settings) -> None:
    # FastAPI is slow to import, and a parent and the other commands do without it.
    if fronts := count_fronts(settings):
        from jitney.server.family import parent

        served = await parent.serve(models, settings, announce, fronts)
    else:
        from jitney.server import single

        served = await single.serve(models, settings, announce)
    log.info("stopped")
    if not served:
        print("jitney: no model could be loaded", file=sys.stderr)
    drain_outlets()
    # A thread may still be inside onnxruntime, where the interpreter's own shutdown would abort the process.
    os._exit(0 if served else 1)
