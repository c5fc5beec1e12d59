"""Shows the plain counts to Prometheus, when it asks. Labels come only from the served models, never from callers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from jitney_runtime.core.engine import Snapshot
from jitney_runtime.core.repository import Entry, State
from jitney_runtime.core.stats import GpuReading, Histogram, RequestCounts

LABELS = ("model", "version")


class VersionFigures(NamedTuple):
    entry: Entry
    snapshot: Snapshot | None

    @property
    def labels(self) -> tuple[str, str]:
        return self.entry.name, self.entry.version


class Figures(NamedTuple):
    versions: Sequence[VersionFigures]
    outcomes: Sequence[str]
    unknown_model_counts: RequestCounts
    body_bytes: int
    gpus: Sequence[GpuReading]


_HISTOGRAMS: dict[str, tuple[str, Callable[[Snapshot], Histogram]]] = {
    "queue_duration_seconds": ("Time a request waited to run.", lambda now: now.stats.queue_seconds),
    "compute_duration_seconds": ("Time the model took for a batch.", lambda now: now.stats.compute_seconds),
    "batch_size_rows": ("Rows in a batch.", lambda now: now.stats.batch_rows),
}
_GAUGES: dict[str, tuple[str, Callable[[Snapshot], int]]] = {
    "queue_requests": ("Requests waiting.", lambda now: now.queued_requests + now.held_requests),
    "queue_rows": ("Rows waiting.", lambda now: now.queued_rows),
    "queue_bytes": ("Bytes of input waiting.", lambda now: now.queued_bytes),
    "running_batches": ("Batches on the device.", lambda now: now.running_batches),
    "open_sequences": ("Sequences whose state is kept.", lambda now: now.open_sequences),
}
# By their field of a reading: our name, Triton's, and the help.
_GPU_GAUGES = {
    "utilization": ("utilization_ratio", "utilization", "Share of the time that a kernel was running."),
    "used_bytes": ("memory_used_bytes", "memory_used_bytes", "Memory in use, by any process."),
    "total_bytes": ("memory_total_bytes", "memory_total_bytes", "Memory in all."),
    "watts": ("power_watts", "power_usage", "Power drawn."),
}
# The names that dashboards and autoscalers built for Triton read.
_TRITONS: dict[str, Callable[[RequestCounts, Snapshot], float]] = {
    "request_success": lambda requests, now: requests.success_seconds.count,
    "request_failure": lambda requests, now: requests.failure_seconds.count,
    "count": lambda requests, now: now.stats.batch_rows.sum,
    "exec_count": lambda requests, now: now.stats.batch_rows.count,
    "pending_request_count": lambda requests, now: now.queued_requests,
    "request_duration_us": lambda requests, now: requests.success_seconds.sum * 1e6,
    "queue_duration_us": lambda requests, now: now.stats.queue_seconds.sum * 1e6,
    "compute_input_duration_us": lambda requests, now: now.stats.per_request.collate * 1e6,
    "compute_infer_duration_us": lambda requests, now: now.stats.per_request.compute * 1e6,
    "compute_output_duration_us": lambda requests, now: now.stats.per_request.split * 1e6,
}


def registry_for(read: Callable[[], Figures], with_tritons_names: bool) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(read, with_tritons_names))
    return registry


class _Collector(Collector):
    def __init__(self, read: Callable[[], Figures], with_tritons_names: bool) -> None:
        self._read = read
        self._with_tritons_names = with_tritons_names

    def collect(self) -> Iterator[Metric]:
        figures = self._read()
        yield from _requests_and_states(figures)
        for field, (name, _, text) in _GPU_GAUGES.items() if figures.gpus else ():
            yield _of_gpus(f"jitney_gpu_{name}", text, figures.gpus, field)
        yield from _roll_outs(figures.versions)
        yield GaugeMetricFamily("jitney_body_bytes", "Bytes of bodies not yet decoded.", figures.body_bytes)
        yield from _engines(figures.versions)
        if self._with_tritons_names:
            yield from _as_triton(figures)


def _requests_and_states(figures: Figures) -> Iterator[Metric]:
    requests = CounterMetricFamily("jitney_requests", "Inference requests.", labels=[*LABELS, "outcome"])
    durations = HistogramMetricFamily(
        "jitney_request_duration_seconds", "Time from a successful request's headers to its reply.", labels=LABELS
    )
    states = GaugeMetricFamily("jitney_model_state", "1 for the state a model is in.", labels=[*LABELS, "state"])
    for outcome in figures.outcomes:
        requests.add_metric(["", "", outcome], figures.unknown_model_counts.by_outcome[outcome])
    for version in figures.versions:
        counts, current = version.entry.requests, version.entry.state
        for outcome in figures.outcomes:
            requests.add_metric([*version.labels, outcome], counts.by_outcome[outcome])
        _add(durations, version.labels, counts.success_seconds)
        for state in get_args(State):
            states.add_metric([*version.labels, state], current == state)
    yield from (requests, durations, states)


def _roll_outs(versions: Sequence[VersionFigures]) -> Iterator[Metric]:
    by_outcome = [*LABELS, "outcome"]
    loads = CounterMetricFamily("jitney_model_loads", "Attempts to load a version.", labels=by_outcome)
    shadowed = CounterMetricFamily("jitney_shadow_requests", "Requests offered to a shadow.", labels=by_outcome)
    differences = HistogramMetricFamily(
        "jitney_shadow_difference_ratio", "How far a shadow's answer was from the stable one.", labels=LABELS
    )
    for version in versions:
        entry, labels = version.entry, version.labels
        for outcome, count in entry.loads.items():
            loads.add_metric([*labels, outcome], count)
        if any(entry.as_shadow.by_outcome.values()):
            _add(differences, labels, entry.as_shadow.difference)
            for outcome, count in entry.as_shadow.by_outcome.items():
                shadowed.add_metric([*labels, outcome], count)
    yield from (loads, shadowed, differences)


def _engines(versions: Sequence[VersionFigures]) -> Iterator[Metric]:
    snapshots = {version.labels: version.snapshot for version in versions if version.snapshot}
    for name, (text, histogram_of) in _HISTOGRAMS.items():
        histograms = HistogramMetricFamily(f"jitney_{name}", text, labels=LABELS)
        for labels, snapshot in snapshots.items():
            _add(histograms, labels, histogram_of(snapshot))
        yield histograms
    for name, (text, value_of) in _GAUGES.items():
        gauges = GaugeMetricFamily(f"jitney_{name}", text, labels=LABELS)
        for labels, snapshot in snapshots.items():
            gauges.add_metric(labels, value_of(snapshot))
        yield gauges


def _as_triton(figures: Figures) -> Iterator[Metric]:
    for name, value_of in _TRITONS.items():
        # Untyped, because the client library would add `_total` to a counter's name.
        metric = Metric(f"nv_inference_{name}", "As in Triton.", "unknown")
        for entry, snapshot in figures.versions:
            if snapshot:
                labels = {"model": entry.name, "version": entry.version}
                metric.add_sample(metric.name, labels, value_of(entry.requests, snapshot))
        yield metric
    for field, (_, name, _) in _GPU_GAUGES.items() if figures.gpus else ():
        yield _of_gpus(f"nv_gpu_{name}", "As in Triton.", figures.gpus, field)


def _of_gpus(name: str, text: str, readings: Sequence[GpuReading], field: str) -> Metric:
    gauges = GaugeMetricFamily(name, text, labels=["gpu_uuid"])
    for reading in readings:
        if (value := getattr(reading, field)) is not None:
            gauges.add_metric([reading.uuid], value)
    return gauges


def _add(family: HistogramMetricFamily, labels: Sequence[str], histogram: Histogram) -> None:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    family.add_metric(labels, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum)
