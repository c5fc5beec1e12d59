"""config.pbtxt for Triton's Python backend: what a model.py is told of it, and what it may add."""

import math
from collections.abc import Callable
from typing import Any

from google.protobuf import json_format

from jitney_runtime.config.triton_file import TritonConfig, check_fields, datatype_of, enum_name
from jitney_runtime.config.triton_settings import MAX_INSTANCES
from jitney_runtime.core.errors import LoadError, quote, shorten
from jitney_runtime.core.messages import messages
from jitney_runtime.core.signature import VARIABLE, Signature, TensorSpec


def with_defaults(stated: TritonConfig | None, name: str, file_name: str) -> TritonConfig:
    """A copy, filled in as Triton does, since a model.py may read any field."""
    config = messages.ModelConfig()
    config.optimization.input_pinned_memory.enable = config.optimization.output_pinned_memory.enable = True
    if stated is not None:
        config.MergeFrom(stated)
    config.name, config.backend = name, "python"
    config.default_model_filename = config.default_model_filename or file_name
    if not config.HasField("version_policy"):
        config.version_policy.latest.num_versions = 1
    _prefer_full_batches(config)
    check_fields(config)
    return config


def _prefer_full_batches(config: TritonConfig) -> None:
    if config.HasField("dynamic_batching") and config.max_batch_size:
        sizes = config.dynamic_batching.preferred_batch_size
        sizes[:] = list(sizes) or [config.max_batch_size]


def place_instances(
    config: TritonConfig, count: int | None, server_device: str, count_gpus: Callable[[], int]
) -> list[dict[str, str]]:
    """Settles each instance_group, and gives each instance's own arguments to `initialize`.

    Any `count` replaces the groups' own. A GPU is only named to the model, whose code may then use it.
    """
    is_stated = bool(config.instance_group)
    if not is_stated:
        config.instance_group.add(name=config.name)
    instances = []
    for number, group in enumerate(config.instance_group):
        group.name = group.name or f"{config.name}_{number}"
        group.count = count or max(1, group.count)
        _settle_device(group, server_device, count_gpus)
        if group.count > MAX_INSTANCES or min(group.gpus, default=0) < 0:
            raise LoadError(f"config.pbtxt: an instance_group needs a count up to {MAX_INSTANCES}, and gpus from 0")
        instances += [
            {
                "model_instance_kind": enum_name(group, "kind").removeprefix("KIND_"),
                "model_instance_name": f"{group.name}_{copy}",
                "model_instance_device_id": str(gpu),
            }
            for copy in range(group.count)
            for gpu in group.gpus or [0]
        ]
    return instances[:count]


def _settle_device(group: Any, server_device: str, count_gpus: Callable[[], int]) -> None:
    kind = enum_name(group, "kind")
    may_use_gpu = kind in ("KIND_AUTO", "KIND_GPU") and not server_device.startswith("cpu")
    present = count_gpus() if may_use_gpu else 0
    if may_use_gpu and kind == "KIND_GPU" and max(group.gpus, default=0) >= present:
        raise LoadError(
            f"config.pbtxt asks for GPU {max(group.gpus, default=0)}, and there are {present}; "
            "to run without it, pass --device cpu"
        )
    if present:
        group.kind = "KIND_GPU"
        chosen = range(present) if server_device == "auto" else [int(server_device.partition(":")[2] or 0)]
        group.gpus[:] = list(group.gpus or chosen)
    else:
        group.kind = "KIND_MODEL" if kind == "KIND_MODEL" else "KIND_CPU"
        del group.gpus[:]


def completed(reported: dict[str, Any]) -> TritonConfig:
    """What `auto_complete_config` made of it. Raises LoadError unless it can be served."""
    try:
        config = json_format.ParseDict(reported, messages.ModelConfig())
    except json_format.ParseError as error:
        raise LoadError(f"auto_complete_config gave a faulty configuration: {shorten(str(error), 300)}") from error
    check_fields(config, "auto_complete_config")
    if config.max_batch_size < 0:
        raise LoadError(f"config.pbtxt: max_batch_size should be 0 or more, got {config.max_batch_size}")
    _prefer_full_batches(config)
    return config


def signature_of(config: TritonConfig) -> Signature:
    batch = (VARIABLE,) if config.max_batch_size else ()
    inputs: dict[str, TensorSpec] = {}
    outputs: dict[str, TensorSpec] = {}
    for role, tensors, specs in (("input", config.input, inputs), ("output", config.output, outputs)):
        for tensor in tensors:
            datatype = datatype_of(tensor)
            if fault := "is listed twice" if tensor.name in specs else _fault_of(tensor):
                raise LoadError(f"config.pbtxt: the {role} {quote(tensor.name)} {fault}")
            assert datatype is not None
            is_optional = role == "input" and tensor.optional
            specs[tensor.name] = TensorSpec(
                tensor.name, datatype, (*batch, *tensor.dims), optional=is_optional, takes_bytes=True
            )
    if not outputs:
        raise LoadError("a Python model needs its outputs listed, in config.pbtxt or by auto_complete_config")
    return Signature(inputs, outputs)


def _fault_of(tensor: Any) -> str | None:
    datatype, dims, inner = datatype_of(tensor), list(tensor.dims), list(tensor.reshape.shape)
    if not tensor.name or datatype is None:
        return "needs a name and a data_type"
    if datatype.name == "BF16":
        return "is TYPE_BF16, which jitney does not give to a Python model, as NumPy lacks it; use TYPE_FP32"
    if not dims or any(size < 1 and size != VARIABLE for size in dims + inner):
        return f"needs dims, each -1 or more than 0; got {dims}"
    is_alike = dims.count(VARIABLE) == inner.count(VARIABLE) and math.prod(dims) == math.prod(inner)
    if tensor.HasField("reshape") and not is_alike:
        return f"cannot be reshaped between {dims} and {inner}"
    return None
