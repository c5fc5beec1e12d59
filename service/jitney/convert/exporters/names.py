"""Converters rename inputs and outputs, and callers know them by the names that the framework used."""

from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto


def rename(graph: GraphProto, values: Sequence[ValueInfoProto], wanted: Sequence[str]) -> None:
    """Changes nothing if a name is taken, or wanted twice."""
    names = {value.name: name for value, name in zip(values, wanted, strict=True) if value.name != name}
    graphs = list(_graphs_within(graph))
    taken = {name for each in graphs for node in each.node for name in (*node.input, *node.output)}
    taken |= {value.name for each in graphs for value in _declared(each)}
    if len(set(wanted)) < len(wanted) or not taken.isdisjoint(names.values()):
        return
    _replace(graphs, names)


def add_prefix(graph: GraphProto, prefix: str) -> None:
    """To every name. onnx.compose misses those that a subgraph takes from outside itself."""
    graphs = list(_graphs_within(graph))
    nodes = [node for each in graphs for node in each.node]
    names = {name for node in nodes for name in node.output} | {
        value.name for each in graphs for value in _declared(each)
    }
    _replace(graphs, {name: prefix + name for name in names if name})
    for node in nodes:
        node.name = node.name and prefix + node.name


def names_read(node: NodeProto) -> set[str]:
    """By the node, and by any subgraph of it."""
    graphs = [each for attribute in node.attribute if attribute.HasField("g") for each in _graphs_within(attribute.g)]
    return {*node.input, *(name for each in graphs for inner in each.node for name in inner.input)}


def _replace(graphs: Sequence[GraphProto], names: dict[str, str]) -> None:
    for each in graphs:
        for value in _declared(each):
            value.name = names.get(value.name, value.name)
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def _declared(graph: GraphProto) -> list[ValueInfoProto | TensorProto]:
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer]


def _graphs_within(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs_within(attribute.g)
