"""Lets onnxruntime's and ONNX's rewriting tools work on a copy of a graph."""

import contextlib
import copy
import logging
from collections.abc import Iterator

import onnx
import onnx.inliner

from jitney_runtime.core.errors import LoadError, shorten
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.nodes import name_nodes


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
