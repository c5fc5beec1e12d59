"""Lets onnxruntime's and ONNX's rewriting tools work on a copy of a graph."""

import contextlib
import copy
import logging
from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner
import onnx.version_converter

from jitney_runtime.core.errors import LoadError, shorten
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.nodes import name_nodes, sort_nodes

# An op that has not changed since this opset lacks a kernel for some other reason.
OLDEST_OPSET = 17


def working_copy(graph: Graph) -> onnx.ModelProto:
    """With its weights read, its functions inlined and its nodes named: the tools name what they add after those."""
    model = copy.deepcopy(graph.proto)
    onnx.load_external_data_for_model(model, str(graph.path.parent))
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    name_nodes(model.graph)
    return model


@contextlib.contextmanager
def using_tools(failure: str) -> Iterator[None]:
    """The tools raise whatever they meet. They log a line for each node, some to the root logger, which they set up."""
    root, tools = logging.getLogger(), logging.getLogger("onnxruntime")
    handlers, level = root.handlers[:], root.level
    tools.setLevel(logging.ERROR)
    root.setLevel(logging.CRITICAL)
    try:
        yield
    except LoadError:
        raise
    except Exception as error:
        raise LoadError(f"{failure}: {shorten(repr(error), 400)}") from error
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)


def opset_before(graph: Graph, op_types: Iterable[str]) -> int | None:
    """The newest opset in which one of these ops has an older version."""
    current = max((each.version for each in graph.proto.opset_import if each.domain in ("", "ai.onnx")), default=0)
    changes = [onnx.defs.get_schema(op, current).since_version for op in op_types if onnx.defs.has(op, current)]
    return max((since - 1 for since in changes if since > OLDEST_OPSET), default=None)


def convert_opset(graph: Graph, opset: int) -> Graph:
    """To an older one, for ops whose newest version has no CUDA kernel yet."""
    with using_tools("ONNX's converter failed"):
        model = onnx.version_converter.convert_version(working_copy(graph), opset)
    # It writes in the shapes that it has inferred, and onnxruntime would hold requests to them.
    del model.graph.value_info[:], model.graph.output[:]
    model.graph.output.extend(graph.proto.graph.output)
    sort_nodes(model.graph)
    name_nodes(model.graph)
    return Graph(model, graph.path, rewritten=True)
