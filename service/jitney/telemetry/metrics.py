"""Shows the plain counts to Prometheus, when it asks. Labels come only from the served models, never from callers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from jitney.telemetry.figures import Figures, VersionFigures
from jitney.telemetry.processes import ProcessFigures
from jitney_runtime.core.engine import Snapshot
from jitney_runtime.core.repository import State
from jitney_runtime.core.stats import GpuReading, Histogram, RequestCounts

LABELS = ("model", "version")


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


def render(figures: Figures, outcomes: Sequence[str], with_tritons_names: bool) -> bytes:
    metrics = [*_processes(figures.process)] if figures.process else []
    metrics += _requests_and_states(figures, outcomes)
    for field, (name, _, text) in _GPU_GAUGES.items() if figures.gpus else ():
        metrics.append(_of_gpus(f"jitney_gpu_{name}", text, figures.gpus, field))
    metrics += _roll_outs(figures.versions)
    metrics.append(GaugeMetricFamily("jitney_body_bytes", "Bytes of bodies not yet decoded.", figures.body_bytes))
    metrics += _engines(figures.versions)
    if with_tritons_names:
        metrics += _as_triton(figures)
    registry = CollectorRegistry()
    registry.register(_Collected(metrics))
    return generate_latest(registry)


class _Collected(Collector):
    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Sequence[Metric]:
        return self._metrics


def _processes(used: ProcessFigures) -> Iterator[Metric]:
    """Under the names that every Prometheus client uses."""
    yield GaugeMetricFamily("process_virtual_memory_bytes", "Virtual memory of all processes.", used.virtual_bytes)
    yield GaugeMetricFamily("process_resident_memory_bytes", "Resident memory of all processes.", used.resident_bytes)
    yield GaugeMetricFamily("process_start_time_seconds", "When the server started, in Unix time.", used.start_time)
    yield CounterMetricFamily("process_cpu_seconds", "CPU time of all processes.", used.cpu_seconds)
    yield GaugeMetricFamily("process_open_fds", "Open descriptors of all processes.", used.open_fds)
    yield GaugeMetricFamily("process_max_fds", "Most open descriptors of one process.", used.max_fds)


def _requests_and_states(figures: Figures, outcomes: Sequence[str]) -> Iterator[Metric]:
    requests = CounterMetricFamily("jitney_requests", "Inference requests.", labels=[*LABELS, "outcome"])
    durations = HistogramMetricFamily(
        "jitney_request_duration_seconds", "Time from a successful request's headers to its reply.", labels=LABELS
    )
    states = GaugeMetricFamily("jitney_model_state", "1 for the state a model is in.", labels=[*LABELS, "state"])
    for outcome in outcomes:
        requests.add_metric(["", "", outcome], figures.unknown_model_counts.by_outcome[outcome])
    for version in figures.versions:
        counts, current = version.requests, version.state
        for outcome in outcomes:
            requests.add_metric([*version.key, outcome], counts.by_outcome[outcome])
        _add(durations, version.key, counts.success_seconds)
        for state in get_args(State):
            states.add_metric([*version.key, state], current == state)
    yield from (requests, durations, states)


def _roll_outs(versions: Sequence[VersionFigures]) -> Iterator[Metric]:
    by_outcome = [*LABELS, "outcome"]
    loads = CounterMetricFamily("jitney_model_loads", "Attempts to load a version.", labels=by_outcome)
    shadowed = CounterMetricFamily("jitney_shadow_requests", "Requests offered to a shadow.", labels=by_outcome)
    differences = HistogramMetricFamily(
        "jitney_shadow_difference_ratio", "How far a shadow's answer was from the stable one.", labels=LABELS
    )
    for version in versions:
        labels = version.key
        for outcome, count in version.loads.items():
            loads.add_metric([*labels, outcome], count)
        if any(version.as_shadow.by_outcome.values()):
            _add(differences, labels, version.as_shadow.difference)
            for outcome, count in version.as_shadow.by_outcome.items():
                shadowed.add_metric([*labels, outcome], count)
    yield from (loads, shadowed, differences)


def _engines(versions: Sequence[VersionFigures]) -> Iterator[Metric]:
    snapshots = {version.key: version.snapshot for version in versions if version.snapshot}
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
        for version in figures.versions:
            if version.snapshot:
                labels = dict(zip(LABELS, version.key, strict=True))
                metric.add_sample(metric.name, labels, value_of(version.requests, version.snapshot))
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
