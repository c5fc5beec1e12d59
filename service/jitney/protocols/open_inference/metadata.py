"""What the protocol, and Triton's extensions, say about a model."""

from typing import Any

from msgspec import Struct
from pydantic import BaseModel

from jitney_runtime.core.description import Description
from jitney_runtime.core.signature import VARIABLE, TensorSpec
from jitney_runtime.core.stats import ModelStats, RequestCounts, TimeTotals

PLATFORM = "onnxruntime_onnx"
EXTENSIONS = [
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "model_repository",
    "schedule_policy",
    "sequence",
    "statistics",
]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class IndexRequest(Struct):
    ready: bool = False


class LoadRequest(Struct):
    parameters: dict[str, Any] | None = None


class IndexEntry(BaseModel):
    name: str
    version: str
    state: str
    reason: str


def model_metadata(description: Description, versions: list[str]) -> ModelMetadata:
    inputs, outputs = (
        [TensorMetadata(name=spec.name, datatype=spec.datatype.name, shape=_shape(spec)) for spec in specs.values()]
        for specs in (description.signature.inputs, description.signature.outputs)
    )
    platform = PLATFORM
    if description.python_models:
        platform = "ensemble" if description.steps else "python"
    return ModelMetadata(name=description.name, versions=versions, platform=platform, inputs=inputs, outputs=outputs)


def model_config(description: Description) -> dict[str, Any]:
    """Triton's ModelConfig. Clients choose a scheduler by which keys are present, so unused ones are left out."""
    if description.python_models and not description.steps:
        return dict(description.declared)
    layout, signature = description.layout, description.signature
    # Triton can describe a batch only on axis 0 of every tensor.
    is_batch_first = (
        layout is not None
        and description.has_batch_axis is not False
        and all(layout.input_axes.get(name) == 0 for name in signature.inputs)
        and all(axis == 0 for axis in layout.output_axes.values())
    )

    def describe(spec: TensorSpec) -> dict[str, Any]:
        data_type = "TYPE_STRING" if spec.datatype.name == "BYTES" else f"TYPE_{spec.datatype.name}"
        return {"name": spec.name, "data_type": data_type, "dims": _shape(spec)[int(is_batch_first) :]}

    gpus = list(description.gpus)
    instances = 1 if description.steps else max(1, len(description.devices) // max(len(gpus), 1))
    config: dict[str, Any] = {
        "name": description.name,
        "platform": PLATFORM,
        "backend": "onnxruntime",
        "max_batch_size": description.limits.max_rows if is_batch_first else 0,
        "input": [describe(spec) | {"optional": spec.optional} for spec in signature.inputs.values()],
        "output": [describe(spec) for spec in signature.outputs.values()],
        "instance_group": [{"kind": "KIND_GPU" if gpus else "KIND_CPU", "count": instances, "gpus": gpus}],
    }
    declared = dict(description.declared)
    queue_policy = declared.pop("dynamic_batching", {})
    if "ensemble_scheduling" in declared:
        config |= {"platform": "ensemble", "backend": "", "instance_group": []}
    elif description.sequence:
        config["sequence_batching"] = {"max_sequence_idle_microseconds": int(description.sequence.idle_seconds * 1e6)}
    elif layout:
        config["dynamic_batching"] = {"max_queue_delay_microseconds": int(description.limits.max_delay * 1e6)}
        preferred = list(description.limits.preferred_rows)
        config["dynamic_batching"] |= {"preferred_batch_size": preferred} if preferred else {}
        config["dynamic_batching"] |= queue_policy
    return config | declared


def model_statistics(name: str, version: str, stats: ModelStats, requests: RequestCounts) -> dict[str, Any]:
    successes, failures = requests.success_seconds, requests.failure_seconds
    as_step = stats.as_step
    return {
        "name": name,
        "version": version,
        "last_inference": int(stats.last_run * 1000),
        "inference_count": int(stats.batch_rows.sum),
        "execution_count": stats.batch_rows.count,
        "inference_stats": {
            "success": _duration(successes.count + as_step.successes, successes.sum + as_step.success_seconds),
            "fail": _duration(failures.count + as_step.failures, failures.sum + as_step.failure_seconds),
            "queue": _duration(stats.queue_seconds.count, stats.queue_seconds.sum),
            **_compute_durations(stats.per_request),
            "cache_hit": _duration(0, 0),
            "cache_miss": _duration(0, 0),
        },
        "batch_stats": [
            {"batch_size": rows, **_compute_durations(totals)} for rows, totals in sorted(stats.per_batch_size.items())
        ],
    }


def _shape(spec: TensorSpec) -> list[int]:
    """The protocol cannot say "any rank"."""
    return [VARIABLE] if spec.shape is None else list(spec.shape)


def _duration(count: int, seconds: float) -> dict[str, int]:
    return {"count": count, "ns": int(seconds * 1e9)}


def _compute_durations(totals: TimeTotals) -> dict[str, dict[str, int]]:
    return {
        "compute_input": _duration(totals.count, totals.collate),
        "compute_infer": _duration(totals.count, totals.compute),
        "compute_output": _duration(totals.count, totals.split),
    }
