"""Sends a finished request's timeline to an OpenTelemetry collector as spans, or to its caller as Server-Timing."""

import time
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from jitney import __version__
from jitney_runtime.core.errors import JitneyError, quote
from jitney_runtime.core.request import Interval

FLUSH_MILLISECONDS = 3000
ASKS_FOR_TIMING = b"x-server-timing"
# A request of many items has a queue and a run for each.
MAX_SPANS = 64

Header = tuple[bytes, bytes]


class Tracer:
    def __init__(self, endpoint: str) -> None:
        try:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import OTELResourceDetector, Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
        except ImportError as error:
            raise JitneyError(
                "--otlp-endpoint needs the tracing extra: run `pip install '.[tracing]'` in jitney's checkout"
            ) from error
        address = urlsplit(endpoint)
        if address.scheme not in ("http", "https") or not address.netloc:
            raise JitneyError(f"--otlp-endpoint should be like http://collector:4318, got {quote(endpoint)}")
        url = endpoint if address.path.strip("/") else f"{endpoint.rstrip('/')}/v1/traces"
        ours = Resource.create({"service.name": "jitney", "service.version": __version__})
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
        self._tracer = self._provider.get_tracer("jitney")
        self._propagator = TraceContextTextMapPropagator()

    def record(self, whole: Interval, parts: Sequence[Interval], headers: Mapping[bytes, bytes], outcome: str) -> None:
        from opentelemetry import trace

        offset = time.time_ns() - time.monotonic_ns()
        carried = {name: headers.get(name.encode(), b"").decode("latin-1") for name in ("traceparent", "tracestate")}
        parent, started = self._propagator.extract(carried), offset + int(whole.start * 1e9)
        root = self._tracer.start_span(whole.name, parent, trace.SpanKind.SERVER, _named(whole), start_time=started)
        if root.is_recording():
            inside = trace.set_span_in_context(root)
            for part in parts[:MAX_SPANS]:
                started = offset + int(part.start * 1e9)
                span = self._tracer.start_span(part.name, inside, attributes=_named(part), start_time=started)
                span.end(offset + int(part.stop * 1e9))
        if outcome != "success":
            root.set_status(trace.StatusCode.ERROR, outcome)
        root.end(offset + int(whole.stop * 1e9))

    def flush(self) -> None:
        self._provider.force_flush(FLUSH_MILLISECONDS)


def _named(interval: Interval) -> Mapping[str, str | int]:
    return {f"jitney.{name}": value for name, value in interval.facts.items()}


def with_server_timing(headers: Sequence[Header], timeline: Sequence[Interval], total: float) -> tuple[Header, ...]:
    seconds = {name: _covered(timeline, name) for name in ("decode", "queue", "run", "encode")} | {"total": total}
    timing = ", ".join(f"{name};dur={each * 1000:.3f}" for name, each in seconds.items())
    return (*headers, (b"server-timing", timing.encode()))


def _covered(timeline: Sequence[Interval], name: str) -> float:
    """Intervals that overlap, as those of a pipeline's steps may, count once."""
    total, reached = 0.0, 0.0
    for start, stop in sorted((each.start, each.stop) for each in timeline if each.name == name):
        total, reached = total + max(0, stop - max(start, reached)), max(reached, stop)
    return total
