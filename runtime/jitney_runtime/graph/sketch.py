"""The part of a graph that is quick to run: its arithmetic on inputs and shapes, with no layer in it."""

import math
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, helper

from jitney_runtime.core.signature import Signature
from jitney_runtime.graph.cutting import part_of
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.inference import infer_from_inputs
from jitney_runtime.graph.nodes import attribute, constants, needed_nodes, operands
from jitney_runtime.graph.trace import ops

LARGEST_CONSTANT = 2**20
_LIGHT_OPS = ops.BROADCASTING | ops.UNARY | ops.REARRANGING | ops.REDUCTIONS
_LIGHT_OPS |= {"Constant", "ConstantOfShape", "CumSum", "Gather", "Range", "Shape", "Size", "Slice", "Split", "Tile"}


def is_light(node: NodeProto) -> bool:
    """Any other node counts as a layer."""
    return node.op_type in _LIGHT_OPS and not node.domain


class Sketch:
    """Where a node asks for a layer's shape, the sketch works that out from the inputs' shapes, if it can."""

    def __init__(self, graph: Graph, signature: Signature, symbolic: bool = False) -> None:
        """`symbolic` adds onnxruntime's inference, which follows sizes through a transformer but is slower."""
        self._source = source = graph.proto.graph
        self._inferred = infer_from_inputs(graph.proto)
        if symbolic:
            self._inferred |= infer_from_inputs(graph.proto, symbolic=True)
        self._required = [spec.name for spec in signature.required]
        self._fixed_shapes = {name: list(tensor.dims) for name, tensor in constants(source).items()}
        small = {name for name, dims in self._fixed_shapes.items() if math.prod(dims) <= LARGEST_CONSTANT}

        model = onnx.ModelProto(ir_version=max(graph.proto.ir_version, 4), opset_import=graph.proto.opset_import)
        self._graph = Graph(model, graph.path)
        model.graph.input.extend(value for value in source.input if value.name in signature.inputs)
        model.graph.initializer.extend(tensor for tensor in source.initializer if tensor.name in small)
        self._known = {"", *self._required, *(tensor.name for tensor in model.graph.initializer)}
        for node in source.node:
            is_large = node.op_type == "Constant" and node.output[0] not in small
            if is_light(node) and not is_large and self._known.issuperset(node.input):
                self._append(node)
            elif node.op_type == "Shape":
                axes = slice(attribute(node, "start"), attribute(node, "end"))
                if shape := self._inferred_shape(node.input[0], axes):
                    self._append(helper.make_node("Identity", [shape], node.output))

    def has(self, tensor: str) -> bool:
        return tensor in self._known

    def shape_of(self, tensor: str) -> str | None:
        """A tensor of the sketch that holds the shape of one of the graph's."""
        if tensor in self._fixed_shapes:
            return self._constant(self._fixed_shapes[tensor])
        if self.has(tensor):
            return self._add("Shape", tensor)
        return self._inferred_shape(tensor, slice(None))

    def size_of(self, tensor: str, axis: int) -> str | None:
        """Likewise for one axis, which is known more often."""
        if tensor not in self._fixed_shapes and (size := self._inferred_shape(tensor, slice(axis, axis + 1 or None))):
            return size
        shape = self.shape_of(tensor)
        return shape and self._add("Gather", shape, self._constant([axis]))

    def cut_out(self, tensors: Sequence[str]) -> Graph:
        """The least that gives these tensors, as INT64."""
        outputs = [self._add("Cast", name, to=TensorProto.INT64) for name in tensors]
        types = {name: helper.make_tensor_value_info(name, TensorProto.INT64, None) for name in outputs}
        return part_of(self._graph, types, [], outputs)

    def _inferred_shape(self, tensor: str, axes: slice) -> str | None:
        if tensor not in self._inferred:
            return None
        read = {name for node in needed_nodes(self._source, [tensor]) for name in operands(node)}
        inputs = [name for name in self._required if name in read]
        sizes = []
        for dim in list(self._inferred[tensor].type.tensor_type.shape.dim)[axes]:
            size = self._constant([dim.dim_value]) if dim.HasField("dim_value") else self._size(dim.dim_param, inputs)
            if size is None:
                return None
            sizes.append(size)
        return self._add("Concat", *sizes, axis=0) if sizes else None

    def _size(self, axis_name: str, inputs: Sequence[str]) -> str | None:
        """Axes of one name may still differ, where one is broadcast, and then the largest counts."""
        sizes = [
            self._add("Gather", self._add("Shape", name), self._constant([axis]))
            for name in inputs
            for axis, dim in enumerate(self._inferred[name].type.tensor_type.shape.dim)
            if axis_name and dim.dim_param == axis_name
        ]
        if len(sizes) < 2:
            return next(iter(sizes), None)
        # Older opsets have no Max for integers.
        largest = self._add("Max", *(self._add("Cast", size, to=TensorProto.DOUBLE) for size in sizes))
        return self._add("Cast", largest, to=TensorProto.INT64)

    def _constant(self, values: Sequence[int]) -> str:
        return self._add("Constant", value=helper.make_tensor("", TensorProto.INT64, [len(values)], values))

    def _add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"jitney/sketch/{len(self._graph.proto.graph.node)}"
        self._append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def _append(self, node: NodeProto) -> None:
        self._graph.proto.graph.node.append(node)
        self._known.update(node.output)
