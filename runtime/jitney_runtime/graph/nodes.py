"""Small helpers for looking through a graph."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from jitney_runtime.errors import quote


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for each in all_graphs(graph):
        yield from each.node


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    for found in node.attribute:
        if found.name == name:
            return onnx.helper.get_attribute_value(found)
    return default


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    others = [found for found in node.attribute if found.name != name]
    del node.attribute[:]
    node.attribute.extend([*others, onnx.helper.make_attribute(name, value)])


def describe(node: NodeProto) -> str:
    return f"{node.op_type} node {quote(node.name or node.output[0])}"


def constants(graph: GraphProto) -> dict[str, TensorProto]:
    """The graph's initializers, and the tensors that its Constant nodes hold."""
    found = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            value = onnx.helper.get_attribute_value(node.attribute[0])
            if isinstance(value, TensorProto):
                found[node.output[0]] = value
            elif node.attribute[0].name.startswith(("value_int", "value_float")):
                kind = TensorProto.INT64 if "int" in node.attribute[0].name else TensorProto.FLOAT
                dims, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
                found[node.output[0]] = onnx.helper.make_tensor("", kind, dims, values)
    return found


def rename(graph: GraphProto, old: str, new: str) -> None:
    """Rename a tensor everywhere but in the main graph's own inputs and outputs."""
    for each in all_graphs(graph):
        for node in each.node:
            node.input[:] = [new if name == old else name for name in node.input]
            node.output[:] = [new if name == old else name for name in node.output]
        for value in (*each.value_info, *(each.output if each is not graph else ())):
            if value.name == old:
                value.name = new
