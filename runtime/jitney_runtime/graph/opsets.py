"""Converts a graph to an older opset, for ops whose newest version has no CUDA kernel yet."""

from collections.abc import Iterable

import onnx
import onnx.version_converter

from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.nodes import name_nodes, sort_nodes
from jitney_runtime.graph.tools import using_tools, working_copy

# An op that has not changed since this opset lacks a kernel for some other reason.
OLDEST = 17


def opset_before(graph: Graph, op_types: Iterable[str]) -> int | None:
    """The newest opset in which one of these ops has an older version."""
    current = max((each.version for each in graph.proto.opset_import if each.domain in ("", "ai.onnx")), default=0)
    changes = [onnx.defs.get_schema(op, current).since_version for op in op_types if onnx.defs.has(op, current)]
    return max((since - 1 for since in changes if since > OLDEST), default=None)


def convert_opset(graph: Graph, opset: int) -> Graph:
    with using_tools("ONNX's converter failed"):
        model = onnx.version_converter.convert_version(working_copy(graph), opset)
    # It writes in the shapes that it has inferred, and onnxruntime would hold requests to them.
    del model.graph.value_info[:], model.graph.output[:]
    model.graph.output.extend(graph.proto.graph.output)
    sort_nodes(model.graph)
    name_nodes(model.graph)
    return Graph(model, graph.path, rewritten=True)
