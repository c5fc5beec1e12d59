"""ONNX's own inference of types and shapes, without reading the weights."""

import contextlib
import copy
import math
from collections.abc import Sequence

import onnx
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from jitney_runtime.core.errors import LoadError
from jitney_runtime.graph.tools import using_tools

LARGEST_SHAPE_TENSOR = 64


def infer_values(model: onnx.ModelProto) -> dict[str, ValueInfoProto]:
    """Each tensor of the main graph whose type is known."""
    graph = model.graph
    return _by_name(graph.input, infer_graph(model), graph.output)


def infer_graph(model: onnx.ModelProto) -> GraphProto:
    """The same nodes, with what is known of each tensor, in subgraphs too."""
    graph = model.graph
    return _infer(model, graph.input, graph.output, [*map(without_sizes, graph.value_info)])


def infer_from_inputs(model: onnx.ModelProto, symbolic: bool = False) -> dict[str, ValueInfoProto]:
    """Likewise, but trusting no shape that is declared further on. Every variable axis of an input has a name."""
    inputs = copy.deepcopy(list(model.graph.input))
    for value in inputs:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not dim.dim_param and (not dim.HasField("dim_value") or dim.dim_value < 0):
                dim.dim_param = f"{value.name}/{axis}"
    return _by_name(inputs, _infer(model, inputs, [], [], symbolic), [])


def share_types(node: NodeProto, opset: int, types: dict[str, int]) -> None:
    """Add the types of the node's tensors that must match a known one. Inference stops at an op that it lacks."""
    if node.domain or not onnx.defs.has(node.op_type, opset):
        return
    schema = onnx.defs.get_schema(node.op_type, opset)
    pairs = [*zip(schema.inputs, node.input, strict=False), *zip(schema.outputs, node.output, strict=False)]
    tensors = [(formal.type_str, name) for formal, name in pairs if name and formal.is_homogeneous]
    known = {variable: types[name] for variable, name in tensors if name in types}
    types.update({name: known[variable] for variable, name in tensors if variable in known})


def _infer(
    model: onnx.ModelProto,
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[ValueInfoProto],
    hints: Sequence[ValueInfoProto],
    symbolic: bool = False,
) -> GraphProto:
    """Inference serialises its model, so it is given a light one."""
    graph = model.graph
    declared = {value.name for value in graph.input}
    small = [
        tensor
        for tensor in graph.initializer
        if math.prod(tensor.dims) <= LARGEST_SHAPE_TENSOR and tensor.data_location != TensorProto.EXTERNAL
    ]
    declared.update(tensor.name for tensor in small)
    weights = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if tensor.name not in declared
    ]
    light = helper.make_graph(graph.node, "light", [*inputs, *weights], outputs, small, value_info=hints)
    skeleton = helper.make_model(light, opset_imports=model.opset_import, functions=model.functions)
    # If it fails, onnxruntime will say what is wrong with the graph.
    if symbolic:
        with contextlib.suppress(LoadError), using_tools("inference failed"):
            from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

            # It visits only the nodes that lead to an output.
            skeleton.graph.output.extend(ValueInfoProto(name=value.name) for value in graph.output)
            light = SymbolicShapeInference.infer_shapes(skeleton, auto_merge=True).graph
    else:
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            light = onnx.shape_inference.infer_shapes(skeleton, data_prop=True).graph
    return light


def _by_name(
    inputs: Sequence[ValueInfoProto], light: GraphProto, outputs: Sequence[ValueInfoProto]
) -> dict[str, ValueInfoProto]:
    return {
        value.name: value for value in (*inputs, *light.value_info, *light.output, *outputs) if value.HasField("type")
    }


def without_sizes(value: ValueInfoProto) -> ValueInfoProto:
    """Declared inner sizes are often left over from the example that a model was exported with."""
    loose = copy.deepcopy(value)
    for dim in loose.type.tensor_type.shape.dim:
        dim.ClearField("dim_value")
    return loose
