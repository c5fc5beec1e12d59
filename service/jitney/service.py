"""What the routes and the fast lane share: the settings, the models and the counts."""

import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from itertools import count
from pathlib import Path

from jitney.failures import OUTCOMES
from jitney.logs import Throttle
from jitney.protocols.wire import Decoder, WireFormat
from jitney.settings import Settings
from jitney_runtime.devices.cores import usable_cores
from jitney_runtime.devices.discovery import find_device
from jitney_runtime.engine import Engine
from jitney_runtime.repository.memory_reports import MemoryReports
from jitney_runtime.repository.repository import Repository
from jitney_runtime.repository.sources import find_sources
from jitney_runtime.stats import SECONDS, Histogram

FAILURES_LOGGED_A_SECOND = 100


class RequestCounts:
    def __init__(self) -> None:
        self.by_outcome = dict.fromkeys(OUTCOMES, 0)
        self.success_seconds = Histogram(SECONDS)
        self.failure_seconds = Histogram(SECONDS)


class Service:
    def __init__(self, models: Sequence[str | Path], settings: Settings) -> None:
        """Finds the models, the bundled examples if none is named. `repository.load_all` loads them."""
        find_device(settings.device)  # an unusable device is one error, not one for each model
        self.settings = settings
        reports = MemoryReports(settings.report_folder, lambda: self.repository.engines, settings.model_dump())
        self.repository: Repository = Repository(
            find_sources(models or [Path(str(files("jitney") / "examples"))]), settings.load_options(reports.write)
        )
        self.counts = {name: RequestCounts() for name in self.repository.entries}
        # Each model has its own threads for decoding and encoding, so that one's slow requests hold up no other's.
        threads = max(2, settings.threads or usable_cores())
        self.pools = {name: ThreadPoolExecutor(threads, "jitney-codec") for name in self.repository.entries}
        self.unknown_model_counts = RequestCounts()
        self.started_at = int(time.time())
        self.draining = False
        self.failure_log = Throttle(FAILURES_LOGGED_A_SECOND)
        self.request_ids = map((secrets.token_hex(4).encode() + b"-%x").__mod__, count(1))
        self._decoders: dict[tuple[Engine, WireFormat], Decoder] = {}

    def decoder(self, engine: Engine, wire_format: WireFormat) -> Decoder:
        decoder = self._decoders.get((engine, wire_format))
        if decoder is None:
            decoder = self._decoders[engine, wire_format] = wire_format(engine, self.settings)
        return decoder

    @property
    def is_ready(self) -> bool:
        return self.repository.is_ready and not self.draining
