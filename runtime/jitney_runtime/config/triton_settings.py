"""Translates config.pbtxt's fields into jitney's terms. `spec.py` lays them among the other settings."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pydantic
from onnxruntime import ExecutionMode, GraphOptimizationLevel

from jitney_runtime.config.model_yaml import ModelConfig, SequenceConfig, explain
from jitney_runtime.config.triton_file import TritonConfig, enum_name, ignored_fields, is_python
from jitney_runtime.core.errors import LoadError, quote
from jitney_runtime.core.limits import Level, QueueLimits

# Each parameter's attribute of onnxruntime's SessionOptions, and how its number is read.
_SESSION_PARAMETERS: dict[str, tuple[str, Any]] = {
    "intra_op_thread_count": ("intra_op_num_threads", int),
    "inter_op_thread_count": ("inter_op_num_threads", int),
    "execution_mode": ("execution_mode", lambda number: ExecutionMode(min(number, 1))),
    "enable_mem_arena": ("enable_cpu_mem_arena", bool),
    "enable_mem_pattern": ("enable_mem_pattern", bool),
}
_GRAPH_LEVELS = {
    -1: GraphOptimizationLevel.ORT_ENABLE_BASIC,
    1: GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    2: GraphOptimizationLevel.ORT_DISABLE_ALL,
}
MAX_INSTANCES = 64


def as_model_yaml(triton: TritonConfig) -> ModelConfig:
    keys: dict[str, Any] = {}
    if policy := triton.version_policy.WhichOneof("choice"):
        latest, specific = triton.version_policy.latest.num_versions, triton.version_policy.specific.versions
        keys["versions"] = {"latest": {"latest": latest or 1}, "all": "all", "specific": list(specific)}[policy]
    if triton.HasField("ensemble_scheduling"):
        keys["pipeline"] = [
            {"model": step.model_name, "version": step.model_version if step.model_version > 0 else None}
            | {"inputs": dict(step.input_map), "outputs": dict(step.output_map)}
            for step in triton.ensemble_scheduling.step
        ]
    elif triton.max_batch_size or triton.HasField("dynamic_batching"):
        delay = triton.dynamic_batching.max_queue_delay_microseconds / 1000
        keys["batching"] = {"max_rows": triton.max_batch_size or None, "max_delay_ms": delay}
    if threads := _parameters(triton).get("intra_op_thread_count"):
        keys["threads"] = threads
    try:
        translated = ModelConfig.model_validate(keys)
    except pydantic.ValidationError as error:
        raise LoadError(f"config.pbtxt gives {explain(error)}") from error
    if triton.HasField("sequence_batching"):
        translated = translated.model_copy(update={"sequence": _sequence(triton.sequence_batching)})
    return translated


def queue_limits(triton: TritonConfig, limits: QueueLimits) -> QueueLimits:
    batching = triton.dynamic_batching
    count, usual = batching.priority_levels, _level(batching.default_queue_policy)
    own = {level: _level(policy) for level, policy in batching.priority_queue_policy.items() if 0 < level <= count}
    if count:
        limits = replace(limits, priority_levels=count, default_priority=batching.default_priority_level or count)
    limits = replace(limits, timeout=own.get(limits.default_priority, usual).timeout)
    if not own and (count <= 1 or usual.max_requests == math.inf):
        return replace(limits, max_requests=batching.default_queue_policy.max_queue_size or limits.max_requests)
    # Each level has a queue of its own, and the limit on them all makes room for the sizes that are stated.
    stated = sum(batching.priority_queue_policy[level].max_queue_size for level in own)
    stated += batching.default_queue_policy.max_queue_size * (count - len(own))
    return replace(limits, max_requests=max(limits.max_requests, stated), levels={0: usual, **own})


def _level(policy: Any) -> Level:
    timeout = 0 if policy.timeout_action else policy.default_timeout_microseconds / 1e6
    return Level(policy.max_queue_size or math.inf, timeout or math.inf)


def session_options(triton: TritonConfig, threads: int) -> dict[str, object]:
    session = {
        _SESSION_PARAMETERS[key][0]: _SESSION_PARAMETERS[key][1](number)
        for key, number in _parameters(triton).items()
        if key != "intra_op_thread_count" and (number or key != "inter_op_thread_count")
    }
    if session.get("execution_mode") == ExecutionMode.ORT_PARALLEL:
        session.setdefault("inter_op_num_threads", max(2, threads))  # with one, it would run in sequence
    if level := _GRAPH_LEVELS.get(triton.optimization.graph.level):
        session["graph_optimization_level"] = level
    return session


def instance_devices(
    triton: TritonConfig, server_device: str, count_gpus: Callable[[], int], notes: list[str]
) -> list[str]:
    """One name for each instance. A group's count is for each GPU."""
    cpus: list[str] = []
    gpus: list[str] = []
    for group in triton.instance_group:
        kind, count = enum_name(group, "kind"), max(1, group.count)
        if count > MAX_INSTANCES or min(group.gpus, default=0) < 0:
            raise LoadError(f"config.pbtxt: an instance_group needs a count up to {MAX_INSTANCES}, and gpus from 0")
        has_gpu = server_device.startswith("cuda") or (server_device == "auto" and count_gpus() > 0)
        if kind == "KIND_GPU" and server_device.startswith("cpu"):
            notes.append(f"config.pbtxt asks for a GPU, but the server was told to use {server_device}")
        if kind == "KIND_CPU" or server_device.startswith("cpu") or not (has_gpu or kind == "KIND_GPU"):
            cpus += ["cpu"] * count
        elif group.gpus or server_device == "auto":
            gpus += [f"cuda:{number}" for number in group.gpus or range(count_gpus() if has_gpu else 1)] * count
        else:
            gpus += [server_device] * count
    if cpus and gpus:
        notes.append("config.pbtxt: its CPU instances are left out, since a model runs on one kind of device")
    return gpus or cpus or ["auto"]


