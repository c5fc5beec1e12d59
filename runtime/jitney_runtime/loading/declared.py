"""Makes a graph take and give exactly the tensors that config.pbtxt declares."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper, numpy_helper

from jitney_runtime.config.triton_file import TritonConfig, as_data, datatype_of
from jitney_runtime.core.description import LabelLines
from jitney_runtime.core.errors import LoadError, quote, suggest
from jitney_runtime.core.signature import VARIABLE, Signature
from jitney_runtime.graph.files import Graph, inside
from jitney_runtime.graph.nodes import drop_unneeded_nodes, rename
from jitney_runtime.sources.source import read_lines

_QUEUE_FIELDS = ("priority_levels", "default_priority_level", "default_queue_policy", "priority_queue_policy")


def declare_tensors(graph: Graph, triton: TritonConfig) -> Graph:
    """Rewrites `graph` in place."""
    proto, batch = graph.proto.graph, [VARIABLE] if triton.max_batch_size > 0 else []
    before = [str(value) for value in (*proto.input, *proto.output)], len(proto.node)
    for role, tensors, values in (("input", triton.input, proto.input), ("output", triton.output, proto.output)):
        by_name = {value.name: value for value in values}
        for tensor in tensors:
            if tensor.name not in by_name:
                known = suggest(tensor.name, by_name)
                raise LoadError(f"config.pbtxt: the model has no {role} {quote(tensor.name)}; {known}")
            if by_name[tensor.name].type.HasField("tensor_type"):
                _declare(proto, by_name[tensor.name], role, tensor, batch)
    kept = {tensor.name for tensor in triton.output} | {state.output_name for state in triton.sequence_batching.state}
    for value in [value for value in proto.output if triton.output and value.name not in kept]:
        proto.output.remove(value)
    if before == ([str(value) for value in (*proto.input, *proto.output)], len(proto.node)):
        return graph
    drop_unneeded_nodes(proto)
    return replace(graph, rewritten=True)


def check_types(triton: TritonConfig, signature: Signature) -> None:
    """Of an ensemble, whose tensors are its steps'."""
    for tensors, specs in ((triton.input, signature.inputs), (triton.output, signature.outputs)):
        for tensor in tensors:
            if tensor.name in specs:
                _check_type(tensor, specs[tensor.name].datatype.onnx_type)


def declared_labels(triton: TritonConfig, folder: Path, signature: Signature) -> dict[str, list[str]]:
    """As in Triton, a label belongs to the class with its line's number, and there may be too few or too many."""
    labels: dict[str, list[str]] = {}
    for output in triton.output:
        if output.label_filename and output.name in signature.outputs:
            labels[output.name] = LabelLines(read_lines(inside(folder, output.label_filename, "label_filename")))
    return labels


def has_batch_axis(triton: TritonConfig, signature: Signature) -> bool:
    """Triton reads `max_batch_size: 0` as "find out", unless some tensor's dims are given."""
    if triton.max_batch_size > 0 or any(tensor.dims for tensor in (*triton.input, *triton.output)):
        return bool(triton.max_batch_size > 0)
    specs = (*signature.inputs.values(), *signature.outputs.values())
    return all(spec.shape and spec.shape[0] == VARIABLE for spec in specs)


def declared_config(triton: TritonConfig) -> dict[str, Any]:
    """What /config repeats as it was written, since clients shape their requests by it."""
    written = as_data(triton)
    fields = ["max_batch_size", "input", "output"] if triton.input and triton.output else []
    fields += [field for field in ("parameters", "default_model_filename") if written[field]]
    config = {field: written[field] for field in fields}
    if batching := written.get("dynamic_batching"):
        config["dynamic_batching"] = {field: batching[field] for field in _QUEUE_FIELDS if batching.get(field)}
    return config


def _check_type(tensor: Any, onnx_type: int) -> None:
    if (stated := datatype_of(tensor)) and stated.onnx_type != onnx_type:
        found = helper.tensor_dtype_to_string(onnx_type).removeprefix("TensorProto.")
        raise LoadError(
            f"config.pbtxt has {quote(tensor.name)} as {as_data(tensor)['data_type']}, the model as {found}"
        )


def _declare(graph: GraphProto, value: ValueInfoProto, role: str, tensor: Any, batch: list[int]) -> None:
    declared = value.type.tensor_type
    _check_type(tensor, declared.elem_type)
    if not tensor.dims and not tensor.HasField("reshape"):
        return
    outer = [*batch, *tensor.dims]
    inner = [*batch, *tensor.reshape.shape] if tensor.HasField("reshape") else outer
    if not declared.HasField("shape"):
        declared.shape.SetInParent()
        for _ in inner:
            declared.shape.dim.add()
    own = [dim.dim_value if dim.dim_value > 0 else VARIABLE for dim in declared.shape.dim]
    if own == [] and inner == [1]:  # Triton cannot write a scalar's shape
        inner = []
    if len(own) != len(inner) or any(
        VARIABLE not in pair and pair[0] != pair[1] for pair in zip(own, inner, strict=True)
    ):
        raise LoadError(f"config.pbtxt gives the {role} {quote(value.name)} shape {inner}, and the model {own}")
    if inner != outer:
        _reshape(graph, value, role, outer, inner, own)
    elif role == "input":  # a stale size on an output would mislead onnxruntime
        for dim, size in zip(declared.shape.dim, inner, strict=True):
            if size != VARIABLE:
                dim.dim_value = size


def _reshape(
    graph: GraphProto, value: ValueInfoProto, role: str, outer: list[int], inner: list[int], own: list[int]
) -> None:
    """Callers see `outer`, and the model `inner`. Their variable axes correspond in order."""
    if outer.count(VARIABLE) != inner.count(VARIABLE) or np.prod(outer) != np.prod(inner):
        raise LoadError(f"config.pbtxt: {quote(value.name)} cannot be reshaped between {outer} and {inner}")
    name, hidden = value.name, f"{value.name}/reshaped"
    rename(graph, name, hidden)
    if role == "input":
        source, given, result, wanted = name, outer, hidden, inner
    else:
        source, given, result, wanted = hidden, inner, name, outer
    variable_axes = (axis for axis, size in enumerate(given) if size == VARIABLE)
    # The new shape is picked from the old one followed by `wanted`.
    picks = [next(variable_axes) if size == VARIABLE else len(given) + axis for axis, size in enumerate(wanted)]
    sizes, picked, shape, both, target = (f"{hidden}/{part}" for part in ("sizes", "picks", "shape", "both", "target"))
    nodes = [
        helper.make_node("Constant", [], [sizes], value=numpy_helper.from_array(np.array(wanted, np.int64))),
        helper.make_node("Constant", [], [picked], value=numpy_helper.from_array(np.array(picks, np.int64))),
        helper.make_node("Shape", [source], [shape]),
        helper.make_node("Concat", [shape, sizes], [both], axis=0),
        helper.make_node("Gather", [both, picked], [target]),
        helper.make_node("Reshape", [source, target], [result]),
    ]
    for position, node in enumerate(nodes, start=0 if role == "input" else len(graph.node)):
        graph.node.insert(position, node)
    dims = value.type.tensor_type.shape.dim
    open_sizes = iter(
        [
            found if found != VARIABLE else dim.dim_param or None
            for found, size, dim in zip(own, inner, dims, strict=True)
            if size == VARIABLE
        ]
    )
    seen = [next(open_sizes) if size == VARIABLE else size for size in outer]
    value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, seen))
