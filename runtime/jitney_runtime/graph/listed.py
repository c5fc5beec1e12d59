"""Weights that a graph lists as inputs. A request may replace them, so onnxruntime neither packs nor folds them."""

import copy
import math
from dataclasses import replace

from onnx import TensorProto

from jitney_runtime.graph.files import Graph, tensor_bytes, weight_bytes

# Constants take a second session, which a default threshold or a few biases would not pay for.
SMALLEST_WEIGHT = 1024  # elements
SMALLEST_SHARE = 0.1  # of the graph's weights


def listed_weights(graph: Graph) -> list[TensorProto]:
    """None, unless running them as constants is worth while."""
    if graph.proto.ir_version < 4:  # then onnxruntime keeps them constant itself
        return []
    inputs = {value.name for value in graph.proto.graph.input}
    listed = [tensor for tensor in graph.proto.graph.initializer if tensor.name in inputs]
    large = [tensor for tensor in listed if math.prod(tensor.dims) >= SMALLEST_WEIGHT]
    return listed if large and sum(map(tensor_bytes, large)) >= SMALLEST_SHARE * weight_bytes(graph) else []


def without_inputs(graph: Graph, names: set[str]) -> Graph:
    model = copy.deepcopy(graph.proto)
    for position in reversed(range(len(model.graph.input))):
        if model.graph.input[position].name in names:
            del model.graph.input[position]
    return replace(graph, proto=model, rewritten=True)
