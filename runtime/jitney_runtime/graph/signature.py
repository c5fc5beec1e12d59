"""What a model takes and gives."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import onnx

from jitney_runtime.datatypes import BY_DTYPE, BY_ONNX_TYPE, Datatype, Tensors
from jitney_runtime.errors import InvalidRequestError, LoadError, quote, quote_all, suggest

VARIABLE = -1


@dataclass(frozen=True)
class TensorSpec:
    name: str
    datatype: Datatype
    shape: tuple[int, ...] | None  # None: any rank
    axis_names: tuple[str, ...] = ()
    optional: bool = False

    @property
    def variable_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape or ()) if size == VARIABLE]

    @property
    def is_mask(self) -> bool:
        return "mask" in re.split("[^a-z]+", self.name.lower()) and self.datatype.name != "BYTES"

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            wanted in (VARIABLE, size) for wanted, size in zip(self.shape, shape, strict=True)
        )

    def with_variable_axis(self, axis: int | None) -> "TensorSpec":
        if axis is None or self.shape is None or axis >= len(self.shape):
            return self
        return replace(self, shape=(*self.shape[:axis], VARIABLE, *self.shape[axis + 1 :]))

    def __str__(self) -> str:
        shape = "any shape" if self.shape is None else list(self.shape)
        return f"{self.name}: {self.datatype.name} {shape}{' (optional)' if self.optional else ''}"


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    @property
    def required(self) -> list[TensorSpec]:
        return [spec for spec in self.inputs.values() if not spec.optional]

    def input(self, name: str) -> TensorSpec:
        if name not in self.inputs:
            raise InvalidRequestError(f"unknown input {quote(name)}; {suggest(name, self.inputs)}")
        return self.inputs[name]

    def output(self, name: str) -> TensorSpec:
        if name not in self.outputs:
            raise InvalidRequestError(f"unknown output {quote(name)}; {suggest(name, self.outputs)}")
        return self.outputs[name]

    def check(self, inputs: Tensors) -> None:
        for name, array in inputs.items():
            spec = self.input(name)
            if array.dtype != spec.datatype.dtype:
                given = BY_DTYPE[array.dtype].name if array.dtype in BY_DTYPE else array.dtype
                raise InvalidRequestError(f"input {quote(name)}: the model takes {spec.datatype.name}, got {given}")
            if not spec.accepts(array.shape):
                raise InvalidRequestError(
                    f"input {quote(name)}: the model takes shape {list(spec.shape or ())}, got {list(array.shape)}"
                )
        if missing := [spec.name for spec in self.required if spec.name not in inputs]:
            raise InvalidRequestError(
                f"missing input {quote_all(missing)}: the model needs {len(self.required)}, got {len(inputs)}"
            )

    def with_variable_axes(self, inputs: Mapping[str, int | None], outputs: Mapping[str, int | None]) -> "Signature":
        return Signature(
            {name: spec.with_variable_axis(inputs.get(name)) for name, spec in self.inputs.items()},
            {name: spec.with_variable_axis(outputs.get(name)) for name, spec in self.outputs.items()},
        )

    def without_inputs(self, names: Iterable[str]) -> "Signature":
        hidden = set(names)
        return Signature({name: spec for name, spec in self.inputs.items() if name not in hidden}, self.outputs)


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
