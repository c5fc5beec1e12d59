"""The names that dashboards and autoscalers built for Triton read."""

from collections.abc import Callable, Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from jitney_runtime.batching.engine import Engine
from jitney_runtime.core.repository import Repository
from jitney_runtime.core.stats import RequestCounts
from jitney_runtime.devices.nvml import read_gpus

_OF_MODELS: dict[str, Callable[[RequestCounts, Engine], float]] = {
    "request_success": lambda requests, engine: requests.success_seconds.count,
    "request_failure": lambda requests, engine: requests.failure_seconds.count,
    "count": lambda requests, engine: engine.stats.batch_rows.sum,
    "exec_count": lambda requests, engine: engine.stats.batch_rows.count,
    "pending_request_count": lambda requests, engine: sum(each.policy.tickets for each in engine.batchers),
    "request_duration_us": lambda requests, engine: requests.success_seconds.sum * 1e6,
    "queue_duration_us": lambda requests, engine: engine.stats.queue_seconds.sum * 1e6,
    "compute_input_duration_us": lambda requests, engine: engine.stats.per_request.collate * 1e6,
    "compute_infer_duration_us": lambda requests, engine: engine.stats.per_request.compute * 1e6,
    "compute_output_duration_us": lambda requests, engine: engine.stats.per_request.split * 1e6,
}
_OF_GPUS = {
    "utilization": "utilization",
    "memory_used_bytes": "used_bytes",
    "memory_total_bytes": "total_bytes",
    "power_usage": "watts",
}


class TritonCollector(Collector):
    """They are untyped, because the client library would add `_total` to a counter's name."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def collect(self) -> Iterator[Metric]:
        for name, value_of in _OF_MODELS.items():
            metric = Metric(f"nv_inference_{name}", "As in Triton.", "unknown")
            for entry in self._repository.entries:
                if entry.engine:
                    labels = {"model": entry.source.name, "version": entry.source.version}
                    metric.add_sample(metric.name, labels, value_of(entry.requests, entry.engine))
            yield metric
        readings = read_gpus()
        for name, field in _OF_GPUS.items() if readings else ():
            metric = Metric(f"nv_gpu_{name}", "As in Triton.", "gauge")
            for reading in readings:
                if (value := getattr(reading, field)) is not None:
                    metric.add_sample(metric.name, {"gpu_uuid": reading.uuid}, value)
            yield metric
