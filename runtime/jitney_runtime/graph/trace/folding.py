"""Works out small tensors that hold shapes, as exporters compute them: Shape, Gather, Concat, Where and so on."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from jitney_runtime.core.datatypes import Array
from jitney_runtime.graph.trace import sizes
from jitney_runtime.graph.trace.shapes import slices
from jitney_runtime.graph.trace.sizes import Product
from jitney_runtime.graph.trace.values import Step, UnknownError

MAX_ELEMENTS = 2**16


def fold(step: Step, shape: tuple[int, ...]) -> Array | None:
    """The contents of the node's first output, of `shape`, if its operands' are known."""
    rule = _RULES.get(step.node.op_type)
    operands = [value.data for value in step.operands]
    if rule is None or any(data is None for data in operands) or np.prod(shape, dtype=float) > MAX_ELEMENTS:
        return None
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(rule(step, shape, *operands)).reshape(shape)
    except (UnknownError, ArithmeticError, IndexError, TypeError, ValueError):
        # An unknown took part, or this is a branch that is invalid for these sizes and never runs.
        return None
    if result.dtype == object and not any(isinstance(each, Product) for each in result.flat):
        return np.array(result.tolist()).reshape(shape)
    return result


def _elementwise(known: Callable[..., Any], named: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`named` gives the result where an operand is known only by name, or None if it cannot be known."""

    def one(*operands: Any) -> Any:
        if not any(isinstance(each, Product) for each in operands):
            return known(*operands)
        result = named(*operands) if named and not any(isinstance(each, float) for each in operands) else None
        return sizes.unknown_number(any(map(sizes.depends_on_batch, operands))) if result is None else result

    def rule(_: Step, __: tuple[int, ...], *operands: Array) -> Any:
        if all(each.dtype != object for each in operands):
            return known(*operands)
        return np.frompyfunc(one, len(operands), 1)(*[each.astype(object) for each in operands])

    return rule


def _divide(left: Any, right: Any) -> Any:
    quotient = np.true_divide(left, right)
    return np.trunc(quotient).astype(np.int64) if np.asarray(left).dtype.kind == "i" else quotient


def _equal(left: Any, right: Any) -> bool | None:
    named, other = (left, right) if isinstance(left, Product) else (right, left)
    if named == other:
        return True
    return False if not isinstance(other, Product) and other < 0 and sizes.is_never_negative(named) else None


def _same_size(left: Any, right: Any) -> Any:
    """Exporters take Max with 1 to broadcast a shape. A batch has at least one row."""
    if (left, right) in ((sizes.BATCH, 1), (1, sizes.BATCH)):
        return sizes.BATCH
    return left if left == right else None


def _choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if isinstance(condition, Product):
        return None
    return chosen if condition else otherwise


def _cast(step: Step, _: tuple[int, ...], data: Array) -> Array:
    target = step.attribute("to")
    if data.dtype != object and target != TensorProto.STRING:
        return data.astype(helper.tensor_dtype_to_np_dtype(target))
    if target not in (TensorProto.INT64, TensorProto.INT32) or step[0].elem_type == TensorProto.FLOAT:
        raise UnknownError
    return data


def _slice(step: Step, _: tuple[int, ...], data: Array, *__: Array) -> Array:
    cuts = slices(step)
    return data[tuple(slice(*cuts[axis]) if axis in cuts else slice(None) for axis in range(data.ndim))]


def _filled(step: Step, shape: tuple[int, ...], _: Array) -> Array:
    value = step.attribute("value")
    return np.full(shape, np.float32(0) if value is None else numpy_helper.to_array(value).flat[0])


def _rearranged(_: Step, __: tuple[int, ...], data: Array, *___: Array) -> Array:
    return data


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"], _rearranged),
    "Cast": _cast,
    "Slice": _slice,
    "ConstantOfShape": _filled,
    "Expand": lambda _, shape, data, __: np.broadcast_to(data, shape),
    "Gather": lambda step, _, data, indices: np.take(data, indices, step.attribute("axis", 0)),
    "Concat": lambda step, _, *parts: np.concatenate(parts, step.attribute("axis")),
    "Transpose": lambda step, _, data: np.transpose(data, step.attribute("perm")),
    "ReduceProd": lambda step, _, data, *__: sizes.product(data.flat) if data.dtype.kind in "iO" else data.prod(),
    "Add": _elementwise(operator.add),
    "Sub": _elementwise(operator.sub),
    "Mul": _elementwise(operator.mul, sizes.multiply),
    "Div": _elementwise(_divide, sizes.divide),
    "Neg": _elementwise(operator.neg),
    "Abs": _elementwise(abs, lambda size: size if sizes.is_never_negative(size) else None),
    "Max": _elementwise(lambda left, right: np.maximum(left, right), _same_size),
    "Equal": _elementwise(operator.eq, _equal),
    "Less": _elementwise(operator.lt),
    "Greater": _elementwise(operator.gt),
    "Not": _elementwise(np.logical_not),
    "Where": _elementwise(lambda *operands: np.where(*operands)[()], _choose),
}
