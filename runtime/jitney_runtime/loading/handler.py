"""Loads a handler.py, alone, around a model or as a pipeline's step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from jitney_runtime.batching.engine import GraphEngine
from jitney_runtime.config.model_yaml import StepConfig
from jitney_runtime.config.spec import Spec
from jitney_runtime.config.triton_file import datatype_of
from jitney_runtime.core.code import Handler
from jitney_runtime.core.datatypes import FP32, Datatype
from jitney_runtime.core.description import Description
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
    types = dict[str, Datatype | None]()
    for tensor in (*spec.declared.input, *spec.declared.output) if spec.declared else ():
        types[tensor.name] = datatype_of(tensor)
    sides = [_sides(stated, engine.description) for stated, engine in zip(spec.pipeline, engines, strict=True)]
    for side in chain.from_iterable(sides):
        if not side.is_the_handlers:
            types |= {tensor: side.own[name].datatype for name, tensor in side.mapped.items() if name in side.own}
    steps = []
    for stated, engine, (inputs, outputs) in zip(spec.pipeline, engines, sides, strict=True):
        name, takes = stated.name or stated.model, engine
        if engine.description.handler:
            _check_step(name, engine.description, inputs, outputs)
            takes = HandlerStep(engine, Signature(inputs.specs(types), outputs.specs(types)))
        steps.append(make_step(name, takes, stated.inputs, stated.outputs))
    sides_of_all = chain.from_iterable(sides)
    guessed = {tensor for side in sides_of_all for name, tensor in side.mapped.items() if name not in side.own}
    guessed -= types.keys()
    return steps, [f"{quote(each)} is taken to be FP32; config.pbtxt can state its type" for each in sorted(guessed)]


class _Side(NamedTuple):
    """A step's inputs, or its outputs."""

    mapped: Mapping[str, str]  # to the pipeline's tensors
    own: Mapping[str, TensorSpec]  # the ONNX model's
    is_the_handlers: bool

    def specs(self, types: Mapping[str, Datatype | None]) -> dict[str, TensorSpec]:
        if not self.is_the_handlers:
            return dict(self.own)
        usual = {name: spec.datatype for name, spec in self.own.items()}
        return {
            name: TensorSpec(name, types.get(tensor) or usual.get(name, FP32), None)
            for name, tensor in self.mapped.items()
        }


def _sides(stated: StepConfig, description: Description) -> tuple[_Side, _Side]:
    handler, signature, inputs = description.handler, description.signature, stated.inputs
    if inputs.keys() <= signature.inputs.keys():  # else preprocess takes other tensors than the model does
        inputs = {each.name: each.name for each in signature.required} | inputs
    outputs = stated.outputs or {name: name for name in signature.outputs}
    return (
        _Side(inputs, signature.inputs, bool(handler and handler.reads)),
        _Side(outputs, signature.outputs, bool(handler and handler.answers)),
    )


def _check_step(name: str, description: Description, inputs: _Side, outputs: _Side) -> None:
    step, layout = f"step {quote(name)}", description.layout or Layout({}, {})
    if not (inputs.mapped and outputs.mapped):
        raise LoadError(f"{step} is a handler.py, so name its tensors under `inputs` and `outputs`")
    if not outputs.is_the_handlers and description.task and description.task.head:
        raise LoadError(f"{step} answers by its task, not in tensors; give its handler.py a postprocess")
    for side, axes, method in ((inputs, layout.input_axes, "preprocess"), (outputs, layout.output_axes, "postprocess")):
        if not side.is_the_handlers and any(axis != 0 for axis in axes.values()):
            raise LoadError(f"{step} has tensors whose rows are not on the first axis; give its handler.py a {method}")


def _start(spec: Spec, host: CodeHost) -> tuple[Instances, Handler]:
    arguments = {"file": str(spec.source.code_file)}
    instances = Instances(spec, host, "jitney_runtime.handlers.handler_program", arguments, spec.instances)
    return instances, Handler(tuple(instances.report), spec.instances)
