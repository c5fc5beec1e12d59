"""Walks a graph in order, keeping for each tensor its shape and where its rows are.

A node that can let one row affect another is a veto. A node that cannot be followed is a doubt: the walk guesses that
the rows stay where they were, and goes on looking for vetoes. With neither, batching is proved.
"""

import math
from collections import ChainMap, defaultdict
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, numpy_helper

import jitney_ops
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import quote
from jitney_runtime.core.signature import VARIABLE, Signature
from jitney_runtime.graph.nodes import constants, describe, inline_functions, subgraphs
from jitney_runtime.graph.trace import folding, ops, shapes, sizes
from jitney_runtime.graph.trace.control import CONTROL_FLOW
from jitney_runtime.graph.trace.rules import RULES
from jitney_runtime.graph.trace.sizes import BATCH, Size
from jitney_runtime.graph.trace.values import Notes, Numbering, Rows, Step, UnknownError, Value, VetoError, origins

KNOWN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft", jitney_ops.DOMAIN)
LONGEST_SHAPE_TENSOR = 16


@dataclass(frozen=True)
class Trace:
    output_axes: dict[str, int | None]
    notes: Notes

    @property
    def doubt(self) -> str | None:
        return next(iter(self.notes.doubts), None)

    def confirm(self, with_sample: "Trace") -> None:
        """A veto that rested on a guess stands, unless the trace of a sample reached that node and found it sound."""
        for veto in self.notes.unsure_vetoes:
            if veto.node not in with_sample.notes.reached:
                raise veto


def trace(
    model: onnx.ModelProto,
    signature: Signature,
    batch_axes: Mapping[str, int | None],
    fixed_rows: int | None = None,
    sample: Tensors | None = None,
) -> Trace:
    """Raises VetoError. With a `sample`, only its sizes, and its values for inputs with no batch axis, are traced."""
    model = inline_functions(model) if model.functions else model
    tracer = _Tracer(model, fixed_rows, trust_guesses=sample is not None)
    results = tracer.walk(model.graph, ChainMap(), _inputs(model.graph, signature, batch_axes, sample))
    outputs = zip(model.graph.output, results, strict=True)
    return Trace({output.name: tracer.output_axis(output.name, value) for output, value in outputs}, tracer.notes)


def _inputs(
    graph: GraphProto, signature: Signature, batch_axes: Mapping[str, int | None], sample: Tensors | None
) -> dict[str, Value]:
    named: defaultdict[str, Size] = defaultdict(sizes.unknown_size)
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    values = {}
    for spec in signature.required:
        axis = batch_axes[spec.name]
        declared = zip(sample[spec.name].shape if sample else spec.shape or (), spec.axis_names, strict=True)
        shape: list[Size] = []
        for size, name in declared:
            if size != VARIABLE:
                shape.append(size)
            else:
                shape.append(named[name] if name else sizes.unknown_size())
        if axis is not None:
            shape[axis] = BATCH
            values[spec.name] = Value(types[spec.name], tuple(shape), Rows(axis))
        else:
            data = sample[spec.name] if sample and spec.datatype.dtype.kind in "bi" else None
            values[spec.name] = _named_contents(Value(types[spec.name], tuple(shape), data=data, from_request=True))
    for tensor in graph.initializer:
        if tensor.name in signature.inputs:
            values[tensor.name] = replace(_constant(tensor), has_default=True)
    return values


