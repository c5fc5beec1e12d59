"""Converts a graph's weights and arithmetic with onnxruntime's own tools. Its inputs and outputs keep their types."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnx import TensorProto, helper, numpy_helper

from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import LoadError
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.int8 import quantise_by_token
from jitney_runtime.graph.nodes import all_graphs, all_nodes, attribute, constants, name_nodes, sort_nodes
from jitney_runtime.graph.tools import using_tools, working_copy

# Sums, powers and exponentials overflow FP16's range, or lose small terms in it.
KEPT_IN_FP32 = [
    *("Exp", "Log", "Pow", "Sqrt", "Reciprocal", "Softmax", "LogSoftmax"),
    *("ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceProd"),
    *("LayerNormalization", "InstanceNormalization", "LpNormalization"),
    *("BatchedNms", "ResizeNormalize"),
]
_FUSED_RESULTS = {
    **dict.fromkeys(("Attention", "BiasGelu", "FastGelu", "LayerNormalization", "SimplifiedLayerNormalization"), (0,)),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), (0, 3)),
    "EmbedLayerNormalization": (0, 2),
}
SMALLEST_LAYER = 1024
BLOCK_SIZE = 128
# MatMulNBits then scales each block of each row on its own, so rows stay independent while the sums are in integers.
INT8_ARITHMETIC = 4


def convert(graph: Graph, precision: str, samples: Sequence[Tensors], by_token: bool = False) -> tuple[Graph, str]:
    """The converted graph, and what was done to it. `by_token` chooses INT8's quicker scheme, which is for CPUs."""
    with using_tools(f"precision {precision}: the graph cannot be converted"):
        model = working_copy(graph)
        _expose_weights(model)
        model, scheme = _to_fp16(model) if precision == "fp16" else _to_int8(model, samples, by_token)
    name_nodes(model.graph)
    sort_nodes(model.graph)
    return Graph(model, graph.path, rewritten=True), scheme


def _expose_weights(model: onnx.ModelProto) -> None:
    """The tools convert only initializers that are not also inputs."""
    graph = model.graph
    held = {name: tensor for name, tensor in constants(graph).items() if tensor.data_type == TensorProto.FLOAT}
    for position in reversed(range(len(graph.node))):
        if graph.node[position].op_type == "Constant" and (name := graph.node[position].output[0]) in held:
            graph.initializer.append(held[name])
            graph.initializer[-1].name = name
            del graph.node[position]
    for position in reversed(range(len(graph.input))):
        if (name := graph.input[position].name) in held and len(held[name].dims) > 1:
            del graph.input[position]
    model.ir_version = max(model.ir_version, 4)  # before 4, every initializer had to be an input


def _counting_nodes(graph: onnx.GraphProto) -> list[str]:
    """FP16 holds whole numbers only up to 2048. These nodes lead to an angle or an index, with no layer on the way."""
    layers = {tensor.name for tensor in graph.initializer if math.prod(tensor.dims) > SMALLEST_LAYER}
    exact: set[str] = set()
    found = []
    for node in reversed(graph.node):
        is_index = node.op_type == "Cast" and attribute(node, "to") in (TensorProto.INT32, TensorProto.INT64)
        is_end = is_index or node.op_type in ("Sin", "Cos", "Floor", "Ceil", "Round", "Mod")
        if is_end or (not exact.isdisjoint(node.output) and layers.isdisjoint(node.input)):
            found.append(node.name)
            if node.op_type not in ("Shape", "Size", "ArgMax", "ArgMin"):
                exact.update(node.input)
    return found


def _to_fp16(model: onnx.ModelProto) -> tuple[onnx.ModelProto, str]:
    from onnxruntime.transformers import float16

    blocked = [*float16.DEFAULT_OP_BLOCK_LIST, *KEPT_IN_FP32]
    own_names = {node.name for node in model.graph.node}
    # The converter casts only tensors of known type, and ONNX infers none for these ops.
    untyped = [node.output[0] for node in model.graph.node if node.op_type in ("Scaler", "Normalizer")]
    untyped += _fused_floats(model)
    declared = {value.name for value in (*model.graph.value_info, *model.graph.output)}
    model.graph.value_info.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in untyped if name not in declared
    )
    converted = float16.convert_float_to_float16(
        model, keep_io_types=True, op_block_list=blocked, node_block_list=_counting_nodes(model.graph)
    )
    _skip_round_trips(converted.graph, own_names)
    return converted, "sums, norms, exponentials and positions stay in FP32"


