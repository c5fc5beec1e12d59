"""Loads a handler.py, alone or around a model."""

from collections.abc import Callable
from dataclasses import replace

from jitney_runtime.batching.engine import GraphEngine
from jitney_runtime.config.spec import Spec
from jitney_runtime.core.code import Handler
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.limits import BatchLimits
from jitney_runtime.core.signature import Signature
from jitney_runtime.handlers.engine import CodeEngine, describe_code
from jitney_runtime.handlers.handled import Handled
from jitney_runtime.handlers.instances import CodeHost, Instances

USUAL_ROWS = 64


def load_handler(spec: Spec, host: CodeHost) -> Engine:
    """In a folder with no ONNX file."""
    instances, handler = _start(spec, host)
    with instances.closed_on_error():
        if "predict" not in handler.methods:
            raise LoadError(f"{spec.source.path}: with no ONNX file beside it, Handler needs the method predict(rows)")
        batching = spec.batching
        max_rows = 1 if batching.enabled is False else batching.max_rows or USUAL_ROWS
        limits = BatchLimits(max_rows, max_delay=batching.max_delay_ms / 1000)
        description = describe_code(
            spec, instances, Signature({}, {}), limits, Layout({}, {}) if max_rows > 1 else None
        )
        declared = {"platform": "python", "backend": "python"}
        description = replace(description, handler=handler, notes=spec.notes, declared=declared)
        return CodeEngine(description, instances, spec.queue, host.stats)


def load_handled(spec: Spec, host: CodeHost, load_model: Callable[[Spec], Engine]) -> Engine:
    """The handler is first, since the model's task leaves out the steps that it has."""
    if spec.sequence:
        raise LoadError(f"a stateful model takes tensors only; remove {spec.source.code_file}")
    instances, handler = _start(spec, host)
    with instances.closed_on_error():
        if "predict" in handler.methods:
            raise LoadError(
                f"{spec.source.code_file}: predict is for a folder with no ONNX file or pipeline; use preprocess and "
                "postprocess, or move the ONNX file into a folder such as weights/ and run it from predict"
            )
        model = load_model(spec.model_copy(update={"handler": handler}))
        if not handler.methods:
            instances.close()
            note = "handler.py has neither preprocess nor postprocess, so it has no effect"
            model.description = replace(model.description, notes=[*model.description.notes, note])
            return model
        masks = []
        if isinstance(model, GraphEngine):
            own = model.description.signature.inputs
            masks = [each for each in model.task_batcher.intake.signature.required if each.name not in own]
        return Handled(model, handler, instances, BatchLimits(USUAL_ROWS), spec.queue, masks)


def _start(spec: Spec, host: CodeHost) -> tuple[Instances, Handler]:
    arguments = {"file": str(spec.source.code_file)}
    instances = Instances(spec, host, "jitney_runtime.handlers.handler_program", arguments, spec.instances)
    return instances, Handler(tuple(instances.report), spec.instances)