class _Tracer:
    def __init__(self, model: onnx.ModelProto, fixed_rows: int | None, trust_guesses: bool) -> None:
        self.notes = Notes()
        self._opsets = model.opset_import
        self._versions = {opset.domain.removesuffix("ai.onnx"): opset.version for opset in model.opset_import}
        self._fixed_rows = fixed_rows
        self._trust_guesses = trust_guesses

    def walk(self, graph: GraphProto, outer: "ChainMap[str, Value]", inputs: Mapping[str, Value]) -> list[Value]:
        known: MutableMapping[str, Value] = {name: _constant(tensor) for name, tensor in constants(graph).items()}
        scope = outer.new_child({**known, **inputs})
        for node in graph.node:
            if node.op_type == "Constant" and node.output[0] in known:
                continue
            # A name that is in no scope is an optional input that was left out.
            operands = [scope.get(name, Value()) if name else None for name in node.input]
            version = self._versions.get(node.domain.removesuffix("ai.onnx"), 1)
            step = Step(node, operands, version, self._fixed_rows, self.notes)
            self.notes.reached.add(describe(node))
            scope.update(zip(node.output, self._outputs(step, scope), strict=False))
        return [scope.get(output.name, Value()) for output in graph.output]

    def output_axis(self, name: str, value: Value) -> int | None:
        if value.counts_rows or value.numbers_rows:
            raise VetoError(f"output {quote(name)} depends on the number of rows, or on their order")
        if value.rows is None:
            return None
        if value.shape is not None and not value.guessed and value.shape[value.rows.axis] != BATCH:
            raise VetoError(f"output {quote(name)} has its rows merged with another axis")
        return value.rows.axis

    def _outputs(self, step: Step, scope: "ChainMap[str, Value]") -> list[Value]:
        op = step.node.op_type if step.node.domain in KNOWN_DOMAINS else ""
        if op in ops.RANDOM:
            raise step.veto(ops.RANDOM[op])
        if subgraphs(step.node) and op not in CONTROL_FLOW:
            raise step.veto("has a subgraph that the tracer cannot enter")
        if op in ("Shape", "Size"):
            return [_shape_of(step)]
        if op == "CastLike":
            step = replace(step, inputs=[step[0], Value(step[1].elem_type, ())])

        def enter(graph: GraphProto, values: Sequence[Value]) -> list[Value]:
            return self.walk(graph, scope, {each.name: value for each, value in zip(graph.input, values, strict=False)})

        inferred = [Value()] * len(step.node.output) if op in CONTROL_FLOW else shapes.infer(step, self._opsets)
        has_rows = any(value.rows for value in step.operands)
        if has_rows and op in ops.VETOED:
            raise step.veto(ops.VETOED[op])
        try:
            if op in CONTROL_FLOW:
                return CONTROL_FLOW[op](step, enter)
            return self._with_rows(step, op, inferred) if has_rows else _without_rows(step, op, inferred)
        except VetoError as veto:
            if self._trust_guesses or not any(value.guessed for value in step.operands):
                raise
            self.notes.unsure_vetoes.append(veto)
        except (UnknownError, IndexError, ValueError):
            if has_rows and op in RULES and any(value.from_request for value in step.operands):
                # No sample can stand for every axis or shape that a caller might send.
                raise step.veto("takes its axes or its shape from the request") from None
        step.doubt()
        return [_guess(step, value) for value in inferred]

    def _with_rows(self, step: Step, op: str, inferred: list[Value]) -> list[Value]:
        for operand, value in enumerate(step.inputs):
            if value and value.counts_rows and operand not in ops.SHAPE_OPERANDS.get(op, ()):
                raise step.veto("lets the batch's size into a value")
        if op not in RULES:
            if op in ops.SHAPE_OPERANDS:
                raise step.veto(ops.VETOED["NonZero"])
            raise UnknownError
        placed = RULES[op](step, inferred[0])
        source = next(
            value for value in (step.operands[::-1] if op.startswith("Gather") else step.operands) if value.rows
        )
        assert source.rows is not None
        outputs = []
        for value, rows in zip(
            inferred, [placed] * len(inferred) if isinstance(placed, Rows) else placed, strict=False
        ):
            shape = value.shape
            if shape is not None and not sizes.depends_on_batch(size := shape[rows.axis]):
                # ONNX's inference drops names, and a graph of fixed batch spells its rows as a number.
                per_row = (
                    sizes.divide(size, step.fixed_rows) if step.fixed_rows and op in ("Reshape", "Flatten") else None
                )
                size = source.dims[source.rows.axis] if per_row is None else sizes.multiply(per_row, BATCH)
                shape = (*shape[: rows.axis], size, *shape[rows.axis + 1 :])
            outputs.append(
                Value(
                    value.elem_type,
                    shape,
                    rows,
                    numbers_rows=_numbering(step, op),
                    guessed=any(each.guessed for each in step.operands),
                )
            )
        return outputs


def _numbering(step: Step, op: str) -> Numbering | None:
    is_lookup_of_rows = op in ("Gather", "GatherND") and step[0].rows
    numbered = [value for value in (step.operands[:1] if is_lookup_of_rows else step.operands) if value.numbers_rows]
    if not numbered:
        return None
    return "exactly" if op in ops.REARRANGING and step[0].numbers_rows == "exactly" else "derived"