def _fused_floats(model: onnx.ModelProto) -> list[str]:
    """The results of onnxruntime's fused ops, which are FP32 here wherever their weights are."""
    is_fp32 = {tensor.name for tensor in model.graph.initializer if tensor.data_type == TensorProto.FLOAT}
    found = []
    for node in model.graph.node:
        if node.op_type in _FUSED_RESULTS and not is_fp32.isdisjoint(node.input):
            found += [node.output[at] for at in _FUSED_RESULTS[node.op_type] if at < len(node.output)]
    return list(filter(None, found))


def _skip_round_trips(graph: onnx.GraphProto, own_names: set[str]) -> None:
    """The converter casts to FP16 and back between two nodes that both stay in FP32, which can overflow."""
    added = [node for node in graph.node if node.op_type == "Cast" and node.name not in own_names]
    narrowed = {node.output[0]: node.input[0] for node in added if attribute(node, "to") == TensorProto.FLOAT16}
    for node in added:
        if attribute(node, "to") == TensorProto.FLOAT and node.input[0] in narrowed:
            node.CopyFrom(helper.make_node("Identity", [narrowed[node.input[0]]], node.output, node.name))


def _to_int8(model: onnx.ModelProto, samples: Sequence[Tensors], by_token: bool) -> tuple[onnx.ModelProto, str]:
    done = []
    has_convolutions = any(node.op_type == "Conv" for node in model.graph.node)
    if has_convolutions and samples:
        from onnxruntime import quantization

        remaining = iter(samples)
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                model,
                Path(folder, "model.onnx"),
                SimpleNamespace(get_next=lambda: next(remaining, None)),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                per_channel=max(opset.version for opset in model.opset_import if not opset.domain) >= 13,
                # With all 8 bits, sums saturate on a CPU that has AVX2 but no VNNI.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                calibration_providers=["CPUExecutionProvider"],
            )
            model = onnx.load(Path(folder, "model.onnx"))
        done.append(f"convolutions calibrated on {len(samples)} samples")
    _gemm_to_matmul(model.graph)
    if by_token and (count := quantise_by_token(model)):
        done.append(f"{count} matrix products, with a scale for each token")
    model = _in_blocks(model)
    if products := [node for node in all_nodes(model.graph) if node.op_type == "MatMulNBits"]:
        done.append(f"the weights of {len(products)} matrix products, in blocks of {BLOCK_SIZE}")
    needs_samples = []
    if has_convolutions and not samples:
        needs_samples.append("convolutions stay in FP32 until there are samples to calibrate on")
    if not done:
        raise LoadError(f"precision int8: {'; '.join(needs_samples) or 'the graph has no weights to convert'}")
    return model, "; ".join(done + needs_samples)


def _in_blocks(model: onnx.ModelProto) -> onnx.ModelProto:
    weights = {tensor.name for graph in all_graphs(model.graph) for tensor in graph.initializer}
    if not any(node.op_type == "MatMul" and node.input[1] in weights for node in all_nodes(model.graph)):
        return model  # importing the tool takes 50 MB
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    scheme = DefaultWeightOnlyQuantConfig(BLOCK_SIZE, is_symmetric=True, accuracy_level=INT8_ARITHMETIC, bits=8)
    quantizer = MatMulNBitsQuantizer(model, bits=8, algo_config=scheme)
    quantizer.process()
    converted: onnx.ModelProto = quantizer.model.model
    return converted


def _gemm_to_matmul(graph: onnx.GraphProto) -> None:
    """Both schemes convert MatMul alone."""
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    for node in list(graph.node):
        is_plain = (attribute(node, "alpha", 1), attribute(node, "beta", 1), attribute(node, "transA", 0)) == (1, 1, 0)
        if node.op_type != "Gemm" or not is_plain or node.input[1] not in weights:
            continue
        matrix, product = node.input[1], f"{node.name}/product"
        if attribute(node, "transB", 0):
            transposed = numpy_helper.to_array(weights[matrix]).T
            graph.initializer.append(numpy_helper.from_array(transposed, matrix := f"{node.name}/weights"))
        graph.node.append(helper.make_node("MatMul", [node.input[0], matrix], [product], product))
        bias = list(filter(None, node.input[2:]))
        node.CopyFrom(helper.make_node("Add" if bias else "Identity", [product, *bias], node.output, node.name))
    sort_nodes(graph)
