"""What the transports share: the settings, the keys, the models and the counts."""

import secrets
import time
from dataclasses import dataclass, field
from itertools import count
from weakref import WeakKeyDictionary

from jitney.protocols.wire import Decoder, WireFormat
from jitney.serving.keys import Keys
from jitney.settings import Settings
from jitney.telemetry.logs import Throttle
from jitney.telemetry.tracing import Tracer
from jitney_runtime.core.cores import usable_cores
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.repository import Repository
from jitney_runtime.core.stats import RequestCounts
from jitney_runtime.core.threads import Threads

FAILURES_LOGGED_A_SECOND = 100


@dataclass
class _Codecs:
    """A model's decoders, and threads of its own for them, so that its slow requests hold up no other's."""

    threads: Threads
    decoders: dict[WireFormat, Decoder] = field(default_factory=dict)


class Service:
    def __init__(self, repository: Repository, settings: Settings) -> None:
        self.repository = repository
        self.settings = settings
        # Read for every request, and pydantic's attributes are slow.
        self.max_body_bytes, self.max_total_body_bytes = settings.max_body_bytes, settings.max_total_body_bytes
        self.logs_access = settings.access_log
        self.keys = Keys(settings)
        self.tracer = Tracer(settings.otlp_endpoint) if settings.otlp_endpoint else None
        self.unknown_model_counts = RequestCounts()
        self.body_bytes = 0  # read, and not yet decoded
        # One pass over a huge body holds the GIL for long. Several at once would keep health checks waiting.
        self.huge_body_thread = Threads("jitney-huge", most=1)
        self.started_at = int(time.time())
        self.draining = False
        self.failure_log = Throttle(FAILURES_LOGGED_A_SECOND)
        self.request_ids = map((secrets.token_hex(4).encode() + b"-%x").__mod__, count(1))
        self._codec_threads = max(2, settings.threads or usable_cores())
        self._codecs: WeakKeyDictionary[Engine, _Codecs] = WeakKeyDictionary()

    def decoder(self, engine: Engine, wire_format: WireFormat) -> Decoder:
        decoders = self._codecs_of(engine).decoders
        decoder = decoders.get(wire_format)
        if decoder is None:
            decoder = decoders[wire_format] = wire_format(engine.description, self.settings)
        return decoder

    def threads(self, engine: Engine) -> Threads:
        return self._codecs_of(engine).threads

    def _codecs_of(self, engine: Engine) -> _Codecs:
        codecs = self._codecs.get(engine)
        if codecs is None:
            codecs = self._codecs[engine] = _Codecs(Threads("jitney-codec", self._codec_threads))
        return codecs
