"""Rewrites a graph that was exported with a fixed batch to take any."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from jitney_runtime.graph.nodes import all_graphs, all_nodes, set_attribute
from jitney_runtime.graph.trace.tracer import Trace

BATCH_NAME = "jitney_batch"


def rebatch(original: onnx.ModelProto, input_axes: Mapping[str, int | None], traced: Trace) -> onnx.ModelProto:
    """`traced` is the original's trace at its fixed size. The result must be checked against the original."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for values, axes in ((model.graph.input, input_axes), (model.graph.output, traced.output_axes)):
        for value in values:
            dims = value.type.tensor_type.shape.dim
            if (axis := axes.get(value.name)) is not None and axis < len(dims):
                dims[axis].dim_param = BATCH_NAME
    uses = Counter(name for node in all_nodes(model.graph) for name in node.output)
    for graph in all_graphs(model.graph):
        # onnxruntime would trust these stale shapes.
        del graph.value_info[:]
        if graph is not model.graph:
            for value in (*graph.input, *graph.output):
                if value.type.HasField("tensor_type"):
                    value.type.tensor_type.ClearField("shape")
        for position in reversed(range(len(graph.node))):
            node = graph.node[position]
            result = next(filter(None, node.output), "")
            if uses[result] > 1:  # in sibling branches; the trace's notes cannot tell them apart
                continue
            for operand in traced.notes.zero_states.get(result, ()):
                node.input[operand] = ""
            if result in traced.notes.free_reshapes:
                node.input[1] = f"{result}/{BATCH_NAME}"
                if any(attribute.name == "allowzero" for attribute in node.attribute):
                    set_attribute(node, "allowzero", 0)
                target = numpy_helper.from_array(np.array(traced.notes.free_reshapes[result], np.int64))
                graph.node.insert(position, onnx.helper.make_node("Constant", [], [node.input[1]], value=target))
    return model
