"""Replaces each self-attention by onnxruntime's one Attention op.

onnxruntime's tool knows few exporters' spellings, and reduces a mask to its count of ones. This takes any reshaping
between the three projections and the products, and hands over the graph's own bias, whatever made it. It trusts that
the reshaping only splits and joins heads, so the result must be compared with the original.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from jitney_runtime.core.datatypes import Array
from jitney_runtime.graph.nodes import constants, drop_unneeded_nodes, needed_nodes, operands, set_attribute, sort_nodes

CONTRIB = "com.microsoft"
# Far enough to swamp any score. The fused kernels scale a bias before they use it, and -3.4e38 would overflow.
LARGEST_BIAS = 1e30
SWAMPING = -1e12
# All that exporters use to work out one over the root of a head's size.
_FOR_THE_USUAL_SCALE = {"Cast", "Constant", "Div", "Gather", "Pow", "Reciprocal", "Slice", "Sqrt", "Squeeze"}


class _NoMatchError(Exception):
    pass


@dataclass
class _Attention:
    """What has been found of one, so far."""

    scale: float | None = 1.0  # None: computed from shapes, so presumably the usual one
    masks: list[NodeProto] = field(default_factory=list)  # Add and Where nodes on the scores
    sources: list[str] = field(default_factory=list)  # these three are of the query, key and value
    weights: list[Array] = field(default_factory=list)
    biases: list[Array] = field(default_factory=list)
    heads: int = 0


def fuse_attention(graph: GraphProto) -> None:
    """In place. The weights must have been read."""
    fuser = _Fuser(graph)
    for node in list(graph.node):
        if node.op_type == "Softmax":
            try:
                fuser.fuse(node)
            except _NoMatchError:
                continue
    sort_nodes(graph)
    drop_unneeded_nodes(graph)


class _Fuser:
    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        self._constants = constants(graph)
        self._makers = {name: node for node in graph.node for name in node.output}
        self._readers: dict[str, list[NodeProto]] = {}
        self._from_products: set[str] = set()
        for node in graph.node:
            for name in operands(node):
                self._readers.setdefault(name, []).append(node)
            is_passed_on = node.op_type != "Shape" and not self._from_products.isdisjoint(node.input)
            if node.op_type == "MatMul" or is_passed_on:
                self._from_products.update(node.output)
        self._made_biases: dict[object, str] = {}

    def fuse(self, softmax: NodeProto) -> None:
        found = _Attention()
        scores = self._scores(softmax.input[0], found)
        mixing = self._mixing(softmax)
        for tensor in scores.input:
            self._projection(tensor, found)
        scale = found.scale
        self._projection(mixing.input[1], found)
        if found.scale != scale:
            raise _NoMatchError
        if any(node.op_type == "Reshape" for node in self._readers.get(mixing.output[0], [])):
            mixing = self._reader(mixing, "Reshape")
        joining = self._reader(self._reader(mixing, "Transpose"), "Reshape")
        is_self_attention = len(set(found.sources)) == 1 and len({each.shape for each in found.weights}) == 1
        if not is_self_attention or not found.heads or found.weights[0].shape[1] % found.heads:
            raise _NoMatchError
        inputs = [found.sources[0], self._weight(np.hstack(found.weights)), self._weight(np.hstack(found.biases))]
        if found.masks:
            inputs += ["", "", self._bias(found)]
        fused = helper.make_node("Attention", inputs, joining.output, softmax.name, None, CONTRIB)
        set_attribute(fused, "num_heads", found.heads)
        if scale is not None:
            set_attribute(fused, "scale", scale)
        softmax.name = ""
        joining.CopyFrom(fused)

    def _scores(self, tensor: str, found: _Attention) -> NodeProto:
        """Back past the masks and the scaling, to the product of queries and keys."""
        while (node := self._maker(tensor)).op_type in ("Add", "Where"):
            found.masks.insert(0, node)
            position = self._product_operand(node)
            # A score that is replaced must come out as if the replacement had been added to it.
            if node.op_type == "Where" and not self._array(node.input[3 - position]).max() <= SWAMPING:
                raise _NoMatchError
            tensor = node.input[position]
        return self._maker(self._unscaled(tensor, found), "MatMul")

    def _product_operand(self, node: NodeProto) -> int:
        positions = [position for position, name in enumerate(node.input) if name in self._from_products]
        if len(positions) != 1 or (node.op_type == "Where" and positions == [0]):
            raise _NoMatchError
        return positions[0]

    def _mixing(self, softmax: NodeProto) -> NodeProto:
        """The product with the values. PyTorch first turns any NaN into 0."""
        guards = [node for node in self._readers.get(softmax.output[0], []) if node.op_type == "Where"]
        if not guards:
            return self._reader(softmax, "MatMul")
        condition, if_true, if_false = guards[0].input
        is_nan_guard = list(self._maker(condition, "IsNaN").input) == [if_false] and not self._array(if_true).any()
        if not is_nan_guard:
            raise _NoMatchError
        return self._reader(guards[0], "MatMul")

    def _projection(self, tensor: str, found: _Attention) -> None:
        split = None
        while (node := self._maker(self._unscaled(tensor, found))).op_type in ("Transpose", "Reshape"):
            split, tensor = node, node.input[0]
        bias = None
        if node.op_type == "Add":
            product = self._product_operand(node)
            bias, node = self._array(node.input[1 - product]), self._maker(node.input[product])
        if node.op_type != "MatMul" or split is None or split.op_type != "Reshape":
            raise _NoMatchError
        weights = self._array(node.input[1])
        if weights.ndim != 2 or weights.dtype != np.float32 or (bias is not None and bias.shape != weights.shape[1:]):
            raise _NoMatchError
        found.sources.append(node.input[0])
        found.weights.append(weights)
        found.biases.append(np.zeros(weights.shape[1], np.float32) if bias is None else bias)
        found.heads = found.heads or self._heads(split.input[1], weights.shape[1])

    def _unscaled(self, tensor: str, found: _Attention) -> str:
        while (node := self._maker(tensor)).op_type in ("Mul", "Div") and node.input[1] not in self._from_products:
            if node.input[1] not in self._constants:
                self._require_from_shapes(node.input[1])
                found.scale = None
            elif (factor := self._array(node.input[1])).size != 1 or not factor.item():
                raise _NoMatchError
            elif found.scale is not None:
                found.scale *= factor.item() if node.op_type == "Mul" else 1 / factor.item()
            tensor = node.input[0]
        return tensor

    def _require_from_shapes(self, tensor: str) -> None:
        if tensor not in self._constants and (node := self._maker(tensor)).op_type != "Shape":
            if node.op_type not in _FOR_THE_USUAL_SCALE:
                raise _NoMatchError
            for name in filter(None, node.input):
                self._require_from_shapes(name)

    def _heads(self, shape: str, width: int) -> int:
        """`shape` ends in the number of heads and the size of one. Either may be -1."""
        parts = [shape] if shape in self._constants else self._maker(shape, "Concat").input
        sizes = [size for part in parts for size in self._sizes(part)]
        if len(sizes) < 2:
            return 0
        heads, size = sizes[-2:]
        return width // size if size > 0 else max(heads, 0)

    def _sizes(self, tensor: str) -> list[int]:
        if tensor in self._makers and self._makers[tensor].op_type == "Unsqueeze":
            tensor = self._makers[tensor].input[0]
        return self._array(tensor).ravel().tolist() if tensor in self._constants else [-1]

    def _bias(self, found: _Attention) -> str:
        """What the masks make of scores that are all 0, as [rows or 1, heads or 1, length, length]."""
        steps = []
        for node in found.masks:
            inputs = list(node.input)
            inputs[self._product_operand(node)] = ""
            steps.append((node.op_type, tuple(inputs)))
        key = tuple(steps)
        if key not in self._made_biases:
            self._made_biases[key] = self._square(self._applied(key), found.sources[0])
        return self._made_biases[key]

    def _applied(self, steps: tuple[tuple[str, tuple[str, ...]], ...]) -> str:
        bias = None
        for op_type, inputs in steps:
            if op_type == "Add" and bias is None:
                bias = "".join(inputs)
            else:
                bias = bias or self._weight(np.zeros((), np.float32))
                bias = self._add(op_type, *(name or bias for name in inputs))
        assert bias is not None
        self._limit_constants(bias)
        return bias

    def _square(self, bias: str, source: str) -> str:
        length = self._add("Gather", self._add("Shape", source), self._weight(np.array([1, 1], np.int64)))
        return self._add("Expand", bias, self._add("Concat", self._weight(np.ones(2, np.int64)), length, axis=0))

    def _limit_constants(self, bias: str) -> None:
        feeding = {bias} | {name for node in needed_nodes(self._graph, [bias]) for name in operands(node)}
        for name in feeding & self._constants.keys():
            tensor = self._constants[name]
            if tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) == 1:
                value = numpy_helper.to_array(tensor)
                if np.isfinite(value).all():
                    tensor.CopyFrom(
                        numpy_helper.from_array(np.asarray(value.clip(-LARGEST_BIAS, LARGEST_BIAS)), tensor.name)
                    )

    def _maker(self, tensor: str, op_type: str | None = None) -> NodeProto:
        node = self._makers.get(tensor)
        if node is None or op_type not in (None, node.op_type):
            raise _NoMatchError
        return node

    def _reader(self, node: NodeProto, op_type: str) -> NodeProto:
        readers = [each for each in self._readers.get(node.output[0], []) if each.op_type == op_type]
        if len(readers) != 1:
            raise _NoMatchError
        return readers[0]

    def _array(self, tensor: str) -> Array:
        # Exporters share equal weights through Identity nodes.
        while tensor not in self._constants:
            tensor = self._maker(tensor, "Identity").input[0]
        return numpy_helper.to_array(self._constants[tensor])

    def _weight(self, array: Array) -> str:
        name = f"jitney/attention/weight{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"jitney/attention/{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name
