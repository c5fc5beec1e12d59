"""The shapes of a node's outputs. ONNX infers most; these rules cover what it loses when sizes are only named."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

import jitney_ops
from jitney_runtime.graph.trace import sizes
from jitney_runtime.graph.trace.ops import BROADCASTING, SAME_SHAPE, SKIP_NORMS
from jitney_runtime.graph.trace.sizes import Product, Size
from jitney_runtime.graph.trace.values import Shape, Step, UnknownError, Value

TO_THE_END = 2**31 - 1
_KEEP_TYPE = ("ArrayFeatureExtractor", "Attention", "BiasGelu", "FastGelu", "Imputer", "MatMulNBits")
_CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")


def infer(step: Step, opsets: Sequence[onnx.OperatorSetIdProto]) -> list[Value]:
    """The type and shape of each output, as far as they can be known."""
    outputs = _onnx_inference(step, opsets)
    op = step.node.op_type
    rule = _RULES.get(op)
    if rule is not None:
        try:
            shape: Shape | None = rule(step)
        except (UnknownError, IndexError):
            shape = None if op == "Reshape" else outputs[0].shape
        outputs[0] = Value(outputs[0].elem_type or _usual_type(step), shape)
    if op in SKIP_NORMS and len(outputs) == 4:
        outputs[3] = outputs[0]  # the sum, before it is normalised
    if op in _CLASSIFIERS and step[0].shape and len(outputs) == 2:
        rows = step[0].dims[0]
        outputs = [Value(outputs[0].elem_type, (rows,)), Value(TensorProto.FLOAT, (rows, sizes.unknown_size()))]
    return _our_outputs(step, outputs) if step.node.domain == jitney_ops.DOMAIN else outputs


def _usual_type(step: Step) -> int:
    op = step.node.op_type
    if op.endswith("Regressor") or op in ("Normalizer", "Scaler"):
        return int(TensorProto.FLOAT)
    if op == "EmbedLayerNormalization":
        return step[2].elem_type
    return step[0].elem_type if op in SAME_SHAPE or op in _KEEP_TYPE else 0


def _onnx_inference(step: Step, opsets: Sequence[onnx.OperatorSetIdProto]) -> list[Value]:
    node = step.node
    operands = {name: value for name, value in zip(node.input, step.inputs, strict=True) if value is not None}
    named = {str(size): size for value in operands.values() for size in value.shape or () if isinstance(size, Product)}
    types = {name: _onnx_type(value) for name, value in operands.items()}
    data = {
        name: numpy_helper.from_array(value.data.astype(helper.tensor_dtype_to_np_dtype(value.elem_type)))
        for name, value in operands.items()
        if value.data is not None and value.data.dtype != object and value.data.size <= 64 and value.elem_type
    }
    try:
        schema = onnx.defs.get_schema(node.op_type, step.opset, node.domain.removesuffix("ai.onnx"))
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=list(opsets))
    except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        inferred = {}
    outputs = []
    for name in node.output:
        tensor = inferred.get(name, onnx.TypeProto()).tensor_type
        shape = tuple(
            dim.dim_value if dim.HasField("dim_value") else named.get(dim.dim_param) or sizes.unknown_size()
            for dim in tensor.shape.dim
        )
        outputs.append(Value(tensor.elem_type, shape if tensor.HasField("shape") else None))
    return outputs


def _onnx_type(value: Value) -> onnx.TypeProto:
    shape = None
    if value.shape is not None:
        shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return helper.make_tensor_type_proto(value.elem_type, shape)


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result: list[Size] = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        # Sizes other than 1 must agree when the graph runs, so keep the one that says most.
        larger = [size for size in column if size != 1]
        result.append(max(larger, key=lambda size: (sizes.depends_on_batch(size), isinstance(size, int)), default=1))
    return tuple(reversed(result))


def slices(step: Step) -> dict[int, tuple[Any, Any, Any]]:
    """A Slice's start, end and step, by axis."""
    starts, ends = step.contents(1, "starts") or [], step.contents(2, "ends") or []
    axes = step.integers(3, "axes") or range(len(starts))
    steps = step.contents(4) or [1] * len(starts)
    return {step[0].axis(axis): cut for axis, cut in zip(axes, zip(starts, ends, steps, strict=False), strict=False)}


def keeps_everything(cut: tuple[Any, Any, Any], size: Size) -> bool:
    start, end, stride = cut
    return start == 0 and stride == 1 and (end == size or (isinstance(end, int) and end >= TO_THE_END))


def _broadcast_operands(step: Step) -> Shape:
    # Rows first: their names are the ones that later Reshapes divide by.
    return broadcast([value.dims for value in sorted(step.operands, key=lambda value: value.rows is None)])


def _same(step: Step) -> Shape:
    return step[0].dims


def _target(step: Step, operand: int) -> Shape:
    return tuple(step.contents(operand) or ())


