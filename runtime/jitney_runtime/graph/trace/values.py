"""What the tracer knows about a tensor, and about a node as it reaches it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from onnx import NodeProto

from jitney_runtime.core.datatypes import Array
from jitney_runtime.graph.nodes import attribute, describe
from jitney_runtime.graph.trace.sizes import Product, Size

Shape = tuple[Size, ...]
Numbering = Literal["exactly", "derived"]


class VetoError(Exception):
    """A row's answer can depend on its neighbours, or on their number."""

    node: str = ""


class UnknownError(Exception):
    """The tracer knows too little about an operand to apply a rule."""


@dataclass(frozen=True)
class Rows:
    """Where the rows are. An axis that a Reshape has merged runs over `outer`, then the rows, then the rest."""

    axis: int
    outer: Size = 1

    def after_inserting(self, axis: int) -> "Rows":
        return replace(self, axis=self.axis + 1) if axis <= self.axis else self

    def after_removing(self, axes: Iterable[int]) -> "Rows":
        earlier = [axis for axis in axes if axis < self.axis]
        return replace(self, axis=self.axis - len(earlier))


@dataclass(frozen=True, eq=False)
class Value:
    elem_type: int = 0
    shape: Shape | None = None
    rows: Rows | None = None  # None: one value for the whole batch
    data: Array | None = None  # the contents, if known; sizes known by name make it an object array
    counts_rows: bool = False  # the contents depend on the number of rows
    numbers_rows: Numbering | None = None  # the contents depend on each row's position
    from_request: bool = False  # it has no rows, and a caller chooses its contents
    has_default: bool = False  # `data` is only what it holds when an optional input is left out
    guessed: bool = False  # `rows` follows a node that the tracer could not

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise UnknownError
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def axis(self, number: int) -> int:
        return number if number >= 0 else number + self.rank

    def is_uniform_along(self, axis: int) -> bool:
        data = self.data
        return data is not None and data.size > 0 and bool((data == np.take(data, [0], axis)).all())


def origins(operands: Sequence[Value]) -> dict[str, Any]:
    """The flags that a value with no rows inherits."""
    return {flag: any(getattr(value, flag) for value in operands) for flag in ("from_request", "has_default")}


@dataclass
class Notes:
    """What a trace has found besides its result."""

    doubts: list[str] = field(default_factory=list)
    reached: set[str] = field(default_factory=set)
    unsure_vetoes: list[VetoError] = field(default_factory=list)  # those that rest on a guess
    # What would let a graph of fixed batch take any, by each node's first output:
    free_reshapes: dict[str, list[int]] = field(default_factory=dict)  # a Reshape's new target
    zero_states: dict[str, list[int]] = field(default_factory=dict)  # a recurrent node's operands to leave out


@dataclass(frozen=True)
class Step:
    node: NodeProto
    inputs: Sequence[Value | None]
    opset: int
    fixed_rows: int | None
    notes: Notes

    def __getitem__(self, operand: int) -> Value:
        value = self.optional(operand)
        if value is None:
            raise UnknownError
        return value

    def optional(self, operand: int) -> Value | None:
        return self.inputs[operand] if operand < len(self.inputs) else None

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def result_name(self) -> str:
        return next(filter(None, self.node.output), "")

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def contents(self, operand: int, old_attribute: str = "") -> list[Any] | None:
        """An operand's elements, or the attribute that older opsets had in its place. None if neither is there."""
        value = self.optional(operand)
        if value is None:
            given = self.attribute(old_attribute)
            return given if given is None or isinstance(given, list) else [given]
        if value.data is None:
            raise UnknownError
        return list(value.data.ravel().tolist())

    def integers(self, operand: int, old_attribute: str = "") -> list[int] | None:
        contents = self.contents(operand, old_attribute)
        if contents and any(isinstance(each, Product) for each in contents):
            raise UnknownError
        return contents

    def veto(self, what_it_does: str = "mixes rows") -> VetoError:
        error = VetoError(f"{describe(self.node)} {what_it_does}")
        error.node = describe(self.node)
        return error

    def doubt(self) -> None:
        self.notes.doubts.append(f"the tracer cannot follow {describe(self.node)}")
