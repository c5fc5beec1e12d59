"""TensorFlow Serving's rows and columns as a model's tensors, and back."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import orjson

from jitney.protocols.json_text.json_body import opens_with, read_part
from jitney.protocols.json_text.json_tensors import PIECE_VALUES, joined_lists, read_nested, write_each, write_nested
from jitney_runtime.core.datatypes import BY_NAME, Array, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError, quote, quote_all
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.signature import Signature, TensorSpec
from jitney_runtime.core.tasks.sparse_rows import SparseInput


class SparseRow(msgspec.Struct, forbid_unknown_fields=True):
    indices: msgspec.Raw
    values: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


def by_input(text: msgspec.Raw, signature: Signature) -> dict[str, msgspec.Raw]:
    """A record keyed by input name, or the only input's value."""
    required = [spec.name for spec in signature.required]
    if opens_with(text, b"{"):
        record: dict[str, msgspec.Raw] = read_part(text, dict[str, msgspec.Raw], "a record")
        is_value = not record.keys().isdisjoint(("b64", "indices")) and record.keys().isdisjoint(required)
        if not is_value:
            return record
    if len(required) != 1:
        raise InvalidRequestError(
            f"the model has {len(required)} inputs, so give a record keyed by {quote_all(required)}"
        )
    return {required[0]: text}


def read_columns(text: msgspec.Raw, signature: Signature) -> Tensors:
    return {name: _read(value, signature.input(name)) for name, value in by_input(text, signature).items()}


def read_row(text: msgspec.Raw, description: Description, sparse: Mapping[str, SparseInput]) -> Tensors:
    """One instance, as a batch of one row."""
    row: Tensors = {}
    record = by_input(text, description.signature)
    for name, value in record.items():
        spec = description.signature.input(name)
        if name in sparse:
            row |= _read_sparse(value, name, sparse[name])
        else:
            row[name] = _as_row(_read(value, spec), spec, description.input_axis(name))
    if missing := [spec.name for spec in description.signature.required if spec.name not in record]:
        raise InvalidRequestError(f"missing input {quote_all(missing)}")
    return row


def stacked(rows: Sequence[Tensors], description: Description) -> Tensors | None:
    """The rows as one request, unless their shapes or shared inputs differ, or the model takes one at a time."""
    first, joined = rows[0], {}
    if any(row.keys() != first.keys() for row in rows):
        return None
    for name, array in first.items():
        axis, declared = description.input_axis(name), description.signature.inputs[name].shape
        if any(row[name].shape != array.shape for row in rows) or (
            axis is not None and declared and declared[axis] == 1
        ):
            return None
        if axis is None and not all(np.array_equal(row[name], array) for row in rows):
            return None
        joined[name] = array if axis is None else np.concatenate([row[name] for row in rows], axis)
    return joined if any(description.input_axis(name) is not None for name in first) else None


def write_rows(outputs: Tensors, rows: int, layout: Layout | None) -> list[Any]:
    columns = {}
    for name, array in outputs.items():
        axis = layout.output_axes[name] if layout else 0
        if axis is not None and array.shape[axis : axis + 1] == (rows,):
            by_row = np.moveaxis(array, axis, 0)
            columns[name] = [by_row[row, ...] for row in range(rows)]
        elif axis is None or rows == 1:
            columns[name] = [array] * rows
        else:
            raise InvalidRequestError(
                f"output {quote(name)} has shape {list(array.shape)}, not a row for each of {rows} instances; "
                "send them as `inputs`, or one at a time"
            )
    return [write_columns({name: column[row] for name, column in columns.items()}) for row in range(rows)]


def write_table(outputs: Tensors, rows: int, layout: Layout | None) -> Any:
    """What `write_rows` says, for orjson, but by columns where it can."""
    axes = layout.output_axes if layout else dict.fromkeys(outputs, 0)
    row_size = sum(array.size for array in outputs.values()) // rows
    if not 0 < row_size <= PIECE_VALUES or any(
        axes[name] != 0 or each.shape[:1] != (rows,) for name, each in outputs.items()
    ):
        return write_rows(outputs, rows, layout)
    if len(outputs) == 1:
        return write_nested(write_columns(outputs))
    step = PIECE_VALUES // row_size
    pieces = ({name: array[start : start + step] for name, array in outputs.items()} for start in range(0, rows, step))
    return orjson.Fragment(joined_lists([b"[%s]" % b",".join(row_texts(piece)) for piece in pieces]))


def row_texts(outputs: Tensors) -> list[bytes]:
    columns = list(map(write_each, outputs.values()))
    if len(columns) == 1:
        return columns[0]
    form = b"{%s}" % b",".join(orjson.dumps(name).replace(b"%", b"%%") + b":%s" for name in outputs)
    return list(map(form.__mod__, zip(*columns, strict=True)))


def write_columns(outputs: Tensors) -> Any:
    return next(iter(outputs.values())) if len(outputs) == 1 else outputs


def _read(text: msgspec.Raw, spec: TensorSpec) -> Array:
    try:
        return read_nested(text, spec.datatype)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"input {quote(spec.name)}: {error}") from None


def _as_row(array: Array, spec: TensorSpec, axis: int | None) -> Array:
    if spec.shape is None:
        return array if axis is None else array[None]
    wanted = [size for index, size in enumerate(spec.shape) if index != axis]
    # A number for a column of shape [1], or a flat list for a picture, can mean only one thing.
    if array.ndim <= 1 and min(wanted, default=1) > 0 and array.size == math.prod(wanted):
        array = array.reshape(wanted)
    if len(wanted) != array.ndim or any(
        size not in (-1, given) for size, given in zip(wanted, array.shape, strict=True)
    ):
        raise InvalidRequestError(f"input {quote(spec.name)}: an instance has shape {wanted}, got {list(array.shape)}")
    return array if axis is None else np.expand_dims(array, axis)


def _read_sparse(text: msgspec.Raw, name: str, sparse: SparseInput) -> Tensors:
    try:
        row = read_part(text, SparseRow, "indices and values, as in the first instance")
        has_values = len(row.values) > 0 and not opens_with(row.values, b"null")
        values = read_nested(row.values, sparse.datatype) if has_values else None
        return sparse.row(read_nested(row.indices, BY_NAME["INT64"]), values)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"input {quote(name)}: {error}") from None
