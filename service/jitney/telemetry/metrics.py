"""Shows the plain counts to Prometheus, when it asks. Labels come only from the served models, never from callers.

The client library takes a second to write the series of 500 models, so those are written here, a version at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from jitney.telemetry.figures import UNKNOWN_MODEL, Figures, Key, VersionFigures
from jitney.telemetry.processes import ProcessFigures
from jitney_runtime.core.engine import Snapshot
from jitney_runtime.core.repository import State
from jitney_runtime.core.stats import GpuReading, Histogram, RequestCounts
from jitney_runtime.core.turns import in_turns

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
    "request_success": lambda requests, now: requests.success_seconds.count + now.stats.as_step.successes,
    "request_failure": lambda requests, now: requests.failure_seconds.count + now.stats.as_step.failures,
    "count": lambda requests, now: now.stats.batch_rows.sum,
    "exec_count": lambda requests, now: now.stats.batch_rows.count,
    "pending_request_count": lambda requests, now: now.queued_requests,
    "request_duration_us": lambda requests, now: (
        (requests.success_seconds.sum + now.stats.as_step.success_seconds) * 1e6
    ),
    "queue_duration_us": lambda requests, now: now.stats.queue_seconds.sum * 1e6,
    "compute_input_duration_us": lambda requests, now: now.stats.per_request.collate * 1e6,
    "compute_infer_duration_us": lambda requests, now: now.stats.per_request.compute * 1e6,
    "compute_output_duration_us": lambda requests, now: now.stats.per_request.split * 1e6,
}


# Each family's type and help, of those that have series for each version.
_FAMILIES = {
    "jitney_requests_total": ("counter", "Inference requests."),
    "jitney_request_duration_seconds": ("histogram", "Time from a successful request's headers to its reply."),
    "jitney_model_state": ("gauge", "1 for the state a model is in."),
    "jitney_model_loads_total": ("counter", "Attempts to load a version."),
    "jitney_shadow_requests_total": ("counter", "Requests offered to a shadow."),
    "jitney_shadow_difference_ratio": ("histogram", "How far a shadow's answer was from the stable one."),
    **{f"jitney_{name}": ("histogram", text) for name, (text, _) in _HISTOGRAMS.items()},
    **{f"jitney_{name}": ("gauge", text) for name, (text, _) in _GAUGES.items()},
}
_TRITONS_FAMILIES = {f"nv_inference_{name}": ("untyped", "As in Triton.") for name in _TRITONS}
_STATES = get_args(State)
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})

_Texts = dict[str, bytearray]  # by family


async def render(figures: Figures, outcomes: Sequence[str], with_tritons_names: bool) -> bytes:
    families = _FAMILIES | _TRITONS_FAMILIES if with_tritons_names else _FAMILIES
    texts = {
        name: bytearray(f"# HELP {name} {text}\n# TYPE {name} {kind}\n".encode())
        for name, (kind, text) in families.items()
    }
    _Series(texts, UNKNOWN_MODEL).requests(figures.unknown_model_counts, outcomes)
    async for version in in_turns(figures.versions):
        series = _Series(texts, version.key)
        series.requests(version.requests, outcomes)
        series.histogram("jitney_request_duration_seconds", version.requests.success_seconds)
        series.roll_out(version)
        if version.snapshot:
            series.engine(version.snapshot)
        if version.snapshot and with_tritons_names:
            series.as_triton(version.requests, version.snapshot)
    return b"".join([_of_the_server(figures, with_tritons_names), *texts.values()])


def _of_the_server(figures: Figures, with_tritons_names: bool) -> bytes:
    metrics = [*_processes(figures.process)] if figures.process else []
    for field, (name, tritons_name, text) in _GPU_GAUGES.items() if figures.gpus else ():
        metrics.append(_of_gpus(f"jitney_gpu_{name}", text, figures.gpus, field))
        if with_tritons_names:
            metrics.append(_of_gpus(f"nv_gpu_{tritons_name}", "As in Triton.", figures.gpus, field))
    metrics.append(GaugeMetricFamily("jitney_body_bytes", "Bytes of bodies not yet decoded.", figures.body_bytes))
    metrics.append(GaugeMetricFamily("jitney_held_bytes", "Bytes of the memory budget in use.", figures.held_bytes))
    metrics.append(_deaths(figures))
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
    yield CounterMetricFamily("jitney_log_lines_dropped", "Lines of output that nobody read.", used.dropped_lines)


def _deaths(figures: Figures) -> Metric:
    deaths = CounterMetricFamily("jitney_process_deaths", "Child processes that have died.", labels=["role"])
    for role in ("front", "engine", "isolated"):
        deaths.add_metric([role], figures.deaths.get(role, 0))
    return deaths


def _of_gpus(name: str, text: str, readings: Sequence[GpuReading], field: str) -> Metric:
    gauges = GaugeMetricFamily(name, text, labels=["gpu_uuid"])
    for reading in readings:
        if (value := getattr(reading, field)) is not None:
            gauges.add_metric([reading.uuid], value)
    return gauges


class _Series:
    """Writes those of one version as the client library would: labels in alphabetical order, and numbers as Go's."""

    def __init__(self, texts: _Texts, key: Key) -> None:
        self._texts = texts
        self._model = f'model="{key[0].translate(_ESCAPES)}"'
        self._version = f'version="{key[1]}"'

    def requests(self, counts: RequestCounts, outcomes: Sequence[str]) -> None:
        for outcome in outcomes:
            self._value("jitney_requests_total", counts.by_outcome.get(outcome, 0), f'outcome="{outcome}",')

    def roll_out(self, version: VersionFigures) -> None:
        for state in _STATES:
            self._value("jitney_model_state", version.state == state, f'state="{state}",')
        for outcome, count in version.loads.items():
            self._value("jitney_model_loads_total", count, f'outcome="{outcome}",')
        if any(version.as_shadow.by_outcome.values()):
            self.histogram("jitney_shadow_difference_ratio", version.as_shadow.difference)
            for outcome, count in version.as_shadow.by_outcome.items():
                self._value("jitney_shadow_requests_total", count, f'outcome="{outcome}",')

    def engine(self, now: Snapshot) -> None:
        for name, (_, histogram_of) in _HISTOGRAMS.items():
            self.histogram(f"jitney_{name}", histogram_of(now))
        for name, (_, value_of) in _GAUGES.items():
            self._value(f"jitney_{name}", value_of(now))

    def as_triton(self, requests: RequestCounts, now: Snapshot) -> None:
        for name, value_of in _TRITONS.items():
            self._value(f"nv_inference_{name}", value_of(requests, now))

    def _value(self, name: str, value: float, label: str = "") -> None:
        self._texts[name] += f"{name}{{{self._model},{label}{self._version}}} {_number(value)}\n".encode()

    def histogram(self, name: str, histogram: Histogram) -> None:
        labels = f"{self._model},{self._version}"
        counts = list(map(_number, accumulate(histogram.counts)))
        buckets = zip([*map(_number, histogram.bounds), "+Inf"], counts, strict=True)
        lines = [f'{name}_bucket{{le="{bound}",{labels}}} {count}\n' for bound, count in buckets]
        lines.append(f"{name}_count{{{labels}}} {counts[-1]}\n{name}_sum{{{labels}}} {_number(histogram.sum)}\n")
        self._texts[name] += "".join(lines).encode()


# Most numbers are bounds, zeros, or a count that several buckets share.
_number: Callable[[float], str] = lru_cache(1024)(floatToGoString)
