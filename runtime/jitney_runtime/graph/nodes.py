"""Small helpers for looking through a graph."""

import copy
import graphlib
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Any

import onnx
import onnx.inliner
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from jitney_runtime.core.errors import LoadError, quote


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def all_nodes(body: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    yield from body.node
    for node in body.node:
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with each call replaced by its function's nodes, but for functions of another opset than the model's."""
    # ONNX's inliner forgets the defaults of a function's attributes, so first each call spells them out.
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    bodies: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for body in bodies:
        for node in all_nodes(body):
            given = {each.name for each in node.attribute}
            its_defaults = defaults.get((node.domain, node.op_type, node.overload), ())
            node.attribute.extend(each for each in its_defaults if each.name not in given)
    inlined = onnx.inliner.inline_local_functions(model)
    sort_nodes(inlined.graph)
    return inlined


def operands(node: NodeProto) -> list[str]:
    """Its inputs, and whatever its subgraphs read from outside themselves."""
    names = [name for name in node.input if name]
    for inner in subgraphs(node):
        own = {value.name for value in inner.input} | {tensor.name for tensor in inner.initializer}
        own.update(name for each in inner.node for name in each.output)
        read = [*(name for each in inner.node for name in operands(each)), *(value.name for value in inner.output)]
        names += [name for name in read if name not in own]
    return names


def needed_nodes(graph: GraphProto, outputs: Iterable[str], given: Iterable[str] = ()) -> list[NodeProto]:
    """The nodes that make `outputs` from the graph's inputs and the `given` tensors, in order."""
    needed, known, found = set(outputs), set(given), []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(name for name in operands(node) if name not in known)
            found.append(node)
    return found[::-1]


def nodes_on_values(graph: GraphProto, outer: Iterable[str] = ()) -> list[NodeProto]:
    """The nodes that a request's values reach. The rest see only constants and shapes."""
    reached = {*outer, *(value.name for value in graph.input)} - {tensor.name for tensor in graph.initializer}
    found = []
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and not reached.isdisjoint(operands(node)):
            found.append(node)
            for inner in subgraphs(node):
                found += nodes_on_values(inner, reached)
            reached.update(node.output)
    return found


def reached_by(graph: GraphProto, names: Iterable[str]) -> set[str]:
    """These tensors, and those that their values reach."""
    reached = set(names)
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and not reached.isdisjoint(operands(node)):
            reached.update(node.output)
    return reached


def name_nodes(graph: GraphProto) -> bool:
    """onnxruntime and its tools tell nodes apart by name. True if any had none."""
    nodes = list(all_nodes(graph))
    taken, unnamed = {node.name for node in nodes}, [node for node in nodes if not node.name]
    numbers = count()
    for node in unnamed:
        names = chain([next(filter(None, node.output), node.op_type)], (f"{node.op_type}_{each}" for each in numbers))
        node.name = next(name for name in names if name not in taken)
        taken.add(node.name)
    return bool(unnamed)


def drop_unneeded_nodes(graph: GraphProto) -> None:
    outputs = [value.name for value in graph.output]
    needed = {name for node in needed_nodes(graph, outputs) for name in node.output if name}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]


def sort_nodes(graph: GraphProto) -> None:
    """Put each node after those that feed it. onnxruntime takes any order, but the walks here rely on this one."""
    for node in graph.node:
        for inner in subgraphs(node):
            sort_nodes(inner)
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    feeders = {
        index: {makers[name] for name in operands(node) if name in makers} for index, node in enumerate(graph.node)
    }
    if all(feeder < index for index, each in feeders.items() for feeder in each):
        return
    try:
        ordered = [copy.deepcopy(graph.node[index]) for index in graphlib.TopologicalSorter(feeders).static_order()]
    except graphlib.CycleError as error:
        raise LoadError("the graph's nodes form a cycle") from error
    del graph.node[:]
    graph.node.extend(ordered)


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
        if node.op_type == "Constant" and not node.attribute[0].ref_attr_name:  # or a function's caller gives it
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
