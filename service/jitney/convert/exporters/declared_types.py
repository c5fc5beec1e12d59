"""Inputs of the types that a signature declares. The graph behind them still computes in FP64."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .features import FP32, FP64, Column
from .samples import Array
from .table_graph import LARGEST_EXACT_INTEGER


def gap_of(column: Column) -> str | int:
    """What the reader feeds for a gap in a column of numbers."""
    is_integer = column.declared is not None and column.declared.kind == "i"
    return int(np.iinfo(column.declared).min) if is_integer else "NaN"


def as_declared(rows: Array, columns: Sequence[Column]) -> Array:
    """With each cell moved to a value that its column's type holds."""
    rows = rows.copy()
    for position, column in enumerate(columns):
        if column.declared is None:
            continue
        values = rows[:, position].astype(FP64)
        present = np.flatnonzero(~np.isnan(values))
        # Down and up in turn, to fall on both sides of a threshold.
        whole = np.where(present % 2, np.ceil(values[present]), np.floor(values[present]))
        if column.declared == FP32:
            held = values[present].astype(FP32)
        elif column.declared.kind == "b":
            held = (whole % 2).astype(np.int64)
        else:
            limit = min(np.iinfo(column.declared).max, LARGEST_EXACT_INTEGER)
            held = whole.clip(-limit, limit).astype(np.int64)
        rows[present, position] = np.array(held.tolist(), object)
    return rows


def declare_inputs(graph: onnx.GraphProto, columns: Sequence[Column]) -> None:
    """`columns` are those of the graph's inputs, one each."""
    casts, widened = [], {}
    for given, column in zip(graph.input, columns, strict=True):
        if column.declared is None:
            continue
        given.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(column.declared)
        wide = f"/{given.name}/wide"
        casts.append(helper.make_node("Cast", [given.name], [wide], to=onnx.TensorProto.DOUBLE))
        if column.takes_gaps and column.declared.kind == "i":
            gap, nan, is_gap, filled = (f"/{given.name}/{each}" for each in ("gap", "nan", "is_gap", "filled"))
            graph.initializer.append(numpy_helper.from_array(np.array(gap_of(column), column.declared), gap))
            graph.initializer.append(numpy_helper.from_array(np.array(np.nan), nan))
            casts.append(helper.make_node("Equal", [given.name, gap], [is_gap]))
            casts.append(helper.make_node("Where", [is_gap, nan, wide], [filled]))
        widened[given.name] = casts[-1].output[0]
    for node in graph.node:
        node.input[:] = [widened.get(name, name) for name in node.input]
    for cast in reversed(casts):
        graph.node.insert(0, cast)