def _without_rows(step: Step, op: str, inferred: list[Value]) -> list[Value]:
    first = inferred[0]
    batch_axes = [axis for axis, size in enumerate(first.shape or ()) if sizes.depends_on_batch(size)]
    counted = {operand for operand, value in enumerate(step.inputs) if value and value.counts_rows}
    if (
        len(batch_axes) == 1
        and counted <= set(ops.SHAPE_OPERANDS.get(op, ()))
        and (made := _made_rows(step, op, first, batch_axes[0]))
    ):
        return [made]
    guessed = any(value.guessed for value in step.operands)
    outputs = [
        replace(value, counts_rows=bool(counted), guessed=guessed, **origins(step.operands)) for value in inferred
    ]
    if first.shape is not None and all(isinstance(size, int) for size in first.shape):
        data = folding.fold(step, tuple(size for size in first.shape if isinstance(size, int)))
        if data is not None:
            outputs[0] = replace(outputs[0], data=data, counts_rows=_mentions_batch(data))
    return [_named_contents(value) for value in outputs]


def _made_rows(step: Step, op: str, output: Value, axis: int) -> Value | None:
    """A tensor built to the batch's size, such as a zero state or a class token, has rows like any other."""
    if sizes.divide(output.dims[axis], BATCH) is None:
        return None
    if op == "Range":
        return replace(output, rows=Rows(0), numbers_rows="exactly") if output.shape == (BATCH,) else None
    if op in ("Expand", "Tile"):
        source_axis = axis - (output.rank - step[0].rank)
        if source_axis >= 0 and step[0].dims[source_axis] != 1:
            return None
    return replace(output, rows=Rows(axis)) if op in ("Expand", "Tile", "ConstantOfShape") else None


def _shape_of(step: Step) -> Value:
    source = step[0]
    if source.shape is None:
        if source.rows:
            step.doubt()
        return Value(TensorProto.INT64, counts_rows=source.counts_rows, guessed=bool(source.rows) or source.guessed)
    # The shape of something computed from the batch's size may depend on it too.
    dims = [
        sizes.unknown_number(True) if source.counts_rows and not isinstance(size, int) else size
        for size in source.shape
    ]
    if step.node.op_type == "Size":
        data = np.array(sizes.product(dims))
    else:
        data = np.array(dims[step.attribute("start", 0) : step.attribute("end")] or np.zeros(0, np.int64))
    return Value(TensorProto.INT64, data.shape, data=data, counts_rows=_mentions_batch(data), guessed=source.guessed)


def _guess(step: Step, inferred: Value) -> Value:
    shown = [axis for axis, size in enumerate(inferred.shape or ()) if sizes.depends_on_batch(size)]
    rows = Rows(shown[0]) if shown else next((value.rows for value in step.operands if value.rows), None)
    numbered = any(value.numbers_rows for value in step.operands) and not step.node.op_type.startswith("Scatter")
    return Value(
        inferred.elem_type,
        inferred.shape if shown or not rows else None,
        rows,
        counts_rows=not rows and any(value.counts_rows for value in step.operands),
        numbers_rows="derived" if numbered else None,
        guessed=True,
        **origins([] if rows else step.operands),
    )


def _constant(tensor: TensorProto) -> Value:
    is_at_hand = tensor.data_location != TensorProto.EXTERNAL and tensor.data_type != TensorProto.STRING
    data = numpy_helper.to_array(tensor) if is_at_hand and math.prod(tensor.dims) <= folding.MAX_ELEMENTS else None
    return Value(tensor.data_type, tuple(tensor.dims), data=data)


def _named_contents(value: Value) -> Value:
    """Name the elements of a short unknown vector, so that a shape built partly from it keeps its known parts."""
    shape = value.shape
    count = None if shape is None else sizes.product(shape)
    if value.data is not None or value.elem_type not in (TensorProto.INT64, TensorProto.INT32):
        return value
    if not isinstance(count, int) or not 0 < count <= LONGEST_SHAPE_TENSOR:
        return value
    names = np.array([sizes.unknown_number(value.counts_rows) for _ in range(count)])
    return replace(value, data=names.reshape([size for size in shape or () if isinstance(size, int)]))


def _mentions_batch(data: Array) -> bool:
    return data.dtype == object and any(map(sizes.depends_on_batch, data.flat))
