"""The rewrites that let any graph be served as plain tensors. None of them changes an answer."""

import sys
from typing import NamedTuple

import onnx
from onnx import GraphProto, TensorProto, helper

from jitney_runtime.core.signature import Signature
from jitney_runtime.graph.division import guard_division
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.nodes import all_nodes, attribute, name_nodes, rename, set_attribute
from jitney_runtime.graph.signature import read_signature


class Prepared(NamedTuple):
    graph: Graph
    signature: Signature
    labels: dict[str, list[str]]  # by output, where the graph names its classes


def prepare(graph: Graph, name_all: bool = False) -> Prepared:
    """Rewrite `graph` in place. With `name_all`, every node has a name, by which to ask where it runs."""
    guarded = guard_division(graph.proto)
    named = name_all and name_nodes(graph.proto.graph)
    labels = _unzip_maps(graph.proto.graph)
    relocalised = _use_builtin_locale(graph.proto.graph)
    signature = read_signature(graph.proto)
    widened = _widen_bfloat16(graph.proto.graph)
    is_rewritten = graph.rewritten or bool(labels) or relocalised or guarded or widened or named
    return Prepared(Graph(graph.proto, graph.path, is_rewritten), signature, labels)


def _unzip_maps(graph: GraphProto) -> dict[str, list[str]]:
    """Serve a ZipMap output, a dictionary for each row, as the [rows, classes] tensor that feeds it."""
    producers = {name: node for node in graph.node for name in node.output}
    labels = {}
    for output in graph.output:
        node = producers.get(output.name)
        passed = [output.name]
        while node is not None and node.op_type == "Identity":
            passed.append(node.input[0])
            node = producers.get(node.input[0])
        if node is None or node.op_type != "ZipMap":
            continue
        names = [label.decode(errors="replace") for label in attribute(node, "classlabels_strings", [])]
        labels[output.name] = names or [str(label) for label in attribute(node, "classlabels_int64s")]
        node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
        output.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [None, len(labels[output.name])]))
        for stale in [value for value in graph.value_info if value.name in passed]:
            graph.value_info.remove(stale)
    return labels


def _use_builtin_locale(graph: GraphProto) -> bool:
    """StringNormalizer defaults to en_US.UTF-8, which slim systems lack. C.UTF-8 changes case in the same way."""
    nodes = [
        node
        for node in all_nodes(graph)
        if node.op_type == "StringNormalizer"
        and attribute(node, "locale", b"") in (b"", b"en_US", b"en_US.UTF-8")
        and sys.platform == "linux"
    ]
    for node in nodes:
        set_attribute(node, "locale", "C.UTF-8")
    return bool(nodes)


def _widen_bfloat16(graph: GraphProto) -> bool:
    """Pass BF16 in and out as FP32, which holds it exactly: onnxruntime's `run` has no NumPy type for it."""
    defaults = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if _is_bfloat16(value) and value.name not in defaults]
    outputs = [value for value in graph.output if _is_bfloat16(value)]
    input_names = {value.name for value in inputs}
    for value in inputs:
        rename(graph, value.name, inner := f"{value.name}/bfloat16")
        graph.node.insert(0, helper.make_node("Cast", [value.name], [inner], to=TensorProto.BFLOAT16))
    for value in outputs:
        if value.name not in input_names:
            rename(graph, value.name, inner := f"{value.name}/bfloat16")
            graph.node.append(helper.make_node("Cast", [inner], [value.name], to=TensorProto.FLOAT))
    for value in (*inputs, *outputs):
        value.type.tensor_type.elem_type = TensorProto.FLOAT
    return bool(inputs or outputs)


def _is_bfloat16(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type == TensorProto.BFLOAT16)
