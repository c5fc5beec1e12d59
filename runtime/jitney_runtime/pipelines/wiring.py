"""Checks how a pipeline's steps fit together: names, types, shapes and cycles."""

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import LoadError, quote, quote_all, suggest
from jitney_runtime.core.signature import VARIABLE, Signature, TensorSpec


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    engine: Engine
    # Each maps a tensor of the step's model to one of the pipeline.
    inputs: dict[str, str]
    outputs: dict[str, str]


@dataclass(frozen=True)
class Wiring:
    steps: list[Step]  # each after those that feed it
    signature: Signature
    producers: dict[str, Step]

    def feeders(self, step: Step) -> set[Step]:
        return {self.producers[tensor] for tensor in step.inputs.values() if tensor in self.producers}


def make_step(name: str, engine: Engine, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Step:
    """A required input that is left out keeps its own name, and so does every output if none is given."""
    signature = engine.description.signature
    for role, given, known in (("input", inputs, signature.inputs), ("output", outputs, signature.outputs)):
        for tensor in given:
            if tensor not in known:
                raise LoadError(f"step {quote(name)} has no {role} {quote(tensor)}; {suggest(tensor, known)}")
    if engine.description.sequence:
        raise LoadError(f"step {quote(name)} keeps state, which a pipeline cannot pass on")
    all_inputs = {spec.name: spec.name for spec in signature.required} | dict(inputs)
    return Step(name, engine, all_inputs, dict(outputs) or {tensor: tensor for tensor in signature.outputs})


def wire(steps: Sequence[Step], inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> Wiring:
    """With None, the inputs are what no step makes, and the outputs what no step takes."""
    producers: dict[str, Step] = {}
    specs: dict[str, TensorSpec] = {}
    for step in steps:
        for own, tensor in step.outputs.items():
            if tensor in producers:
                raise LoadError(f"steps {quote_all([producers[tensor].name, step.name])} both give {quote(tensor)}")
            producers[tensor], specs[tensor] = (
                step,
                replace(step.engine.description.signature.outputs[own], name=tensor),
            )
    for step in steps:
        for own, tensor in step.inputs.items():
            if tensor not in producers and inputs is not None and tensor not in inputs:
                known = suggest(tensor, [*inputs, *producers])
                raise LoadError(f"step {quote(step.name)} takes {quote(tensor)}, which nothing gives; {known}")
            taken = replace(step.engine.description.signature.inputs[own], name=tensor)
            specs[tensor] = _meeting(specs.get(tensor, taken), taken, step, is_input=tensor not in producers)

    taken_names = {tensor for step in steps for tensor in step.inputs.values()}
    inputs = [name for name in specs if name not in producers] if inputs is None else inputs
    outputs = [name for name in producers if name not in taken_names] if outputs is None else outputs
    for name in inputs:
        if name in producers or name not in specs:
            raise LoadError(f"the pipeline's input {quote(name)} must be taken by a step, and given by none")
    for name in outputs:
        if name not in producers:
            raise LoadError(f"no step gives the output {quote(name)}; {suggest(name, producers)}")
    signature = Signature({name: specs[name] for name in inputs}, {name: specs[name] for name in outputs})
    wiring = Wiring(list(steps), signature, producers)
    try:
        ordered = list(graphlib.TopologicalSorter({step: wiring.feeders(step) for step in steps}).static_order())
    except graphlib.CycleError as error:
        raise LoadError(f"the steps form a cycle: {' -> '.join(step.name for step in error.args[1])}") from error
    for step in steps:
        if not any(tensor in taken_names or tensor in outputs for tensor in step.outputs.values()):
            raise LoadError(f"nothing uses the outputs of step {quote(step.name)}")
    return replace(wiring, steps=ordered)


def _meeting(known: TensorSpec, taken: TensorSpec, step: Step, is_input: bool) -> TensorSpec:
    pairs = list(zip(known.shape or (), taken.shape or (), strict=False))
    is_open = known.shape is None or taken.shape is None
    shapes_agree = is_open or (
        len(known.shape or ()) == len(taken.shape or ())
        and all(VARIABLE in pair or pair[0] == pair[1] for pair in pairs)
    )
    if known.datatype is not taken.datatype or not shapes_agree:
        raise LoadError(f"step {quote(step.name)} takes {taken}, but the pipeline has {known}")
    if not is_input:
        return known
    if is_open:
        stricter = taken if known.shape is None else known
    else:
        stricter = replace(known, shape=tuple(map(max, pairs)))
    return replace(stricter, optional=known.optional and taken.optional)
