"""Rewrites a graph to run well on its device: an opset that has kernels, then fusion, then a lower precision.

Each rewrite is compared with the graph before it, and that graph is kept where the rewrite fails.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from jitney_runtime.audit.examination import Examined, examine
from jitney_runtime.audit.precision import lower_precision, made_up_samples, owners_samples
from jitney_runtime.audit.trials import AuditError, require_same
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.description import Conversion
from jitney_runtime.core.errors import InvalidRequestError, LoadError, OutOfMemoryError
from jitney_runtime.devices.device import Cpu
from jitney_runtime.devices.runners import PlainRunner
from jitney_runtime.graph.files import Graph, weight_bytes
from jitney_runtime.graph.fusion import fuse, may_fuse
from jitney_runtime.graph.tools import convert_opset, opset_before

# The tools hold a graph and its weights in one protobuf message, which ends at 2 GiB.
MOST_REWRITTEN_BYTES = 2 * 10**9


def rewrite(examined: Examined) -> tuple[Examined, Conversion | None]:
    blueprint = examined.blueprint
    unfused = examined
    if blueprint.is_on_gpu and weight_bytes(examined.verdict.graph) <= MOST_REWRITTEN_BYTES:
        examined = unfused = _with_kernels(examined)
        # INT8's tool would leave a fused node's weights as they are.
        if blueprint.spec.precision != "int8":
            examined = _fused(examined)
    if blueprint.spec.precision == "fp32":
        return examined, None
    try:
        return lower_precision(examined)
    except LoadError as error:
        if examined.verdict is unfused.verdict:
            raise
        return lower_precision(_noted(unfused, f"not fused, since then {error}"))


def _with_kernels(examined: Examined) -> Examined:
    """Steps down through the opsets for as long as that may move a node from the CPU."""
    best, graph = examined, examined.verdict.graph
    on_cpu = examined.verdict.runner.cpu_nodes
    while opset := opset_before(graph, {node.op_type for node in on_cpu}):
        try:
            graph = convert_opset(graph, opset)
            on_cpu = examined.with_graph(graph).open_runner(graph).cpu_nodes
            if len(on_cpu) < len(best.verdict.runner.cpu_nodes):
                best = _checked(examined, graph, f"converted to opset {opset}, which has CUDA kernels")
        except (LoadError, AuditError) as error:
            return _noted(best, f"not converted to opset {opset}: {error}")
    return best


def _fused(examined: Examined) -> Examined:
    graph = examined.verdict.graph
    # The tool takes a weight for a constant even where a request may replace it.
    if not may_fuse(graph.proto.graph) or any(spec.optional for spec in examined.signature.inputs.values()):
        return examined
    for with_attention in (True, False):
        try:
            fused, gained = fuse(graph, with_attention)
            listed = ", ".join(f"{count} {op}" for op, count in sorted(gained.items()))
            return _checked(examined, fused, f"fused into {listed}") if gained else examined
        except (LoadError, AuditError) as error:
            examined = _noted(examined, f"{'attention is ' if with_attention else ''}not fused: {error}")
    return examined


def _checked(before: Examined, graph: Graph, description: str) -> Examined:
    """Raises AuditError if the new graph answers otherwise, or serves worse."""
    blueprint = before.with_graph(graph)
    samples = _samples(before)
    # The CPU shows whether the graphs mean the same, and the GPU whether its kernels agree.
    on_cpu = partial(blueprint.open_runner, device=Cpu())
    nonsense = _with_masks(before, samples[0], lambda place: place * 0, lambda place: place % 3)
    _compare(before, on_cpu(before.verdict.graph), on_cpu(graph), samples + nonsense)
    after = examine(replace(blueprint, rewrites=(*blueprint.rewrites, description)))
    _compare(before, before.verdict.runner, after.verdict.runner, samples)
    if before.verdict.layout and not after.verdict.layout:
        raise AuditError(f"it would not batch: {after.verdict.reason}")
    if before.padding and not after.padding:
        raise AuditError("it could not be padded")
    if len(after.verdict.runner.cpu_nodes) > len(before.verdict.runner.cpu_nodes):
        raise AuditError("more of it would run on the CPU")
    before.verdict.runner.give_back_memory()
    return after


def _samples(examined: Examined) -> list[Tensors]:
    sampler = examined.verdict.sampler
    samples = made_up_samples(examined)
    if sampler and examined.verdict.layout:
        # Several rows, and a length that no kernel's tiles divide.
        for length in (sampler.length, sampler.length + 5):
            with suppress(InvalidRequestError):
                samples.insert(0, examined.intake.accept(sampler.make(sampler.fixed_rows or 3, "signed", length))[0])
    with suppress(LoadError):  # they may be for another stage of the graph; a lower precision insists on them
        samples += owners_samples(examined)
    if not samples:
        raise AuditError("no valid input could be made to check it with")
    # Padding on the left, and holes.
    return samples + _with_masks(examined, samples[0], lambda place: place > 2, lambda place: place % 3 != 1)


def _with_masks(examined: Examined, sample: Tensors, *patterns: Callable[[Array], Array]) -> list[Tensors]:
    """Copies of a sample, with each of its masks filled by each pattern."""
    varied = []
    for name, mask in sample.items():
        if examined.signature.inputs[name].is_mask and mask.ndim:
            places = np.broadcast_to(np.arange(mask.shape[-1]), mask.shape)
            varied += [sample | {name: pattern(places).astype(mask.dtype)} for pattern in patterns]
    return varied


def _compare(examined: Examined, before: PlainRunner, after: PlainRunner, samples: Sequence[Tensors]) -> None:
    compared = 0
    for sample in samples:
        try:
            expected = examined.answer(sample, before)
        except (InvalidRequestError, OutOfMemoryError):
            continue
        try:
            require_same(expected, examined.answer(sample, after), examined.tolerance, "from the original's")
        except (InvalidRequestError, OutOfMemoryError) as error:
            raise AuditError(str(error)) from error
        compared += 1
    if not compared:
        raise AuditError(f"the original runs none of the samples on {before.device}")


def _noted(examined: Examined, note: str) -> Examined:
    return replace(examined, blueprint=replace(examined.blueprint, notes=(*examined.blueprint.notes, note)))
