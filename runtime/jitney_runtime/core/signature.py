"""What a model takes and gives."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from jitney_runtime.core.datatypes import BY_DTYPE, Datatype, Tensors
from jitney_runtime.core.errors import InvalidRequestError, quote, quote_all, suggest

VARIABLE = -1


@dataclass(frozen=True)
class TensorSpec:
    name: str
    datatype: Datatype
    shape: tuple[int, ...] | None  # None: any rank
    axis_names: tuple[str, ...] = ()
    optional: bool = False
    takes_bytes: bool = False  # an element of BYTES that is not UTF-8 is kept as bytes, and not refused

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
        if not (self.inputs or self.outputs):
            raise InvalidRequestError("the model is a handler, which takes rows, not tensors; call its :predict")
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

    def check_texts(self, inputs: Tensors) -> None:
        """For tensors that come from a Python model, and not through a decoder."""
        for name, array in inputs.items():
            if array.dtype.hasobject and not self.input(name).takes_bytes and bytes in map(type, array.flat):
                raise InvalidRequestError(f"input {quote(name)}: the model takes only strings that are valid UTF-8")

    def with_variable_axes(self, inputs: Mapping[str, int | None], outputs: Mapping[str, int | None]) -> "Signature":
        return Signature(
            {name: spec.with_variable_axis(inputs.get(name)) for name, spec in self.inputs.items()},
            {name: spec.with_variable_axis(outputs.get(name)) for name, spec in self.outputs.items()},
        )

    def without_inputs(self, names: Iterable[str]) -> "Signature":
        hidden = set(names)
        return Signature({name: spec for name, spec in self.inputs.items() if name not in hidden}, self.outputs)
