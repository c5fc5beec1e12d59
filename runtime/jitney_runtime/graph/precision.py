"""Converts a graph's weights and arithmetic with onnxruntime's own tools. Its inputs and outputs keep their types."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnx import TensorProto, helper, numpy_helper

from jitney_runtime.datatypes import Tensors
from jitney_runtime.errors import LoadError, shorten
from jitney_runtime.graph.files import Graph, serialised
from jitney_runtime.graph.nodes import all_nodes, attribute, sort_nodes

# Sums, powers and exponentials overflow FP16's range, or lose small terms in it.
KEPT_IN_FP32 = [
    *("Exp", "Log", "Pow", "Sqrt", "Reciprocal", "Softmax", "LogSoftmax"),
    *("ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceProd"),
    *("LayerNormalization", "InstanceNormalization", "LpNormalization"),
    *("BatchedNms", "ResizeNormalize"),
]
BLOCK_SIZE = 128
# MatMulNBits then scales each block of each row on its own, so rows stay independent while the sums are in integers.
INT8_ARITHMETIC = 4


def convert(graph: Graph, precision: str, samples: Sequence[Tensors]) -> tuple[Graph, str]:
    """The converted graph, and what was done to it."""
    try:
        content, weights_folder = serialised(graph)
        model = onnx.load_model_from_string(content)
        onnx.load_external_data_for_model(model, str(weights_folder))
        for number, node in enumerate(all_nodes(model.graph)):
            node.name = node.name or f"{node.op_type}_{number}"  # the tools name what they add after these
        with _quiet():
            model, scheme = _to_fp16(model) if precision == "fp16" else _to_int8(model, samples)
    except LoadError:
        raise
    except Exception as error:  # the tools raise whatever they meet
        raise LoadError(f"precision {precision}: the graph cannot be converted: {shorten(repr(error), 400)}") from error
    sort_nodes(model.graph)
    return Graph(model, graph.path, rewritten=True), scheme


def _to_fp16(model: onnx.ModelProto) -> tuple[onnx.ModelProto, str]:
    from onnxruntime.transformers import float16

    blocked = [*float16.DEFAULT_OP_BLOCK_LIST, *KEPT_IN_FP32]
    own_names = {node.name for node in model.graph.node}
    converted = float16.convert_float_to_float16(model, keep_io_types=True, op_block_list=blocked)
    _skip_round_trips(converted.graph, own_names)
    return converted, "sums, norms and exponentials stay in FP32"


def _skip_round_trips(graph: onnx.GraphProto, own_names: set[str]) -> None:
    """The converter casts to FP16 and back between two nodes that both stay in FP32, which can overflow."""
    added = [node for node in graph.node if node.op_type == "Cast" and node.name not in own_names]
    narrowed = {node.output[0]: node.input[0] for node in added if attribute(node, "to") == TensorProto.FLOAT16}
    for node in added:
        if attribute(node, "to") == TensorProto.FLOAT and node.input[0] in narrowed:
            node.CopyFrom(helper.make_node("Identity", [narrowed[node.input[0]]], node.output, node.name))


def _to_int8(model: onnx.ModelProto, samples: Sequence[Tensors]) -> tuple[onnx.ModelProto, str]:
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    done = []
    has_convolutions = any(node.op_type == "Conv" for node in model.graph.node)
    if has_convolutions and samples:
        remaining = iter(samples)
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                model,
                Path(folder, "model.onnx"),
                SimpleNamespace(get_next=lambda: next(remaining, None)),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                per_channel=max(opset.version for opset in model.opset_import if not opset.domain) >= 13,
                activation_type=quantization.QuantType.QUInt8,
                calibration_providers=["CPUExecutionProvider"],
            )
            model = onnx.load(Path(folder, "model.onnx"))
        done.append(f"convolutions calibrated on {len(samples)} samples")
    _gemm_to_matmul(model.graph)
    scheme = DefaultWeightOnlyQuantConfig(BLOCK_SIZE, is_symmetric=True, accuracy_level=INT8_ARITHMETIC, bits=8)
    quantizer = MatMulNBitsQuantizer(model, bits=8, algo_config=scheme)
    quantizer.process()
    model = quantizer.model.model
    if products := sum(node.op_type == "MatMulNBits" for node in all_nodes(model.graph)):
        done.append(f"the weights of {products} matrix products")
    needs_samples = ["convolutions stay in FP32 until there are samples to calibrate on"] * (
        has_convolutions and not samples
    )
    if not done:
        raise LoadError(f"precision int8: {'; '.join(needs_samples) or 'the graph has no weights to convert'}")
    return model, "; ".join(done + needs_samples)


def _gemm_to_matmul(graph: onnx.GraphProto) -> None:
    """The weight-only tool converts MatMul alone."""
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


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The tools log a line for each node, some to the root logger, which they also configure."""
    root, tools = logging.getLogger(), logging.getLogger("onnxruntime")
    handlers, level = root.handlers[:], root.level
    tools.setLevel(logging.ERROR)
    root.setLevel(logging.ERROR)
    try:
        yield
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
