"""Reads what a graph takes and gives."""

import onnx

from jitney_runtime.core.datatypes import BY_ONNX_TYPE
from jitney_runtime.core.errors import LoadError, quote
from jitney_runtime.core.signature import VARIABLE, Signature, TensorSpec


def read_signature(model: onnx.ModelProto) -> Signature:
    """Read from the graph, because a session reports a scalar and an unknown rank alike."""
    initializers = {tensor.name for tensor in model.graph.initializer}
    # Before IR version 4 every weight had to be listed as an input, and onnxruntime keeps those constant.
    inputs = [value for value in model.graph.input if model.ir_version >= 4 or value.name not in initializers]
    return Signature(
        {value.name: _spec("input", value, value.name in initializers) for value in inputs},
        {value.name: _spec("output", value, False) for value in model.graph.output},
    )


def _spec(role: str, value: onnx.ValueInfoProto, has_default: bool) -> TensorSpec:
    may_be_absent = role == "input" and value.type.HasField("optional_type")
    declared = value.type.optional_type.elem_type if may_be_absent else value.type
    tensor = declared.tensor_type
    if tensor.elem_type not in BY_ONNX_TYPE:
        kind = declared.WhichOneof("value") or "no declared type"
        found = onnx.TensorProto.DataType.Name(tensor.elem_type) if kind == "tensor_type" else kind
        raise LoadError(
            f"{role} {quote(value.name)} has {found.replace('_', ' ')}, which the protocol cannot carry; "
            f"export the model with a plain tensor there"
        )
    dims = tensor.shape.dim
    shape = tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else VARIABLE for dim in dims)
    return TensorSpec(
        value.name,
        BY_ONNX_TYPE[tensor.elem_type],
        shape if tensor.HasField("shape") else None,
        tuple(dim.dim_param for dim in dims),
        has_default or may_be_absent,
    )