def without_effect(triton: TritonConfig, name: str) -> list[str]:
    ignored = ignored_fields(triton)
    if _has_session(triton):
        ignored += [
            f"the parameter {quote(key)}" for key in sorted(triton.parameters) if key not in _SESSION_PARAMETERS
        ]
    notes = [f"config.pbtxt: {field} has no effect" for field in ignored]
    if triton.name not in ("", name):
        notes.append(f"config.pbtxt has the name {quote(triton.name)}, but the folder's is used")
    return notes


def _has_session(triton: TritonConfig) -> bool:
    return not (triton.HasField("ensemble_scheduling") or is_python(triton))


def _parameters(triton: TritonConfig) -> dict[str, int]:
    numbers = {}
    for key in _SESSION_PARAMETERS.keys() & set(triton.parameters if _has_session(triton) else ()):
        text = triton.parameters[key].string_value.strip().lower()
        text = {"true": "1", "on": "1", "false": "0", "off": "0"}.get(text, text)
        if not (text.isascii() and text.isdigit() and len(text) < 4):
            raise LoadError(f"config.pbtxt: the parameter {key} should be a number from 0 to 999, got {quote(text)}")
        numbers[key] = int(text)
    return numbers


def _sequence(batching: Any) -> SequenceConfig:
    for state in batching.state:
        if -1 in state.dims and any(math.prod(initial.dims) for initial in state.initial_state):
            raise LoadError(
                f"config.pbtxt gives {quote(state.input_name)} an initial_state, "
                "but in jitney a state of variable size starts empty"
            )
    idle = {"idle_seconds": batching.max_sequence_idle_microseconds / 1e6}
    # Not validated, since Triton allows a sequence model with no state.
    return SequenceConfig.model_construct(
        state={state.input_name: state.output_name for state in batching.state},
        **(idle if batching.max_sequence_idle_microseconds else {}),
    )
