"""Loads a handler.py, alone, around a model or as a pipeline's step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from jitney_runtime.batching.engine import GraphEngine
from jitney_runtime.config.spec import Spec
from jitney_runtime.config.triton_file import datatype_of
from jitney_runtime.core.code import Handler
from jitney_runtime.core.datatypes import FP32, Datatype
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import LoadError, quote
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.limits import BatchLimits
from jitney_runtime.core.signature import Signature, TensorSpec
from jitney_runtime.handlers.engine import CodeEngine, describe_code
from jitney_runtime.handlers.handled import Handled
from jitney_runtime.handlers.instances import CodeHost, Instances
from jitney_runtime.handlers.step import HandlerStep
from jitney_runtime.pipelines.wiring import Step, make_step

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
        limits = BatchLimits(spec.batching.max_rows or USUAL_ROWS)
        return Handled(model, handler, instances, limits, spec.queue, masks)


def open_steps(spec: Spec, engines: Sequence[Engine]) -> tuple[list[Step], list[str]]:
    """A pipeline's steps, and notes. A handler states no types, so it takes those of the tensors that it meets."""
    steps: dict[int, Step] = {}
    notes, types = [], dict[str, Datatype | None]()
    for tensor in (*spec.declared.input, *spec.declared.output) if spec.declared else ():
        types[tensor.name] = datatype_of(tensor)
    for place, (stated, engine) in enumerate(zip(spec.pipeline, engines, strict=True)):
        handler, signature = engine.description.handler, engine.description.signature
        if handler and "predict" in handler.methods:
            continue
        step = steps[place] = make_step(stated.name or stated.model, engine, stated.inputs, stated.outputs)
        types |= {tensor: signature.inputs[own].datatype for own, tensor in step.inputs.items()}
        types |= {tensor: signature.outputs[own].datatype for own, tensor in step.outputs.items()}
        if handler:
            notes.append(f"step {quote(step.name)} takes and gives its ONNX model's tensors, without its handler.py")

    def specs(mapped: Mapping[str, str]) -> dict[str, TensorSpec]:
        return {own: TensorSpec(own, types.get(tensor) or FP32, None) for own, tensor in mapped.items()}

    for place, (stated, engine) in enumerate(zip(spec.pipeline, engines, strict=True)):
        if place not in steps:
            name = stated.name or stated.model
            if not (stated.inputs and stated.outputs):
                raise LoadError(f"step {quote(name)} is a handler.py, so name its tensors under `inputs` and `outputs`")
            as_step = HandlerStep(engine, Signature(specs(stated.inputs), specs(stated.outputs)))
            steps[place] = make_step(name, as_step, stated.inputs, stated.outputs)
    return [steps[place] for place in sorted(steps)], notes


def _start(spec: Spec, host: CodeHost) -> tuple[Instances, Handler]:
    arguments = {"file": str(spec.source.code_file)}
    instances = Instances(spec, host, "jitney_runtime.handlers.handler_program", arguments, spec.instances)
    return instances, Handler(tuple(instances.report), spec.instances)
