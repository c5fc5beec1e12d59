"""Takes parts of a graph: the part that some outputs need, or one stage for each device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import onnx
from onnx import NodeProto, ValueInfoProto, helper

from jitney_runtime.core.errors import LoadError, quote, suggest
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.inference import infer_values
from jitney_runtime.graph.nodes import needed_nodes, operands


@dataclass(frozen=True)
class Stage:
    name: str
    device: str
    graph: Graph


def prune(graph: Graph, outputs: Sequence[str]) -> Graph:
    """Inputs that only the other outputs needed, such as a training label, go too."""
    known = [name for node in graph.proto.graph.node for name in node.output]
    for name in outputs:
        if name not in known:
            raise LoadError(f"outputs: the graph has no tensor {quote(name)}; {suggest(name, known)}")
    return part_of(graph, infer_values(graph.proto), [], list(dict.fromkeys(outputs)))


def cut(graph: Graph, placement: Mapping[str, str], default_device: str) -> list[Stage]:
    """A stage is the nodes of one device that lie the same number of device changes from the inputs.

    So stages form no cycle, and two that do not feed each other can run at once.
    """
    nodes, source = graph.proto.graph.node, graph.proto.graph
    for pattern in placement:
        if not any(fnmatchcase(node.name, pattern) for node in nodes):
            names = suggest(pattern.strip("*"), [node.name for node in nodes if node.name])
            raise LoadError(f"placement: {quote(pattern)} matches no node's name; {names}")
    inputs, results = {value.name for value in source.input}, [value.name for value in source.output]
    homes: dict[str, tuple[int, str]] = {}
    stages: dict[tuple[int, str], list[NodeProto]] = {}
    for node in needed_nodes(source, results):
        feeders = [homes[name] for name in operands(node) if name in homes]
        named = next((device for pattern, device in placement.items() if fnmatchcase(node.name, pattern)), None)
        if not feeders and inputs.isdisjoint(operands(node)) and set(results).isdisjoint(node.output):
            continue  # made from constants alone: each stage that needs it has its own
        device = named or (feeders[0][1] if feeders else default_device)
        levels = [level if there == device else level + 1 for level, there in feeders]
        home = (max(levels, default=0), device)
        stages.setdefault(home, []).append(node)
        homes |= dict.fromkeys(filter(None, node.output), home)
    if passed := [name for name in results if name not in homes]:
        raise LoadError(f"placement: no node makes the output {quote(passed[0])}, so no stage can give it")

    # Callers may still send an input that no node reads, so the first stage takes those.
    read = {name for node in needed_nodes(source, results) for name in operands(node)} | {
        tensor.name for tensor in source.initializer
    }
    unread = {min(stages): [value.name for value in source.input if value.name not in read]}

    def crossing_into(home: tuple[int, str]) -> list[str]:
        return list(
            dict.fromkeys(name for node in stages[home] for name in operands(node) if homes.get(name, home) != home)
        )

    values = infer_values(graph.proto)
    wanted = {*results, *(name for home in stages for name in crossing_into(home))}
    return [
        Stage(
            _stage_name(stages[home]),
            home[1],
            part_of(
                graph,
                values,
                crossing_into(home) + unread.get(home, []),
                [name for name in homes if homes[name] == home and name in wanted],
            ),
        )
        for home in sorted(stages)
    ]


def _stage_name(nodes: Sequence[NodeProto]) -> str:
    first, last = (node.name or node.op_type for node in (nodes[0], nodes[-1]))
    return first if len(nodes) == 1 else f"{first}..{last}"


def part_of(graph: Graph, values: Mapping[str, ValueInfoProto], given: Sequence[str], outputs: Sequence[str]) -> Graph:
    for name in (*given, *outputs):
        if name not in values:
            raise LoadError(f"the type of {quote(name)} cannot be inferred, so the graph cannot be cut there")
    source = graph.proto.graph
    nodes = needed_nodes(source, outputs, given)
    used = {name for node in nodes for name in operands(node)}
    part = onnx.ModelProto(
        ir_version=graph.proto.ir_version,
        opset_import=graph.proto.opset_import,
        functions=graph.proto.functions,
        metadata_props=graph.proto.metadata_props,
        graph=helper.make_graph(
            nodes,
            source.name,
            [*(value for value in source.input if value.name in used), *(values[name] for name in given)],
            [values[name] for name in outputs],
            [tensor for tensor in source.initializer if tensor.name in used],
            sparse_initializer=[tensor for tensor in source.sparse_initializer if tensor.values.name in used],
        ),
    )
    return Graph(part, graph.path, rewritten=True)
