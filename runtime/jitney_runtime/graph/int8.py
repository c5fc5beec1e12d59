"""Makes matrix products INT8, with a scale for each token, so that no answer depends on the rest of its batch.

A product becomes QuantizeRows, onnxruntime's MatMulInteger, and DequantizeRows, which also adds the bias.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

import jitney_ops
from jitney_runtime.core.datatypes import Array
from jitney_runtime.core.errors import LoadError
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.nodes import operands, sort_nodes

OLDEST_OPSET = 10  # that has MatMulInteger
TOP_LEVEL = 127
MOST_TERMS = 2**16  # a longer sum could overflow INT32
_PREFIX = "jitney/int8/"


class Quantised(NamedTuple):
    levels: Array
    steps: Array  # for each column
    totals: Array  # each column's sum of levels


def quantise_weights(matrix: Array) -> Quantised:
    """Without VNNI, x86 adds the products of rows 2i and 2i + 1 in 16 bits, and saturates.

    So the range is set by a column's largest such pair: 255 times 128 fits. That leaves 7 to 8 bits.
    """
    pairs = matrix[:-1:2] / TOP_LEVEL + matrix[1::2] / TOP_LEVEL
    steps = np.maximum(np.abs(matrix).max(0) / TOP_LEVEL, np.abs(pairs).max(0, initial=np.finfo(np.float32).tiny))
    levels = np.rint(matrix / steps).astype(np.int8)
    return Quantised(levels, steps, levels.sum(0, dtype=np.int32))


def quantise_by_token(model: onnx.ModelProto) -> int:
    """In place, for each MatMul of the main graph that has constant weights. Returns how many there were."""
    count = _Quantiser(model.graph).run()
    versions = {opset.domain.removesuffix("ai.onnx"): opset.version for opset in model.opset_import}
    if count and versions[""] < OLDEST_OPSET:
        raise LoadError(f"it needs opset {OLDEST_OPSET} or later, and the graph has {versions['']}")
    if count and jitney_ops.DOMAIN not in versions:
        model.opset_import.append(jitney_ops.OPSET)
    return count


def is_by_token(graph: Graph) -> bool:
    return any(node.op_type == "QuantizeRows" for node in graph.proto.graph.node)


class _Quantiser:
    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        replaceable = {value.name for value in graph.input}
        self._constants = {
            tensor.name: tensor
            for tensor in graph.initializer
            if tensor.data_type == TensorProto.FLOAT and tensor.name not in replaceable
        }
        self._uses = self._count_uses()
        self._adders = {name: node for node in graph.node if node.op_type == "Add" for name in node.input}
        self._weights: dict[str, list[str]] = {}
        self._rows: dict[str, list[str]] = {}

    def run(self) -> int:
        products = [node for node in self._graph.node if self._is_convertible(node)]
        for node in products:
            self._convert(node)
        uses = self._count_uses()
        for position in reversed(range(len(self._graph.initializer))):
            if (name := self._graph.initializer[position].name) in self._constants and not uses[name]:
                del self._graph.initializer[position]
        sort_nodes(self._graph)
        return len(products)

    def _count_uses(self) -> Counter[str]:
        uses = Counter(name for node in self._graph.node for name in operands(node))
        return uses + Counter(value.name for value in self._graph.output)

    def _is_convertible(self, node: NodeProto) -> bool:
        if node.op_type != "MatMul" or node.domain not in ("", "ai.onnx") or node.input[1] not in self._constants:
            return False
        tensor = self._constants[node.input[1]]
        is_matrix = len(tensor.dims) == 2 and 0 < tensor.dims[0] <= MOST_TERMS and tensor.dims[1] > 0
        return is_matrix and bool(np.isfinite(numpy_helper.to_array(tensor)).all())

    def _convert(self, product: NodeProto) -> None:
        (source, matrix), result = product.input, product.output[0]
        if source not in self._rows:
            self._rows[source] = [f"{_PREFIX}{source}/levels", f"{_PREFIX}{source}/scales"]
            self._add("QuantizeRows", [source], self._rows[source], jitney_ops.DOMAIN)
        if matrix not in self._weights:
            quantised = quantise_weights(numpy_helper.to_array(self._constants[matrix]))
            self._weights[matrix] = [self._hold(each, f"{matrix}/{part}") for part, each in quantised._asdict().items()]
        (levels, scales), (weights, steps, totals) = self._rows[source], self._weights[matrix]
        sums = f"{_PREFIX}{result}/sums"
        product.CopyFrom(helper.make_node("MatMulInteger", [levels, weights], [sums], product.name))
        biases = self._take_bias(result, self._constants[matrix].dims[1])
        self._add("DequantizeRows", [sums, scales, steps, totals, biases], [result], jitney_ops.DOMAIN)

    def _take_bias(self, result: str, width: int) -> str:
        """What is added to a product, if nothing else reads it; or zeros."""
        if (adder := self._adders.get(result)) and self._uses[result] == 1:
            for name in adder.input:
                if name in self._constants and list(self._constants[name].dims) == [width]:
                    adder.CopyFrom(helper.make_node("Identity", [result], adder.output, adder.name))
                    return str(name)
        return self._hold(np.zeros(width, np.float32), f"{result}/biases")

    def _hold(self, array: Array, name: str) -> str:
        self._graph.initializer.append(numpy_helper.from_array(array, _PREFIX + name))
        return _PREFIX + name

    def _add(self, op_type: str, inputs: list[str], outputs: list[str], domain: str) -> None:
        self._graph.node.append(helper.make_node(op_type, inputs, outputs, f"{_PREFIX}{outputs[0]}", domain=domain))
