"""What the routes, the fast lane and gRPC share: the settings, the keys, the models and the counts."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from itertools import count
from pathlib import Path

from jitney.protocols.wire import Decoder, WireFormat
from jitney.serving.keys import Keys
from jitney.settings import Settings
from jitney.telemetry.logs import Throttle
from jitney.telemetry.tracing import Tracer
from jitney_runtime.batching.engine import Engine
from jitney_runtime.core.cores import usable_cores
from jitney_runtime.core.repository import Repository
from jitney_runtime.core.stats import RequestCounts
from jitney_runtime.devices.discovery import find_device
from jitney_runtime.repository.catalog import Catalog
from jitney_runtime.repository.keeper import Keeper
from jitney_runtime.repository.memory_reports import MemoryReports

FAILURES_LOGGED_A_SECOND = 100


class Service:
    def __init__(self, models: Sequence[str | Path], settings: Settings) -> None:
        """Finds the models, the bundled examples if none is named. `keeper` loads them."""
        find_device(settings.device)  # an unusable device is one error, not one for each model
        self.settings = settings
        # Read for every request, and pydantic's attributes are slow.
        self.max_body_bytes, self.logs_access = settings.max_body_bytes, settings.access_log
        self.keys = Keys(settings)
        self.tracer = Tracer(settings.otlp_endpoint) if settings.otlp_endpoint else None
        self.models_may_come = settings.watch or self.keys.has_admin
        reports = MemoryReports(settings.report_folder, lambda: self.repository.engines, settings.model_dump())
        places = models or [str(files("jitney") / "examples")]
        catalog = Catalog(places, settings.cache_folder, self.models_may_come, settings.set)
        self.keeper = Keeper(catalog, settings.load_options(reports.write))
        self.repository: Repository = self.keeper.repository
        self.unknown_model_counts = RequestCounts()
        self.body_bytes = 0  # read, and not yet decoded
        # One pass over a huge body holds the GIL for long. Several at once would keep health checks waiting.
        self.huge_body_pool = ThreadPoolExecutor(1, "jitney-huge")
        self.started_at = int(time.time())
        self.draining = False
        self.failure_log = Throttle(FAILURES_LOGGED_A_SECOND)
        self.request_ids = map((secrets.token_hex(4).encode() + b"-%x").__mod__, count(1))
        self._watching: asyncio.Task[None] | None = None

    def keep_watch(self) -> None:
        if self.settings.watch and (self._watching is None or self._watching.done()):
            self._watching = asyncio.create_task(self.keeper.watch(self.settings.watch_seconds))

    def decoder(self, engine: Engine, wire_format: WireFormat) -> Decoder:
        decoder: Decoder | None = engine.companions.get(wire_format)
        if decoder is None:
            decoder = engine.companions[wire_format] = wire_format(engine, self.settings)
        return decoder

    def pool(self, engine: Engine) -> ThreadPoolExecutor:
        """Each model has its own threads for decoding and encoding, so that its slow requests hold up no other's."""
        pool: ThreadPoolExecutor | None = engine.companions.get(ThreadPoolExecutor)
        if pool is None:
            threads = max(2, self.settings.threads or usable_cores())
            pool = engine.companions[ThreadPoolExecutor] = ThreadPoolExecutor(threads, "jitney-codec")
        return pool
