"""Shows the plain counts to Prometheus, when it asks. Labels come only from the served models, never from callers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from jitney.serving.failures import OUTCOMES
from jitney.serving.service import Service
from jitney.telemetry.triton_metrics import TritonCollector
from jitney_runtime.batching.batcher import Job
from jitney_runtime.batching.engine import Engine
from jitney_runtime.batching.policy import Policy
from jitney_runtime.core.repository import State
from jitney_runtime.core.stats import Histogram
from jitney_runtime.devices.nvml import read_gpus

LABELS = ("model", "version")


def _over_queues(count: Callable[[Policy[Job]], int]) -> Callable[[Engine], int]:
    return lambda engine: sum(count(batcher.policy) for batcher in engine.batchers)


_HISTOGRAMS: dict[str, tuple[str, Callable[[Engine], Histogram]]] = {
    "queue_duration_seconds": ("Time a request waited to run.", lambda engine: engine.stats.queue_seconds),
    "compute_duration_seconds": (
        "Time the model took for a batch.",
        lambda engine: engine.stats.compute_seconds,
    ),
    "batch_size_rows": ("Rows in a batch.", lambda engine: engine.stats.batch_rows),
}
_GAUGES: dict[str, tuple[str, Callable[[Engine], int]]] = {
    "queue_requests": ("Requests waiting.", _over_queues(lambda policy: policy.tickets + policy.held)),
    "queue_rows": ("Rows waiting.", _over_queues(lambda policy: policy.rows)),
    "queue_bytes": ("Bytes of input waiting.", _over_queues(lambda policy: policy.nbytes)),
    "running_batches": ("Batches on the device.", _over_queues(lambda policy: policy.running)),
    "open_sequences": ("Sequences whose state is kept.", lambda engine: len(engine.sequences or ())),
}
_GPU_GAUGES = {
    "utilization_ratio": ("Share of the time that a kernel was running.", "utilization"),
    "memory_used_bytes": ("Memory in use, by any process.", "used_bytes"),
    "memory_total_bytes": ("Memory in all.", "total_bytes"),
    "power_watts": ("Power drawn.", "watts"),
}


def registry_for(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_ServiceCollector(service))
    if service.settings.triton_metrics:
        registry.register(TritonCollector(service.repository))
    return registry


class _ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        yield from self._requests_and_states()
        yield from _gpu_metrics()
        yield from self._roll_outs()
        yield GaugeMetricFamily("jitney_body_bytes", "Bytes of bodies not yet decoded.", self._service.body_bytes)
        engines = {(each.report.name, each.report.version): each for each in self._service.repository.engines}
        for name, (description, histogram_of) in _HISTOGRAMS.items():
            histograms = HistogramMetricFamily(f"jitney_{name}", description, labels=LABELS)
            for labels, engine in engines.items():
                _add(histograms, labels, histogram_of(engine))
            yield histograms
        for name, (description, value_of) in _GAUGES.items():
            gauges = GaugeMetricFamily(f"jitney_{name}", description, labels=LABELS)
            for labels, engine in engines.items():
                gauges.add_metric(labels, value_of(engine))
            yield gauges

    def _requests_and_states(self) -> Iterator[Metric]:
        service = self._service
        requests = CounterMetricFamily("jitney_requests", "Inference requests.", labels=[*LABELS, "outcome"])
        durations = HistogramMetricFamily(
            "jitney_request_duration_seconds", "Time from a successful request's headers to its reply.", labels=LABELS
        )
        states = GaugeMetricFamily("jitney_model_state", "1 for the state a model is in.", labels=[*LABELS, "state"])
        for outcome in OUTCOMES:
            requests.add_metric(["", "", outcome], service.unknown_model_counts.by_outcome[outcome])
        for entry in service.repository.entries:
            labels, counts = (entry.source.name, entry.source.version), entry.requests
            for outcome in OUTCOMES:
                requests.add_metric([*labels, outcome], counts.by_outcome[outcome])
            _add(durations, labels, counts.success_seconds)
            for state in get_args(State):
                states.add_metric([*labels, state], entry.state == state)
        yield from (requests, durations, states)

    def _roll_outs(self) -> Iterator[Metric]:
        by_outcome = [*LABELS, "outcome"]
        loads = CounterMetricFamily("jitney_model_loads", "Attempts to load a version.", labels=by_outcome)
        shadowed = CounterMetricFamily("jitney_shadow_requests", "Requests offered to a shadow.", labels=by_outcome)
        differences = HistogramMetricFamily(
            "jitney_shadow_difference_ratio", "How far a shadow's answer was from the stable one.", labels=LABELS
        )
        for entry in self._service.repository.entries:
            labels = (entry.source.name, entry.source.version)
            for outcome, count in entry.loads.items():
                loads.add_metric([*labels, outcome], count)
            if any(entry.as_shadow.by_outcome.values()):
                _add(differences, labels, entry.as_shadow.difference)
                for outcome, count in entry.as_shadow.by_outcome.items():
                    shadowed.add_metric([*labels, outcome], count)
        yield from (loads, shadowed, differences)


def _gpu_metrics() -> Iterator[Metric]:
    readings = read_gpus()
    for name, (description, field) in _GPU_GAUGES.items() if readings else ():
        gauges = GaugeMetricFamily(f"jitney_gpu_{name}", description, labels=["gpu_uuid"])
        for reading in readings:
            if (value := getattr(reading, field)) is not None:
                gauges.add_metric([reading.uuid], value)
        yield gauges


def _add(family: HistogramMetricFamily, labels: Sequence[str], histogram: Histogram) -> None:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    family.add_metric(labels, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum)