def _reshape(step: Step) -> Shape:
    copies_zeros = not step.attribute("allowzero", 0)
    target = [step[0].dims[axis] if size == 0 and copies_zeros else size for axis, size in enumerate(_target(step, 1))]
    if -1 in target:
        total, rest = sizes.product(step[0].dims), sizes.product(size for size in target if size != -1)
        if step.fixed_rows:
            total, rest = sizes.with_rows(total, step.fixed_rows), sizes.with_rows(rest, step.fixed_rows)
        remainder = sizes.divide(total, rest)
        if remainder is None:
            is_per_row = sizes.depends_on_batch(total) and not sizes.depends_on_batch(rest) and not step.fixed_rows
            remainder = sizes.unknown_number(True) if is_per_row else sizes.unknown_size()
        target[target.index(-1)] = remainder
    return tuple(target)


def _flatten(step: Step) -> Shape:
    axis = step[0].axis(step.attribute("axis", 1))
    return sizes.product(step[0].dims[:axis]), sizes.product(step[0].dims[axis:])


def _slice(step: Step) -> Shape:
    shape = list(step[0].dims)
    for axis, cut in slices(step).items():
        size = shape[axis]
        if isinstance(size, int) and all(isinstance(bound, int) for bound in cut):
            shape[axis] = len(range(size)[slice(*cut)])
        elif not keeps_everything(cut, size):
            shape[axis] = sizes.unknown_size()
    return tuple(shape)


def _range(step: Step) -> Shape:
    start, limit, delta = (_target(step, operand)[0] for operand in range(3))
    if isinstance(start, int) and isinstance(limit, int) and isinstance(delta, int) and delta:
        return (len(range(start, limit, delta)),)
    return (limit if (start, delta) == (0, 1) and isinstance(limit, Product) else sizes.unknown_size(),)


def _resize(step: Step) -> Shape:
    if step.opset < 11 or step.attribute("axes") or not step.contents(3):
        raise UnknownError
    return _target(step, 3)


def _pictures(step: Step) -> Shape:
    rows, size = step[1].dims[0], (step.attribute("height"), step.attribute("width"))
    return (rows, *size, 3) if step.attribute("layout") == b"NHWC" else (rows, 3, *size)


def _our_outputs(step: Step, outputs: list[Value]) -> list[Value]:
    """ONNX has no schema for our ops, and needs their types to infer the nodes after them."""
    op = step.node.op_type
    if op == "BatchedNms" and step[0].shape:
        rows, slots = step[0].dims[0], step.attribute("max_detections", 100)
        floats = [Value(TensorProto.FLOAT, shape) for shape in ((rows, slots, 4), (rows, slots))]
        return floats + [Value(TensorProto.INT64, shape) for shape in ((rows, slots), (rows,))]
    if op == "QuantizeRows":
        shape = step[0].shape
        return [Value(TensorProto.UINT8, shape), Value(TensorProto.FLOAT, shape and (*shape[:-1], 2))]
    if op == "DequantizeRows":
        return [Value(TensorProto.FLOAT, step[0].shape)]
    if op == "ResizeNormalize":
        return [replace(outputs[0], elem_type=TensorProto.FLOAT16 if step.attribute("fp16") else TensorProto.FLOAT)]
    return [replace(outputs[0], elem_type=step[2 if op == "SparseMatMul" else 0].elem_type), *outputs[1:]]


_RULES: dict[str, Callable[[Step], Shape]] = {
    "Reshape": _reshape,
    "Flatten": _flatten,
    **dict.fromkeys(["Imputer", "Normalizer", "Scaler"], _same),
    "LinearRegressor": lambda step: (step[0].dims[0], step.attribute("targets", 1)),
    "MatMulNBits": lambda step: (*step[0].dims[:-1], step.attribute("N")),
    "SVMRegressor": lambda step: (step[0].dims[0], 1),
    "TreeEnsembleRegressor": lambda step: (step[0].dims[0], step.attribute("n_targets", 1)),
    "ArrayFeatureExtractor": lambda step: (*(step[0].dims[:-1] or (1,)), sizes.product(step[1].dims)),
    "Slice": _slice,
    "Range": _range,
    "Resize": _resize,
    "Expand": lambda step: broadcast([_target(step, 1), step[0].dims]),
    "ConstantOfShape": lambda step: _target(step, 0),
    "Tile": lambda step: tuple(map(sizes.multiply, step[0].dims, _target(step, 1))),
    "MaskedPool": lambda step: (step[0].dims[0], step[0].dims[2]),
    "SparseMatMul": lambda step: (step[0].dims[0], step[2].dims[1]),
    "ResizeNormalize": _pictures,
    "Attention": lambda step: step[0].dims[:-1] + (sizes.unknown_size(),),  # noqa: RUF005
    "EmbedLayerNormalization": lambda step: (*step[0].dims, step[2].dims[1]),
    **dict.fromkeys(SAME_SHAPE, _same),
    **dict.fromkeys(BROADCASTING, _broadcast_operands),
}
