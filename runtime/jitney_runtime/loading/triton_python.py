"""Loads a model.py that was written for Triton's Python backend."""

from dataclasses import replace

import numpy as np

from jitney_runtime.config.spec import Spec
from jitney_runtime.config.triton_file import TritonConfig, as_data
from jitney_runtime.config.triton_python import completed, place_instances, signature_of, with_defaults
from jitney_runtime.core.datatypes import BYTES, Array
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.limits import BatchLimits
from jitney_runtime.core.signature import VARIABLE, TensorSpec
from jitney_runtime.devices.discovery import count_gpus
from jitney_runtime.handlers.engine import CodeEngine, describe_code
from jitney_runtime.handlers.instances import CodeHost, Instances
from jitney_runtime.loading.describing import with_declared


def load_triton_python(spec: Spec, host: CodeHost) -> Engine:
    source = spec.source
    config = with_defaults(spec.declared, source.name, source.path.name)
    if config.max_batch_size and spec.batching.max_rows:  # model.yaml may have overruled it
        config.max_batch_size = spec.batching.max_rows
    count = spec.instances if spec.is_set("instances") else None
    placed = place_instances(config, count, spec.options.device, count_gpus)
    folder = source.folder or source.path.parent
    arguments = {
        "path": str(source.path.absolute()),
        "config": as_data(config),
        "args": {
            "model_repository": str(folder.absolute()),
            "model_version": source.version,
            "model_name": source.name,
        },
        "instances": placed,
        "may_batch": spec.batching.enabled is not False,
    }
    instances = Instances(spec, host, "jitney_runtime.handlers.triton_program", arguments, len(placed))
    with instances.closed_on_error():
        return _engine(spec, host, instances, completed(instances.report))


def _engine(spec: Spec, host: CodeHost, instances: Instances, config: TritonConfig) -> Engine:
    signature, layout = signature_of(config), None
    if config.max_batch_size:
        layout = Layout(dict.fromkeys(signature.inputs, 0), dict.fromkeys(signature.outputs, 0))
    batching = spec.batching
    alone = batching.enabled is False or not (config.max_batch_size > 1 and config.HasField("dynamic_batching"))
    limits = BatchLimits(max(1, config.max_batch_size))
    if not alone:
        # A full batch is preferred anyway, and a queue with no preference takes stacks.
        preferred = () if spec.preferred_rows == (limits.max_rows,) else spec.preferred_rows
        limits = replace(limits, max_delay=batching.max_delay_ms / 1000, preferred_rows=preferred)
    description = describe_code(spec, instances, signature, limits, layout)
    description = with_declared(description, spec.model_copy(update={"declared": config}))
    description = replace(
        description,
        declared=as_data(config),
        python_models=frozenset([(description.name, description.version)]),
        example={each.name: _sample(each) for each in signature.required},
    )
    if alone:
        reason = "that needs dynamic_batching, and a max_batch_size above 1"
        if batching.enabled is False:
            reason = f"{spec.origin('batching.enabled')} says so"
        description = replace(description, verdict="not batched", reason=reason)
    ragged = {each.name for each in config.input if each.allow_ragged_batch}
    return CodeEngine(description, instances, spec.queue, host.stats, alone, ragged)


def _sample(spec: TensorSpec) -> Array:
    """It fits the configuration. Only a run could show whether the code takes it, and a run may have effects."""
    shape = [1 if size == VARIABLE else size for size in spec.shape or ()]
    return np.full(shape, "text" if spec.datatype is BYTES else 1, spec.datatype.dtype)
