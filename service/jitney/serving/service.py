"""What the transports share: the settings, the keys, the models and the counts."""

import secrets
import time
from collections.abc import Awaitable, Callable, Hashable
from itertools import count
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from jitney.protocols.wire import Decoder, WireFormat
from jitney.serving.budget import Budget
from jitney.serving.keys import Keys
from jitney.settings import Settings
from jitney.telemetry.figures import Figures, figures_of
from jitney.telemetry.logs import Throttle
from jitney.telemetry.processes import ProcessMeter
from jitney.telemetry.tracing import Tracer
from jitney_runtime.core.cores import usable_cores
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.repository import Repository
from jitney_runtime.core.stats import RequestCounts
from jitney_runtime.core.threads import Threads

FAILURES_LOGGED_A_SECOND = 100
MOST_KEPT_FOR_AN_ENGINE = 64

T = TypeVar("T")


class Service:
    def __init__(self, repository: Repository, settings: Settings, keys: Keys | None = None) -> None:
        self.repository = repository
        self.settings = settings
        # Read for every request, and pydantic's attributes are slow.
        self.max_body_bytes = settings.max_body_bytes
        self.logs_access = settings.access_log
        self.keys = keys or Keys(settings)
        self.tracer = Tracer(settings.otlp_endpoint) if settings.otlp_endpoint else None
        self.unknown_model_counts = RequestCounts()
        self.budget = Budget(settings)
        self.grpc_reads = 0  # messages on their way in, and open streams
        # In a front, these two come from the parent.
        self.read_figures: Callable[[str | None], Awaitable[Figures]] = self._own_figures
        self.why_hopeless: str | None = None  # restarting has not helped
        self._meter = ProcessMeter()
        # One pass over a huge body holds the GIL for long. Several at once would keep health checks waiting.
        self.huge_body_thread = Threads("jitney-huge", most=1)
        self.started_at = int(time.time())
        self.draining = False
        self.failure_log = Throttle(FAILURES_LOGGED_A_SECOND)
        self.request_ids = map((secrets.token_hex(4).encode() + b"-%x").__mod__, count(1))
        self._codec_threads = max(2, settings.threads or usable_cores())
        self._kept: WeakKeyDictionary[Engine, dict[Hashable, Any]] = WeakKeyDictionary()

    def kept_for(self, engine: Engine, key: Hashable, make: Callable[[], T]) -> T:
        """Something that is made once for an engine, and goes with it. It must not refer to the engine."""
        kept = self._kept.get(engine)
        if kept is None:
            kept = self._kept[engine] = {}
        found: T | None = kept.get(key)
        if found is None:
            # Keys come partly from callers' headers.
            if len(kept) >= MOST_KEPT_FOR_AN_ENGINE:
                kept.clear()
            found = kept[key] = make()
        return found

    def decoder(self, engine: Engine, wire_format: WireFormat) -> Decoder:
        return self.kept_for(engine, wire_format, lambda: wire_format(engine.description, self.settings))

    def threads(self, engine: Engine) -> Threads:
        """Each model has its own for decoding and encoding, so that its slow requests hold up no other's."""
        return self.kept_for(engine, Threads, lambda: Threads("jitney-codec", self._codec_threads))

    async def _own_figures(self, model: str | None) -> Figures:
        figures = await figures_of(self.repository, model)
        return figures._replace(
            unknown_model_counts=self.unknown_model_counts,
            body_bytes=self.budget.body_bytes(),
            held_bytes=self.budget.held_bytes(),
            process=self._meter.read(),
        )
